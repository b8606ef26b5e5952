"""Finding the next time at which the solver must stop and start afresh.

All times here are elapsed times.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from credax.ode.events import Agenda
from credax.ode.system import System
from credax.tracing.switches import has_switches, switches

# A switch whose margin gives no warning is seen if it lasts this share of the span.
GLANCE = 1 / 512
# A condition is looked at this many times in each step.
SAMPLES = 8


def slack(system: System, t: Array) -> Array:
    """Times closer than this to `t` are the same but for rounding."""
    eps = jnp.finfo(t.dtype).eps
    return stop_gradient(16 * eps * (abs(system.t0) + t + eps * system.span))


def next_stop(system: System, agenda: Agenda, after: Array) -> Array:
    """The first declared time or switch of the field beyond `after`, or infinity."""
    stop = jnp.full_like(after, jnp.inf)
    for timed in agenda.timed:
        times = system.elapsed(timed.times)
        stop = jnp.minimum(
            stop, jnp.where(times > after, times, jnp.inf).min(initial=jnp.inf)
        )
    span = system.span
    if has_switches(system.field):
        first = jnp.maximum(after, slack(system, 0 * span))
        stop = jnp.minimum(stop, _next_switch(system, first, jnp.minimum(stop, span)))
    return jnp.where(
        stop <= span + slack(system, span), jnp.minimum(stop, span), jnp.inf
    )


def due(system: System, agenda: Agenda, stop: Array) -> list[Array]:
    """Which of the declared times are this stop."""
    near = slack(system, stop)
    return [abs(system.elapsed(timed.times) - stop) <= near for timed in agenda.timed]


def delay(system: System, agenda: Agenda, stop: Array) -> Array:
    """Zero, with the derivative of the time of this stop."""
    total, count = jnp.zeros_like(stop), jnp.zeros_like(stop)
    for timed, now in zip(agenda.timed, due(system, agenda, stop), strict=True):
        total += jnp.where(now, system.elapsed(timed.times), 0).sum()
        count += now.sum(dtype=stop.dtype)
    time = total / jnp.maximum(count, 1)
    if has_switches(system.field):
        near = slack(system, stop)
        ahead = _distances(stop_gradient(system), stop - near)
        closing = (ahead == ahead.min()) & (ahead <= 2 * near)

        def margin(t: Array) -> Array:
            return jnp.where(
                closing, switches(system.field, system.time(t)).margins, 0
            ).sum()

        # Newton's steps towards the root carry its derivatives, each to a higher order.
        root = stop - near
        speed = stop_gradient(jax.jvp(margin, (root,), (jnp.ones_like(root),))[1])
        for _ in range(2):
            change = margin(root) / jnp.where(closing.any(), speed, 1)
            root -= change - stop_gradient(change)
        time = jnp.where(count > 0, time, root)
    return time - stop_gradient(time)


def _distances(system: System, t: Array) -> Array:
    """How far each margin could last, if it bent towards zero as sharply as it bends."""

    def with_rate(function: Callable[[Array], Array]) -> Callable[[Array], tuple]:
        return lambda t: jax.jvp(function, (t,), (jnp.ones_like(t),))

    margins = with_rate(lambda t: switches(system.field, system.time(t)).margins)
    (margin, rate), (_, bend) = with_rate(margins)(t)  # pyright: ignore[reportArgumentType]
    reach = jnp.hypot(rate, jnp.sqrt(2 * margin * abs(bend))) - rate
    # A margin that overflows is far from any switch.
    is_closing = (reach > 0) & (reach < jnp.inf) & (margin < jnp.inf)
    return jnp.where(is_closing, 2 * (margin / reach), jnp.inf)


def _next_switch(system: System, start: Array, end: Array) -> Array:
    """A bracketed Newton search. The first time with other labels, or infinity."""

    def labels(t: Array) -> Array:
        return jnp.nan_to_num(switches(system.field, system.time(t)).labels)

    def narrow(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        guess = low + jnp.minimum(_distances(system, low).min(), GLANCE * system.span)
        guess = jnp.where(guess < high, jnp.minimum(guess, end), (low + high) / 2)
        near = slack(system, guess) / 8
        for t in (jnp.maximum(guess - near, low), guess + near):
            same = (labels(t) == first).all() & (t < high)
            low, high = (
                jnp.where(same, t, low),
                jnp.where(same, high, jnp.minimum(t, high)),
            )
        return low, high

    def is_wide(bracket: tuple[Array, Array]) -> Array:
        low, high = bracket
        return (low < end) & (high - low > slack(system, low) / 2)

    first = labels(start)
    return jax.lax.while_loop(is_wide, narrow, (start, jnp.full_like(start, jnp.inf)))[
        1
    ]


class Crossing(NamedTuple):
    fraction: Array  # of the step, just past the first crossing; infinite if none
    fired: Array
    side: Array  # the last sign of each condition other than zero, or the one it fired into
    is_smooth: Array  # whether the samples resolve the conditions


def first_crossing(
    conditions: Callable[[Array], Array], side: Array, directions: np.ndarray
) -> Crossing:
    """Where, in a step, a condition first leaves the side that it was on."""

    def crossed(values: Array, side: Array) -> Array:
        return (jnp.sign(values) * side < 0) & (directions != side)

    def look(
        carry: tuple[Array, ...], fraction: Array
    ) -> tuple[tuple[Array, ...], Array]:
        side, high, side_before = carry
        values = conditions(fraction)
        is_first = crossed(values, side).any() & (high > 1)
        high, side_before = (
            jnp.where(is_first, fraction, high),
            jnp.where(is_first, side, side_before),
        )
        return (
            jnp.where(abs(values) > 0, jnp.sign(values), side),
            high,
            side_before,
        ), values

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        beyond = crossed(conditions(middle), side_before).any()
        return jnp.where(beyond, low, middle), jnp.where(beyond, middle, high)

    fractions = np.arange(1, SAMPLES + 1, dtype=side.dtype) / SAMPLES
    none = jnp.array(jnp.inf, side.dtype)
    (side, high, side_before), values = jax.lax.scan(
        look, (side, none, side), jnp.asarray(fractions)
    )
    eps = jnp.finfo(side.dtype).eps
    _, high = jax.lax.while_loop(
        lambda bracket: bracket[1] - bracket[0] > 2 * eps,
        halve,
        (high - 1 / SAMPLES, high),
    )
    fired = crossed(conditions(jnp.minimum(high, 1)), side_before) & (high <= 1)
    side = jnp.where(fired, -side_before, side)
    wiggles = abs(jnp.diff(values, 3, axis=0)).max(axis=0)
    return Crossing(
        high, fired, side, (wiggles <= 0.01 * abs(values).max(axis=0)).all()
    )
