"""Dense algebra on one interval: elementwise where small, to stay in one kernel."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from credax.gauss import small

LARGEST_SMALL = 24


def times(matrix: Array | np.ndarray, other: Array) -> Array:
    if max(*matrix.shape, *other.shape) > LARGEST_SMALL:
        return jnp.matmul(matrix, other)
    if other.ndim == 1 or len(other) <= 6:
        return small.product(matrix, other)
    return jnp.sum(matrix[:, :, None] * other[None], axis=1)


def inverse(matrix: Array) -> Array:
    if len(matrix) > LARGEST_SMALL:
        return jnp.linalg.inv(matrix)
    return small.inverted(matrix, unroll=2)[0]


def elimination(matrix: Array) -> Array:
    """A square T with T @ matrix = [I; 0], whose lower rows are orthonormal."""
    rows, columns = matrix.shape
    if rows > LARGEST_SMALL:
        basis, upper = jnp.linalg.qr(matrix, mode="complete")
        solved = solve_triangular(upper[:columns], basis.T[:columns])
        return jnp.concatenate([solved, basis.T[columns:]])
    index = np.arange(rows)

    def reflect(k: Array, work: Array) -> Array:
        column = small.entry(work, k, 1)
        below, here = jnp.where(index >= k, column, 0), index == k
        top = small.entry(column, k)
        length = jnp.where(top < 0, -1, 1) * jnp.sqrt(jnp.sum(below**2))
        mirror = jnp.where(here, top + length, below)
        along = jnp.sum(mirror[:, None] * work, axis=0) / (length * (top + length))
        row = small.entry(work, k) / -length
        row += along * (top + length) / length
        rest = work - jnp.where(
            (index < k)[:, None], jnp.outer(column, row), jnp.outer(mirror, along)
        )
        return jnp.where(here[:, None], row[None], rest)

    work = jnp.concatenate([matrix, jnp.eye(rows, dtype=matrix.dtype)], axis=1)
    return jax.lax.fori_loop(0, columns, reflect, work)[:, columns:]
