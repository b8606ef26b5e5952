"""Finite families of functions on a box, as test functions and as a kernel."""

import copy
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gp.domains import Box, as_domain
from credax.gp.kernels import Along, Blanks, Derivatives, Kernel, changed
from credax.gp.operators import ONE, Coordinate, Expression, Points
from credax.gp.parameters import as_size, number


class Basis:
    """Products of one function along each range of a box.

    Args:
        box: Where they live.
        count: How many along each axis.
    """

    smoothness: float = np.inf

    def __init__(self, box: Box, count: Any) -> None:
        domain = as_domain(box)
        if not isinstance(domain, Box) or not domain.ranges:
            raise TypeError("`box` must be a gp.Box with at least one range.")
        self.box, self.counts = domain, domain.counts(count)
        self.along: Along = ()

    @staticmethod
    def line(count: int, order: int, share: Array) -> Array:
        """A derivative of each function on [0, 1], along a new first axis."""
        raise NotImplementedError

    @property
    def pieces(self) -> dict[str, int]:
        """The number of equal cells along each axis in which they are smooth."""
        return dict.fromkeys(self.counts, 1)

    @property
    def fewest_nodes(self) -> int:
        return 2 * max(self.counts.values()) + 8

    def d(self, coordinate: Coordinate) -> Self:
        """Their derivatives, for a weak form."""
        name = str(coordinate)
        if name not in self.counts or self.along.count(name) >= self.smoothness:
            raise ValueError(
                f"{type(self).__name__} have no such derivative along {name}."
            )
        derived = copy.copy(self)
        derived.along = (*self.along, name)
        return derived

    def values(self, points: Points) -> Array:
        """At a vector of points, which make the last axis."""
        total = jnp.ones(1)
        for name, count in self.counts.items():
            ends = self.box.ranges[name]
            factor = _line(
                type(self), count, self.along.count(name), ends, points[name]
            )
            total = total[..., None, :] * factor[(None,) * (total.ndim - 1)]
        return total


class Hats(Basis):
    """Piecewise linear functions on `count` evenly spaced inner nodes, zero at the ends."""

    smoothness = 1

    @staticmethod
    def line(count: int, order: int, share: Array) -> Array:
        gap = (count + 1) * share[None] - _numbered(count, share)
        value = -(count + 1) * jnp.sign(gap) if order else 1 - abs(gap)
        return jnp.where(abs(gap) < 1, value, 0)

    @property
    def pieces(self) -> dict[str, int]:
        return {name: count + 1 for name, count in self.counts.items()}

    @property
    def fewest_nodes(self) -> int:
        return 2


class Sines(Basis):
    """The first `count` sines that are zero at the ends."""

    @staticmethod
    def line(count: int, order: int, share: Array) -> Array:
        rate = jnp.asarray(np.pi * _numbered(count, share))
        return rate**order * jnp.sin(rate * share[None] + order * np.pi / 2)


class Legendre(Basis):
    """The Legendre polynomials of degree below `count`."""

    @staticmethod
    def line(count: int, order: int, share: Array) -> Array:
        z = 2 * share - 1
        values = [jnp.ones_like(z), z]
        for k in range(1, count - 1):
            values.append(((2 * k + 1) * z * values[k] - k * values[k - 1]) / (k + 1))
        slopes = np.polynomial.legendre.legder(np.eye(count), order, scl=2)
        return jnp.tensordot(slopes, jnp.stack(values[: len(slopes)]), (0, 0))


class Span(Kernel):
    """Combinations of a basis with independent weights, for Galerkin and spectral methods.

    Args:
        basis: Such as `Hats(box, 15)`.
        std: That of each weight. By default it is fitted.
    """

    std: Expression | None
    ranges: dict[str, Any]
    kind: type[Basis] = eqx.field(static=True)
    counts: tuple[tuple[str, int], ...] = eqx.field(static=True)

    def __init__(self, basis: Basis, std: Any = None) -> None:
        if not isinstance(basis, Basis) or basis.along:
            raise TypeError(f"`basis` must be such as gp.Hats(box, 15), not {basis!r}.")
        self.std = None if std is None else as_size(std, "std")
        self.kind, self.ranges = type(basis), basis.box.ranges
        self.counts = tuple(basis.counts.items())

    def completed(self, blanks: Blanks, is_scaled: bool = False) -> Kernel:
        return changed(self, std=self.std or (ONE if is_scaled else blanks.std()))

    @property
    def coordinates(self) -> frozenset[str]:
        return frozenset(self.ranges)

    def smoothness(self, along: str) -> float:
        return self.kind.smoothness if along in self.ranges else np.inf

    def between(self, left: Points, right: Points) -> Derivatives:
        def derivative(a: Along, b: Along) -> Any:
            total = number(self.std) ** 2 * ({*a, *b} <= self.coordinates)
            for name, count in self.counts:
                both = (
                    _line(
                        self.kind, count, along.count(name), self.ranges[name], x[name]
                    )
                    for along, x in ((a, left), (b, right))
                )
                total *= jnp.einsum("k...,k...->...", *both)
            return total

        return derivative


def _line(kind: type[Basis], count: int, order: int, ends: Any, x: Array) -> Array:
    width = ends[1] - ends[0]
    return kind.line(count, order, (jnp.asarray(x) - ends[0]) / width) / width**order


def _numbered(count: int, like: Array) -> np.ndarray:
    return np.arange(1, count + 1).reshape(-1, *[1] * like.ndim)
