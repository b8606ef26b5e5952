"""Classical methods for −u'' + u = f with zero ends, as posterior means."""

import jax.numpy as jnp
import numpy as np
import scipy.linalg

import credax as cx
from credax import gp

x, u = gp.coordinates("x"), gp.unknowns("u")
LINE, COUNT = gp.Box(x=(0, 1)), 7
NODES, STEP = np.linspace(0, 1, COUNT + 2)[1:-1], 1 / (COUNT + 1)
RESIDUAL = -u.d(x, 2) + u - x
ENDS = gp.Equation(u.at(x=[0, 1]), 0)


def banded(middle, beside):
    return scipy.linalg.toeplitz(np.r_[middle, beside, np.zeros(COUNT - 2)])


def mean(kernel, *information):
    return gp.GP(u, kernel).condition(*information).mean(u, x=NODES)


def test_point_values_give_symmetric_collocation():
    length = 0.15

    def bell(a, b, times):
        """(1 − d²/dx²) so many times, on a Gaussian."""
        z = np.subtract.outer(a, b) / length
        series = np.polynomial.polynomial.polypow([1, 0, -(length**-2)], times)
        return np.polynomial.hermite_e.hermeval(z, series) * np.exp(-(z**2) / 2)

    groups = (NODES, 1), (np.array([0, 1]), 0)
    matrix = np.block([[bell(a, b, i + j) for b, j in groups] for a, i in groups])
    weights = np.linalg.solve(matrix, np.r_[NODES, 0, 0])
    classical = np.hstack([bell(NODES, b, j) for b, j in groups]) @ weights
    law = gp.Equation(RESIDUAL.at(x=NODES))
    found = mean(gp.SquaredExponential(length, 1), law, ENDS)
    np.testing.assert_allclose(found, classical, rtol=1e-8)


def test_hats_give_finite_elements():
    hats = gp.Hats(LINE, COUNT)
    weak = gp.integral(u.d(x), hats.d(x)) + gp.integral(u - x, hats)
    matrix = banded(2, -1) / STEP + banded(4, 1) * STEP / 6
    classical = np.linalg.solve(matrix, STEP * NODES)
    found = mean(gp.Span(hats, 1), gp.Equation(weak))
    np.testing.assert_allclose(found, classical, rtol=1e-8)


def test_cell_balances_give_finite_volumes():
    cells = gp.Box(x=(STEP / 2, 1 - STEP / 2))
    outflow = u.d(x).at(x=NODES - STEP / 2) - u.d(x).at(x=NODES + STEP / 2)
    balance = outflow + gp.integral(-x, cells, cells=COUNT) + STEP * u.at(x=NODES)
    classical = np.linalg.solve(banded(2, -1) / STEP + banded(STEP, 0), STEP * NODES)
    found = mean(gp.Span(gp.Hats(LINE, COUNT), 1), gp.Equation(balance))
    np.testing.assert_allclose(found, classical, rtol=1e-8)


def test_sines_give_the_spectral_method():
    sines, k = gp.Sines(LINE, COUNT), np.arange(1, COUNT + 1)
    coefficients = -2 * (-1.0) ** k / (np.pi * k) / ((np.pi * k) ** 2 + 1)
    classical = np.sin(np.pi * np.outer(NODES, k)) @ coefficients
    found = mean(gp.Span(sines, 1), gp.Equation(gp.integral(RESIDUAL, sines)))
    np.testing.assert_allclose(found, classical, rtol=1e-6)


def test_legendre_polynomials_give_the_tau_method():
    law = gp.Equation(gp.integral(RESIDUAL, gp.Legendre(LINE, 7)))
    found = mean(gp.Span(gp.Legendre(LINE, 9), 1), law, ENDS)
    np.testing.assert_allclose(found, NODES - np.sinh(NODES) / np.sinh(1), atol=1e-7)


def test_a_periodic_grid_joins_its_ends():
    ring = cx.Grid(x=(0, 2 * np.pi), points=30, periodic=True)
    law = gp.Equation(u - u.d(x, 2), gp.apply(jnp.cos, x - 1), ring)
    found = mean(gp.Matern(5.5, 3, 1), law, gp.boundary(u, ring, None))
    np.testing.assert_allclose(found, np.cos(NODES - 1) / 2, atol=1e-4)
