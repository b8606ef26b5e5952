"""Users' starts, times and vector fields, checked and made flat."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.gauss.checks import (
    as_real,
    checked_std,
    flat_std,
    is_list_of_numbers,
    is_traced,
)
from credax.ode.layout import Layout
from credax.ode.result import FLOAT64, Result, explain
from credax.tracing.pytree import pytree, static


def as_state(y0: PyTree, name: str = "y0") -> tuple[PyTree, np.dtype]:
    """Floating-point leaves, and the real type that the solve works in."""

    def array(leaf: Any) -> Any:
        if is_traced(leaf):
            return jnp.asarray(leaf)
        try:
            is_complex = np.iscomplexobj(leaf)
        except ValueError:  # ragged, which as_real explains
            is_complex = False
        return np.asarray(leaf) if is_complex else as_real(leaf, name)

    state = jax.tree.map(array, y0, is_leaf=is_list_of_numbers)
    leaves = jax.tree.leaves(state)
    if not sum(leaf.size for leaf in leaves):
        raise ValueError(
            f"`{name}` is empty. Give a number, an array or a pytree of them."
        )
    narrow = all(
        leaf.dtype.kind in "fc" and jnp.finfo(leaf.dtype).bits <= 32 for leaf in leaves
    )
    dtype = np.dtype(np.float32 if narrow else jnp.result_type(float))
    if dtype.itemsize < 8 and not is_traced(leaves):
        largest = max(np.abs(leaf).max(initial=0) for leaf in leaves)
        if 0 < largest < 1e-28 or 1e36 < float(largest) < np.inf:
            raise ValueError(
                f"`{name}`, at {largest:.0e}, is too near the end of float32's range. "
                f"Change its units, or first call {FLOAT64}."
            )
    return state, dtype


def as_times(ts: Any, dtype: np.dtype) -> Array | np.ndarray:
    given = as_real(ts, "ts")
    if given.ndim != 1 or not len(given):
        raise ValueError(
            f"`ts` must be a vector of times that begins with the start, such as "
            f"[0, 10], but has shape {given.shape}."
        )
    times = given.astype(dtype)
    rounded = given.dtype != dtype and not is_traced(given) and np.isfinite(given).all()
    if rounded and np.abs(times - given).max() > 1e-3 * abs(given[-1] - given[0]) > 0:
        raise ValueError(explain(Result.unresolved_times, dtype))
    return times


def as_scalar(value: Any, name: str, dtype: np.dtype) -> Any:
    number = as_real(value, name)
    if number.ndim:
        raise ValueError(f"`{name}` must be one number, but has shape {number.shape}.")
    return number.astype(dtype)


def as_count(value: Any, name: str) -> int:
    if (
        not isinstance(value, int | float | np.number)
        or not 0 < value < 2**31
        or float(value) % 1
    ):
        raise ValueError(f"`{name}` must be a positive integer, not {value!r}.")
    return int(float(value))


def as_components(value: PyTree, like: PyTree, name: str, dtype: np.dtype) -> Any:
    """One number, or a pytree like `like`, as a flat vector."""
    leaves = jax.tree.leaves(like)
    given = flat_std(checked_std(value, like, name), like).astype(dtype)
    if not any(leaf.dtype.kind == "c" for leaf in leaves):
        return given
    # The real and the imaginary part of a number share its entry.
    ends = np.cumsum([leaf.size for leaf in leaves])
    parts = [
        np.tile(np.arange(end - leaf.size, end), 1 + (leaf.dtype.kind == "c"))
        for leaf, end in zip(leaves, ends, strict=True)
    ]
    return given[np.concatenate(parts)]


@pytree
class OfState:
    """A user's `function(t, y, args)` as a function of time and the flat state."""

    function: Callable[..., PyTree]
    args: Any
    layout: Layout
    name: str = static()
    start: str = static(default="y0")  # the argument that gave the state its form

    def __call__(self, t: Array, flat: Array) -> Array:
        """The result, which must be in the form of the state."""
        state = self.layout.unflatten(flat)
        result = like(state, self.called(t, y=state), self.name, self.start)
        return self.layout.flatten(result).astype(flat.dtype)

    def called(self, t: Array, **state: PyTree) -> Any:
        return called(self.function, self.name, t=t, **state, args=self.args)


def called(function: Any, name: str, **inputs: Any) -> Any:
    """A user's function, given `inputs` in order."""
    usage = f"{name}({', '.join(inputs)})"
    if not callable(function):
        raise TypeError(
            f"`{name}` must be a function {usage}, not {type(function).__name__}."
        )
    try:
        inspect.signature(function).bind(*inputs.values())
    except TypeError:
        raise TypeError(
            f"`{name}` is called as {usage}, but takes {inspect.signature(function)}. "
            f"Give it all {len(inputs)} arguments, even if it ignores some."
        ) from None
    with written_in_jax(name):
        return function(*inputs.values())


@contextlib.contextmanager
def written_in_jax(name: str) -> Iterator[None]:
    """Explains what goes wrong where a user's function meets a traced value."""
    try:
        yield
    except (TypeError, IndexError, ValueError) as error:
        not_jax = jax.errors.JAXTypeError | jax.errors.JAXIndexError
        if not any(isinstance(cause, not_jax) for cause in (error, error.__cause__)):
            raise
        raise TypeError(
            f"`{name}` must be written in JAX: use jax.numpy in place of numpy and "
            "math, and jnp.where in place of `if` on t, y or the numbers in `args`."
        ) from error


def like(state: PyTree, rate: PyTree, name: str, start: str = "y0") -> PyTree:
    """`rate` in the form of `state`. A sequence may stand for a vector, and the reverse."""

    def matched(leaf: Array, part: Any) -> Array:
        part = jnp.asarray(part)
        if part.shape != leaf.shape and not part.size == leaf.size == 1:
            raise ValueError
        return part.reshape(leaf.shape)

    try:
        is_plain_tuple = type(state) is tuple and not isinstance(rate, dict)
        result = jax.tree.map(matched, state, tuple(rate) if is_plain_tuple else rate)
    except (TypeError, ValueError):
        wanted, given = (jax.tree.map(jnp.shape, tree) for tree in (state, rate))
        raise ValueError(
            f"`{name}` must return its result in the form of `{start}`, which "
            f"has shape {wanted}, but returned {given}."
        ) from None
    pairs = zip(jax.tree.leaves(state), jax.tree.leaves(result), strict=True)
    if any(jnp.iscomplexobj(part) > jnp.iscomplexobj(leaf) for leaf, part in pairs):
        raise ValueError(
            f"`{name}` returned complex numbers for a real `{start}`. Make `{start}` complex."
        )
    return result
