"""The time loop: march to each save time, and read the solution there."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.ode.cursor import Cursor, start
from credax.ode.march import CHECKPOINTS, march
from credax.ode.problem import Problem
from credax.ode.result import Result
from credax.ode.segment import Log
from credax.ode.stepper import Reading
from credax.ode.stops import slack
from credax.tracing.derivatives import Pass


class Ending(NamedTuple):
    result: Result
    reached: Array  # in elapsed time
    counts: Any
    log: Log | None


class Kept(NamedTuple):
    """An accepted step. Stacked, the last one repeats to fill the rows."""

    t: Array
    size: Array
    steps: Array
    state: Any
    until: Array  # the last time that it gives the solution for


def integrate(inputs: tuple[Problem, Array], how: Pass) -> tuple[Reading, Ending]:
    """The solution at sorted times that end at the problem's own end."""
    problem, ts = inputs
    direction = probe_direction(problem, how)

    def save(cursor: Cursor, t: Array) -> tuple[Cursor, Reading]:
        target = stop_gradient(problem.system.elapsed(t))
        cursor = march(
            problem,
            direction,
            how.reverse,
            cursor,
            lambda c: _until(problem, c) < target,
        )
        state, reading = _read(problem, _kept(problem, cursor), t)
        return cursor._replace(state=state), reading

    first = start(problem, direction, stop_gradient(ts))
    last, readings = jax.lax.scan(thrifty(save, problem, how, len(ts)), first, ts)
    ending = Ending(last.result, last.reached, last.counts, last.log)
    return problem.stepper.finish(last.state, readings), ending


def keep_steps(
    rows: int, inputs: tuple[Problem, Array], how: Pass
) -> tuple[Kept, Ending]:
    problem, ts = inputs
    direction, span = probe_direction(problem, how), stop_gradient(problem.system.span)

    def keep(old: Cursor, _: None) -> tuple[Cursor, Kept]:
        def unmoved(new: Cursor) -> Array:
            same = (new.t == old.t) & (new.counts.restarts == old.counts.restarts)
            return same & (_until(problem, new) < span)

        return march(problem, direction, how.reverse, old, unmoved), _kept(problem, old)

    first = start(problem, direction, stop_gradient(ts))
    last, kept = jax.lax.scan(thrifty(keep, problem, how, rows), first, length=rows)
    full = (kept.until[-1] < span) & (last.result == Result.success)
    result = Result.where(full, Result.max_steps_reached, last.result)
    return kept, Ending(
        result, jnp.minimum(kept.t[-1], last.reached), last.counts, last.log
    )


def read_kept(problem: Problem, kept: Kept, ts: Array) -> Reading:
    """The solution at any times, in any order."""
    ends = jax.lax.cummax(kept.until)

    def read(t: Array) -> Reading:
        row = jnp.searchsorted(ends, problem.system.elapsed(t))
        return _read(problem, jax.tree.map(lambda rows: rows[row], kept), t)[1]

    return jax.vmap(read)(ts)


def thrifty(body: Callable, problem: Problem, how: Pass, length: int) -> Callable:
    """A reverse pass repeats each stretch, if keeping its checkpoints would take too much."""
    state = problem.stepper.method.working_size(len(problem.y0), problem.y0.dtype)
    is_large = length * CHECKPOINTS * state > 2**20
    return jax.checkpoint(body) if how.reverse and is_large else body


def _until(problem: Problem, cursor: Cursor) -> Array:
    """At a jump, and within rounding of it, the solution is the one after the jump."""
    if cursor.segment is None:
        return cursor.t
    before = cursor.reached - slack(problem.system, cursor.reached)
    return jnp.where(cursor.must_restart, jnp.nextafter(before, -jnp.inf), cursor.t)


def _kept(problem: Problem, cursor: Cursor) -> Kept:
    steps = cursor.counts.steps
    return Kept(cursor.t, cursor.size, steps, cursor.state, _until(problem, cursor))


def _read(problem: Problem, step: Kept, t: Array) -> tuple[Any, Reading]:
    fraction = 1 + (problem.system.elapsed(t) - step.t) / step.size
    # Past a failure there is nothing to read, and the rest must stay finite.
    state, reading = problem.stepper.read(
        step.state, jnp.where(fraction <= 1, fraction, 1)
    )
    mean, change, t = stop_gradient((reading.mean, reading.change, t))
    # Rounding of the value, and of the time asked for. In float64 no twin follows the
    # rounding of the field's constants, so a random walk stands in for it.
    walk = (
        jnp.sqrt(2 * step.steps.astype(t.dtype) + 1) if t.dtype.itemsize == 8 else 0.5
    )
    rounding = jnp.finfo(t.dtype).eps * (
        walk * abs(mean) + abs(change * t) / step.size / 4
    )
    # Sums below the smallest normal number are lost altogether.
    rounding += jnp.finfo(t.dtype).tiny * step.steps.astype(t.dtype)
    return state, reading._replace(rounding=jnp.where(step.t > 0, rounding, 0))


def probe_direction(problem: Problem, how: Pass) -> Problem | None:
    """The probe's, where there is a step size to control and a forward derivative."""
    wanted = problem.dt is None and problem.system.is_differentiable
    return how.direction[0] if wanted and how.direction is not None else None
