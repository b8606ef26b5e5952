"""How a solution's spread grows, linearised about it, with or without white noise."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from credax.gauss import Chain, Conditional, Normal
from credax.gauss.checks import Numbers
from credax.gauss.roots import covariance_root
from credax.ode import stops
from credax.ode.events import Dose, Event, Jump, Timed, Trigger
from credax.ode.job import few_inputs
from credax.ode.path import solved
from credax.ode.pose import Options, pose, usual_rtol
from credax.ode.problem import Problem
from credax.ode.system import System
from credax.tracing.program import Program

# The state is integrated with one or two matrices of its size.
MAX_LINEARISED = 100
# Most entries of those rise from zero as powers of time, which must not set the steps.
LENIENCY = 1000

Moments = tuple[
    Array, Array, Array | None
]  # the state, its derivative, the noise's cov


class Advanced(NamedTuple):
    mean: Array
    matrix: Array  # its derivative in the state before
    noise: Array  # a root of the process noise that it has gathered
    error: Array  # a root of the solver's error
    known: Array


def within(
    problem: Problem, x: Array, span: Array, is_first: Array
) -> tuple[Problem, Array]:
    """The problem from `x` over a part of its time, and the ends of that part.

    What happens at the span's start is left to the span before, unless it `is_first`.
    """
    system, agenda = problem.system, problem.agenda
    # Nothing happens between times that only rounding tells apart.
    instant = abs(span[1] - span[0]) < 64 * jnp.finfo(x.dtype).eps * abs(span[0])
    span = jnp.where(instant, span[0], span)
    if agenda is not None:
        low, long_ago = system.elapsed(span[0]), system.time(-1 - abs(system.t0))

        def pending(timed: Timed) -> Timed:
            is_past = system.elapsed(timed.times) <= low + stops.slack(system, low)
            return timed._replace(
                times=jnp.where(is_past & ~is_first, long_ago, timed.times)
            )

        agenda = dataclasses.replace(agenda, timed=tuple(map(pending, agenda.timed)))
    system = dataclasses.replace(system, t0=span[0], t1=span[1], invariant=None)
    return dataclasses.replace(problem, system=system, y0=x, agenda=agenda), span


def advance(
    problem: Problem, x: Array, span: Array, process: Numbers | None, is_first: Array
) -> Advanced:
    """Carry `x` over `span`, while noise adds the covariance `process` in unit time."""
    system, size = problem.system, len(x)
    now, (part, span) = system.elapsed(span[0]), within(problem, x, span, is_first)
    # The derivative is integrated, not differentiated, so that the steps suit it too.
    nothing = None if process is None else jnp.zeros((size, size), x.dtype)
    start = x, jnp.eye(size, dtype=x.dtype), nothing
    start = _mapped(lambda x: system.consistent(now, x), start)
    rtol = problem.tolerance.rtol
    faint = (
        None
        if process is None
        else 1e-3 * rtol * abs(process * (span[1] - span[0])).max()
    )
    options = Options(
        rtol=rtol,
        atol=jax.lax.stop_gradient((0.0, rtol, faint)),
        dt=problem.dt,
        events=_events(system, part, process is not None),
        throw=False,
    )
    job, span, _ = pose(_rates, start, span, (system, process), options)
    lifted = dataclasses.replace(
        job.problem, dtmax=problem.dtmax, max_steps=problem.max_steps
    )
    strict = np.ones(size), np.eye(size), None if process is None else 0 * np.eye(size)
    leniency = jnp.where(job.layout.flatten(strict) > 0, 1, LENIENCY).astype(x.dtype)
    mean, shape, std, known = (
        rows[0] for rows in solved(lifted, span, leniency, few_inputs(problem))
    )
    x, matrix, cov = job.layout.unflatten(mean)
    noise = jnp.zeros((size, 0), x.dtype) if cov is None else covariance_root(cov)
    error = jnp.hstack([shape[:size, None], jnp.diag(std[:size])])
    return Advanced(x, matrix, noise, error, known)


def _rate(system: System, t: Array, x: Array) -> Array:
    if system.mass is None:
        return system.field(t, x)
    return system.direction * system.rate(system.elapsed(t), x)


def _rates(t: Array, moments: Moments, args: tuple[System, Numbers | None]) -> Moments:
    (x, matrix, cov), (system, process) = moments, args
    rate, slope = jax.linearize(lambda x: _rate(system, t, x), x)
    times_jacobian = jax.vmap(slope, 1, 1)
    if cov is not None:
        half = times_jacobian(cov)
        cov = half + half.T + process
    return rate, times_jacobian(matrix), cov


def _mapped(function: Callable[[Array], Array], moments: Moments) -> Moments:
    x, matrix, cov = moments
    x, slope = jax.linearize(function, x)
    times = jax.vmap(slope, 1, 1)
    return x, times(matrix), None if cov is None else times(times(cov).T)


def _events(
    system: System, problem: Problem, has_cov: bool
) -> list[Dose | Jump | Event]:
    """The problem's events, as they act on the moments."""
    if problem.agenda is None:
        return []
    events = []
    for times, amounts, reset in problem.agenda.timed:
        if amounts is None:
            events.append(Jump(times, reset and Partial(_reset, reset)))
            continue
        nothing = jnp.zeros(2 * problem.y0.shape, problem.y0.dtype)
        amounts = jnp.broadcast_to(amounts, (len(times), len(nothing)))
        events.append(Dose(times, (amounts, nothing, nothing if has_cov else None)))
    for trigger in problem.agenda.triggers:
        condition = Partial(_condition, trigger.condition)
        reset = trigger.reset and Partial(_fired, system, trigger)
        events.append(Event(condition, reset, trigger.direction))
    return events


def _reset(reset: Program, t: Array, moments: Moments, _: object) -> Moments:
    return _mapped(lambda x: reset(t, x), moments)


def _condition(condition: Program, t: Array, moments: Moments, _: object) -> Array:
    return condition(t, moments[0])


def _fired(
    system: System, trigger: Trigger, t: Array, moments: Moments, _: object
) -> Moments:
    """A state nearby fires a little later, and is carried back along the new field."""
    x, reset = moments[0], trigger.reset
    assert reset is not None
    before, after = _rate(system, t, x), _rate(system, t, reset(t, x))
    value, speed = jax.jvp(trigger.condition, (t, x), (jnp.ones_like(t), before))

    def crossed(near: Array) -> Array:
        delay = (value - trigger.condition(t, near)) / speed
        return reset(t + delay, near + delay * before) - delay * after

    return _mapped(crossed, moments)


def require_linearisable(problem: Problem, is_complex: bool) -> None:
    system, agenda, size = problem.system, problem.agenda, len(problem.y0)
    if size > MAX_LINEARISED or is_complex:
        raise ValueError(
            f"`process_std` and `process_cov` need a real state of at most "
            f"{MAX_LINEARISED} unknowns, and this has {size}. Put Gaussian coefficients "
            "of a smooth forcing in `args` instead."
        )
    constrained = system.mass is not None or system.invariant is not None
    if constrained or (agenda is not None and agenda.resets_state):
        raise ValueError(
            "`process_std` and `process_cov` cannot be combined with `mass`, `invariants`, "
            "resets or cx.Event. Put Gaussian coefficients of a smooth forcing in `args` "
            "instead."
        )


def spans(knots: Array) -> tuple[Array, Array]:
    """Each pair of neighbours, and whether it is the first."""
    return jnp.stack([knots[:-1], knots[1:]], axis=1), jnp.arange(len(knots) - 1) == 0


def wandering(
    problem: Problem, process: Array, ts: Array
) -> tuple[Chain, Array, Array]:
    """The noise's effect as a chain, each time's place in it, and where it is known."""
    system = problem.system
    padded, places = system.in_order(ts)
    process = jnp.where(system.t1 < system.t0, -process, process)
    usual = problem.tolerance._replace(rtol=jnp.asarray(usual_rtol(process.dtype)))
    problem = dataclasses.replace(problem, dt=None, tolerance=usual)

    def step(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, tuple]:
        new = advance(problem, x, inputs[0], process, inputs[1])
        parts = (jnp.where(new.known, x, 0) for x in (new.matrix, 0 * x, new.noise))
        return jnp.where(new.known, new.mean, jnp.nan), (Conditional(*parts), new.known)

    conditionals, known = jax.lax.scan(step, problem.y0, spans(padded[:-1]))[1]
    start = Normal(jnp.zeros_like(problem.y0), jnp.zeros_like(process))
    return Chain(start, conditionals), places, known[places - 1]
