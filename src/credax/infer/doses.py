"""Doses between the matrix exponentials of an affine field."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from credax.gauss.checks import Numbers
from credax.infer.staging import hoisted
from credax.infer.times import Times


class Doses(NamedTuple):
    times: Numbers
    amounts: Numbers  # a flat row for each

    @hoisted
    def among(self, knots: Numbers) -> tuple[Times, Array, Array]:
        """All times in order, what is added at each, and where the data's went."""
        # Within rounding of a dose, the state is the one after it.
        slack = 16 * jnp.finfo(knots.dtype).eps * (abs(knots[0]) + abs(self.times))
        is_given = (self.times + slack >= knots[0]) & (self.times - slack <= knots[-1])
        when = jnp.where(is_given, self.times, knots[0])
        early = jnp.where(is_given, when - slack, when)
        order = jnp.concatenate([early, knots[1:]]).argsort(stable=True)
        amounts = jnp.where(is_given[:, None], self.amounts, 0)
        amounts = jnp.pad(amounts, ((0, len(knots) - 1), (0, 0)))[order]
        times = jnp.concatenate([knots[:1], jnp.concatenate([when, knots[1:]])[order]])
        return Times(order, times), amounts, order.argsort()[len(when) :]
