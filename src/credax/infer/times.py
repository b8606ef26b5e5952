"""Data times: their order, and the steps between them."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.checks import Numbers, as_real, is_traced
from credax.ode.result import Result, explain

# Steps are matched up to rounding against this many; later ones must be equal.
_MATCHED_STEPS = 64


def checked_times(ts: Any) -> Numbers:
    ts = as_real(ts, "ts")
    if ts.ndim > 1 or ts.size == 0:
        raise ValueError(f"`ts` must be a vector of times, but has shape {ts.shape}.")
    if not is_traced(ts) and not np.isfinite(ts).all():
        raise ValueError("`ts` holds NaN or infinity. Drop the rows that have no time.")
    return ts.reshape(-1)


class Times(NamedTuple):
    """`ts[order]` ascends, and `knots` is the start followed by those times."""

    order: Numbers
    knots: Numbers
    # Traced times that are NaN pad a short series. They stand in `knots` as its last.
    padding: Array | None = None

    @staticmethod
    def of(ts: Numbers, t0: Any) -> "Times":
        padding = jnp.isnan(ts) if is_traced(ts) else None
        ts = ts if padding is None else jnp.where(padding, jnp.nanmax(ts), ts)
        order = ts.argsort(stable=True)
        ts = ts[order]
        t0 = ts[0] if t0 is None else as_real(t0, "t0")
        if t0.ndim:
            raise ValueError(f"`t0` must be one time, but has shape {t0.shape}.")
        if is_traced((ts, t0)):
            ts = _resolved(ts, t0) if ts.dtype.itemsize < 8 and is_traced(ts) else ts
            # A start after the data is a failed draw.
            t0 = jnp.where(t0 <= ts[0], t0, jnp.nan)
            return Times(order, jnp.concatenate([t0[None], ts]), padding)
        rounding = 4 * np.finfo(ts.dtype).eps * abs(ts[0])
        if not -np.inf < t0 <= ts[0] + rounding:
            raise ValueError(
                f"`t0` must be finite and not after the first data time, {ts[0]}, but "
                f"is {t0}. Start earlier, or leave out the earlier data."
            )
        return Times(order, np.append(np.minimum(t0, ts[0]), ts))

    @property
    def elapsed(self) -> Numbers:
        return _difference(self.knots[1:], self.knots[0])

    @property
    def steps(self) -> Numbers:
        return _difference(self.knots[1:], self.knots[:-1])

    def sort(self, rows: Numbers) -> Numbers:
        """Rows in the order of the user's times, put in ascending order."""
        return (jnp.asarray(rows) if is_traced(self.order) else rows)[self.order]

    def unsort(self, rows: Array) -> Array:
        """The reverse, with NaN for padding."""
        rows = rows[self.order.argsort()]
        if self.padding is None:
            return rows
        return jnp.where(
            self.padding.reshape(-1, *[1] * (rows.ndim - 1)), jnp.nan, rows
        )

    def distinct_steps(self) -> tuple[Numbers, np.ndarray]:
        """The steps that differ by more than rounding, and which one each step is."""
        if is_traced(self.knots):
            return self.steps, np.arange(len(self.steps))
        knots, steps = np.abs(self.knots), np.array(self.steps, float)
        rounding = 2 * np.finfo(knots.dtype).eps * np.maximum(knots[1:], knots[:-1])
        unmatched = steps > 0
        for _ in range(_MATCHED_STEPS):
            if not unmatched.any():
                break
            first = np.where(unmatched, rounding, np.inf).argmin()
            alike = unmatched & (np.abs(steps - steps[first]) <= rounding)
            steps[alike] = steps[alike].mean()
            unmatched &= ~alike
        distinct, index = np.unique(steps, return_inverse=True)
        # Few lengths occur, so new times rarely compile anew.
        length = min(1 << (len(distinct) - 1).bit_length(), len(steps))
        return np.pad(distinct, (0, length - len(distinct))), index


def _resolved(ts: Array, t0: Numbers) -> Array:
    """Tracing has rounded these times to float32, which may have merged them."""
    rounding, span = np.finfo(ts.dtype).eps * abs(ts[-1]), ts[-1] - t0
    is_merged = (rounding > 1e-3 * span) & (
        (span > 0) | (rounding > 0.01) & (len(ts) > 1)
    )
    return eqx.error_if(ts, is_merged, explain(Result.unresolved_times, ts.dtype))


def _difference(later: Numbers, earlier: Numbers) -> Numbers:
    # Subtracting before any cast to float32 keeps large times, such as Unix's, apart.
    return (later.astype(float) - earlier.astype(float)).astype(jnp.result_type(float))
