"""Error bars that include the doubt about fitted numbers, which is large with few data."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.checks import Numbers
from credax.gp.functionals import Term, nodes
from credax.gp.information import Information
from credax.gp.kernels import SMOOTHEST
from credax.gp.objective import Objective
from credax.gp.parameters import Parameter, Role, filled
from credax.gp.priors import Independent, Prior
from credax.gp.queries import in_batches
from credax.gp.rows import Sites
from credax.gp.solving import solve

DRAWS, STEPS_BETWEEN = 40, 50
# Beyond so many values, a fitted kernel is sure enough.
FEW_VALUES = 30


class Averaged(Prior):
    """The mean of `best`, and the mean square error about it over draws of the numbers."""

    best: Prior
    model: tuple[Prior, Sequence[Information]]
    numbers: dict[str, Array]  # a row of draws for each
    count: int = eqx.field(static=True)  # of the sites that `best` was conditioned on

    def mean(self, sites: Sites) -> Array:
        return in_batches(self.best.mean, sites, self.count)

    def covariance(self, left: Sites, right: Sites) -> Array:
        def of_draw(process: Prior) -> Array:
            a, b = (process.mean(x) - self.best.mean(x) for x in (left, right))
            return process.covariance(left, right) + jnp.outer(a, b)

        return self._average(of_draw, (left.size, right.size))

    def variance(self, sites: Sites) -> Array:
        def of_draw(process: Prior) -> Array:
            def of_batch(x: Sites) -> Array:
                return process.variance(x) + (process.mean(x) - self.best.mean(x)) ** 2

            return in_batches(of_batch, sites, self.count)

        return self._average(of_draw, (sites.size,))

    def check(self, term: Term) -> None:
        self.best.origin.check(term)

    @property
    def origin(self) -> Prior:
        return self.best.origin

    def _average(self, of_draw: Callable[[Prior], Array], shape: tuple) -> Array:
        def add(total: Array, draw: dict[str, Array]) -> tuple[Array, Array]:
            found = of_draw(solve(*filled(self.model, draw), None, 0.0).posterior)
            # A draw that is too rough for a derivative has no say in it.
            counts = jnp.isfinite(found).all()
            return total + jnp.where(counts, found, 0), counts

        total, counts = jax.lax.scan(add, jnp.zeros(shape), self.numbers)
        return total / counts.sum()


def doubts(
    model: tuple[Prior, Sequence[Information]], fitted: dict[str, Numbers]
) -> tuple[tuple, dict[str, Array]] | None:
    """For few values: the model with only kernels and noise open, and draws of those."""
    prior, information = model
    if not (
        isinstance(prior, Independent)
        and sum(x.functional.size for x in information) <= FEW_VALUES
        and all(x.functional.is_linear for x in information)
        # `caution` sizes the prior of a differential equation.
        and not any(x.is_law and x.functional.order for x in information)
    ):
        return None
    named = (x.name for x in nodes(model, Parameter) if x.role == Role.NAMED)
    model = filled(model, {name: fitted[name] for name in named})
    if not nodes(model, Parameter):
        return None
    # The fit is one of the draws, so that some draw is as smooth as it is.
    draws = drawn(*model, fitted)
    return model, {name: x.at[0].set(fitted[name]) for name, x in draws.items()}


def drawn(
    prior: Prior, information: Sequence[Information], start: dict[str, Numbers]
) -> dict[str, Array]:
    """Draws of the open numbers by Metropolis's method, with steps of many sizes."""
    objective, random = Objective(prior, information), np.random.default_rng(0)
    is_free, is_order = objective.low < 0, objective.are(Role.SMOOTHNESS)
    point = np.array([start[name] for name in objective.names])
    # Paths stay as differentiable as the fit found them, up to twice.
    low = np.where(is_order, np.minimum(point, 2.5), objective.low)
    high = np.where(is_order, SMOOTHEST + 0.5, objective.high)
    typical, chain = np.where(objective.guess != 0, objective.guess, 1), []
    for _ in range(DRAWS * STEPS_BETWEEN):
        step = random.normal(size=len(point)) * np.exp(random.uniform(-4, 1))
        step *= random.random(len(point)) < 3 / len(point)
        moved = np.where(is_free, point + step * typical, point * np.exp(step))
        moved = np.where(is_order, point + np.rint(step), moved)
        if np.all((low <= moved) & (moved <= high)):
            rise = objective.trial(moved).cost - objective.trial(point).cost
            point = moved if rise < random.exponential() else point
        chain.append(point)
    kept = np.array(chain[STEPS_BETWEEN - 1 :: STEPS_BETWEEN])
    return dict(zip(objective.names, map(jnp.asarray, kept.T), strict=True))
