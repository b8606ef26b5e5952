"""A piecewise polynomial on a mesh, in arrays with room for more intervals."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from credax.bvp.collocation import GAUSS, KNOTS, Interval, slopes
from credax.gauss.small import entry
from credax.tracing.pytree import pytree, static


@pytree
class Mesh:
    """`nodes` are elapsed times. Those after the first `count` repeat the end."""

    nodes: Array
    count: Array
    # Whether loops run over all the room, so that they can be transposed.
    is_reversible: bool = static()

    @property
    def room(self) -> int:
        return len(self.nodes) - 1

    def sweep(
        self,
        step: Callable[[Any, Any], tuple[Any, Any]],
        carry: PyTree,
        rows: PyTree,
        reverse: bool = False,
        into: PyTree | None = None,
    ) -> tuple[Any, Any]:
        """`jax.lax.scan` over the intervals in use. The other results are zero.

        Or they are those of `into`, which saves clearing large arrays.
        """

        def row(k: Array) -> PyTree:
            return jax.tree.map(lambda x: entry(x, k), rows)

        def masked(carry: PyTree, inputs: tuple[Array, PyTree]) -> tuple[Any, Any]:
            new, out = step(carry, inputs[1])
            old = carry, jax.tree.map(jnp.zeros_like, out)
            return jax.tree.map(lambda *x: jnp.where(inputs[0], *x), (new, out), old)

        if self.is_reversible:
            index = jnp.arange(self.room)
            usable = jax.tree.map(lambda x: x[jnp.minimum(index, self.count - 1)], rows)
            inputs = index < self.count, usable
            return jax.lax.scan(masked, carry, inputs, reverse=reverse)

        def advance(k: Array, both: tuple[Any, Any]) -> tuple[Any, Any]:
            k = self.count - 1 - k if reverse else k
            carry, out = step(both[0], row(k))
            return carry, jax.tree.map(lambda xs, x: with_entry(xs, k, x), both[1], out)

        if into is None:
            step = jax.jit(step)  # traced once, for its shapes and for the loop
            shapes = jax.eval_shape(step, carry, jax.eval_shape(row, self.count))[1]
            into = jax.tree.map(
                lambda x: jnp.zeros((self.room, *x.shape), x.dtype), shapes
            )
        return jax.lax.fori_loop(0, self.count, advance, (carry, into))

    def locate(self, elapsed: Array) -> tuple[Array, Array]:
        """The interval that holds one time, and how far into it that is."""

        def bisect(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            k, reach = bracket
            beyond = jnp.minimum(k + ((reach + 1) >> 1), self.count - 1)
            return jnp.where(
                entry(self.nodes, beyond) <= elapsed, beyond, k
            ), reach >> 1

        start = jnp.zeros_like(self.count), self.count - 1
        k = jax.lax.while_loop(lambda bracket: bracket[1] > 0, bisect, start)[0]
        low, high = entry(self.nodes, k), entry(self.nodes, k + 1)
        return k, (elapsed - low) / jnp.where(high > low, high - low, 1)

    def fold(self, join: Callable[[Array, Array], Array], values: Array) -> Array:
        """One value from those of all intervals, starting from zero."""
        first = jnp.zeros_like(values[0])
        return self.sweep(lambda *pair: (join(*pair), None), first, values)[0]

    def each(self, function: Callable[[Any], Any], rows: PyTree) -> Any:
        return self.sweep(lambda _, row: (None, function(row)), None, rows)[1]


class Values(NamedTuple):
    """The unknowns of a mesh, or a change in them."""

    states: Array  # at the nodes
    rates: Array

    def moved(self, change: "Values", share: Array | float = 1.0) -> "Values":
        return jax.tree.map(lambda x, dx: x + share * dx, self, change)


@pytree
class Path:
    mesh: Mesh
    values: Values
    direction: Array
    order: int = static()

    @property
    def intervals(self) -> Interval:
        nodes, (states, rates) = self.mesh.nodes, self.values
        return Interval(nodes[:-1], nodes[1:] - nodes[:-1], states[:-1], rates)

    @property
    def ends(self) -> tuple[Array, Array]:
        return self.values.states[0], entry(self.values.states, self.mesh.count)

    def with_values(self, values: Values) -> "Path":
        return dataclasses.replace(self, values=values)

    def within(self, interval: Interval, shares: Any) -> Array:
        return interval.states_at(shares, self.order, self.direction)

    def __call__(self, elapsed: Array) -> Array:
        """The states at a vector of times."""

        def state(elapsed: Array) -> Array:
            k, share = self.mesh.locate(elapsed)
            nodes, (states, rates) = self.mesh.nodes, self.values
            interval = Interval(
                entry(nodes, k),
                entry(nodes, k + 1) - entry(nodes, k),
                entry(states, k),
                entry(rates, k),
            )
            return self.within(interval, share[None])[0]

        return jax.vmap(state)(elapsed)

    def sizes(self) -> Array:
        """Each component's typical size, as a mean over the intervals."""

        def add(total: Array, interval: Interval) -> tuple[Array, None]:
            return total + abs(self.within(interval, GAUSS[::2])).sum(axis=0), None

        total = self.mesh.sweep(add, jnp.zeros_like(self.ends[0]), self.intervals)[0]
        return total / (len(GAUSS[::2]) * self.mesh.count).astype(total.dtype)


def path_through(
    curve: Callable[[Array], Array], mesh: Mesh, direction: Array, order: int, size: int
) -> Path:
    """The path that interpolates `curve`. `size` counts the equations."""

    def fit(last: Array, ends: tuple[Array, Array]) -> tuple[Array, Values]:
        width = ends[1] - ends[0]
        states = curve(ends[0] + width * KNOTS.astype(width.dtype))
        highest = states[:, (order - 1) * size : order * size]
        return states[-1], Values(states[0], slopes(highest, direction * width))

    shape = jax.eval_shape(curve, mesh.nodes[:1])
    blank = jnp.zeros(shape.shape[1:], shape.dtype)
    last, (states, rates) = mesh.sweep(fit, blank, (mesh.nodes[:-1], mesh.nodes[1:]))
    return Path(mesh, Values(with_last(states, mesh, last), rates), direction, order)


def with_last(states: Array, mesh: Mesh, last: Array) -> Array:
    """The states at the nodes, from those at the intervals' starts and at the end."""
    return with_entry(jnp.pad(states, ((0, 1), (0, 0))), mesh.count, last)


def with_entry(rows: Array, k: Array, row: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(
        rows, row, k, 0, allow_negative_indices=False
    )
