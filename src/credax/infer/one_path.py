"""The likelihood of one solved path, with the solver's error integrated out.

That error is the twins' gap times one standard normal number, which the data can
estimate, plus an independent rest for what the gap's shape misses.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from credax.gauss.spread import Spread
from credax.infer.angles import nearest
from credax.infer.family import Family
from credax.infer.guard import beside_gaps, guarded
from credax.infer.structure import Flat
from credax.infer.system import System
from credax.ode.path import Path


class Predicted(NamedTuple):
    """A path as the sensors see it: (time, sensor)."""

    mean: Array
    shape: Array
    variance: Array

    @staticmethod
    def of(observe: Flat, ts: Array, path: Path) -> "Predicted":
        def at(t: Array, x: Array, shape: Array, std: Array) -> Predicted:
            mean, change = jax.linearize(lambda x: observe(t, x), x)
            # Two sign patterns stand in for the Jacobian, which may be large.
            signs = (-1.0) ** np.arange(len(x), dtype=x.dtype)
            variance = (change(std) ** 2 + change(signs * std) ** 2) / 2
            return Predicted(mean, change(shape), variance)

        return jax.vmap(at)(ts, path.mean, path.shape, path.std)

    def rest(self, weight: Array) -> Array:
        """The rest's variance. Neighbours, in the data's `weight`, bridge the gap's zeros."""
        padded = jnp.pad(self.variance * weight, ((1, 1), (0, 0)))
        return self.variance + (padded[2:] + padded[:-2]) / (2 * weight)

    def widened(self, noise: Spread, missing: Array) -> Spread:
        std = noise.by_time(missing)
        weight = 1 / jnp.where(std > 0, std, 1) ** 2
        counted = self._replace(variance=jnp.where(missing, 0, self.variance))
        return noise.widened(counted.rest(weight))


@jax.jit
def log_likelihood(system: System, values: Array, noise: Spread | Family) -> Array:
    """Of `values` in the order of time."""
    path, ts = system.path(), system.times.knots[1:].astype(values.dtype)
    if system.observed_periods is not None:
        predicted = jax.vmap(system.observe)(ts, stop_gradient(path.mean))
        values = nearest(values, predicted, system.observed_periods)
    return guarded(_given, path, system.observe, ts, values, noise)


def _given(
    path: Path, observe: Flat, ts: Array, values: Array, noise: Spread | Family
) -> Array:
    missing = jnp.isnan(values)
    is_empty = missing.all(axis=1)
    if isinstance(noise, Family):
        value = _laplace(noise, Predicted.of(observe, ts, path), values)
    else:
        path = path._replace(mean=jax.vmap(beside_gaps)(path.mean, values))
        predicted = Predicted.of(observe, ts, path)
        value = _gaussian(noise, predicted, values, missing)
    return jnp.where((path.known | is_empty).all(), value, -jnp.inf)


def _gaussian(
    noise: Spread, predicted: Predicted, values: Array, missing: Array
) -> Array:
    columns = jnp.stack([values - predicted.mean, predicted.shape], axis=-1)
    white, normaliser = predicted.widened(noise, missing).whiten(columns, missing)
    residual, shape = white[..., 0], white[..., 1]
    precision = 1 + jnp.sum(shape**2)
    multiple = jnp.sum(shape * residual) / precision
    misfit = jnp.sum((residual - multiple * shape) ** 2) + multiple**2
    return -(misfit + jnp.log(precision)) / 2 - normaliser


def _laplace(family: Family, predicted: Predicted, values: Array) -> Array:
    """One Newton step towards the likeliest error. It is exact for Gaussian noise."""

    def each(mean: Array) -> Array:
        return family.log_probs(mean, values)

    def total(mean: Array) -> Array:
        return each(mean).sum()

    mean, shape = predicted.mean, predicted.shape
    # A rate that has died out may be negative by the solver's error.
    is_slight = (mean < 0) & (mean**2 < 100 * predicted.variance)
    mean = jnp.where(family.has_no_count(values) & is_slight, 0, mean)
    inputs = (mean,), (jnp.ones_like(mean),)
    score, bend = jax.jvp(jax.grad(total), *inputs)
    is_counted = jnp.isfinite(stop_gradient(score + bend + shape + predicted.variance))
    score, weight, shape, variance = (
        jnp.where(is_counted, x, 0)
        for x in (score, abs(bend), shape, predicted.variance)
    )
    # A count of zero has a slope, but no curvature.
    heed = weight + 1e-3 * score**2
    rest = Predicted(mean, shape, variance).rest(jnp.where(heed > 1e-30, heed, 1))
    widening = 1 + weight * rest
    precision = 1 + jnp.sum(shape**2 * weight / widening)
    multiple = jnp.sum(shape * score / widening) / precision
    pull = (score - weight * shape * multiple) / widening
    penalty = (multiple**2 + jnp.sum(rest * pull**2)) / 2
    # Far from the data the step may overshoot, so it is judged by the density itself.
    step = multiple * shape + rest * pull
    before, after = stop_gradient(jax.vmap(each)(jnp.stack([mean, mean + step])))
    is_valid = jnp.isfinite(after)
    gains = jnp.where(is_valid, after - before, 0).sum() > penalty
    best = total(mean + jnp.where(gains & is_valid, step, 0)) - gains * penalty
    return best - (jnp.log(precision) + jnp.log(widening).sum()) / 2
