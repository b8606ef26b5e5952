"""Detail that large data show and a fitted process misses, read from its residuals.

Noise is independent, so the products of neighbours' residuals show the error alone.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.tracing.pytree import pytree

MOST_REGIONS, LEAST_ROWS = 1024, 64
# By how many stds of chance an error must stand out: overall, and in one of many regions.
OVERALL, LOCAL = 3.5, 6.0


@pytree
class Misfit:
    """A variance to add in each region. Regions are known by their centres."""

    variances: Array
    centres: dict[str, Array]
    extents: dict[str, Array]

    def at(self, points: Mapping[str, Array]) -> Array:
        """The largest in the nearest regions, since a feature may straddle them."""
        distances = sum(
            ((points[name][:, None] - x[None]) / self.extents[name]) ** 2
            for name, x in self.centres.items()
        )

        def with_nearest(left: Array, _: None) -> tuple[Array, Array]:
            nearest = jnp.argmin(left, 1)
            is_taken = jnp.arange(left.shape[1])[None] == nearest[:, None]
            return jnp.where(is_taken, jnp.inf, left), self.variances[nearest]

        return jax.lax.scan(with_nearest, jnp.asarray(distances), length=3)[1].max(0)


def misfit(
    points: Mapping[str, np.ndarray],
    residuals: np.ndarray,
    claimed: np.ndarray,
    absorbed: float,
) -> Misfit:
    """The mean square error beyond that which is claimed.

    The rows are in the order of a pool, and `claimed` is for evenly spaced ones. `absorbed`
    is the share of the noise's variance that the mean took up, which hides twice as much error.
    """
    hidden = 2 * absorbed * np.mean(np.diff(residuals) ** 2 / 2)
    count = min(MOST_REGIONS, len(residuals) // LEAST_ROWS)
    regions, claimed = residuals.reshape(count, -1), claimed.reshape(count, -1).mean(1)
    found = _excess(regions, claimed, LOCAL)
    if (
        rest := found == 0
    ).sum() > 1:  # a faint error shows only in all of them together
        together = regions[rest].reshape(1, -1)
        found = np.maximum(
            found, _excess(together, claimed[rest].mean() - hidden, OVERALL)
        )
    return Misfit(
        jnp.asarray(found),
        {name: jnp.asarray(x.reshape(count, -1).mean(1)) for name, x in points.items()},
        {name: jnp.asarray(np.ptp(x) or np.float64(1)) for name, x in points.items()},
    )


def _excess(regions: np.ndarray, claimed: np.ndarray, stds: float) -> np.ndarray:
    """For each region, the most that its cells of any size show."""
    found, rows = np.zeros(len(regions)), regions.shape[1]
    for size in (2, 8, 32, LEAST_ROWS):
        cells = regions.reshape(len(regions), -1, size)
        products = (cells.sum(2) ** 2 - np.sum(cells**2, 2)).mean(1) / (
            size * (size - 1)
        )
        # With few cells, chance has a long tail.
        spread = stds * np.sqrt(2 / (rows * (size - 1))) + stds**2 / 2 / rows
        is_clear = products - claimed > spread * np.mean(regions**2, 1)
        found = np.maximum(found, is_clear * (products - claimed))
    return found
