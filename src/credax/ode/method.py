"""What every filter provides: a start and a step."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.small import least_norm, product
from credax.ode.jacobian import Jacobian
from credax.ode.prior import evaluate
from credax.ode.system import System


class Filter(NamedTuple):
    """A mean in Nordsieck's coordinates, and what the method needs for its next gain."""

    mean: Array
    spread: Array
    drift: Array | None = None  # the prior's rate times the step, if it has one


class Need(NamedTuple):
    """What the loop has found stability to need just now."""

    phases: tuple[Jacobian, ...]
    phase: Array  # a place among those
    highest_order: Array

    @property
    def jacobian(self) -> Array:
        return self.pick([int(kind) for kind in self.phases], np.dtype(np.int32))

    def pick(self, values: list[float] | list[int], dtype: np.dtype) -> Array:
        return jax.lax.select_n(
            self.phase, *(jnp.asarray(value, dtype) for value in values)
        )


class Slope(NamedTuple):
    """The field at the end of a step, times the step, as functions of the state."""

    value: Callable[[Array], Array]
    jacobian: (
        Callable[..., Array] | None
    )  # a second argument may ask for a cheaper kind
    origin: Array  # from which states are measured
    need: Need
    mass: Array | None
    # The signed step, if the state is positions and then their velocities.
    second_order_step: Array | None
    earlier: Callable[[float, Array], Array]  # `value`, a share of the step before

    def residual(self, mean: Array) -> Array:
        return self.value(mean[0]) - self.times_mass(mean[1])

    def times_mass(self, vector: Array) -> Array:
        return vector if self.mass is None else product(self.mass, vector)


class Report(NamedTuple):
    """What a step tells the step controller."""

    correction: Array  # of the predicted state: the local error estimate
    remainder: Array  # the part of it that a second evaluation of the field added
    damping: Array  # by how much each component suppresses noise in its own slope
    drive: Array  # the size that stiff coupling to the others gives each component
    stiffness: Array  # roughly, the step times the Jacobian's spectral radius

    @staticmethod
    def of(
        correction: Array,
        remainder: Array,
        jacobian: Array | None,
        slope: Slope,
        y: Array,
    ) -> "Report":
        """`jacobian` is already multiplied by the step. A vector is its diagonal."""
        zero, y = jnp.zeros_like(y), slope.origin + y
        if jacobian is None:
            return Report(correction, remainder, zero + 1, zero, zero[0])
        if slope.mass is not None:
            # Rows of the field are not those of the state, and may be infinitely stiff.
            return Report(
                correction, remainder, zero + jnp.inf, 8 * abs(y), zero[0] + 100
            )
        sizes = jnp.abs(jacobian)
        if jacobian.ndim == 1:
            return Report(
                correction,
                remainder,
                1 + sizes,
                abs(y) * sizes / (1 + sizes),
                sizes.max(),
            )
        # Unlike a norm, this does not depend on the components' units.
        stiffness = jnp.sqrt((sizes * sizes.T).sum(axis=1).max())
        damping = 1 + (sizes * np.eye(len(y), dtype=y.dtype)).sum(axis=1)
        drive = (sizes * jnp.abs(y)[None]).sum(axis=1) / (1 + stiffness)
        return Report(correction, remainder, damping, drive, stiffness)


class Formula(eqx.Module):
    """What the control of steps must know of any filter."""

    order: eqx.AbstractVar[int | None]

    # Whether the first steps must be tiny, since the start knows few derivatives.
    starts_gently: ClassVar[bool] = False
    # The share of the tolerance that the first step aims at.
    first_share: ClassVar[float] = 1e-4

    def __check_init__(self) -> None:
        if self.order is not None and self.order not in range(1, 9):
            raise ValueError(f"`order` must be from 1 to 8, not {self.order!r}.")

    def order_for(self, dtype: np.dtype) -> int:
        """Higher orders amplify rounding more than float32 can bear."""
        return int(self.order or (5 if np.dtype(dtype).itemsize == 8 else 4))

    def convergence(self, dtype: np.dtype) -> int:
        """The power of the step by which the solution's error falls."""
        return self.order_for(dtype) + 1

    @abc.abstractmethod
    def jacobians(self, size: int) -> tuple[Jacobian, ...]:
        """The kinds of step that the loop may choose from, the cheapest first."""

    @abc.abstractmethod
    def working_size(self, size: int, dtype: np.dtype) -> int:
        """How many numbers the largest matrix of a step holds."""


class Method(Formula):
    """An ODE filter."""

    def begin(
        self, system: System, t: Array, origin: Array, y: Array, size: Array
    ) -> Filter:
        """`start`, at `y` beyond `origin`, for a step of this size."""
        return self.start(
            lambda at, y: size * system.rate(t + at * size, origin + y), y
        )

    def between(
        self, state: Filter, origin: Array, before: Array, position: Array | float
    ) -> Array:
        """The mean `position` steps on, tilted to meet the value where the step began."""
        mismatch = before - evaluate(state.mean, -1)
        return evaluate(state.mean, position) - position * mismatch

    def change(self, state: Filter, origin: Array) -> Array:
        """The slope times the step, which sizes the error from rounding the time."""
        return state.mean[1]

    def sweep(self, state: Filter, origin: Array) -> Array:
        """Roughly, how far the step has moved each component."""
        return self.change(state, origin)

    def constrain(
        self, state: Filter, residual: Array, gradients: Array, scale: Array
    ) -> Filter:
        """The state, given that `residual + gradients @ change` is zero.

        With no covariance to go by, each component has the standard deviation `scale`.
        """
        change = -scale * least_norm(gradients * scale[None], residual)
        return state._replace(mean=jnp.vstack([state.mean[0] + change, state.mean[1:]]))

    @abc.abstractmethod
    def start(self, slope: Callable[[Array, Array], Array], y: Array) -> Filter:
        """`slope(position, y)` is the field times the step, `position` steps on."""

    @abc.abstractmethod
    def step(self, state: Filter, slope: Slope, ratio: Array) -> tuple[Filter, Report]:
        """One step that is `ratio` times as long as the last."""
