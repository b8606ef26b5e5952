"""Starting afresh after a jump."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from credax.gauss.small import norm
from credax.ode import control
from credax.ode.control import Pace
from credax.ode.cursor import Cursor
from credax.ode.probe import along
from credax.ode.problem import Problem
from credax.ode.result import Result
from credax.ode.segment import Approach, Log, Segment, cross
from credax.ode.stepper import Path, Restart


def restart(problem: Problem, direction: Problem | None, cursor: Cursor) -> Cursor:
    """Pass the stop that the last step has reached."""
    fixed, old, stepper = stop_gradient(problem), cursor.segment, problem.stepper
    assert old is not None and fixed.agenda is not None
    agenda, t = fixed.agenda, old.stop
    new = old.following(fixed.system, agenda)
    onward = new.confine(fixed.system)

    def near_stop(path: Path) -> Path:
        return lambda delay: path(1 + (t - cursor.t + delay) / cursor.size)

    answer = stepper.path(stop_gradient(cursor.state))
    found = (
        old.settled(fixed.system, agenda, near_stop(answer)) if agenda.triggers else old
    )

    def crossing(problem: Problem, path: Path, wobble: Array | float) -> Array:
        assert problem.agenda is not None
        return cross(
            problem.system,
            problem.agenda,
            found,
            new,
            near_stop(path),
            cursor.size,
            wobble,
        )

    y = crossing(fixed, answer, 0.0)
    slope = onward.rate(t, y)
    scale = cursor.scale._replace(
        peak=jnp.maximum(cursor.scale.peak, abs(fixed.gauge(y)))
    )
    size = control.first_step(fixed, scale, fixed.gauge(slope), t)

    def passed(problem: Problem, state: Any) -> Any:
        system = new.confine(problem.system)
        fresh = Restart(
            t, size, size / cursor.size, functools.partial(crossing, problem)
        )
        return stepper.restart(system, state, fresh)

    probe = cursor.probe
    state = passed(problem, cursor.state)
    tangent = along(passed, problem, direction, cursor.state, probe and probe.tangent)
    result = Result.where(
        jnp.isfinite(slope).all(), Result.success, Result.field_not_finite
    )
    log = cursor.log
    if log is not None:
        approach = old.approach(fixed.system, agenda, near_stop(answer))
        new = new.faced(
            old.fired,
            approach,
            lambda delay: agenda.conditions(
                fixed.system.time(t + delay), y + delay * slope
            ),
            size,
        )
        log = _logged(
            problem, cursor, found, approach, log, near_stop(stepper.path(cursor.state))
        )
        ends = np.array([trigger.reset is None for trigger in agenda.triggers])
        result = Result.where(
            (log.total > agenda.rows) | old.is_crowded(fixed.system, approach),
            Result.too_many_events,
            result,
        )
        result = Result.where((old.fired & ends).any(), Result.event, result)
    counts = cursor.counts._replace(restarts=cursor.counts.restarts + 1)
    spent = counts.restarts > problem.max_steps
    pace = Pace.start(size)
    probe = probe and probe._replace(tangent=tangent)
    result = Result.where(spent, Result.max_steps_reached, result)
    return Cursor(
        t, size, state, probe, pace, scale, cursor.watch, counts, result, new, log
    )


def _logged(
    problem: Problem,
    cursor: Cursor,
    old: Segment,
    approach: Approach,
    log: Log,
    path: Path,
) -> Log:
    system, agenda = problem.system, problem.agenda
    assert agenda is not None
    delay = old.delay(system, agenda, path, cursor.size)
    fraction = 1 + (old.stop - cursor.t + delay) / cursor.size
    reading = problem.stepper.read(cursor.state, fraction)[1]
    std = norm(reading.std, jnp.finfo(delay.dtype).eps * reading.mean)
    time_std = approach.time_std(stop_gradient(std))
    return log.add(
        old.fired,
        system.time(old.stop + delay),
        time_std,
        reading._replace(mean=path(delay), std=std),
    )
