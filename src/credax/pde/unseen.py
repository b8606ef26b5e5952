"""Errors of a grid that is far too coarse, which the gap to its rival does not hold."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.small import norm
from credax.pde.differences import Differences, Volumes
from credax.pde.dispersion import hidden_growth, skin
from credax.pde.evaluation import Evaluation
from credax.pde.pinning import hidden_speed
from credax.pde.plan import Plan, free_nodes
from credax.pde.scheme import Scheme, Stride, rms

# Once a gap is this share of the field's variation, it no longer tells where the error is.
ASTRAY, LOST = 0.1, 0.4
# A wave that the grid cannot hold is taken to start at this share of the field's peak.
SEED = 0.3


class Unseen(NamedTuple):
    t: Array
    # The share of the box that fronts may have crossed while stuck to the nodes.
    travel: Array
    # For each component:
    lost: Array  # the gaps that grew too large to follow
    # The largest so far of its typical gap, its typical variation and its extent.
    most: Array

    @staticmethod
    def start(t: Array, count: int) -> "Unseen":
        zero = jnp.zeros_like(t)
        return Unseen(
            t, zero, jnp.zeros(count, t.dtype), jnp.zeros((count, 3), t.dtype)
        )

    def after(
        self, scheme: Scheme, stride: Stride, value: Array, gap: Array, lost: Array
    ) -> "Unseen":
        plan, size, most = scheme.plan, abs(stride.size), self.most
        flat = scheme.leave(value)
        travel = size * hidden_speed(scheme.lines, stride.t, flat, scheme.settled)
        if _may_fade(plan):
            values = scheme.lines.values(stride.t, plan.split(flat), {})
            rows = zip(
                plan.components, values.free, plan.split(scheme.leave(gap)), strict=True
            )
            now = [
                [rms(g), rms(u - u.mean()), _extent(values.field(c))]
                for c, u, g in rows
            ]
            most = jnp.fmax(most, jnp.array(now))
        return Unseen(stride.t, self.travel + travel, self.lost + lost, most)

    def widened(
        self,
        values: Evaluation,
        elapsed: Array,
        peaks: Array,
        gaps: list[Array],
        bars: list[Array],
    ) -> list[Array]:
        """Each component's bars, with what its gap cannot tell. `values` are the solution's."""
        growth = SEED * jnp.expm1(jnp.minimum(hidden_growth(values) * elapsed, 14))
        result = []
        for c, u, gap, bar in zip(
            values.plan.components, values.free, gaps, bars, strict=True
        ):
            row = c.state.detail
            astray = _astray(share(rms(gap), rms(u - u.mean())))
            widest_gap, variation, extent = self.most[row]
            # A wave that the grid has damped away takes its gap with it.
            faded = extent / 2 * astray * _astray(2 * share(widest_gap, variation))
            stuck = _extent(u) * jnp.sqrt(jnp.minimum(self.travel, 0.25))
            everywhere = (
                astray * rms(gap) + faded + stuck + self.lost[row] + growth * peaks[row]
            )
            bar *= free_nodes(skin(values, c, elapsed), c.fixed)
            result.append(norm(bar, everywhere))
        return result


def share(part: Array, whole: Array) -> Array:
    return jnp.where(part < whole, part / whole, 1)


def _astray(share: Array) -> Array:
    return jnp.clip((share - ASTRAY) / (LOST - ASTRAY), 0, 1)


def _extent(u: Array) -> Array:
    return 2 * abs(u - u.mean()).max()


def _may_fade(plan: Plan) -> bool:
    """Whether the PDE carries waves that differences may damp or stop."""
    own = np.diagonal(plan.orders[..., -1])
    axes = enumerate(plan.grid.axes, -plan.rank)
    return any(
        isinstance(axis, Differences)
        and (
            plan.has_fast_waves
            or (plan.carried(dim) and (own.max() < 2 or isinstance(axis, Volumes)))
        )
        for dim, axis in axes
    )
