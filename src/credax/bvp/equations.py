"""A boundary value problem, flat and real, and how far a path is from solving it."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from credax.bvp.collocation import GAUSS, Interval
from credax.bvp.path import Path
from credax.ode.system import System
from credax.tracing.program import Program
from credax.tracing.pytree import pytree

END = np.ones(1)


class Residual(NamedTuple):
    defects: Array  # of the equation, at each Gauss point
    gaps: Array  # from the end of each interval to the start of the next
    conditions: Array


@pytree
class Equations:
    system: System  # whose field gives only the highest derivative
    conditions: Program  # of the states at both ends
    strength: Array | None = None  # a factor on each equation's field

    @property
    def order(self) -> int:
        return 1 + self.system.is_second_order

    @property
    def size(self) -> int:
        """How many differential equations there are."""
        return self.system.field.recipe.outputs.size

    def field(self, elapsed: Array, state: Array) -> Array:
        rates = self.system.field(self.system.seen_time(elapsed), state)
        return rates if self.strength is None else self.strength * rates

    def defects(self, path: Path, interval: Interval, shares: Any) -> Array:
        """The field less the path's own derivative, at shares of the interval."""
        wanted = jax.vmap(self.field)(
            interval.elapsed(shares), path.within(interval, shares)
        )
        return wanted - (
            interval.rates if shares is GAUSS else interval.rates_at(shares)
        )

    def residual(self, path: Path, defects: Array | None = None) -> Residual:
        """`defects` may be known already."""
        found: Any = defects
        if found is None:
            found = path.mesh.each(
                lambda x: self.defects(path, x, GAUSS), path.intervals
            )
        rows = path.intervals, path.values.states[1:]
        gaps = path.mesh.each(lambda row: path.within(row[0], END)[0] - row[1], rows)
        return Residual(found, gaps, self.conditions(*path.ends))
