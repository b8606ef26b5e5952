"""A PDE's start, as users give it, and what its nodes miss of it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.errors import JAXTypeError
from jax.tree_util import Partial
from jaxtyping import PyTree

from credax.gauss import Gaussian
from credax.gauss.checks import is_list_of_numbers, is_traced
from credax.ode.inputs import as_state
from credax.pde.doubts import array_doubt, start_doubt
from credax.pde.grid import Grid
from credax.pde.plan import Plan, free_nodes
from credax.tracing.program import Program, trace


def on_nodes(y0: Any, grid: Grid, coordinates: tuple[Array, ...]) -> PyTree:
    """With each function in it evaluated, and each number spread over the nodes."""

    def read(leaf: Any) -> PyTree:
        if isinstance(leaf, Gaussian):
            _check(leaf.mean, grid)
            return leaf
        try:
            state = as_state(leaf(*coordinates) if callable(leaf) else leaf)[0]
        except TypeError as error:
            if callable(leaf):
                error.add_note(
                    f"A PDE's start is called as y0({', '.join(grid.names)})."
                )
            raise
        state = jax.tree.map(functools.partial(_spread, grid), state)
        _check(state, grid)
        return state

    return jax.tree.map(read, y0, is_leaf=_is_whole)


def start_error(y0: Any, state: PyTree, plan: Plan) -> Array:
    """Flat. `state` is `y0` on the nodes."""
    start = None
    if any(map(callable, jax.tree.leaves(y0, _is_whole))):
        try:
            start = trace(Partial(_at, y0, plan.grid), *plan.grid.coordinates)
        except JAXTypeError:  # NumPy code, which can only be read at the nodes
            start = None
    return _error(plan, *jax.lax.stop_gradient((start, state)))


@functools.partial(jax.jit, static_argnums=0)
def _error(plan: Plan, start: Program | None, state: PyTree) -> Array:
    axes = plan.grid.axes
    doubts = jax.tree.map(
        lambda u: array_doubt(jnp.where(jnp.isfinite(u), u, 0), axes), state
    )
    if start is not None:
        # A function that ignores the coordinates says no more than its array.
        elsewhere = start(
            *(
                x + axis.spacing / 3
                for x, axis in zip(plan.grid.coordinates, axes, strict=True)
            )
        )
        doubts = jax.tree.map(
            lambda u, other, own, read: jnp.where(
                jnp.allclose(u, other, 1e-6, 0) & (u != u.ravel()[0]).any(), own, read
            ),
            state,
            elsewhere,
            doubts,
            start_doubt(start, state, axes),
        )
    leaves = jax.tree.leaves(doubts)
    fields = [
        free_nodes(leaves[c.leaf][c.entry], c.fixed).astype(c.state.dtype)
        for c in plan.components
    ]
    return plan.joined(fields)


def _at(y0: Any, grid: Grid, *coordinates: Array) -> PyTree:
    return on_nodes(y0, grid, coordinates)


def _is_whole(node: Any) -> bool:
    return isinstance(node, Gaussian) or callable(node) or is_list_of_numbers(node)


def _spread(grid: Grid, field: Any) -> Any:
    xp = jnp if is_traced(field) else np
    field = field if field.dtype.kind in "fc" else field.astype(jnp.result_type(float))
    return field if field.ndim else xp.broadcast_to(field, grid.shape)


def _check(state: PyTree, grid: Grid) -> None:
    if any(u.shape[-len(grid.shape) :] != grid.shape for u in jax.tree.leaves(state)):
        raise ValueError(
            f"`y0` must have one entry for each of the {grid.points} nodes of `grid.x` "
            f"along its last axes, but has shape {jax.tree.map(jnp.shape, state)}."
        )
