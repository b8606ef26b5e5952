"""The marginal likelihood of a spectrum, amplitudes and noise levels, and its greatest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import approx_fprime, lsq_linear

from credax.gp.exact.charts import Chart
from credax.gp.exact.readings import Reading, Table, table
from credax.gp.exact.ridge import Ridge
from credax.gp.exact.spectrum import Spectrum, spread, waves_of
from credax.gp.exact.waves import Frame, Waves, joined


class Settings(NamedTuple):
    """The logarithms of what is fitted."""

    lengths: np.ndarray
    tail: np.ndarray
    amplitudes: np.ndarray  # one for each chart
    noise: np.ndarray  # the factor on each reading's noise

    @property
    def spectrum(self) -> Spectrum:
        return Spectrum(np.exp(self.lengths), np.exp(self.tail[0]))

    def noise_share(self, readings: Sequence[Reading]) -> float:
        """The least noise, as a share of the greatest amplitude."""
        levels = self.noise + [reading.log_level for reading in readings]
        return np.exp(levels.min() - self.amplitudes.max())

    def like(self, vector: np.ndarray) -> "Settings":
        return Settings(*np.split(vector, np.cumsum(list(map(len, self)))[:-1]))

    def filled(self, *numbers: float) -> np.ndarray:
        """A vector with one number throughout each field."""
        return np.repeat(np.array(numbers, float), list(map(len, self)))


class Weighed(NamedTuple):
    """The solve on all rows, and on the premises alone.

    `cost` is minus the log-likelihood of the other values, given the premises.
    """

    stds: np.ndarray
    ridge: Ridge
    premises: Ridge | None
    cost: float

    @property
    def weights(self) -> np.ndarray:
        return self.stds * self.ridge.weights


def weigh(rows: Table, stds: np.ndarray, log_noise: np.ndarray) -> Weighed:
    factors = np.exp(-log_noise)[rows.owners]
    design, values = factors[:, None] * rows.design * stds, factors * rows.values
    ridge, is_premise = Ridge(design, values), rows.is_premise[rows.owners]
    cost = ridge.cost + (rows.counts * ~rows.is_premise) @ log_noise
    if not is_premise.any():
        return Weighed(stds, ridge, None, cost)
    premises = Ridge(design[is_premise], values[is_premise])
    return Weighed(stds, ridge, premises, cost - premises.cost)


class Fitted(NamedTuple):
    evidence: "Evidence"
    settings: Settings
    weighed: Weighed
    cost: float  # minus the log posterior density of the settings

    @property
    def is_roomy(self) -> bool:
        """Whether the data leave most features undetermined, as error bars need."""
        return self.weighed.ridge.shares[1].mean() < 0.2


class Evidence:
    """Frequencies laid to suit `start`, which serve nearby settings with other weights.

    `extra` adds waves whose weights have given standard deviations. Exact premises could
    use up all the features, so unless `is_roomy` they share the least noise of the rest.
    """

    def __init__(
        self,
        charts: Sequence[Chart],
        start: Settings,
        readings: Sequence[Reading],
        frame: Frame,
        features: int,
        extra: tuple[Waves, np.ndarray] | None = None,
        is_roomy: bool = False,
    ) -> None:
        self.charts, self.start, self.readings = charts, start, readings
        depth = min(start.noise_share(readings), 0.1) ** 2 / 100
        self.nodes = spread(charts, start.spectrum, features, depth)
        self.waves, self.given = waves_of(self.nodes, frame), np.zeros(0)
        if extra:
            self.waves, self.given = joined([self.waves, extra[0]]), np.log(extra[1])
        self.rows = table(readings, self.waves, frame)

        levels = np.array([reading.log_level for reading in readings])
        leader = np.argmin(np.where(self.rows.is_premise, np.inf, levels + start.noise))
        is_tied = (
            self.rows.is_premise & (levels < levels[leader] + 1e-6) & (not is_roomy)
        )
        self.sources = np.where(is_tied, leader, np.arange(len(readings)))
        self.offsets = levels[self.sources] - levels

        # A weak Gaussian prior, and a pull on the noise. If that was stated, the pull
        # yields only to a misfit of three standard errors.
        self.centre = start.filled(-1, -2, 0, 0)
        self.precision = start.filled(0.5, 0.25, 0.05, 0)
        self.pull = start.filled(0, 0, 0, 0)
        self.pull[-len(readings) :] = [
            3 * np.sqrt(2 * len(r.values)) if r.is_stated else 0.15 for r in readings
        ]
        self.pull[-len(readings) :][is_tied] = 0
        self.low, self.high = start.filled(0, -8, -25, 0), start.filled(0, 0.7, 10, 25)
        axes = len(start.lengths)
        # A single mode that the data hardly show is not thereby small.
        self.low[axes + 1 : -len(readings)][[not chart.free for chart in charts]] = 0
        self.low[:axes], self.high[:axes] = start.lengths - 1, start.lengths + 1

    def at(self, vector: np.ndarray) -> Fitted:
        settings = self.start.like(vector)
        settings = settings._replace(noise=settings.noise[self.sources] + self.offsets)
        weighed = weigh(self.rows, np.exp(self._log_stds(vector)), settings.noise)
        prior = self.precision @ (vector - self.centre) ** 2 / 2 + self.pull @ vector
        return Fitted(self, settings, weighed, float(weighed.cost + prior))

    def best(self, rounds: int = 30) -> Fitted:
        """Newton's method within a box that shrinks when a step fails."""
        vector, radius = np.concatenate(self.start).clip(self.low, self.high), 2.0
        best = self.at(vector)
        for _ in range(rounds):
            gradient, root = self.slopes(best, 0.01)
            target = -np.linalg.solve(root.T, gradient)
            while True:
                limits = np.clip(
                    [self.low - vector, self.high - vector], -radius, radius
                )
                step = lsq_linear(root, target, tuple(limits), method="bvls").x
                if -gradient @ step < 0.05 + 5e-4 * len(self.rows.values):
                    return best
                if (trial := self.at(vector + step)).cost < best.cost:
                    break
                radius = abs(step).max() / 3
            best, vector, radius = trial, vector + step, min(2 * radius, 3)
        return best

    def slopes(self, fitted: Fitted, damping: float) -> tuple[np.ndarray, np.ndarray]:
        """The cost's gradient, and a triangular root of its curvature plus `damping`."""
        vector, rows = np.concatenate(fitted.settings), self.rows
        _, ridge, premises, _ = fitted.weighed
        by_column = approx_fprime(vector, self._log_stds, 1e-6)
        by_reading = np.eye(len(vector))[-len(rows.counts) :][self.sources]
        by_row = by_reading[rows.owners]

        def of(ridge: Ridge, by_row: np.ndarray) -> np.ndarray:
            of_rows, of_columns = ridge.shares
            rise = (of_columns - ridge.weights**2) @ by_column
            return rise - (of_rows + ridge.residual**2) @ by_row

        gradient = of(ridge, by_row) + (rows.counts * ~rows.is_premise) @ by_reading
        gradient += self.precision * (vector - self.centre) + self.pull
        if premises:
            gradient -= of(premises, by_row[rows.is_premise[rows.owners]])
        # The average of the observed and the expected information needs only solves.
        changes = ridge.design @ (by_column * ridge.weights[:, None])
        whitened = ridge.fit(changes + by_row * ridge.residual[:, None])
        prior = np.diag(np.sqrt(self.precision + damping))
        stacked = np.vstack([2**0.5 * np.vstack(whitened), prior])
        return gradient, np.linalg.qr(stacked).R

    def _log_stds(self, vector: np.ndarray) -> np.ndarray:
        settings = self.start.like(vector)
        parts = zip(self.nodes, settings.amplitudes, strict=True)
        logs = [n.log_variances(settings.spectrum) / 2 + size for n, size in parts]
        return np.concatenate([*logs, self.given])
