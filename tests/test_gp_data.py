"""Fidelities, Bayesian optimisation and the mini-batch GP."""

import tracemalloc

import jax
import numpy as np
import pytest

from credax import gp
from gp_data import cheap_forrester, forrester
from harness import honesty, is_honest

pytestmark = pytest.mark.slow

u, cheap, costly = gp.unknowns("u cheap costly")
XS = np.linspace(0, 1, 101)
MANY, FEW = np.linspace(0, 1, 11), np.array([0, 0.4, 0.6, 1])


def two_fidelities(low, high, **keywords):
    return gp.fidelities(
        gp.Data(cheap.at(x=MANY), low(MANY), 0),
        gp.Data(costly.at(x=FEW), high(FEW), 0),
        **keywords,
    )


def squared_exponential(a, b, length):
    return np.exp(-(np.subtract.outer(a, b) ** 2) / 2 / length**2)


def gappy(count=3000, seed=0):
    random = np.random.default_rng(seed)
    x = random.random(count)
    values = x * np.sin(4 * np.pi * x) + random.normal(0, 0.1, count)
    return x, np.where(abs(x - 0.5) < 0.08, np.nan, values)


@pytest.mark.parametrize("factor", [1.0, -1e6])
def test_cheap_values_give_forresters_function(factor):
    process = two_fidelities(lambda x: factor * cheap_forrester(x), forrester)
    mean, std = process.mean(costly, x=XS), process.std(costly, x=XS)
    assert np.linalg.norm(mean - forrester(XS)) < 0.03 * np.linalg.norm(forrester(XS))
    assert process.parameters["costly.factor"] == pytest.approx(2 / factor, rel=0.03)
    assert is_honest(*honesty(mean, std, forrester(XS), 1e-3))


def test_bars_allow_for_a_difference_that_four_values_cannot_show():
    def high(x):
        return np.sin(9 * x) + np.cos(7 * x + 1) / 2

    process = two_fidelities(lambda x: np.sin(9 * x), high)
    mean, std = process.mean(costly, x=XS), process.std(costly, x=XS)
    assert is_honest(*honesty(mean, std, high(XS), 1e-3))


def test_fidelities_match_the_block_formula():
    process = two_fidelities(
        cheap_forrester, forrester, kernel=gp.SquaredExponential(0.15, 5.0)
    )
    rho, x = process.parameters["costly.factor"], np.concatenate([MANY, FEW, XS])
    is_costly = np.arange(len(x)) >= len(MANY)
    share = np.where(is_costly, rho, 1)
    cov = squared_exponential(x, x, 0.15)
    cov *= np.outer(share, share) + np.outer(is_costly, is_costly)
    values = np.concatenate([cheap_forrester(MANY), forrester(FEW)])
    expected = cov[15:, :15] @ np.linalg.solve(cov[:15, :15], values)
    np.testing.assert_allclose(process.mean(costly, x=XS), expected, atol=1e-4)


def test_optimisation_finds_the_minimum_and_compiles_once(caplog):
    compiled = []

    def objective(x):
        compiled.append(sum("Compiling" in line for line in caplog.messages))
        return 1e-6 * forrester((x - 2000) / 50)

    with jax.log_compiles():
        found = gp.minimise(objective, {"x": (2000, 2050)}, 16)
    assert found.point["x"] == pytest.approx(2000 + 50 * 0.757249, abs=0.05)
    assert found.value == pytest.approx(-6.02074e-6, rel=1e-3)
    assert len(found.values) == len(compiled) == 16
    assert compiled[0] < compiled[5] == compiled[-1]


def test_optimisation_goes_on_past_failures():
    def objective(x):
        return np.nan if x < 0.3 else -((x - 0.6) ** 2)

    with pytest.warns(RuntimeWarning, match="NaN"):
        found = gp.maximise(objective, gp.Box(x=(0, 1)), 16)
    assert found.point["x"] == pytest.approx(0.6, abs=0.005)
    assert 0 < np.isnan(found.values).sum() < 8


def test_optimisation_across_fidelities_keeps_to_its_budget():
    found = gp.minimise(
        [cheap_forrester, forrester], {"x": (0, 1)}, 10, costs=[1, 10], noise_std=0
    )
    assert found.point["x"] == pytest.approx(0.757249, abs=0.005)
    assert 9 < np.bincount(found.fidelity) @ [0.1, 1] <= 10 + 1e-9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bounds": {"x": (1, 0)}}, "low < high"),
        ({"bounds": {"x": (0, np.inf)}}, "infinity"),
        ({"bounds": (0, 1)}, "`bounds`"),
        ({"evaluations": 2}, "`evaluations`"),
        ({"noise_std": -1}, "`noise_std`"),
        ({"objective": [np.sin, np.cos]}, "`costs`"),
        ({"objective": lambda x: np.nan}, "returned NaN"),
        ({"objective": lambda x: [x, x]}, "one number"),
    ],
)
def test_optimisation_refuses(changes, message):
    def never(x):
        pytest.fail("A run was spent.")

    usual = {"objective": never, "bounds": {"x": (0, 1)}, "evaluations": 16}
    with pytest.raises((TypeError, ValueError), match=message):
        gp.maximise(**usual | changes)


def test_batches_match_the_dense_solve():
    x, values = gappy(1500)
    noise = 0.1 + x / 10
    data = gp.Data(u.at(x=x), values, noise)
    process = gp.minibatch(data, gp.SquaredExponential(0.1, 1.0))
    x, values, noise = (each[~np.isnan(values)] for each in (x, values, noise))
    cross = squared_exponential(XS, x, 0.1)
    gain = np.linalg.solve(
        squared_exponential(x, x, 0.1) + np.diag(noise**2), cross.T
    ).T
    cov = squared_exponential(XS, XS, 0.1) - gain @ cross.T
    np.testing.assert_allclose(process.mean(u, x=XS), gain @ values, atol=1e-5)
    np.testing.assert_allclose(process.std(u, x=XS), np.diag(cov) ** 0.5, rtol=1e-3)
    np.testing.assert_allclose(process.cov(u, x=XS), cov, atol=1e-6)


def test_batches_learn_the_noise_and_have_honest_bars():
    found = []
    for seed in range(4):  # one draw has only a dozen independent errors
        x, values = gappy(seed=seed)
        process = gp.minibatch(gp.Data(u.at(x=x), values))
        assert process.parameters["noise_std"] == pytest.approx(0.1, rel=0.1)
        found.append([process.mean(u, x=XS), process.std(u, x=XS)])
    mean, std = np.swapaxes(found, 0, 1)
    assert is_honest(*honesty(mean, std, XS * np.sin(4 * np.pi * XS), 0))


def test_batches_agree_in_any_order_and_units():
    x, values = gappy()
    process = gp.minibatch(gp.Data(u.at(x=x), values))
    mean, std = process.mean(u, x=XS), process.std(u, x=XS)
    assert process.parameters["noise_std"] == pytest.approx(0.1, rel=0.1)
    order = np.argsort(x)
    other = gp.minibatch(
        gp.Data(u.at(x=5e3 * x[order] + 1e6), 1e-4 * values[order] + 7)
    )
    at = u.at(x=5e3 * XS + 1e6)
    np.testing.assert_allclose(1e4 * (other.mean(at) - 7), mean, atol=1e-4)
    np.testing.assert_allclose(1e4 * other.std(at), std, rtol=1e-2)


@pytest.mark.parametrize(
    "keywords", [{"inducing": 32}, {"kernel": gp.SquaredExponential(0.5, 1.0)}]
)
def test_bars_hold_detail_that_is_missed(keywords):
    def field(x, y):
        return np.sin(3 * x + y) + np.sin(30 * x) * np.cos(25 * y) / 5

    points = gp.grid(x=np.linspace(0, 1, 150), y=np.linspace(0, 1, 150))
    truth = field(**points)
    is_gap = np.hypot(points["x"] - 0.5, points["y"] - 0.5) < 0.2
    values = truth + np.random.default_rng(0).normal(0, 0.05, truth.shape)
    data = gp.Data(u.at(points), np.where(is_gap, np.nan, values))
    process = gp.minibatch(data, **keywords)
    mean, std = process.mean(u, **points), process.std(u, **points)
    for some in is_gap, ~is_gap:
        assert is_honest(*honesty(mean[some], std[some], truth[some], 0))


def test_bars_widen_at_a_feature_that_the_kernel_cannot_follow():
    x, values = gappy(20_000)
    values += np.exp(-(((x - 0.2) / 0.002) ** 2))
    process = gp.minibatch(gp.Data(u.at(x=x), values), gp.SquaredExponential(0.1, 1.0))
    there, elsewhere = process.std(u, x=[0.2, 0.8])
    assert abs(process.mean(u, x=0.2) - 0.2 * np.sin(0.8 * np.pi) - 1) < 2 * there
    assert elsewhere < there / 5


def test_memory_is_flat():
    peaks = []
    for count in 3000, 300_000, 1_200_000:
        x, values = gappy(count)
        data = gp.Data(u.at(x=x), values, 0.1)
        tracemalloc.start()
        gp.minibatch(data, gp.SquaredExponential(0.1, 1.0))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def test_bad_data_are_refused():
    data = gp.Data(u.at(x=XS), XS)
    with pytest.raises(ValueError, match="all NaN"):
        gp.minibatch(gp.Data(u.at(x=XS), np.nan * XS))
    with pytest.raises(ValueError, match="`inducing`"):
        gp.minibatch(data, inducing=10**5)
    with pytest.raises(TypeError, match="one unknown"):
        gp.minibatch(gp.Data((2 * u).at(x=XS), XS))
    with pytest.raises(ValueError, match="of its own"):
        gp.fidelities(data, data)
