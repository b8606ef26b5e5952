"""The user's guess, as a table of states and as a first path."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.bvp.equations import Equations
from credax.bvp.path import Mesh, Path, path_through
from credax.gauss.checks import Numbers, is_traced
from credax.ode.inputs import as_state, written_in_jax
from credax.ode.layout import Layout
from credax.ode.solution import Solution

FEWEST = 6  # intervals in the first mesh
FUNCTION_SAMPLES = 2049


class Table(NamedTuple):
    ts: Numbers
    states: Numbers  # a row for each time, or one for all

    def first_mesh(self, equations: Equations, most: int) -> Mesh:
        """Closer where the times are and where the guess changes, and fit for its swings."""
        elapsed = equations.system.elapsed(self.ts)
        steps = jnp.diff(elapsed)
        weights, count = [steps, jnp.ones_like(steps)], FEWEST
        room = min(
            most, FEWEST if len(self.states) == 1 else max(len(steps) // 2, FEWEST)
        )
        if len(self.states) > 1:
            changes = abs(jnp.diff(self.states, axis=0))
            weights += [jax.vmap(_shares, 1)(changes).sum(axis=0)]
            swings = jnp.nanmax(
                changes.sum(axis=0) / jnp.ptp(self.states, axis=0), initial=0
            )
            count = jnp.ceil(2 * FEWEST + 2 * swings)
        count = jnp.minimum(count, room).astype(np.int32)
        measure = sum(_shares(jnp.where(steps > 0, x, 0)) for x in weights)
        measure = jnp.pad(jnp.cumsum(measure), (1, 0))
        index = jnp.arange(room + 1)
        nodes = jnp.interp(
            index.astype(measure.dtype) * measure[-1] / count, measure, elapsed
        )
        nodes = jnp.where(index == 0, 0, jnp.where(index < count, nodes, elapsed[-1]))
        return Mesh(nodes, count, False)

    def path(self, equations: Equations, nodes: Array, count: Array, room: int) -> Path:
        system = equations.system
        known = Mesh(system.elapsed(self.ts), jnp.int32(len(self.ts) - 1), False)

        def curve(elapsed: Array) -> Array:
            if len(self.states) == 1:
                return jnp.tile(self.states, (len(elapsed), 1))
            k, share = jax.vmap(known.locate)(elapsed)
            return self.states[k] + share[:, None] * (
                self.states[k + 1] - self.states[k]
            )

        nodes = nodes[: room + 1]
        padded = jnp.pad(nodes, (0, room + 1 - len(nodes)), constant_values=system.span)
        mesh = Mesh(padded, count, False)
        return path_through(
            curve, mesh, system.direction, equations.order, equations.size
        )


def readings(guess: Any, ts: Numbers) -> Iterator[tuple[PyTree, Table]]:
    """The states that `guess` may stand for, and its tables. The likeliest comes first."""
    if isinstance(guess, Solution):
        xp = jnp if is_traced((guess.ts, ts)) else np
        shares = (guess.ts - guess.ts[0]) / (guess.ts[-1] - guess.ts[0])
        ts, guess = ts[0] + xp.asarray(shares) * (ts[-1] - ts[0]), guess.mean
    elif callable(guess):
        ts = jnp.linspace(ts[0], ts[-1], FUNCTION_SAMPLES)
        with written_in_jax("guess"):
            guess = jax.vmap(lambda t: _arrays(guess(t)))(ts)
    whole, count = as_state(guess, "guess")[0], len(ts)

    def is_timed(leaf: Numbers) -> bool:
        return leaf.shape[:1] == (count,)

    shapes = [leaf.shape for leaf in jax.tree.leaves(whole)]
    if count > 4 and any(len(x) == 2 and x[1] == count != x[0] for x in shapes):
        raise ValueError(
            f"`guess` has shape {jax.tree.map(np.shape, whole)}, but must have time as the "
            "first axis. Transpose it. If it is one state, give `lambda t: state`."
        )
    if any(map(is_timed, jax.tree.leaves(whole))):
        xp = jnp if is_traced(whole) else np
        state = jax.tree.map(lambda x: x[0] if is_timed(x) else x, whole)
        rows = jax.tree.map(
            lambda x, y: xp.broadcast_to(x, (count, *y.shape)), whole, state
        )
        yield state, Table(ts, Layout.of(state).flatten(rows, count))
    yield whole, Table(ts, Layout.of(whole).flatten(whole)[None])


def _arrays(state: PyTree) -> PyTree:
    return as_state(state, "guess")[0]


def _shares(weights: Array) -> Array:
    total = weights.sum()
    return weights / jnp.where(total > 0, total, 1)
