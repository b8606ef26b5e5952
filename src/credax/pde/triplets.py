"""A PDE's stepper: twins in time, and beside them the gap to a rival grid's solution.

The gap takes the coarse twin's steps, so it holds no error of time's own.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from credax.ode.method import Report
from credax.ode.stepper import Outcome, Path, Reading, Restart, Step, Stepper
from credax.ode.system import System
from credax.pde.bars import Gap, bars
from credax.pde.evaluation import Settled
from credax.pde.lines import Lines
from credax.pde.methods import GridMethod
from credax.pde.plan import Plan
from credax.pde.scheme import Moved, Scheme, Stride, Track, largest

# The share of the gap, and of a step's change, that the step's error may be.
RESOLVED = 0.03
# In radians, for a wave that passes nonlinear terms which may be idle at the step's ends.
LARGEST_TURN = 1.0


class Three(NamedTuple):
    coarse: Track
    fine: Track
    gap: Track | None


class State(NamedTuple):
    tracks: Three
    before: tuple[Array | None, ...]  # their values where the step began
    size: Array
    peak: Array  # of each component
    lost: Array  # the size of a gap that could not be followed
    lines: Lines
    settled: Settled


class Triplets(Stepper):
    method: GridMethod

    measures_noise: ClassVar[bool] = False
    knows_shapes: ClassVar[bool] = True

    def gauge(self, system: System, y: Array) -> Array:
        return largest(_plan(system).split(y))

    def start(self, system: System, t: Array, y: Array, size: Array) -> State:
        lines = system.field
        assert isinstance(lines, Lines)
        scheme = self.method.scheme(lines, y.dtype, {})
        value, error = scheme.enter(y), stop_gradient(lines.start_error)
        scheme.settle(system.seen_time(t), value)
        gap = None if error is None else scheme.enter(error)
        peak = stop_gradient(scheme.sizes(value))
        state = State(None, (), 0 * size, peak, 0 * peak, lines, scheme.settled)  # pyright: ignore[reportArgumentType]
        return self._fresh(system, state, t, (value, value, gap), size)

    def restart(self, system: System, state: State, restart: Restart) -> State:
        scheme, gap = self._scheme(state), state.tracks.gap
        flat = restart.cross(self.path(state), 0)
        fine = scheme.enter(flat)
        coarse = fine + state.tracks.coarse.value - state.tracks.fine.value
        values = coarse, fine, gap and gap.value
        return self._fresh(system, state, restart.t, values, restart.size)

    def _fresh(
        self, system: System, state: State, t: Array, values: tuple, size: Array
    ) -> State:
        scheme, time, size = (
            self._scheme(state),
            system.seen_time(t),
            system.direction * size,
        )
        coarse = scheme.start(time, values[0], size)
        fine = scheme.start(time, values[1], size / 2)
        gap = (
            None
            if values[2] is None
            else scheme.resting(stop_gradient(coarse), values[2])
        )
        return state._replace(
            tracks=Three(coarse, fine, gap), before=values, size=0 * size
        )

    def attempt(
        self, system: System, state: State, step: Step
    ) -> tuple[State, Outcome]:
        scheme, old = self._scheme(state), state.tracks
        size = system.direction * step.size
        whole = Stride(system.seen_time(step.end), size, step.ratio, step.tolerance)
        if step.is_probe:
            coarse = scheme.step(old.coarse, whole, None)[0]
            rows = (
                coarse.track.value,
                coarse.track.value - old.coarse.value,
                coarse.correction,
            )
            y, change, correction = (scheme.leave(row)[None] for row in rows)
            outcome = Outcome(y, change, Report(correction, y, y, y, y))
            return state._replace(tracks=old._replace(coarse=coarse.track)), outcome
        coarse, gap = scheme.step(old.coarse, whole, old.gap)
        first = whole._replace(
            t=system.seen_time(step.end - step.size / 2), size=size / 2
        )
        half = scheme.step(old.fine, first, None)[0]
        fine = scheme.step(
            half.track, whole._replace(size=size / 2, ratio=jnp.ones_like(size)), None
        )[0]
        outcome, peak, is_lost = self._outcome(
            *stop_gradient((state, size, (coarse, half, fine, gap))), step
        )
        apart, lost = None, state.lost
        if gap is not None:
            apart = jax.tree.map(lambda x: jnp.where(is_lost, 0, x), gap.track)
            apart = apart._replace(nearness=gap.track.nearness)
            lost = jnp.where(is_lost, peak, lost)
        before = tuple(track and track.value for track in old)
        tracks = Three(coarse.track, fine.track, apart)
        return state._replace(
            tracks=tracks, before=before, size=size, peak=peak, lost=lost
        ), outcome

    def _outcome(
        self,
        state: State,
        size: Array,
        moves: tuple[Moved, Moved, Moved, Moved | None],
        step: Step,
    ) -> tuple[Outcome, Array, Array]:
        """With a column for each component: its size, not its nodes, sets its tolerance."""
        scheme, (*twins, gap) = self._scheme(state), moves
        coarse, _, fine = twins
        eps = jnp.finfo(size.dtype).eps
        y = scheme.sizes(fine.track.value)
        change = scheme.sizes(fine.track.value - state.tracks.fine.value)
        corrections = jnp.stack([scheme.sizes(each.correction) for each in twins])
        peak = jnp.maximum(state.peak, y)
        floor = 1e-3 * step.tolerance + 300 * eps * peak
        # A faint instability must be followed, though its errors are within tolerance.
        excess = corrections[0] / (RESOLVED * change + floor)
        turn = scheme.turn(fine.track.value, size) / LARGEST_TURN
        excess = jnp.maximum(excess, turn**scheme.order)
        is_lost = jnp.array(False)
        if gap is not None:
            apart = scheme.sizes(gap.track.value)
            in_time = scheme.sizes(coarse.track.value - fine.track.value)
            error = scheme.sizes(gap.correction) / (
                RESOLVED * apart + 0.1 * in_time + floor
            )
            excess = jnp.maximum(excess, jnp.where(apart < 10 * peak.max(), error, 0))
            is_lost = ~(apart < jnp.finfo(size.dtype).max ** 0.4).all()
        is_solved = coarse.is_solved & twins[1].is_solved & fine.is_solved
        excess = jnp.where(is_solved, 0 if step.on_fixed_grid else excess, 1e3)
        remainder = np.eye(3, 1, dtype=size.dtype) * (excess * step.tolerance / 3)[None]
        ys = jnp.broadcast_to(y, corrections.shape)
        drive = jnp.broadcast_to(peak + eps ** (1 / 3) * peak.max(), ys.shape)
        report = Report(corrections, remainder, jnp.ones_like(ys), drive, 0 * ys[:, 0])
        ys = jnp.where(jnp.isfinite(corrections), ys, jnp.nan)
        return (
            Outcome(ys, jnp.broadcast_to(jnp.minimum(change, y), ys.shape), report),
            peak,
            is_lost,
        )

    def read(self, state: State, fraction: Array) -> tuple[State, Reading]:
        scheme = self._scheme(state)
        coarse, fine, gap = (
            track and scheme.between(track, before, state.size, fraction, steps)
            for track, before, steps in zip(
                state.tracks, state.before, (1, 2, 1), strict=True
            )
        )
        assert coarse is not None and fine is not None
        ends, before = state.tracks, state.before

        def gaps(now: Array, change: Array) -> Gap:
            return Gap(scheme.leave(now), scheme.leave(change))

        in_time = gaps(coarse - fine, ends.coarse.value - ends.fine.value - before[0] + before[1])
        in_space = ends.gap and gaps(stop_gradient(gap), ends.gap.value - before[2])
        mean, ratio = scheme.leave(fine), self._gap_ratio(state.size.dtype)
        std, space, shapes = bars(
            scheme.plan, mean, in_time, ratio, in_space, state.lost
        )
        change = scheme.leave(ends.fine.value - before[1])
        return state, Reading(mean, std, change, backward=shapes, space=space)

    def path(self, state: State) -> Path:
        scheme, track, before = self._scheme(state), state.tracks.fine, state.before[1]
        assert before is not None
        return lambda fraction: scheme.leave(
            scheme.between(track, before, state.size, fraction, 2)
        )

    def votes(self, dtype: np.dtype) -> np.ndarray:
        fine = self._gap_ratio(dtype)
        return np.array([1, fine, fine], dtype)

    def _gap_ratio(self, dtype: np.dtype) -> float:
        return 2.0 ** (self.method.convergence(dtype) - 1) - 1

    def _scheme(self, state: State) -> Scheme:
        return self.method.scheme(state.lines, state.size.dtype, dict(state.settled))


def _plan(system: System) -> Plan:
    assert isinstance(system.field, Lines)
    return system.field.plan
