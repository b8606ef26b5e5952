"""A PDE's stepper: twins in time, and beside them the gap to a rival grid's solution.

The gap takes the coarse twin's steps, so it holds no error of time's own.
"""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from credax.gauss.small import norm
from credax.ode.method import Report
from credax.ode.stepper import Outcome, Path, Reading, Restart, Step, Stepper
from credax.ode.system import System
from credax.pde import bars
from credax.pde.bars import Gap
from credax.pde.differences import Volumes
from credax.pde.evaluation import Settled
from credax.pde.judging import ERROR_SHARE, Moves, is_held_back, judge
from credax.pde.lines import Lines
from credax.pde.methods import GridMethod
from credax.pde.scheme import Role, Scheme, Stride, Track, largest
from credax.pde.unseen import Unseen

# A limiter's kinks keep the error from falling faster than the step's cube.
LIMITED_RATIO = 4.0
PATIENCE = 100


class Run(NamedTuple):
    track: Track
    before: Array  # its value where the step began

    @property
    def change(self) -> Array:
        return self.track.value - self.before


class State(NamedTuple):
    coarse: Run
    fine: Run
    gap: Run | None
    size: Array  # of the last step, with the sign of time's direction
    elapsed: Array  # at its end
    peak: Array  # of each component
    unseen: Unseen
    held_back: Array  # roughly, for how many steps stiffness has been too costly
    lines: Lines
    settled: Settled


class Triplets(Stepper):
    method: GridMethod
    is_on_trial: bool = eqx.field(default=False, static=True)

    measures_noise: ClassVar[bool] = False
    knows_shapes: ClassVar[bool] = True

    def gauge(self, system: System, y: Array) -> Array:
        return largest(_lines(system).plan.split(y))

    def start(self, system: System, t: Array, y: Array, size: Array) -> State:
        lines, zero = _lines(system), jnp.zeros_like(size)
        scheme = self.method.scheme(lines, y.dtype, {})
        value, error = scheme.enter(y), stop_gradient(lines.start_error)
        scheme.settle(system.seen_time(t), value)
        gap = None if error is None else scheme.enter(error)
        runs = _fresh(scheme, system, t, size, value, value, gap)
        peak = stop_gradient(scheme.sizes(value))
        unseen = Unseen.start(stop_gradient(system.seen_time(t)), len(peak))
        return State(*runs, zero, t, peak, unseen, zero, lines, scheme.settled)

    def restart(self, system: System, state: State, restart: Restart) -> State:
        scheme = self._scheme(state)
        fine = scheme.enter(restart.cross(self.path(state), 0))
        coarse = fine + state.coarse.track.value - state.fine.track.value
        gap = state.gap and state.gap.track.value
        coarse, fine, gap = _fresh(
            scheme, system, restart.t, restart.size, coarse, fine, gap
        )
        fine = fine._replace(track=fine.track._replace(slip=state.fine.track.slip))
        return state._replace(coarse=coarse, fine=fine, gap=gap, size=0 * state.size)

    def attempt(
        self, system: System, state: State, step: Step
    ) -> tuple[State, Outcome]:
        scheme, size = self._scheme(state), system.direction * step.size
        t = system.seen_time(step.end)
        whole = Stride(t, size, step.ratio, step.tolerance, (t, state.fine.track.value))
        if step.is_probe:
            return _probe(scheme, state, whole)
        first = whole._replace(
            t=system.seen_time(step.end - step.size / 2), size=size / 2
        )
        second = whole._replace(size=size / 2, ratio=jnp.ones_like(size))
        coarse = scheme.step(state.coarse.track, whole)
        halfway = scheme.step(state.fine.track, first)
        fine = scheme.step(halfway.track, second)
        frozen, before = scheme.frozen(), state.fine.track.value
        gap = state.gap and frozen.follow(
            state.gap.track, *stop_gradient((whole, coarse))
        )
        moves = stop_gradient(Moves(coarse, halfway, fine, gap))
        outcome, peak, lost = judge(
            frozen, moves, stop_gradient(before), state.peak, step
        )
        new = state._replace(
            coarse=Run(coarse.track, state.coarse.track.value),
            fine=Run(fine.track, before),
            size=size,
            elapsed=step.end,
            peak=peak,
        )
        if self.is_on_trial:
            steps_left = stop_gradient(system.span - step.end) / step.size
            vote = 2 * is_held_back(frozen, moves.coarse, steps_left) - 1
            new = new._replace(held_back=jnp.maximum(state.held_back + vote, 0))
            outcome = outcome._replace(gives_up=new.held_back > PATIENCE)
        return _with_gap(frozen, new, moves, lost, stop_gradient(whole)), outcome

    def read(self, state: State, fraction: Array) -> tuple[State, Reading]:
        scheme = self._scheme(state)
        plan, ratio = scheme.plan, self._gap_ratio(state.size.dtype)
        if any(isinstance(axis, Volumes) for axis in plan.grid.axes):
            ratio = min(ratio, LIMITED_RATIO)
        coarse = scheme.between(*state.coarse, state.size, fraction, Role.COARSE)
        fine = scheme.between(*state.fine, state.size, fraction, Role.FINE)
        mean = scheme.leave(fine)
        fields = plan.split(mean)
        gaps = _gaps(scheme, coarse - fine, state.coarse.change - state.fine.change)
        shared = stop_gradient(scheme.shared_error(state.fine.track, state.elapsed))
        time = [
            bars.in_time(plan, u, gap, ratio, x)
            for u, gap, x in zip(fields, gaps, shared, strict=True)
        ]
        space, apart = _in_space(
            scheme.frozen(), *stop_gradient((state, fraction, fields))
        )
        rows = zip(gaps, apart, map(norm, time, space), strict=True)
        shapes = [
            bars.shapes([gap.now / ratio, other], std) for gap, other, std in rows
        ]

        def flat(parts: Iterable[Array]) -> Array:
            return plan.joined(
                [x.astype(u.dtype) for x, u in zip(parts, fields, strict=True)]
            )

        return state, Reading(
            mean,
            flat(time),
            scheme.leave(state.fine.change),
            backward=stop_gradient(
                jnp.stack(list(map(flat, zip(*shapes, strict=True))))
            ),
            space=state.gap and flat(space),
            gap=flat(gap.now / ratio for gap in gaps),
        )

    def path(self, state: State) -> Path:
        scheme = self._scheme(state)
        return lambda at: scheme.leave(
            scheme.between(*state.fine, state.size, at, Role.FINE)
        )

    def votes(self, dtype: np.dtype) -> np.ndarray:
        fine = self._gap_ratio(dtype)
        return np.array([1, fine, fine], dtype)

    def _gap_ratio(self, dtype: np.dtype) -> float:
        """Half of what short steps give, since long ones give less."""
        return 2.0 ** (self.method.convergence(dtype) - 1) - 1

    def _scheme(self, state: State) -> Scheme:
        return self.method.scheme(state.lines, state.size.dtype, dict(state.settled))


def _lines(system: System) -> Lines:
    assert isinstance(system.field, Lines)
    return system.field


def _fresh(
    scheme: Scheme,
    system: System,
    t: Array,
    size: Array,
    coarse: Array,
    fine: Array,
    gap: Array | None,
) -> tuple[Run, Run, Run | None]:
    t, size = system.seen_time(t), system.direction * size
    track = scheme.start(t, coarse, size)
    apart = (
        None
        if gap is None
        else Run(scheme.frozen().start_gap(*stop_gradient((t, track)), gap), gap)
    )
    return (
        Run(track._replace(slip=None), coarse),
        Run(scheme.start(t, fine, size / 2), fine),
        apart,
    )


def _with_gap(
    frozen: Scheme, state: State, moves: Moves, lost: Array, stride: Stride
) -> State:
    """With the gap's step, or with no gap again if that was `lost`."""
    if moves.gap is None or state.gap is None:
        return state
    value, history = (jnp.where(lost.any(), 0, x) for x in moves.gap.track[:2])
    gap = Run(Track(value, history, moves.gap.track.nearness), state.gap.track.value)
    unseen = state.unseen.after(frozen, stride, moves.coarse.track.value, value, lost)
    return state._replace(gap=gap, unseen=unseen)


def _gaps(scheme: Scheme, now: Array, change: Array) -> list[Gap]:
    return list(map(Gap, *(scheme.plan.split(scheme.leave(x)) for x in (now, change))))


def _in_space(
    frozen: Scheme, state: State, fraction: Array, fields: list[Array]
) -> tuple[list[Array], list[Array]]:
    """Each component's bars for the grid's error, and its gap."""
    if state.gap is None:
        return [abs(0 * u) for u in fields], [0 * u for u in fields]
    gap = frozen.between(*state.gap, state.size, fraction, Role.GAP)
    gaps = _gaps(frozen, gap, state.gap.change)
    seen = [
        bars.in_space(frozen.plan, *pair) for pair in zip(fields, gaps, strict=True)
    ]
    values = frozen.lines.values(state.unseen.t, fields, frozen.settled)
    elapsed = jnp.maximum(state.elapsed - (1 - fraction) * abs(state.size), 0)
    now = [gap.now for gap in gaps]
    return state.unseen.widened(values, elapsed, state.peak, now, seen), now


def _probe(scheme: Scheme, state: State, stride: Stride) -> tuple[State, Outcome]:
    """Only the coarse twin's step, with an outcome at the nodes."""
    moved = scheme.step(state.coarse.track, stride)
    run = Run(moved.track, state.coarse.track.value)
    rows = moved.track.value, run.change, ERROR_SHARE * moved.correction
    y, change, correction = (scheme.leave(row)[None] for row in rows)
    unused = jnp.zeros_like(y)
    report = Report(correction, unused, unused, unused, unused)
    return state._replace(coarse=run), Outcome(y, change, report)
