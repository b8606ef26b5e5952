"""What the twins of a PDE solve need of a filter."""

import abc
import enum
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.gauss.roots import safe_sqrt
from credax.pde.evaluation import Settled
from credax.pde.lines import Lines


class Role(enum.Enum):
    COARSE = enum.auto()
    FINE = enum.auto()
    GAP = enum.auto()

    @property
    def steps(self) -> int:
        """In each attempt."""
        return 2 if self == Role.FINE else 1


class Track(NamedTuple):
    """A filter's mean, with the past that it remembers as a polynomial about now."""

    value: Array
    history: Array
    nearness: Array  # 1 / distance to the earlier nodes, in steps; zero for none yet
    # The phase that each mode may have missed, where it turns too fast for the steps.
    slip: Array | None = None

    def stepped(self, ratio: Array | float) -> Array:
        """The nearness of all nodes, from the end of a step `ratio` times the last."""
        older = ratio * self.nearness / (ratio * self.nearness + 1)
        return jnp.concatenate([jnp.ones(1, older.dtype), older])


class Stride(NamedTuple):
    t: Array  # at its end
    size: Array  # negative backward in time
    ratio: Array  # to the last
    units: Array  # the size of each component
    # A time and a value close by. All filters share them, and so what is found there.
    near: tuple[Array, Array]


class Moved(NamedTuple):
    track: Track
    seen: Array  # the state at which the rates were last evaluated
    rate: Array  # what was observed there
    correction: Array
    remainder: Array | None = None  # what another correction would add, if explicit
    is_solved: Array | bool = True


class Scheme(abc.ABC):
    """A filter for one PDE, whose values are vectors in a basis of its choice."""

    def __init__(self, lines: Lines, order: int, settled: Settled) -> None:
        self.lines, self.plan, self.order = lines, lines.plan, order
        self.settled = settled

    @abc.abstractmethod
    def enter(self, flat: Array) -> Array:
        """From the free nodes."""

    @abc.abstractmethod
    def leave(self, value: Array) -> Array:
        """To the free nodes."""

    @abc.abstractmethod
    def sizes(self, value: Array) -> Array:
        """Roughly, the largest entry of each component at the nodes."""

    @abc.abstractmethod
    def settle(self, t: Array, value: Array) -> None:
        """Evaluate all that a step does once, so that `settled` fills."""

    @abc.abstractmethod
    def start(self, t: Array, value: Array, size: Array) -> Track: ...

    @abc.abstractmethod
    def start_gap(self, t: Array, twin: Track, value: Array) -> Track: ...

    @abc.abstractmethod
    def step(self, track: Track, stride: Stride) -> Moved: ...

    @abc.abstractmethod
    def follow(self, gap: Track, stride: Stride, twin: Moved) -> Moved:
        """The step of the distance from `twin` to the rival grid's solution."""

    @abc.abstractmethod
    def between(
        self, track: Track, before: Array, size: Array, fraction: Array, role: Role
    ) -> Array:
        """Within an attempt of this size, which began at `before`."""

    @property
    def gap_slack(self) -> float:
        """The share of the tolerance below which the gap's errors do not shorten a step."""
        return 0.0

    def frozen(self) -> Self:
        """With no derivative, for the gap: its NaN must not reach the solution's."""
        lines, settled = stop_gradient((self.lines, self.settled))
        return type(self)(lines, self.order, settled)

    def shared_error(self, track: Track, elapsed: Array) -> Array:
        """For each component, the typical error that both twins make alike."""
        return jnp.zeros(len(self.plan.components), track.nearness.dtype)

    def turn(self, track: Track, size: Array) -> Array | float:
        """How far exact linear terms carry the solution past what a step looks at."""
        return 0.0


def largest(fields: list[Array]) -> Array:
    def size(u: Array) -> Array:
        return (
            jnp.maximum(size(u.real), size(u.imag))
            if jnp.iscomplexobj(u)
            else abs(u).max()
        )

    return jnp.stack([size(u) for u in fields])


def rms(u: Array) -> Array:
    size = stop_gradient(abs(u).max())
    unit = u / jnp.where(size > 0, size, 1)
    return size * safe_sqrt((unit * unit.conj()).real.mean())
