"""The square-root Kalman filter, as a pass over covariances and a pass over means.

The first pass needs no data and no means, so it often runs once, at trace time.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from credax.gauss.checks import Numbers
from credax.gauss.roots import covariance_root, triangularise
from credax.gauss.spread import Spread, log_normaliser
from credax.infer.staging import hoisted


class Gain(NamedTuple):
    """A surprise has root `lower`, and once whitened moves the mean by `cross`."""

    lower: Array
    cross: Array
    normaliser: Array

    def apply(self, mean: Array, surprise: Array) -> tuple[Array, Array]:
        """The updated mean, and the whitened surprise."""
        white = solve_triangular(self.lower, surprise, lower=True)
        return mean + self.cross @ white, white


def update(
    root: Array, sensors: Array, shared: Array, std: Array, missing: Array
) -> tuple[Array, Gain]:
    """The state's root after data whose noise has the root [shared, diag(std)]."""
    reach = jnp.abs(sensors) @ jnp.abs(root).max(1)
    return condition(root, sensors @ root, reach, shared, std, missing)


def condition(
    root: Array,
    seen: Array,
    reach: Array,
    shared: Array,
    std: Array,
    missing: Array,
    leading: int = 0,
) -> tuple[Array, Gain]:
    """The same, given the root as the sensors see it, and the size of its terms.

    The new root's first `leading` rows have a triangular derivative.
    """
    count = len(seen)
    seen = jnp.where(missing[:, None], 0, jnp.hstack([seen, shared]))
    top = jnp.hstack([seen, jnp.diag(std)])
    bottom = jnp.pad(root, ((0, 0), (0, top.shape[1] - root.shape[1])))
    joint = triangularise(jnp.vstack([top, bottom]), count + leading)
    lower, cross, rest = (
        joint[:count, :count],
        joint[count:, :count],
        joint[count:, count:],
    )

    # Exact data leave rounding where there should be no spread. It is no density.
    rounding = 16 * jnp.finfo(root.dtype).eps
    exact = (std == 0) & ~shared.any(axis=1)
    lost = exact.any() & (
        jnp.abs(rest) <= rounding * jnp.abs(root).max(1, keepdims=True)
    )
    rest = rest - lax.stop_gradient(jnp.where(lost, rest, 0))
    pivots = jnp.diagonal(lower)
    scale = reach + jnp.abs(shared).max(1, initial=0)
    pivots = jnp.where((std == 0) & (pivots <= rounding * scale), jnp.nan, pivots)
    return rest, Gain(lower, cross, log_normaliser(pivots, missing))


def exact(
    steps: tuple[Array, Array, Array, Numbers],
    mean: Numbers,
    start: Spread,
    sensors: Numbers,
    targets: Numbers,
    noise: Spread,
    missing: Numbers,
    is_process_traced: bool,
) -> Array:
    """The log-likelihood, given each distinct step's matrix, offset and covariance."""
    matrices, offsets, covs, index = steps
    gain, remainder = gains(matrices, covs, index, sensors, start, noise, missing)
    value, white = log_likelihood(
        gain, matrices, offsets, index, sensors, mean, targets, missing
    )
    if not is_process_traced:
        return value
    return value + lost_derivative(
        remainder, gain, white, matrices, index, sensors, missing
    )


@hoisted
def gains(
    matrices: Array,
    covs: Array,
    index: Numbers,
    sensors: Numbers,
    start: Spread,
    noise: Spread,
    missing: Numbers,
) -> tuple[Gain, Array]:
    """Each time's gain, and the part of `covs` that their roots do not carry.

    Step k has `matrices[index[k]]` and `covs[index[k]]`. `sensors` has a matrix for
    each time, or one for all.
    """
    _, count, size = sensors.shape
    roots, shared = jax.vmap(covariance_root)(covs), noise.shared_root(count)

    def step(root: Array, inputs: tuple[Array, ...]) -> tuple[Array, Gain]:
        k, which, std, missing = inputs
        root = jnp.hstack([matrices[which] @ root, roots[which]])
        return update(root, _at(sensors, k), shared, std, missing)

    inputs = jnp.arange(len(index)), index, noise.by_time(jnp.asarray(missing)), missing
    return lax.scan(step, start.root(size), inputs)[1], covs - roots @ roots.mT


@hoisted
def log_likelihood(
    gain: Gain,
    matrices: Array,
    offsets: Array,
    index: Numbers,
    sensors: Numbers,
    mean: Numbers,
    targets: Numbers,
    missing: Numbers,
) -> tuple[Array, Array]:
    """The log-likelihood, and the whitened surprises."""

    def step(mean: Array, inputs: tuple) -> tuple[Array, Array]:
        k, which, gain, target, missing = inputs
        mean = matrices[which] @ mean + offsets[which]
        return gain.apply(mean, jnp.where(missing, 0, target - _at(sensors, k) @ mean))

    inputs = jnp.arange(len(index)), index, gain, targets, missing
    _, white = lax.scan(step, mean, inputs)
    return -jnp.sum(white**2) / 2 - gain.normaliser.sum(), white


@jax.jit
def lost_derivative(
    remainder: Array,
    gain: Gain,
    white: Array,
    matrices: Array,
    index: Numbers,
    sensors: Numbers,
    missing: Numbers,
) -> Array:
    """Zero, with the derivative that a root cannot carry where process noise vanishes.

    The derivative of the log-likelihood in a step's covariance is (r rᵀ - N) / 2, for
    the r and N of the Bryson-Frazier smoother.
    """
    size = matrices.shape[-1]
    gain, white, matrices, sensors = lax.stop_gradient((gain, white, matrices, sensors))

    def step(later: tuple[Array, ...], inputs: tuple) -> tuple[tuple[Array, ...], None]:
        score, information, slopes = later
        k, which, gain, white, missing = inputs
        seen = jnp.where(missing[:, None], 0, _at(sensors, k))
        seen = solve_triangular(gain.lower, seen, lower=True)
        kept = jnp.eye(size) - gain.cross @ seen
        score = white @ seen + score @ kept
        information = seen.T @ seen + kept.T @ information @ kept
        slopes = slopes.at[which].add(jnp.outer(score, score) - information)
        matrix = matrices[which]
        return (score @ matrix, matrix.T @ information @ matrix, slopes), None

    last = jnp.zeros(size), jnp.zeros((size, size)), jnp.zeros_like(matrices)
    inputs = jnp.arange(len(index)), index, gain, white, missing
    (*_, slopes), _ = lax.scan(step, last, inputs, reverse=True)
    return jnp.sum(slopes * (remainder - lax.stop_gradient(remainder))) / 2


def _at(sensors: Numbers, k: Array) -> Array:
    return jnp.asarray(sensors)[0 if len(sensors) == 1 else k]
