"""A belief about a function's values at some inducing points, and the process it implies."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from credax.gp.functionals import Term
from credax.gp.misfit import MOST_REGIONS, Misfit
from credax.gp.priors import Prior
from credax.gp.queries import in_batches
from credax.gp.rows import Sites

# The share of the prior variance that keeps close inducing points apart.
JITTER = 1e-13


class Summarised(Prior):
    """`base`, with a new belief about its whitened values at the inducing `sites`."""

    base: Prior
    sites: Sites
    root: Array  # of the prior covariance at the sites
    precision_root: Array  # of the whitened values
    weights: Array  # of the sites' covariances, in the mean
    missed: Misfit | None  # counts as independent from point to point

    def mean(self, sites: Sites) -> Array:
        def of_batch(x: Sites) -> Array:
            return self.base.mean(x) + self.base.times(x, self.sites, self.weights)

        return in_batches(of_batch, sites, self.sites.size)

    def covariance(self, left: Sites, right: Sites) -> Array:
        (a, c), (b, d) = self._whitened(left), self._whitened(right)
        names = self.sites.points
        each = (left.points[x][:, None] == right.points[x][None] for x in names)
        white = jnp.outer(self._missed(left) * self._values(left), self._values(right))
        white *= functools.reduce(jnp.logical_and, each)
        return self.base.covariance(left, right) - a.T @ b + c.T @ d + white

    def variance(self, sites: Sites) -> Array:
        def of_batch(x: Sites) -> Array:
            known, doubt = (jnp.sum(part**2, 0) for part in self._whitened(x))
            white = self._missed(x) * self._values(x) ** 2
            return jnp.maximum(self.base.variance(x) - known, 0) + doubt + white

        return in_batches(of_batch, sites, self.sites.size + MOST_REGIONS)

    def check(self, term: Term) -> None:
        self.base.check(term)

    @property
    def origin(self) -> Prior:
        return self.base.origin

    def _whitened(self, sites: Sites) -> tuple[Array, Array]:
        cross = self.base.covariance(self.sites, sites)
        features = solve_triangular(self.root, cross, lower=True)
        return features, solve_triangular(self.precision_root, features, lower=True)

    def _missed(self, sites: Sites) -> Array:
        return self.missed.at(sites.points) if self.missed else jnp.zeros(sites.size)

    def _values(self, sites: Sites) -> Array:
        (value,) = self.sites.coefficients
        return sites.coefficients.get(value, jnp.zeros(sites.size))


@jax.jit
def moments(prior: Prior, sites: Sites, others: Sites) -> tuple[Array, Array, Array]:
    """The mean and variance at the sites, and their covariance with the others."""
    return prior.mean(sites), prior.variance(sites), prior.covariance(sites, others)


def chosen(
    prior: Prior,
    table: np.ndarray,
    sites: Callable[[np.ndarray], Sites],
    most: int,
    precision: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Rows that are each least known given those before, and their covariance's root.

    It ends early when the rest are known far better than data of that `precision` in all
    could tell, but only at a power of two, so that few sizes compile.
    """
    everywhere, rows = jax.device_put(sites(table)), []
    variance = np.array(moments(prior, everywhere, sites(table[:1]))[1])
    jitter, factor = JITTER * variance.max(), np.zeros((most, len(table)))
    for count in range(most):
        is_known = variance.max() < max(1e-3 * count / precision, 10 * jitter)
        if is_known and count >= 32 and count.bit_count() == 1:
            break
        # The rounding settles ties the same way in any units.
        rows.append(row := np.argmax(np.round(variance / jitter * 1e-2)))
        column = np.array(moments(prior, everywhere, sites(table[[row]]))[2])[:, 0]
        column -= factor[:count, row] @ factor[:count]
        column[row] = max(column[row], 0) + jitter
        factor[count] = column / np.sqrt(column[row])
        variance -= factor[count] ** 2
        variance[row] = -jitter * 1e3
    return table[rows], np.tril(factor[: len(rows), rows].T)
