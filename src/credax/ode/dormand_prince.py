"""One step of Dormand and Prince's (1980) pair of orders 5 and 4."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier

ORDER = 5
_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
_ERROR = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40


class Stepped(NamedTuple):
    y: Array
    error: Array
    # Between the last two stages, which share a time: their ratio measures stiffness.
    state_change: Array
    slope_change: Array


def step(
    rate: Callable[[Array, Array], Array], t: Array, y: Array, size: Array
) -> Stepped:
    def weighted(weights: Sequence[float]) -> Array:
        terms = (w * slope for w, slope in zip(weights, slopes, strict=True) if w)
        return size * functools.reduce(jnp.add, terms)

    # Without the barriers, XLA computes the early stages again for each later one.
    states, slopes = [y], [optimization_barrier(rate(t, y))]
    for node, weights in _STAGES:
        states.append(optimization_barrier(y + weighted(weights)))
        slopes.append(optimization_barrier(rate(t + node * size, states[-1])))
    return Stepped(
        states[-1],
        weighted(_ERROR),
        states[-1] - states[-2],
        size * (slopes[-1] - slopes[-2]),
    )
