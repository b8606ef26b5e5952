"""Equations as a matrix of polynomials with exact coefficients."""

import itertools
import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy.core.function import AppliedUndef
from sympy.polys.orderings import grevlex

from credax.gauss.checks import is_traced
from credax.gp.exact.multipliers import Matrix
from credax.gp.functionals import nodes
from credax.gp.operators import Expression, Partial, Product, Sum
from credax.gp.parameters import Parameter

ROUNDING = 8 * np.finfo(float).eps
UNSUITED = (
    "Exact priors need linear, homogeneous equations with constant coefficients. For any "
    "other, use the general solver: gp.GP(u).condition(gp.Equation(...))."
)


class System(NamedTuple):
    coordinates: tuple[str, ...]
    unknowns: tuple[str, ...]
    matrix: Matrix

    def as_real(self) -> "System":
        """With complex coefficients, each unknown u becomes u_re and u_im."""
        ring = self.matrix[0][0].ring
        if ring.domain.is_QQ:
            return self
        real, rows = ring.clone(domain=sympy.QQ), []
        for row in self.matrix:
            a = [real({p: c.x for p, c in entry.items()}) for entry in row]
            b = [real({p: c.y for p, c in entry.items()}) for entry in row]
            rows += [(*a, *(-entry for entry in b)), (*b, *a)]
        names = (f"{name}_{part}" for part in ("re", "im") for name in self.unknowns)
        return System(self.coordinates, tuple(names), tuple(rows))


def as_system(
    equations: Any, coordinates: Iterable[str] = (), unknowns: Iterable[str] = ()
) -> System:
    """Over its own coordinates and any that are named. `unknowns` serve if it is empty."""
    listed = equations if isinstance(equations, list | tuple) else [equations]
    symbols = [_symbol(equation) for equation in listed] or [{}]
    needs = [need for symbol in symbols for need in symbol]
    calls = (
        f for e in listed if isinstance(e, sympy.Basic) for f in e.atoms(AppliedUndef)
    )
    own = [
        *(a for need in needs for a in need.along),
        *(str(a) for f in calls for a in f.args),
    ]
    axes = tuple(sorted({*coordinates, *own}))
    names = tuple(sorted({need.unknown for need in needs} or unknowns))
    if not (axes and names):
        raise ValueError("`equations` must hold a derivative, such as `u.d(x)`.")

    numbers = [number for symbol in symbols for number in symbol.values()]
    exact = _fractions([abs(p) for c in numbers for p in (c.real, c.imag) if p])
    field = sympy.QQ_I if any(number.imag for number in numbers) else sympy.QQ
    prefix = "s_"
    while any(prefix + axis in axes + names for axis in axes):
        prefix += "_"
    exponents = [sympy.Symbol(prefix + axis) for axis in axes]
    ring = sympy.ring(exponents, field, grevlex)[0]

    def signed(part: float) -> Any:
        return sympy.Rational(exact.get(abs(part), 0)) * (1 if part > 0 else -1)

    def entry(symbol: dict[Partial, complex], name: str) -> Any:
        return ring(
            {
                tuple(map(need.along.count, axes)): signed(c.real)
                + sympy.I * signed(c.imag)
                for need, c in symbol.items()
                if need.unknown == name
            }
        )

    rows = (tuple(entry(symbol, name) for name in names) for symbol in symbols)
    return System(axes, names, tuple(rows))


def _symbol(equation: Any) -> dict[Partial, complex]:
    if isinstance(equation, sympy.Eq):
        sides: Any = equation.args
        equation = sides[0] - sides[1]
    if isinstance(equation, sympy.Expr):
        return _sympy_symbol(equation)
    if not isinstance(equation, Expression):
        raise TypeError(
            "`equations` must be an expression that is to be zero, such as "
            f"`u.d(t) - u.d(x, 2)`, or a list of them, not {type(equation).__name__}."
        )
    try:
        symbol = equation.symbol()
    except ValueError as error:
        raise ValueError(f"{error} {UNSUITED}") from None
    if is_traced(symbol) or nodes(equation, Parameter):
        raise TypeError(
            "The algebra needs the coefficients of `equations` as plain numbers, not "
            "traced ones or Parameters. To infer a coefficient, give the equation to `gp.GP`."
        )
    if _has_source(equation):
        raise ValueError(
            f"{equation} has a source term, which subtracting a particular solution would "
            f"remove. {UNSUITED}"
        )
    if not np.isfinite(list(symbol.values())).all():
        raise ValueError(f"The coefficients of {equation} must be finite.")
    return {need: complex(number) for need, number in symbol.items()}


def _sympy_symbol(equation: Any) -> dict[Partial, complex]:
    symbol: dict[Partial, complex] = {}
    terms: Any = sympy.Add.make_args(sympy.expand(equation.doit()))
    for term in terms:
        factor, rest = term.as_independent(AppliedUndef, as_Add=False)
        call, *counts = rest.args if rest.is_Derivative else [rest]
        is_plain = isinstance(call, AppliedUndef) and all(
            a.is_Symbol for a in call.args
        )
        if not (is_plain and factor.is_number and factor.is_finite):
            raise ValueError(
                f"The term {term} is not a number times a derivative. {UNSUITED}"
            )
        along = sorted(str(axis) for axis, count in counts for _ in range(count))
        need = Partial(call.func.__name__, tuple(along))
        symbol[need] = symbol.get(need, 0) + complex(factor)
    return symbol


def _has_source(linear: Expression) -> bool:
    if not linear.needs:
        return bool(linear.coordinates or np.any(linear.evaluate({}, {})))
    parts = linear.parts
    if isinstance(linear, Product):
        parts = [part for part in parts if part.needs]
    return isinstance(linear, Sum | Product) and any(map(_has_source, parts))


def _fractions(numbers: Sequence[float]) -> dict[float, Fraction]:
    """Fractions within rounding of positive numbers, keeping products exact.

    Otherwise u'' + 2w u' + w² u would have two close roots rather than a double one.
    """
    exact = {number: _simplest(number) for number in numbers}
    rounded = [x for x, f in exact.items() if f.numerator * f.denominator > 1e12]
    settled: set[float] = set()
    pairs = [*itertools.combinations_with_replacement(exact, 2)]
    for pair in [(x,) for x in rounded] + pairs:
        # A quick sieve, since a large system has millions of these ratios.
        multiples = np.outer(rounded, np.arange(1, 17)) / math.prod(pair)
        near = np.nonzero(abs(multiples - multiples.round()) < 1e-9)[0]
        for number in {rounded[i] for i in near} - settled - set(pair):
            ratio = number / math.prod(pair)
            if 0.01 < ratio < 100:
                simple = Fraction(ratio).limit_denominator(16)
                if abs(simple / ratio - 1) < ROUNDING:
                    exact[number] = simple * math.prod(exact[x] for x in pair)
                    settled |= {number, *pair}
    return exact


def _simplest(number: float) -> Fraction:
    if abs(float(decimal := f"{number:.9e}") / number - 1) < ROUNDING:
        return Fraction(decimal)
    near = Fraction(number).limit_denominator(10_000)
    return near if abs(near / number - 1) < ROUNDING else Fraction(number)
