"""The error bars of a path, from its twin, and how its errors correlate."""

import jax
import jax.numpy as jnp
from jax import Array

from credax.bvp.collocation import GAUSS, Interval
from credax.bvp.equations import Equations, Residual
from credax.bvp.search import Found
from credax.bvp.smoother import linearise
from credax.bvp.survey import defects_between
from credax.gauss.small import norm

# The twin is about a hundred times closer, so its gap is the error. The bars are wider.
WIDTH = 2
# The share of an interval's largest gap that stands in where the gap passes zero.
FLOOR = 0.15
# The twin's own error counts only beside a jump, which may magnify it unseen.
ROUGH = 4
ROUNDING = 3
DRAWS = 64


def error_std(found: Found, elapsed: Array, mean: Array, t0: Array) -> Array:
    path, twin = found.path, found.twin
    # Times in float32 were probably rounded from those that the user meant.
    origin = abs(t0) * (mean.dtype.itemsize < 8)

    def extremes(interval: Interval) -> tuple[Array, Array]:
        states = path.within(interval, GAUSS)
        gaps = states - twin(interval.elapsed(GAUSS))
        rounding = jnp.finfo(mean.dtype).eps * abs(states).max(axis=0)
        return abs(gaps).max(axis=0), rounding + interval.jitter(states, origin) / 4

    gaps, roundings = path.mesh.each(extremes, path.intervals)
    k, share = jax.vmap(path.mesh.locate)(elapsed)
    # At the nodes the error is of a far higher order.
    floor = FLOOR * jnp.sqrt(abs(4 * share * (1 - share)))[:, None] * gaps[k]
    j = jax.vmap(twin.mesh.locate)(elapsed)[0]
    rounding, twin_error = (
        jnp.maximum(abs(values.states[j]), abs(values.states[j + 1]))
        for values in (found.rounding, found.twin_error)
    )
    rounding += roundings[k]
    twin_error = ROUGH * twin_error + found.local_errors[j]
    gap = mean - twin(elapsed)
    return norm(WIDTH * gap, floor, WIDTH * twin_error, ROUNDING * rounding)


def correlation_root(equations: Equations, found: Found, elapsed: Array) -> Array:
    """(time, component, draw), with rows of unit length.

    Each draw is the smoother's error if the defects were noise of their own size.
    """
    path = found.path
    smoother = linearise(equations, path, found.scale)
    defects = abs(defects_between(equations, path)).max(axis=1, keepdims=True)
    rounding = smoother.rounding
    sizes = Residual(defects + rounding.defects, *rounding[1:])

    def draw(key: Array) -> Array:
        keys = jax.random.split(key, len(sizes))
        noise = (
            size * jax.random.normal(key, size.shape, size.dtype)
            for key, size in zip(keys, sizes, strict=True)
        )
        return path.with_values(smoother.solve(Residual(*noise)))(elapsed)

    keys = jax.random.split(jax.random.key(0), DRAWS)
    draws = jnp.moveaxis(jax.lax.map(draw, keys), 0, -1) / found.scale[None, :, None]
    length = jnp.linalg.norm(draws, axis=-1, keepdims=True)
    return jnp.where(length > 0, draws / length, DRAWS**-0.5)
