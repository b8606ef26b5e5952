"""Fourier and Chebyshev collocation."""

import dataclasses
import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev
from scipy.special import roots_jacobi

from credax.pde.axis import Axis, Staggered
from credax.pde.stencils import along, times


@dataclasses.dataclass(frozen=True)
class Fourier(Axis):
    # In cells. Half a cell on, whatever the nodes alias has the opposite sign.
    shift: float = 0.0

    spread: ClassVar[float] = 0.3

    @property
    def nodes(self) -> np.ndarray:
        return super().nodes + self.shift * self.spacing

    def derivative(self, u: Array, dim: int, degree: int) -> Array:
        return filtered(u, dim, self.symbol(degree))

    def interpolation(self, x: Array) -> tuple[None, Array]:
        turns = (x - self.low) / self.length % 1
        waves = jnp.exp(2j * np.pi * turns * self._waves.astype(x.dtype))
        return None, jnp.fft.fft(waves).real / self.points

    def rival(self) -> "Fourier":
        return dataclasses.replace(self, shift=0.5)

    def resampled(self, u: Array, dim: int, onto: Axis) -> Array:
        return filtered(u, dim, self.phase(onto))

    def phase(self, onto: Axis) -> np.ndarray:
        """What moving to the other nodes multiplies each mode by."""
        return np.exp(self.symbol(1) * (onto.nodes[0] - self.nodes[0]))

    def symbol(self, degree: int) -> np.ndarray:
        # The shortest wave is a cosine, whose odd derivatives vanish at the nodes.
        kept = (2 * abs(self._waves) < self.points) | (degree % 2 == 0)
        return kept * (2j * np.pi * self._waves / self.length) ** degree

    @property
    def _waves(self) -> np.ndarray:
        return np.fft.fftfreq(self.points, 1 / self.points).round()


def filtered(u: Array, dim: int, symbol: np.ndarray) -> Array:
    symbol = symbol.astype(jnp.result_type(u.dtype, np.complex64))
    if jnp.iscomplexobj(u):
        modes = jnp.fft.fft(u, axis=dim)
        return jnp.fft.ifft(along(symbol, dim, u.ndim) * modes, axis=dim)
    modes = jnp.fft.rfft(u, axis=dim)
    half = along(symbol[: modes.shape[dim]], dim, u.ndim)
    return jnp.fft.irfft(half * modes, len(symbol), dim)


@dataclasses.dataclass(frozen=True)
class Chebyshev(Staggered):
    """The extrema of a Chebyshev polynomial, with its roots as the inner faces."""

    is_rival: bool = False  # then the polynomial is Legendre's

    # The rival's error partly repeats this axis's own.
    widening: ClassVar[float] = 2.0
    spread: ClassVar[float] = 0.5

    @property
    def spacing(self) -> float:
        return float(self.nodes[1] - self.nodes[0])

    @property
    def nodes(self) -> np.ndarray:
        return self._placed(self._nodes)

    @property
    def faces(self) -> np.ndarray:
        return self._placed(self._faces)

    @property
    def weights(self) -> np.ndarray:
        integrals = np.zeros(self.points)
        integrals[::2] = 1 / (1 - np.arange(0, self.points, 2) ** 2)
        return self.length * integrals @ _coefficients(self._nodes)

    def derivative(self, u: Array, dim: int, degree: int) -> Array:
        return self._apply(u, dim, self._nodes, self._nodes, degree)

    def to_faces(self, u: Array, dim: int, degree: int) -> Array:
        return self._apply(u, dim, self._nodes, self._faces, degree)

    def from_faces(self, flux: Array, dim: int) -> Array:
        return self._apply(flux, dim, self._faces, self._nodes, 1)

    def interpolation(self, x: Array) -> tuple[None, Array]:
        s = 2 * (x - self.low) / self.length - 1

        def following(pair: tuple[Array, Array], _: None) -> tuple[tuple, Array]:
            return (pair[1], 2 * s * pair[1] - pair[0]), pair[0]

        values = jax.lax.scan(following, (jnp.ones_like(s), s), length=self.points)[1]
        return None, times(_coefficients(self._nodes).T, values, -1)

    def rival(self) -> "Chebyshev":
        return dataclasses.replace(self, is_rival=True)

    def resampled(self, u: Array, dim: int, onto: Axis) -> Array:
        assert isinstance(onto, Chebyshev)
        return self._apply(u, dim, self._nodes, onto._nodes, 0)

    @property
    def _nodes(self) -> tuple[float, ...]:
        return _with_ends(self.points - 2, 1 if self.is_rival else 0.5)

    @property
    def _faces(self) -> tuple[float, ...]:
        return _with_ends(self.points - 1, 0 if self.is_rival else -0.5)

    def _placed(self, points: tuple[float, ...]) -> np.ndarray:
        return np.interp(points, (-1, 1), (self.low, self.high))

    def _apply(
        self, u: Array, dim: int, sources: tuple, targets: tuple, degree: int
    ) -> Array:
        matrix = _matrix(sources, targets, degree) * (2 / self.length) ** degree
        return times(matrix, u, dim)


@functools.lru_cache(maxsize=16)
def _with_ends(count: int, power: float) -> tuple[float, ...]:
    """The roots of the polynomial that is orthogonal under the weight (1 - s²) ** power."""
    return -1, *roots_jacobi(count, power, power)[0], 1


@functools.lru_cache(maxsize=16)
def _coefficients(points: tuple[float, ...]) -> np.ndarray:
    """The matrix from values at these points to Chebyshev coefficients."""
    return np.linalg.inv(chebyshev.chebvander(points, len(points) - 1))


@functools.lru_cache(maxsize=32)
def _matrix(sources: tuple, targets: tuple, degree: int) -> np.ndarray:
    series = chebyshev.chebder(_coefficients(sources), degree)
    matrix = chebyshev.chebvander(targets, len(series) - 1) @ series
    # Each row's largest entry takes up its rounding, so that constants come out exact.
    largest = np.arange(len(matrix)), abs(matrix).argmax(axis=1)
    matrix[largest] -= matrix.sum(axis=1) - (degree == 0)
    return matrix
