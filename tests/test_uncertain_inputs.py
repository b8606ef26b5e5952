"""Gaussian starts, Gaussian parameters and process noise, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import credax as cx
from credax.ode.pose import Options
from credax.ode.uncertain import pose_uncertain
from solving import compilations

KEY = jax.random.key(0)
TS = np.array([0, 0.5, 1.0])


def decay(t, y, rate):
    return -rate * y


def assert_samples(paths, mean, cov, within=0.1):
    """Their joint moments, in units of the standard deviations."""
    paths = np.reshape(paths, (len(paths), -1))
    std = np.sqrt(np.diagonal(cov))
    assert_allclose(paths.mean(axis=0) / std, np.ravel(mean) / std, atol=within)
    scale = np.outer(std, std)
    assert_allclose(np.cov(paths.T) / scale, cov / scale, atol=within)


@pytest.mark.parametrize("dt", [0.25, 0.01])
def test_an_uncertain_start_is_propagated_whatever_the_step(dt):
    sol = cx.solve(decay, cx.Gaussian(1.0, std=0.1), TS, 1.0, dt=dt)
    assert_allclose(sol.mean, np.exp(-TS), rtol=1e-5)
    assert_allclose(sol.std[-1], 0.036787944117, rtol=1e-5)
    parts = sol.std_parts
    assert set(parts) == {"solver", "inputs"}
    assert 0 < parts["solver"][-1] < 1e-4
    assert_allclose(np.hypot(parts["solver"], parts["inputs"]), sol.std, rtol=1e-12)


@pytest.mark.parametrize("rule", [None, cx.Quadrature()])
def test_a_singular_covariance_on_a_second_order_equation(rule):
    spring = cx.SecondOrder(lambda t, u, v, _: -100 * u)
    start = cx.Gaussian((1.0, 1.0), cov=[[1, 0], [0, 0]])
    sol = cx.solve(spring, start, [0, 3], propagation=rule, rtol=1e-9)
    assert_allclose(sol.mean[0][-1], 0.055448287478, rtol=1e-6)
    assert_allclose(sol.std[0][-1], 0.154251449888, rtol=1e-6)


@pytest.mark.parametrize("size", [1, 2, 3, 200])
@pytest.mark.parametrize("rule", [cx.Quadrature(), cx.SigmaPoints()])
def test_points_have_the_exact_mean_and_covariance(rule, size):
    points, weights = map(np.asarray, rule.points(size))
    assert len(points) == rule.solves(size)
    assert weights.min() >= 0 and not points[0].any()
    assert_allclose(
        [weights.sum(), *(weights @ points)], np.eye(size + 1)[0], atol=1e-12
    )
    assert_allclose(points.T * weights @ points, np.eye(size), atol=1e-12)


def test_a_linear_equation_takes_few_solves():
    def rule(f):
        unit = cx.Gaussian(1.0, std=1.0)
        return pose_uncertain(f, unit, TS, unit, Options(), None, None, None)[0].rule

    assert rule(lambda t, y, k: t * k - y * jnp.sin(t)) == cx.SigmaPoints()
    assert rule(decay) == rule(lambda t, y, k: abs(y)) == cx.Quadrature()
    assert rule(lambda t, y, k: jnp.where(t > k, 1.0, 0.0)) == cx.Quadrature()


def test_an_uncertain_rate_gives_the_lognormal_law_and_true_paths():
    sol = cx.solve(decay, 1.0, TS, cx.Gaussian(1.0, std=0.5))
    mean = np.exp(-TS + TS**2 / 8)
    cov = np.outer(mean, mean) * np.expm1(np.outer(TS, TS) / 4)
    assert_allclose(sol.mean, mean, rtol=1e-4)
    assert_allclose(sol.std, np.sqrt(np.diagonal(cov)), rtol=1e-3)
    assert_allclose(sol.evaluate(0.5).std_parts["inputs"], sol.std[1], rtol=1e-6)
    paths = sol.sample(KEY, 4000)
    assert_samples(paths[:, 1:], mean[1:], cov[1:, 1:])
    assert_allclose(paths[:, 1] ** 2, paths[:, 2], rtol=1e-4)
    with compilations() as seen:
        cx.solve(decay, 2.0, 2 * TS, cx.Gaussian(0.7, std=0.1))
    assert not seen


def test_spread_is_seen_where_the_derivative_is_zero():
    def product(t, y, k):
        return k[0] * k[-1]

    for size, mean, std in [(1, 1, 2**0.5), (6, 0, 1)]:
        sol = cx.solve(product, 0.0, [0, 1], cx.Gaussian(np.zeros(size), std=1.0))
        assert_allclose(sol.mean[-1], mean, atol=1e-9)
        assert_allclose(sol.std[-1], std, rtol=0.05)


def test_an_uncertain_frequency_never_comes_back_into_phase():
    ts = np.linspace(3, 40, 75)
    sol = cx.solve(
        lambda t, y, w: 1j * w * y, 1 + 0j, np.r_[0, ts], cx.Gaussian(5.0, std=1.0)
    )
    assert_allclose(sol.std[1:], 1, rtol=0.15)


def test_failing_tails_are_left_out_but_likely_failures_are_reported():
    def root_decay(t, y, k):
        return -jnp.sqrt(k) * y

    def run(std, throw=True):
        return cx.solve(root_decay, 1.0, TS, cx.Gaussian(1.0, std=std), throw=throw)

    draws = np.random.default_rng(0).normal(1, 0.25, 10**6)
    assert_allclose(run(0.25).std[-1], np.exp(-np.sqrt(draws[draws > 0])).std(), 0.01)
    with pytest.raises(cx.SolveError, match="Gaussian inputs"):
        run(1.0)
    assert np.isnan(run(1.0, throw=False).mean[-1])


def test_jit_vmap_and_grad():
    def spread(numbers):
        rate, std = numbers
        return cx.solve(decay, cx.Gaussian(1.0, std=std), TS, rate).std[-1]

    numbers = np.array([[1.0, 0.1], [2.0, 0.3]])
    slopes = jax.jit(jax.vmap(jax.grad(spread)))(numbers)
    rates, stds = numbers.T
    assert_allclose(slopes.T, [-stds * np.exp(-rates), np.exp(-rates)], rtol=1e-5)


def test_linearised_parts_of_a_pytree_with_joint_samples():
    def chain(t, y, args):
        return {"a": -y["a"], "b": y["a"] + args["feed"]}

    start, feed = {"a": cx.Gaussian(1.0, std=0.2), "b": 0}, cx.Gaussian(0.0, std=0.1)
    sol = cx.solve(chain, start, TS, {"feed": feed}, propagation=cx.Linearised())
    root = np.array(
        [[[0.2 * np.exp(-t), 0], [-0.2 * np.expm1(-t), 0.1 * t]] for t in TS]
    )
    assert_allclose(sol.cov, root @ root.mT, atol=1e-7)
    paths, later = sol.sample(KEY, 4000), root[1:].reshape(4, 2)
    paths, mean = (np.stack([x["a"], x["b"]], axis=-1) for x in (paths, sol.mean))
    assert_samples(paths[:, 1:], mean[1:], later @ later.T)


def test_the_time_of_an_event_is_uncertain_too():
    rule = cx.Samples(2000, KEY)
    empty = cx.Event(lambda t, y, _: y)
    start = cx.Gaussian(1.0, std=0.1)
    sol = cx.solve(
        lambda t, y, _: -2.0, start, [0, 0.1, 2], events=empty, propagation=rule
    )
    assert sol.result == cx.Result.event
    assert_allclose(sol.events.times, [0.5], rtol=0.01)
    assert_allclose(sol.events.time_std, [0.05], rtol=0.05)
    assert_allclose(sol.std, [0.1, 0.1, np.nan], rtol=0.05)


def test_a_gaussian_start_of_a_pde():
    grid = cx.Grid(x=(0, 1), points=12)
    heat = cx.PDE(lambda t, u, grid, nu: nu * grid.laplace(u), grid, cx.Dirichlet(0.0))
    start = cx.Gaussian(np.sin(np.pi * np.linspace(0, 1, 12)), std=0.1)
    sol = cx.solve(heat, start, [0, 0.5], 0.05)
    columns = jax.vmap(grid.laplace)(jnp.eye(12))
    flow = expm(0.5 * 0.05 * np.asarray(columns).T[1:-1, 1:-1])
    assert set(sol.std_parts) == {"solver", "inputs", "space"}
    expected = np.pad(0.1 * np.linalg.norm(flow, axis=1), 1)
    assert_allclose(sol.std_parts["inputs"][-1], expected, rtol=1e-4)


def test_process_noise_is_the_ornstein_uhlenbeck_process():
    ts = np.array([0, 0.3, 0.3, 1, 4])
    sol = cx.solve(decay, 1.0, ts, 2.0, process_std=0.5)
    s, t = np.meshgrid(ts, ts)
    cov = 0.25 / 4 * (np.exp(-2 * abs(t - s)) - np.exp(-2 * (t + s)))
    assert_allclose(sol.std_parts["process"] ** 2, np.diagonal(cov), rtol=1e-5)
    assert_samples(sol.sample(KEY, 4000)[:, 1:], np.exp(-2 * ts[1:]), cov[1:, 1:])


@pytest.mark.slow
def test_process_noise_backward_through_a_dose_and_its_gradient():
    def spread(std):
        """After the dose at t = 0 the state is 1, where the Jacobian is zero."""
        sol = cx.solve(
            lambda t, y, _: y * (1 - y) ** 2,
            0.0,
            [1.0, 0.0, -2.0],
            events=cx.Dose(0.0, 1.0),
            process_std=std,
        )
        return sol.std[-1]

    unit = np.sqrt(-np.expm1(-2) / 2 + 2)
    assert_allclose(jax.value_and_grad(spread)(0.1), [0.1 * unit, unit], rtol=1e-5)


def test_what_cannot_be_done_is_refused():
    many = cx.Gaussian(np.ones(10**5), std=0.1)
    with pytest.raises(ValueError, match="Samples"):
        cx.solve(decay, many, TS, 1.0)
    with pytest.raises(ValueError, match="at most 100"):
        cx.solve(decay, np.ones(130), TS, 1.0, process_std=0.1)
    with pytest.raises(ValueError, match="Event"):
        cx.solve(decay, 1.0, TS, 1.0, process_std=1, events=cx.Event(lambda t, y, _: y))
    with pytest.raises(TypeError, match="propagation"):
        cx.solve(decay, 1.0, TS, 1.0, propagation="linear")
    with pytest.raises(TypeError, match="key"):
        cx.Samples(10, 0)
