"""Linear algebra for the solver's inner loop.

XLA compiles a loop of small elementwise operations into one kernel, and a call to
LAPACK or to a matrix product breaks that. So small matrices avoid both.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve

from credax.gauss.roots import safe_sqrt

LARGEST_SMALL = 40


def norm(*parts: Array | float) -> Array:
    """The root of the sum of squares, without overflow, and differentiable at zero."""
    largest = functools.reduce(jnp.maximum, map(jnp.abs, parts))
    largest = jax.lax.stop_gradient(jnp.where(largest > 0, largest, 1))
    squares = ((part / largest) ** 2 for part in parts)
    return largest * safe_sqrt(functools.reduce(jnp.add, squares))


def product(matrix: Array | np.ndarray, other: Array) -> Array:
    """`matrix @ other` for a small matrix."""
    if other.ndim == 1:
        return jnp.sum(matrix * other[None, :], axis=1)
    terms = (other[None, k] * matrix[:, k, None] for k in range(len(other)))
    return functools.reduce(jnp.add, terms)


def factorise(matrix: Array, pivot: bool) -> tuple[Callable[[Array], Array], Array]:
    """A function that solves with `matrix`, and whether its determinant is negative.

    Unless asked, small matrices are not pivoted, so the caller must notice a poor solve.
    If they are, the sign leaves out the exchanges of rows.
    """
    size = len(matrix)
    index = np.arange(size)
    if size > LARGEST_SMALL:
        factors, swaps = lu_factor(matrix)
        flips = jnp.sum((jnp.diagonal(factors) < 0) ^ (swaps != index))
        return lambda vector: lu_solve((factors, swaps), vector), flips % 2 == 1

    if pivot:
        matrix, order = _pivoted(matrix)
        solve, negative = factorise(matrix, pivot=False)
        return lambda vector: solve(product(order, vector)), negative
    inverse, negative = inverted(matrix)
    return lambda vector: product(inverse, vector), negative


def inverted(matrix: Array, unroll: int = 1) -> tuple[Array, Array]:
    """The inverse, without pivoting, and whether the determinant is negative."""
    index = np.arange(len(matrix))
    others = jnp.asarray(index[:, None] != index[None], matrix.dtype)

    def eliminate(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        work, negative = carry
        row, column, keep, here = (
            entry(work, k),
            entry(work, k, 1),
            entry(others, k),
            index == k,
        )
        diagonal = entry(row, k)
        row, column = jnp.where(here, 1, row) / diagonal, jnp.where(here, -1, column)
        # Masks are quicker than selections, since the compiler can vectorise them.
        rest = work * keep[:, None] * keep[None, :]
        return rest - column[:, None] * row[None, :], negative ^ (diagonal < 0)

    start = matrix, jnp.array(False)
    return jax.lax.fori_loop(0, len(matrix), eliminate, start, unroll=unroll)


def entry(array: Array, k: Array, axis: int = 0) -> Array:
    """At an index that is not negative."""
    return jax.lax.dynamic_index_in_dim(
        array, k, axis, keepdims=False, allow_negative_indices=False
    )


def _pivoted(matrix: Array) -> tuple[Array, Array]:
    """The rows in the order that partial pivoting takes them, and that permutation."""
    index = np.arange(len(matrix))

    def choose_row(work: Array, k: Array) -> tuple[Array, Array]:
        column = entry(work, k, 1)
        largest = jnp.where(abs(column) == abs(column).max(), index, len(index))
        chosen = (index == largest.min()).astype(work.dtype)
        row = jnp.sum(chosen[:, None] * work, axis=0) / jnp.sum(chosen * column)
        return (work - jnp.outer(column, row)) * (1 - chosen[:, None]), chosen

    order = jax.lax.scan(choose_row, jax.lax.stop_gradient(matrix), jnp.asarray(index))[
        1
    ]
    return product(order, matrix), order


def least_norm(rows: Array, target: Array) -> Array:
    """The shortest x with `rows @ x = target`. Rows that say nothing new are skipped."""
    solution, basis = jnp.zeros_like(rows[0]), []
    for row, value in zip(rows, target, strict=True):
        whole, shortfall = jnp.sum(row**2), value - jnp.sum(row * solution)
        for unit in basis:
            row -= jnp.sum(row * unit) * unit
        square = jnp.sum(row**2)
        is_new = square > jnp.finfo(square.dtype).eps ** 0.5 * whole
        inverse = jnp.where(is_new, jax.lax.rsqrt(jnp.where(is_new, square, 1)), 0)
        basis.append(inverse * row)
        solution += shortfall * inverse * basis[-1]
    return solution
