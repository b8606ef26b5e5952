"""What every kind of grid provides, along one axis."""

import abc
import dataclasses
from typing import ClassVar

import numpy as np
from jax import Array


@dataclasses.dataclass(frozen=True)
class Axis(abc.ABC):
    low: float
    high: float
    points: int
    periodic: bool

    # The error bars are this many times the gap to the rival, and at no node below this
    # share of the typical gap.
    widening: ClassVar[float] = 1.0
    spread: ClassVar[float] = 0.0

    @property
    def length(self) -> float:
        return self.high - self.low

    @property
    def spacing(self) -> float:
        return self.length / (self.points if self.periodic else self.points - 1)

    @property
    def nodes(self) -> np.ndarray:
        return np.linspace(self.low, self.high, self.points, endpoint=not self.periodic)

    @property
    def weights(self) -> np.ndarray:
        """Of the quadrature under which this axis conserves what flows along it."""
        return np.full(self.points, self.spacing)

    @abc.abstractmethod
    def derivative(self, u: Array, dim: int, degree: int) -> Array:
        """At every node, with no knowledge of boundary conditions."""

    @abc.abstractmethod
    def interpolation(self, x: Array) -> tuple[Array | None, Array]:
        """The nodes that give the value at one point (None for all), and their weights."""

    @abc.abstractmethod
    def rival(self) -> "Axis":
        """As many nodes, but other errors. Where the two disagree, this axis errs."""

    def resampled(self, u: Array, dim: int, onto: "Axis") -> Array:
        """`u` at the nodes of this axis's rival, or the reverse."""
        return u

    def symbol(self, degree: int) -> np.ndarray:
        """What a derivative multiplies each Fourier mode of a periodic axis by."""
        raise NotImplementedError


class Staggered(Axis):
    """An axis whose fluxes lie on faces: between the nodes, and at closed ends.

    A derivative of a flux is then a difference of its values there, which conserves
    exactly, and a boundary condition replaces the value at an end.
    """

    @property
    @abc.abstractmethod
    def faces(self) -> np.ndarray: ...

    @abc.abstractmethod
    def to_faces(self, u: Array, dim: int, degree: int) -> Array:
        """The values (degree 0) or slopes (degree 1) of `u` at the faces."""

    @abc.abstractmethod
    def from_faces(self, flux: Array, dim: int) -> Array:
        """The derivative at the nodes."""
