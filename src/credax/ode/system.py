"""The equation as the solver sees it: flat, real, and in time elapsed since the start."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.ode import mass as masses
from credax.tracing.program import Program, has_forward_derivative
from credax.tracing.pytree import pytree, static


@pytree
class System:
    """`mass @ y' = field(t, y)` from `t0` to `t1`, which may lie before it."""

    field: Program
    t0: Array
    t1: Array
    # If so, the state is positions and then their velocities.
    is_second_order: bool = static()
    mass: Array | None = None
    invariant: Program | None = None  # zero along the solution
    window: tuple[Array, Array] | None = None  # the only times that the field sees

    @jax.jit
    def __call__(self, elapsed: Array, y: Array) -> Array:
        return self.direction * self.field(self.seen_time(elapsed), y)

    def seen_time(self, elapsed: Array) -> Array:
        """The time that the field is given."""
        if self.window is not None:
            inside = stop_gradient(jnp.clip(elapsed, *self.window))
            elapsed = inside + (elapsed - stop_gradient(elapsed))
        t = self.time(elapsed)
        # Rounding must not carry t past the end, where the field may not be defined.
        beyond = jnp.where(self.direction * (t - self.t1) > 0, t - self.t1, 0)
        return t - stop_gradient(beyond)

    def rate(self, elapsed: Array, y: Array) -> Array:
        """The state's derivative, which is the field unless there is a mass matrix."""
        if self.mass is None:
            return self(elapsed, y)
        return masses.rate(self.mass, self, elapsed, y)

    def consistent(self, elapsed: Array, y: Array) -> Array:
        """`y`, with its algebraic part solved for. NaN if that fails."""
        return (
            y if self.mass is None else masses.consistent(self.mass, self, elapsed, y)
        )

    def within(self, start: Array, end: Array) -> "System":
        return dataclasses.replace(self, window=(start, end))

    @property
    def direction(self) -> Array:
        return jnp.where(self.t1 < self.t0, -1, 1).astype(self.t0.dtype)

    @property
    def span(self) -> Array:
        return self.elapsed(self.t1)

    def elapsed(self, ts: Array) -> Array:
        return self.direction * (ts - self.t0)

    def time(self, elapsed: Array) -> Array:
        return self.t0 + self.direction * elapsed

    def in_order(self, ts: Array) -> tuple[Array, Array]:
        """`ts` sorted between the start and the end, and where each time went."""
        order = jnp.argsort(self.elapsed(ts))
        padded = jnp.concatenate([self.t0[None], ts[order], self.t1[None]])
        return padded, 1 + jnp.argsort(order)

    @property
    def is_differentiable(self) -> bool:
        return has_forward_derivative(self.field.recipe)
