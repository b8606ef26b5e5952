"""Colour scales for a field and for its standard deviation."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .extras import require

if TYPE_CHECKING:
    from matplotlib.colors import Colormap, Normalize

NEGLIGIBLE = 0.01  # of the largest value, so that a slight undershoot is not a sign
MOST_DECADES = 8


class Scale(NamedTuple):
    norm: "Normalize"
    cmap: "Colormap"


def mean_scale(mean: np.ndarray) -> Scale:
    """Diverging about zero if there are both signs, else sequential."""
    linear = require("matplotlib.colors").Normalize
    finite = mean[np.isfinite(mean)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
    largest = max(-low, high)
    if min(-low, high) > NEGLIGIBLE * largest:
        return _scale(linear(-largest, largest), "RdBu_r")
    return _scale(linear(low, high), "viridis")


def std_scale(std: np.ndarray) -> Scale:
    """Logarithmic, with zeros and the smallest values in the lowest colour."""
    colors = require("matplotlib.colors")
    positive = std[np.isfinite(std) & (std > 0)].astype(float)
    if not positive.size:
        return _scale(colors.Normalize(0, 1), "magma")
    high = positive.max()
    # A few nodes that are nearly exact must not use up the colours.
    low = np.quantile(positive[positive >= high / 10**MOST_DECADES], 0.02)
    return _scale(colors.LogNorm(min(low, high / 10), high, clip=True), "magma")


def _scale(norm: "Normalize", name: str) -> Scale:
    colours = require("matplotlib").colormaps[name].with_extremes(bad="0.6")
    return Scale(norm, colours)
