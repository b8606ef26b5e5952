"""The implicit filter, for stiffness that no transform makes diagonal.

It observes the rates, linearised about its prediction as in `EK1`. Its gain is `EK1`'s
stiff limit, the backward differentiation formula. That would amplify fast waves, so for
those it is the blend that `Auto` uses, which is stable at any step up to order 4.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.ode.prior import evaluate, extrapolate
from credax.ode.updates import Blend, Gains
from credax.pde.krylov import Linear
from credax.pde.scheme import Moved, Role, Scheme, Stride, Track, largest
from credax.pde.shifted import Solve, shifted_solver

SWEEPS = 3  # with fewer, the blend is not stable for every wave


class ImplicitScheme(Scheme):
    """A track's history is the solution's own."""

    @property
    def gap_slack(self) -> float:
        """Resolved, the faintest fast wave would resonate with its own defect."""
        return math.inf if self.plan.has_fast_waves else 0.1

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
        degree = self.order - self.plan.has_fast_waves
        known = jnp.stack([value, size * self.lines.rate(t, value, self.settled)])
        history = jnp.pad(known, ((0, degree - 1), (0, 0)))
        return Track(value, history, jnp.zeros(degree - 1, value.dtype))

    def start_gap(self, t: Array, twin: Track, value: Array) -> Track:
        """A first step is backward Euler's, which needs no rate."""
        return Track(
            value, jnp.zeros_like(twin.history).at[0].set(value), twin.nearness
        )

    def step(self, track: Track, stride: Stride) -> Moved:
        guess = track._replace(history=extrapolate(track.history, stride.ratio))
        rate, jacobian = self._linearised(stride.t, guess.history[0])
        return self._corrected(guess, stride, guess.history[0], rate, jacobian)

    def follow(self, gap: Track, stride: Stride, twin: Moved) -> Moved:
        guess = gap._replace(history=extrapolate(gap.history, stride.ratio))
        jacobian = self._linearised(stride.t, twin.seen)[1]
        # The prediction's noise would be amplified in the defect.
        rate = jacobian(guess.history[0]) + self._defect(stride.t, twin.track.value)
        return self._corrected(guess, stride, twin.seen, rate, jacobian)

    def between(
        self, track: Track, before: Array, size: Array, fraction: Array, role: Role
    ) -> Array:
        return evaluate(track.history, (fraction - 1) * role.steps)

    def _linearised(self, t: Array, y: Array) -> tuple[Array, Linear]:
        return jax.linearize(lambda y: self.lines.rate(t, y, self.settled), y)

    def _corrected(
        self, guess: Track, stride: Stride, y: Array, rate: Array, jacobian: Linear
    ) -> Moved:
        """One step of Newton's method. The Jacobian is that at `y`."""
        nearness, blends = guess.stepped(stride.ratio), self.plan.has_fast_waves
        gains = Gains.of(nearness)
        shift = stride.size * (gains.shift if blends else gains.value[0])
        frozen, (fixed, at) = self.frozen(), stop_gradient((stride, y))
        solve = shifted_solver(
            frozen, fixed, shift, jacobian, frozen._linearised(fixed.t, at)[1]
        )
        residual = stride.size * rate - guess.history[1]
        change, is_solved = (_blended if blends else _backward)(solve, residual, gains)
        history = guess.history + change
        track = Track(history[0], history, nearness[:-1])
        return Moved(track, y, rate, change[0], is_solved=is_solved)

    def _defect(self, t: Array, y: Array) -> Array:
        return self.plan.joined(self.lines.defect(t, self.plan.split(y), self.settled))


def _backward(solve: Solve, residual: Array, gains: Gains) -> tuple[Array, Array]:
    surprise, is_solved = solve(residual)
    return jnp.outer(gains.value, surprise), is_solved


def _blended(solve: Solve, residual: Array, gains: Gains) -> tuple[Array, Array]:
    def again(target: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        solved = solve(target)
        return solved[0], solved

    # Loops, so that the solve is compiled once.
    def sweep(blend: Blend, _: None) -> tuple[Blend, Array]:
        (once, twice), is_solved = jax.lax.scan(again, blend.residual, length=2)[1]
        return blend.after(once, twice, gains), is_solved

    zero = jnp.zeros_like(residual)
    blend, is_solved = jax.lax.scan(sweep, Blend(residual, zero, zero), length=SWEEPS)
    return blend.change(gains), is_solved.all()
