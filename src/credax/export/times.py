"""Times that are numbers or dates, on an axis and in a title."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Numbers, datetime64, or pandas' dates with a time zone.
Times = Any


def are_dates(times: Times) -> bool:
    return hasattr(times, "tz") or np.asarray(times).dtype.kind == "M"


def as_numbers(times: Times) -> np.ndarray:
    """Positions on a Matplotlib axis."""
    if are_dates(times):
        return np.asarray(require("matplotlib.dates").date2num(times))
    return np.asarray(times)


def text(times: Times, index: int) -> str:
    """One of the times. Dates at midnight have no time of day."""
    if not are_dates(times):
        return f"{np.asarray(times)[index]:g}"
    if hasattr(times, "tz"):
        return str(times[index])
    return str(np.datetime_as_string(times[index], "auto")).replace("T", " ")


def mark_dates(ax: "Axes", times: Times, most_ticks: int = 9) -> None:
    """Short ticks in the dates' own zone, unless the user has chosen others."""
    dates, zone = require("matplotlib.dates"), getattr(times, "tz", None)
    if not ax.xaxis.have_units():
        ax.xaxis_date(zone)
    if isinstance(ax.xaxis.get_major_formatter(), dates.AutoDateFormatter):
        ticks = dates.AutoDateLocator(zone, minticks=2, maxticks=most_ticks)
        ax.xaxis.set_major_locator(ticks)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks, zone))
