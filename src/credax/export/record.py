"""An assimilation's result, in the form that its plots and tables share."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, PyTree

from .times import Times
from .variables import Coordinates, Variable, entry_name, variables

Moments = tuple[PyTree, PyTree]  # a mean and a standard deviation


class Record(NamedTuple):
    """The fields of an `Estimate`. `names` are those of the data's columns."""

    ts: Times
    coordinates: Coordinates
    names: tuple[Hashable, ...] | None
    state: Moments
    filtered: Moments
    inputs: Moments
    fitted: Moments
    predicted: Moments
    values: ArrayLike
    innovations: ArrayLike
    rejected: ArrayLike

    def input_leaves(self) -> list[Variable]:
        return variables(self.ts, *self.inputs, {}, root="args")

    def measured(self) -> dict[str, np.ndarray]:
        """All that is shaped like the data. Named columns lie along the second axis."""
        arrays = {
            "data": self.values,
            "fitted": self.fitted[0],
            "fitted_std": self.fitted[1],
            "predicted": self.predicted[0],
            "predicted_std": self.predicted[1],
            "innovations": self.innovations,
            "rejected": self.rejected,
        }
        (data,) = variables(self.ts, self.values, self.values, {}, root="data")
        shape = data.shape
        if self.names is not None:
            shape = [1] * (len(self.names) == 1) + [n for n in shape if n != 1]
        return {k: np.array(x).reshape(len(self.ts), *shape) for k, x in arrays.items()}

    def sensors(self, shape: tuple[int, ...]) -> list[Hashable]:
        """A name for each entry of a row of `measured`, which has this shape."""
        if self.names is None:
            return [entry_name("sensor", index) for index in np.ndindex(shape)]
        return [
            entry_name(str(name), index) if index else name
            for name in self.names
            for index in np.ndindex(shape[1:])
        ]
