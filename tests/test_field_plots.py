import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import LogNorm
from PIL import Image

from credax.export import animate, plot, plot_field

pytestmark = pytest.mark.filterwarnings("error")

TS = np.linspace(0, 1, 5)
LINE = {"x": -np.cos(np.linspace(0, np.pi, 7))}
PLANE = {**LINE, "y": np.linspace(0, 1, 4)}
BOX = {**PLANE, "z": np.array([0, 0.1, 0.2, 0.3, 1.1, 2])}


def values(coordinates, *shape, seed=0):
    grid = [len(nodes) for nodes in coordinates.values()]
    return np.random.default_rng(seed).uniform(1, 2, (len(TS), *shape, *grid))


def solution(mean, coordinates, ts=TS):
    return ts, mean, jax.tree.map(lambda leaf: abs(leaf) / 10, mean), coordinates


def meshes(figure):
    return [ax.collections[0] for ax in figure.axes]


def drawn(figure):
    """Each picture's values, with the horizontal axis first."""
    return [mesh.get_array().filled(np.nan).T for mesh in meshes(figure)]


def titles(figure):
    figure.canvas.draw()
    return [ax.get_title() for ax in figure.axes]


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [2, 0, 4, 1, 3]])
def test_one_dimension_is_drawn_against_time(order):
    mean = values(LINE)
    mean[-1] = np.nan
    figure = plot_field(*solution(mean[order], LINE, TS[order]))
    np.testing.assert_array_equal(drawn(figure), [mean, mean / 10])
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("t", "x")
    assert all(mesh.colorbar for mesh in meshes(figure))


def test_a_single_time_fills_the_picture():
    figure = plot_field(*solution(values(LINE)[:1], LINE, TS[:1]))
    assert figure.axes[0].get_xlim() == (-0.5, 0.5)


def test_uneven_nodes_lie_in_their_own_cells():
    mesh = meshes(plot_field(*solution(values(PLANE), PLANE)))[0]
    edges, x = mesh.get_coordinates()[0, :, 0], PLANE["x"]
    assert np.all((edges[:-1] <= x) & (x <= edges[1:]))
    assert mesh.axes.get_xlim() == (-1, 1)


@pytest.mark.parametrize(("time", "row"), [(None, 3), (0, 0), (0.3, 1), (0.4, 2)])
def test_two_dimensions_are_drawn_at_the_nearest_time_reached(time, row):
    mean = values(PLANE)
    mean[4] = np.nan
    figure = plot_field(*solution(mean, PLANE), time=time)
    np.testing.assert_array_equal(drawn(figure), [mean[row], mean[row] / 10])
    assert figure.get_suptitle() == f"t = {TS[row]:g}"


def test_the_last_time_can_be_named_in_single_precision():
    ts = jax.numpy.linspace(0, 0.7, 5, dtype=np.float32)
    figure = plot_field(*solution(values(PLANE), PLANE, ts), time=0.7)
    assert figure.get_suptitle() == "t = 0.7"


@pytest.mark.parametrize(
    ("at", "index", "caption", "axes"),
    [
        ({}, np.s_[:, :, 4], "z = 1.1", "xy"),
        ({"z": 0}, np.s_[:, :, 0], "z = 0", "xy"),
        ({"y": 0.9}, np.s_[:, 3], "y = 1", "xz"),
        ({"x": 0.1}, np.s_[3], "x = 0", "yz"),
    ],
)
def test_three_dimensions_are_sliced(at, index, caption, axes):
    mean = values(BOX)
    figure = plot_field(*solution(mean, BOX), **at)
    np.testing.assert_array_equal(
        drawn(figure), [mean[-1][index], mean[-1][index] / 10]
    )
    assert figure.get_suptitle() == f"t = 1, {caption}"
    assert figure.axes[0].get_xlabel() + figure.axes[0].get_ylabel() == axes


@pytest.mark.parametrize(("height", "to_scale"), [(1, True), (6, True), (100, False)])
def test_space_is_to_scale_unless_extreme(height, to_scale):
    plane = {**PLANE, "y": height * PLANE["y"]}
    figure = plot_field(*solution(values(plane), plane))
    figure.canvas.draw()
    across, up = np.ptp(figure.axes[0].transData.transform([(0, 0), (1, 1)]), axis=0)
    assert np.isclose(across, up) == to_scale


@pytest.mark.parametrize(
    ("low", "high", "colours", "limits"),
    [
        (-1, 3, "RdBu_r", (-3, 3)),
        (1, 3, "viridis", (1, 3)),
        (-3, -1, "viridis", (-3, -1)),
        (-1e-9, 3, "viridis", (-1e-9, 3)),
    ],
)
def test_colours_diverge_only_for_both_signs(low, high, colours, limits):
    mean = np.linspace(low, high, 35).reshape(5, 7)
    mesh = meshes(plot_field(*solution(mean, LINE)))[0]
    assert (mesh.cmap.name, mesh.get_clim()) == (colours, limits)


def test_std_is_on_a_log_scale_that_tells_zero_from_missing():
    std = np.logspace(-6, -2, 35).reshape(5, 7)
    std[0], std[1, 0], std[4, :2] = 0, 1e-17, (np.nan, np.inf)
    figure = plot_field(TS, values(LINE), std, LINE)
    figure.canvas.draw()
    mesh = meshes(figure)[1]
    assert isinstance(mesh.norm, LogNorm)
    assert mesh.get_clim() == (pytest.approx(std[1, 1], rel=0.3), std[4, 6])
    colours = mesh.to_rgba(mesh.get_array().T)
    np.testing.assert_array_equal(colours[[0, 1], 0], [mesh.cmap(0.0)] * 2)
    np.testing.assert_array_equal(colours[4, :2], [mesh.cmap.get_bad()] * 2)


@pytest.mark.parametrize("constant", [0.0, 1e-3])
def test_a_constant_field_is_drawn(constant):
    field = np.full_like(values(PLANE), constant)
    figure = plot_field(TS, field, field, PLANE)
    figure.canvas.draw()
    for mesh in meshes(figure):
        assert 0 <= mesh.norm(constant) <= 1
        assert mesh.norm.vmin < mesh.norm.vmax


def test_complex_parts_share_their_std():
    mean = values(PLANE) + 1j * values(PLANE, seed=1)
    figure, last = plot_field(*solution(mean, PLANE)), mean[-1]
    assert titles(figure) == ["Re u", "std of Re u", "Im u", "std of Im u"]
    expected = [last.real, abs(last) / 10, last.imag, abs(last) / 10]
    np.testing.assert_array_equal(drawn(figure), expected)


def test_components_are_chosen_and_their_labels_stay_text():
    mean, labels = values(PLANE, 2), ["a", "$\\nope$"]
    figure = plot_field(*solution(mean, PLANE), labels=labels, components=[1])
    assert titles(figure) == ["$\\nope$", "std of $\\nope$"]
    np.testing.assert_array_equal(drawn(figure)[0], mean[-1, 1])


def test_many_components_are_thinned():
    figure = plot_field(*solution(values(LINE, 50), LINE))
    assert len(figure.axes) == 8
    assert figure.get_suptitle() == "4 of 50 components"


@pytest.mark.parametrize("coordinates", [PLANE, BOX])
def test_plot_draws_the_field_beyond_one_dimension(coordinates):
    table, options = solution(values(coordinates), coordinates), {"time": 0.5}
    ax = plot(*table, labels=["heat"], **options)
    assert ax.get_title() == "heat"
    np.testing.assert_array_equal(
        drawn(ax.figure), drawn(plot_field(*table, **options))
    )


def test_animation_plays_the_times_reached_on_fixed_scales(tmp_path):
    mean = values(BOX) * np.arange(1, 6).reshape(5, 1, 1, 1)
    mean[3:] = np.nan
    animation = animate(*solution(mean, BOX), y=0, fps=5)
    figure, shown = plt.gcf(), mean[:3, :, 0]
    animation.save(tmp_path / "a.gif", writer="pillow", dpi=30)
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (3, 200)
    assert figure.get_suptitle() == "t = 0.5, y = 0"
    np.testing.assert_array_equal(drawn(figure), [shown[2], shown[2] / 10])
    assert meshes(figure)[0].get_clim() == (shown.min(), shown.max())
    assert meshes(figure)[1].norm.vmax == shown.max() / 10


def test_animation_becomes_a_web_page():
    page = animate(*solution(values(PLANE)[:2], PLANE, TS[:2])).to_jshtml()
    assert page.count("data:image/png") == 2


@pytest.mark.parametrize(
    ("draw", "coordinates", "options", "message"),
    [
        (plot_field, {}, {}, "ODE"),
        (animate, {}, {}, "ODE"),
        (animate, LINE, {}, "plot_field"),
        (animate, PLANE, {"fps": 0}, "fps"),
        (plot_field, LINE, {"time": 0.5}, "every time"),
        (plot_field, PLANE, {"time": -0.1}, "time .* 0 to 0.75"),
        (plot_field, PLANE, {"time": 1}, "time .* reached, 0 to 0.75"),
        (plot_field, PLANE, {"time": np.nan}, "time must"),
        (plot_field, PLANE, {"time": [0, 0.5]}, "time must be a number"),
        (plot_field, PLANE, {"x": 0}, "three space dimensions"),
        (plot_field, PLANE, {"components": []}, "components"),
        (plot_field, BOX, {"z": 2.1}, "z .* 0 to 2"),
        (animate, BOX, {"x": 0, "y": 0}, "one of x, y, z"),
        (plot, PLANE, {"magnify": 10}, "magnify"),
    ],
)
def test_bad_requests_are_explained(draw, coordinates, options, message):
    mean = values(coordinates)
    mean[-1] = np.nan
    with pytest.raises(ValueError, match=message):
        draw(*solution(mean, coordinates), **options)
    assert not plt.get_fignums()


@pytest.mark.parametrize("draw", [plot_field, animate])
def test_a_solve_that_reached_nothing_is_refused(draw):
    with pytest.raises(ValueError, match="none of its save times"):
        draw(*solution(np.nan * values(PLANE), PLANE))
