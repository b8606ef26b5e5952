"""Time stepping from an uncertain start, with a Gaussian process at every time."""

from typing import Any

import numpy as np

from credax.gauss.checks import as_real, is_traced
from credax.gp.domains import Box, as_domain
from credax.gp.functionals import grid, nodes
from credax.gp.information import flattened
from credax.gp.kernels import Matern
from credax.gp.parameters import Parameter
from credax.gp.process import GP
from credax.gp.rates import as_equations, unknowns_in
from credax.gp.sides import TIME
from credax.gp.slabs import Slabs, stacked
from credax.gp.stretching import Stretch
from credax.pde import Grid

# Carried points along each axis, by the number of axes.
POINTS, POINTS_BEYOND = {1: 64, 2: 16}, 6
# What a step aims at for its third difference in time, as a share of the field's range.
BEND, MOST_BEND = 1e-3, 1e-2
# Short steps cannot mend what the points miss, so the aim grows by this multiple of that.
SLACK = 30


def evolve(
    equations: Any,
    start: Any,
    ts: Any,
    where: Any,
    bc: Any = None,
    *,
    points: Any = None,
    max_steps: int = 2000,
    conductivity: Any = None,
    args: Any = None,
) -> list[GP]:
    """A Gaussian process of the solution for each time, from data on its start.

    The steps adapt to the solution, and the carried points gather where it is steep. The
    uncertainty of the start is propagated to first order, and that of each step is added.

    Args:
        equations: An expression that is zero, such as `u.d(t) - u.d(x, 2)`, or a list with
            one for each unknown. They are of first order in t, and may be nonlinear.
        start: `Data` or `Equation`s in space alone, or a `GP` such as an earlier result.
        ts: Increasing times. The first is that of `start`.
        where: A `Box` in space, or a `cx.Grid`.
        bc: As for `boundary`. It holds for each unknown that has a derivative in space. Or a
            dictionary from unknowns to their own conditions.
        points: How many to carry along each axis. By default 64 in one dimension and 16 in
            two, or as many as the grid has.
        max_steps: The most steps to try.
        conductivity: As for `boundary`.
        args: As for `boundary`.

    Returns:
        A process in space for each of `ts`. Ask one as in `states[-1].mean(u, x=xs)`, or
        condition it on more data and evolve it further.
    """
    equations, ts, box = as_equations(equations), as_real(ts, "ts"), as_domain(where)
    if is_traced((equations, ts, bc, args, start)):
        raise TypeError(
            "gp.evolve chooses its steps and points in Python, so it cannot run under jit, "
            "vmap or grad. There, use cx.solve with a cx.Gaussian start."
        )
    ts = ts.astype(float)
    if (
        ts.ndim != 1
        or len(ts) < 2
        or not np.isfinite(ts).all()
        or min(np.diff(ts)) <= 0
    ):
        raise ValueError("`ts` must be two or more finite times, in increasing order.")
    if not isinstance(box, Box) or not box.ranges or TIME in box.ranges:
        raise TypeError(
            "`where` must be a box in space alone, such as gp.Box(x=(0, 1))."
        )
    if names := nodes(equations, Parameter, "name"):
        raise TypeError(
            f"Give a number for {names[0]}. To estimate it, use gp.identify."
        )
    if len(unknowns := unknowns_in(equations)) != len(equations):
        raise ValueError(
            f"`equations` must have one for each of {', '.join(map(str, unknowns))}, but "
            f"has {len(equations)}."
        )
    if points is None:
        usual = POINTS.get(len(box.ranges), POINTS_BEYOND)
        points = where.shape if isinstance(where, Grid) else usual
    if min(box.counts(points).values()) < 4:
        raise ValueError(f"`points` must be at least 4 along each axis, not {points}.")
    slabs = Slabs(
        equations, box, bc, points=points, conductivity=conductivity, args=args
    )
    start = start if isinstance(start, GP) else _fitted(start, slabs, ts[0], box)
    march = _March(slabs, box, start, ts, max_steps)
    return [start, *map(march.to, ts[1:])]


def _fitted(start: Any, slabs: Slabs, time: float, box: Box) -> GP:
    information = flattened(start)
    unknowns = unknowns_in(information)
    if lacking := {u.name for u in unknowns_in(slabs.fields)} - set(map(str, unknowns)):
        raise ValueError(f"`start` says nothing of {min(lacking)}. Add gp.Data on it.")
    prior = GP(unknowns, Matern(slabs.nu, on=list(box.ranges)))
    return prior.condition(information, slabs.conditions(unknowns, time, box.ranges))


class _March:
    """The latest process, and the step and the points that suit it."""

    def __init__(
        self, slabs: Slabs, box: Box, start: GP, ts: np.ndarray, max_steps: int
    ) -> None:
        self._slabs, self._state, self._steps_left = slabs, start, max_steps
        self._time, self._step = ts[0], ts[1] - ts[0]
        self._least_step = max(1e-12 * self._step, 1e-14 * abs(ts).max())
        self._axes = {name: Stretch.even(x) for name, x in box.ranges.items()}
        # The greatest range so far of each field and unknown, or zero until it has one.
        self._watched = {x.name: x for x in [*slabs.fields, *slabs.unknowns]}
        self._spans = np.zeros(len(self._watched))
        for _ in range(3):
            values = np.asarray(start.mean(self._carried()))
            self._spans[: len(values)] = _spans(values)
            self._adapt(values)

    def to(self, end: float) -> GP:
        while self._time < end:
            carried = self._carried()
            known = np.asarray(self._state.mean(carried)), self._state.cov(carried)
            while not self._tried(end, *known):
                pass
        return self._state

    def _tried(self, end: float, values: np.ndarray, cov: Any) -> bool:
        """Take one step if it is good, and choose the next."""
        self._require_progress()
        count = np.ceil((end - self._time) / self._step)
        self._step = (end - self._time) / count
        times = self._time, end if count == 1 else self._time + self._step
        sizes = np.where(self._spans > 0, self._spans, self._spans.max() or 1.0)
        named = dict(zip(self._watched, sizes, strict=True))
        found = self._slabs.stepped(self._axes, times, values, cov, named)
        if found is None:
            self._step /= 5
            return False
        new, blur = found
        where = grid(**{TIME: np.linspace(*times, 4), **self._slabs.nodes(self._axes)})
        path = np.asarray(GP(new).mean(stacked(list(self._watched.values()), where)))
        spans = np.maximum(self._spans, _spans(path))
        self._spans = np.where(self._spans > 0, self._spans, spans)
        bends = abs(np.diff(path, 3, axis=1)).reshape(len(path), -1).max(axis=1)
        allowed = min(BEND + SLACK * blur, MOST_BEND) * (spans + 1e-6 * sizes)
        bend = max((bends / allowed)[: len(values)]) + 1e-9
        self._step *= np.clip(bend ** (-1 / 3), 0.2, 3)
        if bend > 4:
            return False
        self._state, self._time, self._spans = GP(new), times[1], spans
        self._adapt(path[: len(values), -1])
        return True

    def _carried(self) -> Any:
        return stacked(self._slabs.fields, grid(**self._slabs.nodes(self._axes)))

    def _adapt(self, values: np.ndarray) -> None:
        spans = self._spans[: len(values)]
        shares = (values.T / np.where(spans > 0, spans, np.inf)).T
        for i, (name, x) in enumerate(self._slabs.nodes(self._axes).items(), 1):
            changes = abs(np.diff(shares, axis=i)).swapaxes(0, i)
            steepest = changes.reshape(len(changes), -1).max(axis=1)
            self._axes = self._axes | {name: self._axes[name].adapted(x, steepest)}

    def _require_progress(self) -> None:
        self._steps_left -= 1
        if self._steps_left < 0 or self._step < self._least_step:
            cause = "ran out of steps" if self._steps_left < 0 else "found no step"
            raise RuntimeError(
                f"gp.evolve {cause} at t = {self._time:g}. Check that the solution stays "
                "finite, that the equations are defined there, and that `bc` suits them. "
                "Then raise `points` or `max_steps`."
            )


def _spans(fields: np.ndarray) -> np.ndarray:
    """The range of each, or zero if that is only rounding."""
    flat = fields.reshape(len(fields), -1)
    spans = np.ptp(flat, axis=1)
    return np.where(spans > 1e-7 * abs(flat).max(axis=1), spans, 0)
