"""Which frequencies the prior holds, and how much of each.

The density is Student's, (1 + tail r² / 2)^(−1 / tail − d / 2) for r = |ω lengths|. That
gives a Matérn kernel with nu = 1 / tail, and the squared-exponential as `tail` nears 0.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.special import ndtri
from scipy.stats import qmc

from credax.gp.exact.charts import Chart
from credax.gp.exact.waves import Frame, Waves, joined, waves_at


class Spectrum(NamedTuple):
    lengths: np.ndarray  # one for each axis, in those of the frame
    tail: float

    def log_density(self, squared_radii: np.ndarray, dimension: int) -> np.ndarray:
        power = 1 / self.tail + dimension / 2
        return -power * np.log1p(self.tail * squared_radii / 2)


class Nodes(NamedTuple):
    """Points of one chart, and the logarithm of the volume that each stands for."""

    chart: Chart
    exponents: np.ndarray
    log_volumes: np.ndarray

    def log_variances(self, spectrum: Spectrum) -> np.ndarray:
        """For each feature. They sum to one over the points."""
        free = self.chart.free
        radii = ((np.imag(self.exponents) * spectrum.lengths)[:, free] ** 2).sum(1)
        logs = self.log_volumes + spectrum.log_density(radii, len(free))
        return np.repeat(logs - np.logaddexp.reduce(logs), 2 * self.chart.width)


def spread(
    charts: Sequence[Chart], spectrum: Spectrum, features: int, depth: float
) -> list[Nodes]:
    """Nodes for about that many features, down to `depth` times the peak's variance."""
    sampled = sum(chart.branches * chart.width for chart in charts if chart.free)
    count = -(-features // (2 * sampled or 1))
    return [_nodes(chart, spectrum, count, depth) for chart in charts]


def waves_of(nodes: Sequence[Nodes], frame: Frame) -> Waves:
    return joined([waves_at(each.chart, each.exponents, frame) for each in nodes])


def chart_choices(varieties: Sequence[Sequence[Chart]]) -> list[list[Chart]]:
    """Sets of charts to try. Each set is complete, but they suit different solutions.

    A chart in which waves do not grow poses an initial value problem, and for a
    hyperbolic system no other is needed. The others hold what enters through the sides.
    """
    few, many = [], []
    for charts in varieties:
        best = min(charts, key=_growth)
        sides, is_dispersive = _growth(best)
        few += charts if sides == 2 else [best]
        many += charts if sides or is_dispersive else [best]
    return [few, many] if len(many) > len(few) else [few]


def _growth(chart: Chart) -> tuple[int, bool]:
    """In how many directions waves grow without bound, and whether their speed does."""
    if not chart.free:
        return 0, False
    directions = _directions(len(chart.free), 16)
    near, far = (chart.points(size * directions) for size in (1e4, 1e5))
    sides = sum(
        np.nanmax(sign * np.real(far))
        > 1.5 * np.nanmax(sign * np.real(near), initial=1)
        for sign in (1, -1)
    )
    return int(sides), bool(np.nanmax(abs(far)) > 20 * np.nanmax(abs(near)))


def _nodes(chart: Chart, spectrum: Spectrum, count: int, depth: float) -> Nodes:
    """Half follow the prior, and half what data can teach, which reaches further out."""
    dimension = len(chart.free)
    frequencies, log_volumes = np.zeros((1, 0)), np.zeros(1)
    if dimension:
        radii = np.append(0, np.geomspace(1e-3, 300, 2000))
        prior = np.exp(spectrum.log_density(radii**2, dimension))
        shells = radii ** (dimension - 1)
        # However heavy the tail, frequencies that lie far apart resolve nothing.
        useful = np.log1p(prior / depth) / (1 + (radii / count ** (1 / dimension)) ** 6)
        density = sum(x / np.trapezoid(x * shells, radii) for x in (prior, useful))
        mass = cumulative_trapezoid(density * shells, radii, initial=0)
        chosen = np.interp((np.arange(count) + 0.5) / count, mass / mass[-1], radii)
        frequencies = chosen[:, None] * _directions(dimension, count)
        log_volumes = -np.log(np.interp(chosen, radii, density))
    s = chart.points(frequencies / spectrum.lengths[chart.free])
    is_finite = np.isfinite(s).all(2)
    return Nodes(chart, s[is_finite], log_volumes[np.nonzero(is_finite)[0]])


def _directions(dimension: int, count: int) -> np.ndarray:
    """Spread over half of the sphere, since −ω gives the same real solutions as ω."""
    shares = qmc.Halton(dimension, scramble=False).random(count + 1)[1:]
    if dimension == 2:
        return np.stack([np.sin(np.pi * shares[:, 0]), np.cos(np.pi * shares[:, 0])], 1)
    shares[:, 0] = (1 + shares[:, 0]) / 2
    normal = ndtri(shares)
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)
