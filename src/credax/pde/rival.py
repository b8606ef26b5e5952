"""The rates on a rival grid, which shows the error of the user's."""

import functools

import jax.numpy as jnp
from jax import Array

from credax.pde.axis import Staggered
from credax.pde.doubts import array_doubt, coefficient_doubt, moved, nearby
from credax.pde.evaluation import NODES, Evaluation, Place
from credax.pde.expression import Expr, Kind, On
from credax.pde.plan import Component
from credax.pde.stencils import padded, sliding

# A mask's edge moves by a cell where this much of it is in doubt.
DOUBTFUL_MASK = 0.1


class Rival(Evaluation):
    """Fields lie on the rival's nodes. Other arrays stay on those of `base`."""

    tag = "rival"

    def __init__(self, base: Evaluation) -> None:
        super().__init__(base.plan, base.numbers, base.t, base.free, base.settled)
        self.base, self.axes = base, tuple(axis.rival() for axis in base.axes)

    def forth(self, u: Array) -> Array:
        return moved(u, self.base.axes, self.axes)

    def back(self, u: Array) -> Array:
        return moved(u, self.axes, self.base.axes)

    def field(self, component: Component) -> Array:
        plain = Evaluation(self.plan, self.numbers, self.t, self.free, self.settled)
        plain.data = self._doubted_data
        return self.forth(plain.field(component))

    def data(self, rule: int, component: Component) -> list[Array]:
        return [self.forth(u) for u in self._doubted_data(rule, component)]

    def coefficient(self, expr: Expr, place: Place) -> Array:
        """Changed by as much as the nodes leave open."""
        value = self.at(expr, place)
        nodal = self._as_numbers(expr, NODES)
        doubt = jnp.zeros_like(nodal)
        if On.ARRAYS in expr.on:
            doubt += self.forth(
                array_doubt(
                    self.base.widened(self.base.at(expr)).astype(nodal.dtype),
                    self.base.axes,
                )
            )
        for dim, axis in enumerate(self.axes, -self.plan.rank):
            if isinstance(axis, Staggered) and On.COORDINATES in expr.on:
                faces = self._as_numbers(expr, Place(dim))
                doubt += coefficient_doubt(nodal, faces, axis, dim)
        # A coefficient need not be defined on a side that is fixed.
        doubt = jnp.where(jnp.isfinite(doubt), doubt, 0)
        if place != NODES:
            doubt = self._share_on_faces(doubt, nodal, place.dim) * abs(value)
        if jnp.issubdtype(expr.dtype, jnp.inexact):
            return value + doubt
        is_doubtful = abs(doubt) > DOUBTFUL_MASK
        if expr.dtype == bool:
            return value & ~is_doubtful
        return value - is_doubtful.astype(expr.dtype) * (value > value.min())

    def _share_on_faces(self, doubt: Array, nodal: Array, dim: int) -> Array:
        """A small conductivity beside a large one is in doubt only by its own size."""
        sizes, ring = abs(nodal), self.axes[dim].periodic
        for other, axis in enumerate(self.axes, -self.plan.rank):
            sizes = functools.reduce(jnp.maximum, nearby(sizes, axis, other, 3))
        share = doubt / jnp.maximum(jnp.where(sizes > 0, sizes, 1), 2 * abs(doubt))
        share = padded(share, 1, int(not ring), dim, "wrap" if ring else "edge")
        return sliding((2, 2), share, dim)

    def _as_numbers(self, expr: Expr, place: Place) -> Array:
        value = self.widened(self.at(expr, place), place)
        is_inexact = jnp.issubdtype(expr.dtype, jnp.inexact)
        return value if is_inexact else value.astype(self.t.dtype)

    def _doubted_data(self, rule: int, component: Component) -> list[Array]:
        data = self.base.data(rule, component)
        return [u + array_doubt(u, self.base.axes) for u in data]

    def _on_nodes(self, expr: Expr) -> Array:
        value = super()._on_nodes(expr)
        is_array = expr.kind == Kind.ENTRY and On.SPACE in expr.on
        is_inexact = jnp.issubdtype(expr.dtype, jnp.inexact)
        return self.forth(value) if is_array and is_inexact else value

    def _stacked(self, expr: Expr) -> Array:
        if On.STATE not in expr.on:
            return self.base._stacked(expr)
        value = super()._stacked(expr)
        return self.back(value) if jnp.issubdtype(expr.dtype, jnp.inexact) else value
