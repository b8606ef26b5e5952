"""Data as people keep them become the same arrays as clean data, or a clear error."""

import datetime as dt
import io
import subprocess
import sys
from typing import NamedTuple
from zoneinfo import ZoneInfo

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from credax import Observations
from credax.infer.dates import Clock
from credax.infer.values import flat_values

NAN = np.nan
DAYS = ["2024-03-01", "2024-02-28", "2024-03-31"]  # unsorted, over a leap day
BERLIN = ZoneInfo("Europe/Berlin")


def csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def misfit(data, y):
    predicted = data.observe(0.0, y, None)
    flat = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(predicted)])
    return flat_values(data.values, predicted) - flat


@pytest.mark.parametrize(
    "ts",
    [
        DAYS,
        np.array(DAYS, "M8[D]"),
        np.array(DAYS, "M8[ns]"),
        [dt.date.fromisoformat(day) for day in DAYS],
        [dt.datetime.fromisoformat(day) for day in DAYS],
        [pd.Timestamp(day) for day in DAYS],
        pd.to_datetime(DAYS),
        pd.Series(pd.to_datetime(DAYS, utc=True)),
        pd.PeriodIndex(DAYS, freq="D"),
        pd.to_timedelta([2, 0, 32], unit="D"),
        [dt.timedelta(days) for days in (2, 0, 32)],
    ],
)
def test_every_kind_of_date_gives_the_same_times(ts):
    data = Observations(ts, [1, 2, 3], 0.1, time_unit="day")
    assert_array_equal(data.ts, [2, 0, 32])


@pytest.mark.parametrize(
    ("unit", "time"),
    [("h", 35064), ("year", 4), ("months", 48), (pd.Timedelta("12h"), 2922)],
)
def test_units(unit, time):
    assert Clock.of(["2020-01"], unit).numbers("2024-01-01", "t0") == time


@pytest.mark.parametrize("convert", [list, pd.DatetimeIndex])
def test_the_day_when_clocks_go_forward_has_23_hours(convert):
    noons = convert([dt.datetime(2024, 3, day, 12, tzinfo=BERLIN) for day in (30, 31)])
    data = Observations(noons, [1, 2], 0.1, time_unit="h", origin="2024-03-30")
    assert_array_equal(data.ts, [12, 35])
    assert data.clock.numbers("2024-03-30T00:00Z", "t0") == 1
    assert list(data.clock.dates(data.ts)) == list(noons)
    with pytest.raises(ValueError, match=r"`t0`.*change of the clocks"):
        data.clock.numbers("2024-10-27 02:30", "t0")


def test_dates_keep_their_precision():
    ts = np.datetime64("2024-01-01", "ns") + np.array([0, 1_000_001], "m8[ns]")
    assert_allclose(Clock.of(ts, "ms").numbers(ts, "ts"), [0, 1.000001], rtol=1e-14)
    days = Clock.of(ts, "day", "1500-01-01").numbers(ts[0], "ts")
    assert days == (dt.date(2024, 1, 1) - dt.date(1500, 1, 1)).days


@pytest.mark.parametrize(
    ("ts", "options", "message"),
    [
        (DAYS, {}, "time_unit='day'"),
        (DAYS, {"time_unit": "m"}, "`time_unit` must be"),
        (DAYS, {"time_unit": "D", "origin": 3}, "`origin` must be one date"),
        (DAYS, {"time_unit": "D", "origin": "2024-01-01T00:00Z"}, "time zone"),
        (["01/02/2024"] * 3, {"time_unit": "D"}, "01/02/2024.*pandas.to_datetime"),
        ([20240131, 20240201, 20240202], {"time_unit": "D"}, "plain numbers"),
        ([*DAYS[:2], pd.NaT], {"time_unit": "D"}, "missing time"),
        ([*DAYS[:2], "2024-01-01T00:00Z"], {"time_unit": "D"}, "mixes"),
        ([0, 1, 2], {"noise": dist.Poisson}, "only one"),
        ([0, 1, 2], {"names": ["a", "b"]}, "`names`"),
    ],
)
def test_bad_arguments(ts, options, message):
    with pytest.raises(ValueError, match=message):
        Observations(ts, [1, 2, 3], 0.1, **options)


def test_is_an_argument_of_jit():
    data = Observations(
        DAYS, [1, 2, 3], None, lambda t, y, a: y * t, noise=dist.Poisson, time_unit="D"
    )

    @jax.jit
    def mean(data, t0):
        return data.noise(
            data.observe(data.clock.numbers(t0, "t0"), data.ts, None)
        ).mean

    assert_array_equal(mean(data, 2.0), [4, 0, 64])


def test_import_leaves_out_pandas_and_xarray():
    code = "import sys, credax; assert not {'pandas', 'xarray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("options", [{}, {"dtype_backend": "numpy_nullable"}])
def test_untidy_table(options):
    text = (
        "n,day,sd,ill\n3,2024-01-03,.5,True\n,,,\n,2024-01-01,,\n5,2024-01-03,2,False"
    )
    data = Observations.from_pandas(
        csv(text, **options), {"ill": 0.1, "n": "sd"}, time="day", time_unit="day"
    )
    assert data.names == ("n", "ill")
    assert_array_equal(data.ts, [2, 0, 2])
    assert_array_equal(data.values, [[3, 1], [NAN, NAN], [5, 0]])
    assert_array_equal(data.noise.std[[0, 2]], [[0.5, 0.1], [2, 0.1]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("t,a\n0,1.5\n1,<LOD", {}, "'a' is not numeric: it holds '<LOD'"),
        ('t,a\n0,"1,5"', {}, "'a'.*'1,5'.*decimal commas"),
        ("t,a\n0,1\n,2", {}, "Row 1 .* 'a' but no time"),
        ("t,a\n1/2/24,1", {"time_unit": "D"}, "`t`.*pandas.to_datetime"),
        ("t,a\n0,1\n5,2", {"time": None}, "which column"),
        ("t,a\n0,1", {"columns": ["b"]}, "`columns`.*'b'"),
        ("t,a\n0,1", {"noise_std": {"b": 1}}, "`noise_std`.*'a'"),
        ("t,a,sd\n0,1,", {"noise_std": "sd"}, "'a' but no `noise_std`"),
        ("t,a,id\n0,1,x\n1,2,", {"by": "id"}, "Row 1 .* no 'id'"),
        ("t,a,id\n0,1,x\n1,2,X ", {"by": "id"}, "both 'X ' and 'x'"),
    ],
)
def test_bad_tables(text, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Observations.from_pandas(csv(text), **{"noise_std": 1, "time": "t"} | options)


class Animals(NamedTuple):
    hare: float
    lynx: float


def test_columns_meet_arrays_in_order_and_names_by_name():
    table = pd.DataFrame({"lynx": [1, 1], "hare": [20, 20]}, index=[0.0, 1.0])
    std = pd.Series({"hare": 2.0, "lynx": 0.1})
    for data in (
        Observations.from_pandas(table, std),
        Observations(table.index, table, std),
        Observations.from_xarray(xr.DataArray(table, dims=["time", "kind"]).T, std),
    ):
        assert_array_equal(data.noise.std, [0.1, 2])
        for y in (
            np.array([1, 20]),
            {"grass": 5, "hare": 20, "lynx": 1},
            Animals(20, 1),
        ):
            assert not misfit(data, y).any()
        with pytest.raises(ValueError, match=r"\['lynx'\] are not among"):
            misfit(data, {"hare": 20, "cat": 1})
    cov = pd.DataFrame([[4, 1], [1, 9]], std.index, std.index)
    data = Observations.from_pandas(table, noise_cov=cov)
    assert_array_equal(data.noise.cov, [[9, 1], [1, 4]])


def test_series_with_its_own_errors():
    table = csv("t,a,sd,\n3,1,.1,\n1,2,.2,", index_col="t")
    assert Observations.from_pandas(table, "sd").names == ("a",)
    data = Observations.from_pandas(table["a"], table["sd"])
    assert_array_equal(data.ts, [3, 1])
    assert_array_equal(data.values, [1, 2])
    assert_array_equal(data.noise.std, [[0.1], [0.2]])


def test_fields_are_laid_out_as_on_a_grid():
    u = np.arange(12.0).reshape(3, 2, 2)
    coords = {"time": pd.to_datetime(DAYS), "x": [0, 1], "y": [0, 1]}
    field = xr.DataArray(u, coords).transpose("y", "time", "x")[::-1]
    data = Observations.from_xarray(field, field + 1, time_unit="day")
    assert_array_equal(data.ts, [2, 0, 32])
    assert_array_equal(data.values, u)
    assert_array_equal(data.noise.std, u.reshape(3, 4) + 1)

    both = xr.Dataset({"v": -field.T, "u": field})
    data = Observations.from_xarray(both, {"u": 1, "v": 2}, time_unit="day")
    assert_array_equal(data.noise.std, [2] * 4 + [1] * 4)
    for y in ({"u": u[1], "v": -u[1]}, (-u[1], u[1])):
        assert not misfit(data, y)[1].any()


def test_ragged_subjects():
    table = csv(
        "id,day,c,sd\nb,2024-01-05,1,.1\na,2024-01-03,2,.2\nb,2024-01-01,3,.3\n"
        "a,2024-01-02,4,.4\nb,2024-01-02,5,.5"
    )
    options = {"time": "day", "columns": "c", "time_unit": "day"}
    parts = {
        label: Observations.from_pandas(rows, "sd", **options)
        for label, rows in table.groupby("id")
    }
    for data in (
        Observations.stack(parts),
        Observations.from_pandas(table, "sd", by="id", **options),
        Observations.from_pandas(
            table.set_index(["id", "day"]), "sd", by="id", columns="c", time_unit="D"
        ),
    ):
        assert data.subjects == ("a", "b")
        assert data.clock.dates(0) == np.datetime64("2024-01-01")
        assert_array_equal(data.ts, [[2, 1, 2], [4, 0, 1]])
        assert_array_equal(data.values, [[2, 4, NAN], [1, 3, 5]])
    totals = jax.vmap(lambda one: jnp.nansum(one.values / one.noise.std[:, 0]))(data)
    assert_allclose(totals, [20, 30])


def test_stack_widens_noise_and_refuses_other_sensors():
    short, long = Observations([0], [1], 0.5), Observations([0, 1], [1, 2], [0.1, 0.2])
    stacked = Observations.stack([short, long])
    assert_array_equal(stacked.noise.std[..., 0], [[0.5, 0.5], [0.1, 0.2]])
    with pytest.raises(ValueError, match=r"Subject 1 .*`observe`"):
        Observations.stack([short, Observations([0], [1], 0.5, lambda t, y, a: y)])
