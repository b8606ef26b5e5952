"""A solution drawn with its error bands."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import PyTree

from .extras import require
from .fields import plot_field
from .selection import choose, evenly, reached
from .times import Times, are_dates, mark_dates, text
from .variables import Coordinates, Points, Variable, variables

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEVEL = 0.95
MOST_CURVES = 10  # Matplotlib's colours repeat after this many
MOST_PROFILES = 5
FIELD_STYLES = ("-", "--", ":", "-.")
OURS = "credax"  # marks our lines among the user's
MANY_POINTS = 500

Curve = tuple[Variable, dict[str, Any]]  # with the look of its line


def plot(
    ts: Times,
    mean: PyTree,
    std: PyTree,
    coordinates: Coordinates,
    *,
    ax: "Axes | None" = None,
    level: float = LEVEL,
    labels: Sequence[str] | None = None,
    components: Sequence[str | int] | None = None,
    magnify: float = 1.0,
    **style: Any,
) -> "Axes":
    """Draw each component against time, or on a grid its profile at a few times.

    A complex component is drawn as its real and imaginary parts. Of more than ten
    components (four on a grid), an even selection is drawn, and the legend says so.
    In two or three space dimensions this calls `plot_field`, and returns the axes of
    the first picture.

    Args:
        ts: The times.
        mean: A pytree of arrays, time first.
        std: Like `mean`.
        coordinates: The grid's nodes by name; empty for an ODE.
        ax: The axes to draw on; by default those of a new figure.
        level: The probability inside each band.
        labels: A name for every component of the state, in place of its path. Names
            are shown as typed; call `ax.legend()` afterwards to typeset `$...$`.
        components: The names or positions of the components to draw.
        magnify: Widens bands that are too thin to see. The legend states the factor.
        **style: Passed to `ax.plot`, or to `plot_field`.
    """
    if len(coordinates) > 1:
        if ax is not None or level != LEVEL or magnify != 1:
            raise ValueError(
                "ax, level and magnify apply to curves. In two or three space "
                "dimensions, plot() takes the options of plot_field()."
            )
        figure = plot_field(
            ts, mean, std, coordinates, labels=labels, components=components, **style
        )
        return figure.axes[0]

    most = len(FIELD_STYLES) if coordinates else MOST_CURVES
    parts, note = choose(
        variables(ts, mean, std, coordinates), labels, components, most
    )
    axis, positions = next(iter(coordinates.items()), ("t", ts))
    curves = _profiles(ts, parts) if coordinates else [(part, {}) for part in parts]
    return draw(axis, positions, parts, curves, note, ax, level, magnify, **style)


def draw(
    axis: str,
    positions: Times,
    parts: Sequence[Variable],
    curves: Sequence[Curve],
    note: str,
    ax: "Axes | None" = None,
    level: float = LEVEL,
    magnify: float = 1.0,
    **style: Any,
) -> "Axes":
    """The `curves` that show `parts`, with their bands, any data, and a legend."""
    pyplot = require("matplotlib.pyplot")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does; got {level}.")
    if not magnify > 0:
        raise ValueError(f"magnify must be positive; got {magnify}.")
    title = f"{100 * level:g}% bands" + (f" × {magnify:g}" if magnify != 1 else "")
    width = magnify * NormalDist().inv_cdf((1 + level) / 2)
    axes: Axes = ax or pyplot.subplots(layout="constrained")[1]
    x = np.asarray(positions)
    for curve, look in curves:
        colour = _band(axes, x, curve, width, look, style)
        if curve.points:
            _dots(axes, x, curve.points, colour if len(curves) > 1 else "0.2")
    if are_dates(positions):
        mark_dates(axes, positions)
    else:
        axes.set_xlabel(axis, parse_math=False)
    if len(parts) == 1:
        axes.set_ylabel(parts[0].name, parse_math=False)
    is_crowded = len(curves) + 2 * any(part.points for part in parts) > 4
    _legend(axes, title + note, beside=ax is None and is_crowded)
    return axes


def _profiles(ts: Times, parts: list[Variable]) -> list[Curve]:
    """Colour tells the time, and the line's style the field."""
    colours = require("matplotlib").colormaps["viridis"]
    most_times = min(MOST_PROFILES, max(2, MOST_CURVES // max(len(parts), 1)))
    curves = []
    for number, part in enumerate(parts):
        rows = reached([part])
        rows = rows[evenly(len(rows), most_times)]
        prefix = f"{part.name}, " if len(parts) > 1 else ""
        linestyle = FIELD_STYLES[number % len(FIELD_STYLES)]
        for row, shade in zip(rows, np.linspace(0, 0.85, len(rows)), strict=True):
            name = f"{prefix}t = {text(ts, row)}"
            look = {"color": colours(shade), "linestyle": linestyle}
            curves.append((Variable(name, part.mean[row], part.std[row], ()), look))
    return curves


def _band(
    ax: "Axes",
    x: np.ndarray,
    curve: Variable,
    width: float,
    look: dict[str, Any],
    style: dict[str, Any],
) -> Any:
    """Returns the colour that it took."""
    marker = "o" if len(x) == 1 else None
    look = {"label": curve.name} | look
    (line,) = ax.plot(x, curve.mean, marker=marker, gid=OURS, **look)
    line.set(**style)
    low, high = curve.mean - width * curve.std, curve.mean + width * curve.std
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.25, linewidth=0)
    return line.get_color()


def _dots(ax: "Axes", x: np.ndarray, points: Points, colour: Any) -> None:
    used = ~np.isnan(points.values) & ~points.rejected
    size = 2 if used.sum() > MANY_POINTS else 4
    for label, rows, look in [
        ("data", used, {"marker": ".", "color": colour, "ms": size, "zorder": 1.9}),
        ("rejected", points.rejected, {"marker": "x", "color": "red"}),
    ]:
        if rows.any():
            is_listed = any(
                x.get_label() == label and not x.get_gid() for x in ax.lines
            )
            name = f"_{label}" if is_listed else label
            ax.plot(x[rows], points.values[rows], linestyle="", label=name, **look)


def _legend(ax: "Axes", title: str, beside: bool) -> None:
    """Left alone, Matplotlib hides names that start with _ and typesets any $."""
    ours = [line for line in ax.lines if line.get_gid() == OURS]
    theirs = [item for item in ax.get_legend_handles_labels()[0] if item not in ours]
    # A legend stays beside the axes when more is drawn on them.
    old = ax.get_legend()
    beside |= old is not None and old.get_gid() == OURS
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    legend = ax.legend(handles=ours + theirs, title=title, **place)
    legend.set_gid(OURS if beside else "")
    for entry in legend.get_texts()[: len(ours)]:
        entry.set_parse_math(False)
