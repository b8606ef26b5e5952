"""Levenberg-Marquardt steps with geodesic acceleration (Transtrum and Sethna, 2012).

Optimistix's solver takes the Jacobian of all residuals at once, in as many passes as there are
weights. A network's rows each need only one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular
from scipy.linalg.blas import dsyrk  # pyright: ignore[reportAttributeAccessIssue]

from credax.gauss.checks import Numbers
from credax.neural.loss import Loss

# Dampings are shares of the curvature's mean diagonal.
FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1.0, 1e-13, 1e8
# The share of a step over which the residuals' second derivative is measured.
NUDGE = 0.1
# The precision of a number that has no prior.
VAGUEST = 1e-12


class State(NamedTuple):
    point: Array
    residuals: list[Array]
    cost: float
    damping: float


def start(loss: Loss, point: Array, damping: float = FIRST_DAMPING) -> State:
    residuals = loss.residuals(point)
    return State(point, residuals, float(loss.total(point, residuals)), damping)


def step(loss: Loss, state: State, jacobians: list[Array]) -> State | None:
    """A state of lower cost, or None if no damping finds one."""
    point, residuals, cost, damping = state
    curvature = gram(jacobians)
    slope = _pulled(jacobians, residuals) + loss.precision * point
    growth = 2.0
    while damping < MOST_DAMPING:
        root, velocity = _velocity(curvature, slope, loss.precision, damping)
        nudged = loss.residuals(point + NUDGE * velocity)
        move = _curved(root, jacobians, residuals, nudged, velocity)
        trial = start(loss, point + move, max(damping / 3, LEAST_DAMPING))
        if trial.cost < cost:
            return trial
        damping, growth = damping * 2 * growth, growth * 2
    return None


def gram(jacobians: list[Array]) -> Array:
    """JᵀJ, on and below the diagonal. On a CPU, BLAS is three times as fast as XLA."""
    if jax.default_backend() != "cpu":
        return jnp.tril(sum((x.T @ x for x in jacobians), jnp.zeros(())))
    total = np.zeros(2 * jacobians[0].shape[1:], order="F")
    for x in jacobians:
        total = dsyrk(1.0, np.asarray(x).T, 1.0, total, overwrite_c=True)
    return jnp.asarray(total.T)


def damped_root(curvature: Array, precision: Numbers, damping: Numbers) -> Array:
    """The lower Cholesky factor of the curvature, with the prior's and the damping."""
    size = len(curvature)
    added = precision + jnp.full(size, damping * jnp.trace(curvature) / size)
    return jnp.linalg.cholesky(curvature + jnp.diag(added), symmetrize_input=False)


@jax.jit
def covariance_root(jacobians: list[Array], precision: Numbers) -> Array:
    """A root of the inverse curvature. By QR, since rounding in JᵀJ would pass for knowledge."""
    size = jacobians[0].shape[1]
    prior = jnp.diag(jnp.sqrt(jnp.full(size, VAGUEST) + precision))
    upper = jnp.linalg.qr(jnp.concatenate([*jacobians, prior]), mode="r")
    return solve_triangular(upper, jnp.eye(size))


@jax.jit
def _pulled(jacobians: list[Array], vectors: list[Array]) -> Array:
    return jnp.sum(jnp.stack(list(map(jnp.matmul, vectors, jacobians))), axis=0)


@jax.jit
def _velocity(
    curvature: Array, slope: Array, precision: Numbers, damping: float
) -> tuple[Array, Array]:
    root = damped_root(curvature, precision, damping)
    return root, -cho_solve((root, True), slope)


@jax.jit
def _curved(
    root: Array,
    jacobians: list[Array],
    residuals: list[Array],
    nudged: list[Array],
    velocity: Array,
) -> Array:
    """The step, bent to follow the valley. A large bend is not to be trusted."""
    bends = [
        ((after - before) / NUDGE - jacobian @ velocity) / NUDGE
        for jacobian, before, after in zip(jacobians, residuals, nudged, strict=True)
    ]
    bend = -cho_solve((root, True), _pulled(jacobians, bends))
    is_slight = jnp.linalg.norm(bend) <= jnp.linalg.norm(velocity) / 2
    return velocity + jnp.where(is_slight, bend, 0)
