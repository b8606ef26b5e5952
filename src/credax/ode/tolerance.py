"""How large an error each component may make in one step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.ode.rounding import scattered
from credax.ode.stepper import Outcome, Step, beyond_noise
from credax.ode.system import System

# A component is resolved to this share of its peak, however large `atol` is.
COARSEST = 1e-3
# A component counts as no smaller than its change over this many steps.
SWEEP = 3
# After this many steps, what has not outgrown the others' rounding is taken to be that.
PATIENCE = 5000


class Scale(NamedTuple):
    """What the solve has learned about each component's size."""

    atol: Array
    peak: Array
    borrowed: Array  # the largest component's size, for those that start at zero
    # One that rises from zero as a power of time has no scale of its own until it slows.
    rising: Array
    slope_noise: Array  # the rounding error of the field
    allowed: Array  # the tolerance in the last step
    noise: Array  # the rounding error of the last step


class Judgement(NamedTuple):
    """One row for each row of an outcome."""

    allowed: Array
    noise: Array

    def error(self, estimate: Array, votes: np.ndarray) -> Array:
        """The largest error, in units of its tolerance. NaN counts as infinite."""
        weights = votes[:, None] / self.allowed
        # Noise never shortens a step, but a quickly growing step would amplify it.
        ratios = jnp.maximum(
            beyond_noise(estimate, self.noise) * weights,
            jnp.minimum(estimate * weights, 0.04),
        )
        return jnp.where(jnp.isnan(ratios), jnp.inf, ratios).max()


class Tolerance(NamedTuple):
    """An `atol` of zero follows the component's scale."""

    rtol: Array
    atol: Array

    def start(self, y: Array, reach: Array) -> Scale:
        """`reach` is how far the field alone would carry a state that is all zero."""
        largest = jnp.abs(y).max()
        largest = jnp.where(largest > 0, largest, jnp.where(reach > 0, reach, 1))
        zero = jnp.zeros_like(y)
        scale = Scale(
            self.atol, abs(y), jnp.where(y == 0, largest, 0), y == 0, zero, zero, zero
        )
        return scale._replace(allowed=self._absolute(scale) + self.rtol * abs(y))

    def judge(self, scale: Scale, outcome: Outcome, step: Step) -> Judgement:
        report, size, eps = outcome.report, step.size, jnp.finfo(step.size.dtype).eps
        # A stiff step extrapolates from values, so their own rounding counts too.
        noise = size * scale.slope_noise[None] / report.damping + eps / 2 * report.drive
        # A component that is zero by symmetry takes its scale from its neighbours.
        magnitude = jnp.maximum(outcome.magnitude, COARSEST * report.drive)
        magnitude = jnp.maximum(
            magnitude, jnp.minimum(SWEEP, 0.03 / self.rtol) * abs(outcome.change)
        )
        # Time itself cannot resolve how a jump lifts a component that had dwindled.
        unresolved = jnp.minimum(100 * eps * step.end / size, 1) ** 4 * (
            scale.peak + scale.borrowed
        )
        allowed = self._absolute(scale)[None] + self.rtol * (
            magnitude + unresolved[None]
        )
        return Judgement(allowed + 100 * noise, noise)

    def _absolute(self, scale: Scale) -> Array:
        limits = jnp.finfo(scale.peak.dtype)
        given = jnp.minimum(scale.atol, COARSEST * (scale.peak + scale.borrowed))
        unknown = jnp.where(scale.rising, scale.borrowed, 0)
        # What has dwindled may grow again, so it keeps its digits far below its peak.
        negligible = limits.eps**2 * scale.peak + limits.eps**0.5 * unknown
        atol = jnp.where(scale.atol > 0, given, self.rtol * negligible)
        return atol + limits.tiny / limits.eps


def learn(
    scale: Scale,
    system: System | None,
    outcome: Outcome,
    judgement: Judgement,
    t: Array,
    size: Array,
    attempts: Array,
) -> Scale:
    """The scale after a step of this size that ended at `t`. `system` is for its noise."""
    y, change = outcome.y[-1], outcome.change[-1]
    rising = scale.rising & (t * abs(change) >= 0.75 * size * abs(y))
    faint = scale.peak < 1e3 * jnp.finfo(y.dtype).eps * scale.borrowed
    slope_noise = scale.slope_noise
    if system is not None:
        slope_noise = jax.lax.cond(
            attempts % 8 == 0,
            lambda: jnp.maximum(_noise(system, t, y, attempts), scale.slope_noise / 4),
            lambda: scale.slope_noise,
        )
    return scale._replace(
        peak=jnp.maximum(scale.peak, abs(y)),
        rising=rising | (faint & (attempts > PATIENCE)),
        slope_noise=slope_noise,
        allowed=judgement.allowed[-1],
        noise=judgement.noise[-1],
    )


def _noise(system: System, t: Array, y: Array, seed: Array) -> Array:
    """The field's rounding error: how far it bends over a way too short for bending.

    A jump would look the same, but on one side only.
    """
    eps = jnp.finfo(y.dtype).eps
    time_nudge = eps * (50 * t + 2.3 * jnp.abs(system.t0))
    nudge = 50 * eps * y * scattered(y, seed)
    far = 2.618
    centre, *sides = jax.lax.map(
        lambda way: system(jnp.maximum(t + way * time_nudge, 0), y + way * nudge),
        np.array([0, 1, far, -1, -far], y.dtype),
    )
    bends = (abs(b - centre - far * (a - centre)) for a, b in (sides[:2], sides[2:]))
    noise = jnp.fmin(*bends)
    return jnp.where(jnp.isfinite(noise), noise, 0)
