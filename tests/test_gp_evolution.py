"""Time stepping and coefficients from snapshots, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax as cx
from credax import gp
from credax.gp.stretching import Stretch, _chain_rule

pytestmark = pytest.mark.slow

t, x, y = gp.coordinates("t x y")
u, v = gp.unknowns("u v")
a, b = gp.Parameter("a", 1.0), gp.Parameter("b", 1.0)
ROD, ZERO, XS = gp.Box(x=(0, 1)), cx.Dirichlet(0.0), np.linspace(0.02, 0.98, 20)
HEAT, SINE = u.d(t) - 0.1 * u.d(x, 2), gp.Data(u.at(x=XS), np.sin(np.pi * XS), 0)


def assert_holds(state, what, truth, tolerance, **points):
    error, std = abs(state.mean(what, **points) - truth), state.std(what, **points)
    assert error.max() < tolerance
    assert np.mean(error < 2 * std) >= 0.9
    assert std.max() < 30 * tolerance


def test_stretched_derivatives_follow_the_chain_rule():
    axis = Stretch.even((0, 1)).adapted(XS, np.exp(-(((XS[1:] - 0.3) / 0.1) ** 2)) / 2)
    np.testing.assert_allclose(axis.place(axis.share(XS)), XS, atol=1e-10)
    assert np.ptp(axis.share(XS, 1)) > 1
    rule = _chain_rule(axis, XS)
    third = np.exp(axis.share(XS)) * sum(rule(3, kept) for kept in (1, 2, 3))
    around = [np.exp(axis.share(XS + k * 1e-4)) for k in (-1.5, -0.5, 0.5, 1.5)]
    expected = np.diff(around, 3, axis=0)[0] / 1e-12
    np.testing.assert_allclose(third, expected, atol=1e-3 * abs(expected).max())


def test_heat_carries_the_uncertainty_of_its_start():
    # Only the amplitude is in doubt, so mean and std both decay as the sine does.
    sine = gp.Custom(lambda x, z: 0.01 * jnp.sin(jnp.pi * x) * jnp.sin(jnp.pi * z), x)
    start = gp.GP(u, sine, mean=gp.apply(jnp.sin, np.pi * x))
    end = gp.evolve(HEAT, start, [2, 3], ROD, ZERO, points=20)[-1]
    exact = np.exp(-0.1 * np.pi**2) * np.sin(np.pi * XS)
    np.testing.assert_allclose(end.mean(u, x=XS), exact, atol=5e-4)
    np.testing.assert_allclose(end.std(u, x=XS), 0.1 * exact, atol=1e-3)
    with pytest.raises(RuntimeError, match="ran out of steps at t = 2"):
        gp.evolve(HEAT, start, [2, 30], ROD, ZERO, points=20, max_steps=1)


def drifting(time, where):
    """A solution of u_t + 0.7 u_x = 0.02 u_xx."""
    waves = (
        np.exp(-0.02 * k**2 * time) * np.sin(k * (where - 0.7 * time)) for k in (2, 5)
    )
    return sum(waves)


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 0.03), (0.003, 0.2)])
def test_intervals_hold_the_coefficients(noise, tolerance):
    rng, scores = np.random.default_rng(0), []
    for _ in range(5):
        places = rng.uniform(0, 3, (2, 40))
        values = rng.normal(drifting(np.array([[0], [0.05]]), places), noise)
        values[1, 0] = np.nan
        both = (gp.Data(u.at(x=p), z) for p, z in zip(places, values, strict=True))
        fit = gp.identify(2 * u.d(t) + a * u.d(x) - b * u.d(x, 2), *both, 0.05)
        assert fit.args == pytest.approx({"a": 1.4, "b": 0.04}, rel=tolerance)
        scores += [
            (fit.args["a"] - 1.4) / fit.std["a"],
            (fit.args["b"] - 0.04) / fit.std["b"],
        ]
    assert 0.1 < np.sqrt(np.mean(np.square(scores))) < 1.5


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"equations": u.d(t, 2) - u}, "first order"),
        ({"equations": u.d(t) - a * u}, "number for a"),
        ({"equations": u.d(t) - v}, "one for each of u, v"),
        ({"equations": [u.d(t) - v, v.d(t) + u]}, "nothing of v"),
        ({"ts": [1, 0]}, "increasing"),
        ({"where": gp.Box(t=(0, 1), x=(0, 1))}, "space alone"),
        ({"bc": None}, "`bc` needs a condition"),
        ({"bc": {v: ZERO}}, "`bc` names v"),
        ({"points": 10_000}, "limited to"),
    ],
)
def test_evolve_refuses(wrong, message):
    good = {"equations": HEAT, "start": SINE, "ts": [0, 1], "where": ROD, "bc": ZERO}
    with pytest.raises((ValueError, TypeError), match=message):
        gp.evolve(**good | wrong)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"equations": HEAT}, "no gp.Parameter"),
        ({"equations": u.d(t) ** 2 - a}, "one term is a time derivative"),
        ({"dt": 0}, "`dt`"),
        ({"after": gp.Data(v.at(x=XS), XS)}, "`after` measures v"),
        ({"before": gp.Data(u.at(t=0, x=XS), XS)}, "Leave t out"),
    ],
)
def test_identify_refuses(wrong, message):
    good = {"equations": u.d(t) - a * u, "before": SINE, "after": SINE, "dt": 0.1}
    with pytest.raises((ValueError, TypeError), match=message):
        gp.identify(**good | wrong)


def test_tracing_is_refused_with_the_alternative():
    with pytest.raises(TypeError, match=r"use cx\.solve"):
        jax.grad(lambda c: gp.evolve(u.d(t) - c * u, SINE, [0, 1], ROD))(1.0)


def test_a_moving_front_stays_within_its_band():
    def front(t, x, args=None):
        return 0.5 - jnp.tanh((x - 0.3 - t / 2) / 0.04) / 2

    start = gp.Equation(u, gp.apply(front, 0.0, x), ROD, points=150)
    burgers = u.d(t) + u * u.d(x) - 0.01 * u.d(x, 2)
    end = gp.evolve(burgers, start, [0, 0.8], ROD, cx.Dirichlet(front))[-1]
    assert_holds(end, u, front(0.8, XS), 0.01, x=XS)


def test_a_periodic_wave_is_a_system():
    start = [
        gp.Data(u.at(x=XS), np.sin(2 * np.pi * XS), 0),
        gp.Data(v.at(x=XS), 0 * XS, 0),
    ]
    ring = cx.Grid(x=(0, 1), points=32, periodic=True)
    end = gp.evolve([u.d(t) - v, v.d(t) - u.d(x, 2)], start, [0, 0.4], ring)[-1]
    assert_holds(end, u, np.cos(0.8 * np.pi) * np.sin(2 * np.pi * XS), 0.01, x=XS)


def test_a_plate_cools_with_a_flux_that_does_not_evolve():
    plate, shape = gp.Box(x=(0, 1), y=(0, 1)), gp.apply(jnp.sin, np.pi * x)
    start = gp.Equation(u, shape * gp.apply(jnp.cos, np.pi * y), plate, points=10)
    equations = [u.d(t) - v, v - 0.1 * gp.laplace(u, x, y)]
    bc = {"x": ZERO, "y": cx.Neumann(0.0)}
    end = gp.evolve(equations, start, [0, 0.2], plate, bc, points=10)[-1]
    exact = np.exp(-0.04 * np.pi**2) * np.sin(np.pi * XS) * np.cos(np.pi * XS)
    assert_holds(end, u, exact, 0.01, x=XS, y=XS)


def test_a_guess_that_is_far_too_fast_does_no_harm():
    rng = np.random.default_rng(1)
    places = rng.uniform(0, 3, (2, 40))
    values = drifting(np.array([[0], [0.05]]), places)
    both = (gp.Data(u.at(x=p), z) for p, z in zip(places, values, strict=True))
    far = gp.Parameter("b", 100.0)
    fit = gp.identify(2 * u.d(t) + a * u.d(x) - far * u.d(x, 2), *both, 0.05)
    assert fit.args["b"] == pytest.approx(0.04, rel=0.03)


def test_the_speed_of_a_string_that_starts_from_rest():
    def snapshot(time, where):
        shape = np.sin(9 * where)
        return [
            gp.Data(u.at(x=where), shape * np.cos(18 * time)),
            gp.Data(v.at(x=where), -18 * shape * np.sin(18 * time)),
        ]

    equations = [u.d(t) - v, v.d(t) - a * u.d(x, 2)]
    fit = gp.identify(equations, snapshot(0, XS), snapshot(0.02, XS**1.1), 0.02)
    assert abs(fit.args["a"] - 4) < 2 * fit.std["a"] < 0.5


def test_parameters_that_act_as_one_are_refused():
    both = (gp.Data(u.at(x=XS), drifting(time, XS)) for time in (0, 0.05))
    with pytest.raises(ValueError, match="do not pin down b"):
        gp.identify(u.d(t) + (a + b) * u.d(x) - 0.02 * u.d(x, 2), *both, 0.05)
