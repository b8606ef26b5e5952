"""Levenberg-Marquardt steps with geodesic acceleration (Transtrum and Sethna, 2012).

Optimistix's solver takes the Jacobian of all residuals at once, in as many passes as there are
weights. A network's rows each need only one.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve

from credax.gauss.checks import Numbers
from credax.neural.loss import Loss

# Dampings are shares of the curvature's mean diagonal.
FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1.0, 1e-13, 1e8
# The share of a step over which the residuals' second derivative is measured.
NUDGE = 0.1
BLOCKS = 4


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


@jax.jit
def gram(jacobians: list[Array]) -> Array:
    """JᵀJ. Only the blocks on and below the diagonal are multiplied out."""
    whole = jnp.concatenate(jacobians).T
    size = len(whole)
    ends = np.unique(np.linspace(0, size, BLOCKS + 1).astype(int))
    strips = [
        jnp.pad(whole[low:high] @ whole[:high].T, ((0, 0), (0, size - high)))
        for low, high in itertools.pairwise(ends)
    ]
    lower = jnp.concatenate(strips)
    return jnp.tril(lower) + jnp.tril(lower, -1).T


def damped_root(curvature: Array, precision: Numbers, damping: Numbers) -> Array:
    """The lower Cholesky factor of the curvature, with the prior's and the damping."""
    size = len(curvature)
    added = precision + jnp.full(size, damping * jnp.trace(curvature) / size)
    return jnp.linalg.cholesky(curvature + jnp.diag(added), symmetrize_input=False)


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
