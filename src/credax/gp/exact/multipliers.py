"""Polynomials B(z) for which B(z) exp(s·z) solves a system, for all s on a variety."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

# An element of a SymPy polynomial ring, whose variables s stand for the derivatives.
Polynomial: TypeAlias = Any
# A row for each equation and a column for each unknown.
Matrix: TypeAlias = tuple[tuple[Polynomial, ...], ...]
Powers: TypeAlias = tuple[int, ...]
# The coefficient of each power of z in each unknown.
Multiplier: TypeAlias = dict[tuple[Powers, int], Polynomial]


def monomials(axes: Sequence[int], degree: int, size: int) -> list[Powers]:
    """The powers of `size` variables that hold only `axes`, lowest degree first."""
    return [
        tuple(chosen.count(axis) for axis in range(size))
        for total in range(degree + 1)
        for chosen in itertools.combinations_with_replacement(axes, total)
    ]


def leibniz(powers: Sequence[Powers]) -> Iterator[tuple[int, int, Powers, int]]:
    """The terms (i, j, g, c) of A(∂) z^j exp(s·z) = Σ c ∂^g A(s) z^i exp(s·z)."""
    for (i, low), (j, high) in itertools.product(enumerate(powers), repeat=2):
        if factor := math.prod(map(math.comb, high, low)):
            yield i, j, tuple(b - a for a, b in zip(low, high, strict=True)), factor


def multipliers(
    matrix: Matrix, prime: Sequence[Polynomial], powers: Sequence[Powers]
) -> list[Multiplier]:
    """A basis of those made of `powers`, where a prime Gröbner basis vanishes."""
    rows: dict[tuple[int, int], dict[Any, Polynomial]] = {}
    for i, j, orders, factor in leibniz(powers):
        for number, equation in enumerate(matrix):
            for unknown, entry in enumerate(equation):
                for axis, order in enumerate(orders):
                    for _ in range(order):
                        entry = entry.diff(entry.ring.gens[axis])
                rows.setdefault((i, number), {})[powers[j], unknown] = factor * entry
    columns = list(itertools.product(powers, range(len(matrix[0]))))
    return _null_space(rows.values(), columns, list(prime), matrix[0][0].ring)


def gcd(polynomials: Iterable[Polynomial]) -> Polynomial:
    return functools.reduce(lambda a, b: a.gcd(b), polynomials)


def _null_space(
    rows: Iterable[dict], columns: list, prime: list[Polynomial], ring: Any
) -> list[dict]:
    """Gauss-Jordan elimination without fractions, modulo `prime`, on sparse rows."""

    def tidy(row: dict) -> dict:
        row = {key: rest for key, entry in row.items() if (rest := entry.rem(prime))}
        if not row:
            return row
        common = gcd(sorted(row.values(), key=len)).monic()
        common *= next(iter(row.values())).LC
        return {key: entry.exquo(common) for key, entry in row.items()}

    def without(column: Any, row: dict, pivot: dict) -> dict:
        if column not in row:
            return row
        return tidy(
            {
                key: pivot[column] * row.get(key, 0) - row[column] * pivot.get(key, 0)
                for key in row | pivot
            }
        )

    waiting, pivots = [tidy(row) for row in rows], {}
    for column in columns:
        if holding := [row for row in waiting if column in row]:
            pivot = min(holding, key=lambda row: sum(map(len, row.values())))
            waiting = [without(column, r, pivot) for r in waiting if r is not pivot]
            pivots = {key: without(column, r, pivot) for key, r in pivots.items()}
            pivots[column] = pivot

    def solution(free: Any) -> dict:
        bound = {key: row for key, row in pivots.items() if free in row}
        leads = (row[key] for key, row in bound.items())
        common = functools.reduce(lambda a, b: a.lcm(b), leads, ring.one)
        rest = {key: -r[free] * common.exquo(r[key]) for key, r in bound.items()}
        return tidy({free: common} | rest)

    return [solution(column) for column in columns if column not in pivots]
