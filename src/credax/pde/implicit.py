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

ROUGH = 0.03  # the share of a correction that a solve may miss
MOST_ITERATIONS = 60


class ImplicitScheme(Scheme):
    """A track's history is the solution's own."""

    def enter(self, flat: Array) -> Array:
        return flat

    def leave(self, value: Array) -> Array:
        return value

    def sizes(self, value: Array) -> Array:
        return largest(self.plan.split(value))

    def settle(self, t: Array, value: Array) -> None:
        self.lines.rate(t, value, self.settled)
        if self.lines.start_error is not None:
            self._defect(t, value)

    def start(self, t: Array, value: Array, size: Array) -> Track:
        known = jnp.stack([value, size * self.lines.rate(t, value, self.settled)])
        history = jnp.pad(known, ((0, self.order - 1), (0, 0)))
        return Track(value, history, jnp.zeros(self.order - 1, value.dtype))

    def resting(self, like: Track, value: Array) -> Track:
        return Track(
            value, jnp.pad(value[None], ((0, self.order), (0, 0))), like.nearness
        )

    def step(self, track: Track, stride: Stride) -> Moved:
        history = extrapolate(track.history, stride.ratio)
        rate, jacobian = self._linearised(stride.t, history[0])
        return self._corrected(track._replace(history=history), stride, rate, jacobian)

    def follow(self, gap: Track, stride: Stride, twin: Moved) -> Moved:
        history = extrapolate(gap.history, stride.ratio)
        jacobian = self._linearised(stride.t, twin.seen)[1]
        # The prediction's noise would be amplified in the defect.
        rate = jacobian(history[0]) + self._defect(stride.t, twin.track.value)
        return self._corrected(gap._replace(history=history), stride, rate, jacobian)

    def between(
        self, track: Track, before: Array, size: Array, fraction: Array, steps: int
    ) -> Array:
        return evaluate(track.history, (fraction - 1) * steps)

    def _linearised(self, t: Array, y: Array) -> tuple[Array, Linear]:
        return jax.linearize(lambda y: self.lines.rate(t, y, self.settled), y)

    def _corrected(
        self, guess: Track, stride: Stride, rate: Array, jacobian: Linear
    ) -> Moved:
        """One step of Newton's method."""
        nearness = guess.stepped(stride.ratio)
        gain = Gains.of(nearness).value
        shift = gain[0] * stride.size
        surprise, is_solved = _solve(
            lambda x: x - shift * jacobian(x),
            stride.size * rate - guess.history[1],
            *self.frozen()._aids(*stop_gradient((stride, shift))),
        )
        history = guess.history + gain[:, None] * surprise[None]
        track = Track(history[0], history, nearness[:-1])
        return Moved(track, guess.history[0], gain[0] * surprise, is_solved=is_solved)

    def _defect(self, t: Array, y: Array) -> Array:
        rate = self.lines.rate(t, y, self.settled)
        free, rates = self.plan.split(y), self.plan.split(rate)
        return self.plan.joined(self.lines.defect(t, free, rates, self.settled))

    def _aids(
        self, stride: Stride, shift: Array
    ) -> tuple[Preconditioner, Array | float]:
        """A preconditioner, and the unit of each entry."""
        t, y = stride.near
        free = self.plan.split(y)
        found = preconditioner(self.lines.values(t, free, self.settled), y, shift)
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
        share = (
            jnp.finfo(target.dtype).eps ** 0.6
            if is_adjoint
            else ROUGH / helper.blindness
        )
        unit = 1 / units if is_adjoint else units
        x, is_solved = stabilised_gradients(
            lambda x: inverse(matrix(unit * x)) / unit,
            inverse(target) / unit,
            share,
            MOST_ITERATIONS * (10 if is_adjoint else 1),
        )
        return unit * x, is_solved

    forward, adjoint = (functools.partial(solve, flag) for flag in (False, True))
    return jax.lax.custom_linear_solve(matrix, target, forward, adjoint, has_aux=True)
