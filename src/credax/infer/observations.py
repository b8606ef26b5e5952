"""Measurements of a system's state."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PyTree
from numpyro.distributions import Distribution

from credax.gauss.checks import Numbers, as_real, as_real_tree, checked_std, is_traced
from credax.gauss.spread import Spread
from credax.infer.dates import Clock
from credax.infer.tables import ByName, Table, in_column_order, read_pandas, read_xarray
from credax.infer.times import checked_times


class Observations(eqx.Module):
    """Data: values[k] is a noisy measurement of observe(ts[k], y(ts[k]), args).

    Give one of `noise_std`, `noise_cov` and `noise`, unless a `Trajectory` will. The
    object can be an argument of `jit` and `vmap`.

    Args:
        ts: The times, in any order: numbers, dates or durations. They may repeat.
        values: One row for each time, each like what `observe` returns. A pytree has
            time first in every leaf. NaN is missing.
        noise_std: One number, one for each entry of a row, or one for each value.
        observe: `observe(t, y, args)`. The default is the whole state.
        noise_cov: The covariance of a flattened row.
        noise: For data that are not Gaussian, a function from all the predictions,
            shaped like `values`, to a NumPyro distribution.
        time_unit: For dates and durations, one unit of the model's time: "millisecond",
            "second", "minute", "hour", "day", "week", "month", "year" or a timedelta.
            A year is 365.25 days, and a month is a twelfth of it.
        origin: The date at time zero. The default is the earliest.
        names: The names of the columns of `values`. If what is observed has named
            parts, as a dictionary does, these pick them out and order them.
    """

    ts: Numbers
    values: PyTree
    noise: Spread | Callable[[PyTree], Any] | None
    observe: Callable[[Any, PyTree, Any], PyTree] | None
    clock: Clock = eqx.field(static=True)
    names: tuple[Hashable, ...] | None = eqx.field(static=True)
    subjects: tuple[Hashable, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        ts: Any,
        values: PyTree,
        noise_std: PyTree | None = None,
        observe: Callable[[Any, PyTree, Any], PyTree] | None = None,
        *,
        noise_cov: ArrayLike | None = None,
        noise: Callable[[PyTree], Any] | None = None,
        time_unit: Any = None,
        origin: Any = None,
        names: Sequence[Hashable] | None = None,
    ) -> None:
        self.clock = Clock.of(ts, time_unit, origin)
        self.ts = checked_times(self.clock.numbers(ts, "ts"))
        self.values = checked_values(values, len(self.ts))
        names = getattr(values, "columns", None) if names is None else names
        self.names = None if names is None else _checked_names(names, self.values)
        noise_std = in_column_order(noise_std, self.names, "noise_std")
        noise_cov = in_column_order(noise_cov, self.names, "noise_cov")
        self.noise = measurement_noise(noise_std, noise_cov, self.values, noise)
        observe = None if observe is None else _as_pytree(observe, "observe")
        self.observe = observe if self.names is None else ByName(observe, self.names)
        self.subjects = None

    @staticmethod
    def from_pandas(
        table: Any,
        noise_std: Any = None,
        observe: Callable[[Any, PyTree, Any], PyTree] | None = None,
        *,
        time: Hashable | None = None,
        columns: Any = None,
        by: Hashable | None = None,
        noise_cov: Any = None,
        noise: Callable[[PyTree], Any] | None = None,
        time_unit: Any = None,
        origin: Any = None,
    ) -> "Observations":
        """From a DataFrame or a Series, with a row for each time.

        Columns meet an array in their order, and a dictionary by their names. The
        other arguments are those of `Observations`.

        Args:
            table: The data. Rows with neither a time nor a value are dropped.
            noise_std: May also be a column's name, or a dictionary or Series that gives
                each column a number or a column's name.
            time: The column or index level of times. The default is the index.
            columns: A list of the columns of values, or one name for a vector of
                values. The default is all that have no other use.
            by: The column or index level of subjects, which are sorted and then
                stacked as by `stack`.
        """
        rows = read_pandas(table, noise_std, time, columns, by)
        return _from_table(rows, observe, noise_cov, noise, time_unit, origin)

    @staticmethod
    def from_xarray(
        data: Any,
        noise_std: Any = None,
        observe: Callable[[Any, PyTree, Any], PyTree] | None = None,
        *,
        time: Hashable = "time",
        columns: Any = None,
        noise_cov: Any = None,
        noise: Callable[[PyTree], Any] | None = None,
        time_unit: Any = None,
        origin: Any = None,
    ) -> "Observations":
        """From a DataArray or a Dataset, whose variables are the columns.

        Time is moved first and the other dimensions are kept. With no `observe`, those
        called x, y and z are put last, in that order and ascending, as on a `Grid`.
        The other arguments are those of `from_pandas`.
        """
        rows = read_xarray(data, noise_std, time, columns, observe is None)
        return _from_table(rows, observe, noise_cov, noise, time_unit, origin)

    @staticmethod
    def stack(
        subjects: "Sequence[Observations] | Mapping[Any, Observations]",
    ) -> "Observations":
        """Several subjects' data, with a leading subject axis in every array, for `vmap`.

        Short series are padded with missing values at their last time. Dates count
        from the earliest origin. A dictionary's keys become the labels, `subjects`.
        """
        labelled = (
            subjects if isinstance(subjects, Mapping) else dict(enumerate(subjects))
        )
        parts = list(labelled.values())
        if not parts or not all(
            isinstance(part, Observations) and part.ts.ndim == 1 for part in parts
        ):
            raise ValueError("`subjects` must hold one Observations for each subject.")
        clock, starts = Clock.shared([part.clock for part in parts])
        count = max(len(part.ts) for part in parts)
        spreads = [part.noise for part in parts if isinstance(part.noise, Spread)]
        std_axes = max((spread.std.ndim for spread in spreads), default=0)
        parts = [
            replaced(_padded(part, count, std_axes, start), clock=clock)
            for part, start in zip(parts, starts, strict=True)
        ]
        for label, part in zip(labelled, parts, strict=True):
            for field in ("names", "values", "noise", "observe"):
                _check_alike(
                    getattr(parts[0], field), getattr(part, field), field, label
                )
        return replaced(jax.tree.map(_stacked, *parts), subjects=tuple(labelled))


def _from_table(
    table: Table, observe: Any, cov: Any, noise: Any, time_unit: Any, origin: Any
) -> Observations:
    # So that an error names the column.
    Clock.of(table.ts, time_unit, origin, table.time_name)
    data = Observations(
        table.ts,
        table.values,
        table.noise_std,
        observe,
        noise_cov=cov,
        noise=noise,
        time_unit=time_unit,
        origin=origin,
        names=table.names,
    )
    if table.subject is None:
        return data
    return Observations.stack(
        {
            label: rows_of(data, np.flatnonzero(table.subject == place))
            for place, label in enumerate(table.subjects)
        }
    )


def _checked_names(names: Sequence[Hashable], values: PyTree) -> tuple[Hashable, ...]:
    names = (names,) if isinstance(names, str) else tuple(names)
    shape = getattr(values, "shape", None)
    fits = shape is not None and (len(names) == 1 or shape[1:2] == (len(names),))
    if not fits or len(set(names)) < len(names):
        raise ValueError(
            f"`names` must name each column of an array of `values` once, but is {names}."
        )
    return names


def replaced(data: Observations, **fields: Any) -> Observations:
    """Unlike `eqx.tree_at`, this can replace static fields."""
    data = copy.copy(data)
    for name, value in fields.items():
        object.__setattr__(data, name, value)
    return data


def rows_of(data: Observations, index: Numbers) -> Observations:
    def take(leaf: Numbers) -> Numbers:
        return (jnp.asarray(leaf) if is_traced(index) else leaf)[index]

    noise = data.noise
    if isinstance(noise, Spread) and noise.std.ndim == 2:
        noise = noise._replace(std=take(noise.std))
    values = jax.tree.map(take, data.values)
    return replaced(data, ts=take(data.ts), values=values, noise=noise)


def _padded(
    data: Observations, count: int, std_axes: int, start: float
) -> Observations:
    """With `count` rows, times later by `start`, and a std that has `std_axes` axes."""
    xp = jnp if is_traced((data.ts, data.values)) else np
    noise, real = data.noise, np.arange(count) < len(data.ts)
    if isinstance(noise, Spread):
        shape = _side_by_side(data.values).shape[2 - std_axes :]
        broadcast = jnp.broadcast_to if is_traced(noise.std) else np.broadcast_to
        noise = noise._replace(std=broadcast(noise.std, shape))
    last = data.ts.argmax()
    index = (jnp if is_traced(last) else np).where(real, np.arange(count), last)
    data = rows_of(replaced(data, noise=noise), index)
    values = jax.tree.map(
        lambda x: xp.where(real.reshape(-1, *[1] * (x.ndim - 1)), x, np.nan),
        data.values,
    )
    return replaced(data, ts=data.ts + start, values=values)


def _check_alike(first: PyTree, other: PyTree, field: str, label: Hashable) -> None:
    def form(tree: PyTree) -> Any:
        leaves, structure = jax.tree.flatten(tree)
        return structure, [np.shape(x) if eqx.is_array_like(x) else x for x in leaves]

    if form(first) != form(other):
        raise ValueError(
            f"Subject {label!r} differs from the first in `{field}`. All must have the "
            "same columns, the same kind of noise, and the very same functions."
        )


def _stacked(*leaves: Any) -> Any:
    if not eqx.is_array_like(leaves[0]):
        return leaves[0]
    return (jnp if is_traced(leaves) else np).stack(leaves)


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
        return _as_pytree(noise, "noise")
    if (
        all(isinstance(x, np.ndarray) for x in (std, values))
        and std.shape == values.shape
    ):
        std = np.where(np.isnan(std) & np.isnan(values), 1, std)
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
