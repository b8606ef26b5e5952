"""Transforms that make second derivatives diagonal, one axis after another."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.pde.axis import Axis, Staggered
from credax.pde.differences import Differences
from credax.pde.stencils import (
    HIGH,
    LOW,
    along,
    end_of,
    padded,
    part,
    stored,
    times,
    with_end,
)

# Up to this many nodes, a matrix product is quicker than a sine or cosine transform.
LARGEST_QUICK_MATRIX = 160
LARGEST_EIGENBASIS = 1024
LARGEST_BEAM = 256  # beyond this, rounding spoils the lowest modes

Ends = tuple[bool, bool]  # whether the value is fixed there; else the slope is
# At each end, whether the first, second and third derivatives are given.
Beam = tuple[tuple[bool, ...], ...]


class Basis(NamedTuple):
    """For the nodes of a closed axis that are not fixed. Modes are about 1 in size."""

    forward: Callable[[Array, int], Array]
    backward: Callable[[Array, int], Array]
    eigenvalues: np.ndarray
    degree: int = 2  # of the derivative that has them


@functools.lru_cache(maxsize=32)
def basis(axis: Axis, fixed: Ends, beam: Beam | None = None) -> Basis | None:
    """None if there is no real one, or only too large a one."""
    is_mirrored = (
        isinstance(axis, Differences) and axis.order == 2 and fixed[0] == fixed[1]
    )
    if is_mirrored and beam is None and axis.points > LARGEST_QUICK_MATRIX:
        return _mirrored(axis, fixed[0])
    if axis.points > (LARGEST_EIGENBASIS if beam is None else LARGEST_BEAM):
        return None
    assert isinstance(axis, Staggered)
    free, degree = (
        slice(int(fixed[0]), axis.points - fixed[1]),
        2 if beam is None else 4,
    )
    # The ends at which each derivative in turn is zero.
    zeros = [*(beam or [np.logical_not(fixed)]), (False, False)]

    def derivative(columns: np.ndarray) -> np.ndarray:
        rows = np.pad(columns.T, [(0, 0), tuple(map(int, fixed))])
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            for count, ends in enumerate(zeros):
                u = jnp.asarray(rows)
                rows = np.array(
                    axis.from_faces(u, -1) if count % 2 else axis.to_faces(u, -1, 1)
                )
                rows[:, [0, -1]] *= np.logical_not(ends)
        return rows.T[free]

    values, vectors = np.linalg.eig(derivative(np.eye(axis.points - sum(fixed))))
    if np.imag(values).any():
        return None
    vectors = np.real(vectors) / abs(vectors).max(axis=0)
    # The matrix's rounding is that of its largest entries. Differences of the modes
    # themselves are more exact, and correct them by a step of Newton's method.
    nearly = np.linalg.solve(vectors, derivative(vectors))
    values = np.diagonal(nearly)
    gaps = values[None] - values[:, None]
    vectors += vectors @ (
        nearly / np.where(abs(gaps) > 1e3 * abs(nearly), gaps, np.inf)
    )
    values = np.where(abs(values) * axis.length**degree < 0.01, 0, values)
    return Basis(
        functools.partial(times, np.linalg.inv(vectors)),
        functools.partial(times, vectors),
        values,
        degree,
    )


def _mirrored(axis: Axis, is_odd: bool) -> Basis:
    """Sines or cosines, by the Fourier transform of the field and its mirror image."""
    cells = axis.points - 1

    def transform(u: Array, dim: int) -> Array:
        if jnp.iscomplexobj(u):
            return jax.lax.complex(transform(u.real, dim), transform(u.imag, dim))
        u = padded(u, 1, 1, dim) if is_odd else u
        image = jnp.flip(part(u, 1, -1, dim), dim)
        both = jnp.concatenate([u, -image if is_odd else image], dim)
        modes = jnp.fft.rfft(both, axis=dim) / 2
        return part(modes.imag, 1, -1, dim) if is_odd else modes.real

    waves = np.arange(1, cells) if is_odd else np.arange(cells + 1)
    curvature = -((2 * np.sin(np.pi * waves / (2 * cells)) / axis.spacing) ** 2)
    return Basis(lambda u, dim: transform(u, dim) * (2 / cells), transform, curvature)


@dataclasses.dataclass(frozen=True)
class Transform:
    """Between one field's free nodes and its modes, which are its last axes."""

    axes: tuple[Axis, ...]
    fixed: tuple[Ends, ...]
    is_complex: bool  # if not, half of the Fourier modes are left out
    beam: Beam | None = None  # in one dimension, for modes of the fourth derivative

    @property
    def exists(self) -> bool:
        return all(found is not None for found in self._bases.values())

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(self._symbol(index, 0)) for index in range(len(self.axes)))

    @property
    def unit(self) -> float:
        """The size at the nodes of a mode whose coefficient is one."""
        return 1 / math.prod(self.shape[dim] for dim in self._rings)

    def forward(self, u: Array) -> Array:
        for dim, found in self._found:
            u = found.forward(u, dim)
        if not self._rings:
            return u
        return (jnp.fft.fftn if self.is_complex else jnp.fft.rfftn)(u, axes=self._rings)

    def backward(self, modes: Array) -> Array:
        if self._rings:
            inverse = jnp.fft.ifftn if self.is_complex else jnp.fft.irfftn
            sizes = [self.axes[dim].points for dim in self._rings]
            modes = inverse(modes, sizes, self._rings)
        for dim, found in self._found:
            modes = found.backward(modes, dim)
        return modes

    def of_real(self, modes: Array) -> Array:
        """The modes of the real part. What the nodes cannot show must not grow unseen."""
        rings = self._rings

        def symmetric(u: Array, dims: list[int]) -> Array:
            return (u + jnp.roll(jnp.flip(u, dims), [1] * len(dims), dims).conj()) / 2

        if self.is_complex and rings:
            return symmetric(modes, rings)
        if len(rings) < 2:
            return modes
        *others, last = rings
        # Along the halved axis, only the constant and the shortest wave are their own mirror.
        for end in (LOW, HIGH)[: 2 - self.axes[last].points % 2]:
            plane = stored(symmetric(end_of(modes, last, end), others))
            modes = with_end(modes, last, end, plane)
        return modes

    def symbol(self, degrees: Iterable[int], dtype: np.dtype) -> Array:
        """Of a derivative, which is of degree 0 or even along closed axes."""
        factors = [self._symbol(index, degree) for index, degree in enumerate(degrees)]
        return self.outer(factors, dtype)

    def shortfall(self, degrees: Iterable[int], dtype: np.dtype) -> Array | float:
        """Roughly, the share of a derivative's symbol that differences miss."""
        total, seconds = 0.0, 2 * np.eye(len(self.axes), dtype=int)
        for axis, degree, second in zip(self.axes, degrees, seconds, strict=True):
            if degree and isinstance(axis, Differences):
                shortness = abs(self.symbol(second, dtype)) * axis.spacing**2 / 4
                total += shortness ** (axis.order // 2) / (1.5 * axis.order)
        return total

    def outer(self, factors: Sequence[np.ndarray], dtype: np.dtype) -> Array:
        """The product of a factor for each axis, real if they all are."""
        rank, result = len(self.axes), jnp.ones([1] * len(self.axes), dtype)
        for dim, factor in enumerate(factors, -rank):
            factor = factor[: self.shape[dim]]
            if np.imag(factor).any():
                result *= along(factor.astype(np.promote_types(dtype, "F")), dim, rank)
            elif (factor != 1).any():
                result *= along(np.real(factor).astype(dtype), dim, rank)
        return result

    def inverse_laplace(self, dtype: np.dtype) -> Array:
        """Its symbol, which is zero for a constant."""
        second = 2 * np.eye(len(self.axes), dtype=int)
        total = sum((self.symbol(row, dtype) for row in second), jnp.zeros((), dtype))
        return jnp.where(total == 0, 0, 1 / jnp.where(total == 0, 1, total))

    def _symbol(self, index: int, degree: int) -> np.ndarray:
        dim, axis = index - len(self.axes), self.axes[index]
        if not axis.periodic:
            found = dict(self._found)[dim]
            return (-1) ** (degree // 2) * abs(found.eigenvalues) ** (
                degree / found.degree
            )
        is_halved = dim == self._rings[-1] and not self.is_complex
        return axis.symbol(degree)[: axis.points // 2 + 1 if is_halved else None]

    @property
    def _rings(self) -> list[int]:
        return [dim for dim in range(-len(self.axes), 0) if self.axes[dim].periodic]

    @property
    def _bases(self) -> dict[int, Basis | None]:
        closed = (dim for dim in range(-len(self.axes), 0) if dim not in self._rings)
        return {
            dim: basis(self.axes[dim], self.fixed[dim], self.beam) for dim in closed
        }

    @property
    def _found(self) -> list[tuple[int, Basis]]:
        return [(dim, found) for dim, found in self._bases.items() if found is not None]
