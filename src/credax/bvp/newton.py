"""The iterated smoother on one mesh: Newton's method, damped.

A step is shortened until the correction that would follow it is smaller than the step
itself (Deuflhard's natural monotonicity test), which no scaling of the equations affects.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.bvp.equations import Equations, Residual
from credax.bvp.path import Path, Values
from credax.bvp.smoother import Smoother, Step, linearise
from credax.ode.result import Result
from credax.ode.tolerance import Tolerance

MOST_ITERATIONS = 30
SHORTEST = 1e-4
BOLDEST = 100
# Where a component is below this share of its typical size, only that share is resolved.
SMALL = 0.03


class Gauge(NamedTuple):
    """How large an error in each component may be."""

    tolerance: Tolerance
    typical: Array
    noise: Array  # the typical rounding error

    def allowed(self, size: Array) -> Array:
        rtol, atol = self.tolerance
        floor = jnp.where(atol > 0, atol, rtol * SMALL * self.typical)
        return rtol * size + floor + 30 * self.noise

    @property
    def scale(self) -> Array:
        """Units for the states, where rounding may be all that a component holds."""
        scale = self.typical + self.noise * jnp.finfo(self.noise.dtype).eps ** -0.5
        return jnp.where(scale > 0, scale, jnp.where(scale.max() > 0, scale.max(), 1))


class Iterate(NamedTuple):
    values: Values
    smoother: Smoother
    gauge: Gauge
    rounding: Values  # one draw of the rounding error
    damping: Array
    iterations: Array
    is_running: Array
    result: Result


def iterate(
    equations: Equations,
    path: Path,
    gauge: Gauge,
    least: Array,
    is_bold: Array,
    steps: Step,
) -> Iterate:
    """Errors below `least` count as rounding. `steps` is room to write in.

    A bold iteration also takes steps that lead uphill, and so can cross a singularity.
    """

    def sizes(values: Values) -> Array:
        return path.with_values(values).sizes()

    def improve(last: Iterate) -> Iterate:
        here = path.with_values(last.values)
        smoother = linearise(equations, here, last.gauge.scale, last.smoother.steps)
        residual = equations.residual(here, smoother.steps.defects)
        # Zero is not rounded, which would hide that a problem is singular.
        unit = (last.gauge.typical.max() == 0).astype(least.dtype)
        step, rounding = (
            smoother.solve(residual),
            smoother.solve(_shaken(smoother, unit)),
        )
        typical, length, noise = map(sizes, (last.values, step, rounding))
        gauge = Gauge(last.gauge.tolerance, jnp.maximum(typical, length), noise + least)
        units = gauge.allowed(gauge.typical)

        def measure(sizes: Array) -> Array:
            return jnp.sqrt(jnp.mean((sizes / units) ** 2))

        def attempt(trial: tuple[Array, Values, Array]) -> tuple[Array, Values, Array]:
            damping = trial[0] / 3
            moved = path.with_values(last.values.moved(step, damping))
            following = smoother.solve(equations.residual(moved))
            return damping, following, measure(sizes(following))

        def is_progress(damping: Array, left: Array) -> Array:
            return (
                left < jnp.where(is_bold, BOLDEST, 1 - damping / 4) * measure(length)
            ) | (left < 1e-3)

        longest = jnp.where(measure(length) < 1, 1, jnp.minimum(3 * last.damping, 1))
        damping, following, left = jax.lax.while_loop(
            lambda trial: ~is_progress(trial[0], trial[2]) & (trial[0] > SHORTEST),
            attempt,
            (3 * longest, step, jnp.full_like(longest, jnp.inf)),
        )
        is_stalled = ~is_progress(damping, left)
        is_solved = ~is_stalled & (damping > 0.99) & (left < 0.03)
        # Where the field jumps with the state, the equations may have no exact solution.
        is_solved |= is_stalled & (measure(length) < 1)
        moved = last.values.moved(step, damping)
        values = jax.tree.map(
            lambda old, new, more: jnp.where(
                is_stalled, old, new + jnp.where(is_solved, more, 0)
            ),
            last.values,
            moved,
            following,
        )
        size = jnp.where(is_solved, gauge.typical, typical).max() + unit
        is_regular = (noise <= jnp.finfo(size.dtype).eps ** 0.25 * size).all()
        result = _verdict(
            is_solved, is_regular & (length < jnp.inf).all(), residual, path
        )
        is_running = ~is_stalled & ~is_solved & (last.iterations + 1 < MOST_ITERATIONS)
        return Iterate(
            values,
            smoother,
            gauge,
            rounding,
            damping,
            last.iterations + 1,
            is_running,
            result,
        )

    scale = gauge.scale
    first = Iterate(
        path.values,
        Smoother(path, scale, steps, jnp.eye(2 * len(scale), dtype=scale.dtype), scale),
        gauge,
        path.values,
        jnp.ones_like(least),
        jnp.zeros((), np.int32),
        jnp.array(True),
        Result.no_convergence,
    )
    return jax.lax.while_loop(lambda last: last.is_running, improve, first)


def _shaken(smoother: Smoother, unit: Array) -> Residual:
    """A residual like that which rounding leaves."""
    generator = np.random.default_rng(0)

    def shake(size: Array) -> Array:
        factors = generator.uniform(0.5, 1, size.shape)
        return size * (factors * generator.choice([-1, 1], size.shape)).astype(
            size.dtype
        )

    defects, gaps, conditions = smoother.rounding
    gaps += jnp.finfo(unit.dtype).eps * unit
    return jax.tree.map(shake, Residual(defects, gaps, conditions))


def _verdict(
    is_solved: Array, is_regular: Array, residual: Residual, path: Path
) -> Result:
    def is_finite(so_far: Array, defects: Array) -> tuple[Array, None]:
        return so_far & jnp.isfinite(defects).all(), None

    at_ends = jnp.isfinite(residual.conditions).all()
    is_defined = path.mesh.sweep(is_finite, at_ends, residual.defects)[0]
    result = Result.where(is_solved, Result.success, Result.no_convergence)
    result = Result.where(is_regular, result, Result.singular)
    return Result.where(is_defined, result, Result.guess_not_finite)
