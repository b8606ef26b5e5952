"""The quick first stage: the trapezoidal rule's residuals along a path that is given."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.neural.loss import Rowwise
from credax.neural.series import Series
from credax.tracing.program import Program


def trapezoidal(rate: Program, series: Series, path: np.ndarray) -> Rowwise:
    """In units of each component's usual change. A short step, being noisy, counts less."""
    (later,) = np.nonzero(series.lengths)
    lengths = series.lengths[later]
    scale = 1 / np.outer(np.sqrt(lengths * lengths.mean()), usual_rates(series, path))
    ends = np.stack([later - 1, later], axis=1)
    rows = jax.device_put((series.ts[ends], path[ends], scale))
    return Rowwise(jax.tree_util.Partial(_residual, rate), rows)


def usual_rates(series: Series, path: np.ndarray) -> np.ndarray:
    """Each component's speed, or if it is still, its size over the whole time."""
    (later,) = np.nonzero(series.lengths)
    changes, span = path[later] - path[later - 1], series.lengths.sum()
    speeds = np.sqrt(np.sum(changes**2 / series.lengths[later, None], axis=0) / span)
    return np.maximum(speeds, usual_sizes(path) / span)


def usual_sizes(path: np.ndarray) -> np.ndarray:
    """Each column's spread, or if it is constant, its size."""
    spread, size = path.std(axis=0), abs(path).max(axis=0)
    return np.where(spread > 1e-9 * size, spread, np.where(size > 0, size, 1))


def _residual(rate: Program, point: Array, row: tuple[Array, Array, Array]) -> Array:
    ts, states, scale = row
    rates = jax.vmap(rate, (None, 0, 0))(point, ts, states)
    return scale * (states[1] - states[0] - (ts[1] - ts[0]) * jnp.mean(rates, axis=0))
