"""The Gaussian that users write, over pytrees."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, PyTree

from credax.gauss.checks import (
    as_real_tree,
    checked_cov,
    checked_std,
    flat_std,
    is_traced,
)
from credax.gauss.roots import covariance_root


class Gaussian(eqx.Module):
    """An uncertain state.

    Args:
        mean: Any pytree of arrays. A list of numbers is one array.
        std: One standard deviation for all entries, or a pytree like `mean`.
        cov: In place of `std`, the covariance of the flattened mean, in the order of
            `jax.flatten_util.ravel_pytree`. It may be singular.
    """

    mean: PyTree
    std: PyTree | None
    cov: Array | np.ndarray | None

    def __init__(
        self, mean: PyTree, std: PyTree | None = None, cov: ArrayLike | None = None
    ) -> None:
        if (std is None) == (cov is None):
            raise ValueError("Gaussian needs exactly one of `std` and `cov`.")
        self.mean = as_real_tree(mean, "mean")
        leaves = jax.tree.leaves(self.mean)
        if not all(is_traced(leaf) or np.isfinite(leaf).all() for leaf in leaves):
            raise ValueError("`mean` holds NaN or infinity. Give finite numbers.")
        size = sum(leaf.size for leaf in leaves)
        self.std = None if std is None else checked_std(std, self.mean, "std")
        self.cov = None if cov is None else checked_cov(cov, size, "cov")

    @staticmethod
    def unchecked(mean: PyTree, std: PyTree) -> "Gaussian":
        """A result, which holds NaN if its solve failed."""
        blank = Gaussian(0.0, std=0.0)
        return eqx.tree_at(lambda x: (x.mean, x.std), blank, (mean, std))

    def flat_root(self) -> Array:
        """A square matrix L such that L Lᵀ is the covariance of the flattened mean."""
        if self.cov is not None:
            return covariance_root(jnp.asarray(self.cov))
        return jnp.diag(flat_std(self.std, self.mean))
