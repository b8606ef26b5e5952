"""A network's partial derivatives at a point, carried through its layers side by side.

Each layer then costs one matrix product, where nested autodiff takes one for each way to reach
each derivative, and compiles for much longer.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from credax.neural.network import Network

# The inputs along which to differentiate, sorted, such as (0, 1, 1).
Along = tuple[int, ...]


def jets(net: Network, inputs: Array, wanted: Iterable[Along]) -> dict[Along, Array]:
    """The outputs' derivatives at one point: those wanted, and the lower ones."""
    orders = sorted(
        {
            lower
            for along in wanted
            for count in range(len(along) + 1)
            for lower in itertools.combinations(along, count)
        }
    )
    centre, spread, level, size = net.units
    seeds: dict[Along, Any] = {(): (inputs - centre) / spread}
    seeds |= {(i,): row for i, row in enumerate(jnp.diag(1 / spread))}
    found: dict[Along, Any] = {
        along: seeds.get(along, jnp.zeros_like(inputs)) for along in orders
    }
    for layer, before in zip(net.layers, (None, *net.activations), strict=True):
        found = _activated(before, found) if before else found
        moved = jnp.stack(list(found.values())) @ layer.weight.T
        found = dict(zip(orders, jnp.unstack(moved), strict=True))
        found[()] += layer.bias
    return {
        along: size * x if along else level + size * x for along, x in found.items()
    }


def _activated(function: Callable, found: dict[Along, Array]) -> dict[Along, Array]:
    slopes = []
    for _ in range(1 + max(map(len, found))):
        slopes.append(function(found[()]))
        function = functools.partial(_slope, function)
    return {
        along: functools.reduce(
            jnp.add,
            (
                math.prod((found[x] for x in blocks), start=count * slopes[len(blocks)])
                for blocks, count in _partitions(along).items()
            ),
        )
        for along in found
    }


def _slope(function: Callable, x: Array) -> Array:
    return jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


@functools.cache
def _partitions(along: Along) -> collections.Counter[tuple[Along, ...]]:
    """The terms of Faà di Bruno's formula, and how often each occurs."""
    if not along:
        return collections.Counter([()])
    found: collections.Counter[tuple[Along, ...]] = collections.Counter()
    for blocks, count in _partitions(along[:-1]).items():
        for i, block in enumerate([*blocks, ()]):
            grown = *blocks[:i], (*block, along[-1]), *blocks[i + 1 :]
            found[tuple(sorted(grown))] += count
    return found
