"""Local differences and interpolation between evenly spaced points, along one axis.

`dim` counts from the end of an array's shape, so leading axes are left alone.
"""

import functools
import math
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Tree = TypeVar("Tree")
LOW, HIGH = 0, 1  # the ends of an axis


class Stencil(NamedTuple):
    """A banded matrix of any length: equal rows, between a few of their own."""

    low: np.ndarray
    middle: tuple[float, ...]
    first: int  # the entry at which the first of the equal rows begins
    high: np.ndarray

    @staticmethod
    def between(
        sources: np.ndarray, targets: np.ndarray, degree: int, width: int, edge: int
    ) -> "Stencil":
        """From `width` sources around each target, or the `edge` nearest to an end.

        The points are those of a short, symmetric model of the axis, at unit spacing.
        """
        around = np.arange(width) - (width - 1) / 2
        edge, rows = min(edge, len(sources)), []
        for target in targets[: (len(targets) + 1) // 2]:
            if np.isin(target + around, sources).all():
                first = int(np.searchsorted(sources, target + around[0]))
                break
            rows.append(weights(tuple(sources[:edge] - target), degree))
        else:
            first = -1
        low = np.reshape(rows, (-1, edge))
        high = (-1) ** degree * low[: len(targets) // 2][::-1, ::-1]
        return Stencil(low, weights(tuple(around), degree), first, high)

    def __call__(self, u: Array, dim: int) -> Array:
        size = u.shape[dim]
        parts = [_rows(self.low, u, 0, dim)] if len(self.low) else []
        if self.first >= 0:
            inner = part(u, self.first, size - self.first, dim)
            parts.append(sliding(self.middle, inner, dim))
        if len(self.high):
            parts.append(_rows(self.high, u, size - self.high.shape[1], dim))
        return jnp.concatenate(parts, dim)


def sliding(weights: tuple[float, ...], u: Array, dim: int) -> Array:
    """The weighted sum at each place where all the weights fit."""
    size = u.shape[dim] - len(weights) + 1
    terms = (
        weight * part(u, shift, shift + size, dim)
        for shift, weight in enumerate(weights)
        if weight
    )
    return functools.reduce(lax.add, terms)


def part(u: Array, start: int | None, end: int | None, dim: int) -> Array:
    return lax.slice_in_dim(u, start, end, axis=u.ndim + dim)


def padded(u: Array, low: int, high: int, dim: int, mode: str = "constant") -> Array:
    widths = [(0, 0)] * u.ndim
    widths[dim] = (low, high)
    return jnp.pad(u, widths, mode=mode)


def along(vector: np.ndarray | Array, dim: int, rank: int) -> np.ndarray | Array:
    """`vector`, shaped to broadcast along `dim` of an array of this rank."""
    return vector.reshape(*[1] * (rank + dim), -1, *[1] * (-1 - dim))


def times(matrix: np.ndarray, u: Array, dim: int) -> Array:
    """A real matrix, applied along `dim`."""
    if jnp.iscomplexobj(u):
        return lax.complex(times(matrix, u.real, dim), times(matrix, u.imag, dim))
    multiply = functools.partial(jnp.tensordot, precision="highest")
    if dim == -1:
        return multiply(u, matrix.T.astype(u.dtype), 1)
    return jnp.moveaxis(multiply(matrix.astype(u.dtype), u, (1, dim)), 0, dim)


@functools.cache
def weights(offsets: tuple[float, ...], degree: int) -> tuple[float, ...]:
    """The derivative at zero of each point's Lagrange polynomial."""

    def weight(point: float) -> float:
        others = [other for other in offsets if other != point]
        derivative = np.poly(others)[-1 - degree] * math.factorial(degree)
        return float(derivative / math.prod(point - other for other in others))

    return tuple(weight(point) for point in offsets)


def _rows(rows: np.ndarray, u: Array, start: int, dim: int) -> Array:
    """By sums, since a matrix product would be a kernel of its own."""
    dtype = jnp.finfo(u.dtype).dtype
    terms = (
        part(u, start + k, start + k + 1, dim)
        * along(column.astype(dtype), dim, u.ndim)
        for k, column in enumerate(rows.T)
        if column.any()
    )
    return functools.reduce(lax.add, terms)


def stored(u: Tree) -> Tree:
    """`u`, written to memory. XLA would else compute it anew within each use."""
    return lax.optimization_barrier(u)


def end_of(u: Array, dim: int, end: int) -> Array:
    return part(u, -1, None, dim) if end == HIGH else part(u, 0, 1, dim)


def with_end(u: Array, dim: int, end: int, value: Array | float) -> Array:
    index = lax.broadcasted_iota(np.int32, u.shape, u.ndim + dim)
    return jnp.where(index == (u.shape[dim] - 1 if end == HIGH else 0), value, u)
