"""Whether a step is good, and how long the next should be."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from credax.ode.problem import Problem
from credax.ode.result import Result
from credax.ode.stepper import Outcome, Step
from credax.ode.stiffness import Watch, unstable
from credax.ode.tolerance import Judgement, Scale


class Pace(NamedTuple):
    proposal: Array
    error: Array  # of the last accepted step
    was_rejected: Array

    @staticmethod
    def start(size: Array) -> "Pace":
        return Pace(size, jnp.ones_like(size), jnp.array(False))

    def at_most(self, longest: Array | None) -> "Pace":
        if longest is None:
            return self
        return self._replace(proposal=jnp.minimum(self.proposal, longest))

    def next_end(self, t: Array, limit: Array) -> Array:
        """Two equal steps are better than a full one and a sliver."""
        left = limit - t
        short = t + jnp.minimum(self.proposal, left / 2)
        return jnp.where(left <= self.proposal, limit, short)

    def after(self, size: Array, error: Array, order: int) -> "Pace":
        """A proportional-integral controller."""
        accepted = error <= 1
        error = jnp.clip(error, 1e-10, 1e10)
        trend = jnp.where(accepted, jnp.clip(jnp.log(self.error / error), -1, 1), 0)
        exponent = (0.4 * trend - 0.7 * jnp.log(error)) / (order + 1)
        # Rejections in a row mean a jump or a start, where the error falls slowly.
        exponent = jnp.where(self.was_rejected & ~accepted, 4 * exponent, exponent)
        factor = jnp.clip(0.8 * jnp.exp(exponent), 0.2, 3)
        return Pace(size * factor, jnp.where(accepted, error, self.error), ~accepted)


def next_node(t: Array, dt: Array, limit: Array) -> Array:
    """The next multiple of `dt`, or `limit` if only rounding would be left after it."""
    slack = 1 + 4 * jnp.finfo(t.dtype).eps
    node = dt * (jnp.floor(t * slack / dt + 1e-6) + 1)
    return jnp.where(node * slack + 1e-6 * dt >= limit, limit, node)


def first_step(problem: Problem, scale: Scale, slope: Array, t: Array) -> Array:
    method, rtol = problem.stepper.method, problem.tolerance.rtol
    eps = jnp.finfo(rtol.dtype).eps
    if problem.dt is not None:
        size = problem.dt * (eps**0.4 if method.starts_gently else 2)
    else:
        order = 1 if method.starts_gently else method.order_for(rtol.dtype)
        time_scale = jnp.min((scale.peak + scale.borrowed) / abs(slope))
        size = (method.first_share * rtol) ** (1 / (order + 1)) * jnp.minimum(
            problem.system.span, time_scale
        )
    return jnp.where(size > 0, jnp.maximum(size, 32 * eps * t), 1)


def has_strayed(outcome: Outcome, judgement: Judgement) -> Array:
    """Whether a step left the invariants by more than its error can explain."""
    assert outcome.projection is not None
    error = judgement.allowed[-1] + 10 * abs(outcome.report.correction[-1])
    return (abs(outcome.projection[-1]) > error.max()).any()


class Verdict(NamedTuple):
    accepted: Array
    pace: Pace
    watch: Watch
    result: Result


def adapt(
    problem: Problem,
    step: Step,
    outcome: Outcome,
    judgement: Judgement,
    pace: Pace,
    watch: Watch,
    probe_error: Array | float,
) -> Verdict:
    report, dtype = outcome.report, step.size.dtype
    estimate = jnp.maximum(abs(report.correction), 3 * abs(report.remainder))
    error = jnp.maximum(
        judgement.error(estimate, problem.stepper.votes(dtype)), probe_error
    )
    if len(problem.phases) > 1:
        error = watch.lenient(error, problem.tolerance.rtol)
        steps_left = (problem.system.span - step.end) / step.size
        watch = watch.after(report, judgement, step.need, steps_left)
    pace = pace.after(step.size, error, problem.stepper.method.order_for(dtype))
    limits = jnp.finfo(dtype)
    stuck = pace.proposal <= 2 * limits.eps * step.end + limits.tiny / limits.eps
    finite = jnp.isfinite(outcome.y).all()
    failure = Result.where(finite, Result.step_too_small, Result.field_not_finite)
    return Verdict(
        error <= 1, pace, watch, Result.where(stuck, failure, Result.success)
    )


def keep_to_grid(
    problem: Problem,
    step: Step,
    outcome: Outcome,
    judgement: Judgement,
    pace: Pace,
    watch: Watch,
    scale: Scale,
) -> Verdict:
    """A fixed step is only ever taken again to add the Jacobian."""
    first, second = (
        problem.tolerance.rtol * jnp.max(abs(part) / judgement.allowed)
        for part in (outcome.report.correction, outcome.report.remainder)
    )
    accepted = jnp.isfinite(outcome.y).all() & (second <= 0.1 + first / 3)
    is_dearest = watch.phase == len(problem.phases) - 1
    result = Result.where(
        accepted | ~is_dearest, Result.success, Result.fixed_step_diverged
    )
    # There is no way back, so a component near zero must not count for too much.
    units = judgement.allowed + problem.tolerance.rtol * scale.peak[None]
    accepted &= is_dearest | ~unstable(outcome.report, units)
    watch = watch._replace(phase=watch.phase + (~accepted & ~is_dearest))
    # After a gentle start the steps grow until they reach the grid.
    growth = jnp.where(step.need.jacobian > 0, 1.25, 2.01).astype(step.size.dtype)
    pace = pace._replace(proposal=jnp.maximum(growth * step.size, pace.proposal))
    return Verdict(accepted, pace, watch, result)
