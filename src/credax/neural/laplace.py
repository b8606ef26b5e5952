"""Laplace's approximation to the weights' posterior, with what each row misses as its noise.

What a network misses of an exact law is no independent noise, and more points do not average it
away. So such rows count, all together, only as many times as they determine weights. The same
holds for the part of the data's misfit that neighbours share.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.neural.balance import Balance, rms
from credax.neural.gauss_newton import covariance_root
from credax.neural.loss import jacobian_of
from credax.neural.pools import generator_of

# Laws alone fix the solution, however far the weights may be from it: the prior all but goes.
LAWS_ALONE = 1e-4
ROUNDING = 1e-11
# Part of the error that a systematic misfit causes is one that no change of weights could make.
CAUTION = 2.0


def spread(balance: Balance, point: Array, is_weight: Array, key: Array) -> Array:
    """A root of the covariance. Its last column is the step that training has not taken."""
    pools, generator = balance.pools, generator_of(key)
    jacobians, scores, shared = [], [], []
    for pool, reach, fitted in zip(pools, balance.reach, balance.fitted, strict=True):
        index = pool.chosen(generator, point)
        r = pool.residuals(point, index)
        if pool.is_law:
            noise = np.sqrt((r**2 + rms(r) ** 2) / 2)
        else:
            noise = pool.noise(index, r / (1 - fitted) ** 0.5)
        noise = np.maximum(noise, ROUNDING * reach)
        jacobians.append(jacobian_of(pool.rows(index, 1 / noise), point))
        scores.append(r / noise)
        shared.append(pool.systematic(index, r, noise))
    precision = is_weight * is_weight.sum() / jnp.sum(is_weight * point**2)
    precision *= LAWS_ALONE if all(pool.is_law for pool in pools) else 1
    root = covariance_root(jacobians, precision)
    rest = root @ (sum(map(jnp.matmul, scores, jacobians)) @ root)

    def discounted(jacobian: Array, share: float) -> Array:
        repeats = len(jacobian) / (jnp.sum((jacobian @ root) ** 2) + 1e-9)
        return jacobian / jnp.sqrt(1 + share * jnp.maximum(CAUTION**2 * repeats - 1, 0))

    root = covariance_root(list(map(discounted, jacobians, shared)), precision)
    # A field that misses part of the data is at least that far off, whatever its weights.
    shortfalls = [
        share**0.5 * np.linalg.norm(score) / (np.linalg.norm(jacobian @ root) or np.inf)
        for pool, jacobian, score, share in zip(
            pools, jacobians, scores, shared, strict=True
        )
        if not pool.is_law
    ]
    return jnp.column_stack([max([1, *shortfalls]) * root, rest])
