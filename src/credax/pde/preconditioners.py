"""Exact or rough inverses of 1 - shift J, where J is the Jacobian of a PDE's rates."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve

from credax.pde.axis import Axis
from credax.pde.banded import banded_solver
from credax.pde.differences import Differences, Volumes
from credax.pde.evaluation import Evaluation
from credax.pde.krylov import Linear
from credax.pde.modes import Ends, Transform, basis
from credax.pde.plan import Component, Plan, free_nodes
from credax.pde.stencils import HIGH, LOW
from credax.pde.transport import coefficients

LARGEST_DENSE = 130
WIDEST_BAND = 24


class Preconditioner(NamedTuple):
    # From the matrix's action, and whether that is the transposed one.
    inverse: Callable[[Linear, bool], Linear]
    is_exact: bool
    # Roughly, how much larger the error of a solve may be than this inverse shows.
    blindness: Array | float = 1.0


def preconditioner(values: Evaluation, y: Array, shift: Array) -> Preconditioner:
    plan = values.plan
    if (band := _band(plan)) is not None:
        reach, is_exact = band
        return Preconditioner(
            lambda matrix, _: _by_node(plan, matrix, y, reach), is_exact
        )
    if len(y) <= LARGEST_DENSE:
        return Preconditioner(lambda matrix, _: _dense(matrix, y), True)
    inverses, contrasts = zip(
        *(_in_modes(values, c, shift) for c in plan.components), strict=True
    )

    def inverse(flat: Array) -> Array:
        pairs = zip(inverses, plan.split(flat), strict=True)
        return plan.joined([each(u) for each, u in pairs])

    blindness = jnp.clip(jnp.sqrt(jnp.max(jnp.array(contrasts)) / 3), 1, 100)

    def transposed(flat: Array) -> Array:
        return jax.linear_transpose(inverse, flat)(flat)[0]

    return Preconditioner(
        lambda _, flip: transposed if flip else inverse, False, blindness
    )


def _dense(matrix: Linear, like: Array) -> Linear:
    columns = jax.vmap(matrix, out_axes=1)(jnp.eye(len(like), dtype=like.dtype))
    return functools.partial(lu_solve, lu_factor(columns))


def _band(plan: Plan) -> tuple[int, bool] | None:
    """How far entries reach when sorted by node, and whether that is certain."""
    axis = plan.grid.axes[0]
    if plan.rank > 1 or axis.periodic or not isinstance(axis, Differences):
        return None
    degree = max(int(plan.orders.max(initial=0)), 1)
    ends = [{rule.end for rule in c.rules.values()} for c in plan.components]
    is_plain = plan.is_local and not isinstance(axis, Volumes)
    is_exact = (
        is_plain and degree == axis.order == 2 and all(x == {LOW, HIGH} for x in ends)
    )
    nodes = 1 if is_exact else degree * (axis.order - 1) // 2 + 1
    numbers = sum(1 + (c.state.dtype.kind == "c") for c in plan.components)
    reach = (nodes + 1) * numbers - 1
    return (reach, is_exact) if reach <= WIDEST_BAND else None


def _by_node(plan: Plan, matrix: Linear, like: Array, reach: int) -> Linear:
    if len(like) <= plan.grid.points:
        return banded_solver(matrix, like, reach)
    nodes = np.arange(plan.grid.points) * (1 + 1j)
    fixed = {c.leaf: c.fixed for c in plan.components}
    leaves = [
        free_nodes(np.broadcast_to(nodes, x.shape), fixed[k])
        for k, x in enumerate(plan.leaves)
    ]
    order = np.argsort(plan.layout.flatten(leaves).real, kind="stable")
    back = np.argsort(order)
    solve = banded_solver(lambda x: matrix(x[back])[order], like, reach)
    return lambda b: solve(b[order])[back]


def _in_modes(
    values: Evaluation, component: Component, shift: Array
) -> tuple[Linear, Array]:
    """For the component's highest derivatives, with their mean coefficients.

    Where the true ones are smaller, the diagonal makes up for it. Also gives by how much
    the mean ones exceed the least.
    """
    plan, row, dtype = values.plan, component.state.detail, shift.dtype
    axes = tuple(map(_with_basis, plan.grid.axes, component.fixed))
    transform = Transform(axes, component.fixed, component.state.dtype.kind == "c")

    def coefficient(dim: int, degree: int) -> Array:
        found = free_nodes(coefficients(values, row, dim, degree)[row], component.fixed)
        return jnp.where(jnp.isfinite(found), found, 0)

    decay = jnp.maximum(-coefficient(-1, 0).real, 0)
    symbol, diagonal = jnp.zeros((), dtype), jnp.zeros_like(decay)
    for dim, degree in enumerate(plan.orders[row, row, :-1], -plan.rank):
        if degree > 1 and (axes[dim].periodic or degree % 2 == 0) and transform.exists:
            local = coefficient(dim, int(degree))
            waves = transform.symbol(
                int(degree) * np.eye(plan.rank, dtype=int)[dim], dtype
            )
            symbol -= local.mean() * waves
            diagonal += abs(local) * abs(waves).mean()
    size = abs(shift)
    if not symbol.ndim:
        return lambda u: u / (1 + size * decay), jnp.ones((), dtype)
    least, typical = 1 + size * decay.min(), size * diagonal.mean()
    contrast = (least + typical) / (1 + size * (decay + diagonal).min())
    decay, diagonal, symbol = 1 + size * decay, size * diagonal, shift * symbol
    # Fast reactions are scaled out, for modes between the smoothest and the stiffest.
    middle = typical / jnp.sqrt(1 + typical)
    share = (least + middle) / (decay + middle)
    share *= jnp.sqrt(jnp.clip((1 + typical) / (1 + diagonal), 0.5, 2))
    scale, factor = jnp.sqrt(share), 1 / (least + symbol)
    missing = jnp.maximum(1 / (decay + diagonal) - share / (least + typical), 0)

    def inverse(u: Array) -> Array:
        return (
            scale * transform.backward(factor * transform.forward(scale * u))
            + missing * u
        )

    return inverse, contrast


def _with_basis(axis: Axis, fixed: Ends) -> Axis:
    """Second-order differences resemble the others well enough."""
    if axis.periodic or not isinstance(axis, Differences) or basis(axis, fixed):
        return axis
    return Differences(axis.low, axis.high, axis.points, False, 2)
