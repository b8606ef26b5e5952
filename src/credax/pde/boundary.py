"""Boundary conditions."""

import enum
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.ode.inputs import as_state
from credax.ode.uncertain import gaussians


class Gives(enum.IntEnum):
    """What a condition determines on its side."""

    VALUE = 0
    SLOPE = 1
    CURVATURE = 2
    FLUX = 3


class Condition(eqx.Module):
    """What holds on one side. Join two with `&`, for a fourth derivative."""

    def __and__(self, other: "Condition") -> "Condition":
        if not isinstance(other, Condition):
            return NotImplemented
        return _Joint((*self.parts, *other.parts))

    @property
    def parts(self) -> tuple["Single", ...]:
        return ()


class Single(Condition):
    value: Any
    gives: ClassVar[Gives]

    def __init__(self, value: Any) -> None:
        self.value = _checked(value, "value")

    @property
    def parts(self) -> tuple["Single", ...]:
        return (self,)

    @property
    def is_zero(self) -> bool:
        """Whether the value is known to be."""
        leaves = jax.tree.leaves(self.value)
        return all(isinstance(x, np.ndarray) and not x.any() for x in leaves)

    def data(self, where: tuple, fields: PyTree) -> list[tuple[Array, ...]]:
        """For each leaf of `fields`, given the arguments of a function of the side."""
        return [(value,) for value in _on_side(self.value, "value", where, fields)]


class Dirichlet(Single):
    """Fixes the solution on a side.

    Args:
        value: A number, which may be traced, an array along the side, or a function
            `value(t, x, args)` of the time, the position and the PDE's `args`; in two
            dimensions `value(t, x, y, args)`, and so on. For several fields, one value
            serves them all, or a pytree like the state gives one for each.
    """

    gives: ClassVar[Gives] = Gives.VALUE


class Neumann(Single):
    """Fixes the outward derivative, which at a low end is minus that along the axis.

    Args:
        value: As for `Dirichlet`.
    """

    gives: ClassVar[Gives] = Gives.SLOPE


class Curvature(Single):
    """Fixes the second derivative across a side, as at the hinge of a beam.

    Args:
        value: As for `Dirichlet`.
    """

    gives: ClassVar[Gives] = Gives.CURVATURE


class Flux(Single):
    """Fixes how much of the field flows in, for each unit of time and of the side.

    The flux is all that stands inside the outermost derivatives of the field's rate.

    Args:
        value: As for `Dirichlet`.
    """

    gives: ClassVar[Gives] = Gives.FLUX


class Robin(Single):
    """Fixes `a` u + `b` ∂u/∂n, where n points outward.

    Args:
        a: Like `value`.
        b: Like `value`, and never zero.
        value: As for `Dirichlet`.
    """

    a: Any
    b: Any
    gives: ClassVar[Gives] = Gives.SLOPE

    def __init__(self, a: Any, b: Any, value: Any) -> None:
        self.a, self.b = _checked(a, "a"), _checked(b, "b")
        self.value = _checked(value, "value")
        known = [x for x in jax.tree.leaves(self.b) if isinstance(x, np.ndarray)]
        if not all(x.all() for x in known):
            raise ValueError("A Robin `b` must not be zero. Use Dirichlet there.")

    def data(self, where: tuple, fields: PyTree) -> list[tuple[Array, ...]]:
        """The outward slope is the first, less the second times the field."""
        named = {"a": self.a, "b": self.b, "value": self.value}
        each = (_on_side(given, name, where, fields) for name, given in named.items())
        return [(value / b, a / b) for a, b, value in zip(*each, strict=True)]


class Free(Condition):
    """No condition: for an outflow, or a field whose derivatives do not appear."""


class Velocity(Single):
    """The rate at which the condition in `value` moves."""

    @property
    def gives(self) -> Gives:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.value.gives

    def __init__(self, fixed: Single) -> None:
        self.value = fixed

    def data(self, where: tuple, fields: PyTree) -> list[tuple[Array, ...]]:
        t, *rest = where
        at = lambda t: self.value.data((t, *rest), fields)  # noqa: E731
        return jax.jvp(at, (t,), (jnp.ones_like(t),))[1]


class _Joint(Condition):
    each: tuple[Single, ...]

    @property
    def parts(self) -> tuple[Single, ...]:
        return self.each


def _checked(value: Any, name: str) -> Any:
    if gaussians(value):
        raise TypeError(
            f"For an uncertain `{name}`, put the Gaussian in `args` and give a function."
        )
    return value if callable(value) else as_state(value, name)[0]


def _on_side(given: Any, name: str, where: tuple, fields: PyTree) -> list[Array]:
    """`fields` has the shapes that are wanted."""
    if callable(given):
        try:
            given = as_state(given(*where), name)[0]
        except TypeError as error:
            place = ", ".join("xyz"[: len(where) - 2])
            error.add_note(
                f"A boundary `{name}` is called as {name}(t, {place}, args)."
            )
            raise
    if jax.tree.structure(given) == jax.tree.structure(0):
        given = jax.tree.map(lambda _: given, fields)

    def shaped(value: Array, field: Any) -> Array:
        if jnp.iscomplexobj(value) > jnp.iscomplexobj(field):
            raise TypeError(f"A boundary `{name}` is complex. Make `y0` complex too.")
        return jnp.broadcast_to(value, field.shape).astype(field.dtype)

    try:
        return jax.tree.leaves(jax.tree.map(shaped, given, fields))
    except ValueError:
        wanted, shapes = (jax.tree.map(jnp.shape, x) for x in (fields, given))
        raise ValueError(
            f"A boundary `{name}` must be one number, or have shape {wanted}, but has "
            f"shape {shapes}. For different ends, give `bc=(low, high)`."
        ) from None
