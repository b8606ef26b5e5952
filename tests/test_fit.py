"""`cx.fit`, against closed forms and SciPy. Tests share models, to share compilation."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

import credax as cx
from credax.fitting.newton import Box, covariance, minimise
from solving import compilations

TS = np.linspace(0, 10, 41)
NOISE = np.random.default_rng(0).normal(size=len(TS))
RAMP = 2 + 0.5 * TS + 0.3 * NOISE
DESIGN = np.stack([np.ones_like(TS), TS], axis=1)


def ramp(t, y, args):
    return args["slope"]


def fit_ramp(guess=None, values=RAMP, **options):
    def data(args):
        return cx.Observations(TS, values, args["noise"])

    guess = {"level": 1, "noise": 1, "slope": 0} | (guess or {})
    options = {"temper": False} | options
    return cx.fit(ramp, lambda args: args["level"], data, guess, **options)


def first(t, y, args):
    return y[0]


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_line_and_its_noise_are_those_of_least_squares(unit):
    fit = fit_ramp({"noise": unit}, unit * RAMP, temper=True)
    line, (squares,) = np.linalg.lstsq(DESIGN, unit * RAMP)[:2]
    noise = np.sqrt(squares / len(TS))
    assert fit.converged
    assert fit.names == ("level", "noise", "slope")
    np.testing.assert_allclose(list(fit.args.values()), np.insert(line, 1, noise), 1e-4)
    cov = noise**2 * np.linalg.inv(DESIGN.T @ DESIGN)
    np.testing.assert_allclose(fit.cov[::2, ::2], cov, 1e-3)
    np.testing.assert_allclose(fit.std["noise"], noise / np.sqrt(2 * len(TS)), 1e-3)
    exact = stats.norm.logpdf(unit * RAMP, DESIGN @ line, noise).sum()
    np.testing.assert_allclose(fit.log_likelihood, exact, 1e-6)


def test_a_prior_gives_the_conjugate_posterior_and_equal_bounds_fix_a_number():
    fixed = {"noise": 0.3}
    prior = {"slope": dist.Normal(0.4, 0.01)}
    fit = fit_ramp(fixed, bounds=(fixed, fixed), prior=prior)
    cov = np.linalg.inv(DESIGN.T @ DESIGN / 0.3**2 + np.diag([0, 1e4]))
    mode = cov @ (DESIGN.T @ RAMP / 0.3**2 + [0, 0.4e4])
    np.testing.assert_allclose([fit.args["level"], fit.args["slope"]], mode, 1e-5)
    np.testing.assert_allclose(fit.cov[::2, ::2], cov, 1e-4)
    exact = stats.norm.logpdf(RAMP, DESIGN @ mode, 0.3).sum()
    np.testing.assert_allclose(fit.log_likelihood, exact, 1e-4)
    assert (fit.args["noise"], fit.std["noise"]) == (0.3, 0)
    assert str(fit).splitlines()[3].endswith("fixed")


def test_guesses_and_estimates_may_lie_on_bounds():
    fit = fit_ramp({"noise": 0}, bounds=(0, {"slope": 0.4}))
    assert fit.args["slope"] == 0.4
    np.testing.assert_allclose(fit.args["level"], np.mean(RAMP - 0.4 * TS), 1e-4)
    assert str(fit).splitlines()[4].endswith("on its upper bound")


def test_an_estimate_may_lie_at_the_open_end_of_a_prior():
    fit = fit_ramp(values=-RAMP, prior={"slope": dist.HalfNormal(1)})
    np.testing.assert_allclose(fit.args["level"], -RAMP.mean(), 1e-4)
    assert str(fit).splitlines()[4].endswith("on its lower bound")


@pytest.mark.slow
def test_a_nonlinear_fit_recovers_from_a_guess_that_blows_up():
    def exact(ts, rate):
        return 1 / (1 - rate * ts)

    values = exact(TS, -0.5) + 0.02 * NOISE
    (best,), cov = curve_fit(exact, TS, values, [-0.5], 0.02, absolute_sigma=True)
    fit = cx.fit(
        lambda t, y, rate: rate * y**2, 1, cx.Observations(TS, values, 0.02), 2
    )
    np.testing.assert_allclose(fit.args, best, 1e-4)
    np.testing.assert_allclose(fit.std, cov[0, 0] ** 0.5, 0.02)


def test_stacked_subjects_share_a_poisson_rate():
    counts = [[3, 5, 4, 9], [6, 2]]

    def poisson(rate):
        return dist.Poisson(rate)

    data = cx.Observations.stack(
        [cx.Observations(range(len(x)), x, noise=poisson) for x in counts]
    )
    fit = cx.fit(lambda t, y, rate: 0 * y, lambda rate: rate, data, 1, temper=False)
    np.testing.assert_allclose([fit.args, fit.std], [29 / 6, 29**0.5 / 6], 1e-3)


def test_tempering_escapes_a_local_optimum_and_compiles_once():
    def spring(t, y, args):
        return jnp.array([y[1], -args[0] * y[0] - args[1] * y[1]])

    def position(ts, *args):
        def rate(t, y):
            return [y[1], -args[0] * y[0] - args[1] * y[1]]

        return solve_ivp(rate, (0, 10), [1, 0], t_eval=ts, rtol=1e-10, atol=1e-12).y[0]

    def fitted(values, guess, **options):
        data = cx.Observations(TS, values, 0.1, first)
        return cx.fit(spring, [1, 0], data, guess, bounds=(0, [None, 0.2]), **options)

    values = position(TS, 9, 0.1) + 0.1 * NOISE
    best, cov = curve_fit(position, TS, values, [9, 0.1], 0.1, absolute_sigma=True)
    assert fitted(values, [1, 0.1], temper=False).args[0] < 5
    fit = fitted(values, [1, 0.1])
    np.testing.assert_allclose(fit.args, best, 1e-4)
    # SciPy's covariance leaves out the residuals' curvature.
    np.testing.assert_allclose(fit.std, np.sqrt(np.diag(cov)), 0.05)
    with compilations() as compiled:
        other = fitted(position(TS, 4, 0.1), [20, 0.05])
    assert not compiled
    np.testing.assert_allclose(other.args, [4, 0.1], 1e-4)


def test_a_pde_start_may_take_args():
    grid = cx.Grid(x=(0, 1), points=24, order=2)
    heat = cx.PDE(
        lambda t, u, grid, a: a[0] * grid.laplace(u), grid, bc=cx.Dirichlet(0.0)
    )
    decay = (2 * 23 * np.sin(np.pi / 46)) ** 2  # of the grid's slowest mode
    values = 3 * np.exp(-0.02 * decay * TS) * np.sin(np.pi * 9 / 23)
    data = cx.Observations(TS, values, 0.01, lambda t, u, a: u[9])
    fit = cx.fit(heat, lambda x, a: a[1] * jnp.sin(np.pi * x), data, (0.2, 1))
    np.testing.assert_allclose(fit.args, (0.02, 3), 1e-5)


def search(cost, guess):
    guess = np.array(guess, float)
    box = Box(-np.inf + guess, np.inf + guess, np.where(guess, abs(guess), 1))
    point = minimise(cost, guess, box, 1e-8, 40).point
    return point, np.sqrt(np.diag(covariance(cost, point, box)[0]))


@pytest.mark.parametrize("guess", [[1, 5, 0, 1], [0, 0, 0, 0]])
@pytest.mark.parametrize("std", [1e-1, 1e-4])
def test_a_product_and_an_unused_number_are_not_identified(guess, std):
    def cost(x):
        product, own = (x[0] * x[1] - 2) / std, (x[2] - 1) / 0.5
        slope = [product * x[1] / std, product * x[0] / std, own / 0.5, 0]
        return (product**2 + own**2) / 2, np.array(slope)

    point, stds = search(cost, guess)
    np.testing.assert_allclose([point[0] * point[1], point[2]], [2, 1], 1e-3)
    np.testing.assert_allclose(stds, [np.inf, np.inf, 0.5, np.inf], 1e-6)


def test_a_ridge_that_ends_on_a_bound_is_not_identified():
    def cost(x):
        return (x.sum() - 1) ** 2 / 2, np.full(2, x.sum() - 1)

    box = Box(np.zeros(2), np.full(2, np.inf), np.ones(2))
    cov = covariance(cost, np.array([0, 1 + 1e-9]), box)[0]
    assert np.isinf(np.diag(cov)).all()


def test_a_failed_fit_says_why():
    with pytest.raises(ValueError, match=r"cannot start.*positive `noise_std`"):
        fit_ramp({"noise": 0}, bounds=({"noise": 0}, {"noise": 0}))
    # Data on a line let the noise fall, and the likelihood rise, without end.
    with pytest.raises(RuntimeError, match="still rises"):
        fit_ramp({"level": 0}, 0 * TS)
    assert not fit_ramp({"level": 0}, 0 * TS, throw=False).converged
    with pytest.raises(TypeError, match="Python loop"):
        jax.jit(lambda level: fit_ramp({"level": level}))(1.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0.5, None)}, r"slope = 0, but .* \[0.5, inf\]"),
        ({"bounds": (1, 0)}, "No value of level"),
        ({"bounds": ({"slop": 0}, None)}, "entries slop where"),
        ({"bounds": {"slope": (0, 1)}}, "must be a pair"),
        ({"prior": {"noise": dist.Uniform(2, 3)}}, "noise = 1, but"),
        ({"prior": {"noise": dist.Poisson(1)}}, "interval of real numbers"),
        ({"prior": {"noise": 1.0}}, "NumPyro distribution"),
        ({"guess": {"noise": np.nan}}, "must be finite"),
        ({"guess": {"noise": -1}}, "`noise_std` must be"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_ramp(**options)
