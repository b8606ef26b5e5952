"""Random paths of a system, as functions of standard normal numbers."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from credax.infer.stepping import Passage, passage_of
from credax.infer.system import System

# Gives standard normal numbers of this shape, for the part that it names.
Normals = Callable[[str, tuple[int, ...]], Array]


def random_path(system: System, normals: Normals) -> Array:
    """At each data time, in ascending order. It is NaN from a failure on."""
    start, count = system.mean, len(system.times.order)
    if system.start is not None:
        start = start + system.start.times_root(normals("start", (system.size,)))
    if system.process is not None:
        noise = normals("noise", (count, system.size + 1))
        return _wander(passage_of(system), start, noise)
    system = dataclasses.replace(system, mean=start)
    if system.problem is None:
        return system.path().mean
    return _with_error(system, normals("error", ()))


@jax.jit
def _with_error(system: System, white: Array) -> Array:
    path = system.path()
    return jnp.where(path.known[:, None], path.mean + white * path.shape, jnp.nan)


@jax.jit
def _wander(passage: Passage, start: Array, noise: Array) -> Array:
    def step(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        k, white = inputs
        new = passage(k, x)
        x = new.mean + new.noise @ white[1:] + new.error[:, :1].sum(axis=1) * white[0]
        x = jnp.where(new.known, x, jnp.nan)
        return x, x

    return lax.scan(step, start, (jnp.arange(len(noise)), noise))[1]
