"""Dates and durations as the numbers that a model calls time."""

import dataclasses
import datetime
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from credax.export.extras import require
from credax.gauss.checks import Numbers, as_real, is_traced

_DAY = 86400.0
_YEAR = 365.25 * _DAY
# "m" and "M" are left out, since people use both for minutes and for months.
_SECONDS = {
    spelling: seconds
    for word, short, seconds in [
        ("millisecond", ["ms"], 1e-3),
        ("second", ["s"], 1.0),
        ("minute", ["min"], 60.0),
        ("hour", ["h"], 3600.0),
        ("day", ["D", "d"], _DAY),
        ("week", ["W"], 7 * _DAY),
        ("month", [], _YEAR / 12),
        ("year", ["Y"], _YEAR),
    ]
    for spelling in (word, word + "s", *short)
}
_SECOND = np.timedelta64(1, "s")
_TICKS = (1e3, 1e6, 60e6, 3600e6)  # in microseconds


@dataclasses.dataclass(frozen=True)
class Clock:
    """What time zero and one unit of time are.

    Attributes:
        unit: In seconds. None if the times were plain numbers.
        origin: The date at time zero, in UTC if there is a `zone`.
        zone: The time zone of the dates.
    """

    unit: float | None = None
    origin: np.datetime64 | None = None
    zone: datetime.tzinfo | None = None

    @staticmethod
    def of(
        ts: Any, time_unit: Any = None, origin: Any = None, name: str = "ts"
    ) -> "Clock":
        """The clock for the times `ts`, which errors call `name`."""
        times, zone = _read(ts, name)
        kind = times.dtype.kind
        if time_unit is None:
            if kind == "f" and origin is None:
                return Clock()
            raise ValueError(
                f"`{'origin' if kind == 'f' else name}` is given as dates or durations, "
                "so say what one unit of the model's time is, such as time_unit='day'."
            )
        unit = _seconds_in(time_unit)
        if origin is None:
            if kind == "f":
                raise ValueError(
                    f"`time_unit` is for dates, but `{name}` holds plain numbers. Leave "
                    "it out, convert them with pandas.to_datetime, or give the date "
                    "that they count from as `origin`."
                )
            return Clock(unit, times.min() if kind == "M" else None, zone)
        start = _read(origin, "origin")
        if start.times.dtype.kind != "M" or start.times.ndim:
            raise ValueError(
                f"`origin` must be one date, such as '2024-03-01', not {origin!r}."
            )
        zone = zone if kind == "M" else start.zone
        return Clock(unit, start.as_kept_in(zone, "origin")[()], zone)

    @staticmethod
    def shared(clocks: Sequence["Clock"]) -> tuple["Clock", list[float]]:
        """The clock that starts first, and the time on it at which each one starts."""
        if len({(c.unit, c.origin is None, c.zone is None) for c in clocks}) > 1:
            raise ValueError(
                "The subjects' times must be of one kind, with one `time_unit`, and all "
                "with a time zone or all without."
            )
        origins = [clock.origin for clock in clocks if clock.origin is not None]
        if not origins:
            return clocks[0], [0.0] * len(clocks)
        first = clocks[origins.index(min(origins))]
        in_utc = dataclasses.replace(first, zone=None)
        return first, [float(in_utc.numbers(origin, "origin")) for origin in origins]

    def numbers(self, times: Any, name: str) -> Numbers:
        """Dates and durations as float64. Plain numbers, and None, stay as they are."""
        if times is None or is_traced(times):
            return times
        read = _read(times, name)
        kind = read.times.dtype.kind
        if kind == "f":
            return times
        if self.unit is None or (kind == "M" and self.origin is None):
            raise ValueError(
                f"`{name}` is given as dates or durations, but the data's times are not "
                "dates. Give numbers, or give the data `time_unit` and `origin`."
            )
        if kind == "m":
            return np.asarray(read.times / _SECOND / self.unit)
        dates = read.as_kept_in(self.zone, name)
        return np.asarray(_seconds_between(self.origin, dates) / self.unit)

    def dates(self, numbers: Numbers) -> Any:
        """Times as dates, to the microsecond. Without an origin they stay numbers.

        They are datetime64, or of pandas if there is a time zone.
        """
        if self.origin is None or self.unit is None:
            return numbers
        elapsed = np.asarray(numbers, float) * self.unit * 1e6
        # Rounding must not turn midnight into 23:59:59.999999, so a time goes to the
        # roundest one that its precision cannot tell from it.
        slack = (
            2 * np.finfo(np.result_type(np.asarray(numbers), 1.0)).eps * abs(elapsed)
        )
        roundest = np.round(elapsed)
        for tick in _TICKS:
            whole = np.round(elapsed / tick) * tick
            roundest = np.where(abs(whole - elapsed) <= slack, whole, roundest)
        dates = self.origin.astype("M8[us]") + roundest.astype("m8[us]")
        if self.zone is None:
            return dates
        pandas = require("pandas")
        local = pandas.to_datetime(np.ravel(dates), utc=True).tz_convert(self.zone)
        return local if dates.ndim == 1 else local.to_numpy().reshape(dates.shape)[()]


class _Read(NamedTuple):
    """Floats, timedelta64 or datetime64. Dates that have a zone are in UTC."""

    times: Numbers
    zone: datetime.tzinfo | None = None

    def as_kept_in(self, zone: datetime.tzinfo | None, name: str) -> Numbers:
        """To compare with dates of `zone`. Dates without one are its local time."""
        if (zone is None) == (self.zone is None):
            return self.times
        if zone is None:
            raise ValueError(
                f"`{name}` has a time zone and the data's dates have none. Give both "
                "one, or neither."
            )
        pandas = require("pandas")
        local = pandas.DatetimeIndex(self.times.ravel()).tz_localize(
            zone, ambiguous="NaT", nonexistent="NaT"
        )
        if local.hasnans:
            raise ValueError(
                f"`{name}` falls in a change of the clocks in {zone}. Give its offset "
                "from UTC, as in '2024-10-27T02:30+01:00'."
            )
        return _read(local, name).times.reshape(self.times.shape)


def _read(times: Any, name: str) -> _Read:
    if is_traced(times):
        return _Read(as_real(times, name))
    zone = getattr(getattr(times, "dtype", None), "tz", None)  # of pandas
    try:
        array = np.asarray(times, times.dtype.base if zone else None)
    except ValueError:
        return _Read(as_real(times, name))  # which says what is wrong
    if array.dtype.kind in "OUT" and array.size:
        items = [_read_one(item, name) for item in array.ravel().tolist()]
        kinds = {(np.asarray(x.times).dtype.kind, x.zone is None) for x in items}
        if len(kinds) > 1:
            raise ValueError(
                f"`{name}` mixes numbers, durations, dates with a time zone or dates "
                "without one. Convert them to one kind, as with pandas.to_datetime."
            )
        array = np.array([item.times for item in items]).reshape(array.shape)
        zone = items[0].zone
    if array.dtype.kind not in "mM":
        return _Read(as_real(array, name))
    if not array.size:
        raise ValueError(f"`{name}` is empty. Give at least one time.")
    if np.isnat(array).any() or np.ma.is_masked(times):
        raise _no_time(name)
    if array.dtype in ("m8[Y]", "m8[M]", "m8"):
        raise ValueError(f"`{name}` is {array.dtype}, of no fixed length. Use days.")
    return _Read(array, zone)


def _read_one(item: Any, name: str) -> _Read:
    if isinstance(item, str):
        item = _from_iso(item, name)
    # The missing values of NumPy and pandas are not equal to themselves.
    if item is None or str(item == item) != "True":
        raise _no_time(name)
    item = getattr(item, "start_time", item)  # of a pandas Period
    if isinstance(item, datetime.timedelta):
        return _Read(item.asm8 if hasattr(item, "asm8") else np.timedelta64(item))  # pyright: ignore[reportAttributeAccessIssue]
    if not isinstance(item, datetime.date):
        return _Read(item)
    zone = getattr(item, "tzinfo", None)
    if hasattr(item, "asm8"):  # pandas keeps UTC, and nanoseconds
        return _Read(item.asm8, zone)  # pyright: ignore[reportAttributeAccessIssue]
    if zone and isinstance(item, datetime.datetime):
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    return _Read(np.datetime64(item), zone)


def _from_iso(text: str, name: str) -> datetime.datetime:
    text = text.strip()
    full = text + "-01" if re.fullmatch(r"\d{4}-\d\d", text) else text
    try:
        # Digits without hyphens may as well be a number.
        return datetime.datetime.fromisoformat(full if full[4:5] == "-" else "")
    except ValueError:
        raise ValueError(
            f"`{name}` holds the text {text!r}, which is not an ISO date such as "
            "'2024-03-01 14:30'. Convert dates with pandas.to_datetime(..., format=...), "
            "and numbers with pandas.to_numeric or pandas.read_csv(..., decimal=',')."
        ) from None


def _no_time(name: str) -> ValueError:
    return ValueError(f"`{name}` has a missing time. Drop the rows that have no time.")


def _seconds_in(time_unit: Any) -> float:
    seconds = 0.0
    if isinstance(time_unit, str):
        seconds = _SECONDS.get(time_unit, 0.0)
    elif isinstance(time_unit, datetime.timedelta | np.timedelta64):
        seconds = float(_read(time_unit, "time_unit").times / _SECOND)
    if seconds <= 0:
        raise ValueError(
            "`time_unit` must be 'millisecond', 'second', 'minute', 'hour', 'day', "
            f"'week', 'month', 'year' or a positive timedelta, not {time_unit!r}."
        )
    return seconds


def _seconds_between(origin: Any, dates: np.ndarray) -> np.ndarray:
    # Whole seconds go apart, since a difference in nanoseconds overflows at 292 years.
    whole, start = dates.astype("M8[s]"), origin.astype("M8[s]")
    rest = ((dates - whole) - (origin - start)) / _SECOND
    return (whole - start) / _SECOND + rest
