"""Error bars from two filters in lock-step, one with half the step of the other.

The gap between them has been carried through the same dynamics as the error, so it has
the error's shape, and is about 2 ** (order + 1) times as large.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from credax.gauss.roots import safe_sqrt
from credax.gauss.small import norm
from credax.ode.method import Filter, Method, Report
from credax.ode.prior import evaluate
from credax.ode.rounding import misrounded, misrounding, scattered
from credax.ode.stepper import (
    Outcome,
    Path,
    Reading,
    Restart,
    Step,
    Stepper,
    beyond_noise,
    choose,
)
from credax.ode.system import System

COARSE, HALFWAY, FINE = range(3)
# The weight of the past in the gap's running mean square, at each step.
MEMORY = 0.9
# At this share of a component's range, the gap is no larger than the error.
LOST = 0.15


class Doubt(NamedTuple):
    """What the gap now may hide, for each component."""

    recent: Array  # its running root mean square, which bridges zero crossings
    apart: Array  # its mean square over recent time, as a share of the range
    low: Array
    high: Array

    def including(self, y: Array) -> "Doubt":
        """With a range that holds `y`, and of which the old gaps are a smaller share."""
        low, high = jnp.minimum(self.low, y), jnp.maximum(self.high, y)
        shrunk = _share(self.high - self.low, high - low)
        return Doubt(self.recent, self.apart * shrunk, low, high)


class Twins(NamedTuple):
    origin: Array  # the filters hold what lies beyond this, so sums lose no digits
    filters: Filter  # stacked: coarse, halfway, fine
    before: Array  # the value of each where its step began
    doubt: Doubt
    doubt_before: Doubt
    tolerance: Array


class Twin(Stepper):
    method: Method

    def start(self, system: System, t: Array, y: Array, size: Array) -> Twins:
        zero = jnp.zeros_like(y)
        doubt = Doubt(zero, zero, y, y)
        gap = misrounding(y, self._gap_ratio(y.dtype))
        return self._fresh(system, t, y, gap, size, doubt, zero + 1)

    def restart(self, system: System, state: Twins, restart: Restart) -> Twins:
        def crossed(is_coarse: Array) -> Array:
            return restart.cross(
                lambda at: state.origin + jnp.where(is_coarse, *self._paths(state, at)),
                jnp.where(is_coarse, self._gap_ratio(restart.t.dtype), 0),
            )

        coarse, fine = jax.lax.map(crossed, jnp.array([True, False]))
        doubt = state.doubt.including(fine)
        return self._fresh(
            system, restart.t, fine, coarse - fine, restart.size, doubt, state.tolerance
        )

    def _fresh(
        self,
        system: System,
        t: Array,
        y: Array,
        gap: Array,
        size: Array,
        doubt: Doubt,
        tolerance: Array,
    ) -> Twins:
        def start(row: tuple[Array, Array]) -> Filter:
            size, offset = row
            return self.method.begin(system, t, y, offset, size)

        sizes = size * np.array([1, 0.5, 0.5], y.dtype)
        offsets = jnp.stack([gap, jnp.zeros_like(y), jnp.zeros_like(y)])
        filters = jax.lax.map(start, (sizes, offsets))
        before = jax.vmap(lambda mean: evaluate(mean, -1))(filters.mean)
        return Twins(y, filters, before, doubt, doubt, tolerance)

    def attempt(
        self, system: System, state: Twins, step: Step
    ) -> tuple[Twins, Outcome]:
        dtype = state.origin.dtype
        origin = state.origin + state.filters.mean[FINE, 0]
        value_row = np.arange(state.filters.mean.shape[1])[:, None] == 0
        moved = jnp.where(value_row, (origin - state.origin)[None], 0)
        old = state.filters._replace(mean=state.filters.mean - moved[None])
        # The coarse twin's field is off by an amplified rounding error, so that the gap
        # also shows what the dynamics make of rounding.
        rounding = self._gap_ratio(dtype) * jnp.finfo(dtype).eps
        wobble = rounding * scattered(origin)

        coarse, fine = _row(old, COARSE), _row(old, FINE)

        def advance(
            state: Filter, row: Array
        ) -> tuple[Filter, tuple[Filter, Report, Array | None]]:
            state = choose(row == COARSE, coarse, choose(row == HALFWAY, fine, state))
            size = jnp.where(row == COARSE, step.size, step.size / 2)
            end = jnp.where(row == HALFWAY, step.end - size, step.end)
            # Thrice, to cover the rounding of the field's arithmetic as well.
            own = misrounded(system, 3 * self._gap_ratio(dtype), row == COARSE)
            exact = step.slope(own, end, size, origin)
            factor = 1 + jnp.where(row == COARSE, wobble, 0)
            slope = exact._replace(value=lambda y: factor * exact.value(y))
            new, report = self.method.step(
                state, slope, jnp.where(row == FINE, 1, step.ratio)
            )
            new, projection = self.conserve(own, new, end, origin, extent)
            return new, (new, report, projection)

        extent = stop_gradient(state.doubt.high - state.doubt.low + step.tolerance)
        rows = _in_turn(advance, coarse, 1 if step.is_probe else 3)
        filters, report, projection = jax.tree.map(
            lambda rows: jnp.broadcast_to(rows, (3, *rows.shape[1:])), rows
        )
        values = filters.mean[:, 0]
        gap = values[COARSE] - values[FINE]
        kick = stop_gradient(
            jnp.where(gap < 0, -1, 1) * self._roughness(report, step.noise)
        )
        coarse_value = (np.arange(3) == COARSE)[:, None, None] & value_row[None]
        mean = filters.mean + jnp.where(coarse_value, kick[None, None], 0)
        before = jnp.stack([old.mean[COARSE, 0], old.mean[FINE, 0], values[HALFWAY]])
        # A stiff component is nearly exact at the nodes, but not between them.
        coarse = _row(filters._replace(mean=mean), COARSE)
        middle = self.method.between(coarse, origin, before[COARSE], -0.5)
        between = middle - values[HALFWAY]
        widest = jnp.maximum(abs(gap + kick), abs(between))
        new = Twins(
            origin,
            filters._replace(mean=mean),
            before,
            self._doubt(state, step, origin + values[FINE], widest),
            state.doubt,
            step.tolerance,
        )
        changes = jax.vmap(self.method.sweep, (0, None))(filters, origin)
        return new, Outcome(origin[None] + values, changes, report, projection)

    def read(self, state: Twins, fraction: Array) -> tuple[Twins, Reading]:
        coarse, fine = self._paths(state, fraction)
        gap, y = coarse - fine, state.origin + fine
        recent, apart, low, high = jax.tree.map(
            lambda old, new: old + fraction * (new - old),
            state.doubt_before,
            state.doubt,
        )
        # Twins that have drifted far apart, as in chaos, no longer bound the error.
        apart = jnp.maximum(apart, _share(gap, high - low))
        lost = (high - low) * safe_sqrt(apart) * jnp.minimum(1, apart / LOST**2)
        ratio = self._gap_ratio(y.dtype)
        std = norm(gap / ratio, recent / ratio, lost)
        change = self.method.change(_row(state.filters, FINE), state.origin)
        return state, Reading(y, std, 2 * change, gap=gap / ratio)

    def path(self, state: Twins) -> Path:
        return lambda fraction: state.origin + self._paths(state, fraction)[1]

    def votes(self, dtype: np.dtype) -> np.ndarray:
        fine = self._gap_ratio(dtype)
        return np.array([1, fine, fine], dtype)

    def _gap_ratio(self, dtype: np.dtype) -> float:
        """A quarter of what short steps give, since long ones give less."""
        return 2.0 ** (self.method.convergence(dtype) - 2)

    def _roughness(self, report: Report, noise: Array) -> Array:
        """What to add to the gap where halving the step gained little, as at a kink."""
        coarse, *fine = beyond_noise(report.correction, noise[None])
        ratio = self._gap_ratio(coarse.dtype)
        excess = jnp.maximum(sum(fine) - 4 * coarse / ratio, 0)
        # In a stiff step the kick would count as an error, however short the next step.
        return 0.4 * ratio * excess / (1 + report.stiffness[COARSE] ** 2)

    def _doubt(self, state: Twins, step: Step, y: Array, gap: Array) -> Doubt:
        recent, apart, low, high = state.doubt.including(y)
        # What is remembered shrinks with the solution, and fades sooner over long steps.
        recent *= jnp.sqrt(jnp.minimum(step.tolerance / state.tolerance, 1))
        kept = jnp.clip(1 - 2 * step.size / step.end, 0.5, MEMORY)
        noise = self._gap_ratio(y.dtype) * step.noise
        recent = norm(jnp.sqrt(kept) * recent, jnp.sqrt(1 - kept) * gap, noise)
        # Twins that have parted can meet again by chance, so that is forgotten slowly.
        share = _share(gap, high - low)
        weight = jnp.minimum(jnp.where(share > apart, 10, 3) * step.size / step.end, 1)
        return Doubt(recent, apart + weight * (share - apart), low, high)

    def _paths(self, state: Twins, fraction: Array) -> tuple[Array, Array]:
        """The coarse and the fine twin's mean within the last step."""

        def value(row: int, position: Array) -> Array:
            own = _row(state.filters, row)
            return self.method.between(own, state.origin, state.before[row], position)

        halves = value(FINE, 2 * fraction - 2), value(HALFWAY, 2 * fraction - 1)
        return value(COARSE, fraction - 1), jnp.where(fraction > 0.5, *halves)


def _in_turn(advance: Callable[[Filter, Any], Any], state: Filter, count: int) -> Any:
    """A scan, which compiles sooner, unless the copies that it makes are large."""
    if state.mean.shape[1] < 500:
        return jax.lax.scan(advance, state, jnp.arange(count))[1]
    rows = []
    for row in range(count):
        state, outputs = advance(state, row)
        rows.append(outputs)
    return jax.tree.map(lambda *parts: jnp.stack(parts), *rows)


def _row(filters: Filter, row: int) -> Filter:
    return jax.tree.map(lambda rows: rows[row], filters)


def _share(gap: Array, extent: Array) -> Array:
    gap, extent = stop_gradient((jnp.abs(gap), extent))
    return jnp.where(gap < extent, gap / extent, jnp.sign(gap)) ** 2
