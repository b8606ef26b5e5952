"""Solves with 1 - shift J, where J is the Jacobian of a PDE's rates."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.pde.krylov import Linear, stabilised_gradients
from credax.pde.preconditioners import preconditioner
from credax.pde.scheme import Scheme, Stride

ROUGH = 0.03  # the share of a correction that a solve may miss
MOST_ITERATIONS = 60

Solve = Callable[[Array], tuple[Array, Array]]  # also tells whether it converged


def shifted_solver(
    frozen: Scheme, stride: Stride, shift: Array, jacobian: Linear, fixed: Linear
) -> Solve:
    """Only `shift` and `jacobian` have derivatives. `fixed` is `jacobian` without."""
    (t, y), plan, still = stride.near, frozen.plan, stop_gradient(shift)
    free = plan.split(y)
    helper = preconditioner(frozen.lines.values(t, free, frozen.settled), y, still)
    inverse = helper.inverse(lambda x: x - still * fixed(x), False)
    units = 1.0
    if len(free) > 1:
        pairs = zip(free, stride.units / stride.units.max(), strict=True)
        units = plan.joined(
            [
                jnp.full_like(u, x * (1 + 1j if jnp.iscomplexobj(u) else 1))
                for u, x in pairs
            ]
        )

    def solve(
        matrix: Linear,
        inverse: Linear,
        target: Array,
        unit: Array | float,
        *effort: Any,
    ) -> tuple[Array, Array]:
        if helper.is_exact:
            return inverse(target), jnp.array(True)
        x, is_solved = stabilised_gradients(
            lambda x: inverse(matrix(unit * x)) / unit, inverse(target) / unit, *effort
        )
        return unit * x, is_solved

    def forward(matrix: Linear, target: Array) -> tuple[Array, Array]:
        return solve(
            matrix, inverse, target, units, ROUGH / helper.blindness, MOST_ITERATIONS
        )

    def adjoint(matrix: Linear, target: Array) -> tuple[Array, Array]:
        """An adjoint is no small correction, so it needs most of its digits."""
        effort = jnp.finfo(y.dtype).eps ** 0.6, 10 * MOST_ITERATIONS
        return solve(matrix, helper.inverse(matrix, True), target, 1 / units, *effort)

    return lambda target: jax.lax.custom_linear_solve(
        lambda x: x - shift * jacobian(x), target, forward, adjoint, has_aux=True
    )
