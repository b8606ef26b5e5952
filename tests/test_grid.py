"""A grid's calculus, against closed forms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import pi
from numpy.polynomial import Polynomial
from numpy.testing import assert_allclose

import credax as cx

KINDS = {
    "second": {"order": 2},
    "fourth": {"order": 4},
    "sixth": {"order": 6},
    "volumes": {"method": "volumes"},
}
CLOSED = {**KINDS, "chebyshev": {"method": "chebyshev"}}
coefficients = st.lists(st.integers(-9, 9), min_size=12, max_size=12)


def test_nodes_count_both_ends_unless_they_are_one_point():
    grid = cx.Grid((0, 1), (1, 3), (-1, 1), points=(5, 4, 3), periodic="y")
    assert grid.shape == grid.x.shape == (5, 4, 3)
    assert_allclose(grid.x[:, 1, 2], [0, 0.25, 0.5, 0.75, 1])
    assert_allclose(grid.y[1, :, 2], [1, 1.5, 2, 2.5])
    assert_allclose(grid.positions("z"), [-1, 0, 1])
    assert_allclose(grid.spacing, (0.25, 0.5, 1))
    chebyshev = cx.Grid((0, 2), points=7, method="chebyshev")
    assert_allclose(chebyshev.x, 1 - np.cos(np.arange(7) * pi / 6), atol=1e-15)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_order_of_differences_at_every_node(kind, periodic):
    def errors(points):
        grid = cx.Grid((1, 1 + 2 * pi), points=points, periodic=periodic, **KINDS[kind])
        wave, degrees = np.exp(2j * grid.positions()), range(1, 5)
        found = jax.jit(lambda u: [grid.dx(u, k) for k in degrees])(wave)
        return np.array([abs(found[k - 1] - (2j) ** k * wave).max() for k in degrees])

    orders = np.log2(errors(48 + (not periodic)) / errors(96 + (not periodic)))
    assert_allclose(orders, KINDS[kind].get("order", 2), atol=0.2)


@functools.cache
def calculus(kind):
    grid = cx.Grid((-1, 2), points=14, **CLOSED[kind])

    @jax.jit
    def everything(u, at):
        derivatives = [grid.dx(u, degree) for degree in range(1, 5)]
        return derivatives, grid.interpolate(u, at), grid.integrate(u)

    return grid.positions(), everything


@pytest.mark.parametrize("kind", CLOSED)
@given(coefficients, st.floats(-1, 2))
def test_polynomials_up_to_the_order_are_exact(kind, numbers, at):
    x, everything = calculus(kind)
    order = 11 if kind == "chebyshev" else CLOSED[kind].get("order", 2)
    p = Polynomial(numbers[: order + 1])
    derivatives, between, _ = everything(p(x), at)
    for degree, found in enumerate(derivatives, 1):
        assert_allclose(found, p.deriv(degree)(x), rtol=1e-8, atol=1e-10 * 20**degree)
    assert_allclose(between, p(at), rtol=1e-10, atol=1e-10)
    lower = p.cutdeg(order - 1)
    area = lower.integ(lbnd=-1)(2)
    assert_allclose(everything(lower(x), at)[2], area, rtol=1e-10, atol=1e-10)


@functools.cache
def total_of_a_divergence(kind):
    grid = cx.Grid((0, 1), (0, 2), points=(8, 9), periodic=True, **KINDS.get(kind, {}))
    return jax.jit(lambda flux: grid.integrate(grid.div(flux)))


@pytest.mark.parametrize("kind", ["sixth", "volumes", "fourier"])
@given(st.integers(0, 2**32))
def test_any_periodic_flux_conserves(kind, seed):
    flux = np.random.default_rng(seed).normal(size=(2, 8, 9))
    assert abs(total_of_a_divergence(kind)(flux)) < 1e-13


@pytest.mark.parametrize("points", [9, 10])
def test_fourier_is_exact_up_to_its_shortest_wave(points):
    grid = cx.Grid((1, 1 + 2 * pi), points=points, periodic=True)
    x, at = grid.positions(), np.array([-7.3, 1.1, 40])

    def wave(x, degree=0):
        return sum(k**degree * np.cos(k * (x - 1) + degree * pi / 2) for k in waves)

    waves = 1, 4, points // 2
    found = jax.jit(lambda u: [grid.dx(u, degree) for degree in range(1, 5)])(wave(x))
    assert_allclose(found, [wave(x, degree) for degree in range(1, 5)], atol=1e-11)
    assert_allclose(grid.interpolate(wave(x), at), wave(at), atol=1e-12)
    assert_allclose(grid.integrate(2 + wave(x)), 4 * pi)
    assert_allclose(grid.inverse_laplace(3 + wave(x, 2)), wave(x), atol=1e-13)


@pytest.mark.parametrize(
    "methods, orders, points, tolerance",
    [
        (("chebyshev", "fourier", "chebyshev"), None, (15, 6, 16), 1e-8),
        (("differences", "differences", "chebyshev"), (4, 6, None), (44, 25, 12), 1e-4),
        (("volumes", "fourier", "differences"), (None, None, 4), (40, 5, 17), 1e-2),
    ],
    ids=["spectral", "high", "low"],
)
def test_calculus_in_a_box_with_complex_values_and_leading_axes(
    methods, orders, points, tolerance
):
    box = (0, 1), (0, 2 * pi), (0, 2)
    grid = cx.Grid(*box, points=points, periodic="y", method=methods, order=orders)
    x, y, z = map(np.asarray, grid.coordinates)
    at = np.array([[0.13], [1.0]]), np.array([[0.4, 7.0, -1.0]]), 0.77

    def field(x, y, z, degrees=(0, 0, 0)):
        a, b, c = degrees
        sines = np.sin(pi * x + a * pi / 2) * np.sin(pi * z / 2 + c * pi / 2)
        value = pi**a * 1j**b * (pi / 2) ** c * sines * np.exp(1j * y)
        return np.stack([value, -2 * value])

    u, eigenvalue = field(x, y, z), -1.25 * pi**2 - 1
    gradient = [field(x, y, z, row) for row in np.eye(3)]
    along_x_and_z = 8 / pi**2 * field(0.5, y[0, :, 0], 1)
    checks = {
        "grad": (grid.grad, gradient),
        "mixed": (lambda u: grid.dx(grid.dz(grid.dy(u))), field(x, y, z, (1, 1, 1))),
        "laplace": (grid.laplace, eigenvalue * u),
        "div": (lambda _: grid.div(gradient), eigenvalue * u),
        "inverse": (lambda u: eigenvalue * grid.inverse_laplace(u), u),
        "integral": (lambda u: grid.integrate(abs(u) ** 2), np.array([pi, 4 * pi])),
        "partial": (lambda u: grid.integrate(u, "xz"), along_x_and_z),
        "between": (lambda u: grid.interpolate(u, *at), field(*at)),
    }
    found = jax.jit(lambda u: {name: f(u) for name, (f, _) in checks.items()})(u)
    for name, (_, expected) in checks.items():
        assert found[name].shape == np.shape(expected), name
        allowed = tolerance * np.abs(expected).max()
        assert_allclose(found[name], expected, rtol=0, atol=allowed, err_msg=name)


@pytest.mark.parametrize("points", [12, 201])
def test_inverse_laplace_solves_the_three_point_system(points):
    grid, inner = cx.Grid((0, 3), points=points), points - 2
    matrix = np.eye(inner, k=1) - 2 * np.eye(inner) + np.eye(inner, k=-1)
    f = np.random.default_rng(0).normal(size=points)
    expected = np.pad(np.linalg.solve(matrix, f[1:-1]), 1) * (3 / (points - 1)) ** 2
    assert_allclose(grid.inverse_laplace(f), expected, atol=1e-12)


@pytest.mark.parametrize(
    "options", [{"order": 4}, {"method": "chebyshev"}, {"periodic": True}]
)
def test_calculus_under_vmap_and_grad(options):
    grid = cx.Grid((0, 2 * pi), points=80, **options)
    x = grid.positions()

    def energy(a):
        u = a * np.sin(x)
        return grid.integrate(grid.dx(u) ** 2 - u * grid.inverse_laplace(u))

    def slope(at):
        return jax.grad(grid.interpolate, 1)(np.sin(x), at)

    places = np.array([x[0], 0.3, x[7], 5.0])
    assert_allclose(jax.jit(jax.vmap(slope))(places), np.cos(places), rtol=1e-4)
    assert_allclose(jax.jit(jax.vmap(jax.grad(energy)))(x), 4 * pi * x, rtol=1e-4)
    stack = np.random.default_rng(0).normal(size=(80, 3))
    assert_allclose(jax.vmap(grid.laplace, 1)(stack), grid.laplace(stack.T), atol=1e-9)


def test_precision_follows_the_field():
    grid = cx.Grid((0, 1), (0, 1), points=8, periodic="x")
    u = np.ones(grid.shape, np.float32)
    for f in grid.laplace, grid.integrate, grid.inverse_laplace:
        assert jax.eval_shape(f, u).dtype == np.float32
    assert_allclose(LINE.dx(np.arange(8)), 7)


LINE = cx.Grid((0, 1), points=8)
PLANE = cx.Grid((0, 1), (0, 1), points=8)


def test_a_traced_place_outside_the_box_gives_nan():
    found = jax.jit(LINE.interpolate)(LINE.x, jnp.array([0.5, 1.01]))
    assert_allclose(found, [0.5, np.nan])


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: cx.Grid((1, 0), points=8), "low < high"),
        (lambda: cx.Grid((0, 1), z=(0, 1), points=8), "`y`"),
        (lambda: cx.Grid((0, 1), points=2.5), "`points`"),
        (lambda: cx.Grid((0, 1), points=(8, 8)), "one for each"),
        (lambda: cx.Grid((0, 1), points=8, order=3), "`order`"),
        (lambda: cx.Grid((0, 1), points=8, method="elements"), "`method`"),
        (lambda: cx.Grid((0, 1), points=8, method="fourier"), "periodic"),
        (lambda: cx.Grid((0, 1), points=8, periodic="y"), "`periodic`"),
        (lambda: cx.Grid((0, 1), (0, 1), (0, 1), points=10**5), "fewer `points`"),
        (lambda: LINE.dx(np.ones(7)), "8 nodes"),
        (lambda: LINE.dx(LINE.x, 0), "`degree`"),
        (lambda: LINE.dy(LINE.x), "no axis 'y'"),
        (lambda: LINE.interpolate(LINE.x, 1.1), "from 0 to 1"),
        (lambda: PLANE.interpolate(PLANE.x, 0.5), "x, y"),
        (lambda: PLANE.div(PLANE.x), "each of the 2 axes"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        build()
