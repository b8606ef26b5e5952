"""What a PDE's step tells the step controller.

Tolerances apply to each component's size, not to each node's own value.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.ode.method import Report
from credax.ode.stepper import Outcome, Step
from credax.ode.stiffness import UNSTABLE_SHARE
from credax.pde.scheme import Moved, Scheme

# A step's error is about this share of its correction.
ERROR_SHARE = 0.1
# The share of the gap to the rival grid that its correction may be.
RESOLVED = 0.3
# A gap this many times the solution's peak would soon blow up, and is not followed.
FARTHEST = 3.0
# In radians, for a wave that passes nonlinear terms which may be idle at the step's ends.
LARGEST_TURN = 1.0
# Steps times modes that take about as long as compiling the implicit filter.
WORK = 3e7


class Moves(NamedTuple):
    coarse: Moved
    halfway: Moved
    fine: Moved
    gap: Moved | None


class Findings(NamedTuple):
    outcome: Outcome
    peak: Array
    lost: Array  # for each component, the size of a gap that is given up, or else zero


def judge(
    scheme: Scheme, moves: Moves, before: Array, peak: Array, step: Step
) -> Findings:
    """`before` is the fine twin's value where the step began."""
    (*twins, gap), value = moves, moves.fine.track.value
    eps = jnp.finfo(peak.dtype).eps
    y, change = scheme.sizes(value), scheme.sizes(value - before)
    corrections = jnp.stack([scheme.sizes(twin.correction) for twin in twins if twin])
    peak, lost = jnp.maximum(peak, y), jnp.zeros_like(peak)
    negligible = 1e-3 * step.tolerance + 300 * eps * peak
    # A faint instability must be followed, though its errors are within tolerance.
    excess = corrections[0] / (change + negligible)
    excess = jnp.maximum(
        excess,
        (scheme.turn(moves.fine.track, step.size) / LARGEST_TURN) ** scheme.order,
    )
    if gap is not None:
        apart, farthest = scheme.sizes(gap.track.value), FARTHEST * peak.max()
        is_followed = (apart <= farthest).all()
        lost = jnp.where(
            is_followed, 0, jnp.where(jnp.isfinite(apart), apart, farthest)
        )
        # The solution alone may allow steps far too long for the defect.
        in_time = ERROR_SHARE * scheme.sizes(moves.coarse.track.value - value)
        allowed = (
            RESOLVED * apart + in_time + negligible + scheme.gap_slack * step.tolerance
        )
        error = jnp.where(is_followed, scheme.sizes(gap.correction) / allowed, 0)
        excess = jnp.maximum(excess, error)
    is_solved = moves.coarse.is_solved & moves.halfway.is_solved & moves.fine.is_solved
    remainder = excess * step.tolerance / 3
    if step.on_fixed_grid:  # where it can only tell of divergence
        further = moves.coarse.remainder
        remainder = 0 * y if further is None else scheme.sizes(further)
    remainder = jnp.where(is_solved, remainder, jnp.inf)

    def rows(sizes: Array) -> Array:
        return jnp.broadcast_to(sizes, corrections.shape)

    report = Report(
        correction=ERROR_SHARE * corrections,
        remainder=jnp.where(np.arange(3)[:, None] == 0, rows(remainder), 0),
        damping=jnp.ones_like(corrections),
        # What has decayed is held to its peak, and what is only noise to the others'.
        drive=rows(peak + eps ** (1 / 3) * peak.max()),
        stiffness=jnp.zeros(3, peak.dtype),
    )
    ys = jnp.where(jnp.isfinite(corrections), rows(y), jnp.nan)
    return Findings(Outcome(ys, rows(jnp.minimum(change, y)), report), peak, lost)


def is_held_back(scheme: Scheme, moved: Moved, steps_left: Array) -> Array:
    """Whether an explicit step is at its limit of stability, with too many more to go."""
    assert moved.remainder is not None
    is_at_limit = scheme.sizes(moved.remainder) > UNSTABLE_SHARE * scheme.sizes(
        moved.correction
    )
    return is_at_limit.any() & (
        steps_left > max(WORK / max(len(moved.seen), 1000), 1000)
    )
