"""The arguments of a `Grid`, checked and turned into its axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from credax.gauss.checks import as_real, is_traced
from credax.ode.limits import require_memory
from credax.pde.axis import Axis
from credax.pde.differences import Differences, Volumes
from credax.pde.modes import LARGEST_EIGENBASIS
from credax.pde.spectral import Chebyshev, Fourier

NAMES = ("x", "y", "z")
ORDERS = {"differences": (2, 4, 6), "volumes": (1, 2), "fourier": (), "chebyshev": ()}


def chosen_axes(
    intervals: Sequence[Any], points: Any, periodic: Any, order: Any, method: Any
) -> tuple[Axis, ...]:
    names = NAMES[: max(1, sum(ends is not None for ends in intervals))]
    options = {
        "points": points,
        "periodic": _rings(periodic, names),
        "order": order,
        "method": method,
    }
    each = [_for_each_axis(value, option, names) for option, value in options.items()]
    axes = tuple(
        _axis(*_bounds(ends, name), *rest)
        for name, ends, *rest in zip(names, intervals, *each, strict=False)
    )
    size = math.prod(axis.points for axis in axes)
    require_memory(size, np.dtype(float), "A field on this grid", "Use fewer `points`.")
    return axes


def _for_each_axis(value: Any, option: str, names: tuple[str, ...]) -> list[Any]:
    if np.ndim(value) == 0:
        return [value] * len(names)
    if len(value) != len(names):
        raise ValueError(
            f"`{option}` must be one value, or one for each of {names}, not {value!r}."
        )
    return list(value)


def _rings(periodic: Any, names: tuple[str, ...]) -> Any:
    if np.asarray(periodic).dtype.kind in "bi":
        return periodic
    if not isinstance(periodic, Sequence) or not set(periodic) <= set(names):
        raise ValueError(
            f"`periodic` must be True, False or names among {names}, not {periodic!r}."
        )
    return [name in periodic for name in names]


def _bounds(interval: Any, name: str) -> tuple[float, float]:
    if is_traced(interval):
        raise TypeError(
            f"`{name}` must be fixed numbers. For an unknown length, use {name}=(0, 1) "
            "and scale the derivatives in the right-hand side."
        )
    ends = as_real(interval, name)
    if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(
            f"`{name}` must be (low, high) with low < high, not {interval!r}."
        )
    return float(ends[0]), float(ends[1])


def _axis(
    low: float, high: float, points: Any, periodic: Any, order: Any, method: Any
) -> Axis:
    if method is None:
        method = "fourier" if periodic and order is None else "differences"
    if method not in ORDERS:
        raise ValueError(f"`method` must be one of {list(ORDERS)}, not {method!r}.")
    if order not in (None, *ORDERS[method]):
        raise ValueError(
            f"For {method!r}, `order` must be one of {(None, *ORDERS[method])}, "
            f"not {order!r}."
        )
    least = max(3, (order or 0) + 1)
    if not isinstance(points, int | np.integer) or points < least:
        raise ValueError(
            f"`points` must be an integer, {least} or more, not {points!r}."
        )
    shape = low, high, int(points), bool(periodic)
    if method == "differences":
        return Differences(*shape, int(order or 2))
    if method == "volumes":
        return Volumes(*shape, 2, is_limited=order != 1)
    if periodic != (method == "fourier"):
        raise ValueError(
            "'fourier' is for periodic axes, and 'chebyshev' for closed ones. Change "
            "`periodic`, or give a `method` for each axis."
        )
    if method == "chebyshev" and points > LARGEST_EIGENBASIS:
        raise ValueError(
            f"A Chebyshev axis has dense matrices, and at most {LARGEST_EIGENBASIS} "
            "`points`. For more, use differences of a high `order`."
        )
    return Fourier(*shape) if periodic else Chebyshev(*shape)
