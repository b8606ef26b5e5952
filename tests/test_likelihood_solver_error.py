"""The likelihood of one solved path: any equation, any noise, and the solver's error."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import credax as cx

TS = np.array([0.7, 3.0, 1.5, 2.0, 2.0, 4.0])
VALUES = np.array([0.5, 0.9, np.nan, 1.3, 1.2, 0.4])
SEEN = ~np.isnan(VALUES)


def gaussian(predicted, std=0.2):
    return jax.scipy.stats.norm.logpdf(VALUES[SEEN], predicted[SEEN], std).sum()


def assert_same_value_and_gradient(ours, exact, at, rtol=2e-5):
    found = jax.jit(jax.value_and_grad(ours))(at)
    for x, y in zip(found, jax.value_and_grad(exact)(at), strict=True):
        assert_allclose(x, y, rtol=rtol, atol=1e-6)


def squared_decay(t, y, k):
    return -k * y**2


def test_doses_a_reset_and_a_switch_with_derivatives_in_their_times():
    data = cx.Observations(TS, VALUES, 0.2)

    def ours(p):
        k, dose, when, off = p
        events = [cx.Dose([0, when], dose), cx.Jump(2.0, lambda t, y, _: 2 * y)]

        def f(t, y, _):
            return jnp.where(t < off, -k * y**2, 0)

        return cx.log_likelihood(f, 0.0, data, t0=0, events=events)

    def exact(p):
        k, dose, when, off = p

        def decayed(y, time):
            return y / (1 + k * y * time)

        dosed = decayed(dose, when) + dose
        doubled = 2 * decayed(dosed, 2 - when)
        late = decayed(doubled, jnp.minimum(TS, off) - 2)
        return gaussian(jnp.where(when > TS, decayed(dose, TS), late))

    assert_same_value_and_gradient(ours, exact, np.array([0.8, 1.1, 1.2, 3.4]))


@pytest.mark.slow
def test_an_event_of_the_state_in_a_second_order_equation():
    data = cx.Observations(TS, VALUES, 0.2, lambda t, y, _: y[0])
    bounce = cx.Event(lambda t, y, _: y[0], lambda t, y, _: (y[0], -y[1]), -1)

    def ours(g):
        ball = cx.SecondOrder(lambda t, y, v, g: -g)
        return cx.log_likelihood(ball, (1.0, 0.0), data, g, t0=0, events=bounce)

    def exact(g):
        fall = jnp.sqrt(2 / g)
        return gaussian(1 - g / 2 * ((TS + fall) % (2 * fall) - fall) ** 2)

    assert_same_value_and_gradient(ours, exact, 1.3)


@pytest.mark.parametrize("dt", [None, 0.25])
def test_right_from_mild_to_stiff_with_no_option(dt):
    """y = cos t + exp(-k t) solves this for every k."""
    data = cx.Observations(TS, VALUES, 0.2)

    def f(t, y, k):
        exact = jnp.cos(t) + jnp.exp(-k * t)
        return -k * (y - jnp.cos(t)) - jnp.sin(t) + jnp.tanh(y - exact)

    ks = np.array([0.5, 300, 1e7])
    found = jax.jit(jax.vmap(lambda k: cx.log_likelihood(f, 2.0, data, k, t0=0, dt=dt)))
    expected = [gaussian(np.cos(TS) + np.exp(-k * TS)) for k in ks]
    assert_allclose(found(ks), expected, rtol=1e-4)


def test_the_gradient_is_right_at_an_equilibrium():
    data = cx.Observations(TS, VALUES, 0.2)

    def ours(push):
        def f(t, y, push):
            return y * (1 - y) + push * jnp.cos(40 * t)

        return cx.log_likelihood(f, 1.0, data, push, t0=0)

    def linearised(push):
        response = np.cos(40 * TS) + 40 * np.sin(40 * TS) - np.exp(-TS)
        return gaussian(1 + push * response / 1601)

    assert_same_value_and_gradient(ours, linearised, 0.0, rtol=1e-3)


@pytest.mark.slow
def test_many_parameters_take_the_reverse_pass():
    data = cx.Observations(TS, VALUES, 0.2)

    def many(ks):
        def f(t, y, ks):
            return squared_decay(t, y, ks.mean())

        return cx.log_likelihood(f, 1.5, data, ks, t0=0)

    def exact(ks):
        return gaussian(1.5 / (1 + 1.5 * ks.mean() * TS))

    assert_same_value_and_gradient(many, exact, np.linspace(0.1, 0.5, 60))


def pendulum(t, y, g):
    return jnp.array([y[1], -g * jnp.sin(y[0])])


def angle(t, y, g):
    return y[0]


def swing(g, ts):
    def rate(t, y):
        return [y[1], -g * np.sin(y[0])]

    span = 0, ts[-1]
    return solve_ivp(rate, span, [1.5, 0], "DOP853", ts, rtol=1e-12, atol=1e-12).y[0]


def test_a_coarse_grid_widens_the_posterior_where_it_would_bias_it():
    ts, std = np.arange(1.0, 21), 2e-4
    values = swing(3.0, ts) + std * np.random.default_rng(0).normal(size=20)
    gs = 3 + np.linspace(-0.02, 0.02, 801)

    @jax.jit
    @jax.vmap
    def both(g):
        path = cx.Trajectory(
            pendulum, [1.5, 0], ts, g, noise_std=std, observe=angle, t0=0, dt=0.5
        )
        return path.log_prob(values), -jnp.sum((values - path.mean) ** 2) / 2 / std**2

    def score(log_density):
        weights = jax.nn.softmax(log_density)
        mean = weights @ gs
        return abs(mean - 3) / np.sqrt(weights @ (gs - mean) ** 2)

    ours, plain = map(score, both(gs))
    assert plain > 3
    assert ours < 2


def test_precise_data_tighten_the_default_tolerance():
    ts = np.arange(1.0, 6)
    values = swing(3.0, ts) + 1e-8 * np.array([1, -1, 0.5, 2, 0])
    data = cx.Observations(ts, values, 1e-8, angle)
    expected = stats.norm.logpdf(values, swing(3.0, ts), 1e-8).sum()
    found = cx.log_likelihood(pendulum, [1.5, 0], data, 3.0, t0=0)
    assert_allclose(found, expected, atol=0.02)


def test_derivatives_on_a_coarse_grid_against_finite_differences():
    ts = np.array([0.9, 2.0, 3.3, 5.0])
    data = cx.Observations(ts, swing(3.0, ts), 1e-3, angle)

    def value(g):
        return cx.log_likelihood(pendulum, [1.5, 0], data, g, t0=0, dt=0.7)

    def with_slope(g):
        found = jax.value_and_grad(value)(g)
        return found[1], found

    derivatives = jax.jit(jax.vmap(jax.jacfwd(with_slope, has_aux=True)))
    bends, (values, slopes) = derivatives(3.01 + 1e-6 * np.arange(-1, 2))
    assert_allclose(slopes[1], (values[2] - values[0]) / 2e-6, rtol=1e-6)
    assert_allclose(bends[1], (slopes[2] - slopes[0]) / 2e-6, rtol=1e-6)


def test_normal_noise_as_a_distribution_counts_the_solvers_error_alike():
    ts = np.array([2.0, 0.9, 5.0, 3.3])
    values = np.array([-1.4, 0.35, np.nan, 1.0])

    def value(**noise):
        data = cx.Observations(ts, values, observe=angle, **noise)
        return cx.log_likelihood(pendulum, [1.5, 0], data, 3.0, t0=0, dt=0.7)

    found = value(noise=lambda predicted: dist.Normal(predicted, 0.05))
    assert_allclose(found, value(noise_std=0.05), rtol=1e-5)


def test_counts_of_two_kinds_with_gaps_and_a_number_of_trials_for_each_time():
    trials = np.array([10, 20, 30, 40, 50, 60])
    cases, positive = np.array([90, 30, np.nan, 45, 52, 21]), np.arange(6.0)

    def observe(t, y, k):
        return {"cases": 100 * y, "positive": y / 2}

    def ours(k):
        def noise(predicted):
            return {
                "cases": dist.NegativeBinomial2(predicted["cases"], 10 * k),
                "positive": dist.Binomial(trials, predicted["positive"]),
            }

        values = {"cases": cases, "positive": positive}
        data = cx.Observations(TS, values, observe=observe, noise=noise)
        return cx.log_likelihood(squared_decay, 1.5, data, k, t0=0)

    def exact(k):
        y = 1.5 / (1 + 1.5 * k * TS)
        counts = stats.nbinom.logpmf(cases, 10 * k, 10 * k / (10 * k + 100 * y))
        return np.nansum(counts) + stats.binom.logpmf(positive, trials, y / 2).sum()

    expected = exact(0.8), (exact(0.8 + 1e-6) - exact(0.8 - 1e-6)) / 2e-6
    assert_allclose(jax.jit(jax.value_and_grad(ours))(0.8), expected, rtol=1e-5)


def test_a_gap_where_the_sensor_has_no_value_spares_the_gradient():
    values = np.array([np.nan, -0.3, -0.1])
    data = cx.Observations([0, 1, 2], values, 0.2, lambda t, y, _: jnp.log(y))

    def ours(k):
        return cx.log_likelihood(lambda t, y, k: k * (1 - y**2), 0.0, data, k)

    def exact(k):
        predicted = jnp.log(jnp.tanh(k * np.array([1, 2])))
        return jax.scipy.stats.norm.logpdf(values[1:], predicted, 0.2).sum()

    assert_same_value_and_gradient(ours, exact, 0.9)


def test_states_of_zero_spare_the_gradient_under_counts_and_logarithms():
    def value(k, data):
        return cx.log_likelihood(lambda t, y, k: k * (10 - y), [0.0, 1.0], data, k)

    def counts(k):
        def noise(predicted):
            return dist.NegativeBinomial2(predicted, 3 * k)

        return value(k, cx.Observations([0, 1], [[0, 2], [5, 9]], noise=noise))

    def logs(k):
        values = [[np.nan, 0.1], [1.7, 2]]
        return value(
            k, cx.Observations([0, 1], values, 0.2, lambda t, y, _: jnp.log(y))
        )

    for function in counts, logs:
        difference = (function(1 + 1e-6) - function(1 - 1e-6)) / 2e-6
        assert_allclose(jax.jit(jax.grad(function))(1.0), difference, rtol=1e-5)


def test_small_predictions_keep_their_relative_accuracy():
    def oral(t, y, k):
        return jnp.array([-k * y[0], k * y[0] - 2 * y[1]])

    ts = np.array([1.0, 24])
    logs = np.log(300 * (np.exp(-2 * ts) - np.exp(-3 * ts)))
    data = cx.Observations(ts, logs, 0.1, lambda t, y, _: jnp.log(y[1]))
    found = cx.log_likelihood(oral, [100, 0], data, 3.0, t0=0)
    assert_allclose(found, 2 * stats.norm.logpdf(0, 0, 0.1))

    chain = np.eye(20, k=1) - 2 * np.eye(20) + np.eye(20, k=-1)
    rates = 100 * expm(chain / 2)[0]
    data = cx.Observations([0.5], [rates.round()], noise=dist.Poisson)
    found = cx.log_likelihood(
        lambda t, y, _: chain @ y, 100 * np.eye(20)[0], data, t0=0
    )
    assert_allclose(found, stats.poisson.logpmf(rates.round(), rates).sum())


def test_counts_of_zero_after_a_rate_has_died_out():
    data = cx.Observations([0, 1, 10, 800], [90, 0, 0, 0], noise=dist.Poisson)

    def ours(k):
        return cx.log_likelihood(lambda t, y, k: -k * y - 1e-14 * y**2, 100, data, k)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(ours)))(np.array([3.0, 300]))
    rate = 100 * np.exp([-3, -300])
    assert_allclose(values, stats.poisson.logpmf(90, 100) - rate, atol=1e-4)
    assert_allclose(slopes, rate, atol=1e-4)


def test_a_field_that_jumps_with_the_state_is_right_on_any_grid():
    ts = np.arange(1, 11) / 2
    data = cx.Observations(ts, np.minimum(ts, 1.13 + 0.3 * (ts - 1.13)), 1e-3)

    def f(t, y, _):
        return jnp.where(y < 1.13, 1, 0.3)

    found = cx.log_likelihood(f, 0, data, t0=0, dt=0.25)
    assert_allclose(found, 10 * stats.norm.logpdf(0, 0, 1e-3), atol=0.01)


def test_a_pde_with_sensors_between_its_nodes():
    """Burgers' equation has this solution, by Cole and Hopf's transformation."""
    grid = cx.Grid(x=(0, 2 * np.pi), points=32, periodic=True)
    burgers = cx.PDE(lambda t, u, g, nu: nu * g.dx(u, 2) - u * g.dx(u), grid)
    places, ts = np.array([0.5, 2.2, 4.0]), np.array([0.5, 1.0])
    values = np.array([[0.1, 0.4, -0.2], [0.0, np.nan, -0.1]])
    data = cx.Observations(
        ts, values, 0.05, lambda t, u, _: grid.interpolate(u, places)
    )

    def solution(t, x, nu):
        return 2 * nu * jnp.sin(x) / (3 * jnp.exp(nu * t) + jnp.cos(x))

    def ours(nu):
        return cx.log_likelihood(burgers, lambda x: solution(0, x, nu), data, nu, t0=0)

    def exact(nu):
        predicted = solution(ts[:, None], places[None], nu)
        seen = ~np.isnan(values)
        return jax.scipy.stats.norm.logpdf(values[seen], predicted[seen], 0.05).sum()

    assert_same_value_and_gradient(ours, exact, 0.7, rtol=2e-4)


@pytest.mark.parametrize(
    "values, noise, error, message",
    [
        ([1.0, 2.5], dist.Poisson, ValueError, "2.5, which Poisson cannot give"),
        ([1, 2], lambda x: dist.Poisson(x.sum()), ValueError, "shape of the data"),
        ([1, 2], lambda x: x, TypeError, "must return a NumPyro distribution"),
    ],
)
def test_bad_noise_names_its_cause(values, noise, error, message):
    data = cx.Observations([1, 2], values, noise=noise)
    with pytest.raises(error, match=message):
        cx.log_likelihood(squared_decay, 1.0, data, 1.0)


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="no keyword `process_sd`"):
        cx.log_likelihood(squared_decay, 1, cx.Observations(1, [1], 1), 1, process_sd=1)
