"""Information as rows of numbers in the data's own units, and the frame that they set."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg
import scipy.sparse

from credax.gp.domains import Box
from credax.gp.exact.charts import Polynomials
from credax.gp.exact.ridge import flushed
from credax.gp.exact.system import System
from credax.gp.exact.waves import Frame, Waves
from credax.gp.functionals import Functional
from credax.gp.information import Information
from credax.gp.parameters import number
from credax.gp.rows import Rows, Sites, placed_terms

# Relative to the data, the noise of values that are exact.
LEAST_NOISE = 1e-9
CHUNK = 4096
_rows_of = jax.jit(Rows.of)


class Reading(NamedTuple):
    """One piece of information: `sums @ sites` equals `values`, but for noise.

    Its noise is `noise` times a fitted factor of at least one.
    """

    sites: Sites
    sums: scipy.sparse.csr_array
    values: np.ndarray
    noise: np.ndarray
    is_stated: bool
    name: str
    unit: float = 1.0  # the size of its values under a prior of the data's size
    is_premise: bool = False

    @property
    def log_level(self) -> float:
        return np.log(self.noise / self.unit).mean()

    def rough_noise(self, share: float) -> float:
        """The log of the factor that makes the noise a share of the values, if it is less."""
        return max(
            np.log(share * (1 if self.is_premise else _size(self) / self.unit or 1))
            - self.log_level,
            0,
        )

    def chosen(self, rows: np.ndarray | slice) -> "Reading":
        sums = self.sums[rows]
        used = np.unique(sums.indices)
        sites = jax.tree.map(lambda x: x[used], self.sites)
        values, noise = self.values[rows], self.noise[rows]
        return self._replace(
            sites=sites, sums=sums[:, used], values=values, noise=noise
        )

    def whitened(self, waves: Waves, frame: Frame) -> np.ndarray:
        """The features, and the values as a last column, divided by the noise."""
        design = self.sums @ waves.features(frame, self.sites)
        return flushed(np.column_stack([design, self.values]) / self.noise[:, None])


class Table(NamedTuple):
    """Whitened rows with the same likelihood as the readings, and few of them."""

    design: np.ndarray
    values: np.ndarray
    owners: np.ndarray  # the reading of each row
    counts: np.ndarray  # how many values each reading had
    is_premise: np.ndarray


def table(readings: Sequence[Reading], waves: Waves, frame: Frame) -> Table:
    """Its cost is linear in the data, and its memory is bounded."""
    width, blocks = 2 * len(waves.shifts) + 1, []
    for reading in readings:
        block = np.zeros((0, width))
        for start in range(0, len(reading.values), CHUNK):
            part = reading.chosen(slice(start, start + CHUNK))
            block = np.concatenate([block, part.whitened(waves, frame)])
            if len(block) > width:
                block = scipy.linalg.qr(block, mode="r")[0][:width]
        blocks.append(block)
    rows = np.concatenate(blocks)
    owners = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
    counts = np.array([len(reading.values) for reading in readings])
    is_premise = np.array([reading.is_premise for reading in readings])
    return Table(rows[:, :-1], rows[:, -1], owners, counts, is_premise)


def thinned(readings: Sequence[Reading], most: int) -> list[Reading]:
    """About `most` values, at random, with some of each reading."""
    share, kept = most / sum(len(r.values) for r in readings), []
    for reading in readings:
        order = np.random.default_rng(0).permutation(len(reading.values))
        kept.append(reading.chosen(order[: max(int(share * len(order)), 8)]))
    return kept


def read(information: Information) -> Reading:
    """Without its missing values, and in an order that does not depend on the user's."""
    functional, stated = information.functional, information.noise_std
    rows, noise = _rows_of([functional]), 0.0 if stated is None else number(stated)
    sites, sums = jax.tree.map(np.asarray, rows.sites), _sums(functional)
    values, noise = (
        np.broadcast_to(x, functional.shape or 1).ravel().astype(float)
        for x in (information.values, noise)
    )
    terms = [rows.offset, *sites.coefficients.values()]
    if not np.isfinite(terms).all():
        raise ValueError(f"{functional} is NaN or infinite at some of its points.")
    values = values - sums @ np.asarray(rows.offset)
    order = np.lexsort([values, *(sums @ x for x in sites.points.values())])
    reading = Reading(sites, sums, values, noise, stated is not None, repr(functional))
    return reading.chosen(order[~np.isnan(values[order])])


def framed(
    system: System, readings: Sequence[Reading], domain: Box | None
) -> tuple[Frame, list[Reading]]:
    """The frame around the data and the domain, and readings whose noise is positive."""
    if not any(map(_size, readings)):
        raise ValueError(
            "All values are zero or missing, so nothing sets the solution's size. Add data, "
            "or use gp.exact_prior(equations, length, std)."
        )
    if surplus := domain and domain.ranges.keys() - set(system.coordinates):
        raise ValueError(
            f"`domain` has a range of {min(surplus)}, but the coordinates are "
            f"{', '.join(system.coordinates)}."
        )
    ends = [_ends(name, readings, domain) for name in system.coordinates]
    low, high = np.array(ends).T
    lengths, sizes = balanced(system, (high - low) / 2, readings)
    frame = Frame(
        system.coordinates,
        system.unknowns,
        (low + high) / 2,
        lengths,
        1.0 * (high > low),
        sizes,
    )
    units = np.array([_unit(reading, frame) for reading in readings])
    if not units.all():
        raise ValueError(
            f"{readings[int(units.argmin())].name} is zero whatever the unknowns are."
        )
    scale = max(_size(r) / unit for r, unit in zip(readings, units, strict=True))
    readings = [
        r._replace(noise=np.maximum(r.noise, LEAST_NOISE * unit), unit=unit)
        for r, unit in zip(readings, scale * units, strict=True)
    ]
    return dataclasses.replace(frame, sizes=scale * sizes), _with_premises(readings)


def _with_premises(readings: Sequence[Reading]) -> list[Reading]:
    """Some are taken for granted when the prior is judged, such as walls held at zero.

    Otherwise the likeliest prior would be constant, and all else would be noise.
    """
    is_level = [
        len(r.values) > 1 and np.ptp(r.values) <= 1e-12 * r.unit for r in readings
    ]
    if all(is_level):
        is_level = [_size(r) <= 1e-12 * r.unit for r in readings]
    return [r._replace(is_premise=x) for r, x in zip(readings, is_level, strict=True)]


def balanced(
    system: System, lengths: np.ndarray, readings: Sequence[Reading] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The lengths that are zero, and the unknowns' sizes, that make terms most alike.

    This is least squares on logarithms. The data settle what the equations leave open.
    """
    powers, factors = Polynomials.of(system.matrix)
    axes, (_, height, width) = len(lengths), factors.shape
    unknown, equation = np.eye(width), np.eye(height)
    terms: list = [
        [*-powers[p], *unknown[k], *equation[e], -np.log(abs(factors[p, e, k]))]
        for p, e, k in np.argwhere(factors)
    ]
    for reading in filter(_size, readings):
        for (name, along), factor in reading.sites.coefficients.items():
            if gain := np.mean(abs(reading.sums) @ abs(factor)):
                orders = [-along.count(axis) for axis in system.coordinates]
                row = [
                    *orders,
                    *unknown[system.unknowns.index(name)],
                    *np.zeros(height),
                ]
                terms.append(1e-4 * np.array([*row, np.log(_size(reading) / gain)]))
    matrix = np.reshape(terms, (-1, axes + width + height + 1))
    is_open = np.append(lengths == 0, np.ones(width + height, bool))
    logs = np.zeros(len(is_open))
    logs[~is_open] = np.log(lengths[lengths > 0])
    logs[is_open] = np.linalg.lstsq(
        matrix[:, :-1][:, is_open], matrix[:, -1] - matrix[:, :-1] @ logs
    )[0]
    return np.exp(logs[:axes]), np.exp(logs[axes : axes + width])


def _ends(name: str, readings: Sequence[Reading], domain: Box | None) -> np.ndarray:
    """A lone outermost point is seldom on the edge, which lies a few gaps further."""
    places = np.concatenate([reading.sites.points[name] for reading in readings])
    ends = np.array([places.min(), places.max()])
    if domain and name in domain.ranges:
        return np.sort([*ends, *domain.ranges[name]])[[0, -1]]
    if np.ptp(ends) < 1e-14 * abs(ends).max():  # one place, but for rounding
        return ends[[0, 0]]
    is_lone = (places[:, None] == ends).sum(0) == 1
    return ends + is_lone * [-2, 2] * np.ptp(ends) / len(places)


def _size(reading: Reading) -> float:
    return scipy.linalg.norm(reading.values) / len(reading.values) ** 0.5


def _unit(reading: Reading, frame: Frame) -> float:
    """Its typical size, for unknowns of their sizes that vary over the frame's lengths."""
    total = sum(
        abs(factor)
        * frame.sizes[frame.unknowns.index(name)]
        / np.prod([frame.lengths[frame.coordinates.index(axis)] for axis in along])
        for (name, along), factor in reading.sites.coefficients.items()
    )
    return float(np.mean(abs(reading.sums) @ total))


def _sums(functional: Functional) -> scipy.sparse.csr_array:
    """`Rows.summed` as a sparse matrix, from which rows can be picked."""
    rows, entries = np.arange(functional.size).reshape(*functional.shape, 1), []
    for term, place in placed_terms([functional]):
        sites = np.arange(place.start, place.stop).reshape(term.site_shape)
        given = (
            (sites[..., None], 1.0) if term.weights is None else (sites, term.weights)
        )
        entries.append([x.ravel() for x in np.broadcast_arrays(rows, *given)])
    row, site, weight = map(np.concatenate, zip(*entries, strict=True))
    return scipy.sparse.csr_array((weight, (row, site)))
