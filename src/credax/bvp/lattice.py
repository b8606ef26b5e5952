"""The shortest way over a coarse lattice round two points, by Bellman and Ford's method."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.tracing.program import Program

# Nodes along each axis, by the dimension. The ends lie at a quarter and three quarters.
NODES = {1: 5, 2: 49, 3: 17}
MOST_EDGES = 160


def lattice_way(metric: Program, start: Array, frame: Array) -> Array:
    """Its nodes. The first row of `frame` leads to the end, and the others sideways."""
    frame = frame[: max(NODES)]
    places, neighbours, steps, first, last = _lattice(len(frame))
    points = start[None] + places.astype(start.dtype) @ frame
    steps = steps.astype(start.dtype) @ frame
    matrices = jax.vmap(metric)(points)
    lengths = jnp.sqrt(jnp.einsum("si,nij,sj->ns", steps, matrices, steps))
    lengths += lengths[neighbours, np.arange(len(steps))[None]]
    is_edge = (lengths > 0) & (neighbours != np.arange(len(points))[:, None])
    lengths = jnp.where(is_edge, lengths, jnp.inf)

    def relax(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        totals = jnp.minimum(state[0], (state[0][neighbours] + lengths).min(axis=1))
        return totals, (totals < state[0]).any(), state[2] + 1

    totals = jnp.where(np.arange(len(points)) == last, 0, jnp.inf).astype(start.dtype)
    totals = jax.lax.while_loop(
        lambda state: state[1] & (state[2] < MOST_EDGES),
        relax,
        (totals, jnp.array(True), 0),
    )[0]
    best = jnp.argmin(totals[neighbours] + lengths, axis=1, keepdims=True)
    onward = (
        jnp.take_along_axis(jnp.asarray(neighbours), best, 1)[:, 0].at[last].set(last)
    )
    first = jnp.asarray(first, onward.dtype)
    return points[
        jax.lax.scan(lambda k, _: (onward[k], k), first, length=MOST_EDGES)[1]
    ]


@functools.cache
def _lattice(dimension: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
    """Places, each one's neighbours, the steps to those, and the two ends."""
    count, reach = NODES[dimension], 2 if dimension == 2 else 1
    shape, half = (count,) * dimension, count // 2
    moves = itertools.product(range(-reach, reach + 1), repeat=dimension)
    steps = np.array([move for move in moves if np.gcd.reduce(move) == 1])
    nodes = np.indices(shape).reshape(dimension, -1).T
    moved = nodes[:, None] + steps
    is_inside = ((moved >= 0) & (moved < count)).all(axis=-1, keepdims=True)
    moved = np.moveaxis(np.where(is_inside, moved, nodes[:, None]), -1, 0)
    origin = np.r_[half // 2, [half] * (dimension - 1)].astype(int)
    first = int(np.ravel_multi_index(tuple(origin), shape))
    last = first + half * count ** (dimension - 1)
    neighbours = np.asarray(np.ravel_multi_index(tuple(moved), shape))
    return (nodes - origin) / half, neighbours, steps / half, first, last
