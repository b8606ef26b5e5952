"""The exact flow of each mode's linear terms, under a polynomial forcing."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from credax.pde.stencils import stored

# Below this size of exponent, a series replaces the recurrence that would lose digits.
SMALL = 1.5


class Factor(NamedTuple):
    """A function of the linear part: on each mode itself, and on its partner's."""

    own: Array
    cross: Array | None


def flows(z: Array, count: int) -> list[Factor]:
    """exp(z), and the integrals of exp(z s) (-s)^j from 0 to 1, for j below `count`."""
    return [Factor(each, None) for each in _scalar_flows(z, count)]


def paired_flows(
    own: Array,
    cross: Array,
    swapped: Callable[[Array], Array],
    is_second: Array,
    count: int,
) -> list[Factor]:
    """The same for two-by-two matrices, whose rows are (`own`, `cross`).

    `swapped` exchanges the rows of each, and `is_second` marks one of them.
    """
    centre, offset = (own + swapped(own)) / 2, (own - swapped(own)) / 2
    square = offset**2 + cross * swapped(cross)
    # Equal eigenvalues are parted a little, and the growth is corrected for that.
    least = jnp.finfo(square.dtype).eps ** (2 / 3)
    parted = jnp.where(abs(square) < least, 2 * least, 0).astype(least.dtype)
    radius = stored(jnp.sqrt(square - parted + 0j))
    # Rounding may have put the two rows' roots on different sides of the branch cut.
    radius = jnp.where(is_second, -swapped(radius), radius)
    factors = []
    for j, upper in enumerate(_scalar_flows(centre + radius, count)):
        mean, slope = (
            (upper + swapped(upper)) / 2,
            (upper - swapped(upper)) / (2 * radius),
        )
        if j == 0:
            mean, slope = mean * (1 + parted / 2), slope * (1 + parted / 6)
        pair = mean + slope * offset, slope * cross
        factors.append(
            Factor(*(x if jnp.iscomplexobj(square) else x.real for x in pair))
        )
    return stored(factors)


def _scalar_flows(z: Array, count: int) -> list[Array]:
    z = stored(z)
    is_small = z.real**2 + z.imag**2 < SMALL**2
    small = jnp.where(is_small, z, 0)
    series, length = jnp.zeros_like(z), 16 if jnp.finfo(z.dtype).bits == 64 else 9
    for k in reversed(range(length)):
        series = math.factorial(count - 1) / math.factorial(count + k) - small * series
    growth, series, inverse = stored(
        (jnp.exp(z), series, 1 / jnp.where(is_small, 1, z))
    )
    upward, downward = [(growth - 1) * inverse], [growth * series]
    for j in range(1, count):
        upward.append((growth - j * upward[-1]) * inverse)
        downward.insert(0, (growth - small * downward[0]) / (count - j))
    pairs = enumerate(zip(downward, upward, strict=True))
    return stored([growth, *((-1) ** j * jnp.where(is_small, *x) for j, x in pairs)])
