"""A right-hand side as a graph of single fields, which can be evaluated off the nodes."""

import dataclasses
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

_serials = itertools.count()


class Kind(enum.Enum):
    """With what `Expr.detail` holds for each."""

    # One number a node.
    STATE = enum.auto()  # the component's place
    COORDINATE = enum.auto()  # the axis
    POINTWISE = enum.auto()  # an Operation
    DERIVATIVE = enum.auto()  # a Slope
    INVERSE_LAPLACE = enum.auto()
    ENTRY = enum.auto()  # the index of this field within an array
    # Arrays of any shape.
    TIME = enum.auto()
    NUMBER = enum.auto()  # its place among the program's arguments
    CONSTANT = enum.auto()  # its value
    STACK = enum.auto()  # the shape in which its fields are laid out
    CALL = enum.auto()  # an equation, and which of its outputs this is


class Operation(NamedTuple):
    name: str
    function: Callable[..., Any]
    only_on_nodes: bool = False  # since it holds their shape


class Slope(NamedTuple):
    """A first derivative. Nothing flows through an end that is sealed."""

    dim: int
    sealed: tuple[bool, bool] = (False, False)


class On(enum.Flag):
    """What a value depends on."""

    NOTHING = 0
    STATE = enum.auto()
    TIME = enum.auto()
    COORDINATES = enum.auto()
    ARRAYS = enum.auto()  # that have a value at each node and nowhere else
    SPACE = enum.auto()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Expr:
    kind: Kind
    inputs: tuple["Expr", ...]
    detail: Any
    dtype: np.dtype
    on: On
    serial: int = dataclasses.field(default_factory=_serials.__next__)

    @staticmethod
    def of(
        kind: Kind,
        inputs: Iterable["Expr"],
        detail: Any,
        dtype: np.dtype,
        on: On = On.NOTHING,
    ) -> "Expr":
        inputs = tuple(inputs)
        for each in inputs:
            on |= each.on
        return Expr(kind, inputs, detail, dtype, on)

    @staticmethod
    def uniform(value: float, dtype: np.dtype) -> "Expr":
        number = Expr.of(Kind.CONSTANT, (), np.asarray(value, dtype), dtype)
        return Expr.of(Kind.ENTRY, [number], (), dtype)

    def with_inputs(self, inputs: Iterable["Expr"]) -> "Expr":
        return Expr.of(self.kind, inputs, self.detail, self.dtype)

    @property
    def is_constant(self) -> bool:
        return not self.on & (On.STATE | On.TIME)


def walk(
    roots: Iterable[Expr], stop: Callable[[Expr], bool] = lambda _: False
) -> Iterator[Expr]:
    """Each expression once, inputs first, but not the inputs of those where it stops."""
    seen, waiting = set(), list(roots)
    while waiting:
        if (expr := waiting.pop()) not in seen:
            seen.add(expr)
            waiting += () if stop(expr) else expr.inputs
    return iter(sorted(seen, key=lambda expr: expr.serial))
