"""Reach a hard problem from an easy one, each solution the guess for the next."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.bvp.collocation import Interval
from credax.bvp.equations import Equations
from credax.bvp.guess import FEWEST
from credax.bvp.path import Path
from credax.bvp.search import Found, search
from credax.bvp.unknown import is_unknown
from credax.gauss.checks import is_list_of_numbers
from credax.ode.result import Result
from credax.ode.stepper import choose
from credax.ode.tolerance import Tolerance

MOST_RESTARTS = 4
FIRST_STRIDE, SHORTEST_STRIDE = 0.1, 1e-4
MOST_STAGES = 500
LARGEST_CHANGE, SURE_STRIDE = 0.25, 0.004
LOOSE = 1e-4  # the tolerance on the way


class Stage(NamedTuple):
    found: Found
    guess: Path
    share: Array  # of the way, to try next
    reached: Array  # below -1 until a stage is solved
    tries: Array
    is_running: Array


def continued(
    staged: Callable[[Array], Equations],
    end: int,
    tolerance: Tolerance,
    guess: Path,
    probe: Equations | None,
) -> tuple[Found, Array]:
    """The solution of `staged(end)`, and how far the way from `staged(0)` was followed.

    If the first cannot be solved from the guess, the way begins at -1, with its field
    weakened, which widens any thin layer.
    """
    zero = jnp.zeros_like(guess.direction)
    weakest = _weakest(staged(zero), guess)

    def step(last: Stage) -> Stage:
        share, is_fresh = last.share, last.reached < -1
        strength = weakest ** jnp.maximum(-share, 0)
        equations = dataclasses.replace(
            staged(jnp.maximum(share, 0)), strength=strength
        )
        rtol = jnp.where(
            share < end, jnp.maximum(tolerance.rtol, LOOSE), tolerance.rtol
        )
        restarts = jnp.where(is_fresh, MOST_RESTARTS, 0)
        found = search(
            equations, tolerance._replace(rtol=rtol), last.guess, probe, restarts
        )

        # A long stride may land on another branch, unless one iteration was enough.
        change = jnp.where(share > 0, _change(last.guess, found), 0) if end else zero
        is_sure = (share - last.reached <= SURE_STRIDE) | (
            found.iterations == found.meshes
        )
        is_solved = (found.result == Result.success) & (
            is_sure | (change <= LARGEST_CHANGE)
        )
        is_singular = found.result == Result.singular
        is_lost = is_singular | (found.result == Result.no_convergence)
        # A detailed guess is worth finer meshes before it is given up.
        is_retry = is_lost & is_fresh & (share == 0)
        is_retry &= ~found.is_cramped | (guess.mesh.count <= FEWEST)
        is_over = jnp.where(
            is_solved, share == end, (is_fresh | found.is_cramped) & ~is_retry
        )

        is_easy = (found.iterations <= 3 * found.meshes) & (change < LARGEST_CHANGE / 2)
        growth = jnp.where(is_solved, jnp.where(is_easy, 2, 1), 0.25)
        stride = jnp.where(is_fresh, FIRST_STRIDE, (share - last.reached) * growth)
        reached = jnp.where(is_solved, share, last.reached)
        following = jnp.minimum(reached + stride, jnp.where(reached < 0, 0, 1))
        following = jnp.where(is_solved & (share == 0), 1, following)

        is_stuck = (stride < SHORTEST_STRIDE) & (reached != share) | (
            last.tries >= MOST_STAGES
        )
        is_stalled = is_stuck & ~is_over | is_over & is_fresh & (share < 0)
        cause = Result.where(is_singular, Result.singular, Result.no_convergence)
        cause = Result.where(share > 0, Result.continuation_stalled, cause)
        found = found._replace(
            result=Result.where(is_stalled, cause, found.result),
            iterations=last.found.iterations + found.iterations,
            meshes=last.found.meshes + found.meshes,
        )
        return Stage(
            found,
            choose(is_solved, found.path, last.guess),
            jnp.where(is_retry, -1, following),
            reached,
            last.tries + 1,
            ~is_over & ~is_stalled,
        )

    first = Stage(
        Found.of(guess), guess, zero, zero - 2, jnp.zeros((), np.int32), jnp.array(True)
    )
    last = jax.lax.while_loop(lambda last: last.is_running, step, first)
    return last.found, jnp.maximum(last.reached, 0)


def _change(old: Path, found: Found) -> Array:
    """How far the solution has moved, as a share of its size."""
    new = found.path

    def add(total: Array, interval: Interval) -> tuple[Array, None]:
        middle = np.full(1, 0.5)
        gap = new.within(interval, middle) - old(interval.elapsed(middle))
        return total + jnp.mean(abs(gap[0]) / found.scale), None

    total = new.mesh.sweep(add, jnp.zeros_like(new.direction), new.intervals)[0]
    return total / new.mesh.count.astype(total.dtype)


def _weakest(equations: Equations, guess: Path) -> Array:
    """Factors on the field at which it does almost nothing."""
    first, last = guess.ends
    state = first + last + np.sqrt(2 + np.arange(len(first))).astype(first.dtype)
    # Equations that only name a derivative, as y' = v does, keep their strength.
    rates = equations.field(equations.system.span / 3, state)
    is_name = (rates[:, None] == state[None, :]).any(axis=1)
    return jnp.where(is_name, 1, jnp.finfo(first.dtype).eps ** 0.375).astype(
        first.dtype
    )


def between(easy: PyTree, args: PyTree, share: Array) -> PyTree:
    """Numbers of one sign move by ratios, since they often span decades."""

    def blend(start: Any, end: Any) -> Any:
        if start is None or is_unknown(end):
            return end
        start, end = jnp.asarray(start, share.dtype), jnp.asarray(end, share.dtype)
        start = jnp.broadcast_to(start, end.shape)
        is_alike = jnp.sign(start) * jnp.sign(end) > 0
        ratio = jnp.where(is_alike, end, 1) / jnp.where(is_alike, start, 1)
        moved = jnp.where(is_alike, start * ratio**share, start + share * (end - start))
        return jnp.where(share < 1, moved, end)

    is_leaf = lambda x: x is None or is_unknown(x) or is_list_of_numbers(x)  # noqa: E731
    try:
        return jax.tree.map(blend, easy, args, is_leaf=is_leaf)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "`continuation` must be in the form of `args`, with None for each part that "
            f"stays or is no number: {error}"
        ) from None
