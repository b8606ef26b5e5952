"""A prior conditioned on linear information, by one Cholesky factorisation."""

import enum
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from credax.gp.information import Information
from credax.gp.parameters import number
from credax.gp.priors import Prior
from credax.gp.rows import Rows, Sites, flat
from credax.tracing.pytree import pytree

# Exact rows disagree if they miss by this share of their prior std, or of the largest value.
MISS_OF_STD, MISS_OF_VALUES = 1e-4, 1e-2


class Flaw(enum.IntEnum):
    NONE = 0
    CONTRADICTION = 1
    NO_CONVERGENCE = 2
    INDEFINITE = 3
    NOT_FINITE = 4


@pytree
class Evidence:
    """For each row, in the order of conditioning."""

    scores: Array  # the surprise, given the rows before, in stds
    log_stds: Array
    is_kept: Array
    flaws: Array

    @property
    def log_densities(self) -> Array:
        each = -(self.scores**2 + np.log(2 * np.pi)) / 2 - self.log_stds
        return jnp.where(self.is_kept, each, 0)


class Updated(Prior):
    """`base`, less the covariance that some rows explain."""

    base: Prior

    def covariance(self, left: Sites, right: Sites) -> Array:
        first = self._whitened(left)
        second = first if right is left else self._whitened(right)
        return self.base.covariance(left, right) - first.T @ second

    def variance(self, sites: Sites) -> Array:
        return self.base.variance(sites) - jnp.sum(self._whitened(sites) ** 2, axis=0)

    @property
    def origin(self) -> Prior:
        return self.base.origin

    def _whitened(self, sites: Sites) -> Array:
        """The covariance of the rows' scores with the sites."""
        raise NotImplementedError


class Conditioned(Updated):
    """`base`, given rows whose covariance with their noise is `root @ root.T`."""

    rows: Rows
    root: Array
    is_kept: Array
    noise: Array
    weights: Array  # of the sites' covariances, in the mean

    def mean(self, sites: Sites) -> Array:
        shift = self.base.times(sites, self.rows.sites, self.weights)
        return self.base.mean(sites) + shift

    def draws(self, key: Array, count: int, sites: Sites) -> Array | None:
        """By Matheron's rule: each prior path is corrected for its own noisy rows."""
        key, other = jax.random.split(key)
        here, there = (self.base.draws(key, count, x) for x in (sites, self.rows.sites))
        if here is None or there is None:
            return None
        noise = self.noise[:, None] * jax.random.normal(other, (len(self.noise), count))
        seen = jnp.where(self.is_kept[:, None], self.rows.summed(there) + noise, 0)
        return here - self._whitened(sites).T @ solve_triangular(
            self.root, seen, lower=True
        )

    def _whitened(self, sites: Sites) -> Array:
        cross = self.rows.summed(self.base.covariance(self.rows.sites, sites))
        cross = jnp.where(self.is_kept[:, None], cross, 0)
        return solve_triangular(self.root, cross, lower=True)


def rounding(count: int) -> float:
    """The share of a prior variance that is lost to rounding among so many rows.

    It is added as noise, so redundant rows do no harm and the error bars include it.
    """
    return 2 * (count + 64) * float(np.finfo(np.float64).eps)


def prior_std(process: Prior, rows: Rows) -> Array:
    """Of each row before conditioning, if none of its terms cancelled."""
    variance = process.origin.variance(rows.sites)
    is_level = variance <= 0  # where a root has no slope
    stds = jnp.where(is_level, 0, jnp.sqrt(jnp.where(is_level, 1, variance)))
    return rows.summed(stds, absolute=True)


def targets(information: Sequence[Information]) -> tuple[Array, Array]:
    """The value of each row, and its noise level."""
    values, noises = [], []
    for each in information:
        size = each.functional.size
        values.append(jnp.broadcast_to(jnp.ravel(each.values), size))
        noises.append(jnp.broadcast_to(jnp.ravel(number(each.noise_std)), size))
    return flat(values), flat(noises)


def conditioned(
    prior: Prior,
    rows: Rows,
    values: Array,
    noise: Array,
    jitter: float,
    slack: Any = 0.0,
) -> tuple[Conditioned, Evidence]:
    """`slack` is further noise, as a share of each row's prior std."""
    is_given, std = ~jnp.isnan(values), prior_std(prior, rows)
    expected = rows.summed(prior.mean(rows.sites) + rows.offset)
    residual = jnp.where(is_given, values - expected, 0)
    extra = noise**2 + (jitter + slack**2) * std**2
    is_kept = is_given & (extra != 0)

    gram = rows.on_both_sides(prior.covariance(rows.sites, rows.sites))
    gram = jnp.where(is_kept[:, None] & is_kept[None, :], gram, 0)
    gram += jnp.diag(jnp.where(is_kept, extra, 1))
    root = jnp.linalg.cholesky(gram, symmetrize_input=False)
    scores = solve_triangular(root, jnp.where(is_kept, residual, 0), lower=True)
    weights = solve_triangular(root, scores, lower=True, trans=1)

    # What rounding's stand-in noise takes up is the amount by which the mean misses.
    miss = abs(jnp.where(is_kept, jitter * std**2 * weights, residual))
    flaws = flaws_of(miss, residual, std, noise + slack * std, scores, is_given)
    evidence = Evidence(scores, jnp.log(jnp.diagonal(root)), is_kept, flaws)
    noise = jnp.sqrt(jnp.where(is_kept, extra, 1))
    return Conditioned(
        prior, rows, root, is_kept, noise, rows.spread(weights)
    ), evidence


def flaws_of(
    miss: Array,
    residual: Array,
    std: Array,
    noise: Array,
    scores: Array,
    is_given: Array,
) -> Array:
    """A `Flaw` for each row. Only the row that misses most is blamed."""
    miss, residual, std = jax.lax.stop_gradient((miss, residual, std))
    largest = jnp.max(abs(residual) / jnp.where(std > 0, std, jnp.inf), initial=0)
    # An exact constant leaves a residual of rounding alone.
    share = jnp.clip(MISS_OF_VALUES * largest, 1e-13, MISS_OF_STD)
    excess = jnp.where(miss > 0, miss / (share * std + noise), 0)
    is_worst = (excess > 1) & (excess == jnp.max(excess, initial=0))
    is_broken = is_given & ~jnp.isfinite(residual + std + noise)
    flaws = jnp.where(
        jnp.isfinite(scores), is_worst * Flaw.CONTRADICTION, Flaw.INDEFINITE
    )
    return jnp.where(is_broken, Flaw.NOT_FINITE, flaws)
