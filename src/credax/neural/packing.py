"""Between a pytree that holds networks and the vector of numbers that training moves."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.neural.network import Units
from credax.tracing.pytree import pytree, static


@pytree
class Packing:
    """Every leaf is in the vector, in the order of the leaves, but for networks' units."""

    units: list[Units | None]
    shapes: tuple[tuple[int, ...], ...] = static()
    structure: Any = static()

    @staticmethod
    def of(tree: PyTree) -> tuple["Packing", Array]:
        nodes, structure = jax.tree.flatten(tree, lambda x: isinstance(x, Units))
        units = [x if isinstance(x, Units) else None for x in nodes]
        moved = [x for x in nodes if not isinstance(x, Units)]
        packing = Packing(units, tuple(map(np.shape, moved)), structure)
        return packing, jnp.asarray(np.concatenate(list(map(np.ravel, moved))), float)

    def __call__(self, point: Array) -> PyTree:
        # Unlike slices, whose gradients are padded and summed, these are only joined.
        parts = jax.lax.split(point, list(map(math.prod, self.shapes)))
        moved = map(jnp.reshape, parts, self.shapes)
        nodes = [next(moved) if x is None else x for x in self.units]
        return jax.tree.unflatten(self.structure, nodes)
