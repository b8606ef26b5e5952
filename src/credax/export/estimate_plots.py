"""An assimilation's data, drawn with its estimate and band."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .plots import MOST_CURVES, OURS, Curve, draw, plot
from .record import Record
from .selection import choose
from .variables import Points, Variable, distinct, variables

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_SENSORS = 4
OF_SENSORS = ("fitted", "predicted", "innovations")
OF_UNKNOWNS = ("state", "filtered", "inputs")


def plot_estimate(
    record: Record,
    what: str = "fitted",
    *,
    labels: Sequence[str] | None = None,
    components: Sequence[str | int] | None = None,
    **options: Any,
) -> "Axes":
    """See `Estimate.plot`."""
    if what not in OF_SENSORS + OF_UNKNOWNS:
        raise ValueError(
            f"what must be one of {', '.join(OF_SENSORS + OF_UNKNOWNS)}; got {what!r}."
        )
    mean, std = record.filtered if what == "filtered" else record.state
    if what in ("state", "filtered") and record.coordinates:
        table = record.ts, mean, std, record.coordinates
        return plot(*table, labels=labels, components=components, **options)

    measured = record.measured()
    is_forecast = bool(np.isnan(measured["data"]).all())
    if what in OF_SENSORS:
        leaves, most = _sensors(record, measured, what), MOST_SENSORS
    elif what == "inputs":
        leaves, most = record.input_leaves(), MOST_CURVES
    else:
        leaves, most = variables(record.ts, mean, std, {}), MOST_CURVES
    if not leaves:
        raise ValueError("There are no inputs: args holds no Gaussian or GaussMarkov.")

    # A forecast goes on with the curves that the axes already have, in their colours.
    lines = options["ax"].lines if is_forecast and options.get("ax") else []
    colours = {x.get_label(): x.get_color() for x in lines if x.get_gid() == OURS}
    parts, note = choose(leaves, labels, components, most, colours)
    tags = [what] * (what in ("filtered", "predicted", "innovations"))
    curves: list[Curve] = []
    for part in parts:
        look = {"label": ", ".join([part.name, *tags])}
        if is_forecast:
            colour = colours.get(look["label"], colours.get(part.name))
            look = {"label": f"{look['label']}, forecast", "linestyle": "--"}
            look |= {"color": colour} if colour else {}
        curves.append((part, look))
    return draw("t", record.ts, parts, curves, note, **options)


def _sensors(
    record: Record, measured: dict[str, np.ndarray], what: str
) -> list[Variable]:
    names = distinct(list(map(str, record.sensors(measured["data"].shape[1:]))))
    flat = {key: x.reshape(len(x), -1).T for key, x in measured.items()}
    if what == "innovations":
        series = 0 * flat["predicted"], flat["predicted_std"], flat["innovations"]
    else:
        series = flat[what], flat[f"{what}_std"], flat["data"]
    return [
        Variable(name, mean, std, (), Points(values, rejected))
        for name, mean, std, values, rejected in zip(
            names, *series, flat["rejected"], strict=True
        )
    ]
