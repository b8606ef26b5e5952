"""Physics-informed networks against closed forms and least squares."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax as cx
import neural_problems
from credax import gp, neural
from harness import honesty

t, x, y = gp.coordinates("t x y")
u, v = gp.unknowns("u v")
ROD, XS, KEY = gp.Box(x=(0, 1)), np.linspace(0, 1, 41), jax.random.key(0)
WALLS = gp.boundary(u, ROD, cx.Dirichlet(0.0))


def trained(unknowns, *information, steps=60, key=None, **design):
    pinn = neural.PINN(unknowns, **design)
    return pinn.condition(*information, steps=steps, key=key, progress=False)


def assert_covered(pinn, what, truth, error):
    mean, std = pinn.mean(what), pinn.std(what)
    z, coverage = honesty(mean, std, truth, 1e-13)
    assert abs(mean - truth).max() < error * abs(truth).max()
    assert 0.01 < z < 2
    assert coverage >= 0.9


def conduction(length=1.0, size=1.0):
    """The solution is size × log(1 + x / length)."""
    rod = gp.Box(x=(0, length))
    ends = cx.Dirichlet(0.0), cx.Neumann(size / length / 2)
    return gp.Equation(((length + x) * u.d(x)).d(x), 0, rod), gp.boundary(u, rod, ends)


@pytest.fixture(scope="module")
def solution():
    return trained(u, conduction(), width=8)


def test_a_forward_solve_is_right_and_honest(solution):
    assert_covered(solution, u.at(x=XS), np.log1p(XS), 1e-5)
    assert_covered(solution, (u * u.d(x)).at(x=XS), np.log1p(XS) / (1 + XS), 1e-4)
    np.testing.assert_allclose(solution.mean(gp.integral(u, ROD)), np.log(4) - 1, 1e-5)


def test_a_key_repeats_the_training(solution):
    again, other = (
        trained(u, conduction(), width=8, key=jax.random.key(n)) for n in (0, 1)
    )
    np.testing.assert_array_equal(again.mean(u, x=XS), solution.mean(u, x=XS))
    assert (other.mean(u, x=XS) != solution.mean(u, x=XS)).any()


def test_units_change_nothing_else():
    pinn = trained(u, conduction(1e-6, 1e9), width=8)
    assert_covered(pinn, u.at(x=1e-6 * XS), 1e9 * np.log1p(XS), 1e-5)


def test_unfinished_training_is_an_error_or_has_wide_bars():
    with pytest.raises(RuntimeError, match="raise `steps`"):
        trained(u, conduction(), width=8, steps=8)
    pinn = trained(u, conduction(), width=8, steps=30)
    assert_covered(pinn, u.at(x=XS), np.log1p(XS), 10)


@pytest.mark.slow
def test_a_long_time_does_not_end_at_the_wrong_rest_state():
    law = gp.Equation(u.d(x), u * (1 - u), gp.Box(x=(0, 50)))
    pinn = trained(u, law, gp.Equation(u.at(x=0), 0.5), steps=300)
    assert_covered(pinn, u.at(x=50 * XS), 1 / (1 + np.exp(-50 * XS)), 1e-4)


@pytest.mark.slow
def test_too_many_periods_are_an_error():
    law = gp.Equation(u.d(x, 2) + u, 0, gp.Box(x=(0, 60)))
    start = gp.Equation(u.at(x=0), 1), gp.Equation(u.d(x).at(x=0), 0)
    with pytest.raises(RuntimeError, match="shorter time"):
        trained(u, law, start, width=8)


@pytest.mark.slow
def test_the_bars_cover_what_the_field_misses_of_the_data():
    places = np.linspace(0, 1, 200)
    truth = np.sin(3 * places) + 0.2 * np.sin(300 * places)
    pinn = trained(u, gp.Data(u.at(x=places), truth, 0.01), width=8)
    assert_covered(pinn, u.at(x=places), truth, 0.3)


def test_conditions_that_cannot_hold_are_an_error():
    law, clash = gp.Equation(u.d(x, 2), 0, ROD), gp.Equation(u.at(x=0), 1)
    with pytest.raises(RuntimeError, match="unmet"):
        trained(u, law, WALLS, clash, width=8)


def test_a_level_that_nothing_fixes_has_wide_bars():
    ends = gp.boundary(u, ROD, (cx.Neumann(-1.0), cx.Neumann(1.0)))
    pinn = trained(u, gp.Equation(u.d(x, 2), 0, ROD), ends, width=8)
    assert pinn.std(u, x=0.5) > 1
    assert_covered(pinn, u.at(x=XS[1:]) - u.at(x=0), XS[1:], 1e-5)


def test_samples_cov_and_std_agree(solution):
    std, cov = solution.std(u, x=XS), solution.cov(u, x=XS)
    both = solution.sample(KEY, [u.at(x=XS), u.at(x=XS[:1])], 4000)
    np.testing.assert_allclose(np.diag(cov), std**2, rtol=1e-8)
    np.testing.assert_allclose(both[0].std(axis=0), std, rtol=0.06)
    np.testing.assert_allclose(both[1][:, 0], both[0][:, 0], atol=1e-3 * std[0])


def test_it_can_be_asked_under_jit_and_grad(solution):
    slope = jax.jit(jax.grad(lambda at, pinn: pinn.mean(u, x=at)))(0.5, solution)
    np.testing.assert_allclose(slope, 1 / 1.5, rtol=1e-4)


def test_it_plots(solution):
    assert solution.plot(u, ROD).get_xlabel() == "x"


@pytest.mark.parametrize("noise_std", [0.01, None])
def test_a_coefficient_equals_least_squares(noise_std):
    places = np.random.default_rng(1).uniform(size=14)
    shape = places * (1 - places) / 2
    readings = np.random.default_rng(0).normal(shape / 0.4, 0.01)
    readings[3], is_seen = np.nan, np.arange(14) != 3
    law = gp.Equation(-gp.Parameter("k", 1.0, low=0) * u.d(x, 2), 1, ROD)
    data = gp.Data(u.at(x=places), readings, noise_std)
    fit = trained(u, law, WALLS, data, width=8, steps=150).fit
    shape, readings = shape[is_seen], readings[is_seen]
    k = shape @ shape / (shape @ readings)
    std = (
        k**2
        * (noise_std or np.std(readings - shape / k, ddof=1))
        / np.linalg.norm(shape)
    )
    assert abs(fit.args["k"] - k) < 0.2 * std
    assert 0.9 * std < fit.std["k"] < 1.5 * std
    assert str(fit).splitlines()[1].startswith("k ")


def test_the_bars_open_in_a_gap_and_there_is_no_extrapolation():
    places = np.linspace([0, 4], [2, 6], 25).ravel()
    readings = np.random.default_rng(1).normal(np.sin(places), 0.02)
    pinn = trained(u, gp.Data(u.at(x=places), readings))
    assert_covered(pinn, u.at(x=6 * XS), np.sin(6 * XS), 2)
    assert pinn.std(u, x=3) > 3 * pinn.std(u, x=1)
    with pytest.raises(ValueError, match="x from 0 to 6, and cannot extrapolate"):
        pinn.mean(u, x=8)


@pytest.mark.slow
def test_an_unknown_may_vary_with_time_alone():
    """A rod that is heated evenly, at a rate that only its middle shows."""
    box, ts = gp.Box(t=(0, 1), x=(0, 1)), np.linspace(0, 1, 21)
    pinn = trained(
        [u, v],
        gp.Equation(u.d(t), u.d(x, 2) + v * gp.apply(jnp.sin, np.pi * x), box),
        gp.Equation(u, 0, box.at(t=0)),
        gp.boundary(u, box, cx.Dirichlet(0.0)),
        gp.Data(u.at(t=ts, x=0.5), ts**2, 0),
        on={v: t},
        width=10,
        depth=2,
    )
    assert_covered(pinn, v.at(t=ts), 2 * ts + np.pi**2 * ts**2, 5e-3)


@pytest.mark.slow
def test_burgers_meets_cole_and_hopf():
    problem = neural_problems.burgers(0.02)
    pinn = trained(u, problem.information, width=12, depth=3, steps=100)
    assert_covered(pinn, u.at(problem.points), problem.truth[0], 2e-3)


@pytest.mark.slow
def test_laplace_on_a_polygon():
    shape, exact = (
        gp.Polygon(x=[0, 2, 2, 1], y=[0, 0, 1, 2]),
        gp.apply(jnp.exp, x) * gp.apply(jnp.sin, y),
    )
    law = gp.Equation(gp.laplace(u, x, y), 0, shape)
    pinn = trained(
        u, law, gp.boundary(u, shape, cx.Dirichlet(exact)), width=10, depth=2
    )
    points = shape.inside(9)
    assert_covered(pinn, u.at(points), np.exp(points["x"]) * np.sin(points["y"]), 1e-4)


@pytest.mark.slow
def test_damping_and_stiffness():
    problem = neural_problems.vibration()
    found = trained(problem.unknowns, problem.information, steps=200).parameters
    np.testing.assert_allclose(found["b"], 0.084, rtol=2e-3)
    np.testing.assert_allclose(found["k"], 2.202, rtol=1e-4)


def test_a_nan_loss_names_the_equation():
    law = gp.Equation(u.d(x), gp.apply(jnp.log, x - 0.5), ROD)
    with pytest.raises(FloatingPointError, match=r"residuals of the Equation on .*log"):
        trained(u, law, WALLS, width=8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: neural.PINN(x), TypeError, "gp.unknowns"),
        (lambda: neural.PINN(u, width=0), ValueError, "`width`"),
        (lambda: neural.PINN(u, on={v: x}), ValueError, "`on` names v"),
        (lambda: neural.PINN(u).mean(u, x=0.0), ValueError, "Call `condition`"),
        (lambda: trained(u), ValueError, "Give a gp.Equation"),
        (lambda: trained(u, WALLS, steps=0), ValueError, "`steps`"),
        (lambda: trained([u, v], WALLS), ValueError, "No information holds v"),
        (lambda: trained(u, gp.Equation(u, v, ROD)), ValueError, "v is not among"),
        (lambda: trained(u, gp.Equation(u.d(t), 0, ROD)), ValueError, "along t"),
        (lambda: trained(u, WALLS, gp.Data(u.at(t=1), 0)), ValueError, "varies with"),
        (lambda: trained(u, WALLS, width=10**4), ValueError, "Lower `width`"),
        (
            lambda: trained(u, gp.Data(u.at(x=0), np.nan)),
            ValueError,
            "Every value is NaN",
        ),
        (
            lambda: jax.jit(lambda a: trained(u, gp.Data(u.at(x=0), a)))(1.0),
            TypeError,
            "under jit",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_equation_can_be_laid_more_densely_unless_it_holds_arrays():
    box = gp.Box(t=(0, 1), x=(0, 1))
    law, side = (
        gp.Equation(u, x, box, points=3),
        gp.boundary(u, box, cx.Dirichlet(1.0))[1],
    )
    assert law.denser.lay(2).functional.size == 36
    assert side.denser.lay(2).functional.size == 2 * side.functional.size
    assert side.denser.lay(2).functional.terms[0].points["x"] == 1
    assert gp.Equation(u, np.ones(9), box, points=3).denser.lay is None
    assert jax.tree.structure(law) == jax.tree.structure(law.denser.lay(2))
