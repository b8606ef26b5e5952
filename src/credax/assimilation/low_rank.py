"""A deterministic filter whose covariance has a low rank, plus a diagonal."""

from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jaxtyping import ArrayLike

from credax.gauss import Conditional, Normal
from credax.gauss.checks import Numbers
from credax.gauss.roots import covariance_root, safe_sqrt, triangularise
from credax.infer.extended import Kept, given_all
from credax.infer.filtering import (
    Carry,
    Filter,
    Marginals,
    Row,
    Setting,
    checked_inflation,
    require_noisy_gaussian,
)
from credax.infer.stepping import tangents
from credax.ode.inputs import as_count
from credax.ode.limits import require_memory


class Belief(NamedTuple):
    mean: Array
    root: Array
    rest: Array  # the standard deviation that the root leaves out, of each unknown
    basis: Array  # orthonormal, and close to the leading eigenvectors


class LowRank(Filter):
    """The extended filter on the leading directions of the covariance. It needs no key.

    The variance that those leave out is kept for each unknown by itself. It widens the
    error bars and the sensors' noise, and data do not narrow it.

    Args:
        rank: The number of directions. At the size of the state nothing is left out.
        inflation: As in `EKF`.
    """

    rank: int = eqx.field(static=True)
    inflation: Numbers | None

    largest_affine: ClassVar[int] = 512

    def __init__(self, rank: int = 30, inflation: ArrayLike | None = None) -> None:
        self.rank, self.inflation = as_count(rank, "rank"), checked_inflation(inflation)

    def prepared(self, setting: Setting) -> Self:
        require_noisy_gaussian(setting, "LowRank")
        size, copies = (
            setting.system.size,
            len(setting.values) if setting.smooths else 1,
        )
        cure = "Give `smooth=False`, or a lower `rank`."
        require_memory(
            2 * copies * size * min(self.rank, size),
            setting.values.dtype,
            "LowRank",
            cure,
        )
        return self.uninflated_if_linear(setting)

    def start(self, setting: Setting, key: Array) -> Belief:
        system, dtype = setting.system, setting.values.dtype
        shape = system.size, min(self.rank, system.size)
        # Any fixed basis will do that is not orthogonal to the leading directions.
        basis = jnp.linalg.qr(jax.random.normal(jax.random.key(0), shape, dtype))[0]
        start = system.start_spread
        root = basis[:, :0] if start.cov is None else start.root(system.size)
        std = jnp.broadcast_to(start.std if start.cov is None else 0, system.size)
        return _truncated(jnp.asarray(system.mean), root, std.astype(dtype), basis)[0]

    def step(self, setting: Setting, carry: Carry, k: Array) -> tuple[Belief, Row, Any]:
        old, rank = carry.belief, carry.belief.root.shape[1]
        signs = (
            np.random.default_rng(0)
            .choice([-1, 1], len(old.mean))
            .astype(old.mean.dtype)
        )
        columns = jnp.hstack([old.root, (old.rest * signs)[:, None]])
        mean, moved, added, std, known = tangents(setting.passage, k, old.mean, columns)
        # The rest grows or decays as one vector like it does.
        before, after = (jnp.sum(x[:, -1] ** 2) for x in (columns, moved))
        std = safe_sqrt(std**2 + old.rest**2 * after / jnp.where(before > 0, before, 1))
        new, cross = _truncated(
            mean, jnp.hstack([moved[:, :-1], added]), std, old.basis
        )

        predicted, change = jax.linearize(lambda x: setting.observe(k, x), new.mean)
        seen = jax.vmap(change, 1, 1)(new.root)
        unexplained = (change(new.rest) ** 2 + change(new.rest * signs) ** 2) / 2
        variance = jnp.sum(seen**2, axis=1) + unexplained
        surprise, unused, predicted = setting.surprise(k, predicted, variance)
        noise = setting.noise_at(k).widened(unexplained)
        columns = jnp.hstack([surprise[:, None], seen])[None]
        white, normaliser = noise.whiten(columns, unused[None])
        surprise, seen = white[0, :, 0], white[0, :, 1:]
        eye = jnp.eye(rank, dtype=seen.dtype)
        lower = triangularise(jnp.hstack([eye, seen.T]), rank)
        narrowing = solve_triangular(lower, eye, lower=True).T
        shift = narrowing @ (narrowing.T @ (seen.T @ surprise))
        misfit = jnp.sum((surprise - seen @ shift) ** 2) + jnp.sum(shift**2)
        evidence = -misfit / 2 - jnp.log(jnp.diagonal(lower)).sum() - normaliser

        factor = self.widening(carry, unused)
        state = Normal(new.mean + new.root @ shift, factor * new.root @ narrowing)
        evidence = jnp.where(known, evidence, -jnp.inf)
        filtered = setting.described(k, state, new.rest)
        row = Row(evidence, misfit, ~unused, predicted, state.mean, filtered)
        cross = cross[:rank]
        own = covariance_root(eye - cross @ cross.T)
        backward = Conditional(cross @ narrowing, cross @ shift, own)
        kept = (Kept.of(state, backward, factor), new.rest) if setting.smooths else None
        return Belief(*state, new.rest, new.basis), row, kept

    def smoothed(
        self, setting: Setting, last: Any, kept: tuple[Kept, Array]
    ) -> Marginals:
        rows, states = jnp.arange(len(setting.values)), given_all(kept[0])[0]
        return jax.vmap(setting.described)(rows, states, kept[1])  # pyright: ignore[reportReturnType]


def _truncated(
    mean: Array, root: Array, std: Array, basis: Array
) -> tuple[Belief, Array]:
    """Of root rootᵀ + diag(std²), the part that its leading directions explain.

    Also gives the covariance of the root's white numbers with the new ones.
    """
    variance = jnp.sum(root**2, axis=1) + std**2
    largest = jnp.where(variance.any(), variance.max(), 1)
    eps, rank = jnp.finfo(mean.dtype).eps, basis.shape[1]
    for _ in range(2 if rank < len(mean) else 0):
        turned = root @ (root.T @ basis) + std[:, None] ** 2 * basis
        basis = jnp.linalg.qr(turned + eps**0.5 * largest * basis)[0]
    faint = 100 * eps * jnp.sqrt(largest) * jnp.eye(rank, dtype=mean.dtype)
    parts = basis.T @ root, basis.T * std[None]
    lower = triangularise(jnp.hstack([*parts, faint]), rank)
    cross, own = (solve_triangular(lower, x, lower=True).T for x in parts)
    kept = root @ cross + std[:, None] * own
    left = variance - jnp.sum(kept**2, axis=1)
    rest = safe_sqrt(jnp.where(left > 1000 * eps * variance, left, 0))
    return Belief(mean, kept, rest, basis), cross
