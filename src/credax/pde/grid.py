"""The nodes on which a PDE is discretised, and the calculus that they give."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike

from credax.gauss.checks import as_real, is_traced
from credax.pde import operators
from credax.pde.grid_options import NAMES, chosen_axes
from credax.pde.operators import Axes, Derivative, Integral, InverseLaplace

Interval = tuple[float, float]


class Grid(eqx.Module):
    """Nodes in a box of one, two or three dimensions.

    A field has an entry for each node along its last axes, in the order x, y, z.
    `points`, `method` and `order` take one value, or one for each axis.

    Args:
        x: The ends of the first axis, `(low, high)`.
        y: Those of the second, if there is one.
        z: Those of the third.
        points: The number of nodes along an axis. It counts both ends unless the axis
            is periodic, where `high` is the same point as `low` and is left out.
        periodic: True if all axes wrap around, or the names of those that do.
        order: The order of finite differences: 2, 4 or 6. For finite volumes, 2 is a
            limited flux and 1 is plain upwinding.
        method: `"differences"`, `"volumes"`, `"fourier"` or `"chebyshev"`. By default
            Fourier on a periodic axis unless `order` is given, and else differences.
    """

    axes: Axes = eqx.field(static=True)

    def __init__(
        self,
        x: Interval,
        y: Interval | None = None,
        z: Interval | None = None,
        *,
        points: int | Sequence[int],
        periodic: bool | str | Sequence[str] | Sequence[bool] = False,
        order: int | Sequence[int | None] | None = None,
        method: str | Sequence[str | None] | None = None,
    ) -> None:
        self.axes = chosen_axes((x, y, z), points, periodic, order, method)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes along each axis."""
        return tuple(axis.points for axis in self.axes)

    @property
    def points(self) -> Any:
        """`shape`, but one number in one dimension."""
        return _one_or_all(self.shape)

    @property
    def spacing(self) -> Any:
        """The least distance between nodes: a number, or one for each of several axes."""
        return _one_or_all(tuple(axis.spacing for axis in self.axes))

    @property
    def names(self) -> tuple[str, ...]:
        return NAMES[: len(self.axes)]

    @property
    def coordinates(self) -> tuple[Array, ...]:
        """`x`, and `y` and `z` if the grid has them."""
        return _meshes(self.axes, jnp.result_type(float))

    @property
    def x(self) -> Array:
        """The first coordinate of every node, shaped like a field."""
        return self.coordinates[self._dim("x")]

    @property
    def y(self) -> Array:
        """The second coordinate of every node."""
        return self.coordinates[self._dim("y")]

    @property
    def z(self) -> Array:
        """The third coordinate of every node."""
        return self.coordinates[self._dim("z")]

    def positions(self, axis: str = "x") -> np.ndarray:
        """The nodes along one axis, as a vector in double precision."""
        return self.axes[self._dim(axis)].nodes

    def dx(self, u: ArrayLike, degree: int = 1) -> Array:
        """A derivative along x. For a mixed one, nest them: `dx(dy(u))`."""
        return self._derivative(u, "x", degree)

    def dy(self, u: ArrayLike, degree: int = 1) -> Array:
        """A derivative along y."""
        return self._derivative(u, "y", degree)

    def dz(self, u: ArrayLike, degree: int = 1) -> Array:
        """A derivative along z."""
        return self._derivative(u, "z", degree)

    def grad(self, u: ArrayLike) -> Array:
        """The gradient, with its components along a new first axis."""
        return jnp.stack([self._derivative(u, name, 1) for name in self.names])

    def div(self, flux: Array | Sequence[ArrayLike]) -> Array:
        """The divergence of a vector, given as a sequence or along the first axis."""
        is_vector = isinstance(flux, Sequence) or np.ndim(flux) > len(self.axes)
        parts: Any = flux if is_vector else [flux]
        if len(parts) != len(self.axes):
            raise ValueError(
                f"`flux` must have a component for each of the {len(self.axes)} axes, "
                f"as `grid.grad(u)` has, but has {len(parts)}."
            )
        pairs = zip(parts, self.names, strict=True)
        return functools.reduce(jnp.add, (self._derivative(*x, 1) for x in pairs))

    def laplace(self, u: ArrayLike) -> Array:
        """The Laplacian."""
        terms = (self._derivative(u, name, 2) for name in self.names)
        return functools.reduce(jnp.add, terms)

    def inverse_laplace(self, f: ArrayLike) -> Array:
        """The field whose Laplacian is `f`, and which is zero on closed sides.

        If all axes are periodic, the mean of `f` is ignored and the result has none.
        """
        return operators.apply(InverseLaplace(), self.axes, self._field(f))

    def integrate(self, u: ArrayLike, axis: str | Sequence[str] | None = None) -> Array:
        """The integral over the box, or along the named axes."""
        dims = {self._dim(name) for name in (self.names if axis is None else axis)}
        return operators.apply(Integral(tuple(sorted(dims))), self.axes, self._field(u))

    def interpolate(
        self,
        u: ArrayLike,
        x: ArrayLike,
        y: ArrayLike | None = None,
        z: ArrayLike | None = None,
    ) -> Array:
        """`u` at any points in the box, at least as accurately as the grid differentiates.

        The coordinates broadcast together, and their shape replaces that of the nodes.
        """
        u, given = self._field(u), [at for at in (x, y, z) if at is not None]
        if len(given) != len(self.axes):
            raise ValueError(f"Give the coordinates {', '.join(self.names)}.")
        places = [
            self._inside(as_real(at, name), name).astype(jnp.finfo(u.dtype).dtype)
            for at, name in zip(given, self.names, strict=True)
        ]
        return _interpolate(self.axes, u, jnp.broadcast_arrays(*places))

    def _derivative(self, u: ArrayLike, name: str, degree: int) -> Array:
        dim = self._dim(name)
        if not isinstance(degree, int | np.integer) or not 0 < degree < self.shape[dim]:
            raise ValueError(
                f"`degree` must be a positive integer below `points`, not {degree!r}."
            )
        return operators.apply(Derivative(dim, int(degree)), self.axes, self._field(u))

    def _field(self, u: ArrayLike) -> Array:
        u = jnp.asarray(u)
        if u.shape[-len(self.axes) :] != self.shape:
            raise ValueError(
                f"`u` must have one entry for each of the {self.points} nodes along "
                f"its last axes, but has shape {u.shape}."
            )
        return u.astype(jnp.result_type(u, 1.0))

    def _dim(self, name: str) -> int:
        if name not in self.names:
            raise ValueError(f"This grid has no axis {name!r}, only {self.names}.")
        return self.names.index(name) - len(self.axes)

    def _inside(self, places: Any, name: str) -> Array:
        axis = self.axes[self._dim(name)]
        slack = 4 * np.finfo(places.dtype).eps * max(abs(axis.low), abs(axis.high))
        inside = (places >= axis.low - slack) & (places <= axis.high + slack)
        inside |= axis.periodic
        if not is_traced(inside) and not inside.all():
            raise ValueError(f"`{name}` must lie from {axis.low:g} to {axis.high:g}.")
        return jnp.where(inside, places, jnp.nan)


def _one_or_all(values: tuple) -> Any:
    return values[0] if len(values) == 1 else values


@functools.lru_cache(maxsize=16)
def _meshes(axes: Axes, dtype: np.dtype) -> tuple[Array, ...]:
    """Always the same arrays, so that a PDE can tell them from users' own."""
    meshes = np.meshgrid(*(axis.nodes for axis in axes), indexing="ij")
    with jax.ensure_compile_time_eval():
        return tuple(jnp.asarray(mesh, dtype) for mesh in meshes)


@functools.partial(jax.jit, static_argnums=0)
def _interpolate(axes: Axes, u: Array, places: list[Array]) -> Array:
    def at(point: list[Array]) -> Array:
        value = u
        for axis, x in zip(axes[::-1], point[::-1], strict=True):
            nodes, weights = axis.interpolation(x)
            near = value if nodes is None else value[..., nodes]
            value = jnp.dot(near, weights.astype(u.dtype), precision="highest")
        return value

    batch = max(1, 2**22 // max(math.prod(u.shape[:-1]), axes[-1].points))
    values = jax.lax.map(at, [x.ravel() for x in places], batch_size=batch)
    return jnp.moveaxis(values, 0, -1).reshape((*values.shape[1:], *places[0].shape))
