"""Measurements of a system's state."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PyTree

from credax.gauss.checks import Numbers, is_traced
from credax.gauss.spread import Spread
from credax.infer.dates import Clock
from credax.infer.tables import ByName, Table, in_column_order, read_pandas, read_xarray
from credax.infer.times import checked_times
from credax.infer.values import (
    as_pytree,
    checked_values,
    measurement_noise,
    side_by_side,
)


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
        observe = None if observe is None else as_pytree(observe, "observe")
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
        shape = side_by_side(data.values).shape[2 - std_axes :]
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
