"""Second-order equations, invariants, mass matrices and large systems."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import newton

import credax as cx
from harness import honesty, is_honest
from problems import PROBLEMS
from solving import assert_right

KEPLER = cx.SecondOrder(lambda t, q, v, _: -q / jnp.sum(q**2) ** 1.5)
START = ([0.4, 0], [0, 2])
ORBIT_TS = np.linspace(0, 100, 41)


def exact_orbit(ts):
    anomaly = newton(lambda angle: angle - 0.6 * np.sin(angle) - ts, ts, tol=1e-13)
    return np.stack([np.cos(anomaly) - 0.6, 0.8 * np.sin(anomaly)], axis=1)


def energy(t, state, _):
    return jnp.sum(state[1] ** 2) / 2 - 1 / jnp.linalg.norm(state[0])


def test_a_second_order_orbit_is_honest():
    sol = cx.solve(KEPLER, START, ORBIT_TS, rtol=1e-4)
    assert is_honest(*honesty(sol.mean[0], sol.std[0], exact_orbit(ORBIT_TS), 1e-13))


def spring(t, y, v, args):
    stiffness, damping = args
    return -stiffness * y - damping * v


@pytest.mark.parametrize("args", [(4.0, 0.3), (1e4, 1e4)], ids=["gentle", "stiff"])
@pytest.mark.parametrize("end", [3.0, -1e-3])
def test_a_damped_spring(args, end):
    ts = np.linspace(0, end, 5)
    sol = cx.solve(cx.SecondOrder(spring), (1, 0), ts, args)
    exact = np.array(
        [expm(t * np.array([[0, 1], [-args[0], -args[1]]]))[:, 0] for t in ts]
    )
    np.testing.assert_allclose(np.stack(sol.mean, axis=1), exact, rtol=2e-6, atol=1e-8)
    assert sol.stats["steps"] < 1000


def test_derivatives_of_a_second_order_solve():
    def end(stiffness):
        return cx.solve(cx.SecondOrder(spring), (1, 0), [0, 3], (stiffness, 0.0)).mean[
            0
        ][-1]

    np.testing.assert_allclose(jax.grad(end)(4.0), -0.75 * np.sin(6), rtol=1e-6)


def test_the_energy_stops_an_orbit_from_drifting():
    exact = exact_orbit(ORBIT_TS)
    free = cx.solve(KEPLER, START, ORBIT_TS, rtol=1e-4)
    held = cx.solve(KEPLER, START, ORBIT_TS, rtol=1e-4, invariants=energy)
    assert abs(held.mean[0] - exact).max() < abs(free.mean[0] - exact).max() / 5
    assert is_honest(*honesty(held.mean[0], held.std[0], exact, 1e-13))
    last = jax.tree.map(lambda leaf: leaf[-1], held.mean)
    np.testing.assert_allclose(energy(0, last, None), -0.5, atol=1e-12)


def circle(y0, damping, **options):
    field = lambda t, y, damping: [y[1], -y[0] - damping * y[1]]  # noqa: E731
    radius_twice = lambda t, y, _: jnp.sum(y**2)  # noqa: E731
    return cx.solve(field, y0, [0, 10], damping, invariants=radius_twice, **options)


def test_a_false_invariant_is_refused():
    with pytest.raises(cx.SolveError, match="does not conserve"):
        circle([1, 0], 0.01)


def test_derivatives_move_the_invariant_with_the_start():
    slopes = jax.grad(lambda y0: circle(y0, 0.0).mean[-1, 0])(jnp.array([1.0, 0.5]))
    np.testing.assert_allclose(slopes, [np.cos(10), np.sin(10)], rtol=1e-6)


def test_ek1_conditions_on_an_invariant():
    sol = circle([1, 0], 0.0, method=cx.EK1(3), calibration=cx.PerStep(), rtol=1e-4)
    np.testing.assert_allclose(sol.mean[-1], [np.cos(10), -np.sin(10)], atol=1e-3)
    np.testing.assert_allclose(np.sum(sol.mean[-1] ** 2), 1, atol=1e-8)


def akzo_nobel(t, y, _):
    a, b, c, d, e, f = y
    r1, r2 = 18.7 * a**4 * jnp.sqrt(b), 0.58 * c * d
    r3, r4, r5 = 0.58 / 34.4 * a * e, 0.09 * a * d**2, 0.42 * f**2 * jnp.sqrt(b)
    return [
        -2 * r1 + r2 - r3 - r4,
        -r1 / 2 - r4 - r5 / 2 + 3.3 * (0.9 / 737 - b),
        r1 - r2 + r3,
        -r2 + r3 - 2 * r4,
        r2 - r3 + r5,
        115.83 * a * d - f,
    ]


# From the Bari Test Set for IVP Solvers.
AKZO_END = [
    *(0.1150794920661702, 0.001203831471567715, 0.1611562887407974),
    *(0.0003656156421249283, 0.01708010885264404, 0.004873531310307455),
]


@pytest.mark.parametrize("rtol", [1e-2, 1e-4, 1e-6])
def test_akzo_nobel_from_an_inconsistent_start(rtol):
    guess = [0.444, 0.00123, 0, 0.007, 0, 0]
    sol = cx.solve(akzo_nobel, guess, [0, 180], mass=[1, 1, 1, 1, 1, 0], rtol=rtol)
    np.testing.assert_allclose(sol.mean[0, 5], 115.83 * 0.444 * 0.007, rtol=1e-13)
    assert np.all(abs(sol.mean[-1] - np.array(AKZO_END)) <= 2 * sol.std[-1])
    assert np.all(sol.std[-1] <= rtol * np.array(AKZO_END))


def with_mass(mass, matrix, y0, ts=(0, 0.5, 1)):
    field = lambda t, y, matrix: matrix @ y  # noqa: E731
    return cx.solve(field, y0, ts, np.array(matrix, float), mass=mass)


def test_a_full_mass_matrix():
    mass, matrix = np.array([[0, 2.0], [1, 1]]), np.array([[-1, 0.5], [0.2, -3]])
    exact = [expm(t * np.linalg.solve(mass, matrix)) @ [1, 2] for t in (0, 0.5, 1)]
    assert_right(with_mass(mass, matrix, [1, 2]), exact)


def test_an_algebraic_equation_hidden_in_the_mass_matrix():
    # The sum s decays, and the two equations agree only if both parts are equal.
    sol = with_mass(np.ones((2, 2)), [[-2, 0], [0, -2]], [3, -1])
    assert_right(sol, np.outer(np.exp([0, -0.5, -1]), [1, 1]))


def test_a_higher_index_is_refused():
    with pytest.raises(cx.SolveError, match="index 1"):
        with_mass(np.diag([1.0, 0]), [[0, 1], [1, 0]], [1, 1])


@pytest.mark.slow
def test_derivatives_and_doses_in_a_dae():
    def end(rate):
        field = lambda t, y, rate: [-y[1], y[1] ** 3 - (rate * y[0]) ** 3]  # noqa: E731
        dose = cx.Dose(0.5, [1, 0])
        return cx.solve(field, [1, 5], [0, 1], rate, mass=[1, 0], events=dose).mean[
            -1, 1
        ]

    value, slope = jax.value_and_grad(end)(3.0)
    np.testing.assert_allclose(value, 3 * (np.exp(-3) + np.exp(-1.5)), rtol=1e-7)
    np.testing.assert_allclose(slope, -2 * np.exp(-3) - np.exp(-1.5) / 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("f", "y0", "options", "message"),
    [
        (KEPLER, [1, 0, 0, 1], {}, r"pair \(y, v\)"),
        (KEPLER, ([1, 0], 0), {}, "alike"),
        (cx.SecondOrder(lambda t, y, _: -y), (1, 0), {}, r"f\(t, y, v, args\)"),
        (lambda t, y, _: -y, [1, 2], {"mass": np.eye(3)}, "`mass` must be"),
        (lambda t, y, _: -y, [1, 2], {"mass": [1, 0], "method": cx.EK0()}, "Jacobian"),
        (lambda t, y, _: -y, [1, 2], {"invariants": lambda t, y, _: y}, "fewer"),
    ],
)
def test_bad_forms_are_named(f, y0, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cx.solve(f, y0, [0, 1], **options)


def test_a_large_stiff_system_takes_long_steps():
    rates = np.geomspace(1, 1e6, 4000)

    def field(t, y, _):
        return rates * (jnp.cos(t) - y) - jnp.sin(t) + 0.1 * (jnp.roll(y, 1) - y)

    ts = np.linspace(0, 10, 5)
    sol = cx.solve(field, np.ones(4000), ts)
    assert_right(sol, np.outer(np.cos(ts), np.ones(4000)))
    assert sol.stats["steps"] < 1000


@pytest.mark.parametrize(("size", "end"), [(250, 0.1), (3100, 1e-4)])
@pytest.mark.slow
def test_stiffness_off_the_diagonal_is_not_mistaken_for_convergence(size, end):
    def heat(t, u, _):
        return size**2 * (jnp.roll(u, 1) - 2 * u + jnp.roll(u, -1))

    wave = np.sin(2 * np.pi * (np.arange(size) + 0.3) / size)
    rate = 4 * size**2 * np.sin(np.pi / size) ** 2
    sol = cx.solve(heat, 2 + wave, [0, end], rtol=1e-4)
    assert_right(sol, [2 + wave, 2 + np.exp(-rate * end) * wave], rtol=1e-4)


def test_an_algebraic_variable_far_below_the_terms_of_its_equation():
    def robertson(t, y, _):
        a, b, c = y
        return [
            1e4 * b * c - 0.04 * a,
            0.04 * a - 1e4 * b * c - 3e7 * b**2,
            a + b + c - 1,
        ]

    sol = cx.solve(robertson, [1, 0, 0], [0, 1e11], mass=[1, 1, 0])
    published = PROBLEMS["rober_1e11"].published
    np.testing.assert_allclose(sol.mean[-1], published, rtol=1e-5)
    assert sol.stats["steps"] < 3000
