"""The gradient of a log-density: quick where it is small, and zero where a draw fails."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from credax.tracing.kernel import in_one_kernel

Function = Callable[[list[Array]], Any]


@jax.jit(static_argnums=0)
def guarded(log_density: Callable[..., Array], *inputs: Any) -> Array:
    """Masking the result alone would leave zero times NaN in a reverse pass."""
    leaves, structure = jax.tree.flatten(inputs)

    def plain(leaves: list[Array]) -> Array:
        return log_density(*jax.tree.unflatten(structure, leaves))

    def rule(leaves: list[Array], changes: dict[int, Array]) -> tuple[Array, Array]:
        def with_slopes(leaves: list[Array]) -> tuple[Array, dict[int, Array]]:
            varied, values = _of_some(plain, leaves, changes)
            value, slopes = jax.value_and_grad(varied)(values)
            return value, jax.tree.map(
                lambda x: jnp.where(jnp.isfinite(value), x, 0), slopes
            )

        def second(leaves: list[Array], changes: dict[int, Array]) -> Any:
            varied, values = _of_some(with_slopes, leaves, changes)
            return jax.jvp(varied, (values,), (changes,))

        quick = functools.partial(in_one_kernel, with_slopes)
        value, slopes = _with_rule(quick, second)(leaves)
        terms = (jnp.sum((slopes[i] * changes[i]).real) for i in changes)
        return value, sum(terms, jnp.zeros_like(value))

    return _with_rule(plain, rule)(leaves)


def _with_rule(function: Function, rule: Callable[..., Any]) -> Function:
    """`rule` gets the leaves, and by their places the changes of those that move."""

    def jvp(primals: tuple[list[Array]], tangents: tuple[list[Any]]) -> Any:
        changes = enumerate(tangents[0])
        return rule(
            *primals, {i: x for i, x in changes if not isinstance(x, SymbolicZero)}
        )

    call = jax.custom_jvp(function)
    call.defjvp(jvp, symbolic_zeros=True)
    return call


def _of_some(
    function: Function, leaves: list[Array], places: dict[int, Array]
) -> tuple[Callable[[dict[int, Array]], Any], dict[int, Array]]:
    """It as a function of the leaves at these places alone, and their values."""

    def varied(values: dict[int, Array]) -> Any:
        return function([values.get(i, leaf) for i, leaf in enumerate(leaves)])

    return varied, {i: leaves[i] for i in places}


def beside_gaps(x: Array, values: Array) -> Array:
    """A state, such that `observe` has a derivative for those `values` that are missing.

    The logarithm of a state of zero would otherwise spoil the derivatives of the rest.
    """
    missing = jnp.isnan(values)
    x = x + jnp.where(missing.any() & (x == 0), jnp.finfo(x.dtype).tiny ** 0.4, 0)
    return jnp.where(missing.all(), jax.lax.stop_gradient(x), x)
