"""A figure with a row for each component: its mean in colour, and its std beside it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .colours import Scale, mean_scale, std_scale
from .extras import require
from .times import are_dates, as_numbers, mark_dates
from .variables import Coordinates, Variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import QuadMesh
    from matplotlib.figure import Figure

MOST_STRETCH = 5  # a plane that is longer than this many widths is not drawn to scale
INCHES = 3.2  # a picture's longer side
BAR_INCHES = 0.15


class Panels:
    """Empty pictures of a plane, on colour scales that cover all of `parts`."""

    def __init__(
        self, parts: Sequence[Variable], plane: Coordinates, to_scale: bool
    ) -> None:
        nodes = {name: as_numbers(x).astype(float) for name, x in plane.items()}
        self._across = next(iter(plane.values()))
        # Times may come in any order.
        self._order = np.ix_(*(np.argsort(n, kind="stable") for n in nodes.values()))
        self._edges = {name: _edges(np.sort(n)) for name, n in nodes.items()}
        width, height = (np.ptp(edges) for edges in self._edges.values())
        to_scale &= 1 / MOST_STRETCH <= height / width <= MOST_STRETCH
        shape = height / width if to_scale else 0.75
        width, height = INCHES * min(1, 1 / shape), INCHES * min(1, shape)
        figure, rows = require("matplotlib.pyplot").subplots(
            len(parts),
            2,
            squeeze=False,
            figsize=(2 * (width + 1.8), len(parts) * (height + 0.9) + 0.3),
            layout="constrained",
            subplot_kw={"box_aspect": shape},
            gridspec_kw={"hspace": 0.06},  # or a title touches the label above it
        )
        self.figure: Figure = figure
        self._bar_box = (1 + BAR_INCHES / width, 0, BAR_INCHES / width, 1)
        self._meshes = [
            (
                self._mesh(left, part.name, mean_scale(part.mean)),
                self._mesh(right, f"std of {part.name}", std_scale(part.std)),
            )
            for part, (left, right) in zip(parts, rows, strict=True)
        ]

    def show(self, parts: Sequence[Variable], title: str) -> None:
        """Fill the pictures with these parts, whose axes are the plane's."""
        for part, (mean, std) in zip(parts, self._meshes, strict=True):
            mean.set_array(np.ma.masked_invalid(part.mean[self._order].T))
            std.set_array(np.ma.masked_invalid(part.std[self._order].T))
        self.figure.suptitle(title, parse_math=False)

    def _mesh(self, ax: "Axes", name: str, scale: Scale) -> "QuadMesh":
        (x_name, x), (y_name, y) = self._edges.items()
        if are_dates(self._across):  # first, since this resets the limits
            mark_dates(ax, self._across, most_ticks=6)
        else:  # labels like -0.75 collide
            ax.locator_params(axis="x", steps=[1, 2, 5, 10])
        blank = np.full((len(y) - 1, len(x) - 1), np.nan)
        # Rasterized, or a PDF would hold a polygon for every node.
        mesh = ax.pcolormesh(
            x, y, blank, norm=scale.norm, cmap=scale.cmap, rasterized=True
        )
        # An inset keeps the bar as tall as the picture, whatever its shape.
        self.figure.colorbar(mesh, cax=ax.inset_axes(self._bar_box))
        ax.set_title(name, parse_math=False)
        ax.set_xlabel(x_name, parse_math=False)
        ax.set_ylabel(y_name, parse_math=False)
        return mesh


def _edges(nodes: np.ndarray) -> np.ndarray:
    """Cells meet halfway between nodes, and the outer ones stop at the outer nodes."""
    if nodes[0] == nodes[-1]:
        return nodes[0] + np.linspace(-0.5, 0.5, len(nodes) + 1)
    return np.concatenate([nodes[:1], (nodes[:-1] + nodes[1:]) / 2, nodes[-1:]])
