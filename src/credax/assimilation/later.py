"""Data and events, as a pass sees them that takes up where another stopped."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from credax.gauss.checks import Numbers, is_traced
from credax.gauss.spread import Spread
from credax.infer.dates import Clock
from credax.infer.observations import Observations, replaced, rows_of
from credax.infer.tables import ByName
from credax.infer.times import checked_times
from credax.ode.events import Dose, Jump, listed
from credax.tracing.frozen import Frozen


def later_data(later: Any, template: Frozen, time: Numbers) -> Observations:
    """New data on the old clock, or for mere times, rows with nothing measured.

    `template` is the last row of the old data.
    """
    old: Observations = template.thawed()
    if isinstance(later, Observations):
        data = _like(later, old)
    else:
        ts = checked_times(old.clock.numbers(later, "ts"))
        rows = rows_of(old, np.zeros(len(ts), int))
        data = replaced(
            rows, ts=ts, values=jax.tree.map(lambda x: x * np.nan, rows.values)
        )
    if not is_traced((data.ts, time)) and data.ts.min() < time - 1e-9 * abs(time):
        raise ValueError(
            f"The times must not lie before {old.clock.dates(time)}, where the estimate "
            "ends. For earlier ones, assimilate again with those rows included."
        )
    return data


def _like(new: Observations, old: Observations) -> Observations:
    ts = new.ts
    if new.clock != Clock():
        if old.clock.unit is None or new.clock.unit is None:
            raise ValueError(
                "The new times are dates, but the earlier ones were numbers."
            )
        start = 0
        if new.clock.origin is not None:
            start = old.clock.numbers(new.clock.dates(np.zeros(1)), "ts")[0]
        ts = start + ts * (new.clock.unit / old.clock.unit)
    observe, noise = new.observe or old.observe, new.noise or old.noise
    if isinstance(new.observe, ByName) and new.observe.observe is None:
        inner = old.observe.observe if isinstance(old.observe, ByName) else old.observe
        observe = dataclasses.replace(new.observe, observe=inner)
    if new.noise is None and isinstance(noise, Spread) and noise.std.ndim == 2:
        raise ValueError(
            "The earlier data had a `noise_std` for each value. Give the new."
        )
    if new.names and old.names and new.names != old.names:
        raise ValueError(f"The new columns must be {old.names}, not {new.names}.")
    names = new.names or (old.names if new.observe is None else None)
    return replaced(
        new, ts=ts, clock=old.clock, observe=observe, noise=noise, names=names
    )


def after(keywords: Any, time: Numbers) -> Any:
    """Starting at `time`, whose own doses and jumps have happened."""

    def pending(event: Any) -> Any:
        if not isinstance(event, Dose | Jump):
            return event
        xp = jnp if is_traced((event.times, time)) else np
        slack = 32 * np.finfo(jnp.result_type(float)).eps * abs(time)
        times = xp.where(event.times <= time + slack, -1 - 2 * abs(time), event.times)
        return eqx.tree_at(lambda x: x.times, event, times)

    return keywords | {
        "t0": time,
        "events": list(map(pending, listed(keywords.get("events")))),
    }
