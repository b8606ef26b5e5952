"""Learned dynamics against SciPy, closed forms and the library's own likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import credax as cx
from credax import neural

TS = np.linspace(0, 8, 40)
NET = neural.Network(1, width=6, depth=1)


def by_network(t, y, net):
    return net(y)


def logistic(ts, start=0.05):
    return 1 / (1 + (1 / start - 1) * np.exp(-ts))


def learn(*arguments, **options):
    return neural.learn(*arguments, progress=False, **options)


def reference(rate, y0, ts):
    return solve_ivp(
        lambda t, y: rate(*y), ts[[0, -1]], y0, t_eval=ts, rtol=1e-11, atol=1e-13
    ).y.T


@pytest.fixture(scope="module")
def growth():
    data = cx.Observations(
        TS, np.random.default_rng(0).normal(logistic(TS), 0.01), 0.01
    )
    return data, learn(by_network, 0.05, data, NET)


def test_the_result_solves_with_honest_bars(growth):
    linearised, args = cx.Linearised(), growth[1].uncertain_args
    sol = cx.solve(by_network, 0.2, TS, args, propagation=linearised)
    errors = abs(sol.mean - logistic(TS, 0.2))
    assert errors.max() < 0.02
    assert (errors[1:] < 3 * sol.std[1:]).all()
    assert sol.std.max() < 0.02


@pytest.mark.slow
def test_the_default_propagation_agrees(growth):
    sol = cx.solve(by_network, 0.2, TS, growth[1].uncertain_args)
    assert abs(sol.mean - logistic(TS, 0.2)).max() < 0.02
    assert 0.002 < sol.std.max() < 0.02


@pytest.mark.slow
def test_the_likelihood_is_the_filters(growth):
    data, learned = growth
    estimate = cx.assimilate(
        by_network, 0.05, data, learned.args, process_std=learned.process_std
    )
    assert abs(estimate.log_likelihood - learned.log_likelihood) < 0.3


def test_untidy_data_and_other_units_give_the_same(growth):
    data, learned = growth
    table = pd.Series(
        1e6 * data.values, pd.Timestamp("2020") + pd.to_timedelta(TS, "D")
    )
    table = table.sample(frac=1, random_state=0)
    hours = cx.Observations.from_pandas(table, 1e4, time_unit="hour")
    net, sizes = learn(by_network, 5e4, hours, NET).args, np.linspace(0.1, 0.9, 5)
    np.testing.assert_allclose(24e-6 * net(1e6 * sizes), learned.args(sizes), rtol=1e-3)


def test_plain_numbers_equal_least_squares():
    ts = np.sort(np.random.default_rng(1).uniform(0, 3, 30))
    values = np.random.default_rng(0).normal(2 * np.exp(-0.8 * ts), 0.02)
    values[4] = np.nan
    best = least_squares(
        lambda k: np.nan_to_num(2 * np.exp(-k * ts) - values) / 0.02, [1.0]
    )
    learned = learn(
        lambda t, y, k: -k * y, 2.0, cx.Observations(ts, values, 0.02), 3, t0=0
    )
    std = 1 / np.linalg.norm(best.jac)
    assert abs(learned.args - best.x[0]) < 0.2 * std
    np.testing.assert_allclose(learned.std, std, rtol=0.2)


@pytest.mark.slow
def test_a_linear_equation_is_solved_between_sparse_times():
    ts = np.arange(12.0)
    data = cx.Observations(ts, np.exp(-ts), 0)
    learned = learn(lambda t, y, k: -k * y, 1.0, data, 2.0)
    # Simpson's rule on whole steps gives 1.0015.
    assert abs(learned.args - 1) < 1e-4


@pytest.mark.slow
def test_a_sensor_is_learned_far_from_zero():
    values = 1e-9 * np.random.default_rng(0).normal(500 + 100 * logistic(TS) ** 2, 1)
    data = cx.Observations(TS, values, 1e-9, by_network)
    net = learn(lambda t, y, _: y * (1 - y), 0.05, data, NET).args
    sizes = np.linspace(0.1, 0.9, 9)
    np.testing.assert_allclose(1e9 * net(sizes), 500 + 100 * sizes**2, atol=2)


@pytest.mark.slow
def test_the_damping_of_a_stiff_oscillator():
    ts, start = np.linspace(0, 40, 120), np.array([2.0, 0.0])
    truth = reference(lambda x, v: [v, 10 * (1 - x**2) * v - x], start, ts)
    data = cx.Observations(ts, np.random.default_rng(0).normal(truth, 0.02), 0.02)

    def f(t, y, net):
        return jnp.array([y[1], net(y[0]) * y[1] - y[0]])

    net, xs = learn(f, start, data, NET).args, np.linspace(-1.9, 1.9, 9)
    np.testing.assert_allclose(net(xs), 10 * (1 - xs**2), atol=2)


@pytest.mark.slow
def test_the_process_noise_covers_a_grid_with_its_walls():
    grid, ts = cx.Grid(x=(0, 1), points=7), np.linspace(0, 1, 6)
    pde = cx.PDE(lambda t, u, grid, k: k * grid.laplace(u), grid, cx.Dirichlet(0.0))
    start = np.sin(np.pi * grid.x)
    data = cx.Observations(ts, np.outer(np.exp(-ts), start), 0.01)
    std = learn(pde, start, data, 0.2, steps=8).process_std
    np.testing.assert_array_equal(std > 0, [0, 1, 1, 1, 1, 1, 0])


@pytest.mark.slow
def test_a_force_is_learned_from_positions_alone():
    ts, start = np.linspace(0, 20, 100), (2.5, 0.0)
    truth = reference(lambda x, v: [v, -np.sin(x) - 0.1 * v], start, ts)
    values = np.random.default_rng(0).normal(truth[:, 0], 0.02)
    data = cx.Observations(ts, values, 0.02, lambda t, y, _: y[0])
    f = cx.SecondOrder(lambda t, x, v, args: args["force"](x) - args["drag"] * v)
    learned = learn(f, start, data, {"force": NET, "drag": 0.5})
    angles = np.linspace(-1.8, 2.4, 9)
    np.testing.assert_allclose(
        learned.args["force"](angles), -np.sin(angles), atol=0.03
    )
    assert abs(learned.args["drag"] - 0.1) < 3 * learned.std["drag"] < 0.01


@pytest.mark.slow
def test_sparse_exact_series_are_solved_between_their_times():
    ts, starts = np.linspace(0, 6, 6), [0.02, 0.1, 0.3, 1.3]
    data = [cx.Observations(ts, logistic(ts, start), 0) for start in starts]
    net, sizes = learn(by_network, None, data, NET).args, np.linspace(0.05, 1.2, 9)
    np.testing.assert_allclose(net(sizes), sizes * (1 - sizes), atol=1e-4)


@pytest.mark.slow
def test_an_unseen_predator():
    ts, start = np.linspace(0, 10, 50), np.array([1, 2.5])
    truth = reference(
        lambda a, b: [1.3 * a - 0.9 * a * b, 0.8 * a * b - 1.8 * b], start, ts
    )
    values = np.random.default_rng(0).normal(truth[:, 0], 0.03)

    def f(t, y, net):
        return jnp.array([1.3, -1.8]) * y + jnp.array([-0.9, 0.8]) * net(y)

    data = cx.Observations(ts, values, 0.03, lambda t, y, _: y[0])
    net = learn(f, start, data, neural.Network(2, width=8)).args
    np.testing.assert_allclose(cx.solve(f, start, ts, net).mean, truth, atol=0.1)


@pytest.mark.slow
def test_a_reaction_is_learned_from_a_few_sensors():
    grid, ts = cx.Grid(x=(0, 1), points=17), np.linspace(0, 4, 30)
    pde = cx.PDE(
        lambda t, u, grid, g: 0.01 * grid.laplace(u) + g(u), grid, cx.Neumann(0.0)
    )
    start = 0.05 + 0.3 * jnp.cos(jnp.pi * grid.x / 2) ** 4
    truth = cx.solve(pde, start, ts, jax.tree_util.Partial(lambda u: u * (1 - u))).mean
    values = np.random.default_rng(0).normal(truth[:, ::4], 0.005)
    data = cx.Observations(ts, values, 0.005, lambda t, u, _: u[::4])
    net, sizes = learn(pde, start, data, NET).args, np.linspace(0.1, 0.9, 9)
    np.testing.assert_allclose(net(sizes), sizes * (1 - sizes), atol=0.01)
    np.testing.assert_allclose(cx.solve(pde, start, ts, net).mean, truth, atol=0.01)


DATA = cx.Observations(TS, logistic(TS), 0.01)
JUMBLE = cx.Observations(TS, np.random.default_rng(0).normal(size=40), 0.01)
PART = cx.Observations(TS, logistic(TS), 0.01, lambda t, y, _: 2 * y)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((by_network, 0.05, logistic(TS), NET), TypeError, "`data` must be"),
        ((by_network, 0.05, [DATA, DATA], NET), ValueError, "each of the 2 series"),
        ((by_network, None, PART, NET), ValueError, "`y0` may be None only"),
        ((by_network, 0.05, DATA, None), ValueError, "`guess` holds no"),
        (
            (by_network, 0.05, cx.Observations([0, 1], [1, 2], 1), NET),
            ValueError,
            "three",
        ),
        ((by_network, 0.05, cx.Observations(TS, TS), NET), ValueError, "noise_std"),
        ((cx.Discrete(by_network), 0.05, DATA, NET), TypeError, "cx.Discrete"),
        ((by_network, 0.05, JUMBLE, NET), RuntimeError, "explains nothing"),
        ((lambda t, y, net: -y, 0.05, DATA, NET), ValueError, "no effect"),
        (
            (lambda t, y, net: jnp.log(net(y) - 1e3), 0.05, DATA, NET),
            FloatingPointError,
            "residuals of `f`",
        ),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        learn(*arguments)


@pytest.mark.slow
def test_a_network_has_the_likelihoods_gradient_under_doses_and_counts():
    counts = np.random.default_rng(0).poisson(100 * logistic(TS))
    data = cx.Observations(TS, counts, noise=lambda y: dist.Poisson(100 * jnp.exp(y)))

    def density(net):
        return cx.log_likelihood(
            by_network, -3.0, data, net, events=cx.Dose([4.0], 0.1)
        )

    slope = jax.grad(density)(NET)
    above, below = (
        density(jax.tree.map(lambda x, g, h=h: x + h * g, NET, slope))
        for h in (1e-9, -1e-9)
    )
    length = sum(jnp.sum(g**2) for g in jax.tree.leaves(slope))
    np.testing.assert_allclose((above - below) / 2e-9, length, rtol=1e-3)
