"""A PDE's state as one vector of all its components' modes."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.pde.linear_part import linear_part
from credax.pde.plan import Plan, free_nodes
from credax.pde.scheme import largest, rms


class Spectra:
    def __init__(self, plan: Plan) -> None:
        self.part = linear_part(plan)
        self._pairs = list(zip(plan.components, self.part.transforms, strict=True))
        nodes = np.broadcast_to(0, plan.grid.shape)
        self.shapes = [
            (each or free_nodes(nodes, c.fixed)).shape for c, each in self._pairs
        ]

    def split(self, value: Array) -> list[Array]:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])[:-1]
        return list(map(jnp.reshape, jnp.split(value, ends), self.shapes))

    def joined(self, parts: list[Array]) -> Array:
        return jnp.concatenate([part.ravel() for part in parts])

    def to_modes(self, fields: list[Array]) -> Array:
        pairs = zip(fields, self.part.transforms, strict=True)
        return self.joined([each.forward(u) if each else u for u, each in pairs])

    def to_nodes(self, value: Array) -> list[Array]:
        fields = []
        for u, (c, each) in zip(self.split(value), self._pairs, strict=True):
            u = each.backward(u) if each else u
            fields.append(u if c.state.dtype.kind == "c" else u.real)
        return fields

    def possible(self, value: Array) -> Array:
        """Without the imaginary parts that rounding gives real fields."""
        parts = [
            each.of_real(u) if each and c.state.dtype.kind == "f" else u
            for u, (c, each) in zip(self.split(value), self._pairs, strict=True)
        ]
        return self.joined(parts)

    def sizes(self, value: Array) -> Array:
        """A sum over the modes stands for the largest value at a node."""
        found = [
            (abs(u.real) + abs(u.imag)).sum() * each.unit if each else largest([u])[0]
            for u, each in zip(self.split(value), self.part.transforms, strict=True)
        ]
        return jnp.stack(found)

    def typical(self, value: Array) -> Array:
        """Roughly, each component's root mean square at the nodes."""
        pairs = zip(self.split(value), self.part.transforms, strict=True)
        return jnp.stack(
            [rms(u) * (u.size**0.5 * x.unit if x else 1) for u, x in pairs]
        )

    def swapped(self, value: Array) -> Array:
        """With each component in its partner's place."""
        parts = self.split(value)
        return self.joined([parts[partner] for partner in self.part.partners])

    def is_second(self) -> Array:
        """Whether each mode belongs to the later of two partners."""
        rows = enumerate(zip(self.shapes, self.part.partners, strict=True))
        return self.joined([jnp.full(shape, other < k) for k, (shape, other) in rows])
