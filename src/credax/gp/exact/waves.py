"""Solutions of the form polynomial times exponential, in coordinates scaled to the data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from credax.gauss.checks import Numbers
from credax.gp.exact.charts import Chart
from credax.gp.exact.multipliers import Powers, leibniz, monomials
from credax.gp.rows import Sites
from credax.tracing.pytree import pytree, static


@pytree
class Frame:
    """Coordinates count from `centre` in `lengths`, and unknowns count in `sizes`.

    The domain extends `reach` lengths to either side, which is 0 along a flat axis.
    """

    coordinates: tuple[str, ...] = static()
    unknowns: tuple[str, ...] = static()
    centre: Numbers
    lengths: Numbers
    reach: Numbers
    sizes: Numbers


@pytree
class Waves:
    """Complex solutions B(z) exp(s·z − shift). Their real and imaginary parts are features.

    Attributes:
        exponents: The s, as (waves, axes).
        shifts: They keep each exponential at or below one on the domain.
        coefficients: Those of B, as (waves, powers, unknowns).
        degree: That of B.
    """

    exponents: Numbers
    shifts: Numbers
    coefficients: Numbers
    degree: int = static()

    @property
    def powers(self) -> list[Powers]:
        axes = self.exponents.shape[1]
        return monomials(range(axes), self.degree, axes)

    def features(self, frame: Frame, sites: Sites, xp: Any = np) -> Numbers:
        """A row for each site, and two columns for each wave. `xp` is NumPy or JAX's."""
        if not sites.coefficients:
            return xp.zeros((sites.size, 2 * len(self.shifts)))
        z = xp.stack([sites.points[name] for name in frame.coordinates], 1)
        z, ones = (z - frame.centre[None]) / frame.lengths[None], xp.ones(len(z))
        terms = [
            math.prod((z[:, a] ** p for a, p in enumerate(powers) if p), start=ones)
            for powers in self.powers
        ]
        basis, lowering = xp.stack(terms, 1), _lowering(self.powers)
        left, right = [], []
        for (unknown, along), factor in sites.coefficients.items():
            index = frame.unknowns.index(unknown)
            polynomial = frame.sizes[index] * self.coefficients[..., index]
            for axis in map(frame.coordinates.index, along):
                slope = self.exponents[:, axis, None] * polynomial
                polynomial = (slope + polynomial @ lowering[axis]) / frame.lengths[axis]
            left.append(factor[:, None] * basis)
            right.append(polynomial)
        values = xp.concatenate(left, 1) @ xp.concatenate(right, 1).T
        values *= xp.exp(z @ self.exponents.T - self.shifts[None])
        return xp.stack([values.real, values.imag], 2).reshape(len(z), -1)


def waves_at(chart: Chart, s: np.ndarray, frame: Frame) -> Waves:
    """A wave for each point and multiplier, of size one where it is largest."""
    coefficients = _centred(chart, s, frame, chart.multipliers(s, _decay_lengths(s)))
    return _waves(s, frame, coefficients, sum(chart.powers[-1]))


def tangents_at(
    chart: Chart, s: np.ndarray, frame: Frame, weights: np.ndarray
) -> Waves:
    """How each point's weighted waves change with each frequency. These solve it too."""
    slopes, lengths = chart.slopes(s), _decay_lengths(s)
    degree = sum(chart.powers[-1]) + 1
    own, turn = (
        _centred(chart, s, frame, chart.multipliers(s, lengths, given), degree)
        for given in (None, slopes)
    )
    raising = _lowering(monomials(range(s.shape[1]), degree, s.shape[1])) > 0
    own = np.einsum("nw,nwpk->npk", weights, own)
    moved = np.einsum("nfa,naqk->nfqk", slopes, raising[None] @ own[:, None])
    return _waves(s, frame, moved + np.einsum("nw,nfwpk->nfpk", weights, turn), degree)


def joined(parts: Sequence[Waves]) -> Waves:
    highest = max(parts, key=lambda part: part.degree)
    count = highest.coefficients.shape[1]
    padded = [
        np.pad(c, [(0, 0), (0, count - c.shape[1]), (0, 0)])
        for c in (part.coefficients for part in parts)
    ]
    return Waves(
        np.concatenate([part.exponents for part in parts]),
        np.concatenate([part.shifts for part in parts]),
        np.concatenate(padded),
        highest.degree,
    )


def _waves(s: np.ndarray, frame: Frame, coefficients: np.ndarray, degree: int) -> Waves:
    s = np.repeat(s, coefficients.shape[1], 0)
    flat = coefficients.reshape(len(s), *coefficients.shape[2:])
    return Waves(s, abs(np.real(s)) @ frame.reach, flat, degree)


def _decay_lengths(s: np.ndarray) -> np.ndarray:
    return 1 / (1 + abs(np.real(s)))


def _centred(
    chart: Chart, s: np.ndarray, frame: Frame, coefficients: np.ndarray, degree: int = 0
) -> np.ndarray:
    """Multipliers about the point where each wave is largest, expanded about the centre."""
    powers = monomials(range(s.shape[1]), degree or sum(chart.powers[-1]), s.shape[1])
    anchors = frame.reach * np.tanh(np.real(s))
    move = np.zeros((len(s), len(powers), len(chart.powers)))
    for i, j, orders, factor in leibniz(chart.powers):
        move[:, powers.index(chart.powers[i]), j] = factor * (
            (-anchors) ** orders
        ).prod(1)
    return np.einsum("nqp,n...pk->n...qk", move, coefficients)


def _lowering(powers: Sequence[Powers]) -> np.ndarray:
    """For each axis, the matrix that differentiates a row of coefficients."""
    table = np.array(powers)
    gaps = table[:, None] - table[None]
    steps = np.eye(table.shape[1], dtype=int)[:, None, None]
    return (gaps == steps).all(-1) * table.T[:, :, None].astype(float)
