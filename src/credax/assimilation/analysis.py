"""How data mix the members of an ensemble.

The inputs are whitened by the noise: `spread` holds each member's anomaly as the sensors
see it, over the root of one less than their number, and `surprises` a row for the mean or,
in the stochastic filter, for each member.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from credax.gauss.roots import symmetric_root


class Mixing(NamedTuple):
    """The members gain `left @ right @ anomalies`. With no `right`, `left` is square."""

    left: Array
    right: Array | None

    def apply(self, members: Array) -> Array:
        """To any stack of (member, unknown) matrices."""
        anomalies = members - members.mean(axis=-2, keepdims=True)
        if self.right is not None:
            anomalies = jnp.einsum("qj,...jn->...qn", self.right, anomalies)
        return members + jnp.einsum("iq,...qn->...in", self.left, anomalies)


class Analysis(NamedTuple):
    mixing: Mixing
    misfit: Array  # of the mean's surprise
    log_determinant: Array  # of its covariance
    freedom: Array  # how many of the ensemble's directions the data have fixed


def analyse(spread: Array, surprises: Array, is_local: bool = False) -> Analysis:
    """In the space of the sensors or of the members, whichever is quicker."""
    count, sensors = spread.shape
    is_stochastic, scale = len(surprises) > 1, (count - 1) ** -0.5
    surprise = surprises.mean(axis=0)
    if sensors <= (count if is_stochastic else 2 * count) and not is_local:
        eye = jnp.eye(sensors, dtype=spread.dtype)
        lower = jnp.linalg.cholesky(eye + spread.T @ spread)
        right = solve_triangular(lower, spread.T, lower=True)
        white = solve_triangular(lower, surprises.T, lower=True).T
        left = scale * jnp.broadcast_to(white, spread.shape)
        if not is_stochastic:  # the square root of Andrews (1968)
            left -= solve_triangular(lower + eye, spread.T, lower=True).T
        misfit, freedom = jnp.sum(white.mean(axis=0) ** 2), jnp.sum(right**2)
        return Analysis(Mixing(left, right), misfit, _log_determinant(lower), freedom)

    eye = jnp.eye(count, dtype=spread.dtype)
    gram = spread @ spread.T
    lower = jnp.linalg.cholesky(eye + gram)
    cov = cho_solve((lower, True), eye)
    weights = surprises @ spread.T @ cov
    left = scale * jnp.broadcast_to(weights, cov.shape)
    if not is_stochastic:
        left += symmetric_root(cov) - eye
    best = weights.mean(axis=0)
    misfit = jnp.sum((surprise - best @ spread) ** 2) + jnp.sum(best**2)
    freedom = jnp.sum(cov * gram)
    return Analysis(Mixing(left, None), misfit, _log_determinant(lower), freedom)


def shuffle(key: Array, count: int, dtype: jnp.dtype) -> Mixing:
    """A few random reflections that keep the mean and the covariance.

    Without them a square-root filter leaves its spread to a few outlying members.
    """
    normals = jax.random.normal(key, (count, max(min(4, count // 2), 1)), dtype)
    normals -= normals.mean(axis=0, keepdims=True)
    lower = jnp.linalg.cholesky(normals.T @ normals)
    basis = solve_triangular(lower, normals.T, lower=True)
    return Mixing(-2 * basis.T, basis)


def _log_determinant(lower: Array) -> Array:
    return 2 * jnp.log(jnp.diagonal(lower)).sum()
