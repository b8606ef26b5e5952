"""Measured values and their noise, checked and made flat."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PyTree
from numpyro.distributions import Distribution

from credax.gauss.checks import Numbers, as_real, as_real_tree, checked_std, is_traced
from credax.gauss.spread import Spread


def as_pytree(function: Any, name: str) -> Any:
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
) -> Spread | Callable[[PyTree], Any] | None:
    """The noise on data that have the shapes of `values`."""
    if std is None and cov is None and noise is None:
        return None
    if noise is not None:
        if std is not None or cov is not None:
            raise ValueError("Give only one of `noise_std`, `noise_cov` and `noise`.")
        if not callable(noise) or isinstance(noise, Distribution):
            raise TypeError(
                "`noise` must be a function from predictions to a distribution, such as "
                "`lambda predicted: dist.Poisson(predicted)`. For Gaussian noise, give "
                "`noise_std`."
            )
        return as_pytree(noise, "noise")
    if isinstance(std, np.ndarray) and std.shape == getattr(values, "shape", None):
        # The error of a missing value may be missing too.
        std = (
            std
            if is_traced(values)
            else np.where(np.isnan(std) & np.isnan(values), 1, std)
        )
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
    return Spread(side_by_side(std).astype(jnp.result_type(float)))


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
    return side_by_side(values)


def row_shape(observed: PyTree) -> tuple[int, ...]:
    """The shape of what is observed, as one array: several leaves are flattened."""
    leaves = jax.tree.leaves(observed)
    return leaves[0].shape if len(leaves) == 1 else (sum(x.size for x in leaves),)


def side_by_side(tree: PyTree) -> Numbers:
    xp = jnp if is_traced(tree) else np
    return xp.hstack([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(tree)])
