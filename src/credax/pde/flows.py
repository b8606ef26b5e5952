"""The exact flow of each mode's linear terms, under a polynomial forcing."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# Below this size of exponent, a series replaces the recurrence that would lose digits.
SMALL = 1.5


class Factor(NamedTuple):
    """A function of the linear part: on each mode itself, and on its partner's."""

    own: Array
    cross: Array | None

    def times(self, value: Array, partner: Array | None) -> Array:
        return self.own * value + (0 if self.cross is None else self.cross * partner)


def flows(
    own: Array, cross: Array | None, mirror: tuple[Array, Array] | None, count: int
) -> list[Factor]:
    """exp(Z), and the integrals of exp(Z s) (-s)^j from 0 to 1, for j below `count`.

    A row of Z is (`own`, `cross`), and `mirror` holds the same for its partner.
    """
    if cross is None or mirror is None:
        return [Factor(each, None) for each in _scalar_flows(own, count)]
    centre, offset = (own + mirror[0]) / 2, (own - mirror[0]) / 2
    square = offset**2 + cross * mirror[1]
    # Equal eigenvalues are parted by so little that the result does not change.
    least = jnp.finfo(square.dtype).eps ** (2 / 3)
    radius = jnp.sqrt(jnp.where(abs(square) < least, square + 2 * least, square) + 0j)
    factors = []
    for upper, lower in zip(
        _scalar_flows(centre + radius, count),
        _scalar_flows(centre - radius, count),
        strict=True,
    ):
        slope = (upper - lower) / (2 * radius)
        pair = (upper + lower) / 2 + slope * offset, slope * cross
        factors.append(
            Factor(*(x if jnp.iscomplexobj(square) else x.real for x in pair))
        )
    return factors


def _scalar_flows(z: Array, count: int) -> list[Array]:
    growth = jnp.exp(z)
    is_small = z.real**2 + z.imag**2 < SMALL**2
    small, inverse = jnp.where(is_small, z, 0), 1 / jnp.where(is_small, 1, z)
    upward = [(growth - 1) * inverse]
    for j in range(1, count):
        upward.append((growth - j * upward[-1]) * inverse)
    series, length = jnp.zeros_like(z), 16 if jnp.finfo(z.dtype).bits == 64 else 9
    for k in reversed(range(length)):
        series = math.factorial(count - 1) / math.factorial(count + k) - small * series
    downward = [growth * series]
    for j in reversed(range(1, count)):
        downward.insert(0, (growth - small * downward[0]) / j)
    pairs = enumerate(zip(downward, upward, strict=True))
    return [growth, *((-1) ** j * jnp.where(is_small, *pair) for j, pair in pairs)]
