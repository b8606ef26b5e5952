"""The loop's carry, and one attempt at a step."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.ode import control
from credax.ode.control import Pace
from credax.ode.probe import Probe, along
from credax.ode.problem import Problem, faults
from credax.ode.progress import show_progress
from credax.ode.result import Result
from credax.ode.segment import Log, Segment
from credax.ode.stepper import Step, choose
from credax.ode.stiffness import Watch
from credax.ode.system import System
from credax.ode.tolerance import Scale, learn

# About this many steps follow each jump, and are not held against `max_steps`.
STEPS_TO_START = 30


class Counts(NamedTuple):
    attempts: Array
    steps: Array
    rejected: Array
    jacobian_steps: Array
    restarts: Array


class Cursor(NamedTuple):
    """`state` describes the step of length `size` that ended at `t`."""

    t: Array
    size: Array
    state: Any
    probe: Probe | None
    pace: Pace
    scale: Scale
    watch: Watch
    counts: Counts
    result: Result
    segment: Segment | None
    log: Log | None

    @property
    def reached(self) -> Array:
        """The last step may have gone past an event."""
        return (
            self.t if self.segment is None else jnp.minimum(self.t, self.segment.stop)
        )

    @property
    def must_restart(self) -> Array:
        return jnp.array(False) if self.segment is None else self.t >= self.segment.stop


def start(problem: Problem, direction: Problem | None, ts: Array) -> Cursor:
    """`direction` holds a tangent for each leaf that is being differentiated."""
    fixed = stop_gradient(problem)
    tolerance, span, agenda = fixed.tolerance, fixed.system.span, fixed.agenda
    zero = jnp.zeros_like(span)
    segment = None if agenda is None else Segment.first(fixed.system, agenda, fixed.y0)
    system = _confined(fixed.system, segment)
    y0 = system.consistent(zero, fixed.y0)
    times = span * jnp.array([0, 0.013, 0.38, 0.87], span.dtype)
    slopes = jnp.abs(jax.lax.map(lambda t: fixed.gauge(system.rate(t, y0)), times))
    scale = tolerance._replace(atol=fixed.gauge(tolerance.atol)).start(
        fixed.gauge(y0), span * jnp.where(slopes < jnp.inf, slopes, 0).max()
    )
    size = control.first_step(fixed, scale, slopes[0], zero)

    def begin(problem: Problem, _: None) -> Any:
        system = _confined(problem.system, segment)
        return problem.stepper.start(
            system, zero, system.consistent(zero, problem.y0), size
        )

    tangent = along(begin, problem, direction, None, None)
    result = Result.success
    for fault, found in [
        (Result.field_not_finite, ~jnp.isfinite(slopes[0]).all()),
        (Result.inconsistent_start, ~jnp.isfinite(y0).all()),
        (Result.bad_start, ~jnp.isfinite(fixed.y0).all()),
        *faults(jnp, ts, tolerance, fixed.dt),
    ]:
        result = Result.where(found, fault, result)
    return Cursor(
        t=zero,
        size=size,
        state=begin(problem, None),
        probe=None if direction is None else Probe(tangent, 0 * scale.peak),
        pace=Pace.start(size),
        scale=scale,
        watch=Watch.start(),
        counts=Counts(*[jnp.int32(0)] * 5),
        result=result,
        segment=segment,
        log=Log.empty(agenda.rows, y0) if agenda and agenda.triggers else None,
    )


def plan(problem: Problem, cursor: Cursor) -> tuple[Step, Array]:
    """The next step, and the time that it may not pass."""
    span, dt, dtmax = stop_gradient((problem.system.span, problem.dt, problem.dtmax))
    limit = span if cursor.segment is None else jnp.minimum(span, cursor.segment.stop)
    if dt is not None:
        limit = control.next_node(cursor.t, dt, limit)
    end = cursor.pace.at_most(dtmax).next_end(cursor.t, limit)
    step = Step(
        end=end,
        size=end - cursor.t,
        ratio=(end - cursor.t) / cursor.size,
        tolerance=cursor.scale.allowed,
        noise=cursor.scale.noise,
        need=cursor.watch.need(problem.phases),
        jacobian=problem.phases[-1],
        on_fixed_grid=dt is not None,
    )
    return step, limit


def take(step: Step, segment: Segment | None, problem: Problem, state: Any) -> Any:
    """The only part of an attempt that has a derivative."""
    return problem.stepper.attempt(_confined(problem.system, segment), state, step)


def attempt(problem: Problem, direction: Problem | None, cursor: Cursor) -> Cursor:
    """Try one step, and keep it if it is good."""
    fixed, on_grid = stop_gradient(problem), problem.dt is not None
    span, segment, scale = fixed.system.span, cursor.segment, cursor.scale
    step, limit = plan(problem, cursor)
    end, size = step.end, step.size
    state, outcome = take(step, segment, problem, cursor.state)
    outcome = stop_gradient(outcome)
    judgement = fixed.tolerance.judge(scale, outcome, step)
    probe, probe_error = cursor.probe, 0.0
    if probe is not None:
        probing = functools.partial(take, step._replace(is_probe=True), segment)
        tangents = along(probing, problem, direction, cursor.state, probe.tangent)
        probe, probe_error = probe.after(tangents[0], tangents[1], judgement, fixed)
    evidence = fixed, step, outcome, judgement, cursor.pace, cursor.watch
    accepted, pace, watch, result = (
        control.keep_to_grid(*evidence, scale)
        if on_grid
        else control.adapt(*evidence, probe_error)
    )
    if outcome.projection is not None:
        strayed = control.has_strayed(outcome, judgement) & accepted
        result = Result.where(strayed, Result.not_invariant, result)
    if outcome.gives_up is not None:
        result = Result.where(outcome.gives_up, Result.too_stiff, result)
    attempts, steps, rejected, jacobian_steps, restarts = cursor.counts
    noisy = _confined(fixed.system, segment) if problem.stepper.measures_noise else None
    scale = learn(scale, noisy, outcome, judgement, end, size, attempts)
    watched = segment
    if segment is not None and fixed.agenda is not None and fixed.agenda.triggers:
        path = problem.stepper.path(stop_gradient(state))
        watched, is_smooth = segment.watch(fixed.system, fixed.agenda, path, end, size)
        if not on_grid:
            held = jnp.minimum(pace.proposal, size)
            pace = pace._replace(proposal=jnp.where(is_smooth, pace.proposal, held))
    t, size, state, probe, scale, segment = choose(
        accepted,
        (end, size, state, probe, scale, watched),
        (cursor.t, cursor.size, cursor.state, cursor.probe, cursor.scale, segment),
    )
    counted = accepted & (end == limit) if on_grid else accepted
    counts = Counts(
        attempts + 1,
        steps + counted,
        rejected + ~accepted,
        jacobian_steps + (counted & (step.need.jacobian > 0)),
        restarts,
    )
    spent = counts.steps if on_grid else counts.attempts - STEPS_TO_START * restarts
    result = Result.where(spent >= problem.max_steps, Result.max_steps_reached, result)
    new = Cursor(
        t, size, state, probe, pace, scale, watch, counts, result, segment, cursor.log
    )
    if problem.progress:
        show_progress(cursor.t / span, t / span)
    # A sliver of a step that arrives is no sign of trouble.
    arrived = (t >= span) | (new.must_restart & (result == Result.step_too_small))
    return new._replace(result=Result.where(arrived, Result.success, result))


def _confined(system: System, segment: Segment | None) -> System:
    return system if segment is None else segment.confine(system)
