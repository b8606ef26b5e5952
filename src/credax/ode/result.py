"""How a solve ended."""

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

FLOAT64 = 'jax.config.update("jax_enable_x64", True)'


class Result(eqx.Enumeration):
    """Compare with `sol.result == cx.Result.success`; `cx.Result[sol.result]` is the text."""

    success = "The solve succeeded."
    event = "An event stopped the solve."
    max_steps_reached = (
        "The solve ran out of steps. Raise `max_steps`, or loosen `rtol` and `atol`. "
        "If the steps are far shorter than the solution needs, `f` may jump back and "
        "forth: smooth it. For a PDE with fast reactions, use `method=cx.Implicit()`."
    )
    step_too_small = (
        "The step size fell below the resolution of time. The solution probably blows "
        "up here, or `f` is singular or jumps back and forth: check the model, or end "
        "`ts` before this time."
    )
    field_not_finite = (
        "`f` returned NaN or infinity. Check `args`, and whether the solution leaves "
        "the domain of a root, a logarithm or a division. Where a PDE divides by a "
        "radius, begin that axis just above zero."
    )
    fixed_step_diverged = (
        "The steps diverged, or the solution blows up. Use a smaller `dt`, or leave it out for "
        "adaptive steps."
    )
    too_many_events = (
        "Events fire too often. If they crowd together, as for a ball that comes to "
        "rest, add an event that stops the solve. Otherwise raise `max_events`."
    )
    not_invariant = "The solution does not conserve `invariants`. Check their formula."
    inconsistent_start = (
        "The algebraic equations could not be solved for the start. Give a closer `y0`, "
        "and check that they determine the algebraic variables (index 1)."
    )
    error_not_met = (
        "The error bars stay too wide for the request even at the tightest tolerance, "
        "since rounding errors, and their growth, are larger. Ask for a larger `error` "
        "or `relative_error`, or shorten the span."
    )
    grid_too_coarse = (
        "The grid's own error is larger than the request. Use more `points`, or "
        "`spatial_error=False` to ask only for the error in time."
    )
    grid_blew_up = (
        "The solution on this grid blows up, or `rhs` returned NaN or infinity. If the "
        "PDE's own solution is finite, the grid is too coarse for a front: use more "
        '`points`, or write transport as in grid.dx(u**2 / 2) with `method="volumes"`.'
    )
    too_stiff = "Fast reactions keep the steps too short. Use `method=cx.Implicit()`."
    inputs_failed = (
        "The solve fails for more than 0.1% of the values of the Gaussian inputs, though "
        "not at their mean. Narrow them, make the logarithm of a positive number Gaussian, "
        "or use `propagation=cx.Linearised()`."
    )
    process_failed = (
        "The covariance of the process noise could not be integrated. It may overflow, or "
        "the Jacobian of `f` may not be finite along the solution."
    )
    no_convergence = (
        "The iteration did not converge, on any mesh tried. There may be no solution. "
        "Otherwise give a closer `guess`, or easier `args` as `continuation`."
    )
    singular = (
        "The linearised problem is singular, so the boundary conditions do not determine "
        "the solution: there is none, or there are many. Check that no condition repeats "
        "another, fix the scale of an eigenfunction and the phase of a cycle, or give "
        "another `guess`. A pole of `f` between the ends has the same effect."
    )
    guess_not_finite = (
        "`f` or `bc` returned NaN or infinity at `guess`. Check `args`, and give a guess "
        "within the domain of each root, logarithm and division."
    )
    mesh_too_large = (
        "The mesh did not converge within `max_steps` intervals. Raise `max_steps`, or "
        "loosen `rtol` and `atol`. The solution may be singular somewhere, or not exist."
    )
    continuation_stalled = (
        "The continuation did not converge: it stalled on the way, probably at a fold "
        "beyond which this solution does not exist. With `throw=False`, "
        '`stats["continued"]` is the share of the way reached. To pass a fold, make the '
        "parameter a cx.Unknown and prescribe an amplitude."
    )
    not_shortest = (
        "The geodesic found is longer than another path. The shortest may run through a "
        "point where the metric is singular, as at a pole: change the coordinates. "
        "Otherwise give a `guess`."
    )
    no_span = "`ts` must begin and end at two different times, such as [0, 1]."
    bad_start = "`y0` holds NaN or infinity. Give a finite start."
    bad_times = (
        "`ts` must be finite and sorted, forward or backward. `ts[0]` is the start."
    )
    unresolved_times = (
        "`ts` lies too close together for its size: rounding moves the times. Subtract "
        "the first time from them."
    )
    bad_tolerance = (
        "`rtol` must be above the rounding error (2e-15, or 1e-6 in float32) "
        "and below 1, and `atol` must be finite and not negative."
    )
    bad_step = "`dt` must be finite, and large enough to advance the time."


class SolveError(RuntimeError):
    """The solver could not reach the last time. Pass `throw=False` to keep the rest."""


def is_failure(result: Result) -> Array:
    return jnp.logical_and(result != Result.success, result != Result.event)


def is_held_by_stiffness(result: Result) -> Array:
    return jnp.logical_or(
        result == Result.too_stiff, result == Result.fixed_step_diverged
    )


def explain(result: Result, dtype: np.dtype, reached: float | None = None) -> str:
    text = Result[result]
    finished = result == Result.error_not_met or result == Result.grid_too_coarse
    if reached is not None and not np.isnan(reached) and not finished:
        text = f"The solve stopped at t = {reached:.9g}. {text}"
    limited_by_rounding = (
        Result.max_steps_reached,
        Result.step_too_small,
        Result.unresolved_times,
        Result.bad_tolerance,
        Result.bad_step,
        Result.error_not_met,
        Result.singular,
        Result.no_convergence,
        Result.mesh_too_large,
    )
    if np.dtype(dtype).itemsize < 8 and any(result == r for r in limited_by_rounding):
        text += f" This solve is in float32; for float64, first call {FLOAT64}."
    return text


def raise_on_failure(result: Result, reached: Array | np.ndarray) -> None:
    if is_failure(result):
        raise SolveError(
            explain(result, reached.dtype, float(jax.lax.stop_gradient(reached)))
        )


@jax.jit
def checked(value: PyTree, result: Result, reached: Array) -> PyTree:
    """`value`, but a compiled program that computes it raises if the solve failed."""

    def check(result: Result, reached: np.ndarray) -> np.bool_:
        raise_on_failure(jax.tree.map(np.asarray, result), reached)
        return np.False_

    def call_host() -> Array:
        flag = jax.ShapeDtypeStruct((), bool)
        return jax.pure_callback(check, flag, result, reached, vmap_method="sequential")

    reached = jax.lax.stop_gradient(reached)
    failed = eqxi.unvmap_any(is_failure(result))
    raised = jax.lax.cond(failed, call_host, lambda: jnp.array(False))
    return jax.tree.map(
        lambda leaf: jnp.where(raised, jnp.zeros_like(leaf), leaf), value
    )
