"""Points on a variety, and the multipliers there, in numbers.

A chart sets some of the exponents s to iω and solves for the others, on every branch.
Its multipliers are a numerical null space, since any formula for them fails somewhere.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
from scipy.special import perm

from credax.gp.exact.algebra import decompose
from credax.gp.exact.multipliers import (
    Matrix,
    Polynomial,
    Powers,
    leibniz,
    monomials,
    multipliers,
)

# A polynomial for each dependent axis, in that axis, the earlier and the free ones.
Triangle = dict[int, Polynomial]


class Polynomials(NamedTuple):
    """A matrix of polynomials: `powers` is (terms, axes), `factors` (terms, rows, columns)."""

    powers: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix) -> "Polynomials":
        ring = matrix[0][0].ring
        powers = sorted({ring.zero_monom, *(p for r in matrix for e in r for p in e)})
        factors = [
            [
                [complex(ring.domain.to_sympy(e.get(p, ring.domain.zero))) for e in r]
                for r in matrix
            ]
            for p in powers
        ]
        return cls(np.array(powers), np.array(factors))

    def at(self, s: np.ndarray) -> np.ndarray:
        return np.tensordot((s[:, None] ** self.powers).prod(-1), self.factors, 1)

    def d(self, orders: Any) -> "Polynomials":
        falling = np.prod(perm(self.powers, orders), -1)[:, None, None]
        return Polynomials(np.maximum(self.powers - orders, 0), falling * self.factors)

    def gradient(self, s: np.ndarray) -> np.ndarray:
        """With the axis of differentiation second."""
        return np.stack([self.d(e).at(s) for e in np.eye(s.shape[1], dtype=int)], 1)

    def rescaled(self, lengths: np.ndarray, sizes: Any = 1) -> "Polynomials":
        """For coordinates counted in `lengths` and unknowns counted in `sizes`."""
        per_term = (lengths**-self.powers).prod(-1)[:, None, None]
        return Polynomials(self.powers, per_term * self.factors * sizes)


class Chart(NamedTuple):
    system: Polynomials
    triangle: dict[int, Polynomials]
    powers: list[Powers]  # of z in the multipliers
    width: int  # the number of multipliers

    @property
    def free(self) -> list[int]:
        return [a for a in range(len(self.powers[0])) if a not in self.triangle]

    @property
    def branches(self) -> int:
        return int(np.prod([p.powers[:, a].max() for a, p in self.triangle.items()]))

    def rescaled(self, lengths: np.ndarray, sizes: np.ndarray) -> "Chart":
        triangle = {axis: p.rescaled(lengths) for axis, p in self.triangle.items()}
        system = self.system.rescaled(lengths, sizes)
        return self._replace(system=system, triangle=triangle)

    def points(self, frequencies: np.ndarray) -> np.ndarray:
        """The exponents (frequencies, branches, axes). At a pole they are NaN."""
        s = np.zeros((len(frequencies), len(self.powers[0])), complex)
        s[:, self.free] = 1j * frequencies
        for axis, polynomial in self.triangle.items():
            roots = _roots(polynomial, s, axis)
            s = np.repeat(s, roots.shape[1], 0)
            s[:, axis] = roots.ravel()
        return s.reshape(len(frequencies), self.branches, s.shape[1])

    def slopes(self, s: np.ndarray) -> np.ndarray:
        """The derivatives of points by their frequencies: (points, free, axes)."""
        slopes = np.tile(1j * np.eye(s.shape[1])[self.free], (len(s), 1, 1))
        for axis, polynomial in self.triangle.items():
            gradient = polynomial.gradient(s)[:, None, :, 0, 0]
            own = gradient[..., axis]
            slopes[..., axis] = -(slopes * gradient).sum(-1) / np.where(
                own, own, np.nan
            )
        # Where branches meet there is no derivative.
        return np.where(np.isfinite(slopes).all(-1, keepdims=True), slopes, 0)

    def multipliers(
        self, s: np.ndarray, lengths: np.ndarray, slopes: np.ndarray | None = None
    ) -> np.ndarray:
        """Coefficients (points, width, powers, unknowns), orthonormal for z in `lengths`.

        Given `slopes`, their derivatives instead, with the frequency's axis second.
        """
        unknowns = self.system.factors.shape[2]
        units = (lengths[:, None] ** -np.array(self.powers)).prod(-1)
        units = np.repeat(units, unknowns, 1)[:, None]
        # Each condition is weighed by the size of its terms, which does not cancel.
        sizes = Polynomials(self.system.powers, abs(self.system.factors))
        weights = (self._conditions(sizes, abs(s)) * units).sum(-1, keepdims=True)
        scaling = units / np.where(weights > 0, weights, 1)
        left, values, right = np.linalg.svd(self._conditions(self.system, s) * scaling)
        rank, right = right.shape[1] - self.width, right.conj()
        found = right[:, rank:]
        if slopes is not None:
            steps = np.eye(s.shape[1], dtype=int)
            by_axis = [self._conditions(self.system.d(e), s) * scaling for e in steps]
            misfit = np.einsum("anrc,nwc->nawr", np.array(by_axis), found)
            values = np.where(values > 1e-10, values, np.inf)[:, None, :rank]
            inverse = (left[..., :rank].conj() / values) @ right[:, :rank]
            found = -np.einsum("nfa,nawc->nfwc", slopes, misfit @ inverse[:, None])
            units = units[:, None]
        return (found * units).reshape(*found.shape[:-1], len(self.powers), unknowns)

    def _conditions(self, system: Polynomials, s: np.ndarray) -> np.ndarray:
        """The matrices whose null spaces hold the multipliers' coefficients."""
        count, (_, rows, columns) = len(self.powers), system.factors.shape
        dtype = np.result_type(s, system.factors)
        blocks = np.zeros((len(s), count, rows, count, columns), dtype)
        for i, j, orders, factor in leibniz(self.powers):
            blocks[:, i, :, j] = factor * system.d(orders).at(s)
        return blocks.reshape(len(s), count * rows, count * columns)


def triangles(prime: Sequence[Polynomial], ring: Any) -> list[Triangle]:
    """Each way to solve a variety's equations in turn, those of fewest branches first."""
    if len(prime) <= 1:
        axes = [a for p in prime for a in range(ring.ngens) if p.degree(a)]
        found = [{axis: prime[0]} for axis in axes] or [{}]
    else:
        found = []
        for size in range(2, ring.ngens + 1):
            subsets = itertools.combinations(range(ring.ngens), size)
            if found := [t for axes in subsets if (t := _triangle(prime, ring, axes))]:
                break
    return sorted(found, key=lambda t: sum(p.degree(a) for a, p in t.items()))


@functools.lru_cache(maxsize=64)
def atlas(matrix: Matrix, time_limit: float) -> list[list[Chart]]:
    """The charts of each variety."""
    return [
        [
            _chart(matrix, prime, triangle, max(sum(p) for m in found for p, _ in m))
            for triangle in triangles(prime, matrix[0][0].ring)
        ]
        for prime, found in decompose(matrix, time_limit)
    ]


@functools.lru_cache(maxsize=64)
def polynomial_charts(matrix: Matrix) -> list[Chart]:
    """Constant and quadratic solutions, which other charts reach only in the limit."""
    origin = matrix[0][0].ring.gens
    charts = (_chart(matrix, origin, dict(enumerate(origin)), d) for d in (0, 2))
    return [chart for chart in charts if chart.width]


def _chart(
    matrix: Matrix, prime: Sequence[Polynomial], triangle: Triangle, degree: int
) -> Chart:
    powers = monomials(list(triangle), degree, matrix[0][0].ring.ngens)
    numerical = {axis: Polynomials.of(((p,),)) for axis, p in triangle.items()}
    width = len(multipliers(matrix, prime, powers))
    return Chart(Polynomials.of(matrix), numerical, powers, width)


def _triangle(prime: Sequence[Polynomial], ring: Any, axes: Sequence[int]) -> Triangle:
    """Over the field of the free exponents, a maximal ideal's lex basis is triangular."""
    dependent = [ring.symbols[axis] for axis in reversed(axes)]
    free = [symbol for symbol in ring.symbols if symbol not in dependent]
    field = ring.domain.frac_field(*free) if free else ring.domain
    equations = [p.as_expr() for p in prime]
    basis = sympy.groebner(equations, *dependent, domain=field, order="grevlex")
    if basis.exprs == [1] or not basis.is_zero_dimensional:
        return {}
    basis = basis.fglm("lex")  # far quicker than starting in that order
    whole = [ring(sympy.fraction(sympy.together(p))[0]) for p in reversed(basis.exprs)]
    return dict(zip(axes, whole, strict=True))


def _roots(polynomial: Polynomials, s: np.ndarray, axis: int) -> np.ndarray:
    """Those in `axis`, where `s` is still zero, as eigenvalues of companion matrices."""
    degree, step = polynomial.powers[:, axis].max(), np.eye(s.shape[1], dtype=int)[axis]
    taylor = [
        polynomial.d(k * step).at(s)[:, 0, 0] / perm(k, k)
        for k in range(degree, -1, -1)
    ]
    with np.errstate(all="ignore"):
        first_row = -np.stack(taylor[1:], 1) / taylor[0][:, None]
    is_finite = np.isfinite(first_row).all(1, keepdims=True)
    companion = np.tile(np.eye(degree, k=-1, dtype=complex), (len(s), 1, 1))
    companion[:, 0] = np.where(is_finite, first_row, 0)
    return np.where(is_finite, np.linalg.eigvals(companion), np.nan)
