"""A grid's linear operators, as one JAX primitive.

A PDE finds them in its traced right-hand side, where it evaluates them with the
boundary conditions. Anywhere else they are plain functions of the nodal values.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from credax.pde.axis import Axis
from credax.pde.modes import LARGEST_EIGENBASIS, Transform
from credax.pde.stencils import along, padded, part
from credax.tracing.affine import GRID_OPERATOR

Axes = tuple[Axis, ...]


@dataclasses.dataclass(frozen=True)
class Derivative:
    dim: int
    degree: int

    def __call__(self, axes: Axes, u: Array) -> Array:
        return axes[self.dim].derivative(u, self.dim, self.degree)


@dataclasses.dataclass(frozen=True)
class Integral:
    dims: tuple[int, ...]

    def __call__(self, axes: Axes, u: Array) -> Array:
        for dim in self.dims:
            weights = axes[dim].weights.astype(jnp.finfo(u.dtype).dtype)
            u *= along(weights, dim, u.ndim)
        return u.sum(self.dims)


@dataclasses.dataclass(frozen=True)
class InverseLaplace:
    def __call__(self, axes: Axes, u: Array) -> Array:
        transform = Transform(axes, ((True, True),) * len(axes), jnp.iscomplexobj(u))
        if not transform.exists:
            raise ValueError(
                "`inverse_laplace` cannot make this grid's Laplacian diagonal. Use "
                f"`order=2` or Chebyshev nodes, and at most {LARGEST_EIGENBASIS} "
                "`points` along a closed axis."
            )
        closed = [dim for dim in range(-len(axes), 0) if not axes[dim].periodic]
        for dim in closed:
            u = part(u, 1, -1, dim)
        symbol = transform.inverse_laplace(jnp.finfo(u.dtype).dtype)
        modes = transform.forward(u)
        u = transform.backward(modes * jnp.broadcast_to(symbol, modes.shape))
        for dim in closed:
            u = padded(u, 1, 1, dim)
        return u


Operator = Derivative | Integral | InverseLaplace

_primitive = Primitive(GRID_OPERATOR)


def apply(operator: Operator, axes: Axes, u: Array) -> Array:
    return _primitive.bind(u, operator=operator, axes=axes)


@functools.partial(jax.jit, static_argnames=("operator", "axes"))
def _evaluate(u: Array, *, operator: Operator, axes: Axes) -> Array:
    return operator(axes, u)


def _result(u: Any, *, operator: Operator, axes: Axes) -> ShapedArray:
    summed = operator.dims if isinstance(operator, Integral) else ()
    kept = (size for dim, size in enumerate(u.shape, -u.ndim) if dim not in summed)
    return ShapedArray(tuple(kept), u.dtype)


def _transpose(weight: Array, u: Any, **params: Any) -> tuple[Array, ...]:
    like = jax.ShapeDtypeStruct(u.aval.shape, u.aval.dtype)
    return jax.linear_transpose(functools.partial(_evaluate, **params), like)(weight)


def _batch(values: tuple[Array], dims: tuple[int], **params: Any) -> tuple[Array, int]:
    return _primitive.bind(jnp.moveaxis(values[0], dims[0], 0), **params), 0


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_result)
mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate, multiple_results=False))
ad.deflinear2(_primitive, _transpose)
batching.primitive_batchers[_primitive] = _batch
