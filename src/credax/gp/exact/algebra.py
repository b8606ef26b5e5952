"""From a matrix of polynomials to its varieties and their Noetherian multipliers.

The solutions need one variety for each associated prime of the module that the
equations span. Those of codimension 0 and 1 can be read from the matrix's minors. SymPy
serves when it can prove that there is no other, and Macaulay2 serves the rest.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from sympy.polys.distributedmodules import (
    sdm_from_dict,
    sdm_groebner,
    sdm_nf_buchberger,
)
from sympy.polys.matrices import DomainMatrix
from sympy.polys.orderings import grevlex

from credax.gp.exact.macaulay import solve_pde
from credax.gp.exact.multipliers import (
    Matrix,
    Multiplier,
    Polynomial,
    gcd,
    monomials,
    multipliers,
)

# SymPy gives up beyond these, which take it a few seconds.
MOST_MINORS, MOST_COMPARISONS, MOST_CHARACTERS = 500, 1_000_000, 10_000


class Component(NamedTuple):
    """A variety, as a Gröbner basis of its prime ideal, and its multipliers."""

    prime: list[Polynomial]
    multipliers: list[Multiplier]


class _TooHardError(Exception):
    pass


@functools.lru_cache(maxsize=64)
def decompose(matrix: Matrix, time_limit: float) -> list[Component]:
    """All solutions, with the least number of multipliers."""
    try:
        return _from_minors(matrix)
    except _TooHardError:
        return [Component(*found) for found in solve_pde(matrix, time_limit)]


def _from_minors(matrix: Matrix) -> list[Component]:
    ring, height, width = matrix[0][0].ring, len(matrix), len(matrix[0])
    whole = DomainMatrix(list(map(list, matrix)), (height, width), ring.to_domain())
    columns, rows = whole.rref_den()[2], whole.transpose().rref_den()[2]
    rank = len(rows)
    if math.comb(height, rank) + math.comb(width, rank) > MOST_MINORS:
        raise _TooHardError

    def minor(rows: Sequence[int], columns: Sequence[int]) -> Polynomial:
        return whole.extract(list(rows), list(columns)).det() if rank else ring.one

    # Each minor of full rank is the divisor, times a factor that belongs to its rows,
    # times one that belongs to its columns.
    by_rows = [minor(r, columns) for r in itertools.combinations(range(height), rank)]
    by_columns = {c: minor(rows, c) for c in itertools.combinations(range(width), rank)}
    common = gcd(by_rows)
    divisor = (common * gcd(by_columns.values())).exquo(by_columns[tuple(columns)])
    _prove_complete(matrix, [m.exquo(common) for m in by_rows if m], divisor)

    found = []
    if rank < width:
        found.append(Component([], multipliers(matrix, [], [ring.zero_monom])))
    for prime, count in divisor.factor_list()[1]:
        # Elimination swells long coefficients, the more so with each unknown.
        if (rank - 1) * len(str(prime.monic())) > MOST_CHARACTERS:
            raise _TooHardError
        # The other unknowns can be given any value by the component above.
        kept = min(
            (c for c in by_columns if by_columns[c]),
            key=lambda c: _valuation(by_columns[c], prime),
        )
        found.append(_on_hypersurface(matrix, prime.monic(), count, kept))
    return found


def _valuation(polynomial: Polynomial, prime: Polynomial) -> int:
    quotient, rest = polynomial.div(prime)
    return 0 if rest else 1 + _valuation(quotient, prime)


def _on_hypersurface(
    matrix: Matrix, prime: Polynomial, count: int, unknowns: Sequence[int]
) -> Component:
    """The `count` multipliers in `unknowns`, as polynomials in one coordinate."""
    part = tuple(tuple(row[j] for j in unknowns) for row in matrix)
    axis = next(i for i, degree in enumerate(prime.degrees()) if degree)
    found: list[Multiplier] = []
    for degree in range(count):
        found = multipliers(part, [prime], monomials([axis], degree, prime.ring.ngens))
        if len(found) == count:
            break
    placed = [{(p, unknowns[j]): c for (p, j), c in one.items()} for one in found]
    return Component([prime], placed)


def _prove_complete(
    matrix: Matrix, row_factors: list[Polynomial], divisor: Polynomial
) -> None:
    """Rule out associated primes of codimension 2 and more, or give up.

    Where a row factor is not zero, its rows span the equations freely, which allows
    no such prime. So each would hold all row factors, and make any combination of them
    a zero divisor.
    """
    mixed = sum(factor * (i + 1) ** 2 for i, factor in enumerate(row_factors))
    for witness in [*sorted(row_factors, key=lambda p: (len(p), p.degrees())), mixed]:
        if witness and witness.gcd(divisor).is_ground:
            if witness.is_ground or _cancels(matrix, witness):
                return
            break
    raise _TooHardError


def _cancels(matrix: Matrix, factor: Polynomial) -> bool:
    """Whether an equation follows from the system whenever `factor` times it does."""
    width, field, work = len(matrix[0]), factor.ring.domain, itertools.count()

    def order(term: tuple[int, ...]) -> Any:
        if next(work) > MOST_COMPARISONS:
            raise _TooHardError
        return term[0] >= width, grevlex(term[1:]), term[0]

    def vector(entries: Any) -> Any:
        terms = {(j, *powers): c for j, entry in entries for powers, c in entry.items()}
        return sdm_from_dict(terms, order)

    def basis(vectors: list) -> Any:
        return sdm_groebner(vectors, sdm_nf_buchberger, order, field)

    # Eliminating the second half of (v, factor v + equations) leaves the v in question.
    pairs = [vector([(j, factor.ring.one), (width + j, factor)]) for j in range(width)]
    pairs += [vector(enumerate(row, width)) for row in matrix]
    equations = basis([vector(enumerate(row)) for row in matrix])
    return not any(
        sdm_nf_buchberger(v, equations, order, field)
        for v in basis(pairs)
        if v[0][0][0] < width
    )
