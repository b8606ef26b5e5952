"""The one-kernel and the parallel Kalman filter against the general square-root loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import credax as cx

NAN = np.nan
BOTH = [cx.Kalman(), cx.Kalman(parallel=True)]
TREND = cx.Discrete(lambda t, y, _: jnp.array([y[0] + y[1], y[1]]))


def level(t, y, _):
    return y[0]


def assert_same(found, expected, atol=1e-9):
    names = "mean std filtered predicted fitted innovations rejected log_likelihood"
    for name in names.split():
        pair = (jax.tree.leaves(getattr(x, name)) for x in (found, expected))
        for one, other in zip(*pair, strict=True):
            assert_allclose(one, other, rtol=1e-8, atol=atol, err_msg=name)
    assert found.status == expected.status
    assert_allclose(found.consistency(), expected.consistency(), rtol=1e-6)


def test_gaps_repeats_correlated_noise_and_matrices_that_vary():
    values = np.random.default_rng(0).normal(size=(19, 2))
    values[1, 0] = values[3] = NAN
    f = cx.Discrete(
        lambda t, y, _: jnp.array([0.9 * y[0] + jnp.cos(t) * y[1], 1 / (1 + t)])
    )

    def observe(t, y, _):
        return jnp.array([y[0] + 1, jnp.sin(t) * y[0] - y[1]])

    # More rows than one level of the parallel scan takes.
    ts, cov = [1, 2, 2, 5, 6, *range(8, 22)], [[1, 0.5], [0.5, 2]]
    data = cx.Observations(ts, values, None, observe, noise_cov=cov)
    expected, *found = (
        cx.assimilate(f, np.ones(2), data, t0=0, process_std=0.3, method=method)
        for method in [cx.EKF(), *BOTH]
    )
    for each in found:
        assert_same(each, expected)


def test_exact_data_of_dynamics_that_forget_in_two_passes():
    drift = 400 * (np.eye(3, k=1) + np.eye(3, k=-1) - 2 * np.eye(3))
    ts, values = np.array([0, 0.001, 1, 1.002, 1.003, 2]), np.sin(np.arange(6.0))

    def run(rows, method):
        data = cx.Observations(ts[rows], values[rows], 0.0, level)
        problem = lambda t, y, _: drift @ y, cx.Gaussian(np.zeros(3), 1.0), data
        return cx.assimilate(*problem, process_std=30.0, method=method)

    found, expected = (run(slice(3), method) for method in (BOTH[1], cx.EKF()))
    assert_same(found, expected)
    later = cx.Observations(ts[3:], values[3:], 0.0, level)
    assert_same(found.update(later), expected.update(later))


def test_the_default_on_a_long_line_with_a_vague_start_is_regression(monkeypatch):
    monkeypatch.setattr(cx.EKF, "forward", None)  # the general loop must not run
    ts = np.arange(3000.0)
    values = 1 + ts / 2 + 1e-4 * np.random.default_rng(0).normal(size=len(ts))
    data = cx.Observations(ts, values, 1e-4, level)
    found = cx.assimilate(TREND, cx.Gaussian([0, 0], 1e3), data)
    (slope, start), cov = np.polyfit(ts, values, 1, cov="unscaled")
    assert_allclose(found.mean[0], [start, slope], rtol=1e-9)
    assert_allclose(found.std[0, ::-1], 1e-4 * np.sqrt(np.diag(cov)), rtol=1e-6)


@pytest.mark.parametrize("method", BOTH, ids=["fused", "parallel"])
def test_the_gradient_against_finite_differences(method):
    data = cx.Observations(range(3), [1, NAN, 2.5], 0.5, level)

    @jax.jit
    @jax.value_and_grad
    def both(x):
        start, std = cx.Gaussian(jnp.array([x, 0]), 1.0), jnp.array([0, x])
        return cx.log_likelihood(TREND, start, data, process_std=std, method=method)

    difference = (both(0.7 + 1e-6)[0] - both(0.7 - 1e-6)[0]) / 2e-6
    assert_allclose(both(0.7)[1], difference, rtol=1e-6)


@pytest.mark.parametrize(
    "f, noise_std, keywords, message",
    [
        (cx.Discrete(lambda t, y, _: y**2), 1.0, {}, "affine in the state"),
        (TREND, 1.0, {"gate": 3}, "no `gate`"),
        (lambda t, y, _: t * y, 1.0, {}, "changes with time"),
        (TREND, 0.0, {"process_std": np.array([0, 1.0])}, "exact data need"),
    ],
)
def test_refusals_name_the_cure(f, noise_std, keywords, message):
    data = cx.Observations(range(3), [1, 2, 4], noise_std, level)
    with pytest.raises(ValueError, match=message):
        cx.assimilate(f, cx.Gaussian([0, 0], 1), data, method=BOTH[1], **keywords)
