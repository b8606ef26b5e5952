"""Laplace's approximation to the weights' posterior, with what each row misses as its noise.

What a network misses of an exact law is no independent noise, and more points do not average it
away. So such rows count, all together, only as many times as they determine weights. The same
holds for the part of the data's misfit that neighbours share.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.neural.balance import rms
from credax.neural.gauss_newton import covariance_root
from credax.neural.loss import jacobian_of
from credax.neural.pools import Pool, generator_of


def spread(pools: list[Pool], point: Array, is_weight: Array, key: Array) -> Array:
    """A root of the covariance. Its last column is the step that training has not taken."""
    generator, jacobians, residuals, shared = generator_of(key), [], [], []
    for pool in pools:
        index = pool.chosen(generator, point)
        misses = pool.residuals(point, index)
        if pool.is_exact:
            noise = np.sqrt((misses**2 + rms(misses) ** 2) / 2)
        else:
            noise = pool.noise(index, misses)
        noise = np.maximum(noise, 1e-100)
        jacobians.append(jacobian_of(pool.rows(index, 1 / noise), point))
        residuals.append(misses / noise)
        shared.append(1.0 if pool.is_exact else pool.coherence(index, misses / noise))
    precision = is_weight * is_weight.sum() / jnp.sum(is_weight * point**2)
    root = covariance_root(jacobians, precision)
    rest = root @ (sum(r @ j for r, j in zip(residuals, jacobians, strict=True)) @ root)
    discounted = [
        j / jnp.sqrt(1 + share * jnp.maximum(len(j) / (jnp.sum((j @ root) ** 2) + 1e-9) - 1, 0))
        for j, share in zip(jacobians, shared, strict=True)
    ]
    return jnp.column_stack([covariance_root(discounted, precision), rest])
