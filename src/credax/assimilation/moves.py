"""The steps of an affine model, worked out before the filter runs."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from credax.gauss.roots import safe_sqrt
from credax.infer.discrete import Map
from credax.infer.filtering import Setting
from credax.infer.stepping import Exact
from credax.infer.system import System
from credax.tracing.affine import graph_of


def is_steady(system: System) -> bool:
    """Whether the length of a step is known to decide all that it does."""
    if system.looseness is not None or system.is_forced():
        return False
    return system.map is None or (
        system.map.most is not None
        and not graph_of(system.map.step, system.size).result.dependence.on_t
    )


def tabulated(setting: Setting) -> Exact:
    """The passage as tables, with an entry for each kind of step."""
    passage, system = setting.passage, setting.system
    index = kinds = jnp.arange(len(setting.values))
    if is_steady(system):
        if isinstance(passage, Exact):
            return passage
        assert isinstance(passage, Map) and passage.most is not None
        index, kinds = jnp.asarray(passage.counts), jnp.arange(passage.most + 1)
        starts = jnp.zeros(len(kinds), system.mean.dtype)
        passage = dataclasses.replace(
            passage, counts=kinds, starts=starts, is_even=False
        )

    def entry(k: Array) -> tuple[Array, Array, Array]:
        offset, matrix, *roots, known = passage(k, jnp.zeros_like(system.mean))
        if system.looseness is not None:
            length = jnp.asarray(system.times.steps)[k]
            roots.append(jnp.diag(system.looseness * safe_sqrt(length)))
        return matrix, jnp.where(known, offset, jnp.nan), jnp.hstack(roots)

    return Exact(*jax.vmap(entry)(kinds), index, system.mean, None)
