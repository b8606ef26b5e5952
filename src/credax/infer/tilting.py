"""A Gaussian prediction, updated by one measurement of any distribution.

The product of the two densities is integrated by a rule that is first
moved onto it, and is then replaced by the Gaussian with the same mean and variance.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jax.scipy.special import log_ndtr

from credax.gauss import Normal
from credax.gauss.roots import safe_sqrt
from credax.infer.family import Family

# The trapezoid rule in asinh(u), whose nodes reach from a narrow peak far into its tails.
_SEEKING, _FINAL = np.linspace(-2.6, 2.6, 25), np.linspace(-4.2, 4.2, 85)
_MOST_MOVES = 40
_FAR = 1e6


class Tilted(NamedTuple):
    """In standard deviations of the prediction, from its mean."""

    mean: Array
    std: Array
    log_evidence: Array


def tilted(
    log_prob: Callable[[Array], Array], value: Array, mean: Array, std: Array
) -> Tilted:
    """`log_prob` is NaN where a prediction is invalid. A rate is so cut off at zero."""
    fixed = jax.vmap(lambda x: stop_gradient(log_prob(x)))
    is_positive = jnp.isnan(fixed(stop_gradient(-abs(mean) - std - 1)[None])[0])
    is_cut = is_positive & (mean < _FAR * std) & (std > 0)
    unit = jnp.where(std > 0, std, 1)
    floor = jnp.where(is_cut, -mean / unit, -_FAR)
    old_mean, old_std, old_floor, datum = stop_gradient(
        (mean, std, floor, jnp.nan_to_num((value - mean) / unit))
    )

    def rule(
        steps: np.ndarray, centre: Array, width: Array, floor: Array
    ) -> tuple[Array, Array, Array]:
        """Its nodes, the same bent to stay above the floor, and their log-weights."""
        weights = np.log(np.cosh(steps) * (steps[1] - steps[0]) / (2 * np.pi) ** 0.5)
        u = centre + width * np.sinh(steps).astype(mean.dtype)
        stretch = jnp.log(width) + jax.nn.log_sigmoid(u - floor)
        return u, u + jax.nn.softplus(floor - u), weights.astype(u.dtype) + stretch

    def move(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        centre, width, _, count = carry
        u, z, logs = rule(_SEEKING, centre, width, old_floor)
        logs += fixed(old_mean + old_std * z) - z**2 / 2
        middle, spread = _moments(u, jnp.where(jnp.isnan(logs), -jnp.inf, logs))
        # Noise of a bounded width may lie between all the nodes.
        is_lost = jnp.isnan(middle)
        shift = abs(middle - centre) / width
        spread = jnp.where(shift > 5, 3 * width, jnp.fmax(spread, width / 4))
        is_moving = is_lost | (shift > 0.1) | (abs(spread / width - 1) > 0.1)
        return jnp.where(is_lost, datum, middle), spread, is_moving, count + 1

    first = jnp.maximum(old_floor, 0), jnp.ones_like(std), jnp.array(True), jnp.array(0)
    centre, width, *_ = jax.lax.while_loop(
        lambda carry: carry[2] & (carry[3] < _MOST_MOVES), move, first
    )
    # The nodes stay with the narrower density, so that the wider one is differentiated.
    is_sharp = (width < 0.9) & (std > 0)
    _, z, logs = rule(_FINAL, centre, width / 2, jnp.where(is_sharp, old_floor, floor))
    points = jnp.where(is_sharp, old_mean + old_std * z, mean + std * z)
    z = jnp.where(is_sharp, z + (old_mean - mean + (old_std - std) * z) / unit, z)
    logs += jnp.where(is_sharp, jnp.log(stop_gradient(unit) / unit), 0) - z**2 / 2
    is_valid = jnp.isfinite(fixed(stop_gradient(points)))
    points = jnp.where(is_valid, points, points[is_valid.argmax()])
    logs = jnp.where(is_valid, logs + jax.vmap(log_prob)(points), -jnp.inf)
    kept = log_ndtr(-jnp.maximum(floor, -10))
    return Tilted(*_moments(z, logs), jax.nn.logsumexp(logs) - kept)


def _moments(points: Array, log_weights: Array) -> tuple[Array, Array]:
    weights = jax.nn.softmax(log_weights)
    mean = jnp.sum(weights * points)
    return mean, safe_sqrt(jnp.sum(weights * (points - mean) ** 2))


def absorbed(
    joint: Normal, seen: Normal, family: Family, row: Array, values: Array
) -> tuple[Normal, Array, Array]:
    """`joint` after one sensor and then the next, their log-evidence, and their misfit.

    `seen` is their prediction, whose root has the same columns. The update is Potter's.
    """
    index, size = jnp.arange(len(values)), len(joint.mean)

    def absorb(both: Normal, j: Array) -> tuple[Normal, tuple[Array, Array]]:
        own, is_missing = jnp.where(index == j, values, jnp.nan), jnp.isnan(values[j])

        def log_prob(x: Array) -> Array:
            return family.row_log_probs(row, jnp.broadcast_to(x, own.shape), own)[j]

        mean, direction = both.mean[size + j], both.root[size + j]
        std = safe_sqrt(jnp.sum(direction**2))
        unit = direction / jnp.where(std > 0, std, 1)
        after = tilted(log_prob, values[j], jnp.where(is_missing, 0.5, mean), std)
        moved = both.root @ unit
        root = both.root + (after.std - 1) * jnp.outer(moved, unit)
        terms = after.log_evidence, after.mean**2 + after.std**2
        counted = jnp.where(is_missing, 0, terms[0]), jnp.where(is_missing, 0, terms[1])
        return Normal(both.mean + after.mean * moved, root), counted

    first = jax.tree.map(lambda x, y: jnp.concatenate([x, y]), joint, seen)
    last, (evidences, misfits) = jax.lax.scan(absorb, first, index)
    return Normal(last.mean[:size], last.root[:size]), evidences.sum(), misfits.sum()
