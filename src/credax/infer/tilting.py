"""A Gaussian prediction, updated by one measurement of any distribution.

The product of the two densities is integrated by a Gauss-Hermite rule that is first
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

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum()) + _NODES**2 / 2
_MOST_MOVES = 40
_FAR = 1e6


class Tilted(NamedTuple):
    """In standard deviations of the prediction, from its mean."""

    mean: Array
    std: Array
    log_evidence: Array


def tilted(log_prob: Callable[[Array], Array], mean: Array, std: Array) -> Tilted:
    """`log_prob` is NaN where a prediction is invalid. A rate is so cut off at zero."""
    fixed = jax.vmap(lambda x: stop_gradient(log_prob(x)))
    is_positive = jnp.isnan(fixed(stop_gradient(-abs(mean) - std - 1)[None])[0])
    is_cut = is_positive & (mean < _FAR * std) & (std > 0)
    floor = jnp.where(is_cut, -mean / jnp.where(is_cut, std, 1), -_FAR)
    nodes = jnp.asarray(_NODES, mean.dtype)

    def rule(centre: Array, width: Array, floor: Array) -> tuple[Array, Array, Array]:
        """Its nodes, the same bent to stay above the floor, and the prior's log-weights."""
        u = centre + width * nodes
        z = u + jax.nn.softplus(floor - u)
        stretch = jnp.log(width) + jax.nn.log_sigmoid(u - floor)
        return u, z, _LOG_WEIGHTS.astype(u.dtype) + stretch - z**2 / 2

    frozen = stop_gradient((mean, std, floor))

    def move(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        centre, width, _, count = carry
        u, z, logs = rule(centre, width, frozen[2])
        logs += fixed(frozen[0] + frozen[1] * z)
        middle, spread = _moments(u, jnp.where(jnp.isnan(logs), -jnp.inf, logs))
        shift = abs(middle - centre) / width
        spread = jnp.where(shift > 5, 3 * width, jnp.maximum(spread, width / 4))
        is_moving = (shift > 0.05) | (abs(spread / width - 1) > 0.05)
        return middle, spread, is_moving, count + 1

    first = (
        jnp.maximum(frozen[2], 0),
        jnp.ones_like(frozen[0]),
        jnp.array(True),
        jnp.array(0),
    )
    centre, width, *_ = jax.lax.while_loop(
        lambda carry: carry[2] & (carry[3] < _MOST_MOVES), move, first
    )
    _, z, logs = rule(centre, width, floor)
    points = mean + std * z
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
        after = tilted(log_prob, jnp.where(is_missing, 0.5, mean), std)
        moved = both.root @ unit
        root = both.root + (after.std - 1) * jnp.outer(moved, unit)
        terms = after.log_evidence, after.mean**2 + after.std**2
        counted = jnp.where(is_missing, 0, terms[0]), jnp.where(is_missing, 0, terms[1])
        return Normal(both.mean + after.mean * moved, root), counted

    first = jax.tree.map(lambda x, y: jnp.concatenate([x, y]), joint, seen)
    last, (evidences, misfits) = jax.lax.scan(absorb, first, index)
    return Normal(last.mean[:size], last.root[:size]), evidences.sum(), misfits.sum()
