"""Coordinates that are stretched where a field is steep, and a prior that lives in them."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.checks import Numbers
from credax.gp.functionals import Term
from credax.gp.operators import Partial
from credax.gp.priors import Prior
from credax.gp.rows import Sites
from credax.gp.sides import TIME
from credax.tracing.pytree import pytree

# A front gets this many cells, and neighbouring cells differ by at most this share.
CELLS_IN_FRONT, GRADING = 12, 0.2
# The density of points is level, but for bumps that are some cells wide.
BUMPS, CELLS_IN_BUMP = 48, 2.5


@pytree
class Stretch:
    """A smooth, rising map of one axis onto [0, 1]: a line plus arctangents."""

    ends: np.ndarray
    centres: np.ndarray
    widths: np.ndarray
    height: np.ndarray  # of each arctangent, if the line rises by one

    @staticmethod
    def even(ends: Any) -> "Stretch":
        ends = np.array(ends, float)
        return Stretch(ends, np.zeros(BUMPS), np.ones(BUMPS), np.zeros(()))

    def adapted(self, nodes: np.ndarray, changes: np.ndarray) -> "Stretch":
        """To a field that changes by these shares of its range from node to node."""
        middles, count = (nodes[1:] + nodes[:-1]) / 2, len(nodes)
        usual = np.ptp(self.ends) / count
        wanted = np.diff(nodes) / (CELLS_IN_FRONT * changes + 1e-12)
        x = self.place(np.linspace(0, 1, 8 * count))
        graded = np.min(wanted + GRADING * abs(x[:, None] - middles), axis=1)
        density = np.maximum(1 / graded, 1 / usual)
        extra = np.cumsum((density - 1 / usual) * np.gradient(x))
        centres = np.interp(extra[-1] * (np.arange(BUMPS) + 0.5) / BUMPS, extra, x)
        cells = (1 + extra[-1] / count) / np.interp(centres, x, density)
        height = np.array(extra[-1] / count / BUMPS / np.pi)
        return Stretch(self.ends, centres, CELLS_IN_BUMP * cells, height)

    def share(self, x: Numbers, order: int = 0) -> Numbers:
        """The map at a vector of points, or its derivative."""
        low, high = self._raw(self.ends, 0)
        return (self._raw(x, order) - low * (order == 0)) / (high - low)

    def place(self, shares: Numbers) -> np.ndarray:
        """The inverse of the map, by bisection."""
        x, step = np.full(np.size(shares), self.ends.mean()), np.ptp(self.ends) / 2
        for _ in range(40):
            step /= 2
            x += step * np.sign(np.ravel(shares) - self.share(x))
        return x.reshape(np.shape(shares))

    def _raw(self, x: Any, order: int) -> Any:
        xp, length = self.ends.__array_namespace__(), self.ends[1] - self.ends[0]
        gaps, widths = x[:, None] - self.centres[None], self.widths[None]
        if order == 0:
            return x / length + self.height * xp.atan(gaps / widths).sum(axis=1)
        poles = -math.factorial(order - 1) * (1j * widths - gaps) ** -order
        return (order == 1) / length + self.height * poles.imag.sum(axis=1)


class Stretched(Prior):
    """`base`, as a function of each axis's share. Points with no time are at `time`."""

    base: Prior
    axes: dict[str, Stretch]
    time: Numbers

    def mean(self, sites: Sites) -> Array:
        return self.base.mean(self._in_shares(sites))

    def covariance(self, left: Sites, right: Sites) -> Array:
        return self.base.covariance(self._in_shares(left), self._in_shares(right))

    def variance(self, sites: Sites) -> Array:
        return self.base.variance(self._in_shares(sites))

    def check(self, term: Term) -> None:
        self.base.check(Term(term.expression, {TIME: self.time, **term.points}, None))

    def _in_shares(self, sites: Sites) -> Sites:
        axes, coefficients = self.axes, {}
        rules = {n: _chain_rule(axis, sites.points[n]) for n, axis in axes.items()}
        for (unknown, along), coefficient in sites.coefficients.items():
            orders = {n: along.count(n) for n in axes if n in along}
            for lower in itertools.product(*(range(1, k + 1) for k in orders.values())):
                names, factor = [TIME] * along.count(TIME), coefficient
                for (name, order), kept in zip(orders.items(), lower, strict=True):
                    names += [name] * kept
                    factor *= rules[name](order, kept)
                need = Partial(unknown, tuple(sorted(names)))
                coefficients[need] = coefficients.get(need, 0) + factor
        points = {name: axis.share(sites.points[name]) for name, axis in axes.items()}
        time = sites.points.get(TIME, jnp.full(sites.size, self.time))
        return Sites({**points, TIME: time}, coefficients)


def _chain_rule(axis: Stretch, x: Array) -> Callable[[int, int], Any]:
    """The factor of the `kept`-th derivative in the share, in the `order`-th in x."""
    slope = functools.cache(functools.partial(axis.share, x))

    @functools.cache
    def bell(order: int, kept: int) -> Any:
        if kept == 1:
            return slope(order)
        return sum(
            math.comb(order - 1, i - 1) * slope(i) * bell(order - i, kept - 1)
            for i in range(1, order - kept + 2)
        )

    return bell
