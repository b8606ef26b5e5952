"""Orders of whole solves by manufactured solutions, and finite volumes at shocks."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import credax as cx

TS = np.linspace(0, 0.5, 6)


def phase(t, x, speed):
    return 3 * x - speed * t + 0.4


def value(t, x, speed):
    return jnp.sin(phase(t, x, speed))


def slope(t, x, speed):
    return 3 * jnp.cos(phase(t, x, speed))


def rod(t, u, grid, speed):
    """With the source that makes `value` the solution."""
    x, exact = grid.x, value(t, grid.x, speed)
    source = -(1 + speed / 3) * slope(t, x, speed) + 9 * (1 + x) * exact + exact**2
    return grid.dx((1 + x) * grid.dx(u)) - u**2 + source


def outward(t, x, speed):
    return (2 * x - 1) * slope(t, x, speed)


DIRICHLET, NEUMANN = cx.Dirichlet(value), cx.Neumann(outward)
FLUX = cx.Flux(lambda t, x, speed: (1 + x) * outward(t, x, speed))
ROBIN = cx.Robin(
    lambda t, x, speed: 1 + t,
    2,
    lambda t, x, speed: (1 + t) * value(t, x, speed) + 2 * outward(t, x, speed),
)


@pytest.mark.parametrize(
    "options, ends, order, cells",
    [
        ({}, (ROBIN, NEUMANN), 2, 16),
        ({"order": 4}, (FLUX, ROBIN), 4, 24),
        ({"order": 6}, (NEUMANN, DIRICHLET), 6, 20),
        ({"method": "volumes"}, (DIRICHLET, FLUX), 2, 16),
    ],
    ids=["second", "fourth", "sixth", "volumes"],
)
def test_order_with_sides_that_vary(options, ends, order, cells):
    def error(points):
        grid = cx.Grid((0, 1), points=points, **options)
        pde = cx.PDE(rod, grid, ends, spatial_error=False)
        truth = value(TS[:, None], grid.positions()[None], 2.0)
        sol = cx.solve(pde, truth[0], TS, 2.0, rtol=1e-12, atol=1e-12)
        return abs(sol.mean - truth).max()

    assert order - 0.3 < np.log2(error(cells + 1) / error(2 * cells + 1)) < order + 1.2


@pytest.mark.slow
def test_a_plate_with_another_condition_on_each_side():
    """The solution is quadratic in space, so that fourth-order differences are exact."""

    def exact(t, x, y, a):
        return jnp.cos(t) * (x**2 + a * x * y + y**2)

    def rhs(t, u, grid, a):
        source = -jnp.sin(t) * exact(0, grid.x, grid.y, a) - 8 * jnp.cos(t)
        return grid.div(2 * grid.grad(u)) + source

    def top(t, x, y, a):
        return 3 * exact(t, x, y, a) + jnp.cos(t) * (a * x + 2 * y)

    bc = {
        "x": (cx.Neumann(lambda t, x, y, a: -a * y * jnp.cos(t)), cx.Dirichlet(exact)),
        "y": (cx.Flux(lambda t, x, y, a: -2 * a * x * jnp.cos(t)), cx.Robin(3, 1, top)),
    }
    grid = cx.Grid((0, 1), (0, 2), points=(9, 10), order=4)
    sol = cx.solve(cx.PDE(rhs, grid, bc), lambda x, y: exact(0, x, y, 0.7), TS, 0.7)
    truth = np.array([exact(t, grid.x, grid.y, 0.7) for t in TS])
    assert_allclose(sol.mean, truth, atol=1e-5)
    assert sol.std.max() < 1e-4


def burgers(t, u, grid, _):
    return -grid.dx(u**2 / 2)


@pytest.mark.parametrize(
    "order, cells", [(1, np.log(40)), (2, 1)], ids=["upwind", "limited"]
)
def test_a_shock_and_a_fan_through_zero_move_right_without_overshoot(order, cells):
    """The error is the jump's over some cells: log(1 / h) of them in an upwinded fan."""
    grid = cx.Grid((-2, 2), points=160, periodic=True, method="volumes", order=order)
    x, ts = grid.positions() + grid.spacing / 2, np.linspace(0, 1, 11)
    start = np.where((x > -1) & (x < 1), 1, -0.5)
    sol = cx.solve(cx.PDE(burgers, grid), start, ts)
    truth = np.where(x < 1.25, np.clip(x + 1, -0.5, 1), -0.5)
    assert grid.integrate(abs(sol.mean[-1] - truth)) < 1.5 * cells * grid.spacing
    assert -0.5 - 1e-4 < sol.mean.min() < sol.mean.max() < 1 + 1e-4
    assert_allclose(grid.integrate(sol.mean), 1, rtol=1e-12)
    assert np.mean(abs(sol.mean[-1] - truth) <= 2 * sol.std[-1] + 1e-6) >= 0.9
