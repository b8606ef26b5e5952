"""A linear solve that needs only the matrix's action."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

Linear = Callable[[Array], Array]


class _Search(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    overlap: Array  # of the residual with the first one
    left: Array  # its square
    tries: Array


def stabilised_gradients(
    matrix: Linear, target: Array, share: Array | float, most: int
) -> tuple[Array, Array]:
    """Van der Vorst's BiCGSTAB, until this share of `target` is left. And whether it got there.

    JAX's own does not tell that, and spends a product on its start.
    """
    size = abs(target).max()
    first = _divided(target, size)
    whole = first @ first

    def unfinished(search: _Search) -> Array:
        return (search.left > share**2 * whole) & (search.tries < most)

    def improve(search: _Search) -> _Search:
        x, residual, direction, overlap, _, tries = search
        along = matrix(direction)
        length = _divided(overlap, first @ along)
        halfway = residual - length * along
        across = matrix(halfway)
        weight = _divided(*(jnp.stack([halfway, across]) @ across))
        x += length * direction + weight * halfway
        residual = halfway - weight * across
        new, left = jnp.stack([first, residual]) @ residual
        kept = _divided(new, overlap) * _divided(length, weight)
        direction = residual + kept * (direction - weight * along)
        return _Search(x, residual, direction, new, left, tries + 1)

    start = _Search(jnp.zeros_like(first), first, first, whole, whole, jnp.int32(0))
    end = jax.lax.while_loop(unfinished, improve, start)
    return size * end.x, end.left <= share**2 * whole


def _divided(top: Array, bottom: Array) -> Array:
    return jnp.where(bottom == 0, 0, top / bottom)
