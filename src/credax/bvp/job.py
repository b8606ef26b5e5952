"""A boundary value solve as the user posed it, with its derivatives."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import PyTree

from credax.bvp.bars import correlation_root, error_std
from credax.bvp.continuation import continued
from credax.bvp.equations import Equations
from credax.bvp.guess import Table
from credax.bvp.path import Mesh, Path, Values
from credax.bvp.pins import moving_nodes
from credax.bvp.search import Found, search
from credax.bvp.smoother import linearise
from credax.ode.job import Answer
from credax.ode.layout import Layout
from credax.ode.loop import Ending
from credax.ode.problem import faults
from credax.ode.result import Result
from credax.ode.stepper import choose
from credax.ode.system import System
from credax.ode.tolerance import Tolerance
from credax.tracing.derivatives import Pass, differentiable
from credax.tracing.kernel import in_one_kernel
from credax.tracing.program import Program
from credax.tracing.pytree import pytree, static


class Reading(NamedTuple):
    mean: Array
    spread: Array  # the standard deviation, or the root of the correlations
    result: Result
    counts: dict[str, Array]


@pytree
class BoundaryJob:
    equations: Equations
    tolerance: Tolerance
    guess: Table
    staged: Program | None  # the equations at each share of a continuation
    layout: Layout  # of the state and the list of unknown parameters
    # The intervals that arrays have room for. Most solves fit the first, which is quick.
    rooms: tuple[int, ...] = static()
    kept: tuple[Found, dict[str, Array]] | None = None

    @property
    def system(self) -> System:
        return self.equations.system

    def answer(self, ts: Array, in_order: bool) -> Answer:
        reading = self._read(ts, False)
        is_known = reading.result == Result.success
        elapsed = self.system.elapsed(ts)
        is_inside = is_known & (elapsed >= 0) & (elapsed <= self.system.span)
        rows = reading.mean, reading.spread
        mean, std = (
            self.layout.unflatten(jnp.where(is_inside[:, None], x, jnp.nan))
            for x in rows
        )
        std = jax.tree.map(jnp.abs, std)
        unknowns = jax.tree.map(lambda x: x[0], (mean[1], std[1]))
        nowhere = jnp.full((), jnp.nan, ts.dtype)
        ending = Ending(reading.result, nowhere, reading.counts, None)
        return Answer(mean[0], {"solver": std[0]}, ending, None, None, unknowns)

    def white_paths(self, ts: Array, key: Array, count: int) -> PyTree:
        """Errors scaled to unit variance, as states: samples first, then time."""
        roots = self._roots(ts)
        draws = len(jax.tree.leaves(roots)[0])
        noise = jax.random.normal(key, (count, draws), ts.dtype)
        return jax.tree.map(lambda root: jnp.tensordot(noise, root, 1), roots)

    def correlations(self, ts: Array) -> Array:
        leaves = jax.tree.leaves(self._roots(ts))
        root = jnp.concatenate(
            [x.reshape(len(x), len(ts), -1) for x in leaves], axis=-1
        )
        return jnp.einsum("dti,dtj->tij", root, root.conj())

    def with_inputs_of(self, other: "BoundaryJob") -> "BoundaryJob":
        return dataclasses.replace(self, equations=other.equations, staged=other.staged)

    def laws(self, t: Array, y: Array) -> PyTree:
        return self.system.field(t, y), self.equations.conditions(y, 2 * y)

    def _first_mesh(self) -> Mesh:
        return self.guess.first_mesh(self.equations, self.rooms[-1] // 2)

    def _roots(self, ts: Array) -> PyTree:
        root = jnp.moveaxis(stop_gradient(self)._read(ts, True).spread, -1, 0)
        return jax.tree.map(
            lambda x: x / 2**0.5 if jnp.iscomplexobj(x) else x,
            self.layout.unflatten(root)[0],
        )

    def with_kept(self) -> "BoundaryJob":
        """Solved in its last room, so that reading it need not solve again."""
        inputs = self, self._first_mesh(), None, jnp.array(True)
        kept = in_one_kernel(lambda inputs: _find(self.rooms[-1], *inputs), inputs)
        return dataclasses.replace(self, kept=kept, rooms=self.rooms[-1:])

    def _read(self, ts: Array, correlates: bool) -> Reading:
        fixed = stop_gradient(self)
        inputs = self.equations, ts, fixed, fixed._first_mesh()
        return differentiable(functools.partial(_reading, correlates), inputs, few=8)


def _reading(correlates: bool, inputs: tuple, how: Pass) -> Reading:
    rooms = inputs[2].rooms
    # In one kernel with a large room, the small one takes twice as long.
    is_apart = len(rooms) > 1 and how.direction is None

    def in_turn(inputs: tuple) -> Reading:
        def within(room: int, is_wanted: Array) -> Reading:
            read = functools.partial(_within, correlates, room, how)
            both = inputs, is_wanted
            return in_one_kernel(read, both) if is_apart else read(both)

        reading = within(rooms[0], jnp.array(True))
        for room in rooms[1:]:
            is_cramped = reading.counts["is_cramped"]
            again = functools.partial(within, room, is_cramped)
            reading = jax.lax.cond(is_cramped, again, lambda last=reading: last)
        return reading

    return (_one_by_one(in_turn) if is_apart else in_turn)(inputs)


def _within(correlates: bool, room: int, how: Pass, inputs: tuple) -> Reading:
    (equations, ts, job, first), is_wanted = inputs
    fixed = stop_gradient((job, first, how.direction and how.direction[0]))
    find = _one_by_one(functools.partial(_find, room))
    found, counts = job.kept or find(*fixed, is_wanted)
    elapsed = equations.system.elapsed(ts)
    mean = _implicit(equations, found, how.reverse)(elapsed)
    if correlates:
        spread = correlation_root(job.equations, found, elapsed)
    else:
        spread = error_std(found, *stop_gradient((elapsed, mean)), job.system.t0)
    return Reading(mean, spread, found.result, counts)


def _one_by_one(function: Callable[..., Any]) -> Callable[..., Any]:
    """In lock-step, each member of a batch would pay for the largest mesh."""
    # Under `jit`, its constants are not inputs, which a batched `cond` would batch.
    return jax.custom_batching.sequential_vmap(jax.jit(function))


def _find(
    room: int,
    job: BoundaryJob,
    first: Mesh,
    direction: Equations | None,
    is_wanted: Array,
) -> tuple[Found, dict[str, Array]]:
    equations, tolerance = job.equations, job.tolerance
    probe = direction and jax.tree.map(_tangent, equations, direction)
    fault = Result.where(job.system.span > 0, Result.success, Result.no_span)
    for result, is_found in faults(jnp, job.guess.ts, tolerance, None):
        fault = Result.where(is_found, result, fault)
    is_posed = fault == Result.success
    count = jnp.where(is_wanted & is_posed, first.count, 0).astype(np.int32)
    guess = job.guess.path(equations, first.nodes, count, room)
    if job.staged is None:
        probe = probe and dataclasses.replace(
            probe, strength=jnp.zeros(equations.size, first.nodes.dtype)
        )
        found, share = continued(lambda _: equations, 0, tolerance, guess, probe)
    else:
        found, share = continued(job.staged, 1, tolerance, guess, None)
        if probe is not None:
            again = search(equations, tolerance, found.path, probe, 0)
            found = choose(found.result == Result.success, again, found)
    found = found._replace(result=Result.where(is_posed, found.result, fault))
    counts = {"steps": found.path.mesh.count, "meshes": found.meshes}
    counts |= {"iterations": found.iterations, "is_cramped": found.is_cramped}
    return found, counts if job.staged is None else counts | {"continued": share}


def _implicit(equations: Equations, found: Found, is_reversible: bool) -> Path:
    """The path, with the derivatives that keep it a solution."""
    path = found.path
    nodes = moving_nodes(equations.system, path.mesh)
    mesh = dataclasses.replace(path.mesh, nodes=nodes, is_reversible=is_reversible)
    path = dataclasses.replace(path, mesh=mesh)
    return path.with_values(_root(equations, path, found.scale))


@jax.custom_jvp
def _root(equations: Equations, path: Path, scale: Array) -> Values:
    return path.values


@_root.defjvp
def _root_jvp(primals: tuple, tangents: tuple) -> tuple[Values, Values]:
    equations, path, scale = primals
    values = _root(*primals)

    def residual(equations: Equations, path: Path) -> Any:
        return equations.residual(path.with_values(values))

    pushed = jax.jvp(residual, primals[:2], tangents[:2])[1]
    return values, linearise(equations, path.with_values(values), scale).solve(pushed)


def _tangent(leaf: Array, change: Array | None) -> Any:
    if not jnp.issubdtype(jnp.result_type(leaf), jnp.inexact):
        return np.zeros(jnp.shape(leaf), jax.dtypes.float0)
    return jnp.zeros_like(leaf) if change is None else change
