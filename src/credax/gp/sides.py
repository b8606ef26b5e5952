"""The boundary conditions of `cx.PDE`, as equations on the sides of a region."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from credax.gp.domains import Box, Polygon, Side, as_domain
from credax.gp.information import Denser, Equation
from credax.gp.kernels import changed
from credax.gp.operators import (
    Coordinate,
    Expression,
    add,
    apply,
    as_expression,
)
from credax.pde import Grid
from credax.pde.boundary import Condition, Gives, Robin, Single

TIME = "t"


def boundary(
    unknown: Expression,
    where: Any,
    bc: Any,
    *,
    points: Any = None,
    conductivity: Any = None,
    args: Any = None,
    noise_std: Any = 0.0,
) -> list[Equation]:
    """The equations that boundary conditions stand for. Normals point outward.

    A condition's value is a number, an expression, or a function `value(t, x, y, args)` of
    the time, which is 0 if there is none, and of the other coordinates in `where`'s order.

    Args:
        unknown: What the conditions are on.
        where: A `Box`, a `Polygon` or a `cx.Grid`. A coordinate named t is time: its
            ends get no condition unless `bc` names it.
        bc: One condition such as `cx.Dirichlet(0.0)` for all sides. On a box also
            `(low, high)`, or a dictionary of those by coordinate, where `"periodic"` joins
            the two ends. On a polygon also a list with a condition for each side.
        points: How many to lay along each axis, as in `Equation`.
        conductivity: For `cx.Flux`, which fixes `conductivity` times the outward derivative.
        args: Passed to the conditions' functions.
        noise_std: How far the conditions may be missed, as in `Equation`.
    """
    if not isinstance(unknown, Expression):
        raise TypeError(f"The first argument must be an unknown, not {unknown!r}.")
    if isinstance(where, Grid) and points is None:
        points = where.shape
    domain, equations = as_domain(where), []
    if isinstance(domain, Box):
        pairs = by_axis(domain, bc)
        sides = [
            (domain.side(name, end, points), condition)
            for name, ends in pairs.items()
            for end, condition in enumerate(ends or ())
        ]
        for name in (name for name, ends in pairs.items() if ends is None):
            low, high = (domain.side(name, end, points).points for end in (0, 1))
            joined = unknown, unknown.slope(name)
            equations += [
                Equation(x.at(low), x.at(high), noise_std=noise_std) for x in joined
            ]
    else:
        assert isinstance(domain, Polygon)
        sides = list(_around(domain, bc, points))
    for side, condition in sides:
        if not isinstance(condition, Condition):
            raise ValueError(
                "`bc` needs a condition such as cx.Dirichlet(0.0) on each side, not "
                f"{condition!r}. Use cx.Free() where none is due."
            )
        equations += [
            Equation(
                *_sides(unknown, side, single, conductivity, args),
                side.points,
                noise_std=noise_std,
            )
            for single in condition.parts
        ]

    def again(index: int, multiple: int) -> Equation:
        options = {"conductivity": conductivity, "args": args}
        denser = domain.times(multiple, points)
        return boundary(unknown, domain, bc, points=denser, **options)[index]

    return [
        changed(equation, denser=Denser(functools.partial(again, index)))
        for index, equation in enumerate(equations)
    ]


def by_axis(box: Box, bc: Any) -> dict[str, Any]:
    """(low, high) for each axis that has conditions, or None if it is periodic."""
    space = [name for name in box.ranges if name != TIME] or list(box.ranges)
    given = bc if isinstance(bc, dict) else dict.fromkeys(space, bc)
    given = {str(name): x for name, x in given.items()}
    if surplus := given.keys() - box.ranges.keys():
        raise ValueError(
            f"`bc` names {min(surplus)}, but the box has ranges of {', '.join(box.ranges)}."
        )
    found = {}
    for name in dict.fromkeys([*space, *given]):
        both = given.get(name)
        ends = tuple(both) if isinstance(both, tuple | list) else (both, both)
        if len(ends) != 2:
            raise ValueError(
                f"`bc` must be one condition or (low, high) along {name}, not "
                f"{len(ends)}. Join two on one side with `&`."
            )
        is_periodic = isinstance(both, str) and both == "periodic"
        found[name] = None if is_periodic or name in box.periodic else ends
    return found


def _around(polygon: Polygon, bc: Any, points: Any) -> Iterator[tuple[Side, Any]]:
    """Sides that share a condition are joined, since each equation is compiled."""
    sides = polygon.sides(points)
    each = list(bc) if isinstance(bc, tuple | list) else [bc] * len(sides)
    if len(each) != len(sides):
        raise ValueError(
            f"`bc` must be one condition or one for each of the {len(sides)} sides, not "
            f"{len(each)}."
        )
    for condition in {id(x): x for x in each}.values():
        some = [side for side, x in zip(sides, each, strict=True) if x is condition]
        parts = (
            {name: np.concatenate([x[name] for x in part]) for name in polygon.names}
            for part in zip(*some, strict=True)
        )
        yield Side(*parts), condition


def _sides(
    unknown: Expression, side: Side, single: Single, conductivity: Any, args: Any
) -> tuple[Expression, Expression]:
    """The left and right of a condition's equation."""

    def given(value: Any) -> Expression:
        if isinstance(value, Expression) or not callable(value):
            if getattr(value, "ndim", 0):
                raise TypeError(
                    "A boundary value that varies must be a function or an expression, not "
                    "an array. For values at points, use gp.Equation(u.at(...), values)."
                )
            return as_expression(value, "value")
        time = Coordinate(TIME) if TIME in side.points else 0.0
        place = [name for name in side.points if name != TIME]
        try:
            return apply(lambda *at: value(*at, args), time, *map(Coordinate, place))
        except TypeError as error:
            error.add_note(f"It is called as value({', '.join([TIME, *place])}, args).")
            raise

    normal = side.normal.items()
    slope = add(*(n * unknown.slope(name) for name, n in normal))
    if isinstance(single, Robin):
        left = given(single.a) * unknown + given(single.b) * slope
    elif single.gives == Gives.FLUX:
        if conductivity is None:
            raise TypeError("cx.Flux needs `conductivity`. Give it, or use cx.Neumann.")
        left = given(conductivity) * slope
    elif single.gives == Gives.CURVATURE:
        left = add(
            *(m * n * unknown.slope(i).slope(j) for i, m in normal for j, n in normal)
        )
    else:
        left = slope if single.gives == Gives.SLOPE else unknown
    return left, given(single.value)
