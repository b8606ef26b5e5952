"""The mesh that evens out the errors."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.bvp.collocation import STAGES
from credax.bvp.path import Mesh, with_entry
from credax.gauss.small import entry

WIDEST = 0.25  # as a share of the span
MOST_PIECES = 5
# An interval is cut, into at most so many, where it is so much longer than its neighbour.
GRADE, MOST_GRADED = 4, 2


def pieces(mesh: Mesh, errors: Array, fewest: Array) -> Array:
    """Into how many each interval should be cut, for errors of one."""
    wanted = jnp.nan_to_num(errors, nan=jnp.inf) ** (1 / (STAGES + 1))
    widths = mesh.nodes[1:] - mesh.nodes[:-1]
    wanted = jnp.maximum(wanted, widths / (WIDEST * mesh.nodes[-1]))
    wanted = jnp.clip(wanted, fewest, MOST_PIECES)
    # A layer that moves a little must not land in a far longer neighbour.
    new = jnp.pad(
        jnp.where(widths > 0, widths / wanted, jnp.inf), 1, constant_values=jnp.inf
    )
    graded = widths / (GRADE * jnp.minimum(new[:-2], new[2:]))
    return jnp.maximum(wanted, jnp.minimum(graded, MOST_GRADED))


def divided(mesh: Mesh, pieces: Array, pins: Mesh | None) -> Mesh:
    """About `pieces[k]` intervals in place of each. `count` may exceed the room."""
    total = mesh.fold(jnp.add, pieces)
    count = jnp.maximum(jnp.ceil(total), 1)
    stride, span = total / count, mesh.nodes[-1]

    def place(walk: tuple) -> tuple:
        nodes, placed, k, passed, made, pin = walk
        wanted, here = made * stride, entry(pieces, k)
        is_beyond = (wanted >= passed + here) & (k + 1 < mesh.count)
        low, high = entry(mesh.nodes, k), entry(mesh.nodes, k + 1)
        node = jnp.where(
            made < count, low + (high - low) * (wanted - passed) / here, span
        )
        is_pin = jnp.array(False)
        if pins is not None:
            pinned = entry(pins.nodes, pin)
            is_pin = ~is_beyond & (pin < pins.count) & (pinned <= node)
            node = jnp.where(is_pin, pinned, node)
        # An interval within rounding of nothing is left out, but its pin is kept.
        gap = 64 * jnp.finfo(span.dtype).eps * node
        is_new = ~is_beyond & (
            node > entry(nodes, jnp.minimum(placed, mesh.room)) + gap
        )
        placed += is_new
        nodes = with_entry(
            nodes, placed, jnp.where(is_new | is_pin, node, entry(nodes, placed))
        )
        return (
            nodes,
            placed,
            k + is_beyond,
            passed + jnp.where(is_beyond, here, 0),
            made + (~is_beyond & ~is_pin),
            pin + is_pin,
        )

    zero = jnp.zeros_like(mesh.count)
    nodes = jnp.where(np.arange(mesh.room + 1) == 0, 0, span)
    start = nodes, zero, zero, 0 * total, 1 + 0 * total, zero + 1
    nodes, placed, *_ = jax.lax.while_loop(lambda walk: walk[4] <= count, place, start)
    return Mesh(with_entry(nodes, placed, span), placed, False)
