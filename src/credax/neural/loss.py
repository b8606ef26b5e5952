"""What training minimises: named groups of residuals, squared, and a prior on the weights."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from credax.gauss.checks import Numbers
from credax.tracing.pytree import pytree

PRIOR_SHARE = 0.02


class Residuals(Protocol):
    """A pytree that gives a vector for the vector of weights, and its Jacobian."""

    def __call__(self, point: Array) -> Array: ...

    def jacobian(self, point: Array) -> Array: ...


@pytree
class Rowwise:
    """`function(point, row)` for each row. It gives a few numbers, so reverse mode is cheap.

    Attributes:
        function: A pytree, such as a `jax.tree_util.Partial`.
        rows: Arrays with the rows along their first axis.
    """

    function: Callable[[Array, Any], Array]
    rows: PyTree

    def __call__(self, point: Array) -> Array:
        return jax.vmap(self.function, (None, 0))(point, self.rows).ravel()

    def jacobian(self, point: Array) -> Array:
        each = jax.vmap(jax.jacrev(self.function), (None, 0))(point, self.rows)
        return each.reshape(-1, len(point))


class Loss(NamedTuple):
    """The sum of all squared residuals, plus that of `precision * point ** 2`.

    Attributes:
        parts: By names that an error message can use, such as "the data".
        precision: Of a Gaussian prior about zero: one number, or one for each weight.
    """

    parts: Mapping[str, Residuals]
    precision: Numbers = 0.0

    def residuals(self, point: Array) -> list[Array]:
        return [residuals_of(part, point) for part in self.parts.values()]

    def jacobians(self, point: Array) -> list[Array]:
        return [jacobian_of(part, point) for part in self.parts.values()]

    def with_prior(
        self, point: Array, is_weight: Array, determined: Numbers = 0
    ) -> "Loss":
        """One that keeps idle weights small, and fades as the residuals do.

        If the residuals are in units of their noise, it is at least MacKay's likeliest, given
        how many weights they have `determined`.
        """
        misfit = Loss(self.parts).total(point, self.residuals(point))
        share = jnp.maximum(PRIOR_SHARE * misfit, determined)
        precision = share / jnp.sum(1e-3 + is_weight * point**2)
        return Loss(self.parts, is_weight * jnp.nan_to_num(precision, posinf=0))

    def total(self, point: Array, residuals: list[Array]) -> Array:
        return jnp.sum(self.precision * point**2) + sum(r @ r for r in residuals)


@jax.jit
def residuals_of(part: Residuals, point: Array) -> Array:
    return part(point)


@jax.jit
def jacobian_of(part: Residuals, point: Array) -> Array:
    return part.jacobian(point)
