"""The filter, Gaussian processes and networks on the same problems, each with its defaults.

A solver returns a mean and a std. Its time includes compiling, as a user's first call does.
"""

import time

import jax.numpy as jnp
import numpy as np

import credax as cx
from credax import gp, neural
from epgp_problems import MAXWELL, WAVE, B, E, light, membrane, scattered
from harness import honesty
from neural_problems import burgers, relative_error, t, u, x

ZERO = cx.Dirichlet(0.0)


def asked(process, *functionals):
    return (
        np.array(list(map(ask, functionals))) for ask in (process.mean, process.std)
    )


def general(unknowns, information, *functionals):
    """The two solvers that are told and asked alike."""
    return {
        "GP": lambda: asked(gp.GP(unknowns).condition(information), *functionals),
        "PINN": lambda: asked(
            neural.PINN(unknowns).condition(information, progress=False), *functionals
        ),
    }


def viscous_front():
    """Burgers with a viscosity of 0.05, forward."""
    problem = burgers(0.05, nodes=129)

    def by_filter():
        grid = cx.Grid(x=(-1, 1), points=129)
        pde = cx.PDE(
            lambda t, u, grid, _: grid.dx(0.05 * grid.dx(u) - u**2 / 2), grid, ZERO
        )
        sol = cx.solve(pde, lambda x: -jnp.sin(jnp.pi * x), problem.points["t"].ravel())
        return sol.mean[None], sol.std[None]

    others = general(u, problem.information, u.at(problem.points))
    return {"filter": by_filter} | others, problem.truth


def diffusivity():
    """Heat's, from 5 sensors at 8 times with noise of 0.01."""
    ts, xs = np.linspace(0.125, 1, 8), np.linspace(0.1, 0.9, 5)
    clean = np.outer(np.exp(-0.1 * np.pi**2 * ts), np.sin(np.pi * xs))
    values = np.random.default_rng(0).normal(clean, 0.01)
    box, k = gp.Box(t=(0, 1), x=(0, 1)), gp.Parameter("k", 0.3, low=0)
    information = [
        gp.Equation(u.d(t), k * u.d(x, 2), box),
        gp.Equation(u, gp.apply(jnp.sin, np.pi * x), box.at(t=0)),
        gp.boundary(u, box, ZERO),
        gp.Data(u.at(gp.grid(t=ts, x=xs)), values, 0.01),
    ]

    def by_filter():
        grid = cx.Grid(x=(0, 1), points=41)
        pde = cx.PDE(lambda t, u, grid, args: args["k"] * grid.laplace(u), grid, ZERO)
        data = cx.Observations(
            ts, values, 0.01, lambda t, u, _: grid.interpolate(u, xs)
        )
        return cx.fit(
            pde, lambda x: jnp.sin(jnp.pi * x), data, {"k": 0.3}, t0=0, bounds=(0, None)
        )

    fits = {
        "filter": by_filter,
        "GP": lambda: gp.GP(u).condition(information).fit,
        "PINN": lambda: neural.PINN(u).condition(information, progress=False).fit,
    }

    def numbers(fit):
        return lambda: (
            np.array([x["k"]]) for found in [fit()] for x in (found.args, found.std)
        )

    return {name: numbers(fit) for name, fit in fits.items()}, np.array([0.1])


def wave():
    """A membrane from its first three frames, predicted to t = 1."""
    nodes, box = np.linspace(0, 1, 21), gp.Box(t=(0, 1), x=(0, 1), y=(0, 1))
    frames, later = (gp.grid(t=ts, x=nodes, y=nodes) for ts in (nodes[:3], nodes[3:]))
    data = gp.Data(u.at(frames), membrane(**frames))

    def by_filter():
        grid = cx.Grid(x=(0, 1), y=(0, 1), points=21, order=6)
        pde = cx.PDE(
            cx.SecondOrder(lambda t, u, v, grid, _: grid.laplace(u)), grid, ZERO
        )
        start = tuple(cx.Gaussian(np.zeros(grid.shape), std) for std in (0.2, 2.0))
        seen = cx.Observations(
            nodes[:3], data.values, 1e-4, lambda t, state, _: state[0]
        )
        forecast = cx.assimilate(pde, start, seen).forecast(nodes[3:])
        return forecast.mean[0][None], forecast.std[0][None]

    def by_exact_prior():
        walls = [
            gp.Equation(u.at(gp.grid(t=nodes, x=xs, y=ys)), 0)
            for xs, ys in [([0, 1], nodes), (nodes, [0, 1])]
        ]
        return asked(gp.solve_exact(WAVE, [data, walls], progress=False), u.at(later))

    information = [gp.Equation(WAVE, 0, box), gp.boundary(u, box, ZERO), data]
    network = general(u, information, u.at(later))["PINN"]
    solvers = {"filter": by_filter, "exact GP": by_exact_prior, "PINN": network}
    return solvers, membrane(**later)[None]


def maxwell():
    """Five plane waves from both fields at 100 points. A filter has no grid to run on."""
    ranges = {"t": (0, 2)} | dict.fromkeys("xyz", (-1, 1))
    seen, others, fields = scattered(ranges, 100), scattered(ranges, 1000, 1), [*E, *B]
    data = list(map(gp.Data, (field.at(seen) for field in fields), light(**seen)))
    wanted = [field.at(others) for field in fields]
    laws = [gp.Equation(law, 0, gp.Box(**ranges)) for law in MAXWELL]
    return {
        "exact GP": lambda: asked(
            gp.solve_exact(MAXWELL, data, sparse=True, progress=False), *wanted
        ),
        "PINN": lambda: asked(
            neural.PINN(fields, depth=3).condition(
                laws, data, steps=100, progress=False
            ),
            *wanted,
        ),
    }, light(**others)


PROBLEMS = [viscous_front, diffusivity, wave, maxwell]


def side_by_side(targets, problem):
    solvers, truth = problem()
    for solver, solve in solvers.items():
        name, start = f"{problem.__name__}, {solver}", time.perf_counter()
        mean, std = map(np.asarray, solve())
        targets.add(f"{name}: seconds", time.perf_counter() - start)
        targets.add(f"{name}: error", relative_error(mean, truth))
        z, coverage = honesty(mean, std, truth, 1e-13)
        targets.add(f"{name}: rms z", z)
        targets.add(f"{name}: share in the 95% band", coverage)
