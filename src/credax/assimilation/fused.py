"""The square-root filter and smoother of a small affine model, as one kernel.

The algebra is that of `EKF`, with Gram-Schmidt in place of calls to LAPACK. Its
triangular factor is as accurate as Householder's (Björck and Paige 1992).
"""

import jax
import jax.numpy as jnp
from jax import Array

from credax.assimilation.moves import tabulated
from credax.gauss import Conditional, Normal
from credax.gauss.small import product
from credax.gauss.spread import Spread, log_normaliser
from credax.infer.extended import Kept
from credax.infer.filtering import Marginals, Row, Setting
from credax.infer.stepping import Exact
from credax.tracing.kernel import in_one_kernel

Outcome = tuple[Row, Marginals | None, Normal]
# A sum of squares below this has lost digits to underflow.
FAINTEST = 1e-290


def fused(setting: Setting, start: Normal) -> Outcome:
    """The rows, the smoothed states and the last belief. It has no derivative."""
    assert isinstance(setting.noise, Spread)
    shared = setting.noise.shared_root(setting.values.shape[1])
    return in_one_kernel(_both_ways, (setting, tabulated(setting), shared, start))


def _both_ways(inputs: tuple[Setting, Exact, Array, Normal]) -> Outcome:
    setting, moves, shared, start = inputs
    size, (count, sensors) = setting.system.size, setting.values.shape
    eye = jnp.eye(size, dtype=start.mean.dtype)

    def forward(belief: Normal, k: Array) -> tuple[Normal, tuple[Row, Kept | None]]:
        which = moves.index[k]
        matrix = moves.matrices[which]
        mean = product(matrix, belief.mean) + moves.offsets[which]
        root = jnp.hstack([product(matrix, belief.root), moves.roots[which]])
        expected, change = jax.linearize(lambda x: setting.observe(k, x), mean)
        seen = jax.vmap(change, 1, 1)(root)
        surprise, unused, predicted = setting.surprise(k, expected, (seen**2).sum(1))

        seen = jnp.where(unused[:, None], 0, jnp.hstack([seen, shared]))
        own = setting.noise_at(k).by_time(unused)
        top = jnp.hstack([seen, own[:, None] * jnp.eye(sensors, dtype=own.dtype)])
        rest = [root, eye] if setting.smooths else [root]
        rest = [jnp.pad(x, ((0, 0), (0, top.shape[1] - x.shape[1]))) for x in rest]
        joint = _lower(jnp.vstack([top, *rest]))

        # What is left of the surprise, and below it the mean's shift, negated.
        left = jnp.pad(surprise, (0, len(joint) - sensors))
        misfit = normaliser = jnp.zeros((), left.dtype)
        for i in range(sensors):
            white = left[i] / joint[i, i]
            left, misfit = left - white * joint[:, i], misfit + white**2
            normaliser += log_normaliser(joint[i, i], unused[i])
        shift, root = -left[sensors:], joint[sensors:, sensors:]
        belief = Normal(mean + shift[:size], root[:size, :size])
        evidence = -misfit / 2 - normaliser
        evidence = jnp.where(jnp.isfinite(belief.mean).all(), evidence, -jnp.inf)
        described = setting.described(k, belief)
        row = Row(evidence, misfit, ~unused, predicted, belief.mean, described)
        link = Conditional(root[size:, :size], shift[size:], root[size:, size:])
        return belief, (row, Kept(belief, link) if setting.smooths else None)

    def backward(white: Normal, inputs: tuple) -> tuple[Normal, Marginals | None]:
        k, ((mean, root), (matrix, offset, noise)) = inputs
        state = Normal(mean + product(root, white.mean), product(root, white.root))
        root = _lower(jnp.hstack([product(matrix, white.root), noise]))
        earlier = Normal(product(matrix, white.mean) + offset, root)
        return earlier, setting.described(k, state)

    ks = jnp.arange(count)
    last, (rows, kept) = jax.lax.scan(forward, start, ks)
    if kept is None:
        return rows, None, last
    white = Normal(jnp.zeros_like(last.mean), eye)
    return rows, jax.lax.scan(backward, white, (ks, kept), reverse=True)[1], last


def _lower(root: Array) -> Array:
    """`triangularise` by modified Gram-Schmidt, in elementwise operations."""
    size = len(root)

    def project(rest: Array, i: Array) -> tuple[Array, Array]:
        pivot = jax.lax.dynamic_index_in_dim(rest, i, 1)
        overlaps = product(pivot.T, rest)[0]
        square = jax.lax.dynamic_index_in_dim(overlaps, i, keepdims=False)
        inverse = jnp.where(square < FAINTEST, 0, 1 / square)
        return rest - pivot * (overlaps * inverse)[None], overlaps * jnp.sqrt(inverse)

    # Transposed and padded, the rows fill the processor's vectors.
    rest = jnp.pad(root.T, ((0, 0), (0, -size % 4)))
    columns = jax.lax.scan(project, rest, jnp.arange(size, dtype=jnp.uint32))[1]
    return jnp.tril(columns[:, :size].T)
