"""How far a start, a coefficient or a source may differ from what its nodes suggest."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.pde.axis import Axis
from credax.pde.differences import Differences
from credax.pde.spectral import Fourier
from credax.pde.stencils import along, padded, part, sliding

# A start is read at this many places in each cell, in one, two and three dimensions.
SAMPLES = 32, 8, 4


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
            total += (_aliased if isinstance(axis, Fourier) else _rough)(u, axis, dim)
    return total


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
    modes = jnp.moveaxis(jnp.fft.rfft(u, axis=dim), dim, -1)
    count = modes.shape[-1]
    sizes = abs(modes).reshape(-1, count).max(axis=0)
    # Symmetry may empty every other mode, so the last two stand for the end.
    envelope = jnp.maximum(jax.lax.cummax(sizes, reverse=True), sizes[-2:].max())
    share = envelope[-1] / jnp.where(envelope > 0, envelope, 1)
    below_end = np.linspace(2, 0, count, dtype=sizes.dtype)
    share *= share[count // 2] ** below_end
    doubt = jnp.fft.irfft(-2 * modes * along(share, -1, u.ndim), axis.points)
    return jnp.moveaxis(doubt, -1, dim)


def coefficient_doubt(
    nodal: Array, on_faces: Array, axis: Differences, dim: int
) -> Array:
    """How much the values between the nodes differ from their interpolation."""
    missed = abs(on_faces - axis.to_faces(nodal, dim, 0))
    return sliding((0.5, 0.5), padded(missed, 0, int(axis.periodic), dim, "wrap"), dim)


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
        if isinstance(axis, Differences):
            doubts.append(_between_nodes(read, shifted, rivals, dim))

    def total(u: Array, *parts: Array) -> Array:
        # The start need not be defined at an end that the boundary overwrites.
        return sum((jnp.where(jnp.isfinite(x), x, 0) for x in parts), jnp.zeros_like(u))

    return jax.tree.map(total, nodal, *doubts)


def _between_nodes(
    read: Callable[..., PyTree], nodal: PyTree, axes: list[Axis], dim: int
) -> PyTree:
    """What interpolation misses in each cell, shared between the nodes at its ends."""
    axis, count = axes[dim], SAMPLES[len(axes) - 1]
    cells = along(np.arange(axis.points) < axis.points - 1 + axis.periodic, dim, -dim)
    per_node = along(axis.spacing / axis.weights, dim, -dim)

    def add(totals: PyTree, share: Array) -> tuple[PyTree, None]:
        points: list = [each.nodes for each in axes]
        points[dim] = jnp.minimum(axis.nodes + share * axis.spacing, axis.high)
        index, weights = jax.vmap(axis.interpolation)(points[dim])

        def one(total: Array, u: Array, true: Array) -> Array:
            near = jnp.moveaxis(u, dim, -1)[..., index]
            guess = (near * jnp.broadcast_to(weights, near.shape)).sum(axis=-1)
            missed = true - jnp.moveaxis(guess, -1, dim)
            missed = jnp.where(jnp.broadcast_to(cells, u.shape), missed, 0)
            shared = (1 - share) * missed + share * jnp.roll(missed, 1, dim)
            return total + (
                shared * jnp.broadcast_to(per_node, u.shape) / count
            ).astype(u.dtype)

        return jax.tree.map(one, totals, nodal, read(points)), None

    shares = (jnp.arange(count) + 0.5) / count
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, nodal), shares)[0]
