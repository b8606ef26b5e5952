"""`error=` and `relative_error=`, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import credax as cx
from solving import compilations

TS = np.linspace(0, 60, 13)


def spring(t, y, frequency):
    return frequency * jnp.array([y[1], -y[0]])


def circle(ts, radius=1.0):
    return radius * np.stack([np.cos(3 * ts), -np.sin(3 * ts)], axis=1)


def orbit(radius=1.0, **request):
    return cx.solve(spring, [radius, 0.0], TS, 3.0, **request)


@pytest.mark.parametrize("error", [1e-3, 1e-6, 1e-9])
def test_the_request_is_met_without_waste(error):
    sol = orbit(error=error)
    assert np.abs(sol.mean - circle(TS)).max() < error
    assert error / 100 < sol.std.max() <= error / 2
    last = sol.stats["steps"] + sol.stats["rejected"]
    assert sol.stats["attempts_in_all"] <= 3 * last


def test_other_forms_of_request_share_one_compilation():
    orbit(error=1e-3)
    with compilations() as seen:
        each, relative = orbit(error=[1e-2, 1e-8]), orbit(1e9, relative_error=1e-7)
    assert not seen
    assert np.abs(each.mean - circle(TS))[:, 1].max() < 1e-8
    assert np.abs(relative.mean - circle(TS, 1e9)).max() < 100
    assert relative.std.max() > 1


def test_other_times_come_from_the_refined_solve():
    sol = orbit(error=1e-9)
    assert_allclose(sol.evaluate(TS[3]).mean, sol.mean[3], rtol=1e-13)


def test_a_request_below_rounding_fails_and_names_the_cause():
    with pytest.raises(cx.SolveError, match="rounding"):
        orbit(error=1e-17)
    kept = orbit(error=1e-17, throw=False)
    assert kept.result == cx.Result.error_not_met
    assert_allclose(kept.mean, circle(TS), atol=1e-10)
    with pytest.raises(cx.SolveError, match="jax_enable_x64"):
        cx.solve(lambda t, y, _: -y, np.float32(1), [0, 1], error=1e-9)


@pytest.mark.slow
def test_jit_vmap_and_grad():
    def end(rate, error):
        return cx.solve(lambda t, y, k: -k * y, 1.0, [0, 1], rate, error=error).mean[-1]

    rates, errors = np.array([0.5, 2.0]), np.array([1e-4, 1e-10])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(end)))(rates, errors)
    assert np.all(np.abs(values - np.exp(-rates)) < errors)
    assert np.all(np.abs(slopes + np.exp(-rates)) < 10 * errors)


def test_a_grid_that_is_too_coarse_is_reported():
    grid = cx.Grid(x=(0, 1), points=12)
    heat = cx.PDE(lambda t, u, grid, _: grid.laplace(u), grid, cx.Dirichlet(0.0))
    start = np.sin(np.pi * np.linspace(0, 1, 12))
    sol = cx.solve(heat, start, [0, 0.1], error=0.02)
    assert np.abs(sol.mean[-1] - np.exp(-0.1 * np.pi**2) * start).max() < 0.02
    with pytest.raises(cx.SolveError, match="points"):
        cx.solve(heat, start, [0, 0.1], error=1e-9)


def test_bad_requests_are_refused():
    with pytest.raises(ValueError, match="rtol"):
        orbit(error=1e-6, rtol=1e-3)
    for error in (0, -1, [1e-3, 0], [1, 1, 1]):
        with pytest.raises(ValueError, match="`error`"):
            orbit(error=error)
