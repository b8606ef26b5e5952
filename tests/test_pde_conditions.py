"""What each boundary condition means, and the errors for those that do not fit."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy import pi
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import credax as cx

ZERO, LEVEL, SEALED = cx.Dirichlet(0.0), cx.Neumann(0.0), cx.Flux(0.0)
LINE = cx.Grid((0, 1), points=12)
PLANE = cx.Grid((0, 1), (0, 2), points=8)
SPECTRAL = cx.Grid((0, 1), points=16, method="chebyshev")
TS = np.linspace(0, 0.1, 5)


def heat(t, u, grid, args):
    return grid.laplace(u)


def bending(t, u, grid, args):
    return -grid.dx(u, 4)


def two_heats(t, u, grid, args):
    return {name: grid.laplace(field) for name, field in u.items()}


def on_grid(rhs, grid, bc, y0, ts=TS, args=None, **options):
    return cx.solve(cx.PDE(rhs, grid, bc, spatial_error=False), y0, ts, args, **options)


def test_each_field_has_its_own_ends():
    pde = cx.PDE(two_heats, LINE, {"u": (ZERO, LEVEL), "v": (LEVEL, ZERO)})
    start = {"u": np.sin(pi * LINE.x / 2), "v": np.cos(pi * LINE.x / 2)}
    sol = cx.solve(pde, start, TS)
    for name, field in start.items():
        error = abs(sol.mean[name][-1] - 0.781343730547 * field)
        assert error.max() < 4e-4
        assert np.all(error <= 2 * sol.std[name][-1] + 1e-15)


def test_moving_values_for_a_field_that_diffuses_and_none_for_one_that_does_not():
    def rhs(t, fields, grid, _):
        return grid.laplace(fields[0]), grid.dx(fields[0])

    ends = cx.Dirichlet(lambda t, x, _: 2 * t), cx.Dirichlet(lambda t, x, _: 1 + 2 * t)
    sol = on_grid(rhs, LINE, (ends, (cx.Free(), cx.Free())), (lambda x: x**2, 0))
    t, x = np.meshgrid(TS, LINE.x, indexing="ij")
    assert_allclose(sol.mean, (x**2 + 2 * t, 2 * t * x), atol=1e-7)


def test_stacked_fields_take_a_value_each():
    ends = cx.Dirichlet(np.array([1, 2])), cx.Neumann(np.array([3, -1]))
    sol = on_grid(heat, LINE, ends, np.zeros((2, 12)), [0, 20])
    assert_allclose(sol.mean[1], [1 + 3 * LINE.x, 2 - LINE.x], atol=1e-5)


@pytest.mark.parametrize("condition, slope", [(cx.Neumann, 1), (cx.Flux, 1 / 5)])
def test_neumann_is_a_gradient_and_flux_an_inflow(condition, slope):
    def rhs(t, u, grid, _):
        return grid.dx(5 * grid.dx(u))

    sol = on_grid(rhs, LINE, (ZERO, condition(1.0)), 0, [0, 10])
    assert_allclose(sol.mean[1], slope * LINE.x, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"order": 4}, {"method": "volumes"}, {"method": "chebyshev"}]
)
def test_the_total_grows_by_the_inflow_whatever_the_diffusivity(options):
    def rhs(t, u, grid, _):
        return grid.dx((1 + u) * grid.dx(u))

    grid, ts = cx.Grid((0, 1), points=14, **options), np.linspace(0, 2, 5)
    sol = on_grid(rhs, grid, (SEALED, cx.Flux(1.0)), 1, ts)
    assert_allclose(grid.integrate(sol.mean), 1 + ts, rtol=1e-10)
    assert np.all(np.diff(sol.mean[-1]) > 0)


def test_a_beam_clamped_at_one_end_and_hinged_at_the_other():
    k = brentq(lambda k: np.tan(k) - np.tanh(k), 3.5, 4.5, xtol=1e-15)
    grid, ts = cx.Grid((0, 1), points=32, order=4), TS / 20
    x = grid.positions()
    mode = np.sin(k * x) / np.sin(k) - np.sinh(k * x) / np.sinh(k)
    # The beam comes to rest as this cubic.
    rest = 1 + x + x**2 + x**3
    ends = cx.Dirichlet(1.0) & cx.Curvature(2.0), cx.Dirichlet(4.0) & cx.Neumann(6.0)
    sol = cx.solve(cx.PDE(bending, grid, ends), rest + mode, ts)
    error = abs(sol.mean - rest[None] - np.outer(np.exp(-(k**4) * ts), mode))
    assert error.max() < 1e-4
    assert error.max() / 2 < sol.std.max() < 20 * error.max()


def test_cahn_hilliard_keeps_its_mass_and_settles_to_a_tanh():
    def rhs(t, u, grid, _):
        return grid.laplace(u**3 - u - 0.08**2 * grid.laplace(u))

    grid = cx.Grid((0, 1), points=60, order=4)
    sol = on_grid(
        rhs, grid, LEVEL & SEALED, lambda x: 0.1 + jnp.cos(pi * x) / 5, [0, 9]
    )
    assert_allclose(grid.integrate(sol.mean), 0.1, atol=1e-8)
    front = np.tanh((0.55 - grid.x) / (0.08 * 2**0.5))
    assert_allclose(sol.mean[1], front, atol=2e-3)
    assert sol.stats["steps"] < 400


def test_a_particle_in_a_box():
    def rhs(t, u, grid, _):
        return 1j * grid.laplace(u)

    def exact(t, x):
        return sum(np.exp(-1j * k**2 * t) * np.sin(k * x) for k in (pi, 2 * pi))

    truth = exact(TS[:, None], SPECTRAL.positions()[None])
    sol = cx.solve(cx.PDE(rhs, SPECTRAL, ZERO), truth[0], TS)
    assert_allclose(sol.mean, truth, atol=1e-7)
    assert_allclose(SPECTRAL.integrate(abs(sol.mean) ** 2), 1, atol=1e-7)


def test_a_string_shaken_at_one_end_and_pulled_at_the_other():
    string = cx.SecondOrder(lambda t, u, v, grid, c: c**2 * grid.laplace(u))
    ends = (
        cx.Dirichlet(lambda t, x, c: jnp.sin(x - c * t)),
        cx.Neumann(lambda t, x, c: jnp.cos(x - c * t)),
    )
    start = jnp.sin, lambda x: -2 * jnp.cos(x)
    sol = cx.solve(cx.PDE(string, SPECTRAL, ends), start, 10 * TS, 2.0)
    phase = SPECTRAL.positions()[None] - 20 * TS[:, None]
    assert_allclose(sol.mean, (np.sin(phase), -2 * np.cos(phase)), atol=2e-5)


def test_a_damped_string_with_level_ends():
    def rhs(t, u, v, grid, _):
        return grid.laplace(u) + 2 / pi * grid.laplace(v)

    start = lambda x: jnp.cos(pi * x), 0
    sol = on_grid(cx.SecondOrder(rhs), SPECTRAL, LEVEL, start, 10 * TS)
    height = (1 + 10 * pi * TS) * np.exp(-10 * pi * TS)
    assert_allclose(sol.mean[0], np.outer(height, np.cos(pi * SPECTRAL.x)), atol=1e-5)


def transport(t, u, grid, args):
    return -grid.dx(u)


def decay(t, u, grid, args):
    return -u


def outside_the_flux(t, u, grid, args):
    return (1 + grid.x) * grid.laplace(u)


def only_u_diffuses(t, u, grid, args):
    return {"u": grid.laplace(u["u"]), "v": -u["v"]}


PAIR = {"u": 0.0, "v": 0.0}
LOW, HIGH = r"low end of x \(x = 0\)", r"high end of x \(x = 1\)"
FAULTS = {
    "none": (heat, LINE, None, 0, LOW),
    "a bare number": (heat, LINE, (ZERO, 0.0), 0, HIGH),
    "free": (heat, LINE, (ZERO, cx.Free()), 0, f"missing at the {HIGH}"),
    "no inflow": (transport, LINE, cx.Free(), 0, f"missing at the {LOW}"),
    "against the flow": (transport, LINE, (cx.Free(), ZERO), 0, LOW),
    "beam": (bending, LINE, (ZERO & LEVEL, ZERO), 0, f"missing at the {HIGH}"),
    "an axis left out": (heat, PLANE, {"x": ZERO}, 0, "low end of y"),
    "a field left out": (two_heats, LINE, {"u": ZERO}, PAIR, rf"{LOW} for \['v'\]"),
    "surplus": (heat, LINE, (ZERO, ZERO & LEVEL), 0, f"too many .* {HIGH}"),
    "both ends of a flow": (transport, LINE, ZERO, 0, "too many .* end of x"),
    "three ends": (heat, LINE, (ZERO, ZERO, ZERO), 0, "along x, not 3"),
    "no such axis": (heat, LINE, {"x": ZERO, "y": ZERO}, 0, "names 'y'"),
    "no such field": (two_heats, LINE, dict.fromkeys("uvw", ZERO), PAIR, "names 'w'"),
    "a ring": (heat, cx.Grid((0, 1), points=8, periodic=True), ZERO, 0, "no ends"),
    "two values": (
        heat,
        LINE,
        (ZERO & cx.Dirichlet(1), ZERO),
        0,
        f"value at the {LOW}",
    ),
    "two slopes": (
        *(bending, LINE, (ZERO & LEVEL, LEVEL & cx.Robin(1, 1, 0)), 0),
        f"slope at the {HIGH}",
    ),
    "unused slope": (decay, LINE, (cx.Free(), LEVEL), 0, f"{HIGH} has nothing"),
    "unused flux": (decay, LINE, (SEALED, cx.Free()), 0, f"{LOW} has nothing"),
    "unused curvature": (heat, LINE, (cx.Curvature(0), ZERO), 0, f"{LOW} has nothing"),
    "unused by a field": (
        *(only_u_diffuses, LINE, {"u": LEVEL, "v": LEVEL}, PAIR),
        rf"for \['v'\] at the {LOW}",
    ),
    "no divergence": (outside_the_flux, LINE, SEALED, 0, f"{LOW} needs .* divergence"),
    "a pair as a value": (heat, LINE, cx.Dirichlet((0, 1)), 0, "different ends"),
    "a short start": (heat, LINE, ZERO, np.ones(10), "12 nodes"),
    "a single rate": (lambda *_: 0.0, LINE, ZERO, 0, "every node"),
}


@pytest.mark.parametrize("rhs, grid, bc, y0, message", FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_with_its_side(rhs, grid, bc, y0, message):
    with pytest.raises(ValueError, match=message):
        cx.solve(cx.PDE(rhs, grid, bc), y0, TS)


def test_values_that_cannot_hold_are_refused():
    with pytest.raises(ValueError, match="Use Dirichlet"):
        cx.Robin(1, 0, 1)
    with pytest.raises(TypeError, match="Make `y0` complex"):
        cx.solve(cx.PDE(heat, LINE, cx.Dirichlet(1j)), 0, TS)
    with pytest.raises(TypeError, match=r"value\(t, x, y, args\)"):
        cx.solve(cx.PDE(heat, PLANE, cx.Dirichlet(lambda t, x, args: x)), 0, TS)
