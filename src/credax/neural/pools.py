"""The rows that one piece of information offers, and the choice of some for a round."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.spatial import KDTree

from credax.gp.functionals import nodes
from credax.gp.information import Equation, Information, is_zero
from credax.gp.parameters import Parameter
from credax.neural.fields import rowwise
from credax.neural.loss import Rowwise, residuals_of
from credax.neural.packing import Packing

# An equation is laid at this multiple of the points that a round takes.
SURPLUS = 8
# The weight of the last round in how hard a row is. Judged by that round alone, hard rows
# would be dropped as soon as they were fitted.
RECENCY = 0.15
# Noise may be understated by this factor. A misfit beyond it is the field's.
GROSS = 3.0


class Pool:
    """Missing values are left out.

    Attributes:
        is_law: Whether it is an exact equation. One with noise counts as data.
        count: How many rows a round takes. `widen` doubles a law's, and raises that of data
            to `most`.
    """

    def __init__(
        self, packing: Packing, information: Information, count: int, most: int
    ) -> None:
        if nodes(information.noise_std, Parameter):
            raise TypeError(
                "A PINN takes no Parameter as `noise_std`. Leave it out, and it is estimated."
            )
        information = _dense(information, SURPLUS * count)
        functional, noise = information.functional, information.noise_std
        self.name = f"the {type(information).__name__} on {functional}".rsplit(
            " of shape"
        )[0]
        self.is_exact = is_zero(noise)
        self.is_law = self.is_exact and information.is_law
        self.unknowns = {
            n.unknown for x in functional.terms for n in x.expression.needs
        }
        self._whole = rowwise(packing, functional, information.values)
        (self._given,) = np.nonzero(~np.isnan(self._whole.rows.values))
        self.size, self._hardness = len(self._given), np.ones(len(self._given))
        self.count = min(count, self.size)
        self._most = min(2 * count if self.is_law else max(most, count), self.size)
        self._in_use, self._queue = np.arange(self.size), None
        stated = 0.0 if noise is None else noise.evaluate({}, {})
        self._stated = np.broadcast_to(np.ravel(stated), functional.size)[self._given]

    @property
    def is_wide(self) -> bool:
        return self.count == self._most

    def march_from(self, others: list["Pool"]) -> None:
        """Let the rows come into use by their distance from those of `others`."""
        own = self._places(np.arange(self.size))
        starts = [x._places(np.arange(x.size)) for x in others]
        starts = [x for x in starts if x.keys() == own.keys()]
        if starts and own and self.count < self.size:
            here, *there = (
                np.column_stack([x[name] / (np.ptp(own[name]) or 1) for name in own])
                for x in (own, *starts)
            )
            self._queue = np.argsort(KDTree(np.vstack(there)).query(here)[0])

    def advance(self, share: float) -> None:
        if self._queue is not None:
            self._in_use = self._queue[: max(math.ceil(share * self.size), 2)]

    def widen(self) -> None:
        self.count = self._most

    def rows(self, index: np.ndarray, scale: Any = 1.0) -> Rowwise:
        table = jax.tree.map(lambda x: x[self._given[index]], self._whole.rows)
        table = table._replace(scale=table.scale * scale)
        return Rowwise(self._whole.function, jax.device_put(table))

    def residuals(self, point: Array, index: np.ndarray) -> np.ndarray:
        """In batches of a round's size, which have been compiled."""
        batches = np.resize(index, (-(-len(index) // self.count), self.count))
        found = [residuals_of(self.rows(batch), point) for batch in batches]
        return np.concatenate(found)[: len(index)]

    def chosen(self, generator: np.random.Generator, point: Array) -> np.ndarray:
        """Half of an exact law's rows go where it is missed most."""
        if self.count == self.size:
            return np.arange(self.size)
        if not self.is_law:
            return generator.choice(self.size, self.count, replace=False)
        some = generator.permutation(self._in_use)[: 2 * SURPLUS * self.count]
        if len(some) < self.count:
            return np.resize(some, self.count)
        misses = np.fmin(abs(self.residuals(point, some)), 1e100) ** 2
        self._hardness[some] += RECENCY * (
            misses / (misses.mean() or 1) - self._hardness[some]
        )
        odds = self._hardness[some] + self._hardness[some].mean()
        return generator.choice(some, self.count, replace=False, p=odds / odds.sum())

    def noise(self, index: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """The rows' stated noise, and whatever more their residuals show."""
        stated = self._stated[index] ** 2
        weights = 1 / (stated + np.median(residuals**2) + 1e-300)
        excess = np.average(residuals**2 - stated, weights=weights / weights.max())
        return np.sqrt(stated + np.maximum(excess, 0))

    def systematic(
        self, index: np.ndarray, residuals: np.ndarray, noise: np.ndarray
    ) -> float:
        """The share of the misfit that neighbours have in common, or no stated noise explains."""
        if self.is_exact:
            return 1.0
        stated = self._stated[index]
        excess = 1 - np.mean((GROSS * stated / noise) ** 2) if stated.any() else 0.0
        return max(float(excess), self._coherence(index, residuals / noise))

    def _places(self, index: np.ndarray) -> dict[str, np.ndarray]:
        points = self.rows(index).rows.sites[0].points
        return {
            name: np.asarray(x).reshape(len(index), -1).mean(1)
            for name, x in points.items()
        }

    def _coherence(self, index: np.ndarray, scores: np.ndarray) -> float:
        """The correlation of each score with the nearest other place's, beyond chance."""
        places = np.column_stack([*self._places(index).values()] or [index])
        if len(index) < 2 or not scores.any():
            return 0.0
        places /= np.where(np.ptp(places, axis=0) > 0, np.ptp(places, axis=0), 1)
        pairs = np.asarray(KDTree(places).query(places, 2)[1])
        other = np.where(pairs[:, 0] == np.arange(len(index)), pairs[:, 1], pairs[:, 0])
        found = scores @ scores[other] / (scores @ scores)
        return float(np.clip(found - 3 / len(index) ** 0.5, 0, 1))


def generator_of(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.bits(key, (4,))))


def _dense(information: Information, size: int) -> Information:
    """An exact law in a region, at `size` points or more."""
    if not (isinstance(information, Equation) and information.is_exact):
        return information
    lay, found, multiple = information.denser.lay, information, 1
    while lay and found.functional.size < size:
        multiple += 1 + multiple // 4
        if (found := lay(multiple)).functional.size == information.functional.size:
            break
    return found
