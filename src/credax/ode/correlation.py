"""How a solution's errors correlate, across components and times.

Few users ask, so a solve does not pay for this: it runs again, with a smoother.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from credax.gauss import Chain
from credax.ode.kalman import EK0, EK1
from credax.ode.loop import integrate
from credax.ode.problem import Problem
from credax.ode.smoother import Shadow, Smoother
from credax.ode.twin import Twin
from credax.tracing.derivatives import Pass

# Past either limit, components count as independent.
LARGEST_DENSE = 40
LARGEST_CHAIN = 2**26


def white_paths(problem: Problem, ts: Array, key: Array, count: int) -> Array:
    """Paths with the errors' correlations and unit variance: (count, time, component)."""
    if problem.stepper.knows_shapes:
        shapes = _shapes(problem, ts)
        first, second = jax.random.split(key)
        weights = jax.random.normal(first, (count, 2), shapes.dtype)
        rest = jax.random.normal(second, (count, 1, len(problem.y0)), shapes.dtype)
        return (
            jnp.einsum("sk,tkn->stn", weights, shapes[:, :2])
            + rest * shapes[None, :, 2]
        )
    chain, rows = _chain(problem, ts)
    size, marginals = len(problem.y0), chain.marginals()
    first, second = jax.random.split(key)
    noise = (chain.sample(first, count) - marginals.mean[None])[:, rows]
    std = jnp.broadcast_to(jnp.atleast_3d(marginals.std[rows]), noise.shape[1:])
    noise, std = (x.reshape(*x.shape[:-2], -1)[..., :size] for x in (noise, std[None]))
    # Where the smoother is certain, any error that remains is rounding.
    return jnp.where(
        std > 0, noise / std, jax.random.normal(second, noise.shape, std.dtype)
    )


def correlations(problem: Problem, ts: Array) -> Array:
    """Between components, at each time."""
    if problem.stepper.knows_shapes:
        shapes = _shapes(problem, ts)
        return shapes[:, :2].mT @ shapes[:, :2] + jax.vmap(jnp.diag)(shapes[:, 2] ** 2)
    chain, rows = _chain(problem, ts)
    size, marginals = len(problem.y0), chain.marginals()
    eye = jnp.broadcast_to(jnp.eye(size, dtype=problem.y0.dtype), (len(ts), size, size))
    if marginals.mean.shape[-1] > 1 or size == 1:
        return eye
    std = marginals.std[rows, :size, None]
    root = jnp.where(std > 0, marginals.root[rows, :size] / std, 0)
    return jnp.where(eye > 0, 1, root @ root.mT)


def _shapes(problem: Problem, ts: Array) -> Array:
    problem, ts = jax.lax.stop_gradient((problem, ts))
    padded, places = problem.system.in_order(ts)
    return integrate((problem, padded), Pass())[0].backward[places]


def _chain(problem: Problem, ts: Array) -> tuple[Chain, Array]:
    """The smoother's chain, and the place in it of each time. Times may be in any order."""
    problem, ts = jax.lax.stop_gradient((problem, ts))
    if isinstance(problem.stepper, Twin):
        size = len(problem.y0)
        dense = size <= LARGEST_DENSE and len(ts) * (3 * size) ** 2 <= LARGEST_CHAIN
        smoother = Smoother((EK1 if dense else EK0)(order=2), per_step=True)
        shadow = Shadow(problem.stepper.method, smoother)
        problem = dataclasses.replace(problem, stepper=shadow)
    padded, places = problem.system.in_order(ts)
    return integrate((problem, padded), Pass())[0].backward, len(padded) - 1 - places
