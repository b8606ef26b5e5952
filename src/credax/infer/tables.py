"""Labelled data, from pandas and xarray, as arrays whose labels still count."""

import numbers
import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import DictKey, GetAttrKey, keystr
from jaxtyping import PyTree

from credax.export.extras import require
from credax.gauss.checks import Numbers, as_real, as_real_tree, is_traced

_GRID_AXES = ("x", "y", "z")


class Table(NamedTuple):
    """Rows that each have a time. `subject` holds each row's place in `subjects`."""

    time_name: str
    ts: Any
    values: PyTree
    noise_std: PyTree | None
    names: tuple[Hashable, ...] | None
    subject: np.ndarray | None = None
    subjects: tuple[Hashable, ...] = ()


class ByName(eqx.Module):
    """`observe`, with the named parts of its result put in the order of the columns."""

    observe: Callable[..., PyTree] | None
    names: tuple[Hashable, ...] = eqx.field(static=True)

    def __call__(self, t: Any, y: PyTree, args: Any) -> PyTree:
        observed = y if self.observe is None else self.observe(t, y, args)
        observed = as_real_tree(observed, "observe")
        paths, parts = zip(*jax.tree.leaves_with_path(observed), strict=True)
        if any(isinstance(key, DictKey | GetAttrKey) for path in paths for key in path):
            labels = [keystr(path, simple=True, separator=".") for path in paths]
            unknown = [name for name in self.names if str(name) not in labels]
            if unknown:
                raise ValueError(
                    f"The data's columns {unknown} are not among the names of what is "
                    f"observed, {labels}. Rename them, choose others with `columns`, or "
                    "give an `observe` that returns an array in the columns' order."
                )
            observed = parts = tuple(parts[labels.index(str(n))] for n in self.names)
        if len(parts) == 1:
            return parts[0]
        alike = len({part.shape for part in parts}) == 1
        return jnp.stack(parts) if alike and len(parts) == len(self.names) else observed


def read_pandas(table: Any, noise_std: Any, time: Any, columns: Any, by: Any) -> Table:
    pandas = require("pandas")
    named = True
    if isinstance(table, pandas.Series):
        named = table.name is not None
        columns = table.name if named else "values"
        table = table.to_frame(columns)
    if not isinstance(table, pandas.DataFrame):
        raise TypeError(
            f"`table` must be a pandas DataFrame or Series, not {type(table).__name__}. "
            "Read a file with pandas.read_csv."
        )
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"Several columns are called {twice!r}. Rename them.")

    def keys(name: Any, argument: str) -> Any:
        if not isinstance(name, Hashable):
            raise TypeError(f"`{argument}` must name one column, but is {name!r}.")
        if name not in table.columns and name in table.index.names:
            return table.index.get_level_values(name)
        return pandas.Index(table[_among(name, table.columns, argument)])

    def std_of(std: Any, name: Hashable) -> Numbers:
        if isinstance(std, str):
            return _numeric(table[_among(std, table.columns, "noise_std")], std)
        if not isinstance(std, pandas.Series):
            return as_real(std, "noise_std")
        if not std.index.equals(table.index):
            raise ValueError(f"`noise_std` for {name!r} must have the table's index.")
        return _numeric(std, "noise_std")

    labels = None if by is None else keys(by, "by")
    ts = _index_times(table.index, by) if time is None else keys(time, "time")
    # pandas reads a separator at the end of each line as one more column.
    blank = [
        name for name in table.filter(regex="^Unnamed: ") if table[name].isna().all()
    ]
    names = _chosen(columns, table.columns, [time, by, *blank], noise_std)
    values = {name: _numeric(table[name], name) for name in names}
    if isinstance(noise_std, pandas.Series) and not set(names) <= set(noise_std.index):
        by_row = noise_std.index.equals(table.index)
        noise_std = dict.fromkeys(names, noise_std) if by_row else noise_std
    result, kept = _assembled(ts, values, _is_one(columns), noise_std, std_of)
    result = result if named else result._replace(names=None)
    if labels is None:
        return result
    subject, subjects = labels[kept].factorize(sort=True)
    if (subject < 0).any():
        raise ValueError(
            f"Row {np.flatnonzero(kept)[subject.argmin()]} (counted from 0) has no "
            f"{by!r}. Fill it in, or drop the row."
        )
    if labels.dtype != "category":
        _check_spelling(subjects, by)
    return result._replace(subject=subject, subjects=tuple(subjects.tolist()))


def read_xarray(
    data: Any, noise_std: Any, time: Any, columns: Any, whole_state: bool
) -> Table:
    xarray = require("xarray")
    if not isinstance(data, xarray.DataArray | xarray.Dataset):
        raise TypeError(
            f"`data` must be an xarray DataArray or Dataset, not {type(data).__name__}."
        )
    known = data.coords if isinstance(data, xarray.DataArray) else data.variables
    times = data[_among(time, known, "time")]
    if times.ndim != 1:
        raise ValueError(f"{time!r} must have one dimension, but has {times.dims}.")
    (along,) = times.dims
    named = True
    if isinstance(data, xarray.DataArray):
        across = [dim for dim in data.dims if dim != along]
        if len(across) == 1 and data[across[0]].dtype.kind in "OUT":
            data = data.to_dataset(across[0])
            if isinstance(noise_std, xarray.DataArray) and across[0] in noise_std.dims:
                noise_std = noise_std.to_dataset(across[0])
        else:
            named = data.name is not None
            name = data.name if named else "values"
            columns = name if columns is None else columns
            data = data.to_dataset(name=name)
    timed = [name for name, array in data.data_vars.items() if along in array.dims]
    names = _chosen(columns, timed, [time], noise_std)
    dims = list(dict.fromkeys(dim for name in names for dim in data[name].dims))

    def laid_out(array: Any, name: Hashable) -> np.ndarray:
        array = array.transpose(
            along, *(d for d in dims if d != along), missing_dims="ignore"
        )
        if whole_state:
            # A square field that is transposed or flipped would pass every other check.
            axes = [axis for axis in _GRID_AXES if axis in array.dims]
            array = array.transpose(along, ..., *axes)
            for axis in axes:
                array = array.sortby(axis)
        return _numeric(array.to_numpy().ravel(), name).reshape(array.shape)

    def std_of(std: Any, name: Hashable) -> Numbers:
        if isinstance(std, str):
            std = data[_among(std, data.variables, "noise_std")]
        if not isinstance(std, xarray.DataArray):
            return as_real(std, "noise_std")
        std = std.reindex_like(data[name]).broadcast_like(data[name])
        return laid_out(std, "noise_std")

    if isinstance(noise_std, xarray.DataArray):
        noise_std = dict.fromkeys(names, noise_std)
    values = {name: laid_out(data[name], name) for name in names}
    ts = times.variable.to_index().rename(time)
    result, _ = _assembled(ts, values, _is_one(columns), noise_std, std_of)
    return result if named else result._replace(names=None)


def in_column_order(noise: Any, names: Sequence[Hashable] | None, argument: str) -> Any:
    """A `noise_std` or `noise_cov`, which is matched by name if it has names."""
    if names is None or not hasattr(noise, "keys"):
        return noise
    order = [_among(name, noise.keys(), argument) for name in names]
    if hasattr(noise, "columns"):
        return noise.loc[order, order] if argument == "noise_cov" else noise[order]
    return [noise[name] for name in order] if len(order) > 1 else noise[order[0]]


def _index_times(index: Any, by: Any) -> Any:
    if by is not None and by in index.names and index.nlevels > 1:
        index = index.droplevel(by)
    # Row numbers stay integers with no name when rows are filtered or shuffled.
    row_numbers = index.name is None and index.dtype.kind in "iu"
    if row_numbers or index.nlevels > 1 or (by is not None and index.name == by):
        raise ValueError(
            "Say which column or index level holds the times, as in time='day'. If the "
            "row numbers are the times, name them: table.rename_axis('t')."
        )
    return index


def _check_spelling(subjects: Sequence[Hashable], by: Hashable) -> None:
    """A stray space or capital would split one subject into two."""
    seen = {}
    for label in subjects:
        plain = unicodedata.normalize("NFKC", str(label)).strip().casefold()
        if seen.setdefault(plain, label) != label:
            raise ValueError(
                f"Column {by!r} holds both {seen[plain]!r} and {label!r}. Spell them "
                "alike or, if they are two subjects, use .astype('category')."
            )


def _is_one(columns: Any) -> bool:
    return columns is not None and np.ndim(columns) == 0


def _among(name: Any, known: Any, argument: str) -> Any:
    if not isinstance(name, Hashable) or name not in list(known):
        raise ValueError(f"`{argument}`: there is no {name!r} among {list(known)}.")
    return name


def _chosen(columns: Any, known: Any, taken: list[Any], std: Any) -> list[Hashable]:
    """The columns of values: by default, all that have no other use."""
    if columns is None:
        stds = std.values() if isinstance(std, dict) else [std]
        taken = taken + [name for name in stds if isinstance(name, str)]
        names = [name for name in known if name not in taken]
    else:
        asked = [columns] if _is_one(columns) else columns
        names = [_among(name, known, "columns") for name in asked]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"Give `columns` of values, each once, from {list(known)}.")
    return names


def _numeric(column: Any, name: Hashable) -> np.ndarray:
    """Floats, with NaN for whatever pandas takes as missing."""
    column = require("pandas").Series(column)
    if column.dtype.kind not in "biuf":
        column = column.astype(object)
        wrong = [item for item in column.dropna() if not _is_real(item)]
        if wrong:
            # One stray word turns a whole column into text, so show that word.
            item = min(
                wrong, key=lambda x: bool(re.fullmatch(r"[-+.\deE\s]*\d", str(x)))
            )
            cure = (
                "For decimal commas, use pandas.read_csv(..., decimal=','), and for "
                "commas between thousands, thousands=','."
                if re.search(r"\d,\d", str(item))
                else "Convert it with pandas.to_numeric, mark gaps with "
                "pandas.read_csv(..., na_values=...), or leave it out of `columns`."
            )
            raise TypeError(
                f"Column {name!r} is not numeric: it holds {item!r}. {cure}"
            )
    values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        raise ValueError(f"Column {name!r} holds infinity. Mark missing data as NaN.")
    return values


def _is_real(item: Any) -> bool:
    is_number = isinstance(item, numbers.Number | np.bool_)
    return is_number and not isinstance(item, complex | np.timedelta64)


def _assembled(
    ts: Any,
    columns: dict[Hashable, np.ndarray],
    one: bool,
    std: Any,
    std_of: Callable[[Any, Hashable], Numbers],
) -> tuple[Table, np.ndarray]:
    """The columns side by side, and which rows were not empty."""
    time_name = "the index" if ts.name is None else str(ts.name)
    kept = ~np.asarray(ts.isna())
    for name, column in columns.items():
        lost = np.argwhere(~np.isnan(column[~kept]))
        if len(lost):
            raise ValueError(
                f"Row {np.flatnonzero(~kept)[lost[0, 0]]} (counted from 0) has a value "
                f"of {name!r} but no time in `{time_name}`. Fill it in, or drop the row."
            )
    if not kept.any():
        raise ValueError("The table has no rows of data.")
    alike = len({column.shape for column in columns.values()}) == 1

    def joined(parts: dict[Hashable, Numbers], axis: int) -> PyTree:
        if not alike:
            return parts
        arrays, xp = (
            list(parts.values()),
            jnp if is_traced(list(parts.values())) else np,
        )
        return arrays[0] if one else xp.stack(arrays, axis)

    if isinstance(std, str):
        std = dict.fromkeys(columns, std)
    if hasattr(std, "keys"):
        stds = {n: std_of(std[_among(n, std.keys(), "noise_std")], n) for n in columns}
        by_value = any(stds[n].ndim == columns[n].ndim for n in columns)
        for name, column in columns.items():
            stds[name] = _std_like(stds[name], column, by_value, name)
            stds[name] = stds[name][kept] if by_value else stds[name]
        std = joined(stds, int(by_value))
    elif std is not None and alike:
        std, whole = as_real(std, "noise_std"), joined(columns, 1)
        if std.shape == whole.shape:
            std = _std_like(std, whole, True, "values")[kept]
    values = joined({name: column[kept] for name, column in columns.items()}, 1)
    return Table(
        time_name, ts[kept], values, std, tuple(columns) if alike else None
    ), kept


def _std_like(std: Numbers, column: np.ndarray, by_value: bool, name: Any) -> Numbers:
    """One for each value, or for each entry of a row. Missing values need none."""
    if std.shape not in ((), column.shape[1:], column.shape):
        raise ValueError(
            f"`noise_std` for {name!r} must be one number or have shape {column.shape}, "
            f"not {std.shape}."
        )
    xp = jnp if is_traced(std) else np
    if not by_value:
        return xp.broadcast_to(std, column.shape[1:])
    std = xp.broadcast_to(std, column.shape)
    std = xp.where(np.isnan(column) & xp.isnan(std), 1.0, std)
    if not is_traced(std) and np.isnan(std).any():
        raise ValueError(
            f"Row {np.argwhere(np.isnan(std))[0, 0]} (counted from 0) has a value of "
            f"{name!r} but no `noise_std`. Fill it in, or mark the value as missing."
        )
    return std
