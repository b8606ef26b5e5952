"""PDEs from t = 0, each on three grids from coarse to well resolved, and their truths.

The set-ups and end times were fixed before the solver was tuned. Use 64-bit JAX.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy import pi
from scipy.optimize import brentq

import credax as cx
import pde_truths as truths
from harness import honesty
from pde_truths import Semilinear, closed_form, converged


@dataclass(frozen=True, eq=False)
class Problem:
    """A size is the number of points on each axis of the box."""

    name: str
    rhs: Callable
    start: Any
    box: list[tuple[float, float]]
    t1: float
    sizes: tuple[int, ...]
    truth: Callable | None
    bc: Callable[[], Any]
    grid_options: dict[str, Any]
    semilinear: Semilinear | None = None

    def grid(self, size):
        axes = dict(zip("xyz", self.box, strict=False))
        return cx.Grid(**axes, points=size, **self.grid_options)

    def times(self, count=41):
        return np.linspace(0, self.t1, count)

    def solve(self, size, *, saves=41, start=None, spatial_error=True, **options):
        """The solution at even times; the other options go to `cx.solve`."""
        grid = self.grid(size)
        equation = cx.PDE(self.rhs, grid, bc=self.bc(), spatial_error=spatial_error)
        start = self.start if start is None else start
        return cx.solve(equation, start, self.times(saves), **options)


def score(problem, size, **options):
    """(z, coverage, largest error, solution), leaving out the start, which is given."""
    sol = problem.solve(size, **options)
    mean, std = (np.array(jax.tree.leaves(part))[:, 1:] for part in (sol.mean, sol.std))
    grid = problem.grid(size)
    nodes = [grid.positions(axis) for axis in "xyz"[: len(problem.box)]]
    truth, truth_error = problem.truth(problem.times(mean.shape[1] + 1)[1:], *nodes)
    z, coverage = honesty(mean, std, truth, truth_error)
    return z, coverage, float(np.abs(mean - truth).max()), sol


PROBLEMS: dict[str, Problem] = {}


def add(name, rhs, start, box, t1, sizes, truth, bc=lambda: None, **grid_options):
    PROBLEMS[name] = Problem(name, rhs, start, box, t1, sizes, truth, bc, grid_options)


def add_exact(name, rhs, formula, box, t1, sizes, bc, **grid_options):
    """A problem that starts from its closed form, `formula(t, *coordinates)`."""
    start, truth = partial(formula, 0.0), closed_form(formula)
    add(name, rhs, start, box, t1, sizes, truth, bc, **grid_options)


def add_periodic(name, rhs, start, box, t1, sizes, semilinear, runs, **grid_options):
    """`semilinear` is the same PDE for the reference, which makes the two `runs`."""
    truth = semilinear.truth(box, lambda *x: jax.tree.leaves(start(*x)), *runs)
    grid_options |= {"periodic": True}
    PROBLEMS[name] = Problem(
        name, rhs, start, box, t1, sizes, truth, lambda: None, grid_options, semilinear
    )


def zero_at_edges():
    return cx.Dirichlet(0.0)


# Pförtner, Steinwart, Hennig and Wenger's heat equation.
add_exact(
    "heat",
    lambda t, u, grid, args: 0.1 * grid.laplace(u),
    lambda t, x: jnp.exp(-0.1 * pi**2 * t / 4) * jnp.cos(pi * x / 2),
    [(-1, 1)],
    t1=5,
    sizes=(9, 33, 129),
    bc=zero_at_edges,
)


def graded_rod(t, x):
    """A separated solution for the conductivity (1 + x)²."""
    return jnp.exp(-(6**2 + 1 / 4) * t) * jnp.cos(6 * jnp.log1p(x)) / jnp.sqrt(1 + x)


def graded_rod_ends():
    def slope(t, x):
        return jax.jvp(partial(graded_rod, t), (x + 0.0,), (jnp.ones_like(x + 0.0),))[1]

    return (
        cx.Neumann(lambda t, x, args: -slope(t, x)),
        cx.Robin(2.0, 1.0, lambda t, x, args: 2 * graded_rod(t, x) + slope(t, x)),
    )


add_exact(
    "heat_robin",
    lambda t, u, grid, args: grid.dx((1 + grid.x) ** 2 * grid.dx(u)),
    graded_rod,
    [(0, 1)],
    t1=0.1,
    sizes=(13, 25, 65),
    bc=graded_rod_ends,
    order=4,
)

# The inflow starts at once, so the solution is not smooth in the corner.
add(
    "heat_flux",
    lambda t, u, grid, args: grid.dx(0.5 * grid.dx(u)),
    jnp.zeros_like,
    [(0, 1)],
    t1=1,
    sizes=(9, 33, 129),
    truth=converged(partial(truths.heated_slab, conductivity=0.5), 200, 100),
    bc=lambda: (cx.Flux(0.0), cx.Flux(1.0)),
    method="volumes",
)


def cooling_cube(t, x, y, z):
    across = jnp.exp(-2 * pi**2 * t) * jnp.sin(pi * x) * jnp.cos(pi * y)
    return across * (1 + jnp.exp(-4 * pi**2 * t) * jnp.cos(2 * pi * z))


add_exact(
    "heat_3d",
    lambda t, u, grid, args: grid.laplace(u),
    cooling_cube,
    [(0, 1)] * 3,
    t1=0.1,
    sizes=(8, 12, 20),
    bc=lambda: {"x": cx.Dirichlet(0.0), "y": cx.Neumann(0.0)},
    periodic="z",
)

CLAMPED = brentq(lambda k: np.tan(k) + np.tanh(k), 2, 3, xtol=1e-15)


def clamped_mode(t, x, k=CLAMPED):
    shape = jnp.cosh(k * x) / np.cosh(k) - jnp.cos(k * x) / np.cos(k)
    return jnp.exp(-(k**4) * t) * shape


add_exact(
    "clamped",
    lambda t, u, grid, args: -grid.dx(u, degree=4),
    clamped_mode,
    [(-1, 1)],
    t1=0.1,
    sizes=(13, 25, 65),
    bc=lambda: cx.Dirichlet(0.0) & cx.Neumann(0.0),
)


def travelling_sine(t, x, args=None):
    return jnp.sin(pi * (x - t))


add_exact(
    "advection",
    lambda t, u, grid, args: -grid.dx(u),
    travelling_sine,
    [(-1, 1)],
    t1=4,
    sizes=(8, 12, 20),
    bc=lambda: (cx.Dirichlet(travelling_sine), cx.Free()),
    method="chebyshev",
)


def fisher_front(t, x, args=None):
    """Ablowitz and Zeppetella's travelling wave."""
    return (1 + jnp.exp(x / 6**0.5 - 5 * t / 6)) ** -2


add_exact(
    "fisher",
    lambda t, u, grid, args: grid.laplace(u) + u * (1 - u),
    fisher_front,
    [(-10, 30)],
    t1=10,
    sizes=(16, 32, 64),
    bc=lambda: cx.Dirichlet(fisher_front),
    method="chebyshev",
)

# As in Raissi, Perdikaris and Karniadakis's numerical Gaussian processes.
add(
    "burgers",
    lambda t, u, grid, args: 0.01 / pi * grid.laplace(u) - grid.dx(u**2 / 2),
    lambda x: -jnp.sin(pi * x),
    [(-1, 1)],
    t1=1,
    sizes=(201, 401, 1601),
    truth=converged(partial(truths.cole_hopf, viscosity=0.01 / pi), 300, 200),
    bc=zero_at_edges,
)

# The shock forms at t = 1 / π, and then moves through the nodes.
add(
    "burgers_shock",
    lambda t, u, grid, args: -grid.dx(u**2 / 2),
    lambda x: 0.5 + jnp.sin(pi * x),
    [(0, 2)],
    t1=1.5 / pi,
    sizes=(40, 160, 640),
    truth=closed_form(truths.breaking_sine),
    periodic=True,
    method="volumes",
)


def shallow_water(t, u, grid, args):
    h, q = u["h"], u["q"]
    return {"h": -grid.dx(q), "q": -grid.dx(q**2 / h + h**2 / 2)}


# Even sizes put the dam midway between two nodes.
add(
    "dam_break",
    shallow_water,
    lambda x: {"h": jnp.where(x < 0, 3.0, 1.0), "q": jnp.zeros_like(x)},
    [(-5, 5)],
    t1=2,
    sizes=(50, 200, 800),
    truth=closed_form(partial(truths.stoker, high=3.0, low=1.0)),
    bc=lambda: {"h": cx.Neumann(0.0), "q": cx.Dirichlet(0.0)},
    method="volumes",
)

# Härkönen, Lange-Hegermann and Raiţă's membrane.
add(
    "wave_2d",
    cx.SecondOrder(lambda t, u, v, grid, args: grid.laplace(u)),
    (lambda x, y: jnp.sin(4 * pi * x) * y * (1 - y), lambda x, y: jnp.zeros_like(x)),
    [(0, 1)] * 2,
    t1=1,
    sizes=(17, 33, 65),
    truth=converged(truths.membrane, 40_000, 20_000),
    bc=zero_at_edges,
)


def steepening(strength):
    """The modes of -strength u u_x."""
    return lambda v, modes: (
        -0.5j * strength * modes.k[0] * modes.of(modes.values(v) ** 2)
    )


def two_solitons(x):
    """With their images, since a tail cut at the edge would leave a jump."""
    return sum(
        speed / 2 / jnp.cosh(speed**0.5 * (x - place + image) / 2) ** 2
        for speed, place in ((1, -20), (0.5, 5))
        for image in (-60, 0, 60)
    )


# The next three are as in Raissi and Karniadakis's hidden physics models.
add_periodic(
    "kdv",
    lambda t, u, grid, args: -grid.dx(3 * u**2) - grid.dx(u, degree=3),
    two_solitons,
    [(-30, 30)],
    t1=20,
    sizes=(64, 128, 256),
    semilinear=Semilinear(lambda modes: 1j * modes.k[0] ** 3, steepening(6)),
    runs=[(512, 200), (384, 120)],
)

add_periodic(
    "kuramoto_sivashinsky",
    lambda t, u, grid, args: -grid.dx(u**2 / 2) - grid.dx(u, 2) - grid.dx(u, 4),
    lambda x: jnp.cos(x / 16) * (1 + jnp.sin(x / 16)),
    [(0, 32 * pi)],
    t1=100,
    sizes=(96, 128, 256),
    semilinear=Semilinear(
        lambda modes: -modes.laplace - modes.laplace**2, steepening(1)
    ),
    runs=[(512, 400), (384, 250)],
)


def pointwise(reaction):
    return lambda v, modes: modes.of(reaction(modes.values(v)))


def focusing(u):
    return 1j * (u.real**2 + u.imag**2) * u


# The start has a slight kink where the ends meet.
add_periodic(
    "schrodinger",
    lambda t, u, grid, args: 0.5j * grid.laplace(u) + focusing(u),
    lambda x: 2 / jnp.cosh(x) + 0j,
    [(-5, 5)],
    t1=pi / 2,
    sizes=(64, 128, 256),
    semilinear=Semilinear(
        lambda modes: 0.5j * modes.laplace, pointwise(focusing), real=False
    ),
    runs=[(4096, 100), (2048, 70)],
)

# A circle that shrinks by its curvature, from radius 2 to about 0.8.
add_periodic(
    "allen_cahn",
    lambda t, u, grid, args: 0.2**2 * grid.laplace(u) + u - u**3,
    lambda x, y: jnp.tanh((jnp.hypot(x - pi, y - pi) - 2) / (0.2 * 2**0.5)),
    [(0, 2 * pi)] * 2,
    t1=40,
    sizes=(24, 32, 64),
    semilinear=Semilinear(
        lambda modes: 0.2**2 * modes.laplace, pointwise(lambda u: u - u * u * u)
    ),
    runs=[(192, 20), (128, 12)],
)

GRAY_SCOTT_DIFFUSION = (2e-5, 1e-5)


def autocatalysis(u, v):
    return 0.04 * (1 - u) - u * v**2, u * v**2 - 0.1 * v


def gray_scott(t, fields, grid, args):
    terms = zip(GRAY_SCOTT_DIFFUSION, fields, autocatalysis(*fields), strict=True)
    return tuple(d * grid.laplace(u) + reaction for d, u, reaction in terms)


def spot(x, y, sharpness):
    return jnp.exp(-sharpness * (x**2 + y**2))


add_periodic(
    "gray_scott",
    gray_scott,
    lambda x, y: (1 - spot(x + 0.05, y + 0.02, 80), spot(x - 0.05, y - 0.02, 80)),
    [(-0.5, 0.5)] * 2,
    t1=200,
    sizes=(48, 64, 128),
    semilinear=Semilinear(
        lambda modes: np.multiply.outer(GRAY_SCOTT_DIFFUSION, modes.laplace),
        pointwise(lambda fields: autocatalysis(*fields)),
    ),
    runs=[(200, 18), (180, 12)],
    order=4,
)


def navier_stokes(t, w, grid, args):
    stream = -grid.inverse_laplace(w)
    transport = grid.dx(stream) * grid.dy(w) - grid.dy(stream) * grid.dx(w)
    return transport + grid.laplace(w) / 500


def vortex_transport(v, modes):
    stream = -v / np.where(modes.laplace == 0, np.inf, modes.laplace)
    (stream_x, stream_y), (w_x, w_y) = (
        [modes.values(1j * k * field) for k in modes.k] for field in (stream, v)
    )
    return modes.of(stream_x * w_y - stream_y * w_x)


# Two vortices merge. A periodic flow has no net vorticity, hence the constant.
add_periodic(
    "navier_stokes",
    navier_stokes,
    lambda x, y: spot(x - pi / 4, y, pi) + spot(x + pi / 4, y, pi) - 0.5 / pi**2,
    [(-pi, pi)] * 2,
    t1=20,
    sizes=(24, 48, 96),
    semilinear=Semilinear(lambda modes: modes.laplace / 500, vortex_transport),
    runs=[(192, 10), (160, 7)],
)
