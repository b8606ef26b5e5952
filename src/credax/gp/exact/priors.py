"""Priors that are sums of waves with Gaussian weights, and the process over them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.checks import Numbers, is_traced
from credax.gp.exact.waves import Frame, Waves
from credax.gp.functionals import Term
from credax.gp.priors import Prior
from credax.gp.queries import in_batches
from credax.gp.rows import Sites

# Variances are squares, and must stay within double precision.
LARGEST_EXPONENT = 300


class Superposition(Prior):
    """The features, with weights of mean `weights`, spread by `root` and by `stds`.

    The weights' covariance is `root @ root.T + diag(stds**2)`.
    """

    frame: Frame
    waves: Waves
    weights: Numbers
    root: Numbers
    stds: Numbers

    def mean(self, sites: Sites) -> Array:
        return self._sum(self.weights, sites)

    def variance(self, sites: Sites) -> Array:
        return self._each(lambda some: jnp.sum(self._spread(some) ** 2, 1), sites)

    def covariance(self, left: Sites, right: Sites) -> Array:
        first = self._spread(left)
        return first @ (first if right is left else self._spread(right)).T

    def times(self, left: Sites, right: Sites, vector: Array) -> Array:
        inner = vector @ self._spread(right)
        return self._each(lambda some: self._spread(some) @ inner, left)

    def draws(self, key: Array, count: int, sites: Sites) -> Array:
        normal = jax.random.normal(key, (sum(self.root.shape), count))
        own, shared = jnp.split(normal, [len(self.stds)])
        weights = self.stds[:, None] * own + self.root @ shared
        return jax.vmap(lambda column: self._sum(column, sites), 1, 1)(weights)

    def check(self, term: Term) -> None:
        frame = self.frame
        check_names(term, frame.coordinates, frame.unknowns)
        if term.expression.needs and not is_traced((self, term.points)):
            places = [term.points[name] for name in frame.coordinates]
            ends = np.array([[np.min(x), np.max(x)] for x in places]).T
            centre, lengths = np.asarray(frame.centre), np.asarray(frame.lengths)
            self._check_reach((ends - centre) / lengths)

    def _check_reach(self, ends: np.ndarray) -> None:
        rates, shifts = (
            np.real(np.asarray(self.waves.exponents)),
            np.asarray(self.waves.shifts),
        )
        if np.any((ends[:, None] * rates).max(0).sum(1) - shifts > LARGEST_EXPONENT):
            raise ValueError(TOO_FAR)

    def _features(self, sites: Sites) -> Array:
        return self.waves.features(self.frame, sites, jnp)

    def _sum(self, weights: Numbers, sites: Sites) -> Array:
        return self._each(lambda some: self._features(some) @ weights, sites)

    def _spread(self, sites: Sites) -> Array:
        features = self._features(sites)
        return jnp.concatenate([features @ self.root, features * self.stds[None]], 1)

    def _each(self, function: Callable[[Sites], Any], sites: Sites) -> Array:
        return in_batches(function, sites, 4 * len(self.root))


TOO_FAR = (
    "These points lie so far outside the domain that growing solutions leave nothing "
    "known there. Give a `domain` that holds them, such as gp.Box(t=(0, 1))."
)


def check_names(term: Term, coordinates: tuple, unknowns: tuple) -> None:
    for need in term.expression.needs:
        if need.unknown not in unknowns:
            raise ValueError(
                f"{term.expression} holds {need.unknown}, but the equations are in "
                f"{', '.join(unknowns)}."
            )
        if {*term.points, *need.along} != {*coordinates} or len(term.points) < len(
            coordinates
        ):
            raise ValueError(
                f"The unknowns depend on {', '.join(coordinates)}, but {need} is asked for "
                f"at points that give {', '.join(term.points) or 'nothing'}. Give each of "
                "those coordinates, and no other."
            )
