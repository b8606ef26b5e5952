"""Accuracy on request: tighten the tolerances until the error bars are small enough."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from credax.ode.loop import Ending
from credax.ode.result import Result, is_failure
from credax.ode.tolerance import Tolerance

# The true error rarely exceeds this many standard deviations.
MARGIN = 2
# The error is only roughly proportional to the tolerance, and a miss costs a whole
# solve, while aiming this low costs a quarter more steps.
AIM = 0.25
LOOSEST = 1e-3
# The steps' errors stay far below their tolerance, so the first solve may be this lax.
LAXITY = 10


class Request(NamedTuple):
    """The error allowed is `absolute`, plus `relative` times the component's peak."""

    absolute: Array
    relative: Array

    def first_tolerance(self, y0: Array) -> Tolerance:
        # Where a component starts at zero, only a solve can tell its size.
        unknown = jnp.where(self.absolute > 0, jnp.inf, 0)
        shares = jnp.where(y0 == 0, unknown, self.absolute / abs(y0)) + self.relative
        rtol = jnp.fmax(jnp.minimum(LAXITY * shares.min(), LOOSEST), _tightest(y0))
        return Tolerance(rtol, LAXITY * self.absolute / 1000)

    def excess(self, mean: Array, std: Array) -> Array:
        """The largest likely error, in units of what is allowed. NaN is left out."""
        peak = jnp.where(jnp.isnan(mean), 0, abs(mean)).max(axis=0)
        allowed = (self.absolute + self.relative * peak)[None]
        return jnp.where(std > 0, MARGIN * std / allowed, 0).max()


class Search(NamedTuple):
    tolerance: Tolerance  # of the last solve
    solves: Array
    attempts: Array  # of steps, in all of them


class Moments(NamedTuple):
    """Of the flat state, with a row for each time."""

    mean: Array
    std: Array
    space: Array | None  # the standard deviation of a grid's error
    ending: Ending


def refine(
    request: Request, y0: Array, solve: Callable[[Tolerance], Moments]
) -> tuple[Moments, Search]:
    """The first solve that meets the request, or else the last. It has no derivative."""
    solve, tightest = jax.jit(solve), _tightest(y0)

    def unfinished(carry: tuple[Moments, Search, Array]) -> Array:
        (*_, ending), search, excess = carry
        can_tighten = ~is_failure(ending.result) & (search.tolerance.rtol > tightest)
        return (search.solves == 0) | ((excess > 1) & can_tighten)

    def again(carry: tuple[Moments, Search, Array]) -> tuple[Moments, Search, Array]:
        _, ((rtol, atol), solves, attempts), excess = carry
        factor = jnp.clip(AIM / excess, 1e-8, 1)
        tolerance = Tolerance(jnp.maximum(factor * rtol, tightest), factor * atol)
        mean, std, _, ending = moments = solve(tolerance)
        if ending.log is not None:
            mean = jnp.vstack([mean, ending.log.mean])
            std = jnp.vstack([std, ending.log.std])
        search = Search(tolerance, solves + 1, attempts + ending.counts.attempts)
        return moments, search, request.excess(mean, std)

    first = Search(request.first_tolerance(y0), jnp.int32(0), jnp.int32(0))
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve, first.tolerance))
    moments, search, excess = jax.lax.while_loop(
        unfinished, again, (blank, first, jnp.zeros((), y0.dtype))
    )
    ending = missed(moments.ending, excess > 1, Result.error_not_met)
    return moments._replace(ending=ending), search


def missed(ending: Ending, is_short: Array, result: Result) -> Ending:
    """`ending`, with this result if it is short and had not failed already."""
    is_short &= ~is_failure(ending.result)
    return ending._replace(result=Result.where(is_short, result, ending.result))


def _tightest(y0: Array) -> Array:
    return jnp.asarray(10 * jnp.finfo(y0.dtype).eps, y0.dtype)
