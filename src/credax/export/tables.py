"""A solution as an xarray Dataset or a pandas DataFrame."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import PyTree

from .extras import require
from .times import Times
from .variables import Coordinates, Variable, components, distinct, variables

if TYPE_CHECKING:
    import pandas
    import xarray

Columns = dict[tuple[str, Hashable], np.ndarray]  # by group and name


def to_xarray(
    ts: Times, mean: PyTree, std: PyTree, coordinates: Coordinates
) -> "xarray.Dataset":
    """A Dataset with two variables for each leaf: `name` and `name_std`.

    A leaf is named after its path, as in `prey` or `body.position`; a bare array is
    `y`, or `u` on a grid. Its dimensions are `t`, then `name_dim_0` and so on for its
    own axes, then the grid's. A name that is already in use, such as a state called
    `t`, gets a trailing underscore.
    """
    arrays = Arrays(ts, coordinates)
    arrays.add_leaves(variables(ts, mean, std, coordinates), coordinates)
    return arrays.dataset()


def to_pandas(
    ts: Times, mean: PyTree, std: PyTree, coordinates: Coordinates
) -> "pandas.DataFrame":
    """A DataFrame with a row for each time `t`, or on a grid each time and node.

    The columns have two levels, so `frame["mean"]` and `frame["std"]` each have a
    column for every component. These are named after their paths, as in `y[0]`,
    `prey` or `body.position[2]`. Of two that print alike, the later gets a trailing
    underscore.
    """
    leaves = variables(ts, mean, std, coordinates)
    return frame(columns_of(leaves, "mean", "std"), ts, coordinates)


class Arrays:
    """The contents of a Dataset, in which no name is used twice."""

    def __init__(self, ts: Times, coordinates: Coordinates) -> None:
        self.axes = _axes(ts, coordinates)
        self.data: dict[str, tuple[Any, ...]] = {}
        self._taken = set(self.axes)

    def claim(self, wanted: Sequence[str]) -> list[str]:
        names = distinct(wanted, self._taken)
        self._taken.update(names)
        return names

    def add_leaves(self, leaves: Sequence[Variable], grid: Coordinates) -> list[str]:
        """Returns the names that they got."""
        names = self.claim([leaf.name for leaf in leaves])
        for name, leaf in zip(names, leaves, strict=True):
            own = self.claim([f"{name}_dim_{axis}" for axis in range(len(leaf.shape))])
            self.add(name, leaf, ("t", *own, *grid))
        return names

    def add(self, name: str, leaf: Variable, dims: tuple[str, ...]) -> None:
        (std_name,) = self.claim([f"{name}_std"])
        self.data[name] = (dims, leaf.mean, {"ancillary_variables": std_name})
        self.data[std_name] = (dims, leaf.std)

    def dataset(self) -> "xarray.Dataset":
        coords = {name: (name, nodes) for name, nodes in self.axes.items()}
        return require("xarray").Dataset(self.data, coords)


def columns_of(leaves: Sequence[Variable], mean: str, std: str) -> Columns:
    """A column for each component in each of two groups, which have these names."""
    parts = components(leaves)
    columns: Columns = {(mean, part.name): part.mean.ravel() for part in parts}
    return columns | {(std, part.name): part.std.ravel() for part in parts}


def frame(columns: Columns, ts: Times, coordinates: Coordinates) -> "pandas.DataFrame":
    pandas = require("pandas")
    axes = _axes(ts, coordinates)
    index = pandas.MultiIndex.from_product(list(axes.values()), names=list(axes))
    return pandas.DataFrame(
        columns, index if coordinates else index.get_level_values(0)
    )


def _axes(ts: Times, coordinates: Coordinates) -> dict[str, Any]:
    # An array cannot hold a time zone.
    axes = {"t": ts, **coordinates}
    return {name: x if hasattr(x, "tz") else np.array(x) for name, x in axes.items()}
