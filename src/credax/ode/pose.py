"""From what users give to a job that can be compiled."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from credax.gauss.checks import is_traced
from credax.ode import forms
from credax.ode.accuracy import Request
from credax.ode.calibration import Calibration, TwinGrid
from credax.ode.events import Agenda, agenda
from credax.ode.forms import SecondOrder
from credax.ode.inputs import (
    OfState,
    as_components,
    as_count,
    as_scalar,
    as_state,
    as_times,
)
from credax.ode.jacobian import Jacobian
from credax.ode.job import Job
from credax.ode.layout import Layout
from credax.ode.limits import require_memory
from credax.ode.method import Formula, Method
from credax.ode.model import Model
from credax.ode.problem import Problem, refuse_faults
from credax.ode.result import Result, explain
from credax.ode.stepper import Stepper
from credax.ode.system import System
from credax.ode.tolerance import Tolerance
from credax.ode.twin import Twin
from credax.tracing.program import trace
from credax.tracing.switches import has_switches

DENSE_STEPS = 8192


class Options(NamedTuple):
    """The keywords of `solve`."""

    rtol: Any = None
    atol: Any = None
    dt: Any = None
    dtmax: Any = None
    method: Formula | None = None
    calibration: Calibration | None = None
    events: Any = ()
    mass: Any = None
    invariants: Any = None
    max_steps: int | None = None
    max_events: int | None = None
    dense: bool = False
    progress: bool = False
    throw: bool = True
    error: Any = None
    relative_error: Any = None


def pose(
    f: Any, y0: Any, ts: Any, args: Any, options: Options, with_grid_error: bool = True
) -> tuple[Job, Any, int]:
    """The job, the save times, and how many steps to keep."""
    whole, dtype = _start(f, y0)
    state = f.restrict(whole) if isinstance(f, Model) else whole
    times, layout = as_times(ts, dtype), Layout.of(state)
    flat, t0 = layout.flatten(state).astype(dtype), times[0]
    if options.throw and not is_traced(flat) and not np.isfinite(flat).all():
        raise ValueError(explain(Result.bad_start, dtype))
    components = functools.partial(_components, f, whole, dtype)
    usual = max(usual_rtol(dtype), f.usual_rtol() if isinstance(f, Model) else 0)
    tolerance, dt = _steps(options, components, times, usual)
    expand = own = None
    if isinstance(f, Model):
        field, expand = f.programs(t0, whole, args, y0 if with_grid_error else None)
        # Only a plain call can compile a second method once it sees the need.
        is_plain = not is_traced((field, flat, times, tolerance, jnp.zeros(())))
        own = f.stepper(
            field, options.method, is_plain and dt is None and options.method is None
        )
    else:
        field = trace(OfState(f, args, layout, "f"), t0, flat)
    is_default = options.method is None and options.calibration is None
    stepper = (_default_stepper if is_default else _stepper)(
        options.method, options.calibration, own, len(flat), len(times), dtype
    )
    max_steps = most_steps(options, len(flat))
    rows = int(max_steps) + 64 if options.dense and isinstance(stepper, Twin) else 0
    if rows:
        kept_size = 6 * stepper.method.working_size(len(flat), dtype)
        require_memory(rows * kept_size, dtype, "`dense=True`", "Lower `max_steps`.")

    mass, invariants = options.mass, options.invariants
    system = System(
        field,
        t0,
        times[-1],
        isinstance(f, SecondOrder),
        None if mass is None else forms.mass_matrix(mass, layout, len(flat), dtype),
        None
        if invariants is None
        else forms.invariant(invariants, args, layout, t0, flat),
    )
    events = None
    if options.events or has_switches(system.field):
        logged = min(max(10**6 // len(flat), 8), 1000)
        logged = (
            logged
            if options.max_events is None
            else as_count(options.max_events, "max_events")
        )
        require_memory(
            2 * logged * len(flat), dtype, "The events", "Lower `max_events`."
        )
        events = agenda(options.events, args, layout, t0, flat, logged)
    problem = Problem(
        system, flat, tolerance, dt, max_steps, stepper, options.progress, events
    )
    if options.dtmax is not None:
        dtmax = as_scalar(options.dtmax, "dtmax", dtype)
        if not is_traced(dtmax) and not dtmax > 0:
            raise ValueError(f"`dtmax` must be positive, not {options.dtmax!r}.")
        problem = dataclasses.replace(problem, dtmax=dtmax)
    _refuse_bad_combinations(problem, isinstance(f, Model))
    is_judged = with_grid_error and isinstance(f, Model) and f.spatial_error
    job = Job(problem, layout, expand, own if is_judged else None)
    if options.error is not None or options.relative_error is not None:
        job = job._replace(request=_request(options, components, dtype))
    return job, times, rows


def usual_rtol(dtype: np.dtype) -> float:
    return 1e-6 if dtype.itemsize == 8 else 1e-4


def _start(f: Any, y0: Any) -> tuple[PyTree, np.dtype]:
    if isinstance(f, Model):
        return as_state(f.start(y0))
    if not isinstance(f, SecondOrder):
        return as_state(y0)
    state, dtype = as_state(f.pair(y0))
    f.check(state)
    return state, dtype


def _components(
    f: Any, state: PyTree, dtype: np.dtype, value: PyTree, name: str
) -> Any:
    """One number, or a pytree like the whole state, for each unknown. None is zero."""
    flat = as_components(0.0 if value is None else value, state, name, dtype)
    return flat[f.places(state)] if isinstance(f, Model) else flat


def _steps(
    options: Options, components: Callable, times: Any, usual: float
) -> tuple[Tolerance, Any]:
    dtype, rtol, atol = times.dtype, options.rtol, options.atol
    tolerance = Tolerance(
        as_scalar(usual if rtol is None else rtol, "rtol", dtype),
        components(atol, "atol"),
    )
    dt = None if options.dt is None else abs(as_scalar(options.dt, "dt", dtype))
    refuse_faults(times, tolerance, dt)
    return tolerance, dt


def _request(options: Options, components: Callable, dtype: np.dtype) -> Request:
    if any(given is not None for given in (options.rtol, options.atol, options.dt)):
        raise ValueError(
            "`error` and `relative_error` choose the steps. Leave out `rtol`, `atol` and `dt`."
        )
    request = Request(
        components(options.error, "error"),
        components(options.relative_error, "relative_error"),
    )
    if not is_traced(request) and not np.all(request.absolute + request.relative > 0):
        raise ValueError(
            f"`error` or `relative_error` must be positive for each component, in {dtype}."
        )
    return request


def most_steps(options: Options, size: int) -> np.ndarray:
    usual = min(max(10**7 // size, 10**5), 10**6) if options.dt is None else 10**9
    count = DENSE_STEPS if options.dense else usual
    if options.max_steps is not None:
        count = as_count(options.max_steps, "max_steps")
    return np.asarray(count, np.int32)


def _refuse_bad_combinations(problem: Problem, on_grid: bool) -> None:
    system, events = problem.system, problem.agenda or Agenda((), (), 0)
    has_mass, has_invariants = system.mass is not None, system.invariant is not None
    if on_grid and (has_mass or has_invariants or events.changes_state):
        raise ValueError(
            "A PDE takes no `mass` or `invariants`, and of `events` only cx.Jump(times). "
            "Pass the equations for the nodes as a plain `f`."
        )
    if has_invariants and (has_mass or events.changes_state):
        raise ValueError(
            "`invariants` cannot be combined with `mass`, doses, resets or cx.Event. With "
            "`mass`, make each invariant an algebraic equation."
        )
    if has_mass and Jacobian.DENSE not in problem.stepper.method.jacobians(
        len(problem.y0)
    ):
        raise ValueError(
            "`mass` needs the whole Jacobian. Use the default `method`, or EK1."
        )
    if events.resets_state and not isinstance(problem.stepper, Twin):
        raise ValueError("Resets and cx.Event need the default `calibration`.")


def _stepper(
    method: Any,
    calibration: Calibration | None,
    own: Stepper | None,
    size: int,
    saves: int,
    dtype: np.dtype,
) -> Stepper:
    is_default = isinstance(calibration, TwinGrid | None)
    is_own = own is not None and is_default and method in (None, own.method)
    if not (is_own or isinstance(method, Method | None)):
        raise TypeError(
            f"`method` must be such as cx.EK1(), not {method!r}. cx.Exponential and "
            "cx.Implicit are for a PDE, with the default `calibration`."
        )
    if not isinstance(calibration, Calibration | None):
        raise TypeError(
            f"`calibration` must be such as cx.PerStep(), not {calibration!r}."
        )
    require_memory(size * saves, dtype, "The solution", "Give fewer times in `ts`.")
    if own is not None and is_own:
        require_memory(
            4 * own.method.working_size(size, dtype),
            dtype,
            "The filters",
            "Use fewer `points`.",
        )
        return own
    stepper = (calibration or TwinGrid()).stepper(method)
    # A smoother keeps about one step's matrices for each save time.
    copies = 8 if isinstance(stepper, Twin) else 8 + saves
    require_memory(
        copies * stepper.method.working_size(size, dtype),
        dtype,
        f"{type(stepper.method).__name__} on {size} equations",
        "Leave `method` and `calibration` at their defaults.",
    )
    return stepper


_default_stepper = functools.lru_cache(_stepper)
