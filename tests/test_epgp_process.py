"""Processes of exact solutions, against closed forms and dense algebra."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose

import credax as cx
from credax import gp
from credax.gp.exact.priors import Superposition
from credax.gp.exact.ridge import Ridge
from epgp_problems import (
    CASES,
    CORNERS,
    HEAT,
    MAXWELL,
    B,
    Case,
    E,
    heat,
    light,
    relative_residual,
    scattered,
    t,
    u,
    v,
    x,
    y,
    z,
)
from harness import honesty

BOX = {"t": (0, 2), "x": (-4, 4)}
KEY = jax.random.key(0)
slow = pytest.mark.slow


def check(process, case, error, fields=slice(None)):
    points = scattered(case.box, 100, seed=9)
    truth = np.reshape(case.truth(**points), (-1, 100))[fields]
    asked = [field.at(points) for field in case.unknowns[fields]]
    mean, std = ([ask(each) for each in asked] for ask in (process.mean, process.std))
    assert np.sqrt(np.mean((np.array(mean) - truth) ** 2)) < error * truth.std()
    z, _ = honesty(mean, std, truth, 0)
    assert z < 2
    return z


@pytest.mark.parametrize("shape", [(7, 4), (4, 7)])
def test_the_weight_space_solve_matches_dense_algebra(shape):
    generator = np.random.default_rng(0)
    design, values = generator.normal(size=shape), generator.normal(size=shape[0])
    ridge, gram = Ridge(design, values), design @ design.T + np.eye(shape[0])
    gain = design.T @ np.linalg.inv(gram)
    assert_allclose(ridge.weights, gain @ values)
    assert_allclose(ridge.root() @ ridge.root().T, np.eye(shape[1]) - gain @ design)
    assert_allclose(ridge.shares[0], np.diag(design @ gain))
    assert_allclose(ridge.shares[1], np.diag(gain @ design))
    precision = np.linalg.inv(gram)
    variances = 1 / precision.diagonal()
    assert_allclose(
        ridge.left_out(), [variances * (precision @ values), variances**0.5]
    )
    twice = values @ np.linalg.solve(gram, values) + np.linalg.slogdet(gram)[1]
    assert_allclose(ridge.cost, twice / 2)


def test_the_heat_kernel_is_the_published_one():
    points = scattered(BOX, 6)
    c = 0.49 + 2 * np.add.outer(points["t"], points["t"])
    kernel = np.exp(-(np.subtract.outer(points["x"], points["x"]) ** 2) / 2 / c)
    cov = gp.exact_prior(HEAT, 0.7, 3.0).cov(u.at(points))
    assert_allclose(cov, 9 * 0.7 / np.sqrt(c) * kernel, atol=1e-11)


def test_no_equation_gives_the_squared_exponential():
    xs = np.linspace(0, 1, 6)
    cov = gp.exact_prior(0 * u, {"x": 0.4}).cov(u, x=xs)
    assert_allclose(cov, np.exp(-(np.subtract.outer(xs, xs) ** 2) / 0.32), atol=1e-12)


def test_sampled_frequencies_agree_with_the_closed_form():
    backward = u.d(t) + 0.3 * u.d(x, 2) - 1.5 * u.d(x) + 0.2 * u
    process = gp.exact_prior(backward, 0.8, domain=gp.Box(**BOX))
    prior, at = process._open, u.at(scattered(BOX, 6))
    waves = Superposition(
        prior.frame, prior.waves, prior.weights, prior.root, prior.stds
    )
    assert_allclose(gp.GP(waves).cov(at), process.cov(at), atol=1e-4)


def test_a_fixed_prior_conditions_under_grad_and_its_samples_are_solutions():
    prior, points = gp.exact_prior(HEAT, 1.0), scattered(BOX, 6)

    def given(values):
        return prior.condition(gp.Data(u.at(points), values, 1e-3))

    first = jax.grad(lambda values: given(values).mean(u.at(points))[0])
    assert_allclose(jax.jit(first)(heat(**points)), np.eye(6)[0], atol=1e-2)
    assert relative_residual(given(heat(**points)), HEAT, scattered(BOX, 6, 1)) < 1e-9


@pytest.fixture(scope="module")
def noisy_heat():
    case = Case(HEAT, [u], heat, BOX, 60)
    return case, gp.solve_exact(HEAT, case.data(0.02))


def test_defaults_find_the_solution_and_the_noise(noisy_heat):
    case, process = noisy_heat
    assert check(process, case, 0.03) > 0.3
    noise = 0.02 * heat(**scattered(BOX, 60)).std()
    assert process.parameters["noise_std"] == pytest.approx(noise, rel=0.3)


def test_samples_are_solutions_with_the_stated_spread(noisy_heat):
    _, process = noisy_heat
    at = u.at(scattered(BOX, 100, seed=9))
    assert_allclose(process.sample(KEY, at, 4000).std(0), process.std(at), rtol=0.07)

    def path(t, x):
        return process.sample(KEY, u.at(t=t, x=x))[0]

    rate, bend = jax.jacfwd(path, 0), jax.jacfwd(jax.jacfwd(path, 1), 1)
    assert_allclose(*jax.jit(lambda *at: (rate(*at), bend(*at)))(0.5, 1.0), rtol=1e-9)


def test_units_origin_order_and_gaps_change_nothing(noisy_heat):
    case, process = noisy_heat
    (data,) = case.data(0.02)

    def moved(points):
        return {"t": 3600 * points["t"] + 1e6, "x": 1e-3 * points["x"] - 2}

    points = {k: np.append(a[::-1], a[0]) for k, a in scattered(BOX, 60).items()}
    values = np.append(1e5 * data.values[::-1], np.nan)
    equation = u.d(t) - 1e-6 / 3600 * u.d(x, 2)
    other = gp.solve_exact(equation, gp.Data(u.at(moved(points)), values))
    asked = scattered(BOX, 100, seed=9)
    assert_allclose(
        other.mean(u, **moved(asked)) / 1e5, process.mean(u, **asked), atol=1e-5
    )
    assert_allclose(other.std(u, **moved(asked)) / 1e5, process.std(u, **asked), 1e-3)


def test_a_plucked_and_struck_string_keeps_its_ends():
    def string(t, x):
        return np.sin(np.pi * x) * np.cos(np.pi * t) + np.sin(2 * np.pi * x) * np.sin(
            2 * np.pi * t
        )

    box, frames = (
        {"t": (0, 2), "x": (0, 1)},
        gp.grid(t=[0, 0.05], x=np.linspace(0, 1, 15)),
    )
    process = gp.solve_exact(
        u.d(t, 2) - u.d(x, 2),
        gp.Data(u.at(frames), string(**frames)),
        gp.boundary(u, gp.Box(**box), cx.Dirichlet(0.0), points=40),
    )
    check(process, Case(None, [u], string, box, 0), 1e-4)


@pytest.mark.parametrize(
    ("name", "sparse"),
    [
        ("heat from a constant", False),
        ("heat from a constant", True),
        pytest.param("heat from a parabola", False, marks=slow),
        pytest.param("Laplace with a hot lid", False, marks=slow),
    ],
)
def test_error_bars_hold_where_the_solution_has_a_corner(name, sparse):
    case, information = CORNERS[name]
    process = gp.solve_exact(case.equations, information, sparse=sparse)
    assert check(process, case, 0.1) > 0.03


@slow
def test_a_fine_smooth_wave_is_not_taken_for_a_rough_one():
    def truth(t, x):
        return np.sin(40 * (x - t)) + np.cos(16 * (x + t)) / 2

    case = Case(u.d(t, 2) - u.d(x, 2), [u], truth, dict.fromkeys("tx", (0, 1)), 100)
    check(gp.solve_exact(case.equations, case.data()), case, 0.03)


def test_the_sparse_process_infers_the_magnetic_field(capfd):
    box = dict.fromkeys("txyz", (-1, 1))
    case = Case(MAXWELL, [*E, *B], light, box, 60, seen=3)
    process = gp.solve_exact(MAXWELL, case.data(), sparse=True)
    check(process, case, 1e-6, slice(3, 4))
    rates = np.sort(process.exponents["t"].imag ** 2)
    assert_allclose(rates, [1, 2, 3, 5, 13], rtol=1e-6)
    assert "100%" in capfd.readouterr().err


def test_an_initial_value_problem_with_a_double_root():
    w = 0.9 * np.pi
    start = gp.Equation(u.at(t=0), 1), gp.Equation(u.d(t).at(t=0), 0)
    process = gp.solve_exact(u.d(t, 2) + 2 * w * u.d(t) + w**2 * u, *start)
    ts = np.linspace(0, 3, 7)
    assert_allclose(process.mean(u, t=ts), (1 + w * ts) * np.exp(-w * ts), atol=1e-9)


@pytest.mark.parametrize(
    "name", [n if n == "Stokes" else pytest.param(n, marks=slow) for n in CASES]
)
def test_other_systems(name):
    case = CASES[name]
    process = gp.solve_exact(case.equations, case.data())
    check(process, case, 0.05 if "sharp" in name else 5e-3, slice(1))


@slow
def test_complex_coefficients_give_real_and_imaginary_parts():
    def packet(t, x):
        psi = np.exp(-(x**2) / (2 + 2j * t)) / np.sqrt(1 + 1j * t)
        return psi.real, psi.imag

    time, place = sympy.symbols("t x")
    psi = sympy.Function("psi")(time, place)
    case = Case(None, list(gp.unknowns("psi_re psi_im")), packet, BOX, 30)
    equation = sympy.I * psi.diff(time) + psi.diff(place, 2) / 2
    check(gp.solve_exact(equation, case.data()), case, 1e-3)


@slow
@pytest.mark.skipif(shutil.which("M2") is None, reason="Macaulay2's M2 is not on PATH")
def test_an_embedded_component_is_learned():
    def truth(x, y, z):
        return np.sin(y) * z + x * np.cos(y + z) + 2 * x**2

    equations = [u.d(x).d(y) - u.d(x).d(z), u.d(x, 2).d(z), u.d(x, 3)]
    case = Case(equations, [u], truth, dict.fromkeys("xyz", (-1, 1)), 80)
    check(gp.solve_exact(equations, case.data()), case, 1e-4)


XS = np.linspace(0, 1, 12)
LINE = gp.Data(u.at(t=0, x=XS), np.sin(XS))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((HEAT,), {}, "Give some gp.Data"),
        ((HEAT, gp.Data(u.at(x=XS), XS)), {}, "depend on t, x"),
        ((HEAT, gp.Data(v.at(t=0, x=XS), XS)), {}, "equations are in u"),
        ((HEAT, gp.Data((u * u).at(t=0, x=XS), XS)), {}, "nonlinear"),
        ((HEAT, gp.Data(u.at(t=0, x=XS), np.nan * XS)), {}, "zero or missing"),
        (([u.d(x), u.d(x) - u], LINE), {}, "Only zero"),
        ((HEAT, LINE), {"features": 10**6}, "`features`"),
        ((HEAT, LINE), {"domain": gp.Box(y=(0, 1))}, "`domain`"),
        ((u.d(x, 2), gp.Data(u.at(x=XS), np.sin(9 * XS), 0)), {}, "No solution"),
    ],
)
def test_bad_input_is_refused(arguments, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gp.solve_exact(*arguments, **keywords)


def test_points_where_solutions_overflow_are_refused(noisy_heat):
    for process in (noisy_heat[1], gp.exact_prior(HEAT, 1.0)):
        with pytest.raises(ValueError, match="Give a `domain`"):
            process.mean(u, t=-50.0, x=jnp.zeros(1))
