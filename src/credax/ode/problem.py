"""An initial value problem, with all that decides its steps."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from jax import Array

from credax.gauss.checks import is_traced
from credax.ode.events import Agenda
from credax.ode.jacobian import Jacobian
from credax.ode.result import Result, explain
from credax.ode.stepper import Stepper
from credax.ode.system import System
from credax.ode.tolerance import Tolerance
from credax.tracing.pytree import pytree, static


@pytree
class Problem:
    system: System
    y0: Array
    tolerance: Tolerance
    dt: Array | None
    max_steps: Array | np.ndarray
    stepper: Stepper
    progress: bool = static()

    agenda: Agenda | None = None  # None if the solution is smooth throughout
    dtmax: Array | None = None

    def gauge(self, y: Array) -> Array:
        return self.stepper.gauge(self.system, y)

    @property
    def phases(self) -> tuple[Jacobian, ...]:
        """The kinds of step that may be taken, the first one first."""
        if self.system.mass is not None:
            return (Jacobian.DENSE,)
        return self.stepper.method.jacobians(len(self.y0))


def refuse_faults(ts: Any, tolerance: Tolerance, dt: Any) -> None:
    """At once, where the numbers are known."""
    if not is_traced((ts, tolerance, dt)):
        for fault, found in faults(np, ts, tolerance, dt):
            if found:
                raise ValueError(explain(fault, ts.dtype))


def faults(
    xp: ModuleType, ts: Any, tolerance: Tolerance, dt: Any
) -> Iterator[tuple[Result, Any]]:
    """What may be wrong with the input. `xp` is NumPy for numbers that are known."""
    eps = np.finfo(ts.dtype).eps
    span, resolution = abs(ts[-1] - ts[0]), eps * abs(ts[0])
    steps = ts[1:] - ts[:-1]
    yield (
        Result.bad_times,
        ~(((steps >= 0).all() | (steps <= 0).all()) & (span < np.inf)),
    )
    # Large times that are all equal were probably distinct before they were rounded.
    merged = (resolution > 0.01) & (len(ts) > 1)
    yield Result.unresolved_times, (span < 64 * resolution) & ((span > 0) | merged)
    rtol, atol = tolerance
    usable = (rtol >= 8 * eps) & (rtol < 1) & xp.all((atol >= 0) & (atol < np.inf))
    yield Result.bad_tolerance, ~usable
    if dt is not None:
        yield Result.bad_step, ~((dt > 16 * (eps * span + resolution)) & (dt < np.inf))
