"""A rough shortest path. Many geodesics may join two points, and this chooses one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.bvp.algebra import inverse, times
from credax.bvp.lattice import lattice_way
from credax.ode.stepper import choose
from credax.tracing.program import Program

SEGMENTS, FINE_SEGMENTS = 64, 1024
MOST_ITERATIONS = 80
BENDS = (0.3,)  # as shares of the distance
MOST_DIRECTIONS = 4


@jax.jit
def rough_path(
    metric: Program, start: Array, end: Array, guess: Array | None
) -> tuple[Array, Array, Array]:
    """Positions, velocities and length of the polygon with the least energy found."""
    metric, start, end, guess = jax.lax.stop_gradient((metric, start, end, guess))
    paths, energies = jax.lax.map(
        lambda path: _descended(metric, path), _candidates(metric, start, end, guess)
    )
    best, energy = _descended(
        metric,
        _spaced(
            paths[jnp.argmin(energies)], jnp.ones(SEGMENTS, start.dtype), FINE_SEGMENTS
        ),
    )
    return best, jnp.gradient(best, axis=0) * FINE_SEGMENTS, jnp.sqrt(energy)  # pyright: ignore[reportReturnType, reportOperatorIssue]


def _candidates(
    metric: Program, start: Array, end: Array, guess: Array | None
) -> Array:
    """The straight line, arcs to each side of it, the best way on a lattice, and `guess`."""
    share = np.linspace(0, 1, SEGMENTS + 1, dtype=start.dtype)[:, None]
    line = start[None] + share * (end - start)[None]
    basis = jnp.linalg.qr((end - start)[:, None], mode="complete")[0]
    sides = jnp.linalg.norm(end - start) * basis.T[1 : 1 + MOST_DIRECTIONS]
    arcs = (4 * share * (1 - share))[None] * sides[:, None]

    def evened(way: Array) -> Array:
        whole = jnp.concatenate([start[None], way, end[None]])
        return _spaced(
            whole, jnp.linalg.norm(jnp.diff(whole, axis=0), axis=1), SEGMENTS
        )[None]

    way = lattice_way(metric, start, jnp.concatenate([(end - start)[None], sides]))
    paths = [line[None], *(line[None] + x * arcs for b in BENDS for x in (b, -b))]
    return jnp.concatenate(paths + [evened(x) for x in (way, guess) if x is not None])


def _spaced(path: Array, lengths: Array, count: int) -> Array:
    """Evenly along the path, whose segments have these lengths."""
    along = jnp.pad(lengths.cumsum(), (1, 0))
    wanted = along[-1] * np.linspace(0, 1, count + 1, dtype=path.dtype)
    spaced = jax.vmap(lambda x: jnp.interp(wanted, along, x), 1, 1)(path)
    return spaced.at[-1].set(path[-1])


def _square(metric: Program, ends: Array) -> tuple[Array, Array]:
    """A segment's squared length by Simpson's rule, and its mean metric."""
    first, middle, last = jax.vmap(metric)(
        jnp.stack([ends[0], ends.mean(axis=0), ends[1]])
    )
    matrix, step = (first + 4 * middle + last) / 6, ends[1] - ends[0]
    return jnp.sum(step * times(matrix, step)), matrix


def _segments(path: Array) -> Array:
    return jnp.stack([path[:-1], path[1:]], axis=1)


def _descended(metric: Program, path: Array) -> tuple[Array, Array]:
    """The nearest polygon of least energy, by Newton's method with Marquardt's damping."""
    square = functools.partial(_square, metric)

    def energy(path: Array) -> Array:
        squares, matrices = jax.vmap(square)(_segments(path))
        is_metric = jnp.isfinite(jnp.linalg.cholesky(matrices)).all()
        return jnp.where(is_metric, len(squares) * squares.sum(), jnp.inf)

    def local(ends: Array, damping: Array) -> tuple[Array, Array]:
        def sloped(ends: Array) -> tuple[Array, tuple[Array, Array]]:
            slope, matrix = jax.grad(square, has_aux=True)(ends)
            return slope, (slope, matrix)

        bend, (slope, matrix) = jax.jacfwd(sloped, has_aux=True)(ends)
        spring = (2 * jnp.eye(2, dtype=ends.dtype) - 1)[:, None, :, None] * matrix[
            None, :, None
        ]
        return slope, bend + damping * spring

    def step(last: tuple) -> tuple:
        path, least, damping, _, count = last
        slopes, bends = jax.vmap(local, (0, None))(_segments(path), damping)
        moved = path - _solved(slopes, bends)
        gain = 1 - (lower := energy(moved)) / least
        is_done = (
            (abs(gain) < 1e-7) & (damping < 1) | ~(damping < 1e6) | ~(least < jnp.inf)
        )
        path, least = choose(gain > 0, (moved, lower), (path, least))
        return path, least, damping * jnp.where(gain > 0, 0.3, 6), is_done, count + 1

    path = _spaced(path, jnp.sqrt(jax.vmap(square)(_segments(path))[0]), len(path) - 1)
    first = path, energy(path), jnp.ones((), path.dtype), jnp.array(False), 0
    return jax.lax.while_loop(lambda x: ~x[3] & (x[4] < MOST_ITERATIONS), step, first)[
        :2
    ]


def _solved(slopes: Array, bends: Array) -> Array:
    """Newton's step for all nodes but the ends, from each segment's derivatives."""

    def eliminate(
        last: tuple[Array, Array], row: tuple[Array, ...]
    ) -> tuple[tuple, tuple]:
        below, diagonal, above, slope = row
        inverted = inverse(diagonal - times(below, last[0]))
        found = times(inverted, above), times(inverted, slope - times(below, last[1]))
        return found, found

    def substitute(following: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        move = row[1] - times(row[0], following)
        return move, move

    before, after = bends[:-1, 1], bends[1:, 0]
    diagonals, totals = before[:, :, 1] + after[:, :, 0], slopes[:-1, 1] + slopes[1:, 0]
    blank = jnp.zeros_like(diagonals[0]), jnp.zeros_like(totals[0])
    rows = jax.lax.scan(
        eliminate, blank, (before[:, :, 0], diagonals, after[:, :, 1], totals)
    )[1]
    return jnp.pad(
        jax.lax.scan(substitute, blank[1], rows, reverse=True)[1], ((1, 1), (0, 0))
    )
