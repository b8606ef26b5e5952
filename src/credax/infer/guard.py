"""A failed draw has a log-density of minus infinity, and a gradient of zero."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero


@jax.jit(static_argnums=0)
def guarded(log_density: Callable[..., Array], *inputs: Any) -> Array:
    """Masking the result alone would leave zero times NaN in a reverse pass."""
    leaves, structure = jax.tree.flatten(inputs)

    def plain(leaves: list[Array]) -> Array:
        return log_density(*jax.tree.unflatten(structure, leaves))

    def rule(primals: tuple[list[Array]], tangents: tuple[list[Any]]) -> tuple:
        (leaves,), (changes,) = primals, tangents
        moving = [i for i, x in enumerate(changes) if not isinstance(x, SymbolicZero)]

        def varied(values: dict[int, Array]) -> Array:
            return plain([values.get(i, leaf) for i, leaf in enumerate(leaves)])

        value, slopes = jax.value_and_grad(varied)({i: leaves[i] for i in moving})
        terms = (
            jnp.where(jnp.isfinite(value), slopes[i], 0) * changes[i] for i in moving
        )
        return value, sum((jnp.sum(x.real) for x in terms), jnp.zeros_like(value))

    call = jax.custom_jvp(plain)
    call.defjvp(rule, symbolic_zeros=True)
    return call(leaves)
