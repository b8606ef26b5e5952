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
from credax.pde.differences import Volumes
from credax.pde.doubts import nearby
from credax.pde.plan import Plan
from credax.pde.scheme import rms
from credax.pde.spectral import Fourier
from credax.pde.stencils import along, padded, part

# Once a gap is this share of the field's variation, it no longer tells where the error is.
ASTRAY, LOST = 0.1, 0.4
# A gap may vanish everywhere at once, so this much of its last change counts too.
BRIDGE = 0.5
# Short waves carry their error anywhere, so no node has less than this share of it.
WAVE_SPREAD = 0.2


class Gap(NamedTuple):
    now: Array
    change: Array  # over the last step

    def split(self, plan: Plan) -> list["Gap"]:
        return list(map(Gap, *map(plan.split, self)))


class Unseen(NamedTuple):
    """Errors of the grid that the gap does not hold."""

    lost: Array  # for each component, the gaps that grew too large to follow
    # The share of the box that fronts may have crossed while stuck to the nodes.
    travel: Array


def bars(
    plan: Plan,
    mean: Array,
    in_time: Gap,
    ratio: float,
    in_space: Gap | None,
    unseen: Unseen,
    shared: Array,
) -> tuple[Array, Array | None, Array]:
    """The standard deviations in time and in space, and the shapes of the errors.

    `ratio` is that of the gap in time to the error, and `shared` is the error that the
    twins have in common. The shapes are three vectors whose
    squares add up to one: the two gaps', and that of what is independent between nodes.
    """
    rows = []
    fields = plan.split(mean)
    apart = in_space.split(plan) if in_space else [None] * len(fields)
    for u, gap, other, beyond, alike in zip(
        fields, in_time.split(plan), apart, unseen.lost, shared, strict=True
    ):
        # Twins that have drifted apart, as in chaos, no longer bound the error.
        drift = rms(gap.now) * jnp.minimum(_share(gap.now, u) / LOST, 1) ** 2
        rounding = 4 * jnp.finfo(mean.dtype).eps * stop_gradient(abs(u).max())
        time = norm(_local(plan, gap) / ratio, drift, rounding, alike)
        # Where a front has got to is not known, so all nodes share that doubt.
        extent = stop_gradient(2 * abs(u - u.mean()).max())
        beyond += extent * jnp.sqrt(jnp.minimum(unseen.travel, 0.25))
        space = norm(_in_space(plan, other, u), beyond) if other else 0 * time
        signed = [gap.now / ratio, other.now if other else 0 * u]
        rows.append(
            [
                time.astype(u.dtype),
                space.astype(u.dtype),
                *_shapes(signed, norm(time, space)),
            ]
        )
    time, space, *shapes = (plan.joined(list(each)) for each in zip(*rows, strict=True))
    return time, None if in_space is None else space, stop_gradient(jnp.stack(shapes))


def _in_space(plan: Plan, gap: Gap, u: Array) -> Array:
    share = _share(gap.now, u)
    astray = rms(gap.now) * jnp.clip((share - ASTRAY) / (LOST - ASTRAY), 0, 1)
    widening = max(axis.widening for axis in plan.grid.axes)
    return widening * norm(
        _local(plan, gap), astray, _wake(plan, gap.now), *_shortest(plan, u)
    )


def _shortest(plan: Plan, u: Array) -> Iterator[Array]:
    """A wave two cells long cannot travel on either Fourier grid, so all of it is in doubt."""
    for dim, axis in enumerate(plan.grid.axes, -plan.rank):
        if isinstance(axis, Fourier) and axis.points % 2 == 0 and plan.has_fast_waves:
            signs = along((-1) ** np.arange(axis.points), dim, plan.rank)
            yield stop_gradient(
                abs((signs.astype(u.dtype) * u).mean(dim, keepdims=True))
            )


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


def _local(plan: Plan, gap: Gap) -> Array:
    """Its neighbours bridge the places where a gap changes sign."""
    size = stop_gradient(jnp.maximum(*(abs(u).max() for u in gap)))
    now, change = (u / jnp.where(size > 0, size, 1) for u in gap)
    square = around = (now * now.conj() + BRIDGE**2 * change * change.conj()).real
    for dim, axis in enumerate(plan.grid.axes, -plan.rank):
        around = functools.reduce(jnp.add, nearby(around, axis, dim, 2)) / 5
    spread = max(WAVE_SPREAD * plan.has_fast_waves, *(x.spread for x in plan.grid.axes))
    return size * safe_sqrt(square + around + spread**2 * square.mean())


def _share(gap: Array, u: Array) -> Array:
    gap, variation = stop_gradient((rms(gap), rms(u - u.mean())))
    return jnp.where(gap < variation, gap / variation, 1)


def _shapes(signed: list[Array], std: Array) -> list[Array]:
    shares = [jnp.where(std > 0, gap / std, 0) for gap in signed]
    known = norm(*map(abs, shares))
    # What the gaps leave of the bars has their shape too, except where they vanish.
    whole = jnp.hypot(known, 0.1)
    shapes = [
        *(share / whole for share in shares),
        (0.1 / whole).astype(signed[0].dtype),
    ]
    if jnp.iscomplexobj(signed[0]):
        return [2**0.5 * shapes[0], 2**0.5 * shapes[1], (1 + 1j) * shapes[2]]
    return shapes
