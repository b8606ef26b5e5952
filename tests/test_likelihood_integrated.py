"""Likelihoods that need the solver, against closed forms and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import multivariate_normal, norm

import credax as cx
from dense_likelihood import dense_log_likelihood

TS = np.array([1.0, 0.5, 2.0, 1.0])
VALUES = np.array([0.3, 0.1, np.nan, 0.25])


def logistic(t, y, rate):
    return rate * y * (1 - y)


def exact_logistic(rate, start=0.1):
    return 1 / (1 + (1 / start - 1) * jnp.exp(-rate * TS))


def test_known_start_with_a_nonlinear_field_and_sensor():
    data = cx.Observations(TS, np.log(VALUES), 0.2, lambda t, y, _: jnp.log(y))

    def exact(rate):
        seen = ~np.isnan(VALUES)
        predicted = jnp.log(exact_logistic(rate))[seen]
        return jax.scipy.stats.norm.logpdf(np.log(VALUES[seen]), predicted, 0.2).sum()

    def ours(rate):
        return cx.log_likelihood(logistic, 0.1, data, rate, t0=0)

    found = jax.jit(jax.value_and_grad(ours))(1.5)
    assert_allclose(found, jax.value_and_grad(exact)(1.5), rtol=1e-5)


def test_a_failed_draw_spares_the_rest_of_its_batch():
    data = cx.Observations([1.0], [2.5], 1.0)

    def value(k):
        return cx.log_likelihood(lambda t, y, k: k * y**2, 1.0, data, k, t0=0)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(value)))(np.array([0.5, 2.0]))
    assert_allclose([values[0], slopes[0]], [norm.logpdf(0.5), 0.5 * 4], rtol=1e-4)
    assert values[1] == -np.inf


def test_forcing_moves_only_the_mean():
    data = cx.Observations(TS, VALUES, 0.2)

    def f(t, y, _):
        return -y + jnp.cos(t)

    found = cx.log_likelihood(f, cx.Gaussian(0.5, 0.3), data, t0=0, process_std=0.4)
    departures = VALUES - (np.cos(TS) + np.sin(TS)) / 2
    model = -np.eye(1), [0], [[0.09]], TS
    expected = dense_log_likelihood(
        departures, *model, Q=0.16 * np.eye(1), R=[[0.04]], t0=0
    )
    assert_allclose(found, expected, rtol=1e-5)


def test_linearising_is_exact_for_a_rate_that_varies_in_time():
    def flow(t, s):
        return np.exp((s**2 - t**2) / 2)

    def cov(a, b):
        added = quad(lambda s: flow(a, s) * flow(b, s), 0, min(a, b))[0]
        return 0.09 * flow(a, 0) * flow(b, 0) + 0.16 * added

    seen = ~np.isnan(VALUES)
    joint = np.array([[cov(a, b) for a in TS[seen]] for b in TS[seen]]) + 0.04 * np.eye(
        3
    )
    # The mean stays at zero, so it alone would not ask for any steps.
    start, data = cx.Gaussian(0, 0.3), cx.Observations(TS, VALUES, 0.2)
    found = cx.log_likelihood(
        lambda t, y, _: -t * y, start, data, t0=0, process_std=0.4
    )
    assert_allclose(
        found, multivariate_normal(cov=joint).logpdf(VALUES[seen]), rtol=1e-5
    )


def test_a_slightly_uncertain_start_against_quadrature():
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    values = np.asarray(exact_logistic(1.5, 0.1001))

    def exact(rate):
        paths = exact_logistic(rate, 0.1 + 1e-4 * nodes[:, None] * np.ones(4))
        each = jax.scipy.stats.norm.logpdf(paths, values[None], 5e-4).sum(1)
        return jax.nn.logsumexp(each, b=weights / weights.sum())

    def ours(rate):
        data = cx.Observations(TS, values, 5e-4)
        return cx.log_likelihood(logistic, cx.Gaussian(0.1, 1e-4), data, rate, t0=0)

    with jax.numpy_rank_promotion("allow"):
        expected = jax.value_and_grad(exact)(1.5)
    assert_allclose(jax.jit(jax.value_and_grad(ours))(1.5), expected, rtol=5e-3)


def test_draws_of_a_nonlinear_model_follow_its_start():
    start = cx.Gaussian(0.1, 0.01)
    draws = cx.Trajectory(logistic, start, TS, 1.5, noise_std=0, t0=0).sample(
        jax.random.key(0), (500,)
    )
    starts = np.asarray(1 / (1 + (1 / draws[:, 1] - 1) * np.exp(0.75)))
    assert_allclose(
        draws, jax.vmap(lambda y0: exact_logistic(1.5, y0))(starts), rtol=1e-4
    )
    assert_allclose([starts.mean(), starts.std()], [0.1, 0.01], atol=0.0015)


def test_a_large_model_is_not_linearised():
    data = cx.Observations([1.0], np.ones((1, 150)), 1.0)
    with pytest.raises(ValueError, match="Give a known `y0`"):
        cx.log_likelihood(logistic, cx.Gaussian(np.ones(150), 1), data, 1.0)
