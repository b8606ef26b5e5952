"""What evolves in a system of equations, and at what rate."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from credax.gp.functionals import nodes
from credax.gp.operators import (
    Expression,
    Partial,
    Product,
    Sum,
    Unknown,
    add,
    multiply,
)
from credax.gp.parameters import Tree
from credax.gp.sides import TIME


def as_equations(given: Any) -> list[Expression]:
    equations = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(x, Expression) for x in equations):
        raise TypeError(
            "`equations` must be an expression that is zero, such as u.d(t) - u.d(x, 2), "
            f"or a list of them, not {given!r}."
        )
    orders = {n.along.count(TIME) for x in equations for n in x.needs}
    if max(orders, default=0) != 1:
        raise ValueError(
            f"`equations` must be of first order in a coordinate named {TIME}. Write "
            "u_tt = f as two equations, u.d(t) - v and v.d(t) - f."
        )
    return equations


def unknowns_in(tree: Any) -> list[Unknown]:
    names = {x.partial.unknown for x in nodes(tree, Unknown)}
    return [Unknown(Partial(name)) for name in sorted(names)]


def order_of(equations: Sequence[Expression], unknown: Unknown, along: str) -> int:
    needs = (n for x in equations for n in x.needs if n.unknown == unknown.name)
    return max((need.along.count(along) for need in needs), default=0)


def evolving(equations: Sequence[Expression]) -> list[Partial]:
    """What has a time derivative, unless it is a derivative of something else that has."""
    found = {_less_time(n) for x in equations for n in x.needs if TIME in n.along}
    return sorted(n for n in found if all(_beyond(n, x) is None for x in found - {n}))


def rates_of(equations: Sequence[Expression]) -> dict[Partial, Expression]:
    """Each equation, solved for its one time derivative."""
    rates = {}
    for equation in equations:
        addends = equation.parts if isinstance(equation, Sum) else (equation,)
        terms, others = _by_time(addends)
        factors = [
            x for t in terms for x in (t.parts if isinstance(t, Product) else [t])
        ]
        slopes, scales = _by_time(factors)
        slope = slopes[0] if len(slopes) == 1 else None
        if not isinstance(slope, Unknown) or _less_time(slope.partial) in rates:
            raise ValueError(
                "Each of `equations` must be a sum in which one term is a time derivative "
                f"of its own, but {equation} is not. Meet a constraint by construction, "
                "as a stream function does."
            )
        rates[_less_time(slope.partial)] = -add(*others) / multiply(*scales)
    return rates


def moved(tree: Tree, rates: Mapping[Partial, Expression], dt: Expression) -> Tree:
    """The expressions in a pytree, one Euler step later. What has no rate stays as it is."""

    def move(node: Any) -> Any:
        if not isinstance(node, Unknown):
            return node
        for field, rate in rates.items():
            if (along := _beyond(node.partial, field)) is not None:
                for name in along:
                    rate = rate.slope(name)
                return node + dt * rate
        return node

    return jax.tree.map(move, tree, is_leaf=lambda x: isinstance(x, Unknown))


def has_rate(need: Partial, rates: Mapping[Partial, Expression]) -> bool:
    return any(_beyond(need, field) is not None for field in rates)


def _by_time(parts: Sequence[Expression]) -> tuple[list[Expression], list[Expression]]:
    """Those that hold a time derivative, and the rest."""
    split: tuple[list, list] = [], []
    for part in parts:
        split[all(TIME not in need.along for need in part.needs)].append(part)
    return split


def _less_time(need: Partial) -> Partial:
    return Partial(need.unknown, tuple(x for x in need.along if x != TIME))


def _beyond(need: Partial, field: Partial) -> list[str] | None:
    """The derivatives that make `need` of `field`, if any do."""
    ours, theirs = Counter(need.along), Counter(field.along)
    is_made = need.unknown == field.unknown and theirs <= ours
    return list((ours - theirs).elements()) if is_made else None
