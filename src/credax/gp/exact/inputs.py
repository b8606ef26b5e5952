"""Checks that the calls share."""

from numbers import Real
from typing import Any

import numpy as np


def checked_count(features: Any, most: int) -> int | None:
    is_whole = isinstance(features, int | np.integer)
    if features is not None and not (is_whole and 1 <= features <= most):
        raise ValueError(
            f"`features` must be a whole number from 1 to {most}, not {features!r}."
        )
    return None if features is None else int(features)


def checked_seconds(time_limit: Any) -> float:
    if not (isinstance(time_limit, Real) and 0 < float(time_limit) < np.inf):
        raise ValueError(
            f"`time_limit` must be a positive number of seconds, not {time_limit!r}."
        )
    return float(time_limit)


def require_varieties(varieties: list) -> list:
    if not varieties:
        raise ValueError(
            "Only zero solves all of `equations`. Look for a wrong sign or coefficient. "
            "Boundary and initial conditions are information, and not among them."
        )
    return varieties
