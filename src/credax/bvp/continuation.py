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
    reached: Array  # negative until a stage is solved
    tries: Array
    is_running: Array


def continued(
    staged: Callable[[Array], Equations],
    tolerance: Tolerance,
    guess: Path,
    probe: Equations | None,
    is_fallback: bool,
) -> tuple[Found, Array]:
    """The solution, and the share of the way reached. `staged` gives each share's problem.

    A fallback first tries the end of the way, and needs no more if that works.
    """

    def step(last: Stage) -> Stage:
        share, is_fresh = last.share, last.reached < 0
        rtol = jnp.where(share < 1, jnp.maximum(tolerance.rtol, LOOSE), tolerance.rtol)
        restarts = jnp.where(is_fresh, MOST_RESTARTS, 0)
        found = search(
            staged(share), tolerance._replace(rtol=rtol), last.guess, probe, restarts
        )
        is_solved = found.result == Result.success
        change = jnp.zeros_like(share)
        if not is_fallback:
            # A long stride may land on another branch, unless one iteration was enough.
            change = jnp.where(is_fresh, 0, _change(last.guess, found))
            is_sure = (share - last.reached <= SURE_STRIDE) | (
                found.iterations == found.meshes
            )
            is_solved &= is_sure | (change <= LARGEST_CHANGE)
        is_singular = found.result == Result.singular
        is_retry = is_fresh & (share == 1)
        is_retry &= is_singular | (found.result == Result.no_convergence)
        # A detailed guess is worth finer meshes before it is given up.
        is_retry &= ~found.is_cramped | (guess.mesh.count <= FEWEST)
        is_last = is_fresh | found.is_cramped
        is_over = jnp.where(is_solved, share == 1, is_last & ~is_retry)

        is_easy = found.iterations <= 3 * found.meshes
        growth = jnp.where(
            is_solved, jnp.where(is_easy & (change < LARGEST_CHANGE / 2), 2, 1), 0.25
        )
        stride = jnp.where(
            is_fresh,
            FIRST_STRIDE if is_fallback else 1.0,
            (share - last.reached) * growth,
        )
        reached = jnp.where(is_solved, share, last.reached)
        is_stuck = (stride < SHORTEST_STRIDE) | (last.tries >= MOST_STAGES)
        is_stalled = is_stuck & ~is_over
        stalled = Result.continuation_stalled
        if is_fallback:
            is_stalled |= is_over & is_fresh & (share < 1)
            stalled = Result.where(is_singular, Result.singular, Result.no_convergence)
        found = found._replace(
            result=Result.where(is_stalled, stalled, found.result),
            iterations=last.found.iterations + found.iterations,
            meshes=last.found.meshes + found.meshes,
        )
        return Stage(
            found,
            choose(is_solved, found.path, last.guess),
            jnp.where(is_retry, 0, jnp.minimum(reached + stride, 1)),
            reached,
            last.tries + 1,
            ~is_over & ~is_stalled,
        )

    one, zero = jnp.ones_like(guess.direction), jnp.zeros((), np.int32)
    first = Stage(
        Found.of(guess), guess, is_fallback * one, -one, zero, jnp.array(True)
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


def weakened(equations: Equations, guess: Path) -> Callable[[Array], Equations]:
    """The way from a field that does almost nothing. It widens any thin layer."""
    first, last = guess.ends
    state = first + last + np.sqrt(2 + np.arange(len(first))).astype(first.dtype)
    # Equations that only name a derivative, as y' = v does, keep their strength.
    rates = equations.field(equations.system.span / 3, state)
    is_name = (rates[:, None] == state[None, :]).any(axis=1)
    weakest = jnp.where(is_name, 1, jnp.finfo(first.dtype).eps ** 0.375).astype(
        first.dtype
    )
    return lambda share: dataclasses.replace(equations, strength=weakest ** (1 - share))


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
