"""Between a pytree that holds networks and the vector of numbers that training moves."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.neural.network import Units
from credax.tracing.pytree import pytree, static


@pytree
class Packing:
    """Every leaf is in the vector, in the order of the leaves, but for networks' units.

    Attributes:
        sizes: What multiplies the vector: one for a weight, else the number's first size.
    """

    units: list[Units | None]
    sizes: Array
    is_weight: Array
    shapes: tuple[tuple[int, ...], ...] = static()
    structure: Any = static()

    @staticmethod
    def of(tree: PyTree) -> tuple["Packing", Array]:
        nodes, structure = jax.tree.flatten(tree, _is_units)
        units = [x if _is_units(x) else None for x in nodes]
        moved = [x for x in nodes if not _is_units(x)]
        numbers = np.concatenate(list(map(np.ravel, moved)), dtype=float)
        is_weight = np.concatenate(
            [
                np.full(sum(map(np.size, jax.tree.leaves(x))), _is_layer(x))
                for x in jax.tree.leaves(tree, lambda x: _is_units(x) or _is_layer(x))
                if not _is_units(x)
            ]
        )
        sizes = np.where(is_weight | (numbers == 0), 1, abs(numbers))
        arrays = jnp.asarray(sizes), jnp.asarray(is_weight)
        packing = Packing(units, *arrays, tuple(map(np.shape, moved)), structure)
        return packing, jnp.asarray(numbers / sizes)

    def point_of(self, tree: PyTree) -> Array:
        other, point = Packing.of(tree)
        return point * other.sizes / self.sizes

    def __call__(self, point: Array) -> PyTree:
        # Unlike slices, whose gradients are padded and summed, these are only joined.
        parts = jax.lax.split(point * self.sizes, list(map(math.prod, self.shapes)))
        moved = map(jnp.reshape, parts, self.shapes)
        nodes = [next(moved) if x is None else x for x in self.units]
        return jax.tree.unflatten(self.structure, nodes)


def _is_units(node: Any) -> bool:
    return isinstance(node, Units)


def _is_layer(node: Any) -> bool:
    return isinstance(node, eqx.nn.Linear)
