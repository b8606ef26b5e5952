"""Plots and tables of an estimate."""

import dataclasses

import jax
import jax.numpy as jnp
import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import credax as cx
from credax.assimilation.estimate import Labels
from credax.infer.dates import Clock

# The clocks go back on the third of these days.
DAYS = pd.date_range("2024-10-25", periods=6, tz="Europe/Berlin")
TABLE = pd.DataFrame(
    {"_cost in $ or $": [1, 2, np.nan, 4, 99, 6], 7: [2, 4, 6, 8, 10, np.nan]}, DAYS
)


@pytest.fixture(scope="module")
def est():
    def observe(t, y, _):
        return jnp.array([1, 2]) * y["data"]

    data = cx.Observations.from_pandas(TABLE[::-1], 0.3, observe, time_unit="day")
    start, args = {"data": cx.Gaussian(1.0, 1.0)}, {"rise": cx.Gaussian(1.0, 0.5)}
    return cx.assimilate(
        lambda t, y, args: {"data": args["rise"]}, start, data, args, gate=5
    )


def with_field(est, **nodes):
    """The same estimate with a field as its state, which saves compiling a PDE."""
    shape = (6, *map(len, nodes.values()))
    mean = np.random.default_rng(0).uniform(1, 2, shape)
    labels = dataclasses.replace(est._labels, nodes=tuple(nodes.items()))
    filtered = dataclasses.replace(est.filtered, mean=2 * mean, std=mean)
    return dataclasses.replace(
        est, mean=mean, std=mean / 10, filtered=filtered, _labels=labels
    )


def lines(ax):
    ax.figure.canvas.draw()
    return {line.get_label(): line for line in ax.lines}


def test_the_frame_keeps_dates_and_names(est):
    frame = est.to_pandas()
    assert list(frame.index) == list(DAYS) and str(frame.index.tz) == "Europe/Berlin"
    assert list(frame["data"]) == list(TABLE)
    assert_array_equal(frame["data"], TABLE)
    assert_allclose(frame["innovations"], frame["data"] - frame["predicted"])
    assert_allclose(frame["fitted"][7], 2 * frame["mean"]["data"])
    assert_allclose(frame["fitted_std"][7], 2 * frame["std"]["data"])
    assert_allclose(frame["predicted_std"][7].iloc[0], np.hypot(2, 0.3))
    assert_array_equal(frame["filtered_std"]["data"], est.filtered.std["data"])
    assert_array_equal(frame["inputs"]["rise"], est.inputs.mean["rise"])
    assert np.argwhere(frame["rejected"]).tolist() == [[4, 0]]


def test_the_dataset_keeps_dates_and_names_even_if_they_clash(est):
    dataset = est.to_xarray()
    assert list(dataset.indexes["t"]) == list(DAYS)
    assert str(dataset.indexes["t"].tz) == "Europe/Berlin"
    assert_array_equal(dataset["data"], est.mean["data"])
    assert_array_equal(dataset["data_"].sel(sensor=7), TABLE[7])
    assert_array_equal(dataset["data_filtered"], est.filtered.mean["data"])
    assert_array_equal(dataset["rise_std"], est.inputs.std["rise"])


@pytest.mark.parametrize("unit", ["year", "month", "day"])
def test_dates_come_back_as_given_over_centuries(unit):
    dates = np.arange("1700", "2020", 999_983, dtype="M8[s]")
    clock = Clock.of(dates, unit)
    assert_array_equal(clock.dates(clock.numbers(dates, "ts")), dates)
    days = np.arange("1990", "2020", dtype="M8[D]")
    clock = Clock.of(days, unit)
    assert_array_equal(clock.dates(np.float32(clock.numbers(days, "ts"))), days)


def test_the_plot_shows_data_band_and_rejected_points(est):
    ax = est.plot(components=[0], level=0.9)
    drawn, name = lines(ax), TABLE.columns[0]
    assert list(drawn["data"].get_ydata()) == [1, 2, 4, 6]
    assert_allclose(drawn["rejected"].get_xydata(), [[mdates.date2num(DAYS[4]), 99]])
    mean, std = est.fitted.mean[:, 0], est.fitted.std[:, 0]
    assert_array_equal(drawn[name].get_ydata(), mean)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(band.max(), norm.ppf(0.95, mean[-1], std[-1]))
    entry = ax.get_legend().get_texts()[0]
    assert entry.get_text() == name and not entry.get_parse_math()
    assert set(ax.get_xticks()) & set(mdates.date2num(DAYS))  # at local midnight


def test_a_forecast_goes_on_with_the_curves_that_are_there(est):
    ax = est.plot(components=["7"], color="green")
    later = est.forecast(DAYS + pd.Timedelta(days=7))
    drawn = lines(later.plot("predicted", ax=ax))
    assert list(drawn) == ["7", "data", "7, predicted, forecast"]
    assert drawn["7, predicted, forecast"].get_color() == "green"
    assert_array_equal(ax.lines[-1].get_ydata(), later.predicted.mean[:, 1])


def test_the_other_plots(est):
    assert_array_equal(est.plot("inputs").lines[0].get_ydata(), est.inputs.mean["rise"])
    filtered = est.plot("filtered").lines[0]
    assert_array_equal(filtered.get_ydata(), est.filtered.mean["data"])
    surprises = lines(est.plot("innovations", components=[1]))["data"]
    assert_array_equal(surprises.get_ydata(), est.innovations[:5, 1])
    with pytest.raises(ValueError, match="what must be one of"):
        est.plot("smoothed")


def test_of_many_sensors_those_with_data_are_drawn(est):
    values = np.full((6, 3, 3), np.nan)
    values[:, 1, 2] = 1
    fitted = dataclasses.replace(est.fitted, mean=values, std=values)
    measured = {"values": values, "innovations": values, "rejected": values < 0}
    labels = Labels(Clock(), None, ())
    many = dataclasses.replace(
        est, fitted=fitted, predicted=fitted, _labels=labels, **measured
    )
    ax = many.plot()
    assert list(lines(ax)) == ["sensor[1, 2]", "data"]
    assert "1 of 9" in ax.get_legend().get_title().get_text()
    assert many.to_xarray()["fitted"].shape == (6, 3, 3)
    assert many.to_pandas()["data"].dropna(axis=1).columns.tolist() == ["sensor[1, 2]"]


def test_fields_with_dates(est):
    plane = with_field(est, x=(0.0, 1.0, 2.0), y=(0.0, 1.0))
    figure = plane.plot_field("filtered", time="2024-10-28")
    assert figure.get_suptitle() == "t = 2024-10-28 00:00:00+01:00"
    assert_allclose(figure.axes[0].collections[0].get_array(), 2 * plane.mean[3].T)
    with pytest.raises(ValueError, match=r"must be a date within .* 2024-10-25"):
        plane.plot_field(time="2025-01-01")
    assert plane.to_pandas().loc[(DAYS[3], 2, 1), ("mean", "u")] == plane.mean[3, 2, 1]
    assert_array_equal(plane.to_pandas(state=False)["data"], TABLE)
    assert plane.to_xarray()["u_filtered"].dims == ("t", "x", "y")
    movie = plane.animate()
    assert list(movie.new_frame_seq()) == list(range(6))
    plt.gcf().canvas.draw()
    assert plt.gcf().get_suptitle() == "t = 2024-10-25 00:00:00+02:00"
    rod = with_field(est, x=(0.0, 1.0, 2.0)).plot_field()
    assert_allclose(rod.axes[0].get_xlim(), mdates.date2num(DAYS[[0, -1]]), rtol=1e-12)


def test_the_repr_and_a_batch(est):
    assert "6 from 2024-10-25 00:00:00+02:00" in repr(est)
    assert "2 missing, 1 rejected" in repr(est) and len(repr(est).splitlines()) < 10
    batch = jax.tree.map(lambda x: jnp.stack([x, x]), est)
    assert "(2, 6)" in repr(batch)
    for export in (batch.plot, batch.to_pandas, batch.to_xarray):
        with pytest.raises(ValueError, match="batch"):
            export()
