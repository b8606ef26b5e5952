"""Forward-backward SDEs: paths of X, and how far a network misses the equation along them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from credax.neural.network import Network
from credax.neural.packing import Packing
from credax.tracing.program import Program
from credax.tracing.pytree import pytree


@pytree
class Parabolic:
    """u_t + drift · ∇u + tr(σσᵀ∇²u) / 2 = driver(t, x, u, ∇u), from `x0` over `span`."""

    driver: Program
    terminal: Program
    volatility: Program
    drift: Program
    x0: Array
    span: Array

    def u(self, net: Network, t: Array, x: Array) -> Array:
        """The terminal value is an input too, since the solution often follows it."""
        return net(jnp.concatenate([t[None], self.terminal(x)[None], x]))

    def kick(self, t: Array, x: Array, noise: Array) -> Array:
        sigma = self.volatility(t, x)
        return sigma @ noise if sigma.ndim == 2 else sigma * noise

    def noises(self, key: Array, count: int, steps: int) -> Array:
        """Brownian increments: (path, step, entry)."""
        shape = self.volatility.recipe.outputs.shape[1:] or self.x0.shape
        draws = jax.random.normal(key, (count, steps, *shape), jnp.float32)
        return draws * jnp.sqrt((self.span[1] - self.span[0]) / steps)


class Path(NamedTuple):
    """But for `end` and `dt`, there is a row for the start of each step."""

    ts: Array
    end: Array
    dt: Array
    xs: Array
    kicks: Array
    steering: Array  # added to the drift
    growth: Array  # the driver's slope in u


def walk(problem: Parabolic, net: Network, noises: Array) -> Path:
    """By Euler and Maruyama, steered by the driver's slope in ∇u to where errors come from."""
    dt = (problem.span[1] - problem.span[0]) / len(noises)
    ts = problem.span[0] + dt * jnp.arange(len(noises))

    def step(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, tuple]:
        t, kick = inputs[0], problem.kick(inputs[0], x, inputs[1])
        y, z = jax.value_and_grad(problem.u, 2)(net, t, x)
        slopes = jax.grad(problem.driver, (2, 3))(t, x, y, z)
        # A norm has no slope at zero, and any steering will do there.
        growth, by_z = (jnp.nan_to_num(slope) for slope in slopes)
        return x + (problem.drift(t, x) - by_z) * dt + kick, (x, kick, -by_z, growth)

    end, rows = jax.lax.scan(step, problem.x0, (ts, noises))
    return Path(ts, end, dt, *rows)


@jax.jit
def overshoots(problem: Parabolic, paths: Path) -> Array:
    """Whether Euler's steps reverse the drift and make it larger."""

    def gain(t: Array, x: Array) -> Array:
        drift = problem.drift(t, x)
        return jnp.sum(drift * (drift + problem.drift(t, x + paths.dt[0] * drift)))

    return jnp.nansum(jax.vmap(jax.vmap(gain))(paths.ts, paths.xs)) < 0


@jax.jit
def bends_unseen(problem: Parabolic, paths: Path) -> Array:
    """Whether, at the ends of several paths, the driver is curved where no noise goes."""

    def bends(t: Array, x: Array) -> Array:
        (y, z), sigma = (
            jax.value_and_grad(problem.terminal)(x),
            problem.volatility(t, x),
        )
        way = jnp.cos(jnp.arange(len(x))) * jnp.where(z.any(), abs(z).max(), 1)
        if sigma.ndim == 2:
            way -= sigma @ jnp.linalg.lstsq(sigma, way)[0]
        else:
            way *= sigma == 0
        values = jnp.stack([problem.driver(t, x, y, z + s * way) for s in (1, 0, -1)])
        return abs(jnp.diff(values, 2)[0]) > 1e-6 * abs(values).max()

    return jax.vmap(bends)(paths.ts[:4, -1], paths.xs[:4, -1]).all()


def misses(problem: Parabolic, net: Network, path: Path) -> Array:
    """For each step: u at its end, less u at its start carried by the backward equation."""
    y, z = jax.vmap(jax.value_and_grad(problem.u, 2), (None, 0, 0))(
        net, path.ts, path.xs
    )
    rates = jax.vmap(problem.driver)(path.ts, path.xs, y, z) + jnp.sum(
        path.steering * z, 1
    )
    later = jnp.append(y[1:], problem.terminal(path.end))
    return later - y - rates * path.dt - jnp.sum(z * path.kicks, axis=1)


@pytree
class Misses:
    """From each time to the end. Those of single steps would favour a flat solution."""

    problem: Parabolic
    packing: Packing
    paths: Path

    def __call__(self, point: Array) -> Array:
        net = self.packing(point)
        each = jax.vmap(misses, (None, None, 0))(self.problem, net, self.paths)
        return jnp.cumsum(each[:, ::-1], axis=1).ravel() / (
            net.units.size[0] * each.size**0.5
        )

    def jacobian(self, point: Array) -> Array:
        return jax.jacfwd(self)(point)


def corrected(problem: Parabolic, net: Network, path: Path) -> Array:
    """u at the start, after one Newton step on the PDE, by Feynman and Kac's formula."""
    discount = jnp.exp(-path.dt * jnp.cumsum(path.growth))
    return problem.u(net, path.ts[0], problem.x0) + discount @ misses(
        problem, net, path
    )


def remainder(
    problem: Parabolic, net: Network, path: Path, bias: Array, std: Array, key: Array
) -> Array:
    """What that step leaves: the driver's curvature, over errors that move its result so."""
    shift = jnp.hypot(bias, std)

    def bend(t: Array, x: Array, way: Array) -> Array:
        y, z = jax.value_and_grad(problem.u, 2)(net, t, x)
        values = jax.vmap(lambda s: problem.driver(t, x, y + s * shift, z + s * way))(
            jnp.array([1.0, 0.0, -1.0])
        )
        return (values[0] + values[2]) / 2 - values[1]

    ways = jax.random.normal(key, path.xs.shape)
    reach = jnp.linalg.norm(jnp.sum(ways * path.kicks, axis=1))
    ways *= jnp.where(reach > 0, std / reach, 0)
    return path.dt * jax.vmap(bend)(path.ts, path.xs, ways).sum()
