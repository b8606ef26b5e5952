"""Fronts that a grid may hold still.

A reaction front that is thinner than a cell can stick to the nodes. Its error then grows
without limit, while the rival grid shows only a small change of its shape.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from credax.pde.axis import Staggered
from credax.pde.doubts import nearby
from credax.pde.evaluation import Settled
from credax.pde.expression import Expr, Kind
from credax.pde.lines import Lines
from credax.pde.plan import Plan, free_nodes
from credax.pde.terms import Term, selected, terms

# A front may stick once it crosses this share of the field's range in one cell.
THIN = 0.45


def hidden_speed(lines: Lines, t: Array, flat: Array, settled: Settled) -> Array:
    """Roughly, the share of the box that a thin front would cross in unit time."""
    plan, free = lines.plan, lines.plan.split(flat)
    speeds = [
        _cells_crossed(lines, t, free, settled, row, dim) / axis.points
        for dim, axis in enumerate(plan.grid.axes, -plan.rank)
        for row in _reactions(plan)
        if isinstance(axis, Staggered)
    ]
    return functools.reduce(jnp.maximum, speeds, jnp.zeros_like(t))


def _cells_crossed(
    lines: Lines, t: Array, free: list[Array], settled: Settled, row: int, dim: int
) -> Array:
    """From how far the reaction between two nodes differs from that at them."""
    plan, own = lines.plan, free[row]
    steps = [nearby(u, plan.grid.axes[dim], dim, 1)[2] - u for u in free]
    extent = jnp.ptp(own.real) + (jnp.ptp(own.imag) if jnp.iscomplexobj(own) else 0)
    thinness = (abs(steps[row]) / extent - THIN) / (1 - THIN)
    is_thin = thinness > 0

    def at(share: float) -> Array:
        between = [u + share * step for u, step in zip(free, steps, strict=True)]
        rate = lines.values(t, between, dict(settled)).full(_reactions(plan)[row])
        return free_nodes(rate, plan.components[row].fixed)

    # A system's spots are steep by nature, and stick only when far thinner.
    weight = thinness**2 if len(free) > 1 else 1

    def measured() -> Array:
        bend = abs(at(0) - 2 * at(1 / 3) + at(2 / 3)) / extent * weight
        return jnp.where(is_thin & jnp.isfinite(bend), bend, 0).max().astype(t.dtype)

    return jax.lax.cond(is_thin.any(), measured, lambda: jnp.zeros_like(t))


@functools.lru_cache(maxsize=128)
def _reactions(plan: Plan) -> dict[int, Expr]:
    """The terms without derivatives that may be nonlinear, of each component that diffuses."""

    def reacts(term: Term) -> bool:
        return plan.is_reaction(term) and term.base.kind != Kind.STATE

    found = {
        row: selected(rate, map(reacts, terms(rate)))
        for row, rate in enumerate(plan.rates)
        if plan.orders[row, row].max() > 1
    }
    return {row: reaction for row, reaction in found.items() if reaction}
