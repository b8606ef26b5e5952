"""What the loop drives: a filter together with a way to find its error bars."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.small import least_norm
from credax.ode.jacobian import Jacobian, jacobian
from credax.ode.method import Filter, Need, Report, Slope
from credax.ode.system import System

Tree = TypeVar("Tree")
Path = Callable[[Array], Array]  # the state, as a function of some measure of time


class Step(NamedTuple):
    """A step to attempt."""

    end: Array
    size: Array
    ratio: Array  # to the last accepted step
    tolerance: Array  # for each component, at the step's start
    noise: Array  # the rounding error that the last step made in each component
    need: Need
    jacobian: Jacobian  # the most that the method may use
    # On a fixed grid a derivative is that of the very numbers returned. With adaptive
    # steps it cannot be, so the Jacobian's own derivative is saved.
    on_fixed_grid: bool
    is_probe: bool = False  # then only the first row of the outcome matters

    def slope(self, system: System, end: Array, size: Array, origin: Array) -> Slope:
        """For states that are measured from `origin`."""

        def matrix(y: Array, kind: Jacobian = self.jacobian) -> Array:
            inputs = system, size, end, origin + y
            kept = inputs if self.on_fixed_grid else jax.lax.stop_gradient(inputs)
            return kept[1] * jacobian(kind, kept[0], *kept[2:])

        def earlier(share: float, y: Array) -> Array:
            t = end - share * size
            return size * system(jnp.where(t < 0, 0, t), origin + y)

        return Slope(
            lambda y: size * system(end, origin + y),
            matrix if self.jacobian else None,
            origin,
            self.need,
            system.mass,
            system.direction * size if system.is_second_order else None,
            earlier,
        )


class Restart(NamedTuple):
    t: Array
    size: Array
    ratio: Array  # to the last accepted step
    # The new state, from the path over the last step and a multiple of time's rounding.
    cross: Callable[[Path, Array | float], Array]


class Outcome(NamedTuple):
    """One row for each filter step within an attempt. The last is the answer's."""

    y: Array
    change: Array  # the slope times the step
    report: Report
    projection: Array | None = (
        None  # how far each state had strayed from the invariants
    )
    gives_up: Array | None = None  # whether a method on trial has proved too slow

    @property
    def magnitude(self) -> Array:
        """Over the step, so that it does not vanish where a component changes sign."""
        return jnp.maximum(abs(self.y), abs(self.y - self.change))


class Reading(NamedTuple):
    """The solution at one time."""

    mean: Array
    std: Array
    change: Array  # roughly the slope, times the step
    rounding: Array | float = 0.0  # the loop adds this
    backward: Any = None  # a smoother's state at the last reading, given this one's
    space: Array | None = None  # the standard deviation of a grid's error
    gap: Array | None = None  # between twins, scaled to the size of the error


class Stepper(eqx.Module):
    method: Any  # a Formula

    # Whether the loop should measure the field's rounding, for each entry of the state.
    measures_noise: ClassVar[bool] = True
    # If so, a reading's `backward` is vectors: two of which the errors are random
    # multiples, and the size of their independent rest. Their squares add up to one.
    knows_shapes: ClassVar[bool] = False

    def gauge(self, system: System, y: Array) -> Array:
        """The numbers that tolerances apply to, and that outcomes hold."""
        return y

    @abc.abstractmethod
    def start(self, system: System, t: Array, y: Array, size: Array) -> Any:
        """The state at `t`, as if a step of this size had ended there."""

    @abc.abstractmethod
    def attempt(
        self, system: System, state: Any, step: Step
    ) -> tuple[Any, Outcome]: ...

    @abc.abstractmethod
    def read(self, state: Any, fraction: Array) -> tuple[Any, Reading]:
        """The solution within the last step. Fractions must come in order."""

    @abc.abstractmethod
    def path(self, state: Any) -> Path:
        """The mean at any fraction of the last step, as far as it is known by now."""

    @abc.abstractmethod
    def restart(self, system: System, state: Any, restart: Restart) -> Any:
        """As `start`, but keeping the errors made so far."""

    def finish(self, state: Any, readings: Reading) -> Reading:
        """The stacked readings, once the last step is known."""
        return readings

    def conserve(
        self, system: System, state: Filter, t: Array, origin: Array, scale: Array
    ) -> tuple[Filter, Array | None]:
        """The state, told of the invariants, and how far it had strayed from them."""
        if (invariant := system.invariant) is None:
            return state, None
        y, time = origin + state.mean[0], system.time(t)
        residual, gradients = invariant(time, y), jax.jacrev(invariant, 1)(time, y)
        drift = scale * least_norm(gradients * scale[None], residual)
        return self.method.constrain(state, residual, gradients, scale), drift

    def votes(self, dtype: np.dtype) -> np.ndarray:
        """The weight of each row of an outcome in the error estimate."""
        return np.ones(1, dtype)


def choose(condition: Array, first: Tree, second: Tree) -> Tree:
    return jax.tree.map(
        lambda a, b: a if a is b else jnp.where(condition, a, b), first, second
    )


def beyond_noise(correction: Array, noise: Array) -> Array:
    """The size of a correction, less what extrapolating rounding errors may explain."""
    return jnp.maximum(jnp.abs(correction) - 30 * noise, 0)
