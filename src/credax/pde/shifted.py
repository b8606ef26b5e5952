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

Pair = tuple[Array, Array]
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

    # Each vector has a spare number that tells of failure. JAX 0.10 would batch an `aux`.
    def solve(
        matrix: Callable,
        inverse: Linear,
        target: Pair,
        unit: Array | float,
        *effort: Any,
    ) -> Pair:
        vector, spare = target
        if helper.is_exact:
            return inverse(vector), spare
        x, is_solved = stabilised_gradients(
            lambda x: inverse(matrix((unit * x, spare))[0]) / unit,
            inverse(vector) / unit,
            *effort,
        )
        return unit * x, spare + ~is_solved

    def forward(matrix: Callable, target: Pair) -> Pair:
        return solve(
            matrix, inverse, target, units, ROUGH / helper.blindness, MOST_ITERATIONS
        )

    def adjoint(matrix: Callable, target: Pair) -> Pair:
        """An adjoint is no small correction, so it needs most of its digits."""
        effort = jnp.finfo(y.dtype).eps ** 0.6, 10 * MOST_ITERATIONS
        own = helper.inverse(lambda x: matrix((x, target[1]))[0], True)
        return solve(matrix, own, target, 1 / units, *effort)

    def matrix(pair: Pair) -> Pair:
        return pair[0] - shift * jacobian(pair[0]), pair[1]

    def solved(target: Array) -> tuple[Array, Array]:
        pair = target, 0 * target[0]
        x, failed = jax.lax.custom_linear_solve(matrix, pair, forward, adjoint)
        return x, failed == 0

    return solved
