"""A linear solve that needs only the matrix's action."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

Linear = Callable[[Array], Array]


def stabilised_gradients(
    matrix: Linear, target: Array, share: float, most: int
) -> tuple[Array, Array]:
    """Van der Vorst's BiCGSTAB, until this share of `target` is left. And whether it got there.

    JAX's own does not tell that, and spends a product on its start.
    """
    size = abs(target).max()
    first = _divided(target, size)
    enough = share**2 * (first @ first)

    def unfinished(carry: tuple[Array, ...]) -> Array:
        _, residual, _, count = carry
        return (residual @ residual > enough) & (count < most)

    def improve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        x, residual, direction, count = carry
        overlap, along = first @ residual, matrix(direction)
        length = _divided(overlap, first @ along)
        halfway = residual - length * along
        across = matrix(halfway)
        weight = _divided(across @ halfway, across @ across)
        x, residual = (
            x + length * direction + weight * halfway,
            halfway - weight * across,
        )
        kept = _divided(first @ residual, overlap) * _divided(length, weight)
        return x, residual, residual + kept * (direction - weight * along), count + 1

    start = jnp.zeros_like(first), first, first, jnp.int32(0)
    x, residual, _, _ = jax.lax.while_loop(unfinished, improve, start)
    return size * x, residual @ residual <= enough


def _divided(top: Array, bottom: Array) -> Array:
    return jnp.where(bottom == 0, 0, top / bottom)
