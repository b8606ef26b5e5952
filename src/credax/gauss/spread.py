"""The covariance of a start, of process noise or of measurement noise."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array
from jax.scipy.linalg import solve_triangular
from jaxtyping import ArrayLike, PyTree

from credax.gauss.checks import Numbers, checked_cov, checked_std, flat_std, is_traced
from credax.gauss.roots import covariance_root, safe_sqrt


class Spread(NamedTuple):
    """The covariance diag(std²) + cov, over a flat vector.

    `std` is one number or a vector. Measurement noise may have a vector for each time.
    """

    std: Numbers
    cov: Numbers | None = None

    @staticmethod
    def of(std: PyTree, cov: ArrayLike | None, like: PyTree, prefix: str) -> "Spread":
        """From a user's `<prefix>std` or `<prefix>cov` for a pytree `like`."""
        if std is not None and cov is not None:
            raise ValueError(f"Give `{prefix}std` or `{prefix}cov`, not both.")
        dtype = jnp.result_type(float)
        if cov is not None:
            size = sum(leaf.size for leaf in jax.tree.leaves(like))
            checked = checked_cov(cov, size, f"{prefix}cov")
            return Spread(np.zeros((), dtype), checked.astype(dtype))
        std = checked_std(0.0 if std is None else std, like, f"{prefix}std")
        std = std if getattr(std, "ndim", 1) == 0 else flat_std(std, like)
        return Spread(std.astype(dtype))

    @staticmethod
    def joined(parts: list[tuple["Spread", int]]) -> "Spread":
        """Of independent vectors of these sizes, one after another."""
        if len(parts) == 1 or all(spread.is_zero() for spread, _ in parts):
            return parts[0][0]
        xp, dtype = jnp if is_traced(parts) else np, jnp.result_type(float)
        std = xp.concatenate([xp.broadcast_to(x.std, size) for x, size in parts])
        if all(spread.cov is None for spread, _ in parts):
            return Spread(std.astype(dtype))
        blocks = [np.zeros((n, n)) if x.cov is None else x.cov for x, n in parts]
        linalg: Any = jax.scipy.linalg if is_traced(blocks) else scipy.linalg
        return Spread(std.astype(dtype), linalg.block_diag(*blocks).astype(dtype))

    def select(self, index: np.ndarray) -> "Spread":
        std = self.std[index] if self.std.ndim else self.std
        return Spread(std, None if self.cov is None else self.cov[np.ix_(index, index)])

    def widened(self, variance: Array) -> "Spread":
        std = jnp.broadcast_to(self.std, variance.shape)
        return Spread(safe_sqrt(std**2 + variance), self.cov)

    def is_zero(self) -> bool:
        """Whether it is known to be zero. A traced spread never is."""
        return not is_traced(self) and not any(map(np.any, jax.tree.leaves(self)))

    def is_singular(self) -> bool:
        """Whether it is known to be singular. A traced spread never is."""
        if is_traced(self):
            return False
        if self.cov is None:
            return not np.all(self.std)
        std = np.sqrt(np.abs(np.diagonal(self.cov)))
        return not std.all() or np.linalg.matrix_rank(
            self.cov / np.outer(std, std)
        ) < len(std)

    def common_variance(self) -> Numbers | None:
        """v, if the covariance is known to be v times the identity."""
        first = self.std.ravel()[0]
        if self.std.size > 1 and (is_traced(self.std) or np.any(self.std != first)):
            return None
        if self.cov is None:
            return first**2
        corner, size = self.cov[0, 0], len(self.cov)
        if size > 1 and (
            is_traced(self.cov) or np.any(self.cov != corner * np.eye(size))
        ):
            return None
        return first**2 + corner

    def matrix(self, size: int) -> Array:
        diagonal = jnp.diag(jnp.broadcast_to(self.std**2, size))
        return diagonal if self.cov is None else diagonal + self.cov

    def root(self, size: int) -> Array:
        if self.cov is None:
            return jnp.diag(jnp.broadcast_to(self.std, size))
        return covariance_root(self.matrix(size))

    def times_root(self, white: Array) -> Array:
        return self.std * white if self.cov is None else self.root(len(white)) @ white

    def variances(self) -> Array:
        return self.std**2 + (0 if self.cov is None else jnp.diagonal(self.cov))

    def draws(self, key: Array, shape: tuple[int, ...]) -> Array:
        """For an ensemble, as (member, entry). Their mean is zero."""
        draws = self.sample(key, shape)
        return draws - draws.mean(axis=0, keepdims=True)

    def by_time(self, missing: Array) -> Array:
        """A standard deviation for each datum. It is one where the datum is missing."""
        return jnp.where(missing, 1, jnp.broadcast_to(self.std, missing.shape))

    def shared_root(self, size: int) -> Array:
        """A root of the part of measurement noise that `by_time` leaves out."""
        return (
            jnp.zeros((size, 0))
            if self.cov is None
            else covariance_root(jnp.asarray(self.cov))
        )

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Measurement noise, as (time, sensor)."""
        noise = jax.random.normal(key, shape)
        if self.cov is None:
            return jnp.broadcast_to(self.std, shape) * noise
        return noise @ self.root(shape[1]).T

    def whiten(self, columns: Array, missing: Array) -> tuple[Array, Array]:
        """Scale (time, sensor, column) to unit noise. Also gives the log-normaliser."""
        std = self.by_time(missing)
        columns = jnp.where(missing[..., None], 0, columns)
        if self.cov is None:
            white = columns / std[..., None]
        else:
            absent = missing[:, :, None] | missing[:, None, :]
            cov = jnp.where(absent, 0, self.cov[None]) + jax.vmap(jnp.diag)(std**2)
            lower = jnp.linalg.cholesky(cov)
            white = solve_triangular(lower, columns, lower=True)
            std = jnp.diagonal(lower, axis1=1, axis2=2)
        return white, log_normaliser(std, missing)


def log_normaliser(std: Array, missing: Array) -> Array:
    """The log of what divides the density of independent Gaussian data."""
    each = jnp.log(jnp.abs(std)) + math.log(2 * math.pi) / 2
    return jnp.where(missing, 0, each).sum()
