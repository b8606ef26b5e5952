"""Between a user's pytree and the flat real vector that the solver works on."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.gauss.checks import is_traced


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layout:
    """A complex leaf takes its real parts, then its imaginary parts."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    is_complex: tuple[bool, ...]

    @staticmethod
    def of(state: PyTree) -> "Layout":
        leaves, structure = jax.tree.flatten(state)
        shapes = tuple(leaf.shape for leaf in leaves)
        return Layout(
            structure, shapes, tuple(leaf.dtype.kind == "c" for leaf in leaves)
        )

    def flatten(self, state: PyTree, *leading: int) -> Any:
        """Known numbers stay in NumPy, where this is quicker. `leading` axes are kept."""
        parts = []
        for leaf, twice in zip(jax.tree.leaves(state), self.is_complex, strict=True):
            parts += [leaf.real, leaf.imag] if twice else [leaf]
        rows = [
            part.reshape(*leading, -1) if leading else part.ravel() for part in parts
        ]
        return (jnp if is_traced(parts) else np).concatenate(rows, axis=-1)

    def unflatten(self, flat: Array) -> PyTree:
        """Axes before the last become leading axes of each leaf."""
        leaves, start = [], 0
        for shape, twice in zip(self.shapes, self.is_complex, strict=True):
            parts = []
            for _ in range(1 + twice):
                end = start + math.prod(shape)
                parts.append(flat[..., start:end].reshape((*flat.shape[:-1], *shape)))
                start = end
            leaves.append(jax.lax.complex(*parts) if twice else parts[0])
        return jax.tree.unflatten(self.structure, leaves)
