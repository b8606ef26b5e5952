"""The exact routes against dense Gaussian algebra, closed forms and differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpy.testing import assert_allclose
from scipy.linalg import solve_continuous_lyapunov
from scipy.stats import multivariate_normal, norm

from credax.gauss import Gaussian
from credax.infer import Observations, log_likelihood
from dense_likelihood import dense_log_likelihood

TS = np.array([0.7, 0.2, 1.5, 0.7, 1.1])
NAN = np.nan


def affine(t, y, args):
    return args[0] @ y + args[1]


def still(t, y, args):
    return jnp.zeros_like(y)


def decay(t, y, k):
    return -k * y


@given(st.integers(0, 2**31), st.booleans(), st.booleans(), st.booleans())
def test_any_linear_model(seed, symmetric, process, correlated):
    rng = np.random.default_rng(seed)
    A, root, wiener = rng.normal(size=(3, 3, 3))
    A = (A + A.T) / 2 if symmetric else A
    H, b, mean = rng.normal(size=(2, 3)), rng.normal(size=3), rng.normal(size=3)
    cov, Q = root[:, :2] @ root[:, :2].T, wiener @ wiener.T if process else None
    values = np.where(rng.random((5, 2)) < 0.25, NAN, rng.normal(size=(5, 2)))
    values[0, 0] = 1.0
    stds = rng.uniform(0.1, 1, (5, 2))
    R = np.array([[1, 0.5], [0.5, 2]]) if correlated else [np.diag(s**2) for s in stds]
    noise = {"noise_cov": R} if correlated else {"noise_std": stds}

    data = Observations(TS, values + 3, observe=lambda t, y, _: H @ y + 3, **noise)
    start = Gaussian(mean, cov=cov)
    found = log_likelihood(affine, start, data, (A, b), t0=0.1, process_cov=Q)
    expected = dense_log_likelihood(
        values, A, mean, cov, TS, b=b, Q=Q, H=H, R=R, t0=0.1
    )
    assert_allclose(found, expected, rtol=1e-8)


SECOND = np.array([[-2.0, 1, 0], [1, -2, 1], [0, 1, -2]])
SKEW = np.array([[0.0, 1, 0], [-1, 0, 1], [0, -1, 0]])
VALUES = np.random.default_rng(0).normal(size=(5, 3))


@pytest.mark.parametrize(
    "other, process, gap",
    [
        (np.eye(3), 1, (1, slice(None))),  # scalar filters
        (np.eye(3), 0, (1, 2)),  # regression in the eigenbasis
        (np.diag([1.0, 2, 3]), 0, (1, 2)),  # no common eigenbasis
        (SKEW, 1, (1, 2)),  # the dense filter
    ],
)
def test_values_and_derivatives_with_everything_unknown(other, process, gap):
    values = VALUES.copy()
    values[gap] = NAN

    def f(t, y, p):
        return p[0] * (SECOND @ y) + p[1] * other @ y + p[2]

    @jax.jit
    def ours(p):
        start, data = Gaussian(p[3] * jnp.ones(3), p[4]), Observations(TS, values, p[5])
        wiener = p[6] if process else None
        return log_likelihood(f, start, data, p, t0=p[7], process_std=wiener)

    def dense(p):
        model = (
            p[0] * SECOND + p[1] * other,
            np.full(3, p[3]),
            p[4] ** 2 * np.eye(3),
            TS,
        )
        Q, R = process * p[6] ** 2 * np.eye(3), p[5] ** 2 * np.eye(3)
        return dense_log_likelihood(
            values, *model, b=np.full(3, p[2]), Q=Q, R=R, t0=p[7]
        )

    # At p[1] = 0 the matrix is symmetric, though its derivative need not be.
    p = np.array([0.8, 0.0, 0.3, 0.5, 0.7, 0.4, 0.6, 0.1])
    slopes = [(dense(p + step) - dense(p - step)) / 2e-6 for step in 1e-6 * np.eye(8)]
    value, gradient = jax.value_and_grad(ours)(p)
    assert_allclose(value, dense(p), rtol=1e-11)
    assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-7)
    if process:
        curvature = jax.jit(lambda p: jax.jvp(ours, (p,), (np.arange(8.0),))[1])
        check_grads(curvature, (p,), 1, modes=["fwd"], eps=1e-6)


@pytest.mark.parametrize("matrix", [SECOND, SECOND + SKEW])
def test_traced_data_with_and_without_gaps(matrix):
    @jax.jit
    def ours(mean, values):
        data = Observations(TS, values, 0.3)
        return log_likelihood(affine, Gaussian(mean, 0.5), data, (matrix, 0.0))

    holed = VALUES.copy()
    holed[2, 1] = NAN
    model = matrix, np.ones(3), 0.25 * np.eye(3), TS
    expected = [
        dense_log_likelihood(v, *model, R=0.09 * np.eye(3)) for v in (VALUES, holed)
    ]
    assert_allclose(
        [ours(np.ones(3), v) for v in (VALUES, holed)], expected, rtol=1e-11
    )
    batched = jax.vmap(ours, (None, 0))(np.ones(3), np.stack([VALUES, holed]))
    assert_allclose(batched, expected, rtol=1e-11)


def test_observations_as_an_argument_of_jit_and_vmap_over_the_matrix():
    def ours(scale, data):
        args = scale * (SECOND + SKEW), 0.0
        return log_likelihood(affine, Gaussian(np.ones(3), 0.5), data, args)

    scales = np.array([0.1, 30.0])
    found = jax.jit(jax.vmap(ours, (0, None)))(scales, Observations(TS, VALUES, 1.0))
    rest = np.ones(3), 0.25 * np.eye(3), TS
    expected = [
        dense_log_likelihood(VALUES, scale * (SECOND + SKEW), *rest, R=np.eye(3))
        for scale in scales
    ]
    assert_allclose(found, expected, rtol=1e-11)


def test_sensors_that_change_with_time():
    data = Observations(TS, VALUES[:, 0], 0.5, lambda t, y, _: y[0] + t * y[2])
    H = [[[1, 0, t]] for t in TS]
    for wiener in (0.0, 1.0):
        start, args = Gaussian(np.ones(3), 1), (SECOND, 0.0)
        found = log_likelihood(affine, start, data, args, process_std=wiener)
        model = SECOND, np.ones(3), np.eye(3), TS
        expected = dense_log_likelihood(
            VALUES[:, 0], *model, Q=wiener * np.eye(3), H=H, R=[[0.25]]
        )
        assert_allclose(found, expected, rtol=1e-11)


def test_very_stiff_matrix_with_process_noise():
    A = np.array([[-1e9, 1e9], [0, -1.0]])
    stationary = solve_continuous_lyapunov(A, -np.eye(2))
    slow = np.exp(-1) * np.array([1 / (1 - 1e-9), 1])
    cov = stationary - np.outer(slow, slow) * stationary[1, 1] + 0.01 * np.eye(2)
    data = Observations([1.0], [[0.2, 0.5]], 0.1)
    found = log_likelihood(affine, [0, 1], data, (A, 0.0), t0=0, process_std=1)
    assert_allclose(found, multivariate_normal(slow, cov).logpdf([0.2, 0.5]), rtol=1e-9)


def test_times_over_twenty_decades_keep_their_own_steps():
    ts, A = np.logspace(-10, 10, 21), np.array([[-1e8, 0], [1e8, -1e-8]])
    exact = np.stack([np.exp(-1e8 * ts), np.exp(-1e-8 * ts) - np.exp(-1e8 * ts)], 1)
    found = log_likelihood(
        affine, [1, 0], Observations(ts, exact, 1e-8), (A, 0.0), t0=0
    )
    assert_allclose(found, 42 * norm.logpdf(0, scale=1e-8), rtol=1e-10)


# A second, unobserved state of another size sends the same problem to the dense routes.
def walk(values, dense, start=1.0, noise=1.0, mean=0.0, ts=(0, 1, 2), **process):
    if not dense:
        data = Observations(ts, values, noise)
        return log_likelihood(still, Gaussian(mean, start), data, **process)
    data = Observations(ts, values, noise, lambda t, y, _: y[0])
    process = {
        k: v * np.eye(2) if k == "process_cov" else v for k, v in process.items()
    }
    return log_likelihood(still, Gaussian([mean, 0], [start, 3]), data, **process)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(
    "values, keywords, expected",
    [
        ([1, 2, 3], {}, -5.231597970652),
        ([101, 102, 103], {"mean": 100}, -5.231597970652),
        (
            [1e-6, 2e-6, 3e-6],
            dict.fromkeys(["start", "noise", "process_std"], 1e-6),
            36.214933703240,
        ),
        ([1, NAN, 3], {}, -3.953689283794),
        ((1, None, 3), {}, -3.953689283794),
        ([np.ones(1), np.full(1, 2), np.full(1, 3)], {}, -5.231597970652),
        ([NAN, NAN, NAN], {}, 0),
        ([1, 2, 3], {"noise": 0}, -4.256815599614),
        ([3, 1, 2], {"ts": [1.7e9 + 2, 1.7e9, 1.7e9 + 1]}, -5.231597970652),
        ([1, 3], {"ts": [5, 5]}, -4.720516544077),
    ],
)
def test_random_walk(values, keywords, expected, dense):
    found = walk(values, dense, **{"process_std": 1} | keywords)
    assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("dense", [False, True])
def test_derivatives_where_the_covariance_vanishes(dense):
    def derivatives(name):
        def value(x):
            return walk([1, 2, 3], dense, start=0, **{name: x})

        return jax.jit(lambda x: (*jax.value_and_grad(value)(x), jax.hessian(value)(x)))

    in_cov, in_std = derivatives("process_cov"), derivatives("process_std")
    assert_allclose(in_cov(1.0), [-5.86153455583, 0.8, -1.58])
    assert_allclose(in_cov(0.0)[:2], [-9.75681559961, 15.5])
    assert_allclose(in_std(1.0)[1:], [1.6, -4.72])
    assert_allclose(in_std(0.0)[1:], [0, 31], atol=1e-12)


def test_derivatives_with_a_known_start():
    data = Observations([0, 1, 2], [1, 0.6, 0.4], 0.1)

    def value(k):
        return log_likelihood(decay, 1, data, k)

    found = value(0.5), jax.grad(value)(0.5), jax.hessian(value)(0.5)
    assert_allclose(found, [4.09722068858, -1.96719411201, -86.5915646534])
    assert_allclose(jax.value_and_grad(value)(0.0), [-21.8490603206, 160])


def test_data_with_no_density_are_refused():
    with pytest.raises(ValueError, match="no density"):
        walk([0.5, 0.5], False, noise=0, ts=[0, 1])
    data = Observations([0, 1, 2, 3], [1, 0.5, 0.2, 0.1], 0, lambda t, y, _: y.sum())
    with pytest.raises(ValueError, match="no density"):
        log_likelihood(affine, Gaussian(np.ones(3), 1), data, (SECOND + SKEW, 0.0))


def test_two_sensors_and_the_shapes_of_their_data():
    def value(values):
        data = Observations(
            [0],
            values,
            observe=lambda t, y, _: jnp.cumsum(y),
            noise_cov=np.diag([1, 2]),
        )
        return log_likelihood(still, Gaussian([0, 0], 1), data)

    assert_allclose([value([[1, 2]]), value([[[1], [2]]])], -3.382260712366)
    with pytest.raises(ValueError, match="one row for each"):
        value([[1], [2]])


@pytest.mark.parametrize("wiener", [0.0, 0.01])
def test_vague_start_in_float32(wiener):
    ts = np.arange(50.0)
    values = 1 + ts / 2 + 0.01 * np.cos(7 * ts)

    def value(friction):
        def f(t, y, _):
            return jnp.stack([y[1], -friction * y[1]])

        data = Observations(ts, values, 0.01, lambda t, y, _: y[0])
        return log_likelihood(f, Gaussian([0, 0], 1e3), data, process_std=wiener)

    expected = jax.value_and_grad(value)(0.001)
    with jax.enable_x64(False):
        found = jax.value_and_grad(value)(0.001)
    assert found[0].dtype == np.float32
    assert_allclose(found, expected, rtol=3e-3)


def test_pytree_states_and_data_match_flat_ones():
    def f(t, y, _):
        rate = SECOND @ jnp.append(y["a"], y["b"])
        return {"a": rate[0], "b": rate[1:]}

    start = Gaussian({"b": [2, 3], "a": 1}, {"a": 1, "b": [2, 3]})
    data = Observations(
        list(TS), {"a": VALUES[:, 0], "b": VALUES[:, 1:]}, {"a": 1, "b": 2}
    )
    model = SECOND, np.arange(1, 4), np.diag([1, 4, 9]), TS
    expected = dense_log_likelihood(VALUES, *model, R=np.diag([1, 4, 4]))
    assert_allclose(log_likelihood(f, start, data), expected, rtol=1e-11)


def test_new_numbers_compile_nothing_and_are_not_missed(caplog):
    def value(scale):
        data = Observations(TS * scale, VALUES, 0.5 * scale)
        start = Gaussian(np.full(3, scale), scale)
        return log_likelihood(lambda t, y, _: scale * (SECOND + SKEW) @ y, start, data)

    value(1.0)
    with jax.log_compiles():
        found = value(2.0)
    assert "Compiling" not in caplog.text
    model = 2 * (SECOND + SKEW), np.full(3, 2), 4 * np.eye(3), 2 * TS
    assert_allclose(found, dense_log_likelihood(VALUES, *model, R=np.eye(3)))


def test_overflow_and_a_start_after_the_data_give_minus_infinity():
    data = Observations([1, 2], [1, 2], 1)
    value = jax.jit(lambda k, t0: log_likelihood(decay, Gaussian(1, 1), data, k, t0=t0))
    assert np.isfinite(value(1.0, 0.0))
    assert value(-1e4, 0.0) == value(np.nan, 0.0) == value(1.0, 1.5) == -np.inf


@pytest.mark.parametrize(
    "change, error, message",
    [
        ({"ts": [0, NAN]}, ValueError, "`ts` holds NaN"),
        ({"ts": np.array([0, 1], "datetime64[D]")}, ValueError, "time_unit"),
        ({"values": [1, np.inf]}, ValueError, "Mark missing"),
        ({"values": [[1, 2], [3, 4]]}, ValueError, "Give `observe`"),
        ({"noise_std": None}, ValueError, "Give `noise_std`"),
        ({"noise_std": -1}, ValueError, "`noise_std` must be finite"),
        ({"noise_std": [1, 2, 3]}, ValueError, "`noise_std` must be one number"),
        ({"y0": NAN}, ValueError, "`y0` holds NaN"),
        ({"f": lambda t, y, _: jnp.ones(2)}, ValueError, "form of `y0`"),
        ({"f": lambda t, y: y}, TypeError, r"f\(t, y, args\)"),
        ({"t0": 0.5}, ValueError, "not after the first"),
    ],
)
def test_bad_input_names_its_cause(change, error, message):
    call = {
        "f": still,
        "y0": 1,
        "ts": [0, 1],
        "values": [1, 2],
        "noise_std": 1,
    } | change
    with pytest.raises(error, match=message):
        data = Observations(call["ts"], call["values"], call["noise_std"])
        log_likelihood(call["f"], call["y0"], data, t0=call.get("t0"))
