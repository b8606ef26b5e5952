"""The state's passage from each data time to the next, as a filter needs it."""

import jax
import jax.numpy as jnp
from jax import Array

from credax.gauss.roots import covariance_root, safe_sqrt
from credax.infer.system import System
from credax.ode.path import Path
from credax.ode.problem import Problem
from credax.ode.process import MAX_LINEARISED, Advanced, advance
from credax.tracing.pytree import pytree


@pytree
class Exact:
    """Of an affine field, about its path if it is forced."""

    matrices: Array
    offsets: Array
    roots: Array
    index: Array
    start: Array
    forced: Path | None

    def __call__(self, k: Array, x: Array) -> Advanced:
        which = jnp.asarray(self.index)[k]
        matrix, root = self.matrices[which], self.roots[which]
        if self.forced is None:
            mean = matrix @ x + self.offsets[which]
            return Advanced(mean, matrix, root, 0 * mean[:, None], jnp.array(True))
        path = self.forced
        before = jnp.where(k > 0, path.mean[k - 1], self.start)
        mean = path.mean[k] + matrix @ (x - before)
        return Advanced(mean, matrix, root, path.shape[k][:, None], path.known[k])


@pytree
class Integrated:
    """Linearised about the solution from `x`."""

    problem: Problem
    knots: Array
    process: Array | None

    def __call__(self, k: Array, x: Array) -> Advanced:
        span = jax.lax.dynamic_slice_in_dim(self.knots, k, 2)
        return advance(self.problem, x, span, self.process, k == 0)


@pytree
class Steps:
    passage: Exact | Integrated
    lengths: Array
    looseness: Array | None

    @staticmethod
    def of(system: System) -> "Steps":
        return Steps(_passage(system), system.times.steps, system.looseness)

    def __call__(self, k: Array, x: Array) -> Advanced:
        """From `x` at the time before, to the data time `k`."""
        new = self.passage(k, x)
        if self.looseness is None:
            return new
        loose = jnp.diag(self.looseness * safe_sqrt(jnp.asarray(self.lengths)[k]))
        return new._replace(error=jnp.hstack([new.error, loose]))


def _passage(system: System) -> Exact | Integrated:
    if system.affine is not None:
        linear = system.linear()
        matrices, offsets, covs, index = linear.transitions(linear.process)
        forced = system.path() if system.is_forced() else None
        return Exact(matrices, offsets, _roots(covs), index, system.mean, forced)
    if system.size > MAX_LINEARISED:
        raise ValueError(
            f"With an uncertain start, process noise or `data_adaptive`, a nonlinear "
            f"model may have {MAX_LINEARISED} unknowns, and this has {system.size}. Give "
            "a known `y0`, built from sampled parameters or by cx.latent_trajectory, and "
            "no process noise."
        )
    assert system.problem is not None
    process = system.process and system.process.matrix(system.size)
    return Integrated(system.problem, system.knots, process)


_roots = jax.jit(jax.vmap(covariance_root))
