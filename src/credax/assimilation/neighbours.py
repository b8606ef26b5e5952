"""Which sensors lie near which unknowns."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import eval_context
from scipy.spatial import KDTree

from credax.gauss.checks import Numbers, is_traced
from credax.infer.places import Places
from credax.infer.structure import Flat
from credax.infer.system import System
from credax.ode.limits import require_memory

# Unknowns within this share of the radius are updated together.
BLOCK = 0.3
# Beyond this many radii, a weight is under a thousandth.
REACH = 1.75


class Neighbours(NamedTuple):
    """A row for each block of unknowns. Short rows are padded."""

    entries: Numbers
    sensors: Numbers
    distances: Numbers  # in radii
    unplaced: Numbers
    back: Numbers  # each unknown's place among the entries, followed by the unplaced
    rank: Numbers  # of the space

    @staticmethod
    def of(
        system: System, places: Places, radius: float | None, members: int
    ) -> "Neighbours":
        points, extent, periodic = places
        box = np.where(periodic, extent, 4 * extent)
        is_placed = np.isfinite(points[:, 0])
        at, width = _sensor_places(system, points, box)
        points, index = points[is_placed], np.flatnonzero(is_placed)
        is_local = width < 0.2 * extent.max()
        tree: Any = KDTree(at[is_local] % box % box, boxsize=box)
        # One that is not given may shrink later.
        share = BLOCK / 2 if radius is None else BLOCK
        radius = radius or _radius(tree, points, 3 * members // 2, extent)

        cells = np.floor(points / (share * radius)).astype(np.int64)
        codes = np.ravel_multi_index(tuple(cells.T), tuple(cells.max(axis=0) + 1))
        block, counts = np.unique(codes, return_inverse=True, return_counts=True)[1:]
        order, starts = block.argsort(stable=True), counts.cumsum() - counts
        slots = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        entries = index[order[starts[:, None] + slots]]
        centres = np.add.reduceat(points[order], starts) / counts[:, None]

        most = max(
            tree.query_ball_point(centres, REACH * radius, return_length=True).max(), 1
        )
        far = np.flatnonzero(~is_local)
        cure = "Use a smaller `radius`, or cx.EnKF if the sensors have no one place."
        size = len(counts) * max(int(most) + len(far), members**2)
        require_memory(size, np.dtype(float), "The local updates", cure)
        distance, near = tree.query(
            centres, range(1, most + 1), distance_upper_bound=REACH * radius
        )
        sensors = np.append(np.flatnonzero(is_local), 0)[near]
        # A sensor with no one place, such as of a total, counts everywhere.
        sensors = np.hstack([sensors, np.broadcast_to(far, (len(counts), len(far)))])
        distance = np.pad(distance / radius, ((0, 0), (0, len(far))))

        unplaced, back = np.flatnonzero(~is_placed), np.zeros(system.size, np.int32)
        back[entries.ravel()] = np.arange(entries.size)
        back[unplaced] = entries.size + np.arange(len(unplaced))
        distance = np.minimum(distance, 2).astype(system.mean.dtype)
        rank = np.asarray(len(box), distance.dtype)
        return Neighbours(
            entries, sensors.astype(np.int32), distance, unplaced, back, rank
        )


def _radius(tree: Any, points: np.ndarray, count: int, extent: np.ndarray) -> float:
    """One that holds about this many sensors."""
    if tree.n <= count:
        return float(extent.max()) / 2
    some = points[:: max(len(points) // 1000, 1)]
    return float(np.median(tree.query(some, [count])[0])) or float(extent.max()) / 100


def _sensor_places(
    system: System, points: np.ndarray, box: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the width of what each sensor depends on."""

    def known(leaf: Numbers) -> Numbers:
        return np.ones(leaf.shape, leaf.dtype) if is_traced(leaf) else leaf

    observe, times = jax.tree.map(known, (system.observe, system.times.knots))
    dtype, is_placed = system.mean.dtype, np.isfinite(points[:, :1])
    turns = np.where(is_placed, np.exp(2j * np.pi * np.nan_to_num(points) / box), 0)
    waves = np.hstack([is_placed, np.real(turns), np.imag(turns)]).T.astype(dtype)
    with eval_context():
        first, last = (
            np.asarray(_means_of(observe, t.astype(dtype), waves))
            for t in times[[1, -1]]
        )
    if not np.allclose(first, last, atol=1e-4):
        raise ValueError(
            "LocalEnKF needs sensors that stay in their places. Give each place a column, "
            "with NaN at the times when no sensor is there."
        )
    centre = first[: len(box)].T + 1j * first[len(box) :].T
    sharpness = np.clip(abs(centre), 1e-9, 1)
    width = (box / (2 * np.pi) * np.sqrt(-2 * np.log(sharpness))).max(axis=1)
    return np.angle(centre) / (2 * np.pi) * box, width


@jax.jit
def _means_of(observe: Flat, t: Array, waves: Array) -> Array:
    """Of each wave but the first, weighted by the squares of each sensor's derivatives.

    Random signs find them without the Jacobian, exactly for a sensor of one entry.
    """

    def products(key: Array) -> Array:
        x, signs = jax.random.uniform(key, (2, waves.shape[1]), waves.dtype)
        change = jax.linearize(lambda x: observe(t, x), (1 + x) / 2)[1]
        seen = jax.vmap(change)(waves * jnp.where(signs < 0.5, -1, 1)[None])
        return jnp.nan_to_num(seen * seen[:1])

    sums = jax.lax.map(products, jax.random.split(jax.random.key(0), 12)).sum(axis=0)
    return sums[1:] / jnp.where(sums[:1] > 0, sums[:1], 1)
