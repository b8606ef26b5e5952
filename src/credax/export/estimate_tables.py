"""An assimilation's result as an xarray Dataset or a pandas DataFrame."""

from typing import TYPE_CHECKING

from .extras import require
from .record import Record
from .tables import Arrays, Columns, columns_of, frame
from .variables import variables

if TYPE_CHECKING:
    import pandas
    import xarray


def estimate_to_xarray(record: Record) -> "xarray.Dataset":
    """See `Estimate.to_xarray`."""
    ts, grid = record.ts, record.coordinates
    arrays = Arrays(ts, grid)
    names = arrays.add_leaves(variables(ts, *record.state, grid), grid)
    input_leaves, measured = record.input_leaves(), record.measured()
    arrays.add_leaves(input_leaves, {})
    for name, leaf in zip(names, variables(ts, *record.filtered, grid), strict=True):
        (filtered,) = arrays.claim([f"{name}_filtered"])
        arrays.add(filtered, leaf, arrays.data[name][0])

    count = measured["data"].ndim - 1
    has_sensors = record.names is not None or count == 1
    dims = [f"data_dim_{axis}" for axis in range(count - has_sensors)]
    dims = arrays.claim(["sensor"] * has_sensors + dims)
    if record.names is not None:
        sensors = require("pandas").Index(record.names, tupleize_cols=False)
        arrays.axes[dims[0]] = sensors
    for name, values in zip(arrays.claim([*measured]), measured.values(), strict=True):
        arrays.data[name] = (("t", *dims), values)
    return arrays.dataset()


def estimate_to_pandas(record: Record, state: bool = True) -> "pandas.DataFrame":
    """See `Estimate.to_pandas`."""
    ts, grid = record.ts, record.coordinates
    columns: Columns = {}
    if state:
        columns |= columns_of(variables(ts, *record.state, grid), "mean", "std")
        filtered = variables(ts, *record.filtered, grid)
        columns |= columns_of(filtered, "filtered", "filtered_std")
        if grid:
            return frame(columns, ts, grid)
    columns |= columns_of(record.input_leaves(), "inputs", "inputs_std")
    measured = record.measured()
    sensors = record.sensors(measured["data"].shape[1:])
    for group, values in measured.items():
        series = zip(sensors, values.reshape(len(ts), -1).T, strict=True)
        columns |= {(group, sensor): column for sensor, column in series}
    return frame(columns, ts, {})
