"""`jit`, `vmap` and derivatives, against closed forms and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy.integrate import solve_ivp

import credax as cx
from solving import scalar

TS = np.array([0, 0.5, 1])


def by_scipy(f, y0, ts, args):
    field = jax.jit(f)
    options = {"rtol": 1e-12, "atol": 1e-14}
    run = solve_ivp(
        lambda t, y: field(t, y, args), ts[[0, -1]], y0, "LSODA", ts, **options
    )
    return run.y.T


def difference(function, x, direction, step=1e-4):
    return (function(x + step * direction) - function(x - step * direction)) / (
        2 * step
    )


def test_a_failure_under_jit_raises_with_its_cause():
    solve = jax.jit(lambda k: scalar(1.0, TS, square=k).mean)
    np.testing.assert_allclose(solve(0.5), 1 / (1 - TS / 2), rtol=1e-6)
    with pytest.raises(Exception, match=r"stopped at t = 0\.[45].*blows up"):
        jax.block_until_ready(solve(2.0))


def test_a_failure_under_grad_raises_with_its_cause():
    with pytest.raises(cx.SolveError, match="blows up"):
        jax.grad(lambda k: scalar(1.0, TS, square=k).mean[-1])(2.0)


def test_each_member_of_a_batch_is_solved_as_if_alone():
    def solve(rate, square, end):
        terms = {"constant": rate, "linear": -rate, "square": square}
        return scalar(0.5, end * TS, {"throw": False}, **terms)

    members = np.array([[1, 0, 1], [1e6, 0, 2], [0, 3, 1], [2, 0, -1]])
    batch = jax.vmap(solve)(*members.T)
    np.testing.assert_array_equal(batch.result == cx.Result.success, [1, 1, 0, 1])
    for row, member in enumerate(members):
        alone = solve(*member)
        np.testing.assert_allclose(batch.mean[row], alone.mean, rtol=1e-7)
        assert abs(batch.stats["steps"][row] / alone.stats["steps"] - 1) < 0.1
    assert np.isnan(batch.mean[2]).tolist() == [False, False, True]
    assert "(4, 3)" in repr(batch)
    with pytest.raises(ValueError, match="vmap"):
        batch.sample(jax.random.key(0), 1)


def test_a_failing_member_does_not_spoil_the_gradient_of_another():
    def end(k):
        return scalar(1.0, TS, {"throw": False}, square=k).mean[-1]

    values, slopes = jax.vmap(jax.value_and_grad(end))(jnp.array([0.5, 2]))
    np.testing.assert_allclose([values[0], slopes[0]], [2, 4], rtol=1e-5)
    assert np.isnan(values[1])


def logistic(inputs):
    y0, rate, *ts = inputs
    return scalar(y0, jnp.array(ts), linear=rate, square=-rate).mean


def logistic_exactly(inputs):
    y0, rate, *ts = inputs
    growth = jnp.exp(rate * (jnp.array(ts) - ts[0]))
    return y0 * growth / (1 - y0 + y0 * growth)


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_derivatives_in_the_start_the_args_and_the_times(mode):
    jacobian = jax.jit(mode(logistic))
    for inputs in [
        [0.1, 2, 0, 0.7, 2],
        [0.9, 2, 1, 0.7, -1],  # backward
        [1, 2, 0, 0.5, 1],  # at the stable equilibrium, where the slope in y0 is e⁻²
        [0, 2, 0, 0.5, 1],  # at the unstable one
        [0.3, 0, 0, 0.5, 1],  # with no field at all
        [0.1, 1e5, 0, 1e-5, 1],  # stiff
        [0.1, 2, 0, 1, 1],
    ]:
        inputs = jnp.array(inputs, float)
        expected = jax.jacfwd(logistic_exactly)(inputs)
        if inputs[1] > 1e3:  # the closed form overflows at the end, where all is flat
            expected = expected.at[2].set(0)
        np.testing.assert_allclose(
            jacobian(inputs), expected, rtol=1e-4, atol=1e-6, err_msg=str(inputs)
        )


def test_hessian():
    def misfit(solve):
        return lambda x: jnp.sum((solve([x[0], x[1], 0.0, 1.0, 2.0]) - 0.5) ** 2)

    hessian = jax.jit(jax.hessian(misfit(logistic)))
    for x in jnp.array([[0.1, 2], [1, 0.5]]):
        expected = jax.hessian(misfit(logistic_exactly))(x)
        np.testing.assert_allclose(hessian(x), expected, rtol=1e-4, atol=1e-7)


def van_der_pol(t, y, damping):
    return jnp.array([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0] + jnp.sin(t)])


def test_gradients_through_adaptive_steps_match_finite_differences():
    def loss(solve, x):
        return (solve(van_der_pol, x[:2], 5 * TS, x[2]) ** 2).sum()

    gradient = jax.jit(jax.grad(lambda x: loss(lambda *a: cx.solve(*a).mean, x)))
    for damping in (1, 500):
        x = np.array([2, 0.1, damping])
        expected = [difference(lambda x: loss(by_scipy, x), x, d) for d in np.diag(x)]
        np.testing.assert_allclose(x * gradient(x), expected, rtol=1e-4, atol=1e-6)


def test_a_field_with_only_a_reverse_rule():
    same = jax.custom_vjp(lambda y: y)
    same.defvjp(lambda y: (y, None), lambda _, weight: (weight,))

    def end(k):
        return cx.solve(lambda t, y, k: -k * same(y), 1.0, TS, k).mean[-1]

    assert jax.grad(end)(1.0) == pytest.approx(-np.exp(-1), rel=1e-5)


def test_std_has_a_finite_gradient_even_where_it_is_zero():
    gradient = jax.jit(
        jax.grad(lambda y0: scalar(y0, TS, {"dt": 0.25}, linear=-1).std.sum())
    )
    std = scalar(1.0, TS, {"dt": 0.25}, linear=-1).std.sum()
    assert gradient(1.0) == pytest.approx(float(std), rel=1e-3)  # it scales with y0
    assert np.isfinite(gradient(0.0))


def test_the_gradient_of_a_textbook_smoother():
    options = {"dt": 0.25, "method": cx.EK1(order=2), "calibration": cx.PerStep()}

    def total(rate):
        sol = scalar(0.1, TS, options, linear=rate, square=-1)
        return sol.mean.sum() + 100 * sol.std.sum()

    np.testing.assert_allclose(
        jax.grad(total)(2.0), difference(total, 2.0, 1), rtol=1e-6
    )


def network(t, y, weights):
    hidden = jnp.tanh(weights["first"] @ y + weights["bias"])
    drain = weights["drain"] * jax.nn.sigmoid(1e3 * (t - 0.9))
    return y * (weights["second"] @ hidden - drain)


def random_weights(drain):
    normal = np.random.default_rng(0).normal
    shapes = {"first": (12, 2), "bias": 12, "second": (2, 12)}
    weights = {name: normal(size=shape) / 2 for name, shape in shapes.items()}
    return ravel_pytree(weights | {"drain": drain})


@pytest.mark.slow
def test_gradients_in_many_parameters_survive_rejected_nan_steps():
    """Past 48 inputs, a reverse pass replaces the forward Jacobian."""
    (gentle, unravel), (harsh, _) = random_weights(1.0), random_weights(120.0)
    y0, nans = np.array([1.0, 0.5]), []

    def field(t, y, weights):
        # The first trial step into a harsh drain overshoots zero.
        rate = network(t, jnp.sqrt(y) ** 2, weights)
        jax.debug.callback(lambda rate: nans.append(np.isnan(rate).any()), rate)
        return rate

    def loss(x):
        return jnp.log(cx.solve(field, y0, TS, unravel(x)).mean).sum()

    def reference(x):
        in_logs = lambda t, z, weights: network(t, jnp.exp(z), weights) / jnp.exp(z)  # noqa: E731
        return by_scipy(in_logs, np.log(y0), TS, unravel(x)).sum()

    points = jnp.stack([gentle, harsh])
    direction = np.random.default_rng(1).normal(size=len(gentle))
    assert len(direction) > 48
    expected = [difference(reference, x, direction) for x in points]
    gradients = jax.jit(jax.vmap(jax.grad(loss)))(points)
    np.testing.assert_allclose(gradients @ direction, expected, rtol=1e-4)
    jax.effects_barrier()
    assert any(nans)
    forward = jax.jvp(loss, (harsh,), (direction,))[1]
    assert forward == pytest.approx(expected[1], rel=1e-4)


def test_memory_does_not_grow_with_the_steps():
    def scratch(dt):
        options = {"dt": dt, "max_steps": round(1 / dt)}
        solve = (
            jax.jit(lambda y0: scalar(y0, TS, options, linear=-1).mean)
            .lower(1.0)
            .compile()
        )
        np.testing.assert_allclose(solve(1.0), np.exp(-TS), rtol=1e-9)
        return solve.memory_analysis().temp_size_in_bytes

    assert scratch(1e-6) < 100_000  # a million steps
