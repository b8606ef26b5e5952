"""PDE solves under `jit`, `vmap` and `grad`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import pi
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import credax as cx
from solving import compilations

GRID = cx.Grid((0, 1), points=16)
X = GRID.positions()
METHODS = pytest.mark.parametrize("method", [cx.Exponential(), cx.Implicit()], ids=repr)


def rhs(t, u, grid, nu):
    return nu * grid.laplace(u) - u**3


def solve(numbers, start, method, grid=GRID):
    nu, low, slope = numbers
    pde = cx.PDE(rhs, grid, (cx.Dirichlet(low), cx.Neumann(slope)))
    return cx.solve(pde, start, [0, 0.5], nu, method=method, rtol=1e-8)


def reference(inputs):
    """The last state by SciPy, for the three numbers and then the start."""
    (nu, low, slope), start = np.split(inputs, [3])
    h = 1 / (len(start) - 1)

    def f(t, u):
        return nu * np.diff(np.r_[low, u, u[-2] + 2 * slope * h], 2) / h**2 - u**3

    end = solve_ivp(f, (0, 0.5), start[1:], "DOP853", rtol=1e-11, atol=1e-12).y[:, -1]
    return np.r_[low, end]


def differences(f, at):
    steps = 1e-5 * np.eye(len(at))
    return np.array([f(at + step) - f(at - step) for step in steps]).T / 2e-5


NUMBERS = np.array([0.1, 0.5, -0.3])


@METHODS
def test_a_batch_of_gradients_in_a_parameter_a_side_and_the_start(method):
    def ours(p):
        start = lambda x: 0.5 + p[2] * jnp.sin(pi * x)  # noqa: E731
        return solve((p[0], p[1], -0.3), start, method).mean[1].sum()

    def theirs(p):
        return reference(np.r_[p[:2], -0.3, 0.5 + p[2] * np.sin(pi * X)]).sum()

    batch = np.array([[0.1, 0.5, 1], [0.3, 0, -2]])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(ours)))(batch)
    assert_allclose(values, [theirs(p) for p in batch], rtol=1e-6)
    assert_allclose(slopes, [differences(theirs, p) for p in batch], rtol=1e-4)


@METHODS
@pytest.mark.slow
def test_a_gradient_in_every_node_of_the_start(method):
    """With so many inputs, the derivative is taken by a reverse pass."""
    grid = cx.Grid((0, 1), points=50)
    x = grid.positions()

    def ours(inputs):
        return solve(inputs[:3], inputs[3:], method, grid).mean[1] @ np.cos(x)

    inputs = np.r_[NUMBERS, 0.5 + np.sin(pi * x)]
    expected = np.cos(x) @ differences(reference, inputs)
    assert_allclose(jax.jit(jax.grad(ours))(inputs), expected, rtol=1e-4, atol=1e-7)


@pytest.mark.slow
def test_a_gradient_in_a_field_of_coefficients_without_a_matrix():
    def rhs(t, u, grid, k):
        return grid.div(k[None] * grid.grad(u)) - grid.dx(u)

    grid = cx.Grid((0, 1), (0, 1), points=(14, 12))
    pde = cx.PDE(
        rhs, grid, {"x": cx.Dirichlet(0), "y": cx.Neumann(0)}, spatial_error=False
    )
    start = np.sin(pi * grid.x) * (2 + np.cos(pi * grid.y))

    @jax.jit
    @jax.value_and_grad
    def energy(k):
        sol = cx.solve(pde, start, [0, 0.1], k, method=cx.Implicit())
        return jnp.sum(sol.mean[1] ** 2)

    k = 0.2 + grid.x * grid.y
    step = 1e-3 * np.random.default_rng(0).uniform(size=grid.shape)
    change = (energy(k + step)[0] - energy(k - step)[0]) / 2
    assert_allclose(jnp.vdot(energy(k)[1], step), change, rtol=1e-4)


def test_new_numbers_compile_nothing():
    solve(NUMBERS.tolist(), lambda x: 0.5 + jnp.sin(pi * x), None)
    with compilations() as seen:
        sol = solve([0.2, 0.1, 0.4], lambda x: 0.1 + jnp.sin(3.0 * x), None)
    assert not seen
    expected = reference(np.r_[0.2, 0.1, 0.4, 0.1 + np.sin(3 * X)])
    assert_allclose(sol.mean[1], expected, atol=1e-6)
