"""A solution at the times of data, by the quickest solver that can be trusted there."""

import dataclasses
from typing import NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import Array

from credax.gauss.small import norm
from credax.ode import dormand_prince, loop, one_step
from credax.ode.auto import Auto
from credax.ode.job import few_inputs, is_known
from credax.ode.problem import Problem
from credax.ode.result import is_failure
from credax.ode.stepper import choose
from credax.tracing.derivatives import Pass, differentiable
from credax.tracing.program import equations

# The gap over the fine twin's error. Short steps give twice this, but a kink far less.
SMOOTH_RATIO = 2.0 ** (dormand_prince.ORDER - 1)
KINKED_RATIO = 3.0
_KINKS = frozenset("abs ceil clamp cond floor max min round select_n sign".split())  # noqa: SIM905


class Path(NamedTuple):
    """One row for each time. Rows that are not `known` hold the start."""

    mean: Array
    shape: Array  # the error is about this, times one standard normal number
    std: Array  # of the error, up to its sign
    known: Array


def solved(
    problem: Problem,
    knots: Array,
    leniency: Array | None = None,
    few: int | None = None,
) -> Path:
    """At each of the sorted `knots` after the first. They span the problem's time.

    `leniency` multiplies each component's tolerance, and `few` is the number of inputs
    up to which derivatives run forward.
    """
    few = few_inputs(problem) if few is None else few
    if problem.stepper.method == Auto() and one_step.suits(problem):
        leniency = jnp.ones_like(problem.y0) if leniency is None else leniency
        inputs = problem, knots, leniency
        mean, gap, holds = differentiable(one_step.integrate, inputs, few)
        names = {x.primitive.name for x in equations(problem.system.field.recipe.jaxpr)}
        error = gap / (KINKED_RATIO if names & _KINKS else SMOOTH_RATIO)
        path = Path(mean, error, error, jnp.ones(len(mean), bool))
    else:
        path, holds = differentiable(_filtered, (problem, knots), few)
        if problem.dt is None:
            return path

    def again() -> Path:
        adaptive = dataclasses.replace(problem, dt=None)
        return choose(holds, path, differentiable(_filtered, (adaptive, knots), few)[0])

    return jax.lax.cond(eqxi.unvmap_all(holds), lambda: path, again)


def _filtered(inputs: tuple[Problem, Array], how: Pass) -> tuple[Path, Array]:
    problem, knots = inputs
    reading, ending = loop.integrate(inputs, how)
    assert reading.gap is not None
    known = is_known(problem, knots, ending)[1:]
    std = norm(reading.std, reading.rounding)
    mean = jnp.where(known[:, None], reading.mean[1:], problem.y0[None])
    shape, std = (
        jnp.where(known[:, None], one_step.error_on(problem, x[1:]), 0)
        for x in (reading.gap, std)
    )
    return Path(mean, shape, std, known), ~is_failure(ending.result)
