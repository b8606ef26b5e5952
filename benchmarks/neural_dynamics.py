"""Dynamics to learn: the cubic oscillator and KdV of Raissi and co-authors."""

import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import credax as cx
from credax import neural
from neural_problems import relative_error


def by_network(t, y, net):
    return net(y)


def cubic(t, y):
    return np.array([[-0.1, 2], [-2, -0.1]]) @ y**3


def oscillator(targets, case):
    """The noise is a share of each component's std. The score is for the first component."""
    (noise, bound), ts, start = case, np.arange(2500) / 100, np.array([2.0, 0.0])
    truth = solve_ivp(cubic, (0, 25), start, "DOP853", ts, rtol=1e-11, atol=1e-13).y.T
    std = noise * truth.std(axis=0)
    data = cx.Observations(ts, np.random.default_rng(0).normal(truth, std), std)
    # Either way the learned equation is solved from the true start.
    for y0, most in [(start, bound), (None, None)]:
        learned = neural.learn(
            by_network, y0, data, neural.Network(2, 2), progress=False
        )
        path = cx.solve(by_network, start, ts, learned.args, rtol=1e-9).mean
        name = (
            f"Cubic oscillator, {noise:.0%} noise{', start not given' * (y0 is None)}"
        )
        targets.add(
            f"{name}: error", relative_error(path[:, 0], truth[:, 0]), at_most=most
        )


def kdv(targets, _):
    """As many clean values as were published, but on a grid: 78 times of 128 nodes."""

    def truth(start, ts):
        fine = cx.Grid(x=(-20, 20), points=512, periodic=True)
        pde = cx.PDE(lambda t, u, grid, _: -grid.dx(u**2) / 2 - grid.dx(u, 3), fine)
        return np.array(cx.solve(pde, start, ts, rtol=1e-8).mean)[:, ::4]

    def rhs(t, u, grid, net):
        return net(u, grid.dx(u), grid.dx(u, 2), grid.dx(u, 3))

    def seen(x):
        return -jnp.sin(jnp.pi * x / 20)

    starts = {
        "whole domain": (seen, 3e-2),
        "new start": (lambda x: jnp.cos(jnp.pi * x / 20), 1.7e-2),
        # The published new start is the old one moved along, which this is not.
        "start of another shape": (lambda x: 0.8 * seen(x) + 0.2 * seen(2 * x), None),
    }
    pde = cx.PDE(
        rhs, cx.Grid(x=(-20, 20), points=128, periodic=True), spatial_error=False
    )
    early, ts = np.linspace(0, 26.8, 78), np.linspace(0, 40, 201)
    data, net = (
        cx.Observations(early, truth(seen, early), 0),
        neural.Network(4, width=12),
    )
    learned = neural.learn(pde, seen, data, net, steps=100, progress=False)
    for name, (start, bound) in starts.items():
        error = relative_error(
            cx.solve(pde, start, ts, learned.args).mean, truth(start, ts)
        )
        targets.add(f"Learned KdV, {name}: error", error, at_most=bound)
