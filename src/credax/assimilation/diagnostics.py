"""Whether a filter's error bars agree with its surprises."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammainc

from credax.infer.filtering import LOUDEST, Row

# A filter has diverged if the misfit over this many rows is this many times too large,
WINDOW, TOO_LARGE = 20, 3
# by a margin that chance does not reach, with no row counting for more than this.
MARGIN, OUTLIER = 60, 10


class Status(eqx.Enumeration):
    """Compare with `est.status == cx.Status.success`; `cx.Status[est.status]` is the text."""

    success = "The filter followed the data."
    diverged = (
        "The filter diverged: for a while the data lay far outside its error bars. Check "
        "`noise_std`, give more `process_std` or `inflation`, or use more `members`."
    )
    failed = (
        "Either the solve fails there, which cx.solve would explain, or the data have no "
        "density: give a positive `noise_std`, or `process_std`."
    )


class Consistency(NamedTuple):
    """A chi-squared test of the innovations.

    Attributes:
        ratio: Their mean square, whitened. It is near 1 if the error bars are right, and
            larger if they are too narrow.
        p_value: The chance of a ratio so far from 1, on either side.
    """

    ratio: Array
    p_value: Array

    @staticmethod
    def of(misfit: Array, count: Array) -> "Consistency":
        below = gammainc(count / 2, misfit / 2)
        ratio = jnp.where(count > 0, misfit / count, 1)
        return Consistency(
            ratio, jnp.where(count > 0, 2 * jnp.minimum(below, 1 - below), 1)
        )


def status_of(rows: Row, alarm: Array) -> Status:
    """`alarm` remembers the rows of earlier passes."""
    used = rows.used.sum(axis=1)
    excess = jnp.minimum(rows.misfit, OUTLIER * used) - TOO_LARGE * used
    sums = jnp.pad(excess, (WINDOW, 0)).cumsum()
    recent = sums[WINDOW:] - sums[:-WINDOW]
    is_lost = (recent.max() > MARGIN) | ((alarm >= LOUDEST) & (recent[-1] > 0))
    status = Status.where(is_lost, Status.diverged, Status.success)
    return Status.where(jnp.isfinite(rows.evidence).all(), status, Status.failed)
