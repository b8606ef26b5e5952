"""The state's passage from each data time to the next, as a filter needs it.

Called, a passage is linearised about one state. `scattered` moves many, a row each, and
with a key adds process noise and the solver's error to them.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from credax.gauss.roots import covariance_root, safe_sqrt
from credax.gauss.spread import Spread
from credax.infer.discrete import Map
from credax.infer.system import System
from credax.ode.path import Path, solved
from credax.ode.problem import Problem
from credax.ode.process import Advanced, advance, within
from credax.tracing.pytree import pytree

# Tangents are differences over this share of the widest direction.
NUDGE = 0.05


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
            return Advanced(mean, matrix, root, root[:, :0], jnp.array(True))
        path = self.forced
        before = jnp.where(k > 0, path.mean[k - 1], self.start)
        mean = path.mean[k] + matrix @ (x - before)
        return Advanced(mean, matrix, root, path.shape[k][:, None], path.known[k])

    def scattered(
        self, k: Array, members: Array, key: Array | None, substeps: int
    ) -> tuple[Array, Array]:
        origin = self(k, jnp.zeros_like(members[0]))
        members = members @ origin.matrix.T + origin.mean[None]
        if key is not None:
            root = jnp.hstack([origin.noise, origin.error])
            white = Spread(jnp.ones(())).draws(key, (len(members), root.shape[1]))
            members += white @ root.T
        return members, origin.known


@pytree
class Integrated:
    """By the solver."""

    problem: Problem
    knots: Array
    process: Spread | None

    def __call__(self, k: Array, x: Array) -> Advanced:
        process = self.process and self.process.matrix(len(x))
        return advance(self.problem, x, self.span(k), process, k == 0)

    def scattered(
        self, k: Array, members: Array, key: Array | None, substeps: int
    ) -> tuple[Array, Array]:
        """Noise enters at both ends of each substep, which errs on the wide side."""
        span, is_noisy = self.span(k), key is not None and self.process is not None
        count = substeps if is_noisy else 1
        ends = jnp.linspace(span[0], span[1], count + 1)

        def kicked(members: Array, j: Array) -> Array:
            if key is None or self.process is None:
                return members
            time = (span[1] - span[0]) / jnp.where(j % count == 0, 2 * count, count)
            noise = self.process.draws(jax.random.fold_in(key, j), members.shape)
            return members + safe_sqrt(time) * noise

        def substep(members: Array, j: Array) -> tuple[Array, Array]:
            def moved(x: Array) -> Path:
                part = jax.lax.dynamic_slice_in_dim(ends, j, 2)
                return solved(*within(self.problem, x, part, (k == 0) & (j == 0)))

            mean, shape, _, known = (rows[:, 0] for rows in jax.vmap(moved)(members))
            if key is not None:
                own = jax.random.fold_in(key, count + 1 + j)
                mean += shape * jax.random.normal(own, (len(mean), 1), mean.dtype)
            return kicked(mean, j + 1), known.all()

        first = kicked(members, jnp.int32(0))
        members, known = jax.lax.scan(substep, first, jnp.arange(count))
        return members, known.all()

    def span(self, k: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(self.knots, k, 2)


Passage = Exact | Integrated | Map


def passage_of(system: System) -> Passage:
    if system.map is not None:
        return system.map
    if system.affine is None:
        assert system.problem is not None
        # The intervals share the steps, or a wild draw would use all of them in each.
        most, count = system.problem.max_steps, len(system.times.order)
        share = (most // max(count // 4, 1)).clip(min=most.clip(max=10_000))
        problem = dataclasses.replace(system.problem, max_steps=share)
        return Integrated(problem, system.knots, system.process)
    linear = system.linear()
    matrices, offsets, covs, index = linear.transitions(linear.process)
    forced = system.path() if system.is_forced() else None
    return Exact(matrices, offsets, _roots(covs), index, system.mean, forced)


_roots = jax.jit(jax.vmap(covariance_root))


def tangents(
    passage: Passage, k: Array, x: Array, columns: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """A passage with no matrix of the state's size, unless it has one already.

    Gives the state, where the `columns` went, the noise as a root and as an independent
    std, and whether the state is known. A solver's process noise enters at the end.
    """
    if isinstance(passage, Exact):
        mean, matrix, noise, error, known = passage(k, x)
        return mean, matrix @ columns, jnp.hstack([noise, error]), 0 * x, known

    # Central differences serve any solver, and have derivatives of their own.
    lengths = jax.lax.stop_gradient(jnp.linalg.norm(columns, axis=0))
    reach = NUDGE * lengths.max() / jnp.where(lengths > 0, lengths, 1)
    reach = jnp.where(reach > 0, reach, 1)
    offsets = (columns * reach[None]).T
    points = x[None] + jnp.vstack([0 * offsets[:1], offsets, -offsets])
    points, known = passage.scattered(k, points, None, 1)
    above, below = jnp.split(points[1:], 2)
    moved = (above - below).T / (2 * reach[None])
    if isinstance(passage, Map):
        time, error = jnp.asarray(passage.counts)[k].astype(x.dtype), x[:, None][:, :0]
    else:
        problem, span = within(passage.problem, x, passage.span(k), k == 0)
        time, error = span[1] - span[0], solved(problem, span).shape.T
    process, scale = passage.process or Spread(jnp.zeros((), x.dtype)), safe_sqrt(time)
    if process.cov is not None:
        error = jnp.hstack([scale * process.root(len(x)), error])
    std = jnp.broadcast_to(scale * process.std * (process.cov is None), x.shape)
    return points[0], moved, error, std, known
