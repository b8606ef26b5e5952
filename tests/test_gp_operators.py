"""Expressions, kernels and regions, against calculus by hand and by SymPy."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import sympy

from credax import gp
from credax.gp.operators import Partial
from credax.gp.rows import linearise

t, x, y = gp.coordinates("t x y")
u, q = gp.unknowns("u q")
LINE = gp.Box(x=(0, 1))


def test_derivatives_follow_the_chain_rule():
    expression = (gp.apply(jnp.sin, x * u) + u.d(x) ** 2 / x).d(x)
    at, value, slope, bend = 0.7, 0.3, -1.1, 2.0
    about = dict(zip(expression.needs, [value, slope, bend], strict=True))
    by_hand = np.cos(at * value) * (value + at * slope)
    by_hand += 2 * slope * bend / at - slope**2 / at**2
    assert expression.evaluate({"x": at}, about) == pytest.approx(by_hand)
    coefficients, _ = linearise(expression, {"x": at}, about)
    assert coefficients[Partial("u", ("x", "x"))] == pytest.approx(2 * slope / at)
    assert not expression.is_linear


def test_the_symbol_has_constant_coefficients_or_names_the_term():
    heat = u.d(t) - (0.5 * (u + q).d(x)).d(x) / 2 + x
    symbol = {str(need): value for need, value in heat.symbol().items()}
    assert symbol == {"u_t": 1, "u_xx": -0.25, "q_xx": -0.25}
    with pytest.raises(ValueError, match=r"x\*u_x has a variable"):
        (u + x * u.d(x)).symbol()
    with pytest.raises(ValueError, match=r"u\*u_x is not linear"):
        (u + u * u.d(x)).symbol()


a, b = sympy.symbols("a b", real=True)
_Z = sympy.sqrt(5) * (a - b) / 0.7
_BELL = sympy.exp(-((a - b) ** 2) / 2 / 0.4**2)
_ROOT = sympy.sqrt((3 + a**2 / 0.25) * (3 + b**2 / 0.25))
KERNELS = {  # for a ≥ b
    "matern": (gp.Matern(2.5, 0.7, 2), 4 * (1 + _Z + _Z**2 / 3) * sympy.exp(-_Z)),
    "arcsine": (
        gp.Arcsine(0.5, 1, bias=2),
        2 / sympy.pi * sympy.asin((2 + a * b / 0.25) / _ROOT),
    ),
    "combined": (
        gp.SquaredExponential(0.4, 1) * gp.Custom(lambda a, b: 1 + a * b, x)
        + 3 * gp.SquaredExponential(0.4, 1),
        _BELL * (4 + a * b),
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_an_operator_acts_on_a_kernel_also_where_points_coincide(name):
    kernel, formula = KERNELS[name]
    for s in a, b:
        formula = s * formula.diff(s) + formula.diff(s, 2)
    function, xs = sympy.lambdify((a, b), formula), [0.9, 0.2, 0.2]
    found = gp.GP(u, kernel).cov(x * u.d(x) + u.d(x, 2), x=xs)
    for i, j in itertools.combinations_with_replacement(range(3), 2):
        assert found[i, j] == pytest.approx(function(xs[i], xs[j]), rel=1e-9)


def test_every_matern_matches_its_bessel_form():
    for nu in np.arange(9) + 0.5:
        z = np.sqrt(2 * nu) * 0.8
        bessel = (
            2 ** (1 - nu) / scipy.special.gamma(nu) * z**nu * scipy.special.kv(nu, z)
        )
        found = gp.GP(u, gp.Matern(nu, 1, 1)).cov(u, x=[0, 0.8])
        assert found[0, 1] == pytest.approx(bessel)


@pytest.mark.parametrize("way", [1, -1])
def test_a_polygon_has_outward_normals_and_its_area_either_way(way):
    shape = gp.Polygon(x=[0, 2, 2, 1, 1, 0, 0][::way], y=[0, 0, 1, 1, 3, 2, 0][::way])
    for points, normal in shape.sides():
        for step, is_inside in (1e-3, False), (-1e-3, True):
            moved = {name: points[name] + step * normal[name] for name in "xy"}
            assert (shape.contains(moved) == is_inside).all()
    points, weights = shape.quadrature(None)
    assert weights.sum() == pytest.approx(3.5)
    assert weights @ points["x"] == pytest.approx(2.5 + 1 / 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: u.d(x, y), "mixed derivative"),
        (lambda: u.at(np.zeros(3)), "names of their coordinates"),
        (lambda: u.at(x=[0, 1], y=[0, 1, 2]), "gp.grid"),
        (lambda: u.at(x=[0, np.nan]), "`x` holds NaN"),
        (lambda: u * np.sin, "gp.apply"),
        (lambda: (np.ones(2) * u).d(x), "array has no derivative"),
        (lambda: gp.Matern(2), "0.5, 1.5"),
        (lambda: gp.Matern(length=-1), "`length` must be finite and positive"),
        (lambda: gp.Box(x=(1, 0)), "low < high"),
        (lambda: gp.Polygon(x=[0, 2, 0, 1], y=[0, 1, 1, 0]), "sides cross"),
        (lambda: gp.Parameter("k", -1, low=0), "`guess` for k"),
        (lambda: gp.Equation(u.d(x), 0), "Say `where`"),
        (lambda: gp.Equation(u, 0, LINE, noise_std=None), "cannot be fitted"),
        (lambda: gp.Data(u.at(x=[0, 1]), [1, 2, 3]), r"`values` must .* \(2,\)"),
        (lambda: gp.Data(u.at(x=0), 1, -1), "`noise_std`"),
        (lambda: gp.boundary(u, LINE, 0.0), "cx.Dirichlet"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
