"""Measurements of a system's state."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PyTree

from credax.gauss.checks import Numbers, as_real, as_real_tree, checked_std, is_traced
from credax.gauss.spread import Spread
from credax.infer.dates import Clock
from credax.infer.times import checked_times


class Observations(eqx.Module):
    """Data: values[k] = observe(ts[k], y(ts[k]), args) + Gaussian noise.

    Args:
        ts: The times, in any order. They may repeat.
        values: One row for each time, each like what `observe` returns. A pytree has
            time first in every leaf. NaN is missing.
        noise_std: One number, one for each entry of a row, or one for each value.
        observe: `observe(t, y, args)`. The default is the whole state.
        noise_cov: In place of `noise_std`, the covariance of a flattened row.
    """

    ts: Numbers
    values: PyTree
    noise: Spread | Callable[[PyTree], Any]
    observe: Callable[[Any, PyTree, Any], PyTree] | None
    clock: Clock = eqx.field(static=True)

    def __init__(
        self,
        ts: ArrayLike,
        values: PyTree,
        noise_std: PyTree | None = None,
        observe: Callable[[Any, PyTree, Any], PyTree] | None = None,
        *,
        noise_cov: ArrayLike | None = None,
        noise: Callable[[PyTree], Any] | None = None,
        time_unit: Any = None,
        origin: Any = None,
    ) -> None:
        self.clock = Clock.of(ts, time_unit, origin)
        self.ts = checked_times(self.clock.numbers(ts, "ts"))
        self.values = checked_values(values, len(self.ts))
        self.noise = measurement_noise(noise_std, noise_cov, self.values, noise)
        self.observe = None if observe is None else _as_pytree(observe, "observe")


def _as_pytree(function: Any, name: str) -> Any:
    """A function that can be part of an argument of `jit` or `vmap`."""
    if not callable(function):
        raise TypeError(f"`{name}` must be a function, not {function!r}.")
    is_plain = jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if is_plain else function


def checked_values(values: PyTree, count: int) -> PyTree:
    # A list holds rows. A tuple does only if it cannot be a pytree of series.
    rows = isinstance(values, list) or (
        isinstance(values, tuple) and not any(map(np.ndim, jax.tree.leaves(values)))
    )
    values = as_real(values, "values") if rows else as_real_tree(values, "values")
    for leaf in jax.tree.leaves(values):
        if leaf.shape[:1] != (count,):
            raise ValueError(
                f"`values` must have one row for each of the {count} times, but has "
                f"shape {leaf.shape}. Put time first."
            )
        if not is_traced(leaf) and np.isinf(leaf).any():
            raise ValueError("`values` holds infinity. Mark missing data as NaN.")
    return values


def measurement_noise(
    std: PyTree, cov: ArrayLike | None, values: PyTree, noise: Any = None
) -> Spread | Callable[[PyTree], Any]:
    """The noise on data that have the shapes of `values`."""
    if std is None and cov is None and noise is None:
        raise ValueError(
            "Give `noise_std` or `noise_cov`, where zero means exact data, or `noise`."
        )
    if noise is not None:
        if std is not None or cov is not None:
            raise ValueError("Give only one of `noise_std`, `noise_cov` and `noise`.")
        if not callable(noise) or hasattr(noise, "log_prob"):
            raise TypeError(
                "`noise` must be a function from predictions to a distribution, such as "
                "`lambda predicted: dist.Poisson(predicted)`. For Gaussian noise, give "
                "`noise_std`."
            )
        return _as_pytree(noise, "noise")
    row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), values)
    try:
        return Spread.of(std, cov, row, "noise_")
    except ValueError as error:
        if cov is not None:
            raise
        try:
            std = checked_std(std, values, "noise_std")
        except ValueError:
            raise error from None
    xp = jnp if is_traced(std) else np
    std = jax.tree.map(lambda x, like: xp.broadcast_to(x, like.shape), std, values)
    return Spread(_side_by_side(std).astype(jnp.result_type(float)))


def flat_values(values: PyTree, observed: PyTree) -> Numbers:
    """Values as (time, sensor), once they are seen to match one `observed` row."""

    def axes(shape: tuple[int, ...]) -> list[int]:
        return [length for length in shape if length != 1]

    leaves, wanted = jax.tree.leaves(values), jax.tree.leaves(observed)
    if jax.tree.structure(values) == jax.tree.structure(observed):
        shapes = [leaf.shape for leaf in wanted]
    elif jax.tree.structure(values) == jax.tree.structure(0):
        shapes = [row_shape(observed)]
    else:
        shapes = []
    if [axes(leaf.shape[1:]) for leaf in leaves] != [axes(shape) for shape in shapes]:
        given = jax.tree.map(lambda leaf: leaf.shape[1:], values)
        raise ValueError(
            f"Each row of `values` has shape {given}, but what is observed has shape "
            f"{jax.tree.map(lambda leaf: leaf.shape, observed)}. Give `observe` to "
            "pick out what was measured."
        )
    return _side_by_side(values)


def row_shape(observed: PyTree) -> tuple[int, ...]:
    """The shape of what is observed, as one array: several leaves are flattened."""
    leaves = jax.tree.leaves(observed)
    return leaves[0].shape if len(leaves) == 1 else (sum(x.size for x in leaves),)


def _side_by_side(tree: PyTree) -> Numbers:
    xp = jnp if is_traced(tree) else np
    return xp.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(tree)])
