"""The extended Kalman filter: each step is linearised about the filtered mean."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from credax.gauss import Conditional, Normal
from credax.gauss.roots import safe_sqrt, triangularise
from credax.gauss.spread import Spread
from credax.infer import kalman
from credax.infer.family import Family
from credax.infer.stepping import Steps
from credax.infer.system import System
from credax.infer.tilting import tilted


class Filtered(NamedTuple):
    """One row for each data time."""

    beliefs: Normal
    # For a state that is mean + root @ w, the w of the time before, given this one's.
    backward: Conditional | None
    evidences: Array  # the log-density of each row, given those before


@jax.jit(static_argnames="for_smoothing")
def run(
    system: System,
    steps: Steps,
    values: Array,
    noise: Spread | Family,
    for_smoothing: bool = False,
) -> Filtered:
    """Over `values` in the order of time."""
    ts, missing = system.times.knots[1:].astype(values.dtype), jnp.isnan(values)
    size = system.size

    def update(k: Array, belief: Normal) -> tuple[Normal, Array, Array]:
        def observe(x: Array) -> Array:
            # Where nothing was measured, `observe` need not have a derivative.
            x = jnp.where(missing[k].all(), lax.stop_gradient(x), x)
            return system.observe(ts[k], x[:size])

        predicted = observe(belief.mean)
        sensors = jnp.where(missing[k][:, None], 0, jax.jacfwd(observe)(belief.mean))
        if isinstance(noise, Family):
            inputs = predicted, sensors, noise, k, values[k]
            return *_tilt(belief, *inputs), predicted
        shared, std = noise.shared_root(values.shape[1]), noise.by_time(missing)[k]
        root, gain = kalman.update(belief.root, sensors, shared, std, missing[k])
        surprise = jnp.where(missing[k], 0, values[k] - predicted)
        mean, white = gain.apply(belief.mean, surprise)
        return Normal(mean, root), -jnp.sum(white**2) / 2 - gain.normaliser, predicted

    def step(belief: Normal, k: Array) -> tuple[Normal, tuple[Filtered, Array]]:
        mean, matrix, added, error, known = steps(k, belief.mean)
        root, backward = jnp.hstack([matrix @ belief.root, added, error]), None
        if for_smoothing:
            # Carrying w along spares inverting dynamics that may forget their past.
            mean = jnp.pad(mean, (0, size))
            root = jnp.vstack([root, jnp.eye(size, root.shape[1], dtype=root.dtype)])
        (mean, root), evidence, predicted = update(k, Normal(mean, root))
        if for_smoothing:
            root = triangularise(root, size)
            backward = Conditional(root[size:, :size], mean[size:], root[size:, size:])
        belief = Normal(mean[:size], root[:size, :size])
        evidence = jnp.where(known, evidence, -jnp.inf)
        return belief, (Filtered(belief, backward, evidence), predicted)

    start = (system.start or Spread(jnp.zeros((), values.dtype))).root(size)
    rows, predicted = lax.scan(step, Normal(system.mean, start), jnp.arange(len(ts)))[1]
    if isinstance(noise, Family):
        checked = _checked_by_row(rows.evidences, noise, predicted, values)
        return rows._replace(evidences=checked)
    return rows


@jax.jit
def log_likelihood(
    system: System, steps: Steps, values: Array, noise: Spread | Family
) -> Array:
    return run(system, steps, values, noise).evidences.sum()


def _tilt(
    belief: Normal,
    predicted: Array,
    sensors: Array,
    family: Family,
    row: Array,
    values: Array,
) -> tuple[Normal, Array]:
    """One sensor after another, each by Potter's update of the root."""
    index = jnp.arange(len(values))

    def absorb(new: Normal, j: Array) -> tuple[Normal, Array]:
        own = jnp.where(index == j, values, jnp.nan)

        def log_prob(x: Array) -> Array:
            return family.row_log_probs(row, jnp.broadcast_to(x, own.shape), own)[j]

        seen = sensors[j] @ new.root
        std = safe_sqrt(jnp.sum(seen**2))
        unit = seen / jnp.where(std > 0, std, 1)
        mean = predicted[j] + sensors[j] @ (new.mean - belief.mean)
        after = tilted(log_prob, jnp.where(jnp.isnan(values[j]), 0.5, mean), std)
        moved = new.root @ unit
        root = new.root + (after.std - 1) * jnp.outer(moved, unit)
        evidence = jnp.where(jnp.isnan(values[j]), 0, after.log_evidence)
        return Normal(new.mean + after.mean * moved, root), evidence

    first = Normal(belief.mean, triangularise(belief.root))
    last, evidences = lax.scan(absorb, first, index)
    return last, evidences.sum()


def _checked_by_row(
    value: Array, family: Family, predicted: Array, values: Array
) -> Array:
    """The filter would silently misread a `noise` that mixes times or sensors."""
    family, predicted, values = lax.stop_gradient((family, predicted, values))
    whole = family.log_probs(predicted, values)

    def alone(row: Array, predicted: Array, values: Array) -> Array:
        spread = jnp.broadcast_to(predicted[:, None], 2 * predicted.shape)
        each = jax.vmap(family.row_log_probs, (None, 0, None))(row, spread, values)
        return jnp.diagonal(each)

    apart = abs(jax.vmap(alone)(jnp.arange(len(values)), predicted, values) - whole)
    return eqx.error_if(
        value,
        (apart > 1e-2 * (1 + abs(whole))).any(),
        "With an uncertain start, process noise or unknown inputs, `noise` must treat "
        "each prediction by itself. Combine states in `observe`, or use "
        "cx.latent_trajectory.",
    )
