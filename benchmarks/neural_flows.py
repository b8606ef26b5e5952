"""The wake of a cylinder at Re = Pe = 100, with dye, and what networks infer from it.

These data differ from the papers', which are not public. The flow is solved by cx.solve in a
periodic channel, eight diameters wide. The cylinder is a penalty on the velocity, and a sponge
before it restores the inflow and lets in pulses of dye, which the cylinder absorbs.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.ndimage import map_coordinates

import credax as cx
from credax import gp
from neural_problems import Problem, t, u, v, x, y

VISCOSITY, PERMEABILITY, SETTLING = 0.01, 0.03, 40.0
TIMES, DYE_SPAN = np.linspace(0, 6, 61), 3.0
GRID = cx.Grid(x=(-5, 15), y=(-4, 4), points=(320, 128), periodic=True)
p, psi, dye = gp.unknowns("p psi dye")


class Wake(NamedTuple):
    fields: dict  # by name, (time, x, y)
    drag: np.ndarray

    def at(self, name, points):
        """By quintic splines, at times that were saved."""
        when, *where = np.broadcast_arrays(*(points[n] for n in "txy"))
        places = (np.array(where).T - [-5, -4]).T / GRID.spacing[0]
        found = np.zeros(when.shape)
        for time in np.unique(when):
            field = self.fields[name][np.argmin(abs(TIMES - time))]
            found[when == time] = map_coordinates(
                field, places[:, when == time], order=5, mode="grid-wrap"
            )
        return found


def _velocity(vorticity, grid):
    stream = -grid.inverse_laplace(vorticity)
    return 1 + grid.dy(stream), -grid.dx(stream)


def _body(grid):
    return (1 - jnp.tanh((jnp.hypot(grid.x, grid.y) - 0.5) / 0.05)) / 2


def _rates(t, state, grid, _):
    vorticity, dye = state
    u, v = _velocity(vorticity, grid)
    brake = _body(grid) / PERMEABILITY
    sponge = 6 * jnp.exp(-((((grid.x - 4) % 20 - 10) / 1.2) ** 2))
    push_x = v * vorticity - brake * u - sponge * (u - 1)
    push_y = -u * vorticity - (brake + sponge) * v
    inflow = (
        2
        + jnp.sin(np.pi * grid.y / 2 + 1.3 * t)
        + jnp.cos(np.pi * grid.y / 4 - 0.8 * t)
    )
    carried = u * grid.dx(dye) + v * grid.dy(dye)
    return (
        grid.dx(push_y) - grid.dy(push_x) + VISCOSITY * grid.laplace(vorticity),
        sponge * (inflow - dye) - brake * dye - carried + VISCOSITY * grid.laplace(dye),
    )


@functools.cache
def wake() -> Wake:
    def start(x, y):
        return 3 * jnp.exp(-4 * ((x - 1.5) ** 2 + y**2)) * (1.5 - x), 0 * x

    pde = cx.PDE(_rates, GRID, spatial_error=False)
    times = np.array([-SETTLING, *TIMES])
    sol = cx.solve(pde, start, times, dt=0.0125, method=cx.Exponential())
    vorticity, dye = (z[1:] for z in sol.mean)
    u, v = _velocity(vorticity, GRID)
    drag = GRID.integrate(_body(GRID) * u) / PERMEABILITY
    fields = {"u": u, "v": v, "dye": dye, "vorticity": vorticity}
    return Wake({name: np.array(z) for name, z in fields.items()}, np.array(drag))


def momentum(u, v, advection, viscosity):
    return [
        z.d(t)
        + advection * (u * z.d(x) + v * z.d(y))
        + p.d(axis)
        - viscosity * gp.laplace(z, x, y)
        for z, axis in [(u, x), (v, y)]
    ]


def scattered(box, count, seed):
    """At times that were saved."""
    rng = np.random.default_rng(seed)
    points = {name: rng.uniform(*ends, count) for name, ends in box.ranges.items()}
    return points | {"t": TIMES[abs(TIMES[:, None] - points["t"]).argmin(axis=0)]}


def velocities(points):
    return np.array([wake().at(name, points) for name in "uv"])


def coefficients(noise=0.01, seed=0):
    """5,000 velocities in the published window, over one period of shedding. No pressure."""
    box, rng = gp.Box(t=(0, 6), x=(1, 8), y=(-2, 2)), np.random.default_rng(seed)
    points, others = scattered(box, 5000, seed), scattered(box, 2000, seed + 1)
    flow = [psi.d(y), -psi.d(x)]
    laws = momentum(
        *flow, gp.Parameter("advection", 0.5), gp.Parameter("viscosity", 0.05, 0)
    )
    information = [gp.Equation(law, 0, box) for law in laws] + [
        gp.Data(z.at(points), rng.normal(values, noise * values.std()))
        for z, values in zip(flow, velocities(points), strict=True)
    ]
    numbers = {"advection": 1.0, "viscosity": VISCOSITY}
    return Problem([psi, p], information, flow, others, velocities(others), numbers)


def from_dye():
    """Around the body, less a disc in which the penalty acts. No velocity is given."""
    box = gp.Box(t=(0, DYE_SPAN), x=(-1.5, 2.5), y=(-1.5, 1.5))

    def in_fluid(points):
        is_out = np.hypot(points["x"], points["y"]) > 0.7
        return {name: z[is_out] for name, z in points.items()}

    seen, others = (in_fluid(scattered(box, n, n)) for n in (5000, 2000))
    carried = dye.d(t) + u * dye.d(x) + v * dye.d(y) - VISCOSITY * gp.laplace(dye, x, y)
    information = [
        gp.Equation(law, 0, in_fluid(box.inside(32)))
        for law in [carried, *momentum(u, v, 1, VISCOSITY), u.d(x) + v.d(y)]
    ]
    information.append(gp.Data(dye.at(seen), wake().at("dye", seen)))
    return Problem([dye, u, v, p], information, [u, v], others, velocities(others))


def drag(times, radius=1.0, count=64):
    """The momentum that enters a circle around the body, and that its fluid does not keep.

    The drag is its mean over the last axis.
    """
    outflow, storing = (a * x + b * y for a, b in [(u, v), (u.d(t), v.d(t))])
    stress = VISCOSITY * (2 * u.d(x) * x + (u.d(y) + v.d(x)) * y) - p * x
    angles = np.arange(count) * 2 * np.pi / count
    circle = {"x": radius * np.cos(angles), "y": radius * np.sin(angles)}
    around = stress - u * outflow - x * storing
    return 2 * np.pi * around.at(t=times[:, None], **circle)
