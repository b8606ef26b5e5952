"""Forward and inverse problems for physics-informed networks, with their truths.

Burgers, Schrödinger, the vibrating body and the mixing density follow Raissi and co-authors.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.special import erfinv, roots_hermite

import credax as cx
from credax import gp

t, x, y = gp.coordinates("t x y")
u, v = gp.unknowns("u v")


class Problem(NamedTuple):
    """`truth` holds each of `asked` at `points`, and `numbers` the parameters' true values."""

    unknowns: list
    information: list
    asked: list
    points: dict
    truth: np.ndarray
    numbers: dict = {}  # noqa: RUF012


def relative_error(found, truth) -> float:
    return float(np.linalg.norm(found - truth) / np.linalg.norm(truth))


def burgers(viscosity=0.01 / np.pi, nodes=256):
    """The truth is Cole and Hopf's integral, by Gauss-Hermite quadrature."""
    box = gp.Box(t=(0, 1), x=(-1, 1))
    points = gp.grid(t=np.linspace(0, 0.99, 100), x=np.linspace(-1, 1, nodes))
    roots, weights = roots_hermite(200)
    feet = (
        points["x"][..., None] - np.sqrt(4 * viscosity * points["t"])[..., None] * roots
    )
    odds = weights * np.exp(-np.cos(np.pi * feet) / (2 * np.pi * viscosity))
    truth = -np.sum(odds * np.sin(np.pi * feet), -1) / odds.sum(-1)
    information = [
        gp.Equation(u.d(t) + u * u.d(x), viscosity * u.d(x, 2), box),
        gp.Equation(u, -gp.apply(jnp.sin, np.pi * x), box.at(t=0)),
        gp.boundary(u, box, cx.Dirichlet(0.0)),
    ]
    return Problem([u], information, [u], points, truth[None])


def schrodinger():
    """The truth is the complex field u + iv, by cx.solve on 512 Fourier nodes."""
    box, grid = (
        gp.Box(t=(0, np.pi / 2), x=(-5, 5)),
        cx.Grid(x=(-5, 5), points=512, periodic=True),
    )
    times = np.linspace(0, np.pi / 2, 201)
    pde = cx.PDE(
        lambda t, h, grid, _: 0.5j * grid.dx(h, 2) + 1j * (h * h.conj()) * h,
        grid,
        spatial_error=False,
    )
    truth = cx.solve(pde, lambda x: (2 + 0j) / jnp.cosh(x), times, rtol=1e-8).mean
    real, imaginary = (z.d(x, 2) / 2 + (u**2 + v**2) * z for z in (u, v))
    information = [
        gp.Equation(u.d(t), -imaginary, box),
        gp.Equation(v.d(t), real, box),
        gp.Equation(u, 2 / gp.apply(jnp.cosh, x), box.at(t=0)),
        gp.Equation(v, 0, box.at(t=0)),
        [gp.boundary(z, box, "periodic") for z in (u, v)],
    ]
    points = gp.grid(t=times, x=np.array(grid.x)[::2])
    return Problem(
        [u, v],
        information,
        [u, v],
        points,
        np.array([truth.real, truth.imag])[..., ::2],
    )


def vibration(noise=0.0):
    """A body of mass 2 that a lift with three harmonics drives, and that has not settled."""
    damping, stiffness = 0.084, 2.2020
    height, lift = gp.unknowns("height lift")
    rates = np.array([1.04, 3.12, 5.2, np.sqrt(stiffness / 2 - (damping / 4) ** 2)])
    exponents = 1j * rates - [0, 0, 0, damping / 4]
    amplitudes = np.array([0.5, 0.01 * np.exp(0.7j), 4e-4 * np.exp(2j), 0.05j])
    pushes = amplitudes * (2 * exponents**2 + damping * exponents + stiffness)
    times = np.linspace(0, 13.95, 111)
    heights, lifts = (
        (np.exp(np.outer(times, exponents)) @ z).real for z in (amplitudes, pushes)
    )
    b, k, rng = gp.Parameter("b", 1.0), gp.Parameter("k", 1.0), np.random.default_rng(0)
    information = [
        gp.Equation(
            2 * height.d(t, 2) + b * height.d(t) + k * height,
            lift,
            gp.Box(t=times[[0, -1]]),
        ),
        gp.Data(height.at(t=times), rng.normal(heights, noise * heights.std())),
        gp.Data(lift.at(t=times), rng.normal(lifts, noise * lifts.std())),
    ]
    numbers = {"b": damping, "k": stiffness}
    return Problem(
        [height, lift], information, [height], {"t": times}, heights[None], numbers
    )


def mixing():
    """The conditional diffusion that moves a scalar's density, which alone is seen."""
    density, diffusion = gp.unknowns("density diffusion")
    box = gp.Box(t=(0.1, 1), x=(-0.95, 0.95))
    points = box.grid((100, 200))
    s, growth = erfinv(points["x"]), np.expm1(2 * points["t"])
    values = growth**0.5 / 2 * np.exp((1 - growth) * s**2)
    truth = 2 / np.pi**0.5 * s * np.exp(-(s**2)) / np.expm1(-2 * points["t"])
    information = [
        gp.Equation(density.d(t) + (diffusion * density).d(x), 0, box),
        gp.Equation(diffusion, 0, box.at(x=0)),
        gp.Data(density.at(points), values),
    ]
    return Problem([density, diffusion], information, [diffusion], points, truth[None])
