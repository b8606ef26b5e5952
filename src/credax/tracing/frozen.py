"""Anything, as a pytree that `jit` can take and return."""

from typing import Any

import jax
import numpy as np

from credax.tracing.pytree import pytree, static


@pytree
class Frozen:
    """Arrays and floats are its leaves. Functions, integers and the like are structure."""

    numbers: list[Any]
    others: tuple[Any, ...] = static()
    structure: Any = static()

    @staticmethod
    def of(tree: Any) -> "Frozen":
        leaves, structure = jax.tree.flatten(tree)
        kinds = jax.Array | np.ndarray | float
        numbers = [x for x in leaves if isinstance(x, kinds)]
        others = tuple(None if isinstance(x, kinds) else x for x in leaves)
        return Frozen(numbers, others, structure)

    def thawed(self) -> Any:
        supply = iter(self.numbers)
        leaves = [next(supply) if x is None else x for x in self.others]
        return jax.tree.unflatten(self.structure, leaves)
