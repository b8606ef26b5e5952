"""Steps and restarts, repeated for as long as a condition holds."""

import functools
from collections.abc import Callable

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.ode.cursor import Cursor, attempt, plan, take
from credax.ode.problem import Problem
from credax.ode.restart import restart
from credax.ode.result import Result
from credax.ode.stepper import Tree, choose

CHECKPOINTS = 32

Condition = Callable[[Cursor], Array]


def march(
    problem: Problem,
    direction: Problem | None,
    reverse: bool,
    cursor: Cursor,
    unfinished: Condition,
) -> Cursor:
    """`reverse` asks for a loop that can be differentiated in reverse."""

    def going(cursor: Cursor) -> Array:
        return unfinished(cursor) & (cursor.result == Result.success)

    if reverse:
        return _reversible(problem, direction, going, cursor)
    step = functools.partial(attempt, problem, direction)
    if problem.agenda is None:
        return jax.lax.while_loop(going, step, cursor)

    # Loops, since under `vmap` a branch would make every step pay for a restart.
    def segment(cursor: Cursor) -> Cursor:
        passing = functools.partial(restart, problem, direction)
        cursor = jax.lax.while_loop(
            lambda c: going(c) & c.must_restart, passing, cursor
        )
        return jax.lax.while_loop(lambda c: going(c) & ~c.must_restart, step, cursor)

    return jax.lax.while_loop(going, segment, cursor)


def _reversible(
    problem: Problem, direction: Problem | None, going: Condition, cursor: Cursor
) -> Cursor:
    """The same steps, in one loop that keeps checkpoints."""

    def gated(counts: Array, cursor: Cursor) -> tuple[Problem, Cursor]:
        """NaN in what is thrown away must not reach the gradient."""
        return choose(counts, (problem, cursor), stop_gradient((problem, cursor)))

    def take_step(cursor: Cursor) -> Cursor:
        trial = attempt(stop_gradient(problem), direction, stop_gradient(cursor))
        moves = going(cursor) & ~cursor.must_restart & (trial.t > cursor.t)
        inputs, before = gated(moves, cursor)
        step = plan(problem, stop_gradient(cursor))[0]
        state = take(step, cursor.segment, inputs, before.state)[0]
        return trial._replace(state=choose(moves, state, cursor.state), log=cursor.log)

    def pass_stop(cursor: Cursor) -> Cursor:
        problem, cursor = gated(
            jnp.logical_and(going(cursor), cursor.must_restart), cursor
        )
        return restart(problem, direction, cursor)

    def body(cursor: Cursor) -> Cursor:
        if problem.agenda is None:
            return take_step(cursor)
        return jax.lax.cond(cursor.must_restart, pass_stop, take_step, cursor)

    return checkpointed(going, body, cursor)


def checkpointed(
    going: Callable[[Tree], Array], body: Callable[[Tree], Tree], start: Tree
) -> Tree:
    """A `while_loop` that can be differentiated in reverse, and only so."""
    return eqxi.while_loop(
        going, body, start, kind="checkpointed", checkpoints=CHECKPOINTS
    )
