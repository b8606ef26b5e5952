"""Bayesian optimisation by upper confidence bound, at one fidelity or several."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist

from credax.gauss.checks import as_key, as_real
from credax.gp.domains import Box
from credax.gp.information import Data
from credax.gp.kernels import Kernel
from credax.gp.multifidelity import Climb, Ladder
from credax.gp.operators import Expression, Partial, Unknown
from credax.gp.process import GP

Objective = Callable[..., Any]
# Candidates are drawn all over the box, and then ever closer about the best of them.
CANDIDATES, RADII = 1024, (0.2, 0.05, 0.01, 0.002)
# The stds in the bound. The later ones serve when the first would repeat a point.
WIDTHS, REPEAT = (2.0, 4.0, 16.0, 1e3), 0.005
# A cheap fidelity is run at most so many times for each of `evaluations`.
MOST_CHEAP, MOST_EVALUATIONS = 4, 500


@dataclasses.dataclass(frozen=True)
class Optimum:
    """The best point that was tried, and all that was learned.

    Attributes:
        point: By coordinate.
        value: The objective there, as the process has it, and so without the noise.
        std: The standard deviation of `value`. It says nothing of better points elsewhere.
        points: Every point that was tried, in order, by coordinate.
        values: What the objective returned. NaN marks a failure.
        fidelity: The index of the objective that was run at each.
        process: The `GP` given all the values.
        unknown: What stands for the best objective in `process`.
    """

    point: dict[str, float]
    value: float
    std: float
    points: dict[str, np.ndarray] = dataclasses.field(repr=False)
    values: np.ndarray = dataclasses.field(repr=False)
    fidelity: np.ndarray = dataclasses.field(repr=False)
    process: GP = dataclasses.field(repr=False)
    unknown: Expression = dataclasses.field(repr=False)


def maximise(
    objective: Objective | Sequence[Objective],
    bounds: Box | Mapping[str, Any],
    evaluations: int | None = None,
    *,
    costs: Sequence[float] | None = None,
    noise_std: Any = None,
    kernel: Kernel | None = None,
    key: Array | None = None,
) -> Optimum:
    """Seek the highest value of a costly function in few evaluations.

    Args:
        objective: Any Python function, called with a float for each coordinate by name. Or
            a list of its fidelities, from the cheapest to the best.
        bounds: A `Box`, or a dictionary such as `{"x": (0, 1)}`.
        evaluations: The budget, in runs of the best fidelity. By default 20, and 10 more
            for each range.
        costs: For a list of fidelities, the cost of one run of each, in any unit.
        noise_std: That of the values, or a list with one for each fidelity. By default it
            is estimated.
        kernel: As for `GP`.
        key: For other random choices than the default ones.
    """
    search = Search(1, objective, bounds, evaluations, costs, noise_std, kernel, key)
    return search.run()


def minimise(
    objective: Objective | Sequence[Objective],
    bounds: Box | Mapping[str, Any],
    evaluations: int | None = None,
    *,
    costs: Sequence[float] | None = None,
    noise_std: Any = None,
    kernel: Kernel | None = None,
    key: Array | None = None,
) -> Optimum:
    """As `maximise`, for the lowest value."""
    search = Search(-1, objective, bounds, evaluations, costs, noise_std, kernel, key)
    return search.run()


class Search:
    """Points are rows of shares of the box's ranges, and a level is a fidelity's index."""

    def __init__(
        self,
        sign: int,
        objective: Any,
        bounds: Any,
        evaluations: int | None,
        costs: Any,
        noise_std: Any,
        kernel: Kernel | None,
        key: Array | None,
    ) -> None:
        is_many = isinstance(objective, list | tuple)
        self.sign, self.objectives = sign, list(objective) if is_many else [objective]
        if not self.objectives or not all(map(callable, self.objectives)):
            raise TypeError("`objective` must be a function, or a list of functions.")
        self.box, count = _as_box(bounds), len(self.objectives)
        self.dimension, self.top = len(self.box.ranges), count - 1
        self.budget = 20 + 10 * self.dimension if evaluations is None else evaluations
        if self.budget not in range(4, MOST_EVALUATIONS + 1):
            raise ValueError(
                f"`evaluations` must be a whole number from 4 to {MOST_EVALUATIONS}, not "
                f"{evaluations!r}."
            )
        self.costs = _as_costs(costs, count)
        self.room = (self.budget / np.maximum(self.costs, 1 / MOST_CHEAP)).astype(int)
        self.noises = list(noise_std) if np.ndim(noise_std) else [noise_std] * count
        if len(self.noises) != count:
            raise ValueError(
                "`noise_std` must be one number, or one for each objective."
            )
        names = [f"f{level}" for level in range(self.top)] + ["f"]
        self.unknowns = [Unknown(Partial(name)) for name in names]
        self.ladder = Ladder(names, kernel)
        seed = 0 if key is None else int(jax.random.bits(as_key(key)))
        self.random = np.random.default_rng(seed)
        self.points = np.zeros((0, self.dimension))
        self.values, self.levels = np.zeros(0), np.zeros(0, int)
        # Bad settings should fail now, and not after the first costly runs.
        blank = self.data()
        GP(self.ladder)._completed(blank, [each.functional for each in blank])

    def run(self) -> Optimum:
        self.start()
        fit = Climb(self.ladder, self.data())
        while (left := self.budget - self.costs[self.levels].sum() + 1e-9) >= 1:
            if left < 2:  # the last run goes where the mean is best
                self.evaluate(self.highest(fit.process, 0.0), self.top)
            else:
                point = self.proposal(fit.process)
                self.evaluate(point, self.level_for(fit.process, point, left - 1))
            fit = Climb(self.ladder, self.data())
        if failures := np.isnan(self.values).sum():
            warnings.warn(
                f"`objective` returned NaN or infinity at {failures} points, which count as "
                "missing. The search kept away from them. See `.values` and `.points`.",
                RuntimeWarning,
                stacklevel=3,
            )
        process = fit.with_doubt(fit.process)
        tried = self.points[(self.levels == self.top) & ~np.isnan(self.values)]
        mean, std = self.predicted(process, tried)
        best = np.argmax(self.sign * mean)
        return Optimum(
            self.named(tried[best]),
            float(mean[best]),
            float(std[best]),
            self.laid(self.points),
            self.values,
            self.levels,
            process,
            self.unknowns[-1],
        )

    def start(self) -> None:
        """Spread part of the budget over the box, and more if some runs fail."""
        from scipy.stats import qmc

        design = qmc.Halton(self.dimension, seed=self.random).random(self.room.max())  # pyright: ignore[reportCallIssue]
        for level, room in enumerate(self.room):
            share = self.budget / 4 / self.costs[level] / (self.top or 1)
            wanted = max(3, share // 2 if 0 < level == self.top else int(share))
            for point in design[: max(3, room // 2)]:
                if self.successes(level) < wanted:
                    self.evaluate(point, level)
            if self.successes(level) < 2:
                raise ValueError(
                    "`objective` returned NaN or infinity at nearly every point, such as "
                    f"{self.named(self.points[np.isnan(self.values)][-1])}. Narrow `bounds` "
                    "to where it works."
                )

    def successes(self, level: int) -> int:
        return np.isfinite(self.values[self.levels == level]).sum()

    def evaluate(self, point: np.ndarray, level: int) -> None:
        returned = self.objectives[level](**self.named(point))
        value = np.asarray(returned)
        if value.size != 1 or value.dtype.kind not in "fiub":
            raise TypeError(f"`objective` must return one number, not {returned!r}.")
        self.points = np.vstack([self.points, point])
        self.values = np.append(self.values, value if np.isfinite(value) else np.nan)
        self.levels = np.append(self.levels, level)

    def data(self) -> list[Data]:
        """Runs to come are missing values, so that every round has the same shapes."""
        found = []
        for level, (u, room) in enumerate(zip(self.unknowns, self.room, strict=True)):
            points = np.zeros((room + 2, self.dimension))
            points[-1], values = 1, np.full(room + 2, np.nan)
            count = np.sum(is_ours := self.levels == level)
            points[:count], values[:count] = self.points[is_ours], self.values[is_ours]
            found.append(Data(u.at(self.laid(points)), values, self.noises[level]))
        return found

    def proposal(self, process: GP) -> np.ndarray:
        tried = self.points[self.levels == self.top]
        points = (self.highest(process, width) for width in WIDTHS)
        fresh = (x for x in points if cdist(x[None], tried).min() > REPEAT)
        return next(fresh, self.random.random(self.dimension))

    def highest(self, process: GP, width: float) -> np.ndarray:
        """Where the mean plus `width` stds is highest, away from any failure."""
        points = self.random.random((CANDIDATES, self.dimension))
        some = self.points[-CANDIDATES // 2 :]
        points[: len(some)] = some
        for radius in (*RADII, 0):
            mean, std = self.predicted(process, points)
            has_failed = np.isnan(self.values)[cdist(points, self.points).argmin(1)]
            bound = np.where(has_failed, -np.inf, self.sign * mean + width * std)
            leaders = points[np.argsort(-bound)[:16]]
            steps = radius * self.random.normal(size=points.shape)
            steps[: len(leaders)] = 0
            points = np.clip(np.resize(leaders, points.shape) + steps, 0, 1)
        return points[0]

    def level_for(self, process: GP, point: np.ndarray, spare: float) -> int:
        """The fidelity that tells most about the best one at this point, for its cost."""
        if not self.top:
            return 0
        picks = np.eye(len(self.unknowns))
        each = sum(pick * u for pick, u in zip(picks, self.unknowns, strict=True))
        cov = np.asarray(process.cov(each, **self.laid(point)))
        noises = [
            float(x.noise_std.evaluate({}, {}))  # pyright: ignore[reportOptionalMemberAccess]
            for u in self.unknowns
            for x in process.information
            if x.functional.terms[0].expression.needs == u.needs
        ]
        gain = cov[-1] ** 2 / (np.diag(cov) + np.square(noises)) / self.costs
        is_open = (np.bincount(self.levels) < self.room) & (self.costs <= spare)
        return int(np.argmax(np.where(is_open, gain, -1)))

    def predicted(
        self, process: GP, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        padded = np.resize(points, (CANDIDATES, self.dimension))
        values = self.unknowns[-1].at(self.laid(padded))
        mean, std = np.array([process.mean(values), process.std(values)])
        return mean[: len(points)], std[: len(points)]

    def laid(self, points: np.ndarray) -> dict[str, Any]:
        found = self.box.laid(dict(zip(self.box.ranges, points.T, strict=True)))
        ends = self.box.ranges.items()
        return found | {name: np.clip(found[name], *x) for name, x in ends}

    def named(self, point: np.ndarray) -> dict[str, float]:
        return {name: float(x) for name, x in self.laid(point).items()}


def _as_box(bounds: Any) -> Box:
    if isinstance(bounds, Mapping) and bounds:
        bounds = Box(**{str(name): x for name, x in bounds.items()})
    if not (isinstance(bounds, Box) and bounds.ranges):
        raise TypeError(
            "`bounds` must give a range for each argument of the objective, as in "
            f'{{"x": (0, 1)}} or gp.Box(x=(0, 1)), not {bounds!r}.'
        )
    return bounds


def _as_costs(costs: Any, count: int) -> np.ndarray:
    """In runs of the best fidelity."""
    found = np.asarray(as_real([1.0] if costs is None else costs, "costs"))
    is_valid = found.shape == (count,) and np.all((found > 0) & np.isfinite(found))
    if not is_valid or np.any(np.diff(found) <= 0):
        raise ValueError(
            "`costs` must have a positive number for each objective, rising from the "
            f"cheapest to the best, as in costs=[1, 20], not {costs!r}."
        )
    return found / found[-1]
