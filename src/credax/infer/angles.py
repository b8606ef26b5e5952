"""Numbers that mean the same after a whole turn."""

import jax.numpy as jnp
from jax import Array

from credax.gauss.checks import Numbers


def nearest(values: Array, centre: Array, periods: Numbers | None) -> Array:
    """`values`, turned to lie nearest `centre`. A period of zero is no angle."""
    if periods is None:
        return values
    periods = jnp.broadcast_to(periods, values.shape)
    centre = jnp.broadcast_to(centre, values.shape)
    turns = jnp.round((values - centre) / jnp.where(periods > 0, periods, 1))
    return values - jnp.where(periods > 0, jnp.nan_to_num(turns), 0) * periods
