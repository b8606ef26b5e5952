"""What a PDE does at scales below its grid's, judged from its local coefficients."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.pde.boundary import Gives
from credax.pde.evaluation import Evaluation
from credax.pde.plan import Component
from credax.pde.spectral import Fourier
from credax.pde.stencils import along, end_of
from credax.pde.transport import coefficients

# Multiples of a grid's last wavenumber, close enough together to meet a narrow band.
BEYOND = np.geomspace(1, 10, 40)
THINNEST_SKIN = 0.01  # in cells


def hidden_growth(values: Evaluation) -> Array:
    """The rate at which waves too short for the grid would grow, as in a Turing pattern."""
    plan, rates = values.plan, [jnp.zeros_like(values.t)]
    count, own = len(plan.components), np.diagonal(plan.orders[..., -1]).max()
    # One field of second order damps short waves the most.
    if plan.has_fast_waves or own < 2 or (count == 1 and own < 4):
        return rates[0]
    for dim, axis in enumerate(values.axes, -plan.rank):
        last = (np.pi if isinstance(axis, Fourier) else 2) * axis.points / axis.length
        matrices = jnp.zeros(
            (len(BEYOND), count, count), np.promote_types(values.t.dtype, "F")
        )
        for degree in range(int(plan.orders[..., plan.rank + dim].max()) + 1):
            columns = (coefficients(values, k, dim, degree) for k in range(count))
            mean = jnp.array([[x.mean() for x in column] for column in columns])
            waves = ((1j * last * BEYOND) ** degree).astype(matrices.dtype)
            matrices += waves[:, None, None] * mean[None]
        matrices = jnp.nan_to_num(matrices, posinf=0, neginf=0)
        rounding = 100 * jnp.finfo(values.t.dtype).eps * abs(matrices).max((1, 2))
        rates.append((jnp.linalg.eigvals(matrices).real.max(axis=1) - rounding).max())
    return jnp.stack(rates).max()


def skin(values: Evaluation, component: Component, elapsed: Array) -> Array:
    """At each node, by how much to widen the bar.

    Until a side's effect has diffused across a cell, no stencil resolves it. Near a fixed
    side the gap is then an eighth of the error. What flows in piles up without limit.
    """
    plan, row = values.plan, component.state.detail
    factor = jnp.ones(plan.grid.shape, elapsed.dtype)
    for rule in component.rules.values():
        dim, axis, is_fixed = rule.dim, values.axes[rule.dim], rule.gives == Gives.VALUE
        if plan.orders[row, row, plan.rank + dim] != 2 or (
            rule.is_zero and not is_fixed
        ):
            continue
        diffusivity = end_of(abs(coefficients(values, row, dim, 2)[row]), dim, rule.end)
        cells = jnp.nan_to_num(jnp.sqrt(diffusivity * elapsed) / axis.spacing)
        wider = 1 / jnp.clip(cells, 1 / 8 if is_fixed else THINNEST_SKIN, 1)
        is_near = np.arange(axis.points)[:: 1 - 2 * rule.end] < (4 if is_fixed else 1)
        factor = jnp.maximum(
            factor, jnp.where(along(is_near, dim, plan.rank), wider, 1)
        )
    return factor
