"""Defaults alone: fitted kernels and coefficients, and whether their error bars hold."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import credax as cx
from credax import gp
from gp_die import LINE, PLANE, die
from harness import Targets, honesty

t, x, y = gp.coordinates("t x y")
u = gp.unknowns("u")
ROD, ZERO = gp.Box(x=(0, 1)), cx.Dirichlet(0.0)


def check(process, points, truth, error):
    mean, std = process.mean(u.at(points)), process.std(u.at(points))
    assert abs(mean - truth).max() < error * np.ptp(truth)
    assert honesty(mean, std, truth, 0)[1] >= 0.9
    assert std.mean() < 10 * error * np.ptp(truth)


@pytest.mark.parametrize(("length", "size", "level"), [(1, 1, 0), (1e-5, 1e7, 1e9)])
@pytest.mark.parametrize("jump", [0.23, 0.61])
def test_the_band_holds_for_a_source_that_jumps_in_any_units(length, size, level, jump):
    rod, s = gp.Box(x=(0, length)), np.linspace(0, 1, 50)
    source = gp.apply(lambda x: jnp.where(x < jump * length, 1.0, 0.0), x)
    law = gp.Equation(-(length**2) * u.d(x, 2), size * source, rod)
    process = gp.GP(u).condition(law, gp.boundary(u, rod, cx.Dirichlet(level)))
    shape = (jump - jump**2 / 2) * s - np.where(
        s < jump, s**2 / 2, jump * s - jump**2 / 2
    )
    check(process, {"x": length * s}, level + size * shape, 0.03)


def test_a_coefficient_and_its_error_match_least_squares():
    xs, k = np.linspace(0.1, 0.9, 20), gp.Parameter("k", 30.0, low=0)
    solution = lambda x, k: x * (1 - x) / (2 * k)  # noqa: E731
    readings = np.random.default_rng(0).normal(solution(xs, 0.4), 0.02)
    process = gp.GP(u).condition(
        gp.Equation(-k * u.d(x, 2), 1, ROD, points=20),
        gp.Equation(u.at(x=[0, 1]), 0),
        gp.Data(u.at(x=xs), readings, 0.02),
    )
    (best,), cov = scipy.optimize.curve_fit(
        solution, xs, readings, sigma=0.02, absolute_sigma=True
    )
    assert process.fit.args["k"] == pytest.approx(best, rel=1e-3)
    assert process.fit.std["k"] == pytest.approx(cov.item() ** 0.5, rel=0.02)
    spread = solution(0.5, best) / best * cov.item() ** 0.5
    assert process.std(u, x=0.5) == pytest.approx(spread, rel=0.03)


def test_regression_finds_the_noise():
    xs = np.random.default_rng(1).uniform(0, 1, 150)
    values = np.random.default_rng(2).normal(300 + np.sin(12 * xs), 0.1)
    data = gp.Data(u.at(x=xs), values)
    process, asked = gp.GP(u).condition(data), np.linspace(0, 1, 50)
    assert process.parameters["noise_std"] == pytest.approx(0.1, rel=0.15)
    check(process, {"x": asked}, 300 + np.sin(12 * asked), 0.06)


def test_a_kernel_too_smooth_for_the_source_widens_its_band():
    source, s = (
        gp.apply(lambda x: jnp.where(x < 0.4, 1.0, 0.0), x),
        np.linspace(0, 1, 50),
    )
    process = gp.GP(u, gp.SquaredExponential()).condition(
        gp.Equation(-u.d(x, 2), source, ROD), gp.Data(u.at(x=[0, 1]), [0, 0])
    )
    assert "noise_std" not in process.parameters  # zeros at the ends are exact
    check(
        process, {"x": s}, 0.32 * s - np.where(s < 0.4, s**2 / 2, 0.4 * s - 0.08), 0.03
    )


def test_a_spike_between_the_points_asks_for_more():
    spike = gp.apply(lambda x: jnp.exp(-(((x - 0.43) / 1e-3) ** 2)), x)
    with pytest.raises(ValueError, match="more `points`"):
        gp.GP(u).condition(
            gp.Equation(u.d(x, 2), spike, ROD), gp.Equation(u.at(x=[0, 1]), 0)
        )


def test_resonance_is_refused_and_its_neighbour_is_solved():
    def solved(w):
        law = gp.Equation(u.d(x, 2) + w**2 * u, 1 + x, ROD)
        return gp.GP(u).condition(law, gp.Equation(u.at(x=[0, 1]), 0))

    for w in (np.pi, 2 * np.pi):
        with pytest.raises(ValueError, match="have a solution"):
            solved(w)
    w, s = 2.01 * np.pi, np.linspace(0, 1, 50)
    wave = (np.cos(w) - 2) / np.sin(w) * np.sin(w * s) - np.cos(w * s)
    check(solved(w), {"x": s}, (1 + s + wave) / w**2, 1e-4)


def test_four_values_give_a_band_that_doubts_the_kernel():
    s, shares = np.linspace(0, 1, 50), []
    truth = lambda x: 1 / (1 + 25 * (x - 0.6) ** 2)  # noqa: E731
    for xs in np.random.default_rng(0).uniform(0, 1, (4, 4)):
        data = gp.Data(u.at(x=xs), truth(xs), 0)
        process = gp.GP(u).condition(data)
        shares.append(
            [
                honesty(x.mean(u, x=s), x.std(u, x=s), truth(s), 0)[1]
                for x in (process, process.prior.condition(data))
            ]
        )
    doubting, certain = np.mean(shares, axis=0)
    assert doubting > max(0.8, certain + 0.05)


@pytest.mark.slow
def test_the_band_holds_at_a_reentrant_corner():
    shape = gp.Polygon(x=[0, 1, 1, -1, -1, 0], y=[0, 0, 1, 1, -1, -1])

    def exact(x, y):
        angle = jnp.arctan2(-x - y, y - x)  # cut along the missing quarter
        return (x**2 + y**2) ** (1 / 3) * jnp.cos(2 * angle / 3)

    process = gp.GP(u).condition(
        gp.Equation(gp.laplace(u, x, y), 0, shape),
        gp.boundary(u, shape, cx.Dirichlet(gp.apply(exact, x, y))),
    )
    check(process, shape.inside(30), np.array(exact(**shape.inside(30))), 0.03)


@pytest.mark.slow
def test_burgers_equation_in_space_and_time():
    box, nu = gp.Box(t=(0, 1), x=(0, 1)), 0.05

    def exact(t, x):
        decay = jnp.exp(-nu * np.pi**2 * t)
        return (
            2
            * nu
            * np.pi
            * decay
            * jnp.sin(np.pi * x)
            / (1.2 + decay * jnp.cos(np.pi * x))
        )

    process = gp.GP(u).condition(
        gp.Equation(u.d(t) + u * u.d(x), nu * u.d(x, 2), box),
        gp.Equation(u, gp.apply(exact, 0, x), box.at(t=0)),
        gp.boundary(u, box, ZERO),
    )
    check(process, box.grid(20), np.array(exact(**box.grid(20))), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("case", [LINE, PLANE], ids=lambda case: case.name)
def test_the_die_meets_its_targets(case):
    die(targets := Targets(), case)
    assert [measure for measure, *_, is_met in targets.rows if not is_met] == []
