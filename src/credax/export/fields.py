"""A PDE's solution drawn in colour, as a still picture or an animation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import PyTree

from .extras import require
from .panels import Panels
from .selection import choose, reached
from .slices import caption, cut, nearest, take
from .times import Times, are_dates
from .variables import Coordinates, Variable, variables

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.figure import Figure

MOST_FIELDS = 4


def plot_field(
    ts: Times,
    mean: PyTree,
    std: PyTree,
    coordinates: Coordinates,
    *,
    time: Times | None = None,
    x: float | None = None,
    y: float | None = None,
    z: float | None = None,
    labels: Sequence[str] | None = None,
    components: Sequence[str | int] | None = None,
) -> "Figure":
    """Draw each component's mean and standard deviation side by side, in colour.

    One space dimension is drawn against time, two at one time, and three as a slice
    at one time. The standard deviation is on a log scale, where zero has the lowest
    colour. Values that are not finite, as after a failure, are grey.

    A complex component is drawn as its real and imaginary parts. Of more than four
    components, an even selection is drawn, and the title says so.

    Args:
        ts: The times.
        mean: A pytree of arrays, with time first and the grid's axes last.
        std: Like `mean`.
        coordinates: The grid's nodes by name.
        time: In two or three dimensions, draw the save time nearest to this. By
            default the last that the solve reached.
        x: In three dimensions, slice at the node nearest to this `x`.
        y: Or at this `y`.
        z: Or at this `z`; by default the middle of its range.
        labels: A name for every component of the state, shown as typed.
        components: The names or positions of the components to draw.
    """
    leaves = variables(ts, mean, std, coordinates)
    parts, note = _fields(leaves, coordinates, labels, components)
    parts, plane, where = cut(parts, coordinates, {"x": x, "y": y, "z": z})
    if len(plane) == 1:
        if time is not None:
            raise ValueError(
                "In one space dimension plot_field() draws every time. Leave out time, "
                "or draw a solution's profile with sol.evaluate(time).plot()."
            )
        panels = Panels(parts, {"t": ts, **plane}, to_scale=False)
        panels.show(parts, note.strip())
        return panels.figure

    rows = reached(leaves)
    row = rows[-1]
    if time is not None:
        times = (ts if are_dates(ts) else np.asarray(ts))[rows]
        row = rows[nearest("time", time, times, "the save times reached")]
    parts = take(parts, row, axis=0)
    panels = Panels(parts, plane, to_scale=True)
    panels.show(parts, caption("t", ts, row) + where + note)
    return panels.figure


def animate(
    ts: Times,
    mean: PyTree,
    std: PyTree,
    coordinates: Coordinates,
    *,
    x: float | None = None,
    y: float | None = None,
    z: float | None = None,
    labels: Sequence[str] | None = None,
    components: Sequence[str | int] | None = None,
    fps: float = 10.0,
) -> "FuncAnimation":
    """Play the pictures of `plot_field`, in two or three space dimensions.

    There is a frame for each save time that the solve reached, all on the same colour
    scales. Call `.save("a.gif")` on the result, or `.to_jshtml()` for a web page.

    Args:
        ts: The times.
        mean: A pytree of arrays, with time first and the grid's axes last.
        std: Like `mean`.
        coordinates: The grid's nodes by name.
        x: In three dimensions, slice at the node nearest to this `x`.
        y: Or at this `y`.
        z: Or at this `z`; by default the middle of its range.
        labels: A name for every component of the state, shown as typed.
        components: The names or positions of the components to draw.
        fps: Frames per second.
    """
    if not 0 < fps < np.inf:
        raise ValueError(f"fps must be positive; got {fps}.")
    if len(coordinates) == 1:
        raise ValueError(
            "animate() needs two or three space dimensions. For one, plot_field() "
            "shows every time in a single picture."
        )
    leaves = variables(ts, mean, std, coordinates)
    parts, note = _fields(leaves, coordinates, labels, components)
    parts, plane, where = cut(parts, coordinates, {"x": x, "y": y, "z": z})
    panels, rows = Panels(parts, plane, to_scale=True), reached(leaves)

    def show(row: int) -> None:
        panels.show(take(parts, row, axis=0), caption("t", ts, row) + where + note)

    # Laid out once, since doing so for each frame is slow and makes the pictures shake.
    show(rows[0])
    panels.figure.draw_without_rendering()
    panels.figure.set_layout_engine("none")
    animation = require("matplotlib.animation")
    return animation.FuncAnimation(panels.figure, show, rows, interval=1000 / fps)


def _fields(
    leaves: Sequence[Variable],
    coordinates: Coordinates,
    labels: Sequence[str] | None,
    components: Sequence[str | int] | None,
) -> tuple[list[Variable], str]:
    if not coordinates:
        raise ValueError(
            "This is an ODE's solution, which has no grid to draw a field on. Use plot()."
        )
    if not reached(leaves).size:
        raise ValueError("The solve reached none of its save times. See sol.result.")
    parts, note = choose(leaves, labels, components, MOST_FIELDS)
    if not parts:
        raise ValueError("components must name at least one component.")
    return parts, note
