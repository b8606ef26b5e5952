"""Every filter on small problems with known answers."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import credax as cx
from dense_likelihood import dense_log_likelihood

NAN = np.nan
WALK = cx.Discrete(lambda t, y, _: y)
START = cx.Gaussian(0.0, 1.0)
EXACT = [cx.EKF(), cx.UKF(), cx.IEKS(1), cx.LowRank()]
RANDOM = [cx.EnKF(20_000), cx.EnKF(20_000, square_root=True)]


def named(method):
    return type(method).__name__


def walk(values, noise_std=1.0, f=WALK, start=START, process_std=1.0, **keywords):
    data = cx.Observations(np.arange(len(values)), values, noise_std)
    return cx.assimilate(f, start, data, process_std=process_std, **keywords)


def assert_estimate(found, log_likelihood, means, variances, tolerance=1e-9):
    assert_allclose(found.log_likelihood, log_likelihood, atol=max(tolerance, 1e-9))
    assert_allclose(found.mean, means, atol=tolerance)
    assert_allclose(found.std**2, variances, atol=tolerance)


@pytest.mark.parametrize("method", EXACT + RANDOM, ids=named)
def test_a_random_walk_with_and_without_a_gap(method):
    tolerance = 0.03 if isinstance(method, cx.EnKF) else 1e-9
    means, variances = np.array([[12, 23, 31], [5, 6, 8]]) / 13
    found = walk([1, 2, 3], method=method)
    assert_estimate(found, -5.231597970652, means, variances, tolerance)
    found = walk([1, NAN, 3], method=method)
    last = found.log_likelihood, found.mean[-1], found.std[-1] ** 2
    assert_allclose(last, [-3.953689283794, 16 / 7, 5 / 7], atol=tolerance)
    assert walk([NAN] * 3, method=method).log_likelihood == 0


def test_the_likelihood_under_a_shift_and_a_change_of_units():
    shifted = walk([101, 102, 103], start=cx.Gaussian(100.0, 1.0))
    assert_allclose(shifted.log_likelihood, -5.231597970652)
    tiny = walk([1e-6, 2e-6, 3e-6], 1e-6, WALK, cx.Gaussian(0.0, 1e-6), 1e-6)
    assert_allclose(tiny.log_likelihood, 36.214933703240)


def test_dynamics_that_vary_in_time():
    f = cx.Discrete(lambda t, y, _: jnp.where(t == 0, 2, 0.5) * y)
    means, variances = np.array([[61, 148, 142], [17, 48, 38]]) / 70
    assert_estimate(walk([1, 2, 3], f=f), -5.595058897222, means, variances)


def test_derivatives_where_the_process_noise_of_a_map_vanishes():
    data = cx.Observations([0, 1, 2], [1, 2, 3], 1)

    def slope(q):
        return jax.grad(lambda q: cx.log_likelihood(WALK, 0, data, process_cov=q))(q)

    assert_allclose(jax.vmap(slope)(np.array([1.0, 0])), [0.8, 15.5])
    bend = jax.hessian(lambda s: cx.log_likelihood(WALK, 0, data, process_std=s))
    assert_allclose(jax.vmap(bend)(np.array([1.0, 0])), [-4.72, 31])


def test_exact_observations():
    assert_estimate(walk([1, 2, 3], 0.0), -4.256815599614, [1, 2, 3], 0)
    with pytest.raises(cx.SolveError, match="no density"):
        walk([0.5, 0.5], 0.0, process_std=0.0)


def test_correlated_sensors_with_one_missing():
    cov, start = [[1, 0.5], [0.5, 1]], cx.Gaussian([0, 0], 1)

    def observe(t, y, _):
        return y + np.array([0, 5])

    data = cx.Observations([0], [[1, NAN]], None, observe, noise_cov=cov)
    assert_estimate(
        cx.assimilate(WALK, start, data), -1.515512123485, [[0.5, 0]], [[0.5, 1]]
    )


def test_a_vague_start_in_float32():
    f = cx.Discrete(lambda t, y, _: jnp.array([y[0] + y[1], y[1]]))
    data = cx.Observations(range(50), 1 + np.arange(50) / 2, 0.01, lambda t, y, _: y[0])
    with jax.enable_x64(False):
        found = cx.assimilate(f, cx.Gaussian([0, 0], 1e3), data)
    assert_allclose(found.mean[-1], [25.5, 0.5], rtol=1e-5)
    assert_allclose(found.std[-1], [2.786522184e-3, 9.799919151e-5], rtol=1e-2)
    assert_allclose(found.std[1, 1], found.std[-1, 1], rtol=1e-2)


def test_few_members_stay_finite_and_inflate_only_where_there_are_data():
    start, method = cx.Gaussian(np.zeros(10), 1.0), cx.EnKF(5, 1.1**0.5)
    found = walk(
        np.outer([1, 2, 3], np.ones(10)), start=start, method=method, throw=False
    )
    assert np.isfinite(found.forecast([5, 9]).std).all()
    idle = walk([NAN] * 50, process_std=0.0, method=cx.EnKF(2000, 1.1**0.5))
    assert_allclose(idle.filtered.std**2, 1, atol=0.1)


@pytest.mark.parametrize("method", [cx.EKF(), cx.UKF(), RANDOM[1]], ids=named)
def test_angles_that_the_model_wraps(method):
    f = cx.Discrete(lambda t, y, _: (y + 180) % 360 - 180)
    data = cx.Observations([1], [-179], 1.0)
    found = cx.assimilate(f, cx.Gaussian(179, 1), data, t0=0, angles=360, method=method)
    assert_allclose([found.mean[0] % 360, found.std[0] ** 2], [180, 0.5], atol=0.02)
    assert_allclose(found.innovations, 2, atol=0.02)


A = np.array([[-0.3, 1.0], [-2.0, -0.2]])
TS = np.array([0.2, 0.5, 0.5, 1.4, 1.5, 2.1])
VALUES = np.random.default_rng(0).normal(size=(6, 2))
VALUES[1, 0] = VALUES[3] = NAN


@pytest.mark.parametrize(
    "method, tolerance",
    [(cx.UKF(), 1e-5), (cx.EnKF(3000, substeps=4), 0.15), (cx.LocalEnKF(200, 9), 0.8)],
    ids=["UKF", "EnKF", "LocalEnKF"],
)
@pytest.mark.slow
def test_continuous_time_through_the_solver(method, tolerance):
    def hidden(t, y, _):
        return jax.lax.cond(True, lambda: A @ y, lambda: y)

    data, start = cx.Observations(TS, VALUES, 0.7), cx.Gaussian([1, 0], 0.5)
    keywords = {"t0": 0, "process_std": 0.4}
    found = cx.assimilate(hidden, start, data, method=method, **keywords)
    model = A, [1, 0], 0.25 * np.eye(2), TS
    noises = {"Q": 0.16 * np.eye(2), "R": 0.49 * np.eye(2), "t0": 0}
    expected = dense_log_likelihood(VALUES, *model, **noises)
    assert_allclose(found.log_likelihood, expected, atol=tolerance)
    exact = cx.assimilate(lambda t, y, _: A @ y, start, data, **keywords)
    assert_allclose(found.mean, exact.mean, atol=tolerance / 4)
    assert_allclose(found.std, exact.std, atol=tolerance / 8)


def logistic_map(t, y, rate):
    return y + rate * y * (1 - y)


def test_the_iterated_smoother_finds_the_most_probable_path():
    values = np.array([0.05, 0.2, 0.3, 0.55, 0.8])

    def cost(path):
        moves = (path[1:] - logistic_map(0, path[:-1], 0.9)) / 0.02
        errors = (path**2 - values**2) / 0.03
        return (path[0] - 0.4) ** 2 / 0.09 + moves @ moves + errors @ errors

    data = cx.Observations(range(5), values**2, 0.03, lambda t, y, _: y**2)
    problem = cx.Discrete(logistic_map), cx.Gaussian(0.4, 0.3), data, 0.9
    found = cx.assimilate(*problem, process_std=0.02, method=cx.IEKS())
    assert_allclose(found.mean, minimize(cost, values, tol=1e-12).x, atol=1e-5)


@pytest.mark.parametrize(
    "method", [cx.UKF(), cx.LowRank(2), cx.EnKF(8), cx.LocalEnKF(5, 1.5)], ids=named
)
@pytest.mark.slow
def test_the_likelihoods_gradient_against_finite_differences(method):
    values = 0.5 + 0.1 * np.random.default_rng(0).normal(size=(4, 3))
    values[1, 1] = NAN
    data, start = (
        cx.Observations([0, 1, 3, 4], values, 0.1),
        cx.Gaussian(values[0], 0.1),
    )
    f = cx.Discrete(lambda t, y, rate: logistic_map(t, (y + jnp.roll(y, 1)) / 2, rate))

    @jax.jit
    @jax.value_and_grad
    def both(rate):
        return cx.log_likelihood(
            f, start, data, rate, process_std=rate / 4, method=method
        )

    difference = (both(0.2 + 1e-6)[0] - both(0.2 - 1e-6)[0]) / 2e-6
    assert_allclose(both(0.2)[1], difference, rtol=1e-4)


@pytest.mark.parametrize("method", [None, cx.EnKF(50)], ids=named)
def test_updates_equal_one_pass_with_dates_doses_and_a_parameter(method):
    days = pd.date_range("2024-01-01", periods=6)
    table = pd.DataFrame({"level": [1.1, 0.9, 1.9, NAN, 1.2, 1.1]}, days)

    def data(rows):
        return cx.Observations.from_pandas(table[rows], 0.1, time_unit="day")

    def run(rows):
        args, dose = {"feed": cx.Gaussian(0.1, 0.1)}, cx.Dose(2, {"level": 1.0})

        def f(t, y, args):
            return {"level": args["feed"] - 0.3 * y["level"]}

        start = {"level": cx.Gaussian(1.0, 0.2)}
        keywords = {"process_std": 0.05, "events": dose, "method": method}
        return cx.assimilate(f, start, data(rows), args, **keywords)

    whole, later = run(slice(None)), run(slice(3)).update(data(slice(3, None)))
    assert_allclose(later.ts, [3, 4, 5])
    assert_allclose(later.filtered.mean["level"], whole.filtered.mean["level"][3:])
    assert_allclose(later.inputs.std["feed"][-1], whole.inputs.std["feed"][-1])
    assert_allclose(later.log_likelihood, whole.log_likelihood)
    assert_allclose(later.forecast(["2024-01-09"]).ts, [8])
    with pytest.raises(ValueError, match="must not lie before 2024-01-06"):
        later.update(data(slice(2)))


def test_forecasts_of_the_state_and_the_data_also_from_a_compiled_call():
    found = jax.jit(lambda x: walk(x))(np.array([1.0, 2, 3])).forecast([3, 6])
    assert_allclose(found.mean, 31 / 13)
    assert_allclose(found.std**2, 8 / 13 + np.array([1, 4]))
    low, high = found.predicted.interval()
    assert_allclose(high - low, 2 * 1.959964 * np.sqrt(found.std**2 + 1))


def test_the_keys_of_a_dictionary_name_the_sensors():
    data = cx.Observations([0], {"z": [1.0], "a": [3.0]}, 1)
    table = cx.assimilate(WALK, {"a": START, "z": START}, data).to_pandas()
    assert_allclose(table["fitted"][["a", "z"]], [[1.5, 0.5]])


def test_an_unknown_input_of_a_map_has_its_priors_covariance():
    f = cx.Discrete(lambda t, y, u: u + 0 * y, dt=0.5)
    data = cx.Observations([0.5, 2.0], [1.0, NAN], 0.0)
    found = cx.assimilate(f, 0.0, data, cx.GaussMarkov(0, 2, 1.0, 0.5), t0=0)
    assert_allclose(found.mean, [1, np.exp(-1.5)])
    assert_allclose(found.std[1] ** 2, 4 * (1 - np.exp(-3)))


def test_the_gate_the_consistency_test_and_the_status():
    random = np.random.default_rng(0)
    values = random.normal(size=200).cumsum() + random.normal(size=200)
    clean = walk(values, gate=5)
    assert clean.status == cx.Status.success and not clean.rejected.any()
    assert clean.consistency().p_value > 0.05

    spiked, holed = (np.where(np.arange(200) == 50, x, values) for x in (99, NAN))
    gated = walk(spiked, gate=5)
    assert np.flatnonzero(gated.rejected) == [50]
    assert_allclose(gated.mean, walk(holed, gate=5).mean)

    with pytest.warns(RuntimeWarning, match="diverged"):
        stiff = walk(values, 0.1, process_std=0.01, gate=np.inf)
    assert stiff.status == cx.Status.diverged and stiff.consistency().ratio > 10


def test_the_default_follows_a_system_that_the_extended_filter_loses():
    def step(t, y, _):
        def rate(y):
            x, y, z = y
            return jnp.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

        return y + 0.01 * rate(y + 0.005 * rate(y))

    f, ts, start = (
        cx.Discrete(step, 0.01),
        np.arange(600) / 4,
        cx.Gaussian([1, -1, 25], 1),
    )
    truth = cx.Trajectory(f, start, ts, noise_std=0).sample(jax.random.key(0))
    values = truth + 1.4 * np.random.default_rng(0).normal(size=truth.shape)
    problem = f, start, cx.Observations(ts, values, 1.4)
    assert (
        cx.assimilate(*problem, method=cx.EKF(1), throw=False).status
        == cx.Status.diverged
    )
    found = cx.assimilate(*problem)
    assert 0.6 < np.sqrt(np.mean(((found.mean - truth) / found.std) ** 2)) < 1.5


def lorenz96(t, y, _):
    def rate(y):
        return (jnp.roll(y, -1) - jnp.roll(y, 2)) * jnp.roll(y, 1) - y + 8

    first = rate(y)
    second = rate(y + 0.025 * first)
    third = rate(y + 0.025 * second)
    return y + 0.05 / 6 * (first + 2 * second + 2 * third + rate(y + 0.05 * third))


@pytest.mark.parametrize(
    "method",
    [
        None,
        cx.EnKF(),
        cx.EnKF(24, square_root=True),
        cx.LocalEnKF(7, 7.28),
        cx.LowRank(25),
    ],
    ids=named,
)
def test_lorenz96_with_the_default_inflation(method):
    ts, start = 0.05 * np.arange(500), cx.Gaussian(np.eye(40)[0], 0.03)
    path = cx.Trajectory(cx.Discrete(lorenz96), start, ts, noise_std=0)
    truth = path.sample(jax.random.key(0))
    data = cx.Observations(
        ts, truth + np.random.default_rng(0).normal(size=(500, 40)), 1
    )
    with warnings.catch_warnings(action="error"):
        found = cx.assimilate(cx.Discrete(lorenz96), start, data, method=method)

    def rms(x):
        return np.sqrt(np.mean(x[200:] ** 2, axis=1)).mean()

    error = rms(found.filtered.mean - truth)
    assert rms(found.mean - truth) < error < 0.27
    assert 0.6 < error / rms(found.filtered.std) < 1.3


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"f": cx.Discrete(WALK.step, 0.4)}, "whole steps of 0.4"),
        ({"events": cx.Dose(1, 1.0)}, "takes no `events`"),
        ({"gate": -1}, "`gate` must be"),
        ({"noise_std": 0.0, "method": cx.EnKF()}, "not zero"),
        ({"start": cx.Gaussian(0.0, 1), "method": cx.EnKF(10**9)}, "fewer `members`"),
    ],
)
def test_bad_input_names_its_cause(keywords, message):
    with pytest.raises(ValueError, match=message):
        walk([1, 2, 3], **keywords)
