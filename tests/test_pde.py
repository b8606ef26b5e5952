"""Error bars against the true PDE: honest on fair grids, and never tight on poor ones."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy import pi

import credax as cx
from harness import honesty, is_honest
from pde_problems import PROBLEMS, score

ZERO = cx.Dirichlet(0.0)
TS = np.linspace(0, 0.5, 41)


def diffusion(t, u, grid, nu):
    return nu * grid.laplace(u)


def sine_series(coefficient):
    def solution(t, x):
        k = pi * np.arange(1, 400)[:, None, None]
        return np.sum(coefficient(k) * np.exp(-0.1 * k**2 * t) * np.sin(k * x), axis=0)

    return solution


@pytest.mark.parametrize(
    "start, solution",
    [
        (lambda x: jnp.sin(pi * x), sine_series(lambda k: k == pi)),
        (lambda x: 1.0, sine_series(lambda k: 2 * (1 - np.cos(k)) / k)),
        (
            lambda x: jnp.minimum(x, 1 - x),
            sine_series(lambda k: 4 * np.sin(k / 2) / k**2),
        ),
        (lambda x: x < 0.3, sine_series(lambda k: 2 * (1 - np.cos(0.3 * k)) / k)),
        (
            np.linspace(0, 1, 24) < 0.3,
            sine_series(lambda k: 2 * (1 - np.cos(0.3 * k)) / k),
        ),
    ],
    ids=["smooth", "against the ends", "kink", "jump", "jump in an array"],
)
def test_error_bars_are_honest_against_the_true_heat_equation(start, solution):
    grid = cx.Grid(x=(0, 1), points=24)
    sol = cx.solve(cx.PDE(diffusion, grid, ZERO), start, TS, 0.1)
    truth = solution(TS[1:, None], grid.positions()[None])
    assert is_honest(*honesty(sol.mean[1:], sol.std[1:], truth, 1e-12))


def test_error_bars_are_honest_against_a_travelling_wave():
    def wave(x):
        return jnp.exp(jnp.sin(2 * pi * x))

    grid = cx.Grid(x=(0, 1), points=24, periodic=True)
    sol = cx.solve(cx.PDE(lambda t, u, grid, _: -grid.dx(u), grid), wave, TS)
    truth = wave(grid.positions()[None] - TS[:, None])
    assert is_honest(*honesty(sol.mean, sol.std, truth, 1e-12))


@pytest.mark.parametrize("name", ["heat_robin", "heat_flux", "heat_3d", "fisher"])
def test_error_bars_are_honest_on_each_kind_of_closed_grid(name):
    z, coverage, *_ = score(PROBLEMS[name], PROBLEMS[name].sizes[1])
    assert is_honest(z, coverage)


def test_bars_are_of_use_for_a_third_derivative_between_ends():
    def wave(t, x, _=None):
        return jnp.sin(3 * x + 27 * t)

    value, slope = (
        cx.Dirichlet(wave),
        cx.Neumann(lambda t, x, _: 3 * wave(t, x + pi / 6)),
    )
    grid, ts = cx.Grid((0, 1), points=20, order=4), 0.4 * TS
    pde = cx.PDE(lambda t, u, grid, _: -grid.dx(u, 3), grid, (value, value & slope))
    truth = wave(ts[:, None], grid.x[None])
    sol = cx.solve(pde, lambda x: wave(0, x), ts)
    assert is_honest(*honesty(sol.mean[1:], sol.std[1:], truth[1:], 1e-12))


def assert_not_tight(sol, truth):
    """The grid must be poor enough to matter, and the bars must say so."""
    assert abs(sol.mean - truth).max() > 0.03 * abs(truth).max()
    z, coverage = honesty(sol.mean[1:], sol.std[1:], truth[1:], 1e-6 * abs(truth).max())
    assert z <= 2
    assert coverage >= 0.9


def spike(x, width):
    return jnp.exp(-(((x - 0.5) / width) ** 2))


def spike_in_modes(width, x):
    """Wavenumbers, and the terms of its sine series: (mode, 1, node)."""
    k = pi * np.arange(1, 1500)[:, None, None]
    heights = 2 * pi**0.5 * width * np.exp(-((k * width / 2) ** 2)) * np.sin(k / 2)
    return k, heights * np.sin(k * x)


@pytest.mark.parametrize(
    "options, width, as_array",
    [({}, 0.004, False), ({}, 0.02, True), ({"method": "chebyshev"}, 0.004, False)],
    ids=["function", "array", "chebyshev"],
)
def test_a_source_between_nodes(options, width, as_array):
    def rhs(t, u, grid, _):
        return grid.laplace(u) + (array if as_array else spike(grid.x, width))

    grid = cx.Grid((0, 1), points=16, **options)
    array = np.asarray(spike(grid.x, width))
    k, terms = spike_in_modes(width, grid.positions())
    truth = np.sum(-np.expm1(-(k**2) * TS[:, None]) / k**2 * terms, axis=0)
    assert_not_tight(cx.solve(cx.PDE(rhs, grid, ZERO), 0, TS), truth)


@pytest.mark.parametrize("as_array, width", [(False, 0.004), (True, 0.012)])
def test_a_start_between_nodes(as_array, width):
    grid = cx.Grid((0, 1), points=24)
    start = spike(grid.x, width) if as_array else lambda x: spike(x, width)
    k, terms = spike_in_modes(width, grid.positions())
    truth = np.sum(np.exp(-0.1 * k**2 * TS[:, None]) * terms, axis=0)
    assert_not_tight(cx.solve(cx.PDE(diffusion, grid, ZERO), start, TS, 0.1), truth)


def test_a_start_that_the_nodes_take_for_a_long_wave():
    grid = cx.Grid((0, 1), points=16, periodic=True)
    sol = cx.solve(cx.PDE(diffusion, grid), lambda x: jnp.sin(30 * pi * x), TS, 0.001)
    truth = np.outer(np.exp(-0.9 * pi**2 * TS), np.sin(30 * pi * grid.x))
    assert_not_tight(sol, truth)


def test_a_jump_in_conductivity():
    """From the steady state, which has a kink between nodes."""

    def rhs(t, u, grid, _):
        return grid.dx(jnp.where(grid.x < 0.37, 1, 0.02) * grid.dx(u))

    def steady(x):
        return (x + 49 * jnp.maximum(x - 0.37, 0)) / (1 + 49 * 0.63)

    grid = cx.Grid((0, 1), points=13)
    sol = cx.solve(cx.PDE(rhs, grid, (ZERO, cx.Dirichlet(1))), steady, 10 * TS)
    assert_not_tight(sol, np.tile(steady(grid.x), (41, 1)))


def test_a_front_that_sticks_to_the_nodes():
    def rhs(t, u, grid, _):
        return 1e-4 * grid.laplace(u) + 40 * u * (1 - u) * (u - 0.2)

    def front(t, x):
        return 1 / (1 + jnp.exp((x - 0.3 - 0.6 * 0.002**0.5 * t) * 2e5**0.5))

    grid, ts = cx.Grid((0, 1), points=16), 20 * TS
    sol = cx.solve(cx.PDE(rhs, grid, cx.Neumann(0)), lambda x: front(0, x), ts)
    assert_not_tight(sol, front(ts[:, None], grid.x[None]))


def test_a_pattern_finer_than_the_grid():
    """The waves that grow have a wavenumber of 1, and the grid's last is 0.63."""

    def rhs(t, u, grid, _):
        return -0.7 * u - 2 * grid.laplace(u) - grid.dx(u, 4)

    def start(x):
        return jnp.exp(-((x - 27) ** 2) / 4)

    grid, ts = cx.Grid((0, 60), points=12, periodic=True), 60 * TS
    k = 2 * pi * np.fft.rfftfreq(240, 60 / 240)
    modes = np.fft.rfft(start(np.arange(240) / 4))
    truth = np.fft.irfft(np.exp(np.outer(ts, 0.3 - (1 - k**2) ** 2)) * modes)[:, ::20]
    assert_not_tight(cx.solve(cx.PDE(rhs, grid), start, ts), truth)


def test_a_wave_that_upwinding_damps_away():
    grid = cx.Grid((0, 1), points=64, periodic=True, method="volumes", order=1)
    pde, ts = cx.PDE(lambda t, u, grid, _: -grid.dx(u), grid), 61 * TS
    sol = cx.solve(pde, lambda x: jnp.sin(2 * pi * x), ts)
    assert abs(sol.mean[-1]).max() < 1e-3
    assert_not_tight(sol, np.sin(2 * pi * (grid.positions()[None] - ts[:, None])))


def test_heat_that_has_not_yet_crossed_a_cell():
    grid = cx.Grid((0, 1), points=10)
    sol = cx.solve(cx.PDE(diffusion, grid, (cx.Flux(1), ZERO)), 0, TS, 1e-4)
    truth = np.outer(2 * np.sqrt(TS / (1e-4 * pi)), grid.x == 0)
    assert_not_tight(sol, truth)


def test_the_rounding_of_a_phase_grows_with_time():
    grid, ts = cx.Grid((0, 1), points=24, periodic=True), 2e5 * TS.round(4)
    pde = cx.PDE(lambda t, u, grid, _: -grid.dx(u), grid)
    sol = cx.solve(pde, lambda x: jnp.sin(2 * pi * x), ts.round())
    truth = np.sin(2 * pi * grid.positions())[None]
    assert is_honest(*honesty(sol.mean[1:], sol.std[1:], truth, 1e-14))


def test_waves_too_fast_for_the_steps_feel_a_potential():
    """Both twins would miss the same phase of the start's faint, short waves."""
    grid = cx.Grid((0, 2 * pi), points=64, periodic=True)
    x, k = grid.positions(), np.fft.fftfreq(64, 1 / 64)
    start, potential = 1 + 1e-4 * np.exp(25j * x), 3 + np.cos(x)
    kinetic = np.fft.ifft(-(k[:, None] ** 2) * np.fft.fft(np.eye(64), axis=0), axis=0)
    energies, states = np.linalg.eigh(kinetic + np.diag(potential))
    turns = np.exp(1j * np.outer(4 * TS, energies))
    truth = turns * (states.conj().T @ start) @ states.T

    def rhs(t, u, grid, _):
        return 1j * (grid.laplace(u) + potential * u)

    sol = cx.solve(cx.PDE(rhs, grid, spatial_error=False), start, 4 * TS, rtol=1e-3)
    assert is_honest(*honesty(sol.mean[1:], sol.std[1:], truth[1:], 1e-12))
