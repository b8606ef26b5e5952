"""The general solution of a system, to read and to check."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import sympy

from credax.gp.exact.algebra import Component, decompose
from credax.gp.exact.charts import triangles
from credax.gp.exact.inputs import checked_seconds
from credax.gp.exact.system import as_system


class Family(NamedTuple):
    """The solutions `multiplier * exp(s·z)`, for each s on one variety.

    Attributes:
        variety: SymPy polynomials in s that vanish on it.
        multipliers: SymPy columns of polynomials in s and z, with a row for each unknown.
    """

    variety: list[Any]
    multipliers: list[Any]


@dataclasses.dataclass(frozen=True, repr=False)
class GeneralSolution:
    """Every solution on a convex domain, as a sum over families. Print it to read it.

    Attributes:
        unknowns: Their names, in the order of the multipliers' rows.
        coordinates: The SymPy symbols z.
        exponents: The SymPy symbols s, one for each coordinate.
        families: One for each variety.
        text: What `print` shows.
    """

    unknowns: tuple[str, ...]
    coordinates: tuple[Any, ...]
    exponents: tuple[Any, ...]
    families: list[Family]
    text: str

    @property
    def multiplicity(self) -> int:
        """The number of multipliers, which no description of the solutions can lessen."""
        return sum(len(family.multipliers) for family in self.families)

    def __repr__(self) -> str:
        return self.text


def general_solution(equations: Any, *, time_limit: float = 60.0) -> GeneralSolution:
    """All solutions of a linear system with constant coefficients.

    Args:
        equations: An expression that is to be zero, or a list of them. They may be
            SymPy's, in functions such as `u(t, x)`, which allows complex coefficients.
        time_limit: The seconds that Macaulay2 may take, where it is needed.
    """
    system, time_limit = as_system(equations), checked_seconds(time_limit)
    z = tuple(map(sympy.Symbol, system.coordinates))
    ring, width = system.matrix[0][0].ring, len(system.unknowns)
    families, terms, numbers = [], [], itertools.count(1)
    for component in decompose(system.matrix, time_limit):
        columns = [sympy.zeros(width, 1) for _ in component.multipliers]
        for column, multiplier in zip(columns, component.multipliers, strict=True):
            for (powers, unknown), factor in multiplier.items():
                column[unknown] += factor.as_expr() * math.prod(map(pow, z, powers))
        families.append(Family([p.as_expr() for p in component.prime], columns))
        terms += _terms(component, families[-1], ring, z, numbers)
    left = _bracketed(system.unknowns) + " = "
    text = left + ("\n" + "+ ".rjust(len(left))).join(terms or ["0"])
    return GeneralSolution(system.unknowns, z, ring.symbols, families, text)


def _terms(
    component: Component, family: Family, ring: Any, z: tuple, numbers: Iterator[int]
) -> Iterator[str]:
    """A constant, a free function or an integral for each branch and multiplier."""
    s = ring.symbols
    exponent = sympy.Add(*(a * b for a, b in zip(s, z, strict=True)))
    triangle = next(iter(triangles(component.prime, ring)))
    free = [s[axis] for axis in range(len(s)) if axis not in triangle]
    branches: list[dict] = [{}]
    if any(p.degree(axis) > 2 for axis, p in triangle.items()):
        where = " where " + ", ".join(f"{_short(p)} = 0" for p in family.variety)
        for column in family.multipliers:
            term = _product(column, sympy.exp(exponent))
            yield f"∫ {term} dμ{next(numbers)}({', '.join(map(str, s))}){where}"
        return
    for axis, p in triangle.items():
        branches = [
            known | {s[axis]: root}
            for known in branches
            for root in sympy.roots(p.as_expr().subs(known), s[axis])
        ]
    for branch, column in itertools.product(branches, family.multipliers):
        power, column = sympy.expand(exponent.subs(branch)), column.subs(branch)
        common: Any = sympy.gcd(list(column))
        column = sympy.expand(column / common.as_independent(*z, as_Add=False)[0])
        slopes, number = [power.diff(one) for one in free], next(numbers)
        if sympy.Tuple(*slopes, *column).has(*free):
            term = _product(column, sympy.exp(power))
            yield f"∫ {term} dμ{number}({', '.join(map(str, free))})"
            continue
        # An exponent that is linear in s integrates to any function of its slopes.
        factor = sympy.exp(power.subs(dict.fromkeys(free, 0)))
        name = (
            sympy.Function(f"f{number}")(*slopes)
            if free
            else sympy.Symbol(f"C{number}")
        )
        yield _product(column, name * factor)


def _product(column: Any, factor: Any) -> str:
    if len(column) == 1:
        return _short(column[0] * factor)
    return f"{_bracketed([_short(entry) for entry in column])}*{_short(factor)}"


def _short(formula: Any) -> str:
    """Long fractions are shown as decimals."""
    long = (x for x in formula.atoms(sympy.Rational) if max(abs(x.p), x.q) > 9999)
    return sympy.sstr(formula.xreplace({x: x.n(6) for x in long}), full_prec=False)


def _bracketed(entries: Any) -> str:
    return entries[0] if len(entries) == 1 else f"({', '.join(entries)})"
