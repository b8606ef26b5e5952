"""Twins of a one-step method, which land on each of the given times.

A filter that remembers several steps must start gently after every dose and every
datum. These twins need no start, but they give up on a stiff problem.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.ode import dormand_prince, probe, stops
from credax.ode.control import Pace
from credax.ode.dormand_prince import Stepped
from credax.ode.loop import probe_direction, thrifty
from credax.ode.march import checkpointed
from credax.ode.problem import Problem
from credax.ode.segment import Segment
from credax.ode.stepper import choose
from credax.tracing.derivatives import Pass
from credax.tracing.program import equations

# Twins that are this share of a component's range apart no longer tell the error.
PARTED = 0.3
# The error that is judged is that of a longer step and a lower order than the answer's.
SLACK = 4
# Steps that stiffness or noise holds back, before another solver is the cheaper one.
PATIENCE = 100
LONGEST_UNROLLED = 50  # operations in the field


class Twins(NamedTuple):
    t: Array
    coarse: Array
    fine: Array
    tangent: Array | None  # along the probe's direction
    low: Array
    high: Array
    pace: Pace | None
    held: Array
    attempts: Array
    segment: Segment | None
    stop: Array | None  # the segment's, with its derivative


def suits(problem: Problem) -> bool:
    system, agenda = problem.system, problem.agenda
    has_triggers = agenda is not None and bool(agenda.triggers)
    return system.mass is None and system.invariant is None and not has_triggers


def error_on(problem: Problem, error: Array) -> Array:
    """Adaptive steps hold an error at the tolerance, so only a grid's has a derivative."""
    return stop_gradient(error) if problem.dt is None else error


def integrate(
    inputs: tuple[Problem, Array, Array], how: Pass
) -> tuple[Array, Array, Array]:
    """At each time after the first, the fine twin and the gap; and whether they hold.

    The last input multiplies each component's tolerance.
    """
    problem, knots, leniency = inputs
    direction, fixed = probe_direction(problem, how), stop_gradient(problem)

    def reach(twins: Twins, target: Array) -> tuple[Twins, tuple[Array, ...]]:
        def going(twins: Twins) -> Array:
            is_due = twins.segment is not None and _is_due(fixed, twins, target)
            return ((twins.t < target) | is_due) & _is_sound(fixed, twins)

        def attempt(twins: Twins) -> Twins:
            return _attempt(problem, direction, how.reverse, leniency, target, twins)

        def body(twins: Twins) -> Twins:
            if twins.segment is None:
                return attempt(twins)
            at_stop = twins.t >= twins.segment.stop
            return jax.lax.cond(at_stop, lambda x: _cross(problem, x), attempt, twins)

        twins = (checkpointed if how.reverse else jax.lax.while_loop)(
            going, body, twins
        )
        return twins, (twins.fine, error_on(problem, twins.coarse - twins.fine))

    targets = problem.system.elapsed(knots[1:])
    reach_each = thrifty(reach, problem, how, len(targets))
    last, (mean, gap) = jax.lax.scan(reach_each, _start(problem, direction), targets)
    rounding = 1000 * jnp.finfo(mean.dtype).eps * abs(last.fine).max()
    widest = (
        PARTED * leniency * (last.high - last.low + fixed.tolerance.atol) + rounding
    )
    holds = _is_sound(fixed, last) & (abs(gap) <= widest[None]).all()
    holds &= jnp.isfinite(targets).all()
    return jnp.where(holds, mean, 0), jnp.where(holds, gap, 0), holds


def _start(problem: Problem, direction: Problem | None) -> Twins:
    fixed, y0 = stop_gradient(problem), problem.y0
    zero = jnp.zeros((), y0.dtype)
    twins = Twins(
        t=zero,
        coarse=y0,
        fine=y0,
        tangent=probe.along(lambda p, _: p.y0, problem, direction, None, None),
        low=fixed.y0,
        high=fixed.y0,
        pace=Pace.start(fixed.system.span) if problem.dt is None else None,
        held=jnp.int32(0),
        attempts=jnp.int32(0),
        segment=None,
        stop=None,
    )
    if fixed.agenda is None:
        return twins
    return _entering(
        problem, twins, Segment.first(fixed.system, fixed.agenda, fixed.y0)
    )


def _is_sound(fixed: Problem, twins: Twins) -> Array:
    return (twins.held < PATIENCE) & (twins.attempts <= fixed.max_steps)


def _is_due(fixed: Problem, twins: Twins, target: Array) -> Array:
    """At a jump, and within rounding of it, the solution is the one after the jump."""
    assert twins.segment is not None
    return twins.segment.stop <= target + stops.slack(fixed.system, target)


def _entering(problem: Problem, twins: Twins, segment: Segment) -> Twins:
    assert problem.agenda is not None
    stop = jnp.minimum(segment.stop, stop_gradient(problem.system.span))
    stop += stops.delay(problem.system, problem.agenda, stop)
    return twins._replace(segment=segment, stop=stop)


def _cross(problem: Problem, twins: Twins) -> Twins:
    agenda, fixed, segment = problem.agenda, stop_gradient(problem), twins.segment
    assert agenda is not None and fixed.agenda is not None and segment is not None
    due = stops.due(fixed.system, fixed.agenda, segment.stop)
    coarse, fine = (
        agenda.apply(problem.system.time(twins.t), y, due, segment.fired)
        for y in (twins.coarse, twins.fine)
    )
    twins = _including(twins._replace(coarse=coarse, fine=fine), fine)
    return _entering(problem, twins, segment.following(fixed.system, fixed.agenda))


def _including(twins: Twins, y: Array) -> Twins:
    y = stop_gradient(y)
    return twins._replace(
        low=jnp.minimum(twins.low, y), high=jnp.maximum(twins.high, y)
    )


def _step(problem: Problem, twins: Twins, t: Array, y: Array, size: Array) -> Stepped:
    segment, system = twins.segment, problem.system
    system = system if segment is None else segment.confine(system)
    length = sum(1 for _ in equations(system.field.recipe.jaxpr))
    return dormand_prince.step(system, t, y, size, unroll=length <= LONGEST_UNROLLED)


def _steps(problem: Problem, twins: Twins, size: Array) -> tuple[Stepped, ...]:
    """The coarse twin's step, and the fine twin's two."""
    inputs = problem, twins, twins.t, twins.coarse, size
    coarse = _step(*(inputs if twins.pace is None else stop_gradient(inputs)))
    halfway = _step(problem, twins, twins.t, twins.fine, size / 2)
    return (
        coarse,
        halfway,
        _step(problem, twins, twins.t + size / 2, halfway.y, size / 2),
    )


def _attempt(
    problem: Problem,
    direction: Problem | None,
    reverse: bool,
    leniency: Array,
    target: Array,
    twins: Twins,
) -> Twins:
    fixed = stop_gradient(problem)
    if twins.stop is not None:
        target = jnp.where(_is_due(fixed, twins, target), twins.stop, target)
    end = _next_end(fixed, twins, target)
    size = end - twins.t
    inputs = problem, twins, size
    trial = _steps(*(stop_gradient(inputs) if reverse else inputs))
    if twins.pace is None:
        accepted = jnp.isfinite(trial[0].y + trial[2].y).all()
        new = twins._replace(held=jnp.where(accepted, twins.held, PATIENCE))
    else:
        evidence = stop_gradient((twins, trial, size, end == target))
        accepted, new = _adapt(fixed, direction, leniency, *evidence)
        new = twins._replace(pace=new.pace, held=new.held, tangent=new.tangent)
    if reverse:
        # NaN in a step that is thrown away must not reach the gradient.
        trial = _steps(problem, twins, jnp.where(accepted, size, 0))
    coarse, halfway, fine = (row.y for row in trial)
    moved = new._replace(t=end, coarse=coarse, fine=fine)
    moved = _including(_including(moved, halfway), fine)
    return choose(accepted, moved, new)._replace(attempts=twins.attempts + 1)


def _next_end(fixed: Problem, twins: Twins, limit: Array) -> Array:
    if twins.pace is not None:
        return twins.pace.at_most(fixed.dtmax).next_end(twins.t, limit)
    assert fixed.dt is not None
    left = limit - twins.t
    slack = 1e-6 + stops.slack(fixed.system, limit) / fixed.dt
    count = jnp.ceil(stop_gradient(left) / fixed.dt - slack)
    return jnp.where(count > 1, twins.t + left / jnp.maximum(count, 1), limit)


def _adapt(
    fixed: Problem,
    direction: Problem | None,
    leniency: Array,
    twins: Twins,
    trial: tuple[Stepped, ...],
    size: Array,
    arrives: Array,
) -> tuple[Array, Twins]:
    """Whether the step is good, and the twins with their next pace and tangent."""
    assert twins.pace is not None
    (coarse, halfway, fine), (rtol, atol) = trial, fixed.tolerance
    peak = jnp.maximum(abs(twins.low), abs(twins.high))
    scale = jnp.maximum(abs(twins.fine), abs(fine.y)) + abs(fine.y - twins.fine)
    # One that rises from zero as a power of time has no scale of its own yet.
    scale += jnp.where(peak > 0, 0, 1e-3 * scale.max())
    # One that keeps its sign may be seen through a logarithm, or recover from a dip.
    limits = jnp.finfo(size.dtype)
    scale += peak * jnp.where(twins.low * twins.high < 0, 1e-9, limits.eps**5)
    allowed = SLACK * (leniency * rtol * scale + atol) + limits.tiny / limits.eps
    halves = jnp.maximum(abs(halfway.error), abs(fine.error))
    errors = jnp.maximum(abs(coarse.error), 16 * halves) / allowed
    errors = jnp.where(jnp.isfinite(errors + coarse.y + fine.y), errors, jnp.inf)

    def probed(problem: Problem, y: Array) -> Stepped:
        return _step(problem, twins, twins.t, y, size)

    slope = probe.along(probed, fixed, direction, twins.coarse, twins.tangent)
    if slope is not None:
        magnitude = abs(slope.y) + abs(slope.y - twins.tangent)
        own = abs(slope.error) / (probe.SLACK * (allowed + leniency * rtol * magnitude))
        # A derivative that does not exist must not stop the solve.
        errors = jnp.maximum(errors, jnp.where(own < jnp.inf, own, 0))
    error = errors.max()
    accepted = error <= 1
    pace = twins.pace.after(size, error, dormand_prince.ORDER - 1)
    # A step that a time cut short says nothing against longer ones.
    longer = jnp.maximum(pace.proposal, twins.pace.proposal)
    is_sliver = accepted & arrives & (2 * size < twins.pace.proposal)
    pace = pace._replace(proposal=jnp.where(is_sliver, longer, pace.proposal))

    moved, turned = ((abs(x) / allowed).max() for x in coarse[2:])
    enough = jnp.where(turned > 2.5 * moved, 1e3, 1e5)
    is_held = fixed.system.span - twins.t > enough * pace.proposal
    held = jnp.maximum(twins.held + jnp.where(is_held, 1, -1), 0).astype(jnp.int32)
    tangent = slope and choose(accepted, slope.y, twins.tangent)
    return accepted, twins._replace(pace=pace, held=held, tangent=tangent)
