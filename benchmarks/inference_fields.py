"""Rates of two stiff PDEs from sparse sensors, against Diffrax on the same grid.

The Brusselator's diffusivity and start are those of Hairer and Wanner's two-dimensional
problem, here with no source. Diffrax's set-ups won a search over explicit solvers, with
fixed and adaptive steps. It is told the longest stable step; credax gets a plain call.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import credax as cx
from harness import seconds
from inference_peers import diffrax_path
from inference_problems import (
    gaussian_log_likelihood,
    gradient_error,
    in_forward_mode,
    laplace,
    speed_up,
    with_noise,
)
from work_precision import time_to

TIGHT = {"solver": diffrax.Tsit5(), "rtol": 1e-11, "atol": 1e-11}
# Each solver, with the largest product of step and decay rate at which it is stable.
SOLVERS = [
    (diffrax.Heun(), 2.0),
    (diffrax.Bosh3(), 2.5),
    (diffrax.Tsit5(), 3.5),
]
AWAY = 1.05  # gradients are compared at this multiple of the truth, where they are not zero


@dataclass(frozen=True)
class Field:
    name: str
    pde: cx.PDE
    u0: np.ndarray
    ts: np.ndarray
    truth: np.ndarray
    observe: Callable
    noise_std: float
    rate: Callable  # the same discretisation, for Diffrax
    fastest_decay: float  # at the truth
    to_state: Callable = lambda u: u
    to_nodes: Callable = lambda y: y

    def predicted(self, args, solver, **options):
        warnings.filterwarnings("ignore", "Complex (dtype )?support")
        path = diffrax_path(
            self.rate,
            self.to_state(self.u0),
            self.ts,
            args,
            solver,
            t0=0.0,
            max_steps=100_000,
            **options,
        )
        return jax.vmap(lambda t, y: self.observe(t, self.to_nodes(y), args))(
            self.ts, path
        )


def burgers():
    grid = cx.Grid(x=(0, 1), points=256, periodic=True)
    sensors = np.random.default_rng(0).uniform(0, 1, 8)
    k = 2 * np.pi * np.arange(129)

    def rhs(t, u, grid, args):
        return args[0] * grid.laplace(u) - grid.dx(u**2 / 2)

    def rate(t, modes, args):
        flux = jnp.fft.rfft(jnp.fft.irfft(modes) ** 2 / 2)
        return -args[0] * k**2 * modes - 1j * np.where(k < k[-1], k, 0) * flux

    return Field(
        "Burgers",
        cx.PDE(rhs, grid),
        u0=0.5 + np.sin(2 * np.pi * grid.positions()),
        ts=np.linspace(0.1, 1, 10),
        truth=np.array([0.005]),
        observe=lambda t, u, args: grid.interpolate(u, sensors),
        noise_std=0.01,
        rate=rate,
        fastest_decay=0.005 * k[-1] ** 2,
        to_state=np.fft.rfft,
        to_nodes=jnp.fft.irfft,
    )


def brusselator():
    grid = cx.Grid(x=(0, 1), y=(0, 1), points=64, periodic=True, order=2)
    sensors = np.random.default_rng(0).uniform(0, 1, (2, 12))
    x, y = np.asarray(grid.x), np.asarray(grid.y)

    def rates(laplace, state, args):
        (u, v), (a, b) = state, args
        exchange = u * u * v - b * u
        return jnp.stack(
            [0.1 * laplace(u) + a - u + exchange, 0.1 * laplace(v) - exchange]
        )

    def five_points(u):
        neighbours = sum(jnp.roll(u, by, axis) for by in (1, -1) for axis in (0, 1))
        return 64**2 * (neighbours - 4 * u)

    return Field(
        "Brusselator",
        cx.PDE(lambda t, state, grid, args: rates(grid.laplace, state, args), grid),
        u0=np.stack([22 * y * (1 - y) ** 1.5, 27 * x * (1 - x) ** 1.5]),
        ts=np.linspace(0.2, 2, 10),
        truth=np.array([1.0, 3.4]),
        observe=lambda t, state, args: grid.interpolate(state[0], *sensors),
        noise_std=0.05,
        rate=lambda t, state, args: rates(five_points, state, args),
        fastest_decay=0.1 * 8 * 64**2,
    )


def through_diffrax(field, values, **options):
    def log_likelihood(args):
        predicted = field.predicted(args, **options)
        return gaussian_log_likelihood(predicted, values, field.noise_std)

    return jax.jit(in_forward_mode(log_likelihood))


def diffrax_seconds(field, values, error, measure):
    """Diffrax's least time to a gradient with this error.

    Each solver starts at its longest stable step, which is halved until it is accurate
    enough, or slower than one that was.
    """
    best = np.inf
    for solver, reach in reversed(SOLVERS):
        rows, dt = [], 0.98 * reach / (AWAY * field.fastest_decay)
        while not rows or (
            rows[-1][0] > error and rows[-1][1] < best / 2 and len(rows) < 4
        ):
            call = through_diffrax(field, values, solver=solver, dt=dt)
            rows.append(measure(f"{type(solver).__name__}, dt = {dt:.1e}", call))
            dt /= 2
        best = min(best, time_to(error, np.array(rows)))
    return best


def fields(targets, build):
    field = build()
    values = with_noise(field.predicted(field.truth, **TIGHT), field.noise_std)
    point = AWAY * field.truth
    exact = np.array([through_diffrax(field, values, **TIGHT)(point)[1]])

    def measure(name, call):
        error = gradient_error(call, [point], exact)
        best = seconds(lambda: call(point), budget=0.5)
        print(f"  {field.name}, {name:22} {1e3 * best:8.1f} ms  error {error:.1e}")
        return error, best

    data = cx.Observations(field.ts, values, field.noise_std, field.observe)
    ours = jax.jit(
        jax.value_and_grad(
            lambda args: cx.log_likelihood(field.pde, field.u0, data, args, t0=0.0)
        )
    )
    error, used = measure("credax", ours)
    mode, std = laplace(ours, point, nudge=1e-3)
    print(f"  {field.name}: {mode} +- {std}, and the truth is {field.truth}")
    distance = np.max(np.abs(mode - field.truth) / std)
    targets.add(f"Truth's distance in sds, {field.name}", distance, at_most=3)
    # The reference cannot tell smaller errors apart.
    peer = diffrax_seconds(field, values, max(error, 1e-8), measure)
    targets.add(
        f"Gradient's speed-up over Diffrax, {field.name}",
        speed_up(peer, used),
        at_least=5,
    )
