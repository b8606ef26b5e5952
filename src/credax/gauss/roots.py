"""Square roots of covariances, with finite derivatives where they are singular."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular


def safe_sqrt(variance: Array) -> Array:
    """The square root, with derivative zero at zero."""
    zero = variance <= 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, variance)))


def triangularise(root: Array, leading: int = 0) -> Array:
    """A square, lower-triangular L with L Lᵀ = root rootᵀ.

    Only the first `leading` rows, which must be independent, have a triangular
    derivative. The rest is differentiated as some root of the same covariance.
    """
    rows, columns = root.shape
    padded = jnp.pad(root, ((0, 0), (0, max(rows - columns, 0))))
    return _lq(padded, leading)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _lq(matrix: Array, leading: int) -> tuple[Array, Array]:
    basis, upper = jnp.linalg.qr(matrix.T)
    sign = jnp.where(jnp.diagonal(upper) < 0, -1, 1).astype(matrix.dtype)[None, :]
    return upper.T * sign, basis * sign


@_lq.defjvp
def _lq_jvp(leading: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple:
    change = functools.partial(_lq_change, leading)
    return _apply_rule(lambda matrix: _lq(matrix, leading), change, *primals, *tangents)


def _lq_change(
    leading: int, factors: tuple[Array, Array], change: Array
) -> tuple[Array, Array]:
    # JAX's own rule inverts all of L. This one turns the basis just enough to keep
    # the leading rows triangular.
    lower, basis = factors
    pivots = jnp.abs(jnp.diagonal(lower))
    lost = pivots <= _resolution(lower) * jnp.abs(lower).max(axis=1, initial=0)
    invertible = jnp.where(lost[:, None], jnp.eye(len(lower), dtype=lower.dtype), lower)

    inside = change @ basis
    turn = jnp.zeros_like(lower)
    if leading:
        solved = solve_triangular(
            invertible[:leading, :leading], inside[:leading], lower=True
        )
        turn = jnp.pad(jnp.triu(solved, 1), ((0, len(lower) - leading), (0, 0)))
        turn = turn.T - turn
    # Only second derivatives read the change of the basis.
    outside = jnp.where(lost[:, None], 0, change - inside @ basis.T)
    tilt = solve_triangular(invertible, outside, lower=True).T
    return inside + lower @ turn, basis @ turn + tilt


def dependent_rows(root: Array, scale: Array) -> Array:
    """Which rows are combinations of those above, up to rounding at size `scale`."""
    root, scale = jax.lax.stop_gradient((root, scale))
    unit = root / jnp.where(scale > 0, scale, 1)[:, None]
    # Each row gets faint noise of its own. A dependent row has little else that is new.
    faint = _resolution(root) * jnp.eye(len(root), dtype=root.dtype)
    basis, _ = jnp.linalg.qr(jnp.concatenate([faint, unit.T]))
    return jnp.sum(basis[: len(root)] ** 2, axis=0) > 0.5


def covariance_root(cov: Array) -> Array:
    """A root of a positive semi-definite matrix, accurate at each variable's scale."""
    std = safe_sqrt(jnp.diagonal(cov))
    scale = jnp.where(std > 0, std, 1)
    correlation = cov / scale[:, None] / scale[None, :]
    return scale[:, None] * symmetric_root((correlation + correlation.T) / 2)


def _root_spectrum(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(jax.lax.stop_gradient(matrix))
    rounding = jnp.finfo(matrix.dtype).eps * 2 * values.max(initial=0)
    return jnp.sqrt(jnp.where(values <= rounding, 0, values)), vectors


@jax.custom_jvp
def symmetric_root(matrix: Array) -> Array:
    values, vectors = _root_spectrum(matrix)
    return (vectors * values[None, :]) @ vectors.T


@symmetric_root.defjvp
def _root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple:
    # Solves S dS + dS S = dC, since `eigh` has no derivative at repeated eigenvalues.
    values, vectors = _root_spectrum(*primals)
    sums = values[:, None] + values[None, :]
    weights = jnp.where(sums > 0, 1 / sums, 0)

    def solve(_: Any, target: Array) -> Array:
        return vectors @ (weights * (vectors.T @ target @ vectors)) @ vectors.T

    def change(root: Array, target: Array) -> Array:
        return jax.lax.custom_linear_solve(
            lambda x: root @ x + x @ root, target, solve, symmetric=True
        )

    return _apply_rule(symmetric_root, change, *primals, *tangents)


def _apply_rule(fn: Callable, change: Callable, x: Array, tangent: Array) -> tuple:
    """fn(x) and its tangent, `change(fn(x), tangent)`, fit to differentiate again."""
    if jax.__version_info__ >= (0, 12):
        value = fn(x)
    else:
        # Reverse mode through a loop drops the rule of `fn` there, so spell it out.
        fixed = jax.lax.stop_gradient(x)
        value = fn(fixed)
        value = jax.tree.map(jnp.add, value, change(value, x - fixed))
    return value, change(value, tangent)


def _resolution(array: Array) -> float:
    return 16 * float(jnp.finfo(array.dtype).eps)
