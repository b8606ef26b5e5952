"""Solves with a banded matrix that is known by its action."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax.linalg import tridiagonal_solve

from credax.pde.krylov import Linear
from credax.tracing.kernel import in_one_kernel


def banded_solver(matrix: Linear, like: Array, reach: int) -> Linear:
    """For a matrix with `reach` diagonals on each side of its main one."""
    size, width = len(like), 2 * reach + 1
    # Columns this far apart share no row, so one product shows them all.
    columns = np.arange(size)[None] + np.arange(-reach, reach + 1)[:, None]
    colours = (columns % width).astype(np.int8)
    combs = colours[reach, None] == np.arange(width)[:, None]
    products = jax.vmap(matrix)(jnp.asarray(combs, like.dtype))
    diagonals = jax.lax.select_n(
        colours, *jnp.broadcast_to(products[:, None], (width, width, size))
    )
    diagonals = jnp.where((columns >= 0) & (columns < size), diagonals, 0)
    if reach == 1:
        lower, main, upper = diagonals
        return lambda b: tridiagonal_solve(lower, main, upper, b[:, None])[:, 0]
    factors = in_one_kernel(_factorised, diagonals.T)
    return lambda b: in_one_kernel(_substituted, (factors, b))


def _factorised(rows: Array) -> Array:
    """L and U in the matrix's place, with no pivoting."""
    reach = rows.shape[1] // 2

    def eliminate(above: Array, row: Array) -> tuple[Array, Array]:
        for k in range(reach):
            multiple = row[k] / above[k, 0]
            row -= multiple * jnp.pad(above[k], (k, reach - k))
            row = jnp.where(np.arange(len(row)) == k, multiple, row)
        return jnp.vstack([above[1:], row[reach:]]), row

    nothing = jnp.tile(jnp.eye(1, reach + 1, dtype=rows.dtype), (reach, 1))
    return jax.lax.scan(eliminate, nothing, rows)[1]


def _substituted(inputs: tuple[Array, Array]) -> Array:
    factors, b = inputs
    reach = factors.shape[1] // 2

    def forward(known: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        row, value = inputs
        value -= (row[:reach] * known).sum()
        return jnp.append(known[1:], value), value

    def backward(known: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        row, value = inputs
        value = (value - (row[reach + 1 :] * known).sum()) / row[reach]
        return jnp.append(value, known[:-1]), value

    nothing = jnp.zeros(reach, b.dtype)
    halfway = jax.lax.scan(forward, nothing, (factors, b))[1]
    return jax.lax.scan(backward, nothing, (factors, halfway), reverse=True)[1]
