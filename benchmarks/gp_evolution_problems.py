"""The five equations of Raissi and Karniadakis's hidden physics models, solved by cx.solve.

Their Navier-Stokes data are a cylinder's wake. Here the flow is periodic, and decays.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import credax as cx
from credax import gp

t, x, y = gp.coordinates("t x y")
u, v, psi, p = gp.unknowns("u v psi p")
# The same guess for all, which is none of the true values.
a, b, c = (gp.Parameter(name, 0.3) for name in "abc")


class Snapshots(NamedTuple):
    equations: list
    truth: dict
    points: dict
    fields: list  # of what is measured, and its values at the two times
    counts: tuple
    dt: float

    def draw(self, seed, noise):
        """Two snapshots at random nodes. The noise is a share of each field's std."""
        rng, both = np.random.default_rng(seed), []
        for time, count in enumerate(self.counts):
            some = rng.choice(self.points["x"].size, count, replace=False)
            where = {name: z[some] for name, z in self.points.items()}
            both.append(
                [
                    gp.Data(what.at(where), rng.normal(z[time, some], noise * z.std()))
                    for what, z in self.fields
                ]
            )
        return both


def simulate(rhs, start, times, **axes):
    grid = cx.Grid(**axes, periodic=True)
    pde = cx.PDE(rhs, grid, spatial_error=False)
    sol = cx.solve(pde, start, np.array([0, *times]), rtol=1e-7)
    return grid, sol.mean


def on_line(equation, truth, counts, times, rhs, start, **axes):
    grid, mean = simulate(rhs, start, times, **axes)
    fields, dt = [(u, np.array(mean[1:]))], times[1] - times[0]
    return Snapshots([equation], truth, {"x": np.array(grid.x)}, fields, counts, dt)


def burgers():
    return on_line(
        u.d(t) + a * u * u.d(x) - b * u.d(x, 2),
        {"a": 1, "b": 0.1},
        (71, 69),
        (8.1, 8.2),
        lambda t, u, grid, _: 0.1 * grid.dx(u, 2) - grid.dx(u**2) / 2,
        lambda x: jnp.exp(-((x + 2) ** 2)),
        x=(-8, 8),
        points=256,
    )


def kdv():
    def soliton(x, speed):
        return speed / 2 / jnp.cosh(speed**0.5 * x / 2) ** 2

    return on_line(
        u.d(t) + a * u * u.d(x) + b * u.d(x, 3),
        {"a": 6, "b": 1},
        (111, 109),
        (16.2, 16.3),
        lambda t, u, grid, _: -3 * grid.dx(u**2) - grid.dx(u, 3),
        lambda x: sum(
            soliton(x + 20 - n, 1) + soliton(x - 5 + n, 0.5) for n in (0, 60)
        ),
        x=(-30, 30),
        points=512,
    )


def kuramoto_sivashinsky():
    return on_line(
        u.d(t) + a * u * u.d(x) + b * u.d(x, 2) + c * u.d(x, 4),
        {"a": 1, "b": 1, "c": 1},
        (301, 299),
        (81.2, 81.6),
        lambda t, u, grid, _: -grid.dx(u**2) / 2 - grid.dx(u, 2) - grid.dx(u, 4),
        lambda x: jnp.cos(x / 16) * (1 + jnp.sin(x / 16)),
        x=(0, 32 * np.pi),
        points=1024,
    )


def schrodinger():
    def rhs(t, h, grid, _):
        real, imaginary = (grid.dx(z, 2) / 2 + (h[0] ** 2 + h[1] ** 2) * z for z in h)
        return -imaginary, real

    times = np.array([407, 408]) * np.pi / 500
    grid, mean = simulate(
        rhs, lambda x: (2 / jnp.cosh(x), 0 * x), times, x=(-5, 5), points=512
    )
    real, imaginary = (a * z.d(x, 2) + b * (u**2 + v**2) * z for z in (u, v))
    return Snapshots(
        [u.d(t) + imaginary, v.d(t) - real],
        {"a": 0.5, "b": 1},
        {"x": np.array(grid.x)},
        [(u, np.array(mean[0][1:])), (v, np.array(mean[1][1:]))],
        (49, 51),
        np.pi / 500,
    )


def navier_stokes():
    def rhs(t, w, grid, _):
        stream = -grid.inverse_laplace(w)
        transport = grid.dx(stream) * grid.dy(w) - grid.dy(stream) * grid.dx(w)
        return transport + 0.01 * grid.laplace(w)

    def start(x, y):
        return (
            jnp.sin(x) * jnp.cos(y)
            + jnp.cos(2 * x + y)
            + jnp.sin(x - 2 * y + 1)
            + jnp.cos(y)
        )

    side = (0, 2 * np.pi)
    grid, mean = simulate(rhs, start, (0.5, 0.52), x=side, y=side, points=48)
    streams = [-grid.inverse_laplace(w) for w in mean[1:]]
    east, north = psi.d(y), -psi.d(x)
    return Snapshots(
        [
            z.d(t)
            + a * (east * z.d(x) + north * z.d(y))
            + p.d(axis)
            - b * gp.laplace(z, x, y)
            for z, axis in [(east, x), (north, y)]
        ],
        {"a": 1, "b": 0.01},
        dict(
            zip("xy", map(np.ravel, np.broadcast_arrays(grid.x, grid.y)), strict=True)
        ),
        [
            (east, np.array([grid.dy(z).ravel() for z in streams])),
            (north, np.array([-grid.dx(z).ravel() for z in streams])),
        ],
        (251, 249),
        0.02,
    )
