"""The filter's likelihood as a sum of squares, linearised about a smoothed path.

Between two times, the equation is Simpson's rule on a cubic, which needs no solve and is
stable if the equation is stiff. About the path, that makes a linear chain. Its whitened
surprises are linear in what the path misses of the rule and of the data, so their Jacobian
takes one more pass of the Kalman filter, whatever the number of weights.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from credax.gauss import Chain, Conditional, Normal
from credax.gauss.checks import Numbers
from credax.gauss.roots import covariance_root
from credax.gauss.spread import Spread
from credax.infer import kalman
from credax.neural.loss import Rowwise, jacobian_of
from credax.neural.series import Model, Series
from credax.tracing.program import Program
from credax.tracing.pytree import pytree


class Step(NamedTuple):
    end: Numbers  # in time
    length: Numbers
    before: Array
    after: Array

    def middle(self, rate: Program, point: Array) -> tuple[Array, Array]:
        """The cubic halfway, and the sum of the rates at the ends."""
        times = self.end - self.length * np.array([1, 0])
        rates = jax.vmap(rate, (None, 0, 0))(point, times, jnp.stack(self[2:]))
        bulge = self.length * (rates[0] - rates[1]) / 8
        return (self.before + self.after) / 2 + bulge, rates.sum(axis=0)

    def defect(self, rate: Program, point: Array) -> Array:
        middle, ends = self.middle(rate, point)
        mean = (ends + 4 * rate(point, self.end - self.length / 2, middle)) / 6
        return self.after - self.before - self.length * mean

    def half_defects(self, rate: Program, point: Array, middle: Array) -> Array:
        ends, half = self.end - self.length * np.array([0.5, 0]), self.length / 2
        states = jnp.stack([self.before, middle, self.after])
        return jax.vmap(lambda end, *x: Step(end, half, *x).defect(rate, point))(
            ends, states[:2], states[1:]
        )


@pytree
class Linearised:
    """Departures from the path: each is `matrices` times the last, plus `pushes`, plus noise.

    Attributes:
        pushes: Like `misfits`, a function of the weights.
        errors: Of the rule in each step.
    """

    series: Series
    model: Model
    pushes: Rowwise
    misfits: Rowwise
    matrices: Array
    sensors: Array
    middles: Array
    errors: Array

    def with_starts(self, covs: Array) -> Array:
        starts = self.model.start_covs[self.series.subject]
        return jnp.where(self.series.is_first[:, None, None], starts, covs)

    @property
    def noise(self) -> Spread:
        return Spread(self.series.std, self.model.noise_cov)


@jax.jit
def linearise(model: Model, series: Series, path: Array, point: Array) -> Linearised:
    def slopes(step: Step, is_first: Array, start: Array) -> tuple:
        step = step._replace(before=jnp.where(is_first, start, step.before))
        by = jax.jacfwd(lambda x: Step(*step[:2], *x).defect(model.rate, point))(
            step[2:]
        )
        inverse = -jnp.linalg.inv(by[1])
        # On the cubic itself, the halves of a linear equation add up to the whole exactly.
        middle = step.middle(model.rate, point)[0]
        first, second = step.half_defects(model.rate, point, middle)
        middle += inverse @ (first - second) / 2
        halves = step.half_defects(model.rate, point, middle).sum(axis=0)
        error = inverse @ (halves - step.defect(model.rate, point))
        return (step, inverse), jnp.where(is_first, 0, inverse @ by[0]), middle, error

    steps = Step(series.ts, series.lengths, jnp.roll(path, 1, axis=0), path)
    starts = model.starts[series.subject]
    rows, matrices, middles, errors = jax.vmap(slopes)(steps, series.is_first, starts)
    pushes = Rowwise(Partial(_push, model.rate), rows)
    misfits = Rowwise(Partial(_misfit, model.observe), (series.ts, path, series.values))
    sensors = jax.vmap(jax.jacfwd(model.observe, 2), (None, 0, 0))(
        point, series.ts, path
    )
    return Linearised(
        series, model, pushes, misfits, matrices, sensors, middles, errors
    )


@pytree
class Innovations:
    """The whitened surprises, with the gains held fixed."""

    chain: Linearised
    gain: kalman.Gain

    def __call__(self, point: Array) -> Array:
        return self.filtered(self.chain.pushes(point), self.chain.misfits(point))[1]

    def jacobian(self, point: Array) -> Array:
        slopes = self.chain.pushes.jacobian(point), self.chain.misfits.jacobian(point)
        return jax.vmap(self.filtered, 1, (0, 1))(*slopes)[1]

    def filtered(self, pushes: Array, misfits: Array) -> tuple[Array, Array]:
        chain, count = self.chain, len(self.chain.matrices)
        pushes, misfits = pushes.reshape(count, -1), misfits.reshape(count, -1)
        steps = chain.matrices, pushes, jnp.arange(count), chain.sensors
        missing = jnp.isnan(chain.series.values)
        log_likelihood, white = kalman.log_likelihood(
            self.gain, *steps, 0 * pushes[0], misfits, missing
        )
        return log_likelihood, white.ravel()


@jax.jit
def innovations(
    chain: Linearised, covs: Array, point: Array
) -> tuple[Array, Innovations]:
    """The log-likelihood at `point` comes first."""
    steps = chain.matrices, chain.with_starts(covs), jnp.arange(len(chain.matrices))
    missing, nothing = jnp.isnan(chain.series.values), Spread(jnp.zeros(()))
    gain, _ = kalman.gains(*steps, chain.sensors, nothing, chain.noise, missing)
    found = Innovations(chain, gain)
    return found.filtered(chain.pushes(point), chain.misfits(point))[0], found


@jax.jit
def departures(chain: Linearised, covs: Array, point: Array) -> Array:
    """The smoother's mean."""
    (count, sensors), values = chain.series.values.shape, chain.series.values
    roots = jax.vmap(covariance_root)(chain.with_starts(covs))
    steps = Conditional(chain.matrices, chain.pushes(point).reshape(count, -1), roots)
    shared = chain.noise.shared_root(sensors)
    noise = jax.vmap(lambda std: jnp.hstack([jnp.diag(std), shared]))(chain.series.std)
    misfits = jnp.where(
        jnp.isnan(values), jnp.nan, chain.misfits(point).reshape(count, -1)
    )
    prior = Chain(
        Normal(steps.offset[0], roots[0]), jax.tree.map(lambda x: x[1:], steps)
    )
    posterior, _ = prior.condition(
        Conditional(chain.sensors, 0 * noise[..., 0], noise), misfits
    )
    return posterior.marginals().mean[::-1]


@jax.jit
def wandering(chain: Linearised, point: Array) -> Array:
    """The covariance that each step gathers if white noise is added to the weights."""
    lengths = chain.series.lengths[:, None, None]
    slopes = jacobian_of(chain.pushes, point).reshape(len(lengths), -1, len(point))
    return (
        slopes @ slopes.mT * (lengths.sum() ** 2 / jnp.where(lengths > 0, lengths, 1))
    )


def _push(rate: Program, point: Array, row: tuple[Step, Array]) -> Array:
    step, inverse = row
    return inverse @ step.defect(rate, point)


def _misfit(observe: Program, point: Array, row: tuple[Array, Array, Array]) -> Array:
    t, x, values = row
    return jnp.where(jnp.isnan(values), 0, values - observe(point, t, x))
