"""Numbers that are left open, for `condition` to estimate."""

import enum
from collections.abc import Mapping
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from credax.gauss.checks import Numbers, as_real, is_traced
from credax.gp.operators import ZERO, Constant, Expression, as_expression

Tree = TypeVar("Tree")


class Role(enum.Enum):
    """What a number is for, which decides how the search treats it."""

    NAMED = enum.auto()  # by the user
    LENGTH = enum.auto()
    STD = enum.auto()
    NOISE = enum.auto()
    SMOOTHNESS = enum.auto()


class Parameter(eqx.Module, Expression):
    """A number to estimate. It may stand in an equation, a kernel, a mean or a noise level.

    Args:
        name: Parameters of one name are one number.
        guess: Where the search starts. Its size should be roughly right.
        low: A lower bound. With 0 or more, the search runs on the logarithm.
        high: An upper bound.
    """

    name: str = eqx.field(static=True)
    role: Role = eqx.field(static=True)
    guess: Numbers
    low: Numbers
    high: Numbers

    def __init__(
        self,
        name: str,
        guess: float,
        low: float = -np.inf,
        high: float = np.inf,
        *,
        role: Role = Role.NAMED,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f'`name` must be a string such as "nu", not {name!r}.')
        numbers = as_real([guess, low, high], "guess")
        if is_traced(numbers) or numbers.ndim > 1:
            raise TypeError(f"`guess` for {name} must be one number, and not traced.")
        if not (np.isfinite(guess) and low <= guess <= high and low < high):
            raise ValueError(
                f"`guess` for {name} must be finite and within [{low:g}, {high:g}], not "
                f"{guess:g}. To fix a number, write it in place of the Parameter."
            )
        self.name, self.role = name, role
        self.guess, self.low, self.high = numbers

    def evaluate(self, points: Any, values: Any) -> Numbers:
        return self.guess

    def slope(self, along: str) -> Expression:
        return ZERO

    def __repr__(self) -> str:
        return self.name


def filled(tree: Tree, values: Mapping[str, Numbers]) -> Tree:
    """With constants in place of the parameters that `values` names."""

    def fill(node: Any) -> Any:
        is_known = isinstance(node, Parameter) and node.name in values
        return Constant(values[node.name]) if is_known else node

    if not values:
        return tree
    return jax.tree.map(fill, tree, is_leaf=lambda node: isinstance(node, Parameter))


def as_size(value: Any, name: str, *, may_vanish: bool = False) -> Expression:
    """A positive number or array, or an expression in parameters."""
    expression = as_expression(value, name)
    if expression.needs or expression.coordinates:
        raise TypeError(f"`{name}` must not vary with coordinates or unknowns.")
    if isinstance(expression, Constant | Parameter) and not is_traced(expression):
        x = expression.evaluate({}, {})
        if not np.all(np.isfinite(x) & ((x >= 0) if may_vanish else (x > 0))):
            kind = "not negative" if may_vanish else "positive"
            raise ValueError(f"`{name}` must be finite and {kind}.")
    return expression


def number(expression: Expression | None) -> Numbers:
    assert expression is not None, "the kernel has not been completed"
    return jnp.asarray(expression.evaluate({}, {}), float)
