"""A rate as a sum of terms, each a factor times derivatives of something."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from credax.pde.expression import Expr, Kind, On, Slope, walk

_SUMS = frozenset({"add", "add_any", "sub", "neg", "copy"})


class Term(NamedTuple):
    factor: Expr  # the same at every node
    slopes: tuple[Slope, ...]  # the outermost first
    base: Expr

    def degrees(self, rank: int) -> tuple[int, ...]:
        dims = [slope.dim for slope in self.slopes]
        return tuple(dims.count(dim) for dim in range(-rank, 0))

    @property
    def is_grouped(self) -> bool:
        """Whether the derivatives along each axis follow one another."""
        runs = [dim for dim, _ in itertools.groupby(slope.dim for slope in self.slopes)]
        return len(runs) == len(set(runs))


def terms(expr: Expr) -> Iterator[Term]:
    if expr.kind == Kind.DERIVATIVE:
        for term in terms(expr.inputs[0]):
            yield term._replace(slopes=(expr.detail, *term.slopes))
    elif places := _linear_places(expr):
        for place in places:
            for term in terms(expr.inputs[place]):
                parts = dict.fromkeys(places) | {place: term.factor}
                yield term._replace(factor=_rebuilt(expr, parts))
    else:
        yield Term(Expr.uniform(1, expr.dtype), (), expr)


def selected(expr: Expr, keep: Iterable[bool]) -> Expr | None:
    """`expr` with only some of its `terms`, or None if that leaves none."""
    keep = iter(keep)
    if expr.kind == Kind.DERIVATIVE:
        inner = selected(expr.inputs[0], keep)
        return inner and (
            expr if inner is expr.inputs[0] else expr.with_inputs([inner])
        )
    if not (places := _linear_places(expr)):
        return expr if next(keep) else None
    parts = {place: selected(expr.inputs[place], keep) for place in places}
    return _rebuilt(expr, parts) if any(parts.values()) else None


def with_outer_slopes(expr: Expr, change: Callable[[Slope], Slope]) -> Expr:
    if expr.kind == Kind.DERIVATIVE:
        return Expr.of(expr.kind, expr.inputs, change(expr.detail), expr.dtype, expr.on)
    places = _linear_places(expr)
    return _rebuilt(
        expr, {k: with_outer_slopes(expr.inputs[k], change) for k in places}
    )


def orders(roots: list[Expr | None], count: int, rank: int) -> np.ndarray:
    """How often each root differentiates each component: along each axis, then in all.

    Minus infinity where it does not hold that component.
    """
    absent = np.full((count, rank + 1), -np.inf)
    found: dict[Expr | None, np.ndarray] = {None: absent}
    for expr in walk(filter(None, roots)):
        most = np.max([absent, *(found[x] for x in expr.inputs)], axis=0)
        if expr.kind == Kind.STATE:
            most[expr.detail] = 0
        elif expr.kind == Kind.DERIVATIVE:
            most[:, [rank + expr.detail.dim, rank]] += 1
        elif expr.kind == Kind.INVERSE_LAPLACE:
            most -= 2
        elif expr.kind == Kind.ENTRY and On.SPACE not in expr.on:
            most = np.minimum(most, 0)
        found[expr] = most
    return np.stack([found[root] for root in roots])


def _linear_places(expr: Expr) -> tuple[int, ...]:
    """The inputs that `expr` adds up, if at most it scales them alike at all nodes."""
    if expr.kind != Kind.POINTWISE or On.SPACE not in expr.on:
        return ()
    name, first = expr.detail.name, expr.inputs[0]
    if name in _SUMS and expr.dtype.kind in "fc":
        return tuple(range(len(expr.inputs)))
    if name == "convert_element_type":
        is_exact = first.dtype.kind + expr.dtype.kind in ("ff", "fc", "cc")
        return (0,) if is_exact else ()
    varying = tuple(k for k, x in enumerate(expr.inputs) if On.SPACE in x.on)
    is_scaled = (name == "mul" and len(varying) == 1) or (name, varying) == (
        "div",
        (0,),
    )
    return varying if is_scaled and expr.dtype.kind in "fc" else ()


def _rebuilt(expr: Expr, parts: dict[int, Expr | None]) -> Expr:
    """With some inputs replaced, where None is zero."""
    inputs = [
        parts.get(place, old) or Expr.uniform(0, old.dtype)
        for place, old in enumerate(expr.inputs)
    ]
    return expr if inputs == list(expr.inputs) else expr.with_inputs(inputs)
