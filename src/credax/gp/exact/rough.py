"""A rough rival to the fitted prior, for solutions with a corner, a kink or a jump.

The likelihood rewards each digit that is predicted. So where most values are very smooth,
such as a constant start, it favours a smooth prior however badly that meets the others.
Errors at left-out values have no such reward, and they weigh the two priors here.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial import KDTree

from credax.gp.exact.charts import Chart
from credax.gp.exact.evidence import Fitted, Weighed, weigh
from credax.gp.exact.readings import Reading, Table, table, thinned
from credax.gp.exact.spectrum import Spectrum, spread, waves_of
from credax.gp.exact.waves import Frame, Waves, joined

MOST_VALUES = 1024
TAIL, LENGTHS = 1.0, (1, 1 / 4)  # Matérn's nu = 1, over the frame or a part of it
LEAST_NOISE = 1e-6  # of a reading's unit, since the features are few
LEAST_SHARE = 0.01
# A rival that errs by more than this share of the values does not resolve them.
MOST_ERROR = 0.15
# The rival is cautious, so the truth lies within this many of its stds.
BAND = 3


class Belief(NamedTuple):
    """Waves whose weights have this mean, and covariance `root @ root.T + diag(stds**2)`."""

    waves: Waves
    weights: np.ndarray
    root: np.ndarray
    stds: np.ndarray


def with_rough_rival(
    belief: Belief, fitted: Fitted, charts: Sequence[Chart], frame: Frame
) -> Belief:
    """The mixture of both posteriors, weighed steeply towards the one that errs less."""
    given, rows = fitted.evidence.readings, fitted.evidence.rows
    pairs = zip(given, fitted.settings.noise, strict=True)
    noisy = [r._replace(noise=r.noise * np.exp(factor)) for r, factor in pairs]
    error = _left_out_error(fitted.weighed, rows, noisy)
    noise = np.average(_levels(noisy) ** 2, weights=rows.counts)
    is_misfit = belief.stds.any()  # some of that noise is no noise
    is_hidden = not is_misfit and noise > max(error / 4, LEAST_NOISE**2)
    if is_hidden or not any(chart.free for chart in charts):
        return belief
    rivals = (
        _rival(charts, length, thinned(readings, MOST_VALUES), frame)
        for readings in ([noisy, given] if is_misfit else [noisy])
        for length in LENGTHS
    )
    rival_error, waves, weighed = min(rivals, key=lambda found: found[0])
    if rival_error > MOST_ERROR**2:
        return belief
    root = weighed.stds[:, None] * weighed.ridge.root()
    rival = Belief(waves, weighed.weights, root, 0 * weighed.stds)
    error += _stray_error(belief, rival, thinned(given, MOST_VALUES), frame)
    share = error**2 / (error**2 + rival_error**2)
    return _mixed(belief, rival, share) if share > LEAST_SHARE else belief


def _rival(
    charts: Sequence[Chart], length: float, readings: Sequence[Reading], frame: Frame
) -> tuple[float, Waves, Weighed]:
    """Its left-out error, waves and solve. No fit can switch off one of its charts."""
    readings = [
        r._replace(noise=np.maximum(r.noise, LEAST_NOISE * r.unit)) for r in readings
    ]
    values = sum(len(reading.values) for reading in readings)
    features = 1024 if values <= MOST_VALUES / 2 else 2048
    # The frequencies must reach well past what the values resolve, or no doubt is left.
    dimension = max(len(chart.free) for chart in charts)
    length *= min(1, features / 8 / values) ** (1 / dimension)
    spectrum = Spectrum(np.full(len(frame.lengths), length), TAIL)
    nodes = spread(charts, spectrum, features, LEAST_NOISE**2)
    waves = waves_of(nodes, frame)
    rows = table(readings, waves, frame)

    def solved(size: float) -> Weighed:
        # A single mode, such as a constant, may be far larger than what varies about it.
        stds = [
            np.exp(each.log_variances(spectrum) / 2) * (size if each.chart.free else 5)
            for each in nodes
        ]
        return weigh(rows, np.concatenate(stds), np.zeros(len(readings)))

    # Scores weighted by themselves size it for the roughest part, and not the average.
    squares = np.divide(*solved(1).ridge.left_out()) ** 2
    weighed = solved(np.sqrt(squares @ squares / max(squares.sum(), 1e-300)))
    return _left_out_error(weighed, rows, readings), waves, weighed


def _left_out_error(
    weighed: Weighed, rows: Table, readings: Sequence[Reading]
) -> float:
    """Its mean square, in the readings' units."""
    # Where `table` merged rows, values outnumber features, and one less changes little.
    is_merged = (np.bincount(rows.owners) < rows.counts)[rows.owners]
    errors = np.where(is_merged, weighed.ridge.residual, weighed.ridge.left_out()[0])
    return _squares(errors * _levels(readings)[rows.owners]).sum() / rows.counts.sum()


def _stray_error(
    belief: Belief, rival: Belief, readings: Sequence[Reading], frame: Frame
) -> float:
    """The mean square gap between the means near the values, where it leaves the band.

    A smooth fit may meet a jump with a ripple that vanishes at every given point.
    """
    places = [
        np.stack([r.sites.points[name] for name in frame.coordinates], 1)
        / frame.lengths
        for r in readings
    ]
    tree, strays = KDTree(np.unique(np.concatenate(places), axis=0)), []
    for reading, own in zip(readings, places, strict=True):
        nearest = np.minimum(tree.query(own, 3)[1], tree.n - 1)[:, 1:]
        for neighbours in tree.data[nearest.T]:
            # The golden section, since a ripple may vanish half way too.
            between = (own + 0.382 * (neighbours - own)) * frame.lengths
            points = dict(zip(frame.coordinates, between.T, strict=True))
            sites = dataclasses.replace(reading.sites, points=points)
            smooth, rough = (
                reading.sums @ x.waves.features(frame, sites) for x in (belief, rival)
            )
            gap = abs(smooth @ belief.weights - rough @ rival.weights)
            band = BAND * np.linalg.norm(rough @ rival.root, axis=1)
            strays.append(gap * (gap > band) / reading.unit)
    return float(_squares(np.concatenate(strays)).mean())


def _mixed(first: Belief, second: Belief, share: float) -> Belief:
    """With the mean and covariance of a mixture that holds `share` of the second."""
    rest = 1 - share
    roots = block_diag(rest**0.5 * first.root, share**0.5 * second.root)
    gap = (share * rest) ** 0.5 * np.append(first.weights, -second.weights)
    return Belief(
        joined([first.waves, second.waves]),
        np.append(rest * first.weights, share * second.weights),
        np.column_stack([np.asarray(roots), gap]),
        np.append(rest**0.5 * first.stds, share**0.5 * second.stds),
    )


def _squares(errors: np.ndarray) -> np.ndarray:
    """At most one, or a wild guess at an outermost point would outweigh all the rest."""
    return np.minimum(errors**2, 1)


def _levels(readings: Sequence[Reading]) -> np.ndarray:
    return np.exp([reading.log_level for reading in readings])
