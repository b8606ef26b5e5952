"""How far a start, a coefficient or a source may differ from what its nodes suggest."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.pde.axis import Axis, Staggered
from credax.pde.differences import Differences
from credax.pde.stencils import along, padded, part, sliding

# A start is read at this many places in each cell, along each axis.
SAMPLES = 8


def nearby(u: Array, axis: Axis, dim: int, reach: int) -> list[Array]:
    """`u` at each node's neighbours, up to `reach` on each side, and at itself."""
    wide = padded(u, reach, reach, dim, "wrap" if axis.periodic else "edge")
    return [part(wide, k, k + u.shape[dim], dim) for k in range(2 * reach + 1)]


def moved(u: Array, axes: Sequence[Axis], onto: Sequence[Axis]) -> Array:
    for dim in range(-len(axes), 0):
        u = u if u.shape[dim] == 1 else axes[dim].resampled(u, dim, onto[dim])
    return u


def array_doubt(u: Array, axes: Sequence[Axis]) -> Array:
    """What the nodes leave open of values that are known nowhere else."""
    if jnp.iscomplexobj(u):
        return jax.lax.complex(array_doubt(u.real, axes), array_doubt(u.imag, axes))
    total = jnp.zeros_like(u)
    for dim, axis in enumerate(axes, -len(axes)):
        if u.shape[dim] > 4:
            total += (_rough if isinstance(axis, Differences) else _aliased)(
                u, axis, dim
            )
            total += _hidden_peak(u, axis, dim)
    return total


def _hidden_peak(u: Array, axis: Axis, dim: int) -> Array:
    """Two nodes far above their neighbours may be the flanks of a bell between them."""
    _, before, low, high, after = nearby(u, axis, dim, 2)
    sign = jnp.sign(low)
    inner, outer = (
        jnp.minimum(sign * low, sign * high),
        jnp.maximum(sign * before, sign * after),
    )
    is_bell = (inner > 5 * outer) & (sign * before > 0) & (sign * after > 0)
    a, b, c, d = (
        jnp.log(jnp.where(is_bell, abs(x), 1)) for x in (before, low, high, after)
    )
    # A parabola through their logarithms.
    bend = (b + c - a - d) / 4
    top = (
        (b + c) / 2
        + bend / 4
        + jnp.minimum((b - c) ** 2 / jnp.where(is_bell, 4 * bend, 1), bend)
    )
    return jnp.where(is_bell, sign * jnp.exp(top) * jnp.sqrt(np.pi / bend), 0)


def _rough(u: Array, axis: Axis, dim: int) -> Array:
    """At a jump or a kink, about what half a cell's shift would change."""

    def second_difference(u: Array) -> Array:
        return sliding((1, -2, 1), u, dim)

    wide = padded(u, 2, 2, dim, "wrap") if axis.periodic else u
    second = second_difference(wide)
    fourth = abs(second_difference(second))
    if axis.periodic:
        second = part(second, 1, -1, dim)
    else:
        second, fourth = padded(second, 1, 1, dim), padded(fourth, 2, 2, dim)
    # Differences shrink with their order only where the nodes resolve the values.
    rough = fourth > 0.9 * jnp.max(jnp.array(nearby(abs(second), axis, dim, 1)), axis=0)
    # Lowering a peak adds to the error of the differences, and does not cancel it.
    peak = sum(nearby(second + abs(second) / 2, axis, dim, 2)) < 0
    return jnp.where(rough, jnp.where(peak, -fourth, fourth) / 16, 0)


def _aliased(u: Array, axis: Axis, dim: int) -> Array:
    """The waves beyond the shortest, if the spectrum goes on falling as it ends."""
    if not axis.periodic:  # Chebyshev's series is that of the cosines of an angle
        u = jnp.concatenate([u, jnp.flip(part(u, 1, -1, dim), dim)], dim)
    modes = jnp.moveaxis(jnp.fft.rfft(u, axis=dim), dim, -1)
    count = modes.shape[-1]
    sizes = abs(modes).reshape(-1, count).max(axis=0)
    # Symmetry may empty every other mode, so the last two stand for the end.
    envelope = jnp.maximum(jax.lax.cummax(sizes, reverse=True), sizes[-2:].max())
    share = envelope[-1] / jnp.where(envelope > 0, envelope, 1)
    below_end = np.linspace(2, 0, count, dtype=sizes.dtype)
    share *= share[count // 2] ** below_end
    doubt = jnp.fft.irfft(-2 * modes * along(share, -1, u.ndim), u.shape[dim])
    return jnp.moveaxis(doubt[..., : axis.points], -1, dim)


def coefficient_doubt(
    nodal: Array, on_faces: Array, axis: Staggered, dim: int
) -> Array:
    """How much the values between the nodes differ from their interpolation."""
    missed = on_faces - axis.to_faces(nodal, dim, 0)
    # Two jumps must not cancel. But a polynomial's misses alternate, and rightly do.
    missed = -abs(missed) / 2 if isinstance(axis, Differences) else missed
    return sliding((1, 1), padded(missed, 0, int(axis.periodic), dim, "wrap"), dim)


def start_doubt(
    start: Callable[..., PyTree], nodal: PyTree, axes: Sequence[Axis]
) -> PyTree:
    """What reading a start between the nodes would change at them."""
    rivals = [axis.rival() for axis in axes]

    def read(points: Sequence[Array | np.ndarray]) -> PyTree:
        return start(*jnp.meshgrid(*points, indexing="ij"))

    shifted = read([axis.nodes for axis in rivals])
    doubts = [jax.tree.map(lambda u, v: moved(v, rivals, axes) - u, nodal, shifted)]
    for dim, axis in enumerate(rivals, -len(axes)):
        if isinstance(axis, Staggered):
            doubts.append(_between_nodes(read, shifted, rivals, dim))

    def total(u: Array, *parts: Array) -> Array:
        # The start need not be defined at an end that the boundary overwrites.
        return sum((jnp.where(jnp.isfinite(x), x, 0) for x in parts), jnp.zeros_like(u))

    return jax.tree.map(total, nodal, *doubts)


def _between_nodes(
    read: Callable[..., PyTree], nodal: PyTree, axes: list[Axis], dim: int
) -> PyTree:
    """What interpolation misses in each cell, shared between the nodes at its ends."""
    axis = axes[dim]
    widths = np.diff(axis.nodes, append=axis.high)
    shares = (np.arange(SAMPLES) + 0.5) / SAMPLES

    def missed(share: Array) -> PyTree:
        points: list = [each.nodes for each in axes]
        points[dim] = axis.nodes + share * widths
        index, weights = jax.vmap(axis.interpolation)(points[dim])

        def one(u: Array, true: Array) -> Array:
            u, own = jnp.moveaxis(u, dim, -1), weights.astype(u.dtype)
            if index is None:
                guess = jnp.einsum("...j,ij->...i", u, own)
            else:
                guess = jnp.einsum("...ij,ij->...i", u[..., index], own)
            return (true - jnp.moveaxis(guess, -1, dim)).astype(u.dtype)

        return jax.tree.map(one, nodal, read(points))

    def shared(misses: Array) -> Array:
        misses *= along(widths, dim, misses.ndim)
        total = misses.mean(axis=0)
        upper = (misses * along(shares, -misses.ndim, misses.ndim)).mean(axis=0)
        # The samples leave a jump's place open by their own spacing.
        open_ = jnp.where(total.real < 0, -1, 1) * abs(misses).mean(axis=0) / SAMPLES
        at_nodes = total - upper + open_ + jnp.roll(upper + open_, 1, dim)
        return at_nodes / along(axis.weights, dim, total.ndim)

    return jax.tree.map(shared, jax.lax.map(missed, jnp.asarray(shares)))
