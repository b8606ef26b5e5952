import subprocess
import sys
from collections import namedtuple

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from credax.export import plot, to_pandas, to_xarray

TS = np.linspace(0, 1, 6)
NODES = {"x": np.linspace(0, 2, 7)}
Pair = namedtuple("Pair", "left right")


class Body(eqx.Module):
    position: jax.Array


def values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(1, 2, (len(TS), *shape))


def solution(mean, coordinates=None, ts=TS):
    return ts, mean, jax.tree.map(lambda leaf: leaf / 10, mean), coordinates or {}


def legend(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("mean", "names"),
    [
        (values(), ["y"]),
        (jnp.asarray(values(2)), ["y[0]", "y[1]"]),
        (values(1, 2), ["y[0, 0]", "y[0, 1]"]),
        ((values(), values(1)), ["y[0]", "y[1][0]"]),
        (Pair(values(), [values()]), ["left", "right[0]"]),
        ({"moon": Body(values(2))}, ["moon.position[0]", "moon.position[1]"]),
        ({"a.b": values(), "a": {"b": values()}}, ["a.b", "a.b_"]),
        ({"a[0]": values(), "a": values(1)}, ["a[0]", "a[0]_"]),
        ({"$\\nope$": values(), "_x": values()}, ["$\\nope$", "_x"]),
        ({"mean": values(), "std": values(), "t": values()}, ["mean", "std", "t"]),
    ],
)
def test_components_are_named_after_their_paths(mean, names):
    frame = to_pandas(*solution(mean))
    assert list(frame["mean"]) == list(frame["std"]) == names
    assert legend(plot(*solution(mean))) == names


@pytest.mark.parametrize("ts", [TS, TS[::-1], np.array([0, 0, 1, 1, 2, 2.0])])
def test_tables_keep_every_value_in_order(ts):
    mean = values(2) + 1j * values(2, seed=1)
    mean[-1] = np.nan
    dataset = to_xarray(*solution(mean, ts=ts))
    frame = to_pandas(*solution(mean, ts=ts))
    assert dataset["y"].dims == ("t", "y_dim_0")
    assert frame.index.name == "t"
    for table in [
        (dataset["t"], dataset["y"], dataset["y_std"]),
        (frame.index, frame["mean"], frame["std"]),
    ]:
        for found, expected in zip(table, (ts, mean, mean / 10), strict=True):
            np.testing.assert_array_equal(found, expected)


def test_tables_on_a_grid_are_indexed_by_node():
    mean, x = values(2, 7), NODES["x"][3]
    dataset, frame = (
        to_xarray(*solution(mean, NODES)),
        to_pandas(*solution(mean, NODES)),
    )
    assert dataset["u"].dims == ("t", "u_dim_0", "x")
    assert dataset["u"].sel(t=TS[2], x=x)[1] == mean[2, 1, 3]
    assert frame["mean", "u[1]"].loc[TS[2], x] == mean[2, 1, 3]


@pytest.mark.parametrize("names", ["xy", "xyz"])
def test_tables_keep_each_axis_of_a_grid_apart(names):
    # Axes of one length, where a mix-up would raise no error.
    grid = {name: np.array([0, 0.1, 1]) + i for i, name in enumerate(names)}
    shape = [3] * len(grid)
    mean = {"p": values(*shape) * 1j, "v": values(3, *shape, seed=1)}
    dataset, frame = to_xarray(*solution(mean, grid)), to_pandas(*solution(mean, grid))
    assert dataset["p"].dims == tuple(frame.index.names) == ("t", *names)
    assert dataset["v_std"].dims == ("t", "v_dim_0", *names)
    assert frame.shape == (mean["p"].size, 8)
    for node in np.ndindex(*shape):
        place = {name: grid[name][i] for name, i in zip(names, node, strict=True)}
        point, row = dataset.sel(t=TS[2], **place), frame.loc[(TS[2], *place.values())]
        p, v = mean["p"][2, *node], mean["v"][2, 1, *node]
        assert point["p"] == row["mean", "p"] == p
        assert point["v"][1] == row["mean", "v[1]"] == v
        assert point["v_std"][1] == row["std", "v[1]"] == v / 10


AWKWARD = ["t", "t_", "t__std", "x", "a", "a_", "a_std", "a_std_", "a_dim_0", "", "u"]


@given(st.sets(st.sampled_from(AWKWARD), min_size=1))
def test_no_choice_of_names_loses_data(keys):
    mean = {key: values(2, 7, seed=i) for i, key in enumerate(sorted(keys))}
    dataset = to_xarray(*solution(mean, NODES))
    assert len(dataset) == 2 * len(keys)
    assert to_pandas(*solution(mean, NODES)).shape == (6 * 7, 4 * len(keys))
    np.testing.assert_array_equal(dataset["t"], TS)
    for key in keys - {"t", "x", "", "u"}:
        np.testing.assert_array_equal(dataset[key], mean[key])
        std = dataset[dataset[key].ancillary_variables]
        np.testing.assert_array_equal(std, mean[key] / 10)


@pytest.mark.parametrize(("level", "magnify"), [(0.95, 1), (0.5, 100)])
def test_band_is_the_normal_interval(level, magnify):
    mean = values()
    ax = plot(*solution(mean), level=level, magnify=magnify)
    edge = ax.collections[0].get_paths()[0].vertices
    band = edge[edge[:, 0] == TS[2], 1]
    expected = norm.interval(level, mean[2], magnify * mean[2] / 10)
    np.testing.assert_allclose(sorted(band), expected)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), mean)
    assert ("× 100" in ax.get_legend().get_title().get_text()) == (magnify == 100)


def test_complex_parts_are_drawn_apart():
    ax = plot(*solution(values() + 1j * values(seed=1)))
    assert legend(ax) == ["Re y", "Im y"]
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), values(seed=1))


def test_many_components_are_thinned_and_can_be_chosen():
    mean = values(5000)
    ax = plot(*solution(mean))
    assert len(ax.lines) == 10
    assert "10 of 5000" in ax.get_legend().get_title().get_text()
    assert legend(plot(*solution(mean), components=["y[7]", 9])) == ["y[7]", "y[9]"]


def test_profiles_end_at_the_last_time_reached():
    mean = values(7)
    mean[3:] = np.nan
    ax = plot(*solution(mean, NODES))
    assert legend(ax) == ["t = 0", "t = 0.2", "t = 0.4"]
    np.testing.assert_array_equal(ax.lines[-1].get_xydata().T, [NODES["x"], mean[2]])


def test_plot_adds_to_the_users_axes():
    _, ax = plt.subplots()
    ax.errorbar(TS, values(), 0.1, label="data")
    plot(*solution({"_$\\nope$": values()}), ax=ax)
    assert plot(*solution(values()), ax=ax, labels=["fit"], c="red") is ax
    assert legend(ax) == ["_$\\nope$", "fit", "data"]
    assert ax.lines[-1].get_color() == "red"


@pytest.mark.parametrize(
    "option", [{"level": 95}, {"labels": ["a"]}, {"components": ["z"]}, {"magnify": 0}]
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        plot(*solution(values(2)), **option)


@pytest.mark.parametrize("export", [plot, to_xarray, to_pandas])
@pytest.mark.parametrize("ts", [TS, np.stack([TS] * 3)])
def test_a_batch_is_refused(export, ts):
    with pytest.raises(ValueError, match="vmap"):
        export(*solution(np.stack([values(2)] * 3), ts=ts))


@pytest.mark.parametrize(
    ("export", "module"),
    [(plot, "matplotlib.pyplot"), (to_xarray, "xarray"), (to_pandas, "pandas")],
)
def test_a_missing_library_names_the_extra(export, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match="`plot` extra"):
        export(*solution(values()))


def test_importing_credax_loads_no_optional_library():
    code = "import sys, credax.export; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "pandas", "xarray"} & set(loaded)
