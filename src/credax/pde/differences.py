"""Finite differences and finite volumes, on evenly spaced nodes."""

import dataclasses
import functools
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.pde.axis import Staggered
from credax.pde.stencils import Stencil, padded, part, sliding, weights

# An axis with this many nodes has all the kinds of row that a longer one has.
MODEL_POINTS = 65


@dataclasses.dataclass(frozen=True)
class Differences(Staggered):
    order: int

    @property
    def faces(self) -> np.ndarray:
        return self.low + self.spacing * _faces(self.points, self.periodic)

    @property
    def weights(self) -> np.ndarray:
        result = super().weights
        if not self.periodic:
            ends = _end_weights(self._model, self.order) * self.spacing
            result[: len(ends)], result[-len(ends) :] = ends, ends[::-1]
        return result

    def derivative(self, u: Array, dim: int, degree: int) -> Array:
        reach = (degree + self.order - 1) // 2
        nodes = np.arange(self._model)
        shape = nodes, nodes, degree, 2 * reach + 1, degree + self.order
        return self._apply(u, dim, shape, reach)

    def to_faces(self, u: Array, dim: int, degree: int) -> Array:
        nodes, faces = np.arange(self._model), _faces(self._model, False)
        shape = nodes, faces, degree, self.order, self.order + degree
        return self._apply(u, dim, shape, self.order // 2)

    def from_faces(self, flux: Array, dim: int) -> Array:
        return self._apply(
            flux, dim, _divergence(self._model, self.order), self.order // 2 - 1
        )

    def interpolation(self, x: Array) -> tuple[Array, Array]:
        width = min(self.order + 2, self.points)
        place = (x - self.low) / self.spacing
        first = jnp.floor(place) - (width - 1) // 2
        first = first if self.periodic else jnp.clip(first, 0, self.points - width)
        index, itself = np.arange(width), np.eye(width, dtype=bool)
        gaps = (index[:, None] - index[None] + itself).astype(x.dtype)
        factors = (place - first - index.astype(x.dtype))[None] / gaps
        nodes = (first.astype(np.int32) + index) % self.points
        return nodes, jnp.where(itself, 1, factors).prod(axis=1)

    def rival(self) -> "Differences":
        order = min(self.order + 2, (self.points - 1) // 2 * 2)
        return Differences(self.low, self.high, self.points, self.periodic, order)

    def symbol(self, degree: int) -> np.ndarray:
        offsets = tuple(np.arange(self.order) - (self.order - 1) / 2)
        waves = np.exp(2j * np.pi * np.outer(np.fft.fftfreq(self.points), offsets))
        slope = 1j * (waves @ weights(offsets, 1)).imag / self.spacing
        return slope**degree * (waves @ weights(offsets, 0)).real ** (degree % 2)

    @property
    def _model(self) -> int:
        return min(self.points, MODEL_POINTS)

    def _apply(self, u: Array, dim: int, shape: tuple, behind: int) -> Array:
        """`shape` is as for `Stencil.between`. On a ring, `behind` sources come first."""
        degree, width = shape[2:4]
        if self.periodic:
            ring = padded(u, behind, width - 1 - behind, dim, "wrap")
            around = tuple(np.arange(width) - (width - 1) / 2)
            result = sliding(weights(around, degree), ring, dim)
        else:
            result = Stencil.between(*shape)(u, dim)
        return result * self.spacing**-degree if degree else result


@dataclasses.dataclass(frozen=True)
class Volumes(Differences):
    """A cell around each node, and half a cell at a closed end."""

    is_limited: bool  # or else constant within a cell

    # At a shock, the gap has the error's size but not quite its shape.
    widening: ClassVar[float] = 2.0

    def beside_faces(
        self, u: Array, dim: int, above: bool, fixed: tuple[bool, bool]
    ) -> Array:
        """The value just below or above each face, with van Leer's limited slopes.

        A cell at an end is level, so that nothing flows in, unless its value is `fixed`.
        """
        if self.is_limited:
            if self.periodic:
                steps = sliding((-1, 1), padded(u, 1, 1, dim, "wrap"), dim)
            else:
                low, high = map(int, fixed)
                steps = padded(sliding((-1, 1), u, dim), low, high, dim, "edge")
                steps = padded(steps, 1 - low, 1 - high, dim)
            half = _half_slope(part(steps, 0, -1, dim), part(steps, 1, None, dim))
            return self._beside(u - half if above else u + half, dim, above)
        return self._beside(u, dim, above)

    def larger_beside_faces(self, u: Array, dim: int) -> Array:
        return jnp.maximum(self._beside(u, dim, False), self._beside(u, dim, True))

    def _beside(self, u: Array, dim: int, above: bool) -> Array:
        if self.periodic:
            return u if above else jnp.roll(u, 1, dim)
        return padded(u, int(not above), int(above), dim, "edge")


def _half_slope(before: Array, after: Array) -> Array:
    if jnp.iscomplexobj(before):
        return _half_slope(before.real, after.real) + 1j * _half_slope(
            before.imag, after.imag
        )
    # Slopes so small that their derivative would overflow count as none.
    total, least = before + after, jnp.finfo(before.dtype).tiny ** 0.5
    agree = ((before > 0) == (after > 0)) & (abs(total) > least)
    return jnp.where(agree, before * (after / jnp.where(agree, total, 1)), 0)


def _faces(points: int, periodic: bool) -> np.ndarray:
    below = np.arange(points) - 0.5
    return below if periodic else np.r_[0, below[1:], points - 1]


def _divergence(points: int, order: int) -> tuple:
    return _faces(points, False), np.arange(points), 1, order, order


@functools.cache
def _end_weights(points: int, order: int) -> np.ndarray:
    """Those that sum a flux's derivative to the difference of its end values."""
    low, middle, first, high = Stencil.between(*_divergence(points, order))
    matrix = np.zeros((points, points + 1))
    matrix[: len(low), : low.shape[1]] = low
    matrix[points - len(high) :, -high.shape[1] :] = high
    for row in range(points - len(low) - len(high)):
        matrix[len(low) + row, first + row : first + row + order] = middle
    ends = np.r_[-1, np.zeros(points - 1), 1]
    return np.linalg.lstsq(matrix.T, ends)[0][: (points + 1) // 2]
