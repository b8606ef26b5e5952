"""A rough shortest path. Many geodesics may join two points, and this chooses one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.bvp.algebra import inverse, times
from credax.tracing.program import Program

SEGMENTS = 48
MOST_ITERATIONS = 100
BENDS = (0.15, 0.5)  # as shares of the distance
MOST_DIRECTIONS = 4


@jax.jit
def rough_path(
    metric: Program, start: Array, end: Array, guess: Array | None
) -> tuple[Array, Array, Array]:
    """Positions, velocities and length of the polygon with the least energy found."""
    metric, start, end, guess = jax.lax.stop_gradient((metric, start, end, guess))
    paths, energies = jax.lax.map(
        lambda path: _descended(metric, path), _candidates(start, end, guess)
    )
    best = paths[jnp.argmin(energies)]
    return best, jnp.gradient(best, axis=0) * SEGMENTS, jnp.sqrt(energies.min())  # pyright: ignore[reportReturnType, reportOperatorIssue]


def _candidates(start: Array, end: Array, guess: Array | None) -> Array:
    """The straight line, and arcs to each side of it."""
    share = np.linspace(0, 1, SEGMENTS + 1, dtype=start.dtype)[:, None]
    line = start[None] + share * (end - start)[None]
    basis = jnp.linalg.qr((end - start)[:, None], mode="complete")[0]
    sides = jnp.linalg.norm(end - start) * basis.T[1 : 1 + MOST_DIRECTIONS]
    arcs = (4 * share * (1 - share))[None] * sides[:, None]
    paths = [line[None], *(line[None] + x * arcs for b in BENDS for x in (b, -b))]
    if guess is not None:
        whole = jnp.concatenate([start[None], guess, end[None]])
        along = jnp.pad(
            jnp.linalg.norm(jnp.diff(whole, axis=0), axis=1).cumsum(), (1, 0)
        )
        even = jax.vmap(lambda x: jnp.interp(share[:, 0] * along[-1], along, x), 1, 1)
        paths.append(even(whole)[None])
    return jnp.concatenate(paths)


def _energy(metric: Program, path: Array) -> tuple[Array, Array]:
    """By Simpson's rule, and each segment's mean metric. Infinite where it is no metric."""
    steps = jnp.diff(path, axis=0)
    at_nodes, between = jax.vmap(metric)(path), jax.vmap(metric)(path[:-1] + steps / 2)
    matrices = (at_nodes[:-1] + 4 * between + at_nodes[1:]) / 6
    squares = jnp.sum(steps * jax.vmap(times)(matrices, steps), axis=1)
    is_metric = jnp.isfinite(jnp.linalg.cholesky(jax.lax.stop_gradient(matrices))).all()
    return jnp.where(is_metric, SEGMENTS * squares.sum(), jnp.inf), matrices


def _descended(metric: Program, path: Array) -> tuple[Array, Array]:
    """Gradient descent, in the geometry that the metric along the path gives."""

    def step(last: tuple) -> tuple:
        path, energy, _, size, count = last
        slope, matrices = jax.grad(_energy, 1, has_aux=True)(metric, path)
        # Each segment stretches under the pull of all that follows it, and the ends stay.
        pulls = jnp.cumsum(slope[:0:-1], axis=0)[::-1] / (2 * SEGMENTS)
        give = jax.vmap(inverse)(matrices)
        stretches = jax.vmap(times)(give, pulls)
        held = times(inverse(give.sum(axis=0)), stretches.sum(axis=0))
        stretches -= jax.vmap(times, (0, None))(give, held)
        move = jnp.pad(jnp.cumsum(stretches, axis=0)[:-1], ((1, 1), (0, 0)))
        moved = path - size * move
        lower = _energy(metric, moved)[0]
        is_lower = lower < energy
        promise = jnp.sum(slope * move) / energy
        return (
            jnp.where(is_lower, moved, path),
            jnp.where(is_lower, lower, energy),
            promise,
            jnp.where(is_lower, jnp.minimum(1.5 * size, 1), size / 3),
            count + 1,
        )

    def is_running(last: tuple) -> Array:
        return (last[2] > 1e-5) & (last[3] > 1e-4) & (last[4] < MOST_ITERATIONS)

    one = jnp.ones((), path.dtype)
    first = path, _energy(metric, path)[0], one, one / 2, 0
    return jax.lax.while_loop(is_running, step, first)[:2]
