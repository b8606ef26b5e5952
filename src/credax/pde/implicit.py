"""The implicit filter, for stiffness that no transform makes diagonal.

It observes the rates, linearised about its prediction as in `EK1`, with the gains of
`EK1`'s stiff limit: those of the backward differentiation formulas.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.ode.prior import evaluate, extrapolate
from credax.ode.updates import Gains
from credax.pde.krylov import Linear, stabilised_gradients
from credax.pde.preconditioners import Preconditioner, preconditioner
from credax.pde.scheme import Moved, Scheme, Stride, Track, largest

# The share of a correction that a solve may miss, and the most iterations for that.
ROUGH = 0.03, 40
MOST_ADJOINT_ITERATIONS = 200


class ImplicitScheme(Scheme):
    """A track's history is the solution's own."""

    def enter(self, flat: Array) -> Array:
        return flat

    def leave(self, value: Array) -> Array:
        return value

    def sizes(self, value: Array) -> Array:
        return largest(self.plan.split(value))

    def settle(self, t: Array, value: Array) -> None:
        rate = self.lines.rate(t, value, self.settled)
        if self.lines.start_error is not None:
            self._defect(t, value, rate)

    def start(self, t: Array, value: Array, size: Array) -> Track:
        known = jnp.stack([value, size * self.lines.rate(t, value, self.settled)])
        history = jnp.pad(known, ((0, self.order - 1), (0, 0)))
        return Track(value, history, jnp.zeros(self.order - 1, value.dtype))

    def resting(self, like: Track, value: Array) -> Track:
        return Track(
            value, jnp.pad(value[None], ((0, self.order), (0, 0))), like.nearness
        )

    def step(
        self, track: Track, stride: Stride, gap: Track | None
    ) -> tuple[Moved, Moved | None]:
        nearness = track.stepped(stride.ratio)
        gain = Gains.of(nearness).value

        def corrected(
            scheme: ImplicitScheme, stride: Stride, y: Array, guess: Array, is_gap: bool
        ) -> Moved:
            rate_at = functools.partial(
                scheme.lines.rate, stride.t, settled=scheme.settled
            )
            rate, jacobian = jax.linearize(rate_at, y)
            if is_gap:
                rate = jacobian(guess[0]) + scheme._defect(stride.t, y, rate)
            shift = gain[0] * stride.size
            surprise, is_solved = _solve(
                lambda x: x - shift * jacobian(x),
                stride.size * rate - guess[1],
                *self.frozen()._aids(*stop_gradient((stride, y, shift))),
            )
            history = guess + gain[:, None] * surprise[None]
            return Moved(
                Track(history[0], history, nearness[:-1]), gain[0] * surprise, is_solved
            )

        guess = extrapolate(track.history, stride.ratio)
        moved = corrected(self, stride, guess[0], guess, False)
        if gap is None:
            return moved, None
        apart = extrapolate(gap.history, stride.ratio)
        return moved, corrected(
            self.frozen(), *stop_gradient((stride, guess[0])), apart, True
        )

    def between(
        self, track: Track, before: Array, size: Array, fraction: Array, steps: int
    ) -> Array:
        return evaluate(track.history, (fraction - 1) * steps)

    def _defect(self, t: Array, y: Array, rate: Array) -> Array:
        free, rates = self.plan.split(y), self.plan.split(rate)
        return self.plan.joined(self.lines.defect(t, free, rates, self.settled))

    def _aids(
        self, stride: Stride, y: Array, shift: Array
    ) -> tuple[Preconditioner, Array | float]:
        """A preconditioner, and the unit of each entry."""
        free = self.plan.split(y)
        found = preconditioner(
            self.lines.values(stride.t, free, self.settled), y, shift
        )
        if len(free) == 1:
            return found, 1.0
        units = [
            jnp.full_like(u, unit * (1 + 1j if jnp.iscomplexobj(u) else 1))
            for u, unit in zip(free, stride.units / stride.units.max(), strict=True)
        ]
        return found, self.plan.joined(units)


def _solve(
    matrix: Linear, target: Array, helper: Preconditioner, units: Array | float
) -> tuple[Array, Array]:
    def solve(is_adjoint: bool, matrix: Linear, target: Array) -> tuple[Array, Array]:
        inverse = helper.inverse(matrix, is_adjoint)
        if helper.is_exact:
            return inverse(target), jnp.array(True)
        # An adjoint is no small correction, so it needs all its digits.
        exact = float(jnp.finfo(target.dtype).eps) ** 0.6, MOST_ADJOINT_ITERATIONS
        unit = 1 / units if is_adjoint else units
        x, is_solved = stabilised_gradients(
            lambda x: inverse(matrix(unit * x)) / unit,
            inverse(target) / unit,
            *(exact if is_adjoint else ROUGH),
        )
        return unit * x, is_solved

    forward, adjoint = (functools.partial(solve, flag) for flag in (False, True))
    return jax.lax.custom_linear_solve(matrix, target, forward, adjoint, has_aux=True)
