"""From what users give to a boundary value job that can be compiled."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from credax.bvp.collocation import STAGES
from credax.bvp.continuation import between
from credax.bvp.equations import Equations
from credax.bvp.guess import Table, readings
from credax.bvp.job import BoundaryJob
from credax.bvp.unknown import filled, unknowns
from credax.gauss.checks import is_traced
from credax.ode.forms import SecondOrder
from credax.ode.inputs import (
    OfState,
    as_components,
    as_count,
    as_scalar,
    as_state,
    as_times,
    called,
)
from credax.ode.layout import Layout
from credax.ode.limits import LARGEST_ARRAY_BYTES, require_memory
from credax.ode.pose import usual_rtol
from credax.ode.problem import refuse_faults
from credax.ode.result import Result
from credax.ode.system import System
from credax.ode.tolerance import Tolerance
from credax.tracing.program import trace
from credax.tracing.pytree import pytree, static

LEAST_ROOM, SMALL_ROOM, USUAL_ROOM = 80, 128, 8192


class Options(NamedTuple):
    """The keywords of `solve_bvp`."""

    rtol: Any
    atol: Any
    continuation: Any
    max_steps: int | None


@pytree
class Posed:
    """The user's functions, of a flat state that ends with the unknown parameters."""

    f: Any
    bc: Any
    args: Any
    continuation: Any
    layout: Layout
    span: tuple[Any, Any]
    size: int = static()

    def equations(self) -> Equations:
        state = np.zeros(self.size, self.span[0].dtype)
        # The span stays out, so that its numbers are not among the functions'.
        bare = dataclasses.replace(self, span=None, continuation=None)
        field = trace(Partial(Posed._field, bare), self.span[0], state)
        conditions = trace(Partial(Posed._conditions, bare), state, state)
        system = System(field, *self.span, isinstance(self.f, SecondOrder))
        if not system.is_differentiable:
            raise TypeError(
                "`solve_bvp` needs the forward derivative of `f`, which a callback or a "
                "`custom_vjp` lacks. Give it a `jax.custom_jvp`."
            )
        return Equations(system, conditions)

    def job(self, like: BoundaryJob) -> BoundaryJob:
        """With the guess and the options of `like`."""
        return dataclasses.replace(
            like, equations=self.equations(), staged=self.staged()
        )

    def staged(self) -> Any:
        if self.continuation is None:
            return None
        return trace(Partial(Posed._at_share, self), self.span[0])

    def _at_share(self, share: Array) -> Equations:
        args = between(self.continuation, self.args, share)
        return dataclasses.replace(self, args=args).equations()

    def _field(self, t: Array, flat: Array) -> Array:
        state, values = self.layout.unflatten(flat)
        layout = Layout.of(state)
        field = OfState(self.f, filled(self.args, values), layout, "f", "guess")
        rates = field(t, layout.flatten(state))
        return rates[len(rates) // 2 :] if isinstance(self.f, SecondOrder) else rates

    def _conditions(self, first: Array, last: Array) -> Array:
        (ya, values), (yb, _) = map(self.layout.unflatten, (first, last))
        given = called(self.bc, "bc", ya=ya, yb=yb, args=filled(self.args, values))
        parts = jax.tree.map(jnp.asarray, given)
        if any(part.dtype == bool for part in jax.tree.leaves(parts)):
            raise TypeError("`bc` must return residuals: ya[0] - 1, not ya[0] == 1.")
        flat = Layout.of(parts).flatten(parts) if jax.tree.leaves(parts) else first[:0]
        if len(flat) != len(first):
            extra = sum(
                x.size * (1 + jnp.iscomplexobj(x)) for x in jax.tree.leaves(values)
            )
            raise ValueError(
                f"Wrong number of boundary conditions: `bc` returned {len(flat)} real "
                f"numbers, but {len(first)} are needed: {len(first) - extra} for the state, "
                f"whose shape is {jax.tree.map(np.shape, ya)}, and {extra} for the "
                "cx.Unknown numbers in `args`."
            )
        return jnp.asarray(flat, first.dtype)


def pose(
    f: Any, bc: Any, guess: Any, ts: Any, args: Any, options: Options
) -> tuple[BoundaryJob, Posed, Any]:
    """The job, the functions that it came from, and the save times."""
    if isinstance(f, SecondOrder) and isinstance(guess, list):
        guess = tuple(guess)
    parameters = [as_state(x.guess, "Unknown.guess")[0] for x in unknowns(args)]
    errors, state, times = [], None, _times(ts, np.dtype(float))
    for state, table in readings(guess, times):
        dtype = as_state((state, parameters), "guess")[1]
        times = _times(ts, dtype)
        layout, table = (
            Layout.of((state, parameters)),
            _completed(table, parameters, dtype),
        )
        size, span = table.states.shape[1], (times[0], times[-1])
        posed = Posed(f, bc, args, options.continuation, layout, span, size)
        try:
            if isinstance(f, SecondOrder):
                f.check(f.pair(state, "guess"), "guess")
            equations = posed.equations()
        except (ValueError, TypeError, IndexError) as error:
            errors.append(error)
            continue
        tolerance = _tolerance(options, state, size, times)
        rooms = _rooms(options.max_steps, equations, size, len(times))
        job = BoundaryJob(equations, tolerance, table, posed.staged(), layout, rooms)
        return job, posed, times
    if isinstance(errors[-1], TypeError) and len(errors) == 1:
        raise errors[-1]
    errors[-1].add_note(
        f"`guess` has shape {jax.tree.map(np.shape, state)}. It must be one state, or one "
        f"for each of the {len(times)} times, with time as the first axis."
    )
    raise errors[-1]


def _times(ts: Any, dtype: np.dtype) -> Any:
    times = as_times(ts, jax.dtypes.canonicalize_dtype(dtype))
    if len(times) < 2 or (not is_traced(times) and times[0] == times[-1]):
        raise ValueError(Result[Result.no_span])
    return times


def _completed(table: Table, parameters: list, dtype: np.dtype) -> Table:
    """With the unknown parameters' guesses in each row."""
    states = table.states
    if parameters:
        xp = jnp if is_traced((states, parameters)) else np
        flat = Layout.of(parameters).flatten(parameters)
        states = xp.concatenate([states, xp.tile(flat, (len(states), 1))], axis=1)
    if not is_traced(states) and not np.isfinite(states).all():
        raise ValueError("`guess` holds NaN or infinity. Give finite numbers.")
    return Table(table.ts.astype(dtype), states.astype(dtype))


def _tolerance(options: Options, state: Any, size: int, times: Any) -> Tolerance:
    dtype, rtol, given = times.dtype, options.rtol, options.atol
    atol: Any = as_components(0.0 if given is None else given, state, "atol", dtype)
    if len(atol) < size:
        atol = (jnp if is_traced(atol) else np).pad(atol, (0, size - len(atol)))
    rtol = as_scalar(usual_rtol(dtype) if rtol is None else rtol, "rtol", dtype)
    tolerance = Tolerance(rtol, atol)
    refuse_faults(times, tolerance, None)
    return tolerance


def _rooms(
    max_steps: int | None, equations: Equations, size: int, saves: int
) -> tuple[int, ...]:
    """The twin needs twice the intervals."""
    dtype, rates = equations.system.t0.dtype, STAGES * equations.size
    require_memory(
        STAGES * size * saves, dtype, "The solution", "Give fewer times in `ts`."
    )
    numbers = 3 * (rates * (rates + size) + 5 * size**2)  # an interval's, with copies
    fitting = LARGEST_ARRAY_BYTES // (numbers * dtype.itemsize)
    room = int(np.clip(fitting, LEAST_ROOM, USUAL_ROOM))
    if max_steps is not None:
        room = 2 * as_count(max_steps, "max_steps")
    cure = "Lower `max_steps`, or use fewer equations."
    require_memory(
        room * numbers, dtype, f"{room // 2} steps of {size} equations", cure
    )
    return (room,) if room <= 2 * SMALL_ROOM else (SMALL_ROOM, room)
