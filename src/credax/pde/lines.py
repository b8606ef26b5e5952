"""A PDE with its numbers: a system of ODEs for the nodes that no boundary fixes."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.pde.evaluation import Evaluation, Settled
from credax.pde.expression import Expr
from credax.pde.plan import Plan, free_nodes
from credax.pde.rival import Rival
from credax.pde.stencils import along
from credax.pde.transport import upwinding
from credax.tracing.program import Program
from credax.tracing.pytree import pytree, static


@pytree
class Lines(Program):
    """The user's program, which calling it evaluates with the boundary conditions."""

    plan: Plan = static()
    # What the nodes miss of the start, flat. None if the grid is the model.
    start_error: Array | None = None

    def __call__(self, *inputs: PyTree) -> Array:
        t, flat = inputs
        return self.rate(t, flat, {})

    def values(self, t: Array, free: list[Array], settled: Settled) -> Evaluation:
        return Evaluation(self.plan, self.arguments(), t, free, settled)

    def rate(self, t: Array, flat: Array, settled: Settled) -> Array:
        values = self.values(t, self.plan.split(flat), settled)
        return self.plan.joined(free_rates(values, self.plan.rates))

    def state(self, t: Array, unknowns: PyTree) -> PyTree:
        """With the nodes that are fixed."""
        plan, leaves = self.plan, jax.tree.leaves(unknowns)
        values = self.values(t, [leaves[c.leaf][c.entry] for c in plan.components], {})
        return plan.stacked([values.field(c) for c in plan.components])

    def defect(self, t: Array, free: list[Array], settled: Settled) -> list[Array]:
        """What the rival grid would add to the rates, at the nodes that are free."""
        plan, values = self.plan, self.values(t, free, settled)
        rates = free_rates(values, plan.rates)

        def fields(t: Array, free: list[Array]) -> list[Array]:
            return [self.values(t, free, {}).field(c) for c in plan.components]

        motion = jax.jvp(fields, (t, free), (jnp.ones_like(t), rates))[1]
        rival = Rival(values)
        defects = []
        for c, rate, moving in zip(
            plan.components, _rates(rival, plan.rates), motion, strict=True
        ):
            residual = free_nodes(rate - rival.forth(moving), c.fixed)
            defect = rival.back(jnp.pad(residual, np.array(c.fixed, int)))
            # Each grid conserves under its own weights, so the defect is moved between them.
            for dim, (own, other) in enumerate(
                zip(plan.grid.axes, rival.axes, strict=True), -plan.rank
            ):
                if not own.periodic and np.array_equal(own.nodes, other.nodes):
                    defect *= along(
                        (other.weights / own.weights).astype(t.dtype), dim, plan.rank
                    )
            defects.append(free_nodes(defect, c.fixed))
        return defects


def free_rates(values: Evaluation, rates: Sequence[Expr | None]) -> list[Array]:
    """These parts of the rates, with inflow and upwinding, at the nodes that are free."""
    pairs = zip(_rates(values, rates), values.plan.components, strict=True)
    return [free_nodes(rate, c.fixed) for rate, c in pairs]


def _rates(values: Evaluation, rates: Sequence[Expr | None]) -> list[Array]:
    each = zip(rates, values.plan.components, upwinding(values), strict=True)
    return [
        values.widened(
            (jnp.asarray(0.0) if rate is None else values.given(rate))
            + values.inflow(c)
            + upwind
        ).astype(c.state.dtype)
        for rate, c, upwind in each
    ]
