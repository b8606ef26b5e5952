"""Differential operators as on paper: expressions in coordinates and unknown functions.

An expression is a pytree whose leaves are its numbers, so they can be traced.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.checks import Numbers, as_real, is_traced
from credax.tracing.program import Program, trace
from credax.tracing.pytree import pytree, static

if TYPE_CHECKING:
    from credax.gp.functionals import Functional

# The value of each coordinate, by name. The arrays broadcast together.
Points = Mapping[str, Numbers]


class Partial(NamedTuple):
    """A derivative of an unknown. u_xxt is `Partial("u", ("t", "x", "x"))`."""

    unknown: str
    along: tuple[str, ...] = ()  # sorted

    def __str__(self) -> str:
        return "_".join([self.unknown, "".join(self.along)]).rstrip("_")


Values = Mapping[Partial, Numbers]


class Expression:
    """A formula in coordinates, unknowns and their derivatives.

    Build one from `coordinates`, `unknowns` and numbers, with `+ - * / **`, `d` and `apply`.
    """

    __array_ufunc__ = None  # so that `array * expression` comes here
    __array_priority__ = 1000

    def d(self, coordinate: "Coordinate", order: int = 1) -> "Expression":
        """The derivative along a coordinate. For a mixed one, write `u.d(x).d(y)`."""
        if not isinstance(coordinate, Coordinate):
            raise TypeError(
                f"`d` takes a coordinate from gp.coordinates, not {coordinate!r}."
            )
        if not isinstance(order, int | np.integer) or order < 0:
            raise TypeError(
                f"`order` must be a whole number, not {order!r}. For a mixed derivative, "
                "write u.d(x).d(y)."
            )
        result: Expression = self
        for _ in range(order):
            result = result.slope(coordinate.name)
        return result

    def at(self, points: Points | None = None, /, **coordinates: Any) -> "Functional":
        """Its values at points, as in `u.at(x=xs, y=0)`. The arrays broadcast together."""
        from credax.gp.functionals import values_at

        return values_at(self, points, coordinates)

    __call__ = at  # which also lets an expression be the value of a boundary condition

    @property
    def parts(self) -> tuple["Expression", ...]:
        return ()

    @property
    def needs(self) -> tuple[Partial, ...]:
        """The derivatives of unknowns that it holds, sorted."""
        return tuple(sorted({need for part in self.parts for need in part.needs}))

    @property
    def coordinates(self) -> frozenset[str]:
        """The coordinates that stand in it outside of unknowns."""
        return frozenset().union(*(part.coordinates for part in self.parts))

    @property
    def is_linear(self) -> bool:
        """Whether it is linear in the unknowns, but for a term that is free of them."""
        return True

    def evaluate(self, points: Points, values: Values) -> Numbers:
        """Entry by entry, given the value of each of `needs`."""
        raise NotImplementedError

    def slope(self, along: str) -> "Expression":
        raise NotImplementedError

    def symbol(self) -> dict[Partial, Numbers]:
        """The coefficient of each derivative, if all are constant. A source is left out."""
        if self.needs:
            raise ValueError(f"The term {self} is not linear in the unknowns.")
        return {}

    def __add__(self, other: Any) -> "Expression":
        if hasattr(other, "terms"):  # a functional knows what to do
            return NotImplemented
        return add(self, as_expression(other))

    def __radd__(self, other: Any) -> "Expression":
        return add(as_expression(other), self)

    def __sub__(self, other: Any) -> "Expression":
        return self + -(other if hasattr(other, "terms") else as_expression(other))

    def __rsub__(self, other: Any) -> "Expression":
        return other + -self

    def __neg__(self) -> "Expression":
        return -1 * self

    def __mul__(self, other: Any) -> "Expression":
        if hasattr(other, "terms"):
            return NotImplemented
        return multiply(self, as_expression(other))

    def __rmul__(self, other: Any) -> "Expression":
        return multiply(as_expression(other), self)

    def __truediv__(self, other: Any) -> "Expression":
        return self * as_expression(other) ** -1

    def __rtruediv__(self, other: Any) -> "Expression":
        return other * self**-1

    def __pow__(self, power: Any) -> "Expression":
        if isinstance(power, int | float | np.integer) and float(power).is_integer():
            return _whole_power(self, int(power))
        return apply(jnp.power, self, power)

    def __rpow__(self, base: Any) -> "Expression":
        return apply(jnp.power, base, self)


@pytree
class Coordinate(Expression):
    name: str = static()

    @property
    def coordinates(self) -> frozenset[str]:
        return frozenset([self.name])

    def evaluate(self, points: Points, values: Values) -> Numbers:
        if self.name not in points:
            raise ValueError(
                f"The expression holds {self.name}, but the points give only "
                f"{', '.join(points) or 'nothing'}."
            )
        return points[self.name]

    def slope(self, along: str) -> Expression:
        return ONE if along == self.name else ZERO

    def __repr__(self) -> str:
        return self.name


@pytree
class Unknown(Expression):
    """An unknown function, or one of its derivatives."""

    partial: Partial = static()

    @property
    def name(self) -> str:
        return str(self.partial)

    @property
    def needs(self) -> tuple[Partial, ...]:
        return (self.partial,)

    def evaluate(self, points: Points, values: Values) -> Numbers:
        return values[self.partial]

    def slope(self, along: str) -> Expression:
        unknown, before = self.partial
        return Unknown(Partial(unknown, tuple(sorted([*before, along]))))

    def symbol(self) -> dict[Partial, Numbers]:
        return {self.partial: np.array(1.0)}

    def __repr__(self) -> str:
        return self.name


@pytree
class Constant(Expression):
    """A number, or an array with a number for each point at which it is evaluated."""

    value: Numbers

    def evaluate(self, points: Points, values: Values) -> Numbers:
        return self.value

    def slope(self, along: str) -> Expression:
        if jnp.ndim(self.value):
            raise TypeError(
                "A coefficient that is an array has no derivative. Give it as a function, "
                "with gp.apply."
            )
        return ZERO

    def __repr__(self) -> str:
        is_plain = not is_traced(self.value) and np.ndim(self.value) == 0
        return f"{self.value:g}" if is_plain else "<array>"


@pytree
class Sum(Expression):
    addends: tuple[Expression, ...]

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.addends

    @property
    def is_linear(self) -> bool:
        return all(part.is_linear for part in self.parts)

    def evaluate(self, points: Points, values: Values) -> Numbers:
        return _fold(operator.add, self.parts, points, values, 0.0)

    def slope(self, along: str) -> Expression:
        return add(*(part.slope(along) for part in self.parts))

    def symbol(self) -> dict[Partial, Numbers]:
        total: dict[Partial, Numbers] = {}
        for part in self.parts:
            for need, coefficient in part.symbol().items():
                total[need] = total.get(need, 0) + coefficient
        return total

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts)).replace("+ -", "- ") or "0"


@pytree
class Product(Expression):
    factors: tuple[Expression, ...]

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.factors

    @property
    def is_linear(self) -> bool:
        varying = [part for part in self.parts if part.needs]
        return len(varying) <= 1 and all(part.is_linear for part in varying)

    def evaluate(self, points: Points, values: Values) -> Numbers:
        return _fold(operator.mul, self.parts, points, values, 1.0)

    def slope(self, along: str) -> Expression:
        parts = self.parts
        return add(
            *(
                multiply(*parts[:i], part.slope(along), *parts[i + 1 :])
                for i, part in enumerate(parts)
            )
        )

    def symbol(self) -> dict[Partial, Numbers]:
        varying = [part for part in self.parts if part.needs]
        if len(varying) != 1:
            return Expression.symbol(self)
        rest = multiply(*(part for part in self.parts if not part.needs))
        if rest.coordinates or jnp.ndim(scale := rest.evaluate({}, {})):
            raise ValueError(f"The term {self} has a variable coefficient.")
        return {need: scale * value for need, value in varying[0].symbol().items()}

    def __repr__(self) -> str:
        texts = list(map(_bracketed, self.parts))
        sign = "-" * (texts.count("-1") % 2)
        return sign + ("*".join(text for text in texts if text != "-1") or "1")


@pytree
class Power(Expression):
    """A whole power other than 0 and 1."""

    base: Expression
    power: int = static()

    @property
    def parts(self) -> tuple[Expression, ...]:
        return (self.base,)

    @property
    def is_linear(self) -> bool:
        return not self.needs

    def evaluate(self, points: Points, values: Values) -> Numbers:
        return self.base.evaluate(points, values) ** self.power

    def slope(self, along: str) -> Expression:
        return self.power * self.base ** (self.power - 1) * self.base.slope(along)

    def __repr__(self) -> str:
        return f"{_bracketed(self.base, Sum | Product | Power)}**{self.power}"


@pytree
class Call(Expression):
    """A function of numbers, differentiated in the arguments that `slopes` lists."""

    function: Program
    arguments: tuple[Expression, ...]
    name: str = static()
    slopes: tuple[int, ...] = static()

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.arguments

    @property
    def is_linear(self) -> bool:
        return not self.needs

    def evaluate(self, points: Points, values: Values) -> Numbers:
        function: Callable[..., Array] = self.function
        for index in self.slopes:
            function = jax.jacfwd(function, index)
        inputs = (part.evaluate(points, values) for part in self.parts)
        inputs = jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in inputs))
        return jax.vmap(function)(*(x.ravel() for x in inputs)).reshape(inputs[0].shape)

    def slope(self, along: str) -> Expression:
        return add(
            *(
                Call(self.function, self.parts, self.name, (*self.slopes, i))
                * part.slope(along)
                for i, part in enumerate(self.parts)
            )
        )

    def __repr__(self) -> str:
        primes = "'" * len(self.slopes)
        return f"{self.name}{primes}({', '.join(map(repr, self.parts))})"


ZERO, ONE = Sum(()), Product(())


def coordinates(names: str) -> Any:
    """One coordinate for each name, as in `t, x = coordinates("t x")`."""
    return _named(names, Coordinate)


def unknowns(names: str) -> Any:
    """One unknown function for each name, as in `u, q = unknowns("u q")`."""
    return _named(names, lambda name: Unknown(Partial(name)))


def apply(function: Callable[..., Any], *arguments: Any) -> Expression:
    """A JAX function of numbers, applied to expressions, as in `apply(jnp.sin, x)`."""
    if not (callable(function) and arguments):
        raise TypeError("Give a function and its arguments: gp.apply(jnp.sin, x).")

    def scalar(*inputs: Array) -> Array:
        result = jnp.asarray(function(*inputs))
        if result.size != 1 or jnp.iscomplexobj(result):
            raise TypeError(
                "The function of gp.apply gets one number for each argument, and must "
                f"return one real number, not {jax.typeof(result).str_short()}."
            )
        return result.reshape(()).astype(float)

    try:
        program = trace(scalar, *(jnp.zeros((), float) for _ in arguments))
    except jax.errors.JAXTypeError as error:
        error.add_note("Write the function with jax.numpy, and `if` as jnp.where.")
        raise
    name = getattr(function, "__name__", "f").replace("<lambda>", "f")
    return Call(program, tuple(map(as_expression, arguments)), name, ())


def laplace(expression: Expression, *along: Coordinate) -> Expression:
    """The sum of second derivatives, as in `laplace(u, x, y)`."""
    if not along:
        raise TypeError("Name the coordinates, as in gp.laplace(u, x, y).")
    return add(*(expression.d(coordinate, 2) for coordinate in along))


def as_expression(value: Any, name: str = "coefficient") -> Expression:
    if isinstance(value, Expression):
        return value
    if hasattr(value, "terms"):
        raise TypeError(
            f"`{name}` is already taken at points. Combine expressions first, and call "
            "`at` on the result."
        )
    if callable(value):
        raise TypeError(
            f"To use a function as a `{name}`, apply it: gp.apply(function, x)."
        )
    return Constant(as_real(value, name))


def add(*addends: Expression) -> Expression:
    flat = [x for part in addends for x in _opened(part, Sum)]
    return flat[0] if len(flat) == 1 else Sum(tuple(flat))


def multiply(*factors: Expression) -> Expression:
    if any(isinstance(part, Sum) and not part.parts for part in factors):
        return ZERO
    flat = [x for part in factors for x in _opened(part, Product)]
    return flat[0] if len(flat) == 1 else Product(tuple(flat))


def same_rank(*arrays: Numbers) -> list[Numbers]:
    """Users may have told JAX to refuse operands of different ranks."""
    rank = max(map(jnp.ndim, arrays))
    return [
        x[(None,) * (rank - jnp.ndim(x))] if 0 < jnp.ndim(x) < rank else x
        for x in arrays
    ]


def _opened(expression: Expression, kind: type) -> tuple[Expression, ...]:
    return expression.parts if isinstance(expression, kind) else (expression,)


def _whole_power(base: Expression, power: int) -> Expression:
    return ONE if power == 0 else base if power == 1 else Power(base, power)


def _fold(
    join: Callable[[Any, Any], Any],
    parts: tuple[Expression, ...],
    points: Points,
    values: Values,
    empty: float,
) -> Numbers:
    each = [part.evaluate(points, values) for part in parts]
    return functools.reduce(join, same_rank(*each)) if each else np.array(empty)


def _bracketed(expression: Expression, kinds: Any = Sum) -> str:
    return f"({expression})" if isinstance(expression, kinds) else repr(expression)


def _named(names: str, make: Callable[[str], Expression]) -> Any:
    words = names.replace(",", " ").split() if isinstance(names, str) else []
    if not words or len(set(words)) < len(words):
        raise ValueError(
            f'`names` must be one string of different names, such as "t x", not {names!r}.'
        )
    return make(words[0]) if len(words) == 1 else tuple(map(make, words))
