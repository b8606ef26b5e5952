"""A few waves whose frequencies are learned, on top of a broad spectrum.

Lines are added where the residual points, and moved by Gauss-Newton steps. In the end
their derivatives by frequency stay as features, so that the error bars hold the doubt
about the frequencies, and the marginal likelihood pays for having chosen them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from credax.gp.exact.charts import Chart
from credax.gp.exact.evidence import Evidence, Fitted, Weighed, weigh
from credax.gp.exact.learning import FEWEST_FEATURES
from credax.gp.exact.readings import LEAST_NOISE, Reading, table, thinned
from credax.gp.exact.ridge import Ridge
from credax.gp.exact.spectrum import Spectrum, spread
from credax.gp.exact.waves import Frame, Waves, joined, tangents_at, waves_at

MOST_LINES = 48
CANDIDATES, WITNESSES = 4096, 1024  # features and values that a new line is chosen by
STEPS, PATIENCE = 25, 3
# What choosing a line's variance gains in log-likelihood, even on noise.
CHOICE = 2.0
# Lines that use up more of the values than this can fit anything, and mislead.
MOST_SHARE = 2 / 3


class Lines(NamedTuple):
    charts: Sequence[Chart]
    owners: np.ndarray  # the chart of each line, in order
    exponents: np.ndarray
    stds: np.ndarray  # of each line's weights
    level: float  # the noise, as a share of each reading's unit

    def noise(self, readings: Sequence[Reading]) -> np.ndarray:
        """One level serves all, or a few lines would fit one reading and call the rest noise."""
        return np.array([max(np.log(self.level) - r.log_level, 0) for r in readings])

    def by_chart(self) -> list[tuple[Chart, np.ndarray]]:
        return [(self.charts[i], self.owners == i) for i in np.unique(self.owners)]

    @property
    def columns(self) -> np.ndarray:
        """The line of each feature."""
        counts = [2 * self.charts[i].width for i in self.owners]
        return np.repeat(np.arange(len(counts)), counts)

    def waves(self, frame: Frame) -> Waves:
        parts = self.by_chart()
        return joined([waves_at(c, self.exponents[own], frame) for c, own in parts])

    def chosen(self, which: np.ndarray) -> "Lines":
        owners, exponents, stds = (x[which] for x in self[1:4])
        return Lines(self.charts, owners, exponents, stds, self.level)

    def plus(self, new: "Lines") -> "Lines":
        owners, exponents, stds = map(
            np.concatenate, zip(self[1:4], new[1:4], strict=True)
        )
        both = Lines(self.charts, owners, exponents, stds, self.level)
        return both.chosen(np.argsort(owners, kind="stable"))


def fit_lines(
    broad: Fitted,
    readings: Sequence[Reading],
    frame: Frame,
    most: int,
    report: Callable[[float], None],
) -> tuple[Fitted, np.ndarray]:
    """The fit and its lines' exponents. It is `broad` if no line improves on it."""
    charts, spectrum = broad.evidence.charts, broad.settings.spectrum
    few = thinned(readings, WITNESSES)
    counts = [len(reading.values) for reading in few]
    # Candidates lie densely within the broad spectrum, and thinly far beyond it.
    nearest = np.full(len(frame.lengths), min(spectrum.lengths.min(), 0.5))
    spectra = spectrum, Spectrum(nearest, 0.5)
    nodes = [spread(charts, each, CANDIDATES // 2, 1e-3) for each in spectra]
    points = [
        np.concatenate([n.exponents for n in pair]) for pair in zip(*nodes, strict=True)
    ]
    owners = np.repeat(np.arange(len(charts)), list(map(len, points)))
    pool = Lines(charts, owners, np.concatenate(points), np.ones(len(owners)), 0.3)
    waves = pool.waves(frame)
    witness = np.concatenate([reading.whitened(waves, frame) for reading in few])

    lines, residual = pool.chosen(np.arange(0)), witness[:, -1]
    best, stalled, values = None, 0, broad.evidence.rows.counts.sum()
    for _ in range(most):
        if len(lines.owners) >= most or stalled == PATIENCE:
            break
        factors = np.repeat(np.exp(-2 * lines.noise(readings)), counts)
        count = min(1 + len(lines.owners) // 4, most - len(lines.owners))
        new = _most_promising(pool, witness[:, :-1], residual, factors, count)
        lines, weights = _settled(lines.plus(new), readings, frame)
        waves, stds = _with_tangents(lines, weights, frame, 1 / spectrum.lengths)
        weighed = _weighed(lines, waves, stds, readings, frame)
        if weighed.ridge.shares[1].sum() > MOST_SHARE * values:
            break
        cost = weighed.cost + CHOICE * len(lines.owners)
        stalled = 0 if best is None or cost < best[0] - 1 else stalled + 1
        if not stalled:
            best = cost, lines, (waves, stds)
        rows = np.concatenate([r.whitened(lines.waves(frame), frame) for r in few])
        residual = rows @ np.append(-weights, 1)
        report(len(lines.owners) / most)

    if best is None:
        return broad, pool.exponents[:0]
    _, lines, extra = best
    # The broad spectrum now has only the rest to explain.
    start = broad.settings._replace(
        amplitudes=np.full(len(charts), np.log(lines.level)),
        noise=lines.noise(readings),
    )
    both = Evidence(charts, start, readings, frame, FEWEST_FEATURES, extra).best()
    is_better = both.cost + CHOICE * len(lines.owners) < broad.cost
    return (both, lines.exponents) if is_better else (broad, lines.exponents[:0])


def _most_promising(
    pool: Lines,
    design: np.ndarray,
    residual: np.ndarray,
    factors: np.ndarray,
    count: int,
) -> Lines:
    """Matching pursuit, for rows that weigh `factors`."""
    columns, picked = pool.columns, []
    widths = np.bincount(columns)
    norms = np.bincount(columns, factors @ design**2) / widths
    for _ in range(count):
        gains = np.bincount(columns, ((factors * residual) @ design) ** 2)
        picked.append(np.argmax(gains / (norms + 1) / np.sqrt(widths)))
        own, root = design[:, np.isin(columns, picked)], np.sqrt(factors)
        residual = Ridge(root[:, None] * own, root * residual).residual / root
    return pool.chosen(np.unique(picked))


def _settled(
    lines: Lines, readings: Sequence[Reading], frame: Frame
) -> tuple[Lines, np.ndarray]:
    """Frequencies by Levenberg-Marquardt, in turn with variances and noise by MacKay's rule."""

    def solved(lines: Lines) -> Weighed:
        return _weighed(
            lines, lines.waves(frame), lines.stds[lines.columns], readings, frame
        )

    count = sum(len(reading.values) for reading in readings)
    stride, last = 0.3, np.inf
    for _ in range(STEPS):
        now, columns = solved(lines), lines.columns
        if abs(last - now.cost) < 0.2 + 1e-3 * count:
            break
        weights, last = now.weights, now.cost
        known = np.bincount(columns, now.ridge.shares[1]).clip(1e-6)
        misfit = (now.ridge.residual**2).sum() / max(count - known.sum(), 1)
        lines = lines._replace(
            stds=np.sqrt(np.bincount(columns, weights**2) / known).clip(1e-12, 1e3),
            level=np.clip(lines.level * np.sqrt(max(misfit, 1e-6)), LEAST_NOISE, 1),
        )
        before = solved(lines).cost
        for _ in range(4):
            trial = _moved(
                lines, weights, readings, frame, np.full(len(frame.lengths), stride)
            )
            if solved(trial).cost < before:
                lines, stride = trial, min(2 * stride, 1)
                break
            stride /= 8
    while True:
        now, columns = solved(lines), lines.columns
        squared_scores = now.ridge.weights**2 / (1 - now.ridge.shares[1]).clip(1e-12)
        support = np.bincount(columns, squared_scores - 1)
        # The best of so many candidates fits noise this well.
        if len(support) == 1 or support.min() > 2 * np.log(CANDIDATES):
            return lines, now.weights
        lines = lines.chosen(np.arange(len(support)) != support.argmin())


def _moved(
    lines: Lines,
    weights: np.ndarray,
    readings: Sequence[Reading],
    frame: Frame,
    strides: np.ndarray,
) -> Lines:
    """To the mean of the frequencies in the linearised model, each on its own branch."""
    waves, stds = _with_tangents(lines, weights, frame, strides)
    steps = _weighed(lines, waves, stds, readings, frame).weights[len(weights) :: 2]
    exponents = lines.exponents.copy()
    for chart, own in lines.by_chart():
        s, free = exponents[own], chart.free
        step, steps = np.split(steps, [len(s) * len(free)])
        step = step.reshape(len(s), len(free))
        guess = s + np.einsum("nf,nfa->na", step, chart.slopes(s))
        found = chart.points(np.imag(s)[:, free] + step)
        found = np.where(np.isfinite(found), found, s[:, None])
        nearest = abs(found - guess[:, None]).sum(2).argmin(1)
        exponents[own] = found[np.arange(len(s)), nearest]
    return lines._replace(exponents=exponents)


def _weighed(
    lines: Lines,
    waves: Waves,
    stds: np.ndarray,
    readings: Sequence[Reading],
    frame: Frame,
) -> Weighed:
    """By the joint likelihood, since a few lines cannot take premises for granted."""
    rows = table(readings, waves, frame)._replace(
        is_premise=np.zeros(len(readings), bool)
    )
    return weigh(rows, stds, lines.noise(readings))


def _with_tangents(
    lines: Lines, weights: np.ndarray, frame: Frame, strides: np.ndarray
) -> tuple[Waves, np.ndarray]:
    """The waves and their weights' stds, if frequencies are known to within `strides`."""
    columns = lines.columns
    waves, stds = [lines.waves(frame)], [lines.stds[columns]]
    for chart, own in lines.by_chart():
        if chart.free:
            pairs = weights[own[columns]].reshape(own.sum(), chart.width, 2)
            waves.append(
                tangents_at(chart, lines.exponents[own], frame, pairs @ [1, -1j])
            )
            # A tangent's imaginary part would make the frequency complex.
            stds.append(np.tile(np.kron(strides[chart.free], [1, 1e-30]), own.sum()))
    return joined(waves), np.concatenate(stds)
