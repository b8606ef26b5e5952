"""Doses between the matrix exponentials of an affine field."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from credax.gauss.checks import Numbers, is_traced
from credax.infer.times import Times


class Doses(NamedTuple):
    times: Numbers
    amounts: Numbers  # a flat row for each

    def among(self, knots: Numbers) -> tuple[Times, Numbers, Numbers]:
        """All times in order, what is added at each, and where the data's went."""
        # Known times stay in NumPy, and so in double precision.
        xp = jnp if is_traced((self.times, knots)) else np
        # Within rounding of a dose, the state is the one after it.
        slack = 8 * np.finfo(xp.result_type(knots, self.times)).eps * abs(knots).max()
        is_given = (self.times + slack >= knots[0]) & (self.times - slack <= knots[-1])
        when = xp.where(is_given, self.times, knots[0])
        order = xp.concatenate([when - slack, knots[1:]]).argsort(stable=True)
        times = xp.concatenate([knots[:1], xp.concatenate([when, knots[1:]])[order]])
        places = order.argsort()[len(when) :]
        xp = jnp if is_traced((self, knots)) else np
        amounts = xp.where(is_given[:, None], self.amounts, 0)
        amounts = xp.pad(amounts, ((0, len(knots) - 1), (0, 0)))[order]
        return Times(order, times), amounts, places
