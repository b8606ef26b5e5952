"""A solution drawn with its error bands."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike, PyTree

from .extras import require
from .fields import plot_field
from .selection import choose, evenly, reached
from .variables import Coordinates, Variable, variables

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEVEL = 0.95
MOST_CURVES = 10  # Matplotlib's colours repeat after this many
MOST_PROFILES = 5
FIELD_STYLES = ("-", "--", ":", "-.")
OURS = "credax"  # marks our lines among the user's


def plot(
    ts: ArrayLike,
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
    pyplot = require("matplotlib.pyplot")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does; got {level}.")
    if not magnify > 0:
        raise ValueError(f"magnify must be positive; got {magnify}.")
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
    title = f"{100 * level:g}% bands" + (f" × {magnify:g}" if magnify != 1 else "")
    axis, positions = next(iter(coordinates.items()), ("t", ts))
    curves = _profiles(ts, parts) if coordinates else [(part, {}) for part in parts]
    width = magnify * NormalDist().inv_cdf((1 + level) / 2)
    axes: Axes = ax or pyplot.subplots(layout="constrained")[1]
    for curve, look in curves:
        _draw(axes, np.asarray(positions), curve, width, look, style)
    axes.set_xlabel(axis, parse_math=False)
    if len(parts) == 1:
        axes.set_ylabel(parts[0].name, parse_math=False)
    _legend(axes, title + note, beside=ax is None and len(curves) > 4)
    return axes


def _profiles(
    ts: ArrayLike, parts: list[Variable]
) -> list[tuple[Variable, dict[str, Any]]]:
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
            name = f"{prefix}t = {np.asarray(ts)[row]:g}"
            look = {"color": colours(shade), "linestyle": linestyle}
            curves.append((Variable(name, part.mean[row], part.std[row], ()), look))
    return curves


def _draw(
    ax: "Axes",
    x: np.ndarray,
    curve: Variable,
    width: float,
    look: dict[str, Any],
    style: dict[str, Any],
) -> None:
    marker = "o" if len(x) == 1 else None
    (line,) = ax.plot(x, curve.mean, label=curve.name, marker=marker, gid=OURS, **look)
    line.set(**style)
    low, high = curve.mean - width * curve.std, curve.mean + width * curve.std
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.25, linewidth=0)


def _legend(ax: "Axes", title: str, beside: bool) -> None:
    """Left alone, Matplotlib hides names that start with _ and typesets any $."""
    ours = [line for line in ax.lines if line.get_gid() == OURS]
    theirs = [item for item in ax.get_legend_handles_labels()[0] if item not in ours]
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    legend = ax.legend(handles=ours + theirs, title=title, **place)
    for text in legend.get_texts()[: len(ours)]:
        text.set_parse_math(False)
