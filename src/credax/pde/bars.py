"""From the gaps between a PDE's solutions to its error bars."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from credax.gauss.roots import safe_sqrt
from credax.gauss.small import norm
from credax.pde.differences import Differences, Volumes
from credax.pde.doubts import nearby
from credax.pde.plan import Plan
from credax.pde.scheme import rms
from credax.pde.spectral import Fourier
from credax.pde.stencils import along, padded, part
from credax.pde.unseen import LOST, share

# A gap may vanish everywhere at once, so this much of its last change counts too.
BRIDGE = 0.5
# Short waves carry their error anywhere, so no node has less than this share of it.
WAVE_SPREAD = 0.2


class Gap(NamedTuple):
    """Of one component."""

    now: Array
    change: Array  # over the last step


def in_time(plan: Plan, u: Array, gap: Gap, ratio: float, shared: Array) -> Array:
    """`ratio` is that of the gap to the error. `shared` is what the twins have in common."""
    # Twins that have drifted apart, as in chaos, no longer bound the error.
    apart = stop_gradient(share(rms(gap.now), rms(u - u.mean())))
    drift = rms(gap.now) * jnp.minimum(apart / LOST, 1) ** 2
    rounding = 4 * jnp.finfo(u.dtype).eps * stop_gradient(abs(u).max())
    return norm(_local(plan, gap) / ratio, drift, rounding, shared)


def in_space(plan: Plan, u: Array, gap: Gap) -> Array:
    widening = max(axis.widening for axis in plan.grid.axes)
    parts = _local(plan, gap), _wake(plan, gap.now), *_shortest(plan, u, gap.now)
    return widening * norm(*parts)


def shapes(gaps: list[Array], std: Array) -> list[Array]:
    """Fields whose squares add up to one: each gap's share, and what is independent."""
    shares = [jnp.where(std > 0, gap / std, 0) for gap in gaps]
    # What the gaps leave of the bars has their shape too, except where they vanish.
    whole = norm(*map(abs, shares), 0.1)
    if jnp.iscomplexobj(gaps[0]):
        return [*(2**0.5 * x / whole for x in shares), (0.1 + 0.1j) / whole]
    return [*(x / whole for x in shares), 0.1 / whole]


def _local(plan: Plan, gap: Gap) -> Array:
    """Its neighbours bridge the places where a gap changes sign."""
    size = stop_gradient(jnp.maximum(*(abs(u).max() for u in gap)))
    now, change = (u / jnp.where(size > 0, size, 1) for u in gap)
    square = around = (now * now.conj() + BRIDGE**2 * change * change.conj()).real
    for dim, axis in enumerate(plan.grid.axes, -plan.rank):
        around = functools.reduce(jnp.add, nearby(around, axis, dim, 2)) / 5
    spread = max(WAVE_SPREAD * plan.has_fast_waves, *(x.spread for x in plan.grid.axes))
    return size * safe_sqrt(square + around + spread**2 * square.mean())


def _shortest(plan: Plan, u: Array, gap: Array) -> Iterator[Array]:
    """Of waves about two cells long, the rival sees less than the whole error."""
    for dim, axis in enumerate(plan.grid.axes, -plan.rank):
        if isinstance(axis, Differences):
            before, own, after = nearby(gap, axis, dim, 1)
            yield abs(before - 2 * own + after) / axis.widening
        # On a Fourier grid the very shortest cannot travel, so all of it is in doubt.
        elif isinstance(axis, Fourier) and axis.points % 2 == 0:
            signs = along((-1) ** np.arange(axis.points), dim, plan.rank)
            yield abs((signs.astype(u.dtype) * u).mean(dim, keepdims=True))


def _wake(plan: Plan, gap: Array) -> Array | float:
    """Behind a shock the gap may miss over many cells. A mean of roots ignores the shock."""
    roots = None
    for dim, axis in enumerate(plan.grid.axes, -plan.rank):
        if isinstance(axis, Volumes):
            roots = abs(gap) ** 0.25 if roots is None else roots
            reach = max(axis.points // 16, 1)
            wide = padded(
                roots, reach + 1, reach, dim, "wrap" if axis.periodic else "edge"
            )
            sums, width = jnp.cumsum(wide, dim), 2 * reach + 1
            roots = (part(sums, width, None, dim) - part(sums, 0, -width, dim)) / width
    return 0.0 if roots is None else roots**4
