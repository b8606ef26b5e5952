"""Covariance functions, and their derivatives in both arguments.

A hyperparameter that is left as None is fitted by `condition`.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.checks import Numbers, as_real, is_traced
from credax.gp.derivatives import (
    SMOOTHEST,
    Along,
    Derivatives,
    by_autodiff,
    gaussian,
    matern,
)
from credax.gp.operators import (
    ONE,
    Constant,
    Coordinate,
    Expression,
    Points,
    as_expression,
)
from credax.gp.parameters import as_size, number
from credax.tracing.program import Program, trace


class Blanks(Protocol):
    """Fills in what the user left open in one unknown's kernel."""

    @property
    def coordinates(self) -> Along: ...
    def length(self, coordinate: str) -> Expression: ...
    def std(self) -> Expression: ...
    def nu(self, on: Along) -> Expression: ...
    def ratio(self, name: str) -> Expression: ...


class Kernel(eqx.Module):
    """A covariance function. Kernels add and multiply, and scale by numbers."""

    def between(self, left: Points, right: Points) -> Derivatives:
        """Its derivatives, entry by entry, at points of equal rank that broadcast."""
        raise NotImplementedError

    def completed(self, blanks: Blanks, is_scaled: bool = False) -> "Kernel":
        """With nothing left as None. `is_scaled`: another factor sets the size."""
        return self

    @property
    def coordinates(self) -> frozenset[str]:
        """Those that it is known to vary along."""
        raise NotImplementedError

    @property
    def is_separable(self) -> bool:
        """Whether it is a product of even functions of each coordinate's difference."""
        return False

    def smoothness(self, along: str) -> Numbers:
        """How many derivatives its paths have."""
        return np.inf

    def __add__(self, other: "Kernel") -> "Kernel":
        return KernelSum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Any) -> "Kernel":
        if not isinstance(other, Kernel):
            other = SquaredExponential(1, as_size(other, "factor") ** 0.5, on=())
            return KernelProduct(other, self)
        return KernelProduct(self, other)

    __rmul__ = __mul__
    __array_ufunc__ = None


class Basic(Kernel):
    """A kernel with a size, and a length for each coordinate that it is `on`."""

    length: Any
    std: Expression | None
    on: Along | None = eqx.field(static=True)

    def __init__(self, length: Any = None, std: Any = None, on: Any = None) -> None:
        self.on = None if on is None else names_of(on)
        if isinstance(length, Mapping):
            self.length = {str(k): _scalar(x, "length") for k, x in length.items()}
            self.on = self.on or names_of(list(length))
            if surplus := self.length.keys() - set(self.on):
                raise ValueError(f"`length` names {min(surplus)}, but `on` does not.")
        else:
            self.length = _scalar(length, "length")
        self.std = _scalar(std, "std")

    def completed(self, blanks: Blanks, is_scaled: bool = False) -> Self:
        on = blanks.coordinates if self.on is None else self.on
        given = self.length
        given = given if isinstance(given, dict) else dict.fromkeys(on, given)
        return changed(
            self,
            on=on,
            length={name: given.get(name) or blanks.length(name) for name in on},
            std=self.std or (ONE if is_scaled else blanks.std()),
        )

    @property
    def coordinates(self) -> frozenset[str]:
        return frozenset(self.on or ())


class Stationary(Basic):
    """A product of one profile for each coordinate."""

    rate: ClassVar[Any] = 1.0

    def profile(self, order: int, z: Array) -> Array:
        """A derivative of the correlation at a distance of z / `rate` lengths."""
        raise NotImplementedError

    @property
    def is_separable(self) -> bool:
        return True

    def between(self, left: Points, right: Points) -> Derivatives:
        on = self.on or ()
        rates = {name: self.rate / number(self.length[name]) for name in on}
        gaps = {name: (left[name] - right[name]) * rates[name] for name in on}
        variance = number(self.std) ** 2

        @functools.cache
        def factor(name: str, order: int) -> Array:
            return rates[name] ** order * self.profile(order, gaps[name])

        @functools.cache
        def product(along: Along) -> Array:
            return math.prod((factor(x, along.count(x)) for x in on), start=variance)

        def derivative(a: Along, b: Along) -> Numbers:
            if not {*a, *b} <= set(on):
                return 0.0
            value = product(tuple(sorted(a + b)))
            return -value if len(b) % 2 else value

        return derivative


class SquaredExponential(Stationary):
    """std² exp(−r² / 2), where r is the distance in lengths. Its paths are analytic.

    Args:
        length: One number, or a dictionary with one for each coordinate.
        std: The standard deviation of the function's values.
        on: The coordinates that it varies along. By default all, or those of `length`.
    """

    def profile(self, order: int, z: Array) -> Array:
        return gaussian(order, z)


class Matern(Stationary):
    """A product of Matérn kernels, one along each coordinate.

    Args:
        nu: One of 0.5, 1.5, ... 8.5. Paths have `nu - 0.5` derivatives.
        length: One number, or a dictionary with one for each coordinate.
        std: The standard deviation of the function's values.
        on: The coordinates that it varies along. By default all, or those of `length`.
    """

    nu: Expression | None

    def __init__(
        self,
        nu: float | None = None,
        length: Any = None,
        std: Any = None,
        on: Any = None,
    ) -> None:
        super().__init__(length, std, on)
        allowed = np.arange(SMOOTHEST + 1) + 0.5
        if nu is not None and (is_traced(nu) or np.ndim(nu) or nu not in allowed):
            raise ValueError(
                f"`nu` must be one of 0.5, 1.5, ... {allowed[-1]}, not {nu!r}. For "
                "smoother paths, use SquaredExponential."
            )
        self.nu = None if nu is None else Constant(as_real(nu, "nu"))

    def completed(self, blanks: Blanks, is_scaled: bool = False) -> Self:
        done = super().completed(blanks, is_scaled)
        return changed(done, nu=self.nu or blanks.nu(done.on or ()))

    @property
    def rate(self) -> Array:  # pyright: ignore[reportIncompatibleVariableOverride]
        return jnp.sqrt(2 * number(self.nu))

    def profile(self, order: int, z: Array) -> Array:
        return matern(order, number(self.nu).astype(int), z)

    def smoothness(self, along: str) -> Numbers:
        if along not in self.coordinates or not isinstance(self.nu, Constant):
            return np.inf
        return self.nu.value - 0.5


class Arcsine(Basic):
    """The covariance of a wide network of error functions, which suits steps and shocks.

    It is std² (2/π) arcsin(s(x, x') / √((1 + s(x, x)) (1 + s(x', x')))), where
    s(x, x') = bias + Σ x x' / length². It is sharpest at the origin.

    Args:
        length: One number, or a dictionary with one for each coordinate.
        std: The standard deviation far from the origin.
        on: The coordinates that it varies along. By default all, or those of `length`.
        bias: The steps lie within about √bias lengths of the origin.
    """

    bias: Expression | None

    def __init__(
        self, length: Any = None, std: Any = None, on: Any = None, *, bias: Any = None
    ) -> None:
        super().__init__(length, std, on)
        self.bias = _scalar(bias, "bias")

    def completed(self, blanks: Blanks, is_scaled: bool = False) -> Self:
        done = super().completed(blanks, is_scaled)
        return changed(done, bias=self.bias or blanks.ratio("bias"))

    def between(self, left: Points, right: Points) -> Derivatives:
        bias, on = number(self.bias), self.on or ()

        def value(left: Points, right: Points) -> Array:
            x, y = ([p[n] / number(self.length[n]) for n in on] for p in (left, right))
            pairs = list(zip(x, y, strict=True))
            inner = bias + sum(a * b for a, b in pairs)
            # (1 + s(x, x)) (1 + s(y, y)) − s(x, y)², by Lagrange's identity, since
            # the difference itself would cancel for a sharp kernel.
            crosses = itertools.combinations(pairs, 2)
            rest = (
                1 + 2 * bias + sum((a * d - b * c) ** 2 for (a, b), (c, d) in crosses)
            )
            rest += sum(a**2 + b**2 + bias * (a - b) ** 2 for a, b in pairs)
            return number(self.std) ** 2 * 2 / np.pi * jnp.arctan(inner * rest**-0.5)

        return by_autodiff(value, on, left, right)


class Custom(Kernel):
    """Any covariance function, differentiated automatically.

    Args:
        function: `function(x, other, *numbers)`, for one pair of points. A point is a
            number if `on` is one coordinate, and otherwise a vector. The function must
            be differentiable where the points coincide, so it must take no `abs` or `sqrt`
            of their distance.
        on: The coordinates, in the order of the vector.
        *numbers: Further arguments, which may be `Parameter`s.
    """

    function: Program
    numbers: tuple[Expression, ...]
    on: Along = eqx.field(static=True)

    def __init__(self, function: Callable[..., Any], on: Any, *numbers: Any) -> None:
        self.on = names_of(on, in_order=True)
        self.numbers = tuple(map(as_expression, numbers))
        point = jnp.zeros(len(self.on)).squeeze()
        self.function = trace(function, point, point, *map(number, self.numbers))
        if getattr(self.function.recipe.outputs, "shape", None) != ():
            raise TypeError("`function` must return one number for a pair of points.")

    @property
    def coordinates(self) -> frozenset[str]:
        return frozenset(self.on)

    def between(self, left: Points, right: Points) -> Derivatives:
        def pair(x: Array, y: Array) -> Array:
            return self.function(x.squeeze(), y.squeeze(), *map(number, self.numbers))

        def value(left: Points, right: Points) -> Array:
            both = jnp.broadcast_arrays(*(p[n] for p in (left, right) for n in self.on))
            x, y = jnp.stack(both).reshape(2, len(self.on), -1)
            return jax.vmap(pair, 1)(x, y).reshape(both[0].shape)

        return by_autodiff(value, self.on, left, right)


class Pair(Kernel):
    first: Kernel
    second: Kernel

    @property
    def coordinates(self) -> frozenset[str]:
        return self.first.coordinates | self.second.coordinates

    def smoothness(self, along: str) -> Numbers:
        each = [self.first.smoothness(along), self.second.smoothness(along)]
        return jnp.minimum(*each) if is_traced(each) else min(each)


class KernelSum(Pair):
    def completed(self, blanks: Blanks, is_scaled: bool = False) -> Kernel:
        first = self.first.completed(blanks, is_scaled)
        return KernelSum(first, self.second.completed(blanks))

    def between(self, left: Points, right: Points) -> Derivatives:
        first, second = (k.between(left, right) for k in (self.first, self.second))
        return lambda a, b: first(a, b) + second(a, b)


class KernelProduct(Pair):
    def completed(self, blanks: Blanks, is_scaled: bool = False) -> Kernel:
        is_given = getattr(self.second, "std", None) is not None
        first = self.first.completed(blanks, is_scaled or is_given)
        return KernelProduct(first, self.second.completed(blanks, True))

    @property
    def is_separable(self) -> bool:
        return self.first.is_separable and self.second.is_separable

    def between(self, left: Points, right: Points) -> Derivatives:
        kernels = self.first, self.second
        first, second = (functools.cache(k.between(left, right)) for k in kernels)

        def shares(along: Along) -> list[tuple[Along, Along]]:
            """Leibniz's rule: the ways to deal the derivatives out to the factors."""
            takers = [[i for i in (0, 1) if x in kernels[i].coordinates] for x in along]
            return [
                (
                    tuple(itertools.compress(along, (not i for i in deal))),
                    tuple(itertools.compress(along, deal)),
                )
                for deal in itertools.product(*takers)
            ]

        return lambda a, b: sum(
            first(a1, b1) * second(a2, b2)
            for (a1, a2), (b1, b2) in itertools.product(shares(a), shares(b))
        )


def names_of(on: Any, in_order: bool = False) -> Along:
    """From a coordinate, a string of names, or a sequence of either."""
    each = on.replace(",", " ").split() if isinstance(on, str) else on
    each = each if isinstance(each, Sequence) else [each]
    if not all(isinstance(x, Coordinate | str) for x in each):
        raise TypeError(f"`on` must be a coordinate or a list of them, not {on!r}.")
    return tuple(map(str, each) if in_order else sorted(map(str, each)))


def changed(module: Any, **fields: Any) -> Any:
    """A copy with other fields, static ones too, that skips the checks of `__init__`."""
    copy = object.__new__(type(module))
    for field in dataclasses.fields(module):
        value = fields.get(field.name, getattr(module, field.name))
        object.__setattr__(copy, field.name, value)
    return copy


def _scalar(value: Any, name: str) -> Expression | None:
    if value is None:
        return None
    size = as_size(value, name)
    if isinstance(size, Constant) and size.value.ndim:
        raise TypeError(
            f"`{name}` must be one number. Lengths that differ go in a dictionary, such "
            'as {"t": 2, "x": 0.5}.'
        )
    return size
