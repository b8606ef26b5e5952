"""Finitely many numbers made from the unknowns: values, integrals and sums of them."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credax.gauss.checks import Numbers, as_real, is_traced
from credax.gp.operators import (
    Constant,
    Expression,
    Points,
    as_expression,
    same_rank,
)
from credax.tracing.pytree import pytree


@pytree
class Term:
    """An expression at points, and then, given `weights`, summed over the last axis."""

    expression: Expression
    points: dict[str, Numbers]
    weights: Numbers | None

    @property
    def site_shape(self) -> tuple[int, ...]:
        """The shape of the expression's values, before any sum."""
        arrays = [*self.points.values(), *nodes(self.expression, Constant, "value")]
        shapes = [jnp.shape(x) for x in arrays] + [(1,)] * (self.weights is not None)
        return broadcast(shapes, "The coordinates and any array coefficients")

    @property
    def shape(self) -> tuple[int, ...]:
        if self.weights is None:
            return self.site_shape
        shapes = [self.site_shape, self.weights.shape]
        return broadcast(shapes, "The points and their weights")[:-1]

    def scaled(self, factor: Expression) -> "Term":
        if self.weights is None or not isinstance(factor, Constant):
            return Term(factor * self.expression, self.points, self.weights)
        scale, weights = same_rank(factor.value[..., None], self.weights)
        return Term(self.expression, self.points, scale * weights)


@pytree
class Functional:
    """An array of numbers that depend on the unknowns, from `Expression.at` or `integral`.

    Functionals add to each other, and scale by numbers, arrays and parameters.
    """

    terms: tuple[Term, ...]

    __array_ufunc__ = None  # so that `array * functional` comes here
    __array_priority__ = 1000

    @property
    def shape(self) -> tuple[int, ...]:
        return broadcast([term.shape for term in self.terms], "Functionals in a sum")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_linear(self) -> bool:
        return all(term.expression.is_linear for term in self.terms)

    @property
    def order(self) -> int:
        """Of its highest derivative."""
        needs = (need for term in self.terms for need in term.expression.needs)
        return max((len(need.along) for need in needs), default=0)

    def __add__(self, other: Any) -> "Functional":
        if not isinstance(other, Functional):
            other = Functional((Term(_as_number(other), {}, None),))
        return Functional((*self.terms, *other.terms))

    def __mul__(self, other: Any) -> "Functional":
        factor = _as_number(other)
        return Functional(tuple(term.scaled(factor) for term in self.terms))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Functional":
        return self * -1

    def __sub__(self, other: Any) -> "Functional":
        return -(-self + other)

    def __rsub__(self, other: Any) -> "Functional":
        return -self + other

    def __truediv__(self, other: Any) -> "Functional":
        other = _as_number(other)
        return self * (1 / (other.value if isinstance(other, Constant) else other))

    def __repr__(self) -> str:
        texts = (
            f"{'' if term.weights is None else 'Σ '}({term.expression})"
            for term in self.terms
        )
        return f"{' + '.join(texts)} of shape {self.shape}"


def values_at(
    expression: Expression, points: Any, coordinates: Mapping[str, Any]
) -> Functional:
    term = Term(expression, as_points(points, coordinates), None)
    if not math.prod(term.site_shape):
        raise ValueError("The points are empty. Give at least one.")
    return Functional((term,))


def as_points(points: Any, coordinates: Mapping[str, Any]) -> dict[str, Numbers]:
    """From a dictionary or a table with a column for each coordinate, and keywords."""
    if points is not None and not hasattr(points, "items"):
        raise TypeError(
            "Give points by the names of their coordinates, as in u.at(x=xs, y=ys), "
            f"or as a dictionary or a DataFrame, not as {type(points).__name__}."
        )
    given = {**({} if points is None else dict(points.items())), **coordinates}
    found = {
        str(name): as_real(x, str(name)).astype(float) for name, x in given.items()
    }
    for name, x in found.items():
        if not is_traced(x) and not np.isfinite(x).all():
            raise ValueError(f"`{name}` holds NaN or infinity. Leave those points out.")
    return found


def as_functional(what: Any, points: Points | None = None) -> Functional:
    """A functional as it is, or an expression at `points`."""
    if isinstance(what, Functional) and not points:
        return what
    if isinstance(what, Expression) and points:
        return what.at(points)
    raise TypeError(
        "Give an expression together with its points, as in u.at(x=xs), or a "
        f"gp.integral, not {what!r}{' with more points' * bool(points)}."
    )


def nodes(tree: Any, kind: type, field: str | None = None) -> list[Any]:
    """The nodes of one kind in a pytree, or one field of each."""
    leaves = jax.tree.leaves(tree, lambda node: isinstance(node, kind))
    found = [leaf for leaf in leaves if isinstance(leaf, kind)]
    return [getattr(node, field) for node in found] if field else found


def broadcast(shapes: list[tuple[int, ...]], what: str) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{what} must broadcast together, but have shapes "
            f"{', '.join(map(str, dict.fromkeys(filter(None, shapes))))}. For every "
            "combination of coordinates, use gp.grid."
        ) from None


def grid(**axes: Any) -> dict[str, Numbers]:
    """Every combination of the coordinates, as in `grid(t=ts, x=xs)`, in that order."""
    points = as_points(None, axes)
    if wrong := [name for name, x in points.items() if x.ndim > 1]:
        raise ValueError(f"`{wrong[0]}` must be a number or a vector.")
    names = [name for name, x in points.items() if x.ndim]
    return points | {
        name: points[name].reshape([-1 if other == name else 1 for other in names])
        for name in names
    }


def _as_number(value: Any) -> Expression:
    expression = as_expression(value, "factor")
    if expression.needs or expression.coordinates:
        raise TypeError(
            f"{expression} varies, so it must be taken at points, with `at`, before it "
            "meets a functional."
        )
    return expression
