"""The filters for PDEs, by each of their routes, and the options of `cx.solve`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import pi
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import solve_ivp

import credax as cx

ZERO = cx.Dirichlet(0.0)
TS = np.linspace(0, 1, 5)


def second_difference(points, ends):
    """On a unit interval. A fixed end does not move, and a level one is a mirror."""
    matrix = np.eye(points, k=1) - 2 * np.eye(points) + np.eye(points, k=-1)
    if ends == "ring":
        matrix[0, -1] = matrix[-1, 0] = 1
        return sparse.csr_array(matrix * points**2)
    matrix[0, 1] = matrix[-1, -2] = 2
    matrix[[0, -1]] *= ends == "level"
    return sparse.csr_array(matrix * (points - 1) ** 2)


def reaction(t, u, grid, _):
    return 0.3 * grid.laplace(u) + 5 * u * (1 - u)


def graded(t, u, grid, _):
    return (0.05 + grid.x * (1 - grid.x)) * grid.laplace(u) + 5 * u * (1 - u)


ROUTES = {
    "sines": (reaction, cx.Exponential(), {"x": (200, "fixed")}),
    "cosines and waves": (reaction, None, {"x": (170, "level"), "y": (6, "ring")}),
    "banded": (graded, None, {"x": (300, "level")}),
    "dense": (graded, cx.Implicit(), {"x": (40, "ring")}),
    "matrix-free": (graded, None, {"x": (24, "level"), "y": (20, "fixed")}),
}


@pytest.mark.parametrize("rhs, method, axes", ROUTES.values(), ids=ROUTES)
def test_stiff_problems_take_few_steps_and_agree_with_scipy(rhs, method, axes):
    points, ends = zip(*axes.values(), strict=True)
    rings = [end == "ring" for end in ends]
    grid = cx.Grid(*[(0, 1)] * len(axes), points=points, periodic=rings, order=2)
    kinds = {"fixed": ZERO, "level": cx.Neumann(0.0)}
    bc = {name: kinds[end] for name, (_, end) in axes.items() if end != "ring"}
    shapes = (
        np.sin(pi * x) if end == "fixed" else 1 + np.cos(2 * pi * x) / 2
        for x, end in zip(grid.coordinates, ends, strict=True)
    )
    start = np.prod(list(shapes), axis=0) / 4
    pde = cx.PDE(rhs, grid, bc or None, spatial_error=False)
    sol = cx.solve(pde, start, TS, method=method)

    parts = [second_difference(*axis) for axis in axes.values()]
    matrix = parts[0] if len(parts) == 1 else sparse.kronsum(*parts[::-1])
    x = np.ravel(grid.x)
    factor = 0.3 + 0 * x if rhs is reaction else 0.05 + x * (1 - x)
    matrix = sparse.diags_array(factor) @ matrix
    truth = solve_ivp(
        lambda t, u: matrix @ u + 5 * u * (1 - u),
        *((0, 1), start.ravel(), "Radau", TS),
        jac=lambda t, u: matrix + sparse.diags_array(5 - 10 * u),
        rtol=1e-10,
        atol=1e-12,
    ).y.T.reshape(sol.mean.shape)
    error = abs(sol.mean - truth)
    assert error.max() < 1e-5
    assert error.max() / 3 < sol.std.max() < 30 * error.max()
    assert sol.stats["steps"] < 150
    assert list(sol.std_parts) == ["solver"]


@pytest.mark.parametrize("method", [None, cx.Implicit()], ids=["default", "implicit"])
def test_a_start_against_the_ends_on_a_fine_grid_in_float32(method):
    """An explicit method needs 100,000 steps."""
    with jax.enable_x64(False):
        grid = cx.Grid((0, 1), points=1000)
        pde = cx.PDE(lambda t, u, grid, _: grid.laplace(u), grid, ZERO)
        sol = cx.solve(pde, 1, [0, 0.05], rtol=1e-3, method=method)
    assert sol.mean.dtype == sol.std.dtype == np.float32
    error = abs(np.mean(sol.mean[1, 499:501]) - 0.772311606859)
    assert error < 3 * sol.std[1, 500] < 1e-2
    assert sol.stats["steps"] < 500


RING = cx.Grid((0, 2 * pi), points=32, periodic=True)


def soliton(t, x):
    return sum(8 / np.cosh(2 * (x - 16 * t + image)) ** 2 for image in (-12, 0, 12))


def test_a_soliton_forward_and_backward():
    def kdv(t, u, grid, _):
        return -grid.dx(3 * u**2) - grid.dx(u, 3)

    grid = cx.Grid((-6, 6), points=192, periodic=True)
    truth = soliton(TS[:, None] / 10, grid.positions()[None])
    for way in 1, -1:
        sol = cx.solve(cx.PDE(kdv, grid), truth[::way][0], TS[::way] / 10)
        error = abs(sol.mean - truth[::way]).max()
        assert error / 3 < sol.std.max() < 1e-3
        # An explicit step would have to be shorter than 2e-5.
        assert sol.stats["steps"] < 1000


def test_an_oscillator_s_ground_state_takes_few_steps():
    def rhs(t, u, grid, _):
        return 1j * grid.laplace(u) - 1e4j * (grid.x - 0.5) ** 2 * u

    grid = cx.Grid((0, 1), points=400)
    start = np.exp(-50 * (grid.positions() - 0.5) ** 2) + 0j
    sol = cx.solve(cx.PDE(rhs, grid, ZERO), start, TS / 10, max_steps=5000)
    assert_allclose(sol.mean, np.outer(np.exp(-10j * TS), start), atol=1e-3)


def swirl(t, u, grid, _):
    """exp(-t) sin(x - t) solves it."""
    exact = jnp.exp(-t) * jnp.sin(grid.x - t)
    return 2 * grid.laplace(u) - grid.dx(u) + exact + exact**2 - u**2


def swirled(ts):
    return np.exp(-ts[:, None]) * np.sin(RING.positions()[None] - ts[:, None])


@pytest.mark.parametrize("method", [cx.Exponential(4), cx.Implicit(3)], ids=repr)
def test_fixed_steps_converge_at_the_order(method):
    def error(steps):
        pde = cx.PDE(swirl, RING, spatial_error=False)
        sol = cx.solve(pde, jnp.sin, TS, method=method, dt=1 / steps)
        assert steps <= sol.stats["steps"] < steps + 40
        return abs(sol.mean - swirled(TS)).max()

    assert abs(np.log2(error(64) / error(128)) - method.order) < 0.4


def test_the_filter_for_odes_also_solves_a_pde():
    sol = cx.solve(cx.PDE(swirl, RING), jnp.sin, TS, method=cx.Auto())
    assert abs(sol.mean - swirled(TS)).max() < 3 * sol.std.max() < 1e-4


def test_a_requested_error_is_met():
    sol = cx.solve(cx.PDE(swirl, RING), jnp.sin, TS, error=1e-9)
    assert abs(sol.mean - swirled(TS)).max() < 1e-9
    assert 2 * sol.std.max() <= 1e-9


def test_a_tolerance_for_each_node():
    grid = cx.Grid((0, pi), points=14, method="chebyshev")
    pde = cx.PDE(lambda t, u, grid, _: grid.laplace(u), grid, ZERO)
    sol = cx.solve(pde, jnp.sin, TS, atol=np.full(14, 1e-7))
    assert_allclose(sol.mean, np.outer(np.exp(-TS), np.sin(grid.x)), atol=1e-6)


@pytest.mark.parametrize("method", [cx.Exponential(), cx.Implicit()], ids=repr)
def test_switches_in_time(method):
    def rhs(t, u, grid, _):
        return grid.laplace(u) + ((t > 0.3) - 2.0 * (t > 0.6)) * jnp.sin(grid.x)

    grid = cx.Grid((0, pi), points=14, method="chebyshev")
    sol = cx.solve(cx.PDE(rhs, grid, ZERO), 0, TS, events=cx.Jump(0.6), method=method)
    height = np.maximum(1 - np.exp(0.3 - TS), 0)
    height -= 2 * np.maximum(1 - np.exp(0.6 - TS), 0)
    assert_allclose(sol.mean, np.outer(height, np.sin(grid.x)), atol=2e-6)
    assert sol.std.max() < 1e-5


def test_a_reset_of_the_state_is_refused():
    with pytest.raises(ValueError, match=r"only cx.Jump\(times\)"):
        cx.solve(cx.PDE(swirl, RING), 0, TS, events=cx.Jump(0.6, lambda t, u, _: u / 2))


def test_a_real_field_stays_real_where_its_linear_part_grows():
    grid = cx.Grid((0, 6), (0, 6), points=(9, 8), periodic=True)

    def rhs(t, u, grid, _):
        return 0.04 * grid.laplace(u) + u - u**3

    start = 1 + 0.1 * np.random.default_rng(0).normal(size=grid.shape)
    sol = cx.solve(cx.PDE(rhs, grid, spatial_error=False), start, [0, 150])
    assert_allclose(sol.mean[-1], 1, atol=1e-6)


def test_a_reaction_too_fast_for_the_exponential_filter():
    """The two fields stay equal, and so diffuse at the mean of their rates."""

    def rhs(t, u, grid, _):
        exchange = 1e8 * (u[0] ** 3 - u[1] ** 3)
        return 0.3 * grid.laplace(u[0]) - exchange, 0.1 * grid.laplace(u[1]) + exchange

    grid = cx.Grid((0, 2 * np.pi), points=16, periodic=True)
    start = 2 + np.sin(grid.x)
    sol = cx.solve(cx.PDE(rhs, grid, spatial_error=False), (start, start), [0, 1])
    assert_allclose(sol.mean[0][-1], 2 + np.exp(-0.2) * np.sin(grid.x), atol=1e-5)
    assert sol.stats["steps"] < 500


def test_a_fixed_step_too_long_for_explicit_reactions():
    grid = cx.Grid((0, 1), points=8, periodic=True)
    pde = cx.PDE(lambda t, u, grid, _: grid.laplace(u) + 50 * u * (1 - u), grid)
    with pytest.raises(cx.SolveError, match="smaller `dt`"):
        cx.solve(pde, 0.9, [0, 3], dt=0.1, method=cx.Exponential())
    assert_allclose(cx.solve(pde, 0.9, [0, 3], dt=0.1).mean[-1], 1, atol=1e-6)
