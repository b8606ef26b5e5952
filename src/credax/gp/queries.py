"""The mean and spread of a functional under a process, linearised at the mean if need be."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from credax.gp.functionals import Functional
from credax.gp.nonlinear import partial_means
from credax.gp.posterior import prior_std, rounding
from credax.gp.priors import Prior
from credax.gp.rows import Rows, Sites
from credax.ode.limits import require_memory

# The most covariances between information and points that are held at once.
BATCH_ENTRIES = 2**24


@functools.partial(jax.jit, static_argnums=2)
def mean(process: Prior, functionals: Sequence[Functional], count: int) -> Array:
    """`count` is the number of sites that the process was conditioned on."""
    rows = _rows(process, functionals, count)
    return rows.summed(in_batches(process.mean, rows.sites, count) + rows.offset)


@functools.partial(jax.jit, static_argnums=2)
def variance(process: Prior, functionals: Sequence[Functional], count: int) -> Array:
    rows = _rows(process, functionals, count)
    if rows.is_pointwise:
        found = in_batches(process.variance, rows.sites, count)
    else:
        found = jnp.diagonal(_covariance(process, rows, count))
    return jnp.maximum(found, 0) + rounding(count) * prior_std(process, rows) ** 2


@functools.partial(jax.jit, static_argnums=2)
def covariance(process: Prior, functionals: Sequence[Functional], count: int) -> Array:
    rows = _rows(process, functionals, count)
    found = _covariance(process, rows, count)
    floor = rounding(count + len(found)) * prior_std(process, rows) ** 2
    return (found + found.T) / 2 + jnp.diag(floor)


@functools.partial(jax.jit, static_argnums=(2, 4))
def draws(
    process: Prior,
    functionals: Sequence[Functional],
    count: int,
    key: Array,
    samples: int,
) -> Array:
    """Joint samples less the mean, as columns."""
    rows = _rows(process, functionals, count)
    if (paths := process.draws(key, samples, rows.sites)) is not None:
        return rows.summed(paths)
    lower = root(covariance(process, functionals, count))
    return lower @ jax.random.normal(key, (len(lower), samples))


@jax.jit
def root(cov: Array) -> Array:
    """The lower Cholesky factor, where an entry may have no variance at all."""
    is_fixed = jnp.diagonal(cov) == 0
    return jnp.linalg.cholesky(cov + jnp.diag(is_fixed * 1.0)) * ~is_fixed[None, :]


def _rows(process: Prior, functionals: Sequence[Functional], count: int) -> Rows:
    rows = Rows.of(functionals)
    if all(functional.is_linear for functional in functionals):
        return rows
    about = in_batches(functools.partial(partial_means, process), rows.sites, count)
    return Rows.of(functionals, about)


def _covariance(process: Prior, rows: Rows, count: int) -> Array:
    size = rows.sites.size
    require_memory(
        size * (size + count),
        rows.offset.dtype,
        f"The joint covariance of {size} points",
        "Ask for fewer at a time. `mean` and `std` of `expression.at(...)` have no limit.",
    )
    return rows.on_both_sides(process.covariance(rows.sites, rows.sites))


def in_batches(function: Callable[[Sites], Any], sites: Sites, count: int) -> Any:
    size = sites.size
    batches = -(-size * count // BATCH_ENTRIES)
    if batches <= 1:
        return function(sites)
    stacked = jax.tree.map(
        lambda x: jnp.pad(x, (0, -size % batches), "edge").reshape(batches, -1), sites
    )
    return jax.tree.map(lambda x: x.ravel()[:size], jax.lax.map(function, stacked))
