"""How hard the solver works for a likelihood, where the user has not said."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.gauss.checks import Numbers
from credax.gauss.spread import Spread
from credax.infer.staging import hoisted
from credax.infer.times import Times
from credax.ode.model import Model
from credax.ode.pose import Options, most_steps, pose
from credax.ode.problem import Problem
from credax.pde import Exponential
from credax.pde.triplets import Triplets
from credax.tracing.affine import graph_of

# The tolerance is this share of the data's relative noise, within these limits.
SHARE_OF_NOISE = 0.01
TIGHTEST = 1e-11
LOOSEST = 1e-4
_JUMPING = frozenset({"ceil", "floor", "ge", "gt", "le", "lt", "round", "sign"})


def problem_for(
    f: Any, state: Any, times: Times, args: Any, options: Options
) -> Problem:
    span = times.knots[0 :: len(times.knots) - 1]
    problem = pose(f, state, span, args, options, with_grid_error=False)[0].problem
    changes: dict[str, Any] = {}
    if problem.dt is not None and not isinstance(f, Model) and _jumps(problem):
        # On a grid, both twins may miss a jump alike.
        changes |= {"dt": None, "dtmax": problem.dt}
    if options.max_steps is None:
        # A draw that fails on a fixed grid is solved again, and must not run for ever.
        changes["max_steps"] = most_steps(options._replace(dt=None), len(problem.y0))
    if options.method is None and isinstance(problem.stepper, Triplets):
        # At the few digits that data need, order 4 is stable with longer steps.
        method = problem.stepper.method
        is_explicit = isinstance(method, Exponential)
        changes["stepper"] = Triplets(Exponential(order=4) if is_explicit else method)
    return dataclasses.replace(problem, **changes)


def _jumps(problem: Problem) -> bool:
    """Whether the field may jump as the state moves."""
    steps = graph_of(problem.system.field, len(problem.y0)).steps
    return any(
        step.eqn.primitive.name in _JUMPING and step.outputs[0].dependence.on_y
        for step in steps
    )


def suited_to(problem: Problem, values: Numbers, noise: Spread) -> Problem:
    """With a tolerance at which the solver's error is slight against the noise."""
    usual = problem.tolerance.rtol
    loosest = LOOSEST if isinstance(problem.stepper, Triplets) else usual
    rtol = _tolerance(values, noise, loosest, usual)
    return dataclasses.replace(problem, tolerance=problem.tolerance._replace(rtol=rtol))


@hoisted
def _tolerance(
    values: Numbers, noise: Spread, loosest: Numbers, usual: Numbers
) -> Array:
    std = abs(noise.std) if noise.cov is None else jnp.sqrt(jnp.diagonal(noise.cov))
    relative = jnp.broadcast_to(std, values.shape) / abs(values)
    wanted = SHARE_OF_NOISE * jnp.where(relative > 0, relative, jnp.inf).min()
    tightest = TIGHTEST if values.dtype.itemsize == 8 else usual
    rtol = jnp.where(wanted < jnp.inf, jnp.clip(wanted, tightest, loosest), usual)
    return stop_gradient(rtol).astype(usual.dtype)


def loosened(problem: Problem, factor: float) -> Problem:
    """For a filter whose own errors are far larger than the solver's."""
    rtol = problem.tolerance.rtol
    rtol = (rtol * factor).clip(max=LOOSEST).clip(min=rtol).astype(rtol.dtype)
    return dataclasses.replace(problem, tolerance=problem.tolerance._replace(rtol=rtol))
