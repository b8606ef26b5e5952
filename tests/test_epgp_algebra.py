"""Varieties and multipliers, checked by substitution and by their number."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import sympy
from hypothesis import example, given
from hypothesis import strategies as st

from credax import gp
from credax.gp.exact.algebra import decompose
from credax.gp.exact.charts import atlas
from credax.gp.exact.macaulay import solve_pde
from credax.gp.exact.system import as_system
from epgp_problems import CASES, HEAT, MAXWELL, E, curl, p, t, u, v, x, y, z

needs_macaulay2 = pytest.mark.skipif(
    shutil.which("M2") is None, reason="Macaulay2's program M2 is not on PATH"
)
TWO_PARTS = [u.d(x, 2) - u.d(y), u.d(y).d(z)]
EMBEDDED = [u.d(x).d(y) - u.d(x).d(z), u.d(x, 2).d(z), u.d(x, 3)]
T, X = sympy.symbols("t x")
PSI = sympy.Function("psi")(T, X)
# The equations, and the number of multipliers on each variety.
BY_SYMPY = {
    "a double root": (u.d(z, 3) - 3 * u.d(z) + 2 * u, [1, 2]),
    "biharmonic": (CASES["biharmonic"].equations, [2]),
    "Maxwell": (MAXWELL, [2]),
    "Stokes": (CASES["Stokes"].equations, [2]),
    "sound": ([p.d(t) + u.d(x) + v.d(y), u.d(t) + p.d(x), v.d(t) + p.d(y)], [1, 1]),
    "no curl": (curl(E), [1]),
    "a steady divergence": ((u.d(x) + v.d(y)).d(t), [1, 1]),
    "Schrödinger": (sympy.Eq(sympy.I * PSI.diff(T), -PSI.diff(X, 2) / 2), [1]),
}
BY_MACAULAY2 = {
    "two parts": (TWO_PARTS, [1, 2]),
    "embedded": (EMBEDDED, [1, 1, 1]),
    "rigid motions": ([u.d(x), v.d(y), u.d(y) + v.d(x)], [3]),
    "complex": ([PSI.diff(T, 2), (PSI.diff(X) - sympy.I * PSI).diff(T)], [1, 1]),
}


@pytest.fixture(autouse=True)
def forget_decompositions():
    decompose.cache_clear()


def check_by_substitution(equations, counts):
    found, matrix = gp.general_solution(equations), as_system(equations).matrix
    assert sorted(len(family.multipliers) for family in found.families) == counts
    assert found.multiplicity == sum(counts)
    s, places = found.exponents, found.coordinates
    wave = sympy.exp(sum(a * b for a, b in zip(s, places, strict=True)))
    for variety, multipliers in found.families:
        for column in multipliers:
            assert any(sympy.reduced(b, variety, *s, *places)[1] for b in column)
            for row in matrix:
                left = sum(
                    entry.ring.domain.to_sympy(c)
                    * (b * wave).diff(*zip(places, powers, strict=True))
                    for entry, b in zip(row, column, strict=True)
                    for powers, c in entry.items()
                )
                left = sympy.expand(left.subs(wave, 1))
                assert sympy.reduced(left, variety, *s, *places)[1] == 0


@pytest.mark.parametrize("name", BY_SYMPY)
def test_sympy_alone_finds_all_solutions(name, monkeypatch):
    monkeypatch.setenv("PATH", "")
    check_by_substitution(*BY_SYMPY[name])


@needs_macaulay2
@pytest.mark.parametrize("name", BY_MACAULAY2)
def test_macaulay2_finds_all_solutions(name):
    check_by_substitution(*BY_MACAULAY2[name])


@needs_macaulay2
@pytest.mark.parametrize("name", ["Maxwell", "sound", "a steady divergence"])
def test_both_find_the_same_varieties(name):
    matrix = as_system(BY_SYMPY[name][0]).matrix
    ours, theirs = (
        {(tuple(prime), len(found)) for prime, found in solve(matrix, 60)}
        for solve in (decompose, solve_pde)
    )
    assert ours == theirs


def terms(equations):
    return " ".join(str(gp.general_solution(equations)).split())


def test_printing():
    ode, _ = BY_SYMPY["a double root"]
    assert terms(ode) == "u = C1*exp(-2*z) + C2*exp(z) + C3*z*exp(z)"
    assert terms(u.d(t) + 2 * u.d(x)) == "u = f1(-2*t + x)"
    assert terms(HEAT) == "u = ∫ exp(s_x**2*t + s_x*x) dμ1(s_x)"
    assert terms([u.d(x), u.d(x) - u]) == "u = 0"


@needs_macaulay2
def test_printing_embedded_components():
    assert terms(EMBEDDED) == "u = f1(y, z) + x*f2(y + z) + C3*x**2"


@given(st.floats(1e-6, 1e6))
@example(1.959964)  # a short decimal whose square is a long one
def test_rounding_does_not_split_a_double_root(w):
    found = gp.general_solution(u.d(t, 2) + 2 * w * u.d(t) + w * w * u)
    assert [len(family.multipliers) for family in found.families] == [2]


@pytest.mark.parametrize("name", BY_MACAULAY2)
def test_without_macaulay2_the_error_says_what_to_install(name, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RuntimeError, match="apt-get install macaulay2"):
        gp.general_solution(BY_MACAULAY2[name][0])


@needs_macaulay2
def test_macaulay2_has_a_time_limit():
    with pytest.raises(TimeoutError, match="time_limit"):
        gp.general_solution(EMBEDDED, time_limit=0.01)


@needs_macaulay2
def test_names_do_not_reach_macaulay2():
    (a, b), w = gp.coordinates('ideal error"x";'), gp.unknowns("matrix")
    assert gp.general_solution([w.d(a, 2), w.d(b)]).multiplicity == 2


def test_a_coordinate_may_have_the_name_of_an_exponent():
    found = gp.general_solution(u.d(x) - u.d(gp.coordinates("s_x"), 2))
    assert not {*found.exponents} & {*found.coordinates}


def test_a_system_that_would_stall_sympy_goes_to_macaulay2(monkeypatch):
    monkeypatch.setenv("PATH", "")
    normal, fields = np.random.default_rng(0).normal, gp.unknowns("a b c d")
    terms = [field.d(axis, 2) for field in fields for axis in (t, x, y, z)]
    with pytest.raises(RuntimeError, match="Macaulay2"):
        gp.general_solution([sum(normal() * term for term in terms) for _ in fields])


def test_maxwell_keeps_both_polarisations_along_the_axes():
    (chart, *_), *_ = atlas(as_system(MAXWELL).matrix, 60)
    s = chart.points(np.eye(3)).reshape(-1, 4)
    np.testing.assert_allclose(np.sort(s[:, 0].imag), np.repeat([-1, 1], 3))
    fields = chart.multipliers(s, np.ones(s.shape))[:, :, 0].transpose(0, 2, 1)
    np.testing.assert_allclose(chart.system.at(s) @ fields, 0, atol=1e-14)
    assert np.all(np.linalg.matrix_rank(fields) == 2)


def test_slopes_match_finite_differences():
    (chart, *_), *_ = atlas(as_system(u.d(t, 3) + u.d(t).d(x) - u.d(x, 4)).matrix, 60)
    low, s, high = (
        np.sort(chart.points(np.array([[w]]))[0], 0) for w in (0.69999, 0.7, 0.70001)
    )
    np.testing.assert_allclose(chart.slopes(s)[:, 0], (high - low) / 2e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        (u.d(t) - x * u.d(x), "variable coefficient.*gp.GP"),
        (u.d(t) + u * u.d(x), "not linear.*gp.GP"),
        (u.d(t) - 2 * (u.d(x) + 1), "source term.*gp.GP"),
        (PSI.diff(T) - X * PSI, "not a number times.*gp.GP"),
        (u.d(t) - gp.Parameter("nu", 1.0) * u.d(x), "plain numbers"),
        (u.d(t) - np.nan * u.d(x), "finite"),
        ("u_t - u_xx", "must be an expression"),
    ],
)
def test_unsuited_equations_are_refused(equation, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gp.general_solution(equation)


def test_sympy_is_imported_only_when_needed():
    script = "import sys; from credax import gp; sys.exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
