"""One step of Dormand and Prince's (1980) pair of orders 5 and 4."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import optimization_barrier

ORDER = 5
_NODES = 0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1
_TABLEAU = (
    (),
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40


class Stepped(NamedTuple):
    y: Array
    error: Array
    # Between the last two stages, which share a time: their ratio measures stiffness.
    state_change: Array
    slope_change: Array


def step(
    rate: Callable[[Array, Array], Array], t: Array, y: Array, size: Array, unroll: bool
) -> Stepped:
    """Unrolled stages run faster on a small field, and compile slowly on a large one."""

    def change(weights: Iterable[Any], slopes: Iterable[Array]) -> Array:
        terms = (w * slope for w, slope in zip(weights, slopes, strict=True))
        return size * functools.reduce(jnp.add, terms)

    if unroll:
        # Without the barriers, XLA computes the early stages again for each later one.
        states, slopes = [y], [optimization_barrier(rate(t, y))]
        for node, weights in zip(_NODES[1:], _TABLEAU[1:], strict=True):
            states.append(optimization_barrier(y + change(weights, slopes)))
            slopes.append(optimization_barrier(rate(t + node * size, states[-1])))
    else:

        def stage(slopes: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
            k, node, weights = row
            state = y + change(weights, slopes)
            slope = rate(t + node * size, state)
            return jax.lax.dynamic_update_index_in_dim(slopes, slope, k, 0), state

        square = np.array([np.pad(row, (0, 7 - len(row))) for row in _TABLEAU], y.dtype)
        rows: Any = np.arange(7), np.array(_NODES, y.dtype), square
        slopes, states = jax.lax.scan(stage, jnp.zeros((7, len(y)), y.dtype), rows)
    return Stepped(
        states[-1],
        change(_ERROR, slopes),
        states[-1] - states[-2],
        size * (slopes[-1] - slopes[-2]),
    )
