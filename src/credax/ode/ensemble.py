"""A solve with uncertain inputs: the solves at many values of them, and their moments."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import PyTree

from credax.gauss.roots import covariance_root, safe_sqrt
from credax.gauss.spread import Spread
from credax.ode.accuracy import missed
from credax.ode.job import Answer, Job, Task, combined
from credax.ode.loop import Ending
from credax.ode.process import wandering
from credax.ode.propagation import Points, Propagation
from credax.ode.result import Result, is_failure
from credax.tracing.program import Program
from credax.tracing.pytree import pytree, static

# A Gaussian's tails reach into any forbidden region, such as that of negative rates.
# Solves that fail there are left out, up to this probability in all.
NEGLIGIBLE = 1e-3


@pytree
class Ensemble:
    """Its members are indexed by standard normal variables, one an uncertain number."""

    job: Task  # at the inputs' mean
    shifted: Program  # from the inputs' offsets to a job
    spreads: list[Spread]
    sizes: tuple[int, ...] = static()
    rule: Propagation
    process: Array | None

    def answer(self, ts: Array, in_order: bool) -> Answer:
        answer, job = self._propagated(ts, in_order), self.job
        return (
            job.with_grid_error(answer, ts, in_order)
            if isinstance(job, Job)
            else answer
        )

    def input_paths(self, ts: Array, key: Array, count: int) -> PyTree:
        """Solutions for random inputs: samples first, then time."""
        draws = jax.random.normal(key, (count, sum(self.sizes)), ts.dtype)
        answers = jax.lax.map(
            lambda offsets: self._member(offsets).answer(ts, False),
            self._offsets(draws),
        )
        # The moments leave out failed solves, so another draw stands in for each.
        good = ~is_failure(answers.ending.result)
        index = jax.lax.cummax(jnp.where(good, jnp.arange(count), jnp.argmax(good)))
        index = jnp.where(good | ~good.any(), jnp.arange(count), index)
        return jax.tree.map(lambda paths: paths[index], answers.mean)

    def white_process_paths(self, ts: Array, key: Array, count: int) -> PyTree:
        """The noise's effect at the inputs' mean, scaled to unit variance."""
        assert self.process is not None and isinstance(self.job, Job)
        chain, places, _ = wandering(self.job.problem, self.process, ts)
        paths = _divided(chain.sample(key, count), chain.marginals().std[None])
        return self.job.as_deviations(ts, paths[:, places])

    def process_correlations(self, ts: Array) -> Array:
        assert self.process is not None and isinstance(self.job, Job)
        chain, places, _ = wandering(self.job.problem, self.process, ts)
        marginals = chain.marginals()
        root = _divided(marginals.root, marginals.std[..., None])[places]
        return self.job.between_entries(ts, root @ root.mT)

    def _propagated(self, ts: Array, in_order: bool) -> Answer:
        solve = functools.partial(self._member_answer, ts, in_order)
        size = sum(self.sizes)
        if not size:
            return solve(jnp.zeros(0, ts.dtype))
        if isinstance(self.rule, Points):
            points, weights = (jnp.asarray(x, ts.dtype) for x in self.rule.points(size))
            members = jax.lax.map(solve, self._offsets(points))
            answer, root = _pooled(members, weights)
        else:

            def along(direction: Array) -> tuple[Any, Answer]:
                def spreading(offsets: Array) -> tuple[Any, Answer]:
                    answer = solve(offsets)
                    return _spreading(answer), answer

                origin = jnp.zeros(size, ts.dtype)
                return jax.jvp(spreading, (origin,), (direction,), has_aux=True)[1:]

            directions = self._offsets(jnp.eye(size, dtype=ts.dtype))
            root, answer = jax.vmap(along, out_axes=(0, None))(directions)
        std, logged, found = jax.tree.map(_norms, root)
        std = jax.tree.map(
            lambda m, s: jnp.where(jnp.isnan(m), jnp.nan, s), answer.mean, std
        )
        ending, log = answer.ending, answer.ending.log
        if log is not None:
            time_std, state_std = combined((log.time_std, log.std), logged)
            ending = ending._replace(log=log._replace(time_std=time_std, std=state_std))
        if answer.unknowns is not None:
            values, own = answer.unknowns
            answer = answer._replace(unknowns=(values, combined(own, found)))
        parts = answer.parts | {"inputs": std}
        columns = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), root[0])
        return answer._replace(parts=parts, ending=ending, root=columns)

    def _offsets(self, points: Array) -> Array:
        blocks = jnp.split(points, np.cumsum(self.sizes)[:-1], axis=1)
        offsets = [
            block * jnp.reshape(std, (1, -1))
            if cov is None
            else block @ covariance_root(jnp.asarray(cov)).T
            for block, (std, cov) in zip(blocks, self.spreads, strict=True)
        ]
        return jnp.hstack(offsets).astype(points.dtype)

    def _member(self, offsets: Array) -> Any:
        return self.job.with_inputs_of(self.shifted(offsets))

    def _member_answer(self, ts: Array, in_order: bool, offsets: Array) -> Answer:
        job = self._member(offsets)
        answer = job.answer(ts, in_order)
        if self.process is None:
            return answer
        chain, places, known = wandering(job.problem, self.process, ts)
        std = jnp.where(known[:, None], chain.marginals().std[places], jnp.nan)
        std = jax.tree.map(jnp.abs, job.as_deviations(ts, std[None]))
        return answer._replace(
            parts=answer.parts | {"process": jax.tree.map(lambda x: x[0], std)},
            ending=missed(answer.ending, ~known.all(), Result.process_failed),
        )


def _spreading(answer: Answer) -> tuple[PyTree, Any, Any]:
    """What the inputs spread: the solution, events' times and states, and parameters."""
    log, unknowns = answer.ending.log, answer.unknowns
    return answer.mean, log and (log.time, log.mean), unknowns and unknowns[0]


def _pooled(members: Answer, weights: Array) -> tuple[Answer, Any]:
    """The members' mean and errors, and a root of their spread. The first is central."""

    def shares(values: Array) -> Array:
        weighted = jnp.where(jnp.isnan(values), 0, _along(weights, values))
        return _divided(weighted, weighted.sum(axis=0, keepdims=True))

    def average(values: Array) -> Array:
        # Measured from the first, so that what does not vary keeps its digits.
        first = stop_gradient(_filled(values[:1]))
        return first[0] + (shares(values) * (_filled(values) - first)).sum(axis=0)

    def rms(values: Array) -> Array:
        return _norms(jnp.sqrt(shares(values)) * _filled(values))

    def root(values: Array) -> Array:
        return jnp.sqrt(shares(values)) * (_filled(values) - average(values)[None])

    def where_known(values: Array, pooled: Array) -> Array:
        lost = jnp.where(jnp.isnan(values), _along(weights, values), 0).sum(axis=0)
        return jnp.where(lost > NEGLIGIBLE, jnp.nan, pooled)

    mean = jax.tree.map(lambda x: where_known(x, average(x)), members.mean)
    parts = jax.tree.map(lambda x: where_known(x, rms(x)), members.parts)
    ending, logs = _ending(members.ending, weights), members.ending.log
    if logs is not None and ending.log is not None:
        # The k-th event is pooled over the members that have one.
        pooled = {"time": average, "mean": average, "time_std": rms, "std": rms}
        fields = {
            name: jnp.where(jnp.isnan(x := getattr(logs, name))[0], jnp.nan, pool(x))
            for name, pool in pooled.items()
        }
        ending = ending._replace(log=ending.log._replace(**fields))
    search = jax.tree.map(lambda x: x[0], members.search)
    unknowns = members.unknowns and tuple(
        jax.tree.map(lambda x, pool=pool: where_known(x, pool(x)), part)
        for pool, part in zip((average, rms), members.unknowns, strict=True)
    )
    answer = Answer(mean, parts, ending, search, None, unknowns)
    return answer, jax.tree.map(root, _spreading(members))


def _ending(endings: Ending, weights: Array) -> Ending:
    """The central member's, unless too many others failed."""
    failed = is_failure(endings.result)
    order = jnp.argsort(jnp.where(failed, jnp.nan_to_num(endings.reached), jnp.inf))
    too_many = jnp.cumsum(jnp.where(failed, weights, 0)[order]) > NEGLIGIBLE
    central, decisive = (
        jax.tree.map(lambda x, index=index: x[index], endings)
        for index in (0, order[jnp.argmax(too_many)])
    )
    is_short = decisive.result == Result.error_not_met
    cause = Result.where(is_short, Result.error_not_met, Result.inputs_failed)
    spoilt = too_many[-1] & ~failed[0]
    reached = jnp.where(spoilt, decisive.reached, central.reached)
    return missed(central._replace(reached=reached), spoilt, cause)


def _norms(root: Array) -> Array:
    """Along the first axis, without overflow, and differentiable at zero."""
    largest = stop_gradient(abs(root).max(axis=0, keepdims=True))
    scaled = _divided(root, largest)
    return largest[0] * safe_sqrt((scaled * scaled.conj()).real.sum(axis=0))


def _divided(values: Array, scale: Array) -> Array:
    return values / jnp.where(scale > 0, scale, 1)


def _filled(values: Array) -> Array:
    return jnp.where(jnp.isnan(values), 0, values)


def _along(weights: Array, values: Array) -> Array:
    return weights.reshape(-1, *[1] * (values.ndim - 1))
