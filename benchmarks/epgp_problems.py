"""Linear systems with known solutions, for the priors that solve them exactly."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from numpy import cos, exp, pi, sin, sqrt
from scipy.special import erfc, j0, y0

from credax import gp

t, x, y, z = gp.coordinates("t x y z")
u, v, p = gp.unknowns("u v p")
E, B = gp.unknowns("Ex Ey Ez"), gp.unknowns("Bx By Bz")


def curl(field):
    a, b, c = field
    return [c.d(y) - b.d(z), a.d(z) - c.d(x), b.d(x) - a.d(y)]


def divergence(field):
    return sum(part.d(axis) for part, axis in zip(field, (x, y, z), strict=False))


def laplace(field):
    return gp.laplace(field, x, y)


HEAT = u.d(t) - u.d(x, 2)
WAVE = u.d(t, 2) - laplace(u)
MAXWELL = [
    divergence(E),
    divergence(B),
    *(b.d(t) + turn for b, turn in zip(B, curl(E), strict=True)),
    *(e.d(t) - turn for e, turn in zip(E, curl(B), strict=True)),
]


def heat(t, x):
    """From (x − 3)(x − 1)(x + 2) exp(−x² / 5): Härkönen's example."""
    cubic = 64 * t**3 + 125 * (x - 3) * (x - 1) * (x + 2)
    cubic = cubic - 50 * t * (x - 2) * (4 * x + 13) + 40 * t**2 * (5 * x + 16)
    return sqrt(5) * cubic * exp(-(x**2) / (5 + 4 * t)) / (5 + 4 * t) ** 3.5


def membrane(t, x, y, speed=0.0):
    """From sin(4πx) y (1 − y) with fixed edges, struck with `speed` sin(πx) sin(2πy)."""
    modes = sum(
        8 / (n * pi) ** 3 * sin(n * pi * y) * cos(pi * sqrt(16 + n**2) * t)
        for n in range(1, 200, 2)
    )
    struck = sin(pi * x) * sin(2 * pi * y) * sin(pi * sqrt(5) * t) / (pi * sqrt(5))
    return sin(4 * pi * x) * modes + speed * struck


def light(t, x, y, z):
    """Härkönen's five plane waves: the components of E and then of B."""
    fields = [(-2, 0, 1), (1, 1, 0), (1, -1, -1), (3, 2, 1), (-7, 2, 3)]
    vectors = [(1, 0, 2), (0, 0, 1), (0, -1, 1), (-1, 1, 1), (0, 3, -2)]
    total = 0
    for field, k in zip(fields, vectors, strict=True):
        size = np.linalg.norm(k)
        phase = k[0] * x + k[1] * y + k[2] * z - size * t
        total += np.multiply.outer([*field, *np.cross(k, field) / size], cos(phase))
    return total


def relative_residual(process, equations, points):
    """The most that the mean or a sample leaves of an equation, over its largest term."""
    residuals = []
    for equation in equations if isinstance(equations, list) else [equations]:
        # Each term is asked for alone, so that nothing cancels before it is evaluated.
        terms = [term.at(points) for term in equation.parts]
        means = np.array([process.mean(term) for term in terms])
        samples = np.array(process.sample(jax.random.key(0), terms, 3))
        residuals += [abs(x.sum(0)).max() / abs(x).max() for x in (means, samples)]
    return max(residuals)


def scattered(box, count, seed=0):
    generator = np.random.default_rng(seed)
    return {name: generator.uniform(*ends, count) for name, ends in box.items()}


def on_sides(box, count, sides, seed=0):
    """Points spread over `sides`, each a coordinate's name and 0 or 1 for its end."""
    points = scattered(box, count, seed)
    for i, (name, end) in enumerate(sides):
        points[name][i :: len(sides)] = box[name][end]
    return points


class Case(NamedTuple):
    """`truth` gives each of `unknowns`. The first `seen` are measured, on `sides` if any."""

    equations: object
    unknowns: list
    truth: Callable
    box: dict
    count: int
    sides: tuple = ()
    seen: int | None = None

    def data(self, noise=0.0, seed=0):
        if self.sides:
            points = on_sides(self.box, self.count, self.sides, seed)
        else:
            points = scattered(self.box, self.count, seed)
        values = np.reshape(self.truth(**points), (-1, self.count))[: self.seen]
        errors = np.random.default_rng(seed + 1).normal(size=values.shape)
        values = values + noise * values.std() * errors
        pairs = zip(self.unknowns, values, strict=False)
        return [gp.Data(field.at(points), row) for field, row in pairs]


def _packet(t, x):
    k = np.linspace(0.05, 12, 240)[:, None]
    return np.mean(exp(-((k - 3) ** 2) / 4) * cos(k * x - sqrt(k**2 + 4) * t), 0)


def _damped(t, x):
    rate = sqrt(pi**2 - 0.25)
    creep = exp((sqrt(0.25 - 0.09) - 0.5) * t) * cos(0.3 * x)
    return exp(-t / 2) * sin(pi * x) * sin(rate * t + 1) + creep


def _stokeslet(x, y):
    x, y = x + 0.6, y - 0.3
    r2 = x**2 + y**2
    return x * x / r2 - np.log(r2) / 2, x * y / r2, 2 * x / r2


def _point_force(x, y):
    """Kelvin's solution in plane strain, for Poisson's ratio 1/4."""
    x, y = x - 1.5, y - 1.2
    r2 = x**2 + y**2
    return x * x / r2 - np.log(r2), x * y / r2


def _vortices(x, y):
    bump = exp(-8 * ((x - 0.4) ** 2 + (y - 0.6) ** 2))
    return sin(3 * y) - 4 * (y - 0.6) * bump, x + 4 * (x - 0.4) * bump


def _analytic(x, y):
    value = 1 / (x + 1j * y - 1.4 - 0.2j) + exp(2 * (x + 1j * y))
    return value.real, value.imag


def _ripple(t, x, y):
    k, r = np.linspace(0.05, 20, 200)[:, None], np.hypot(x - 0.3, y - 0.6)
    return np.mean(k * exp(-(k**2) / 30) * j0(k * r) * cos(k * t), 0)


SQUARE = {"x": (0, 1), "y": (0, 1)}
STRIP = {"t": (0, 2), "x": (-3, 3)}
AROUND = (("x", 0), ("x", 1), ("y", 0), ("y", 1))
START_AND_ENDS = (("t", 0), ("x", 0), ("x", 1))
CASES = {
    "Klein-Gordon": Case(u.d(t, 2) - u.d(x, 2) + 4 * u, [u], _packet, STRIP, 80),
    "advection-diffusion": Case(
        u.d(t) + 1.5 * u.d(x) - 0.1 * u.d(x, 2),
        [u],
        lambda t, x: (
            exp(-((x + 1.5 - 1.5 * t) ** 2) / (0.4 * t + 0.3)) / sqrt(t + 0.75)
        ),
        STRIP,
        60,
    ),
    "damped wave": Case(u.d(t, 2) + u.d(t) - u.d(x, 2), [u], _damped, STRIP, 60),
    "heat through a wall": Case(
        HEAT,
        [u],
        lambda t, x: 285 + 8 * exp(-sqrt(pi) * x) * cos(2 * pi * t - sqrt(pi) * x),
        {"t": (0, 5), "x": (0, 2)},
        120,
        START_AND_ENDS,
    ),
    "heat from a sharp front": Case(
        HEAT,
        [u],
        lambda t, x: erfc(x / sqrt(4 * t + 0.004)),
        STRIP,
        150,
        START_AND_ENDS,
    ),
    "Laplace": Case(
        laplace(u),
        [u],
        lambda x, y: np.log(np.hypot(x - 1.1, y - 0.4)),
        SQUARE,
        80,
        AROUND,
    ),
    "Helmholtz": Case(
        laplace(u) + 400 * u,
        [u],
        lambda x, y: y0(20 * np.hypot(x + 0.4, y - 0.2)),
        SQUARE,
        100,
        AROUND,
    ),
    "biharmonic": Case(
        laplace(laplace(u)),
        [u],
        lambda x, y: (r2 := (x + 0.3) ** 2 + (y - 0.7) ** 2) * np.log(r2),
        SQUARE,
        60,
    ),
    "Stokes": Case(
        [laplace(u) - p.d(x), laplace(v) - p.d(y), divergence([u, v])],
        [u, v, p],
        _stokeslet,
        SQUARE,
        48,
        AROUND,
        2,
    ),
    "divergence-free flow": Case(divergence([u, v]), [u, v], _vortices, SQUARE, 40),
    "elasticity": Case(
        [laplace(w) + 2 * divergence([u, v]).d(a) for w, a in [(u, x), (v, y)]],
        [u, v],
        _point_force,
        SQUARE,
        48,
        AROUND,
    ),
    "Cauchy-Riemann": Case(
        [u.d(x) - v.d(y), u.d(y) + v.d(x)], [u, v], _analytic, SQUARE, 20
    ),
    "a ripple": Case(WAVE, [u], _ripple, {"t": (0, 0.5), **SQUARE}, 200),
    "an oscillator": Case(
        u.d(t, 2) + 0.2 * u.d(t) + 9.01 * u,
        [u],
        lambda t: exp(-t / 10) * cos(3 * t + 1),
        {"t": (0, 20)},
        12,
    ),
}


def _quenched(start, size, power):
    """Heat between walls at zero, from a start with odd sine terms size / (nπ)^power."""

    def truth(t, x):
        return np.sum(size / ODD**power * sin(ODD * x) * exp(-(ODD**2) * t), 0)

    walls = gp.Equation(u.at(gp.grid(t=0.2 * INNER, x=[0, 1])), 0)
    case = Case(HEAT, [u], truth, {"t": (0, 0.2), "x": (0, 1)}, 0)
    return case, [gp.Data(u.at(t=0, x=INNER), start), walls]


def _lid(x, y):
    rise = (exp(ODD * (y - 1)) - exp(-ODD * (y + 1))) / (1 - exp(-2 * ODD))
    return np.sum(4 / ODD * sin(ODD * x) * rise, 0)


ODD, INNER = pi * np.arange(1, 2000, 2)[:, None], np.linspace(0, 1, 32)[1:-1]
CORNERS = {
    "heat from a constant": _quenched(np.ones(len(INNER)), 4, 1),
    "heat from a parabola": _quenched(INNER * (1 - INNER), 8, 3),
    "Laplace with a hot lid": (
        Case(laplace(u), [u], _lid, SQUARE, 0),
        [
            gp.Equation(u.at(x=INNER, y=1), 1),
            gp.Equation(u.at(x=INNER, y=0), 0),
            gp.Equation(u.at(gp.grid(x=[0, 1], y=INNER)), 0),
        ],
    ),
}
