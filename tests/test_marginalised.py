"""Unknown inputs, counts in the filter, chaos, and the smoother that reads them."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad, solve_ivp
from scipy.linalg import expm

import credax as cx

TS = np.array([0.5, 2.0, 1.0, 3.0, 1.5])
VALUES = np.array([0.3, 0.9, 0.5, np.nan, 0.4])
SEEN = ~np.isnan(VALUES)
MATERN = {
    0.5: lambda r: np.exp(-r),
    1.5: lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    2.5: lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
}


@pytest.mark.parametrize("smoothness", MATERN)
def test_a_source_against_dense_gaussian_process_regression(smoothness):
    """y' = -y + source + offset, with the integrals done by the midpoint rule."""
    s = (np.arange(1500) + 0.5) / 500
    response = np.where(s[None] < TS[:, None], np.exp(s[None] - TS[:, None]), 0) / 500
    level = response.sum(axis=1)

    def kernel(a, b):
        return 0.49 * MATERN[smoothness](abs(a[:, None] - b[None]) / 1.3)

    cov = response @ kernel(s, s) @ response.T + 0.04 * np.outer(level, level)
    cov = cov[np.ix_(SEEN, SEEN)] + 0.01 * np.eye(4)
    surprise = (VALUES - 0.6 * level)[SEEN]
    cross = kernel(np.sort(TS), s) @ response[SEEN].T
    weights = np.linalg.solve(cov, cross.T).T

    args = {
        "source": cx.GaussMarkov(0.5, 0.7, 1.3, smoothness),
        "offset": cx.Gaussian(0.1, 0.2),
        "rate": 1.0,
    }

    def f(t, y, p):
        return -p["rate"] * y + p["source"] + p["offset"]

    problem = f, 0.0, cx.Observations(TS, VALUES, 0.1), args
    expected = stats.multivariate_normal(cov=cov).logpdf(surprise)
    assert_allclose(cx.log_likelihood(*problem, t0=0), expected, rtol=1e-4)
    estimate = cx.assimilate(*problem, t0=0)
    assert_allclose(estimate.log_likelihood, expected, rtol=1e-4)
    assert_allclose(estimate.inputs.mean["source"], 0.5 + weights @ surprise, rtol=1e-4)
    variance = 0.49 - (weights * cross).sum(axis=1)
    assert_allclose(estimate.inputs.std["source"], variance**0.5, rtol=1e-4)
    assert estimate.inputs.mean["rate"] is None


def test_the_smoother_of_a_random_walk():
    data = cx.Observations([2, 0, 1], [3, 1, 2], 1)
    walk = cx.assimilate(lambda t, y, _: 0 * y, cx.Gaussian(0, 1), data, process_std=1)
    assert_allclose(walk.mean, np.array([12, 23, 31]) / 13)
    assert_allclose(walk.std**2, np.array([5, 6, 8]) / 13)
    assert_allclose(walk.filtered.mean[0], 0.5)
    assert_allclose(walk.log_likelihood, -5.231597970652)


def test_doses_move_only_the_mean_of_a_linear_model():
    start, dose = {"y": cx.Gaussian(0.2, 0.3)}, cx.Dose([0, 1.0], {"y": 0.5})
    data = cx.Observations(TS, {"y": VALUES}, 0.1)
    problem = lambda t, y, _: {"y": -y["y"]}, start, data
    mean = 0.7 * np.exp(-TS) + np.where(TS >= 1, 0.5 * np.exp(1 - TS), 0)
    response = 0.3 * np.exp(-TS[SEEN])
    cov = np.outer(response, response) + 0.01 * np.eye(4)
    expected = stats.multivariate_normal(mean[SEEN], cov).logpdf(VALUES[SEEN])
    assert_allclose(cx.log_likelihood(*problem, t0=0, events=dose), expected, rtol=1e-5)
    estimate = cx.assimilate(*problem, t0=0, events=dose)
    assert_allclose(estimate.log_likelihood, expected, rtol=1e-5)


def test_a_linear_model_takes_doses_exactly_and_differentiates_their_times():
    data = cx.Observations(TS, VALUES, 0.1)

    def ours(p):
        doses = cx.Dose(jnp.array([-1, 0.1 + 0.2 + 0.2, p[1], 9]), np.arange(1.0, 5))
        return cx.log_likelihood(
            lambda t, y, k: -k * y, 0, data, p[0], t0=0, events=doses
        )

    def exact(p):
        second = jnp.where(p[1] < TS, 3 * jnp.exp(p[0] * (p[1] - TS)), 0)
        mean = 2 * jnp.exp(p[0] * (0.5 - TS)) + second
        return jax.scipy.stats.norm.logpdf(VALUES[SEEN], mean[SEEN], 0.1).sum()

    at = np.array([2.0, 1.2])
    found, expected = (
        jax.jit(jax.value_and_grad(ours))(at),
        jax.value_and_grad(exact)(at),
    )
    assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-12)


def test_a_gaussian_start_through_a_bounce_and_a_dose():
    ts, std = np.array([0.5, 1.0, 2.0, 2.5]), 1e-4

    def height(start):
        fall = jnp.sqrt(2 * start)

        late = 0.5 * fall * (ts - fall) - (ts - fall) ** 2 / 2
        return jnp.where(ts < fall, start - ts**2 / 2, late) + 0.25 * (ts >= 1)

    def observe(t, y, _):
        return y[0] + y[2]

    events = [
        cx.Event(lambda t, y, _: y[0], lambda t, y, _: y * np.array([1, -0.5, 1]), -1),
        cx.Dose(1.0, [0, 0, 0.25]),
    ]
    values = height(1.0001)
    response = std * np.asarray(jax.jacfwd(height)(1.0))
    cov = np.outer(response, response) + std**2 * np.eye(4)
    found = cx.log_likelihood(
        lambda t, y, _: jnp.array([y[1], -1, 0]),
        cx.Gaussian([1, 0, 0], [std, 0, 0]),
        cx.Observations(ts, values, std, observe),
        t0=0,
        events=events,
    )
    expected = stats.multivariate_normal(height(1.0), cov).logpdf(values)
    assert_allclose(found, expected, atol=1e-2)


@jax.jit
def one_count(count, mean, std):
    data = cx.Observations([0.0], count[None], noise=dist.Poisson)
    problem = lambda t, y, _: -y, cx.Gaussian(mean, std), data
    return cx.assimilate(*problem)


@given(st.integers(0, 3000), st.floats(-1, 3), st.floats(-2, 0.3))
def test_a_count_against_adaptive_quadrature(count, log_mean, log_share):
    mean = 10**log_mean
    std = mean * 10**log_share

    def log_joint(x):
        prior = stats.truncnorm.logpdf(x, -mean / std, np.inf, mean, std)
        return prior + stats.poisson.logpmf(count, x)

    shifted = mean - std**2
    mode = (shifted + np.sqrt(shifted**2 + 4 * count * std**2)) / 2
    reach = 30 * min(std, np.sqrt(count + 1))
    limits = max(mode - reach, 0), mode + reach

    def moment(power):
        def integrand(x):
            return x**power * np.exp(log_joint(x) - log_joint(mode))

        return quad(integrand, *limits, points=[mode], limit=200)[0]

    found = one_count(float(count), mean, std)
    evidence = log_joint(mode) + np.log(moment(0))
    assert_allclose(found.log_likelihood, evidence, rtol=1e-6, atol=2e-3)
    assert_allclose(found.mean[0], moment(1) / moment(0), rtol=1e-2)


@pytest.mark.parametrize(
    "noise, density, value",
    [
        (lambda x: dist.Laplace(x, 0.1), stats.laplace(0, 0.1), 0.3),
        (lambda x: dist.Uniform(x - 0.01, x + 0.01), stats.uniform(-0.01, 0.02), 0.5),
        (lambda x: dist.Cauchy(x, 0.1), stats.cauchy(0, 0.1), 2.0),
    ],
    ids=["kinked", "bounded", "heavy"],
)
def test_awkward_noise_against_a_fine_sum(noise, density, value):
    x = np.linspace(-8, 8, 400_001)
    weights = stats.norm.pdf(x) * density.pdf(value - x) * (x[1] - x[0])

    def ours(mean):
        data = cx.Observations([0], [value], noise=noise)
        return cx.log_likelihood(lambda t, y, _: -y, cx.Gaussian(mean, 1), data)

    expected = np.log(weights.sum()), weights @ x / weights.sum()
    assert_allclose(jax.jit(jax.value_and_grad(ours))(0.0), expected, atol=0.06)


def test_doses_at_large_times_in_float32():
    now = 1.7e9
    data = cx.Observations(now + np.array([1, 3]), [0, np.exp(-0.8)], 0.01)

    def value(data):
        dose = cx.Dose(now + 2.2, 1.0)
        return cx.log_likelihood(lambda t, y, _: -y, 0, data, t0=now, events=dose)

    with jax.enable_x64(False):
        assert_allclose(value(data), 2 * stats.norm.logpdf(0, 0, 0.01), rtol=1e-5)
        with pytest.raises(Exception, match="rounding moves the times"):
            jax.jit(value)(data)


@pytest.mark.slow
def test_an_epidemics_gradient_against_finite_differences():
    counts = np.array([3, np.nan, 20, 0, 70, 95])

    def sir(t, y, p):
        infections = jnp.exp(p["contact"]) * y[0] * y[1] / 500
        return jnp.array([-infections, infections - p["recovery"] * y[1]])

    def value(x):
        def noise(predicted):
            return dist.NegativeBinomial2(predicted, x[2])

        args = {"contact": cx.GaussMarkov(0.3, 0.3, x[0], 0.5), "recovery": x[1]}
        data = cx.Observations(
            np.arange(1, 7), counts, None, lambda t, y, _: y[1], noise=noise
        )
        return cx.log_likelihood(sir, [499, 1], data, args, t0=0, dt=0.5)

    at, both = np.array([4.0, 0.4, 3.0]), jax.jit(jax.value_and_grad(value))
    differences = [(both(at + h)[0] - both(at - h)[0]) / 2e-4 for h in 1e-4 * np.eye(3)]
    assert_allclose(both(at)[1], differences, rtol=1e-3)


def test_noise_that_mixes_times_is_refused_by_the_filter():
    def noise(total):
        return dist.Poisson(jnp.diff(total, prepend=0.0))

    data = cx.Observations([1, 2, 3], [5, 4, 6], noise=noise)
    with pytest.raises(Exception, match="each prediction by itself"):
        cx.log_likelihood(lambda t, y, _: 5 + 0 * y, cx.Gaussian(1, 0.1), data, t0=0)


def test_the_data_adaptive_form_finds_a_chaotic_systems_parameter():
    def lorenz(t, y, rho):
        x, y, z = y
        return [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]

    ts, start = np.linspace(0.1, 40, 400), [-12.0, -5, 38]
    path = solve_ivp(lorenz, (0, 40), start, "DOP853", ts, args=(28,), rtol=1e-12).y.T
    values = path + 0.1 * np.random.default_rng(1).normal(size=path.shape)
    data, rhos = (
        cx.Observations(ts, values, 0.1),
        np.array([27.9, 27.99, 28, 28.01, 28.1]),
    )

    def value(rho):
        return cx.log_likelihood(
            lorenz, start, data, rho, t0=0, dt=0.05, data_adaptive=True
        )

    found = jax.jit(jax.vmap(value))(rhos)
    assert found.argmax() == 2
    assert_allclose(found[2], stats.norm.logpdf(values, path, 0.1).sum(), rtol=0.1)


def test_the_start_of_the_heat_equation_against_dense_regression():
    size, ts = 20, np.linspace(0, 1, 11)
    A = 30 * (np.eye(size, k=1) - 2 * np.eye(size) + np.eye(size, k=-1))
    values = np.random.default_rng(0).normal(size=(11, 4))
    values[0] = np.nan
    data = cx.Observations(ts, values, 0.1, lambda t, y, _: y[2::5])
    start = cx.Gaussian(np.zeros(size), 1)
    found = cx.assimilate(lambda t, y, _: A @ y, start, data, throw=False)
    design = np.vstack([expm(A * t)[2::5] for t in ts[1:]]) / 0.1
    cov = np.linalg.inv(np.eye(size) + design.T @ design)
    assert_allclose(found.mean[0], cov @ design.T @ values[1:].ravel() / 0.1)
    assert_allclose(found.std[0] ** 2, np.diag(cov))


def test_a_failed_filter_says_when():
    data = cx.Observations([0.5, 2.0], [2.0, np.nan], 0.1)
    with pytest.raises(cx.SolveError, match="failed at t = 2"):
        cx.assimilate(lambda t, y, _: y**2, cx.Gaussian(1, 0.01), data, t0=0)
