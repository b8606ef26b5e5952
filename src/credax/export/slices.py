"""A field cut down to the two axes of a picture."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import ArrayLike

from .times import Times, are_dates, as_numbers, text
from .variables import Coordinates, Variable


def nearest(name: str, value: Times, nodes: Times, what: str) -> int:
    """The position of the node nearest to `value`, which must lie in their range."""
    places, place = as_numbers(nodes), as_numbers(value)
    low, high, slack = float(places.min()), float(places.max()), _rounding(places)
    if np.ndim(value) or not low - slack <= place <= high + slack:
        ends = (text(nodes, int(end)) for end in (places.argmin(), places.argmax()))
        raise ValueError(
            f"{name} must be a {'date' if are_dates(nodes) else 'number'} within "
            f"{what}, {' to '.join(ends)}; got {value}."
        )
    return int(np.argmin(np.abs(places - place)))


def caption(name: str, nodes: Times, index: int) -> str:
    """As in `z = 0.5`. A node that is zero but for rounding reads as zero."""
    if not are_dates(nodes):
        nodes = np.asarray(nodes)
        nodes = np.where(np.abs(nodes) > _rounding(nodes), nodes, 0)
    return f"{name} = {text(nodes, index)}"


def take(parts: Sequence[Variable], index: ArrayLike, axis: int) -> list[Variable]:
    index = np.asarray(index)
    return [
        part._replace(mean=part.mean.take(index, axis), std=part.std.take(index, axis))
        for part in parts
    ]


def cut(
    parts: list[Variable], coordinates: Coordinates, at: Mapping[str, float | None]
) -> tuple[list[Variable], Coordinates, str]:
    """Slice three dimensions down to two: the parts, their grid, and text for a title."""
    given = {name: value for name, value in at.items() if value is not None}
    if len(coordinates) < 3:
        if given:
            raise ValueError(
                f"{next(iter(given))} picks a slice of three space dimensions, but this "
                f"solution has {len(coordinates)}."
            )
        return parts, coordinates, ""
    if len(given) > 1 or not set(given) <= set(coordinates):
        raise ValueError(
            f"A slice takes one of {', '.join(coordinates)}; got {', '.join(given)}."
        )
    name = list(given or coordinates)[-1]
    nodes = np.asarray(coordinates[name])
    middle = float(nodes.min() + nodes.max()) / 2
    index = nearest(name, given.get(name, middle), nodes, "the grid's nodes")
    plane = {other: coordinates[other] for other in coordinates if other != name}
    axis = 1 + list(coordinates).index(name)
    return take(parts, index, axis), plane, f", {caption(name, nodes, index)}"


def _rounding(nodes: np.ndarray) -> float:
    return float(4 * np.spacing(np.abs(nodes).max()))
