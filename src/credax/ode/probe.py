"""Steps that resolve the solution's derivatives, and not only the solution.

At an equilibrium, say, the solution alone would allow steps far too long for them. So a
solve that is being differentiated carries its derivative along one direction in the
inputs, and controls the error of that as well.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.ode.problem import Problem
from credax.ode.stepper import Outcome
from credax.ode.tolerance import Judgement

# A looser tolerance leaves the steps of an ordinary problem as they are.
SLACK = 10


class Probe(NamedTuple):
    tangent: Any  # of the stepper's state
    peak: Array

    def after(
        self, tangent: Any, outcome: Outcome, judgement: Judgement, problem: Problem
    ) -> tuple["Probe", Array]:
        """The probe after a step with these derivatives, and that step's error."""
        magnitude, rtol = problem.gauge(outcome.magnitude[0]), problem.tolerance.rtol
        allowed = judgement.allowed[0] + rtol * (magnitude + 1e-3 * self.peak)
        errors = problem.gauge(abs(outcome.report.correction[0])) / (SLACK * allowed)
        # A derivative that does not exist must not stop the solve.
        error = jnp.where(errors < jnp.inf, errors, 0).max()
        return Probe(tangent, jnp.maximum(self.peak, magnitude)), error


def along(
    function: Callable[[Problem, Any], Any],
    problem: Problem,
    direction: Problem | None,
    state: Any,
    tangent: Any,
) -> Any:
    """The derivative of `function(problem, state)` along the direction, if there is one."""
    if direction is None:
        return None
    problem, state = stop_gradient((problem, state))

    def nudged(amount: Array, state: Any) -> Any:
        nudges = jax.tree.map(lambda leaf: amount.astype(leaf.dtype) * leaf, direction)
        return function(eqx.apply_updates(problem, nudges), state)

    zero = jnp.zeros((), problem.y0.dtype)
    return jax.jvp(nudged, (zero, state), (zero + 1, tangent))[1]
