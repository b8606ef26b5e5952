"""Where to linearise nonlinear information: the posterior mode, by damped Gauss-Newton."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gp.information import Information
from credax.gp.operators import Values
from credax.gp.posterior import conditioned, prior_std, rounding, targets
from credax.gp.priors import Prior
from credax.gp.rows import Rows, Sites, count_sites, flat, placed_terms

MOST_STEPS, MOST_HALVINGS, TANGENT_STEPS = 60, 10, 25
LEAST_SHARE = 0.1


class Start(NamedTuple):
    """The value of each derivative at each site, and 1 if those are a guess, or else 0."""

    about: Values
    is_guess: Any

    @staticmethod
    def cold(information: Sequence[Information]) -> "Start":
        functionals = [each.functional for each in information]
        needs = (
            n for term, _ in placed_terms(functionals) for n in term.expression.needs
        )
        return Start(
            dict.fromkeys(needs, np.zeros(count_sites(functionals))), np.zeros(())
        )


class _State(NamedTuple):
    count: Any
    about: Values
    change: Array  # the last full step, in units of each derivative's size
    share: Any  # of it that was taken
    is_done: Any


@jax.custom_jvp
def mode(prior: Prior, information: Sequence[Information], start: Start) -> Start:
    """The last linearisation, which counts as a guess only if the search converged."""
    functionals = [each.functional for each in information]
    values, noise = targets(information)
    is_given, jitter = ~jnp.isnan(values), rounding(len(values))
    sites = Rows.of(functionals).sites
    is_curved = flat(
        [np.full(count_sites([each]), not each.is_linear) for each in functionals]
    ).astype(bool)
    prior_sizes = {
        need: jnp.sqrt(prior.variance(sites.alone(need)).max()) + 1e-300
        for need in sites.coefficients
    }

    def step(state: _State) -> _State:
        about, rows = state.about, Rows.of(functionals, state.about)
        # With no guess, the first step takes in the linear information alone.
        is_cold = (state.count == 0) & (start.is_guess == 0)
        coefficients, offset = jax.tree.map(
            lambda x: jnp.where(is_cold & is_curved, 0, x),
            (rows.sites.coefficients, rows.offset),
        )
        used = Rows(rows.functionals, Sites(sites.points, coefficients), offset)
        new = _update(prior, used, values, noise)

        def curving(share: Array) -> Array:
            """How far the rows leave their linearisation."""
            trial = _between(about, new, share)
            errors = values_at(Rows.of(functionals, trial), trial) - values_at(
                rows, trial
            )
            return jnp.where(is_given, abs(errors), 0)

        change = is_curved[None] * jnp.stack(
            [(new[n] - x) / (prior_sizes[n] + abs(x).max()) for n, x in about.items()]
        )
        # Aitken's relaxation stills a step that swings to and fro.
        ratio = jnp.linalg.norm(state.change) / jnp.linalg.norm(change - state.change)
        share = jnp.where(ratio > 0, jnp.clip(state.share * ratio, LEAST_SHARE, 1), 1)
        # No derivative moves by more than its size, nor to where the rows are undefined.
        shares = jnp.minimum(share, 1 / abs(change).max()) / 2 ** np.arange(
            MOST_HALVINGS
        )
        errors = jax.vmap(curving)(jnp.append(shares, 1))
        share = jnp.max(jnp.where(jnp.isfinite(errors[:-1]).all(axis=1), shares, 0))
        tolerance = 1e-2 * jitter**0.5 * prior_std(prior, rows) + 1e-5 * noise
        is_done = ~is_cold & jnp.all(~is_given | (errors[-1] <= tolerance))
        share = jnp.where(is_done | is_cold, 1, share)
        about = _between(about, new, share)
        return _State(state.count + 1, about, change * ~is_cold, share, is_done)

    def goes_on(state: _State) -> Array:
        return (state.count < MOST_STEPS) & ~state.is_done & (state.share > 0)

    no_change = jnp.zeros((len(start.about), sites.size))
    first = _State(0, start.about, no_change, jnp.ones(()), False)
    end = jax.lax.while_loop(goes_on, step, first)
    return Start(end.about, end.is_done.astype(float))


@mode.defjvp
def _mode_slope(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    """The mode is a fixed point of the step, whose own slope is small there."""

    def step(about: Values, prior: Prior, information: Sequence[Information]) -> Values:
        rows = Rows.of([each.functional for each in information], about)
        return _update(prior, rows, *targets(information))

    def settled(minus_slope: Callable, push: Values) -> Values:
        def again(_: Any, x: Values) -> Values:
            return jax.tree.map(lambda a, b, c: a + b - c, x, push, minus_slope(x))

        return jax.lax.fori_loop(0, TANGENT_STEPS, again, push)

    about, is_done = mode(*primals)
    primals, tangents = primals[:2], tangents[:2]
    push = jax.jvp(lambda *given: step(about, *given), primals, tangents)[1]
    slope = jax.linearize(lambda x: step(x, *primals), about)[1]
    change = jax.lax.custom_linear_solve(
        lambda x: jax.tree.map(jnp.subtract, x, slope(x)), push, settled, settled
    )
    return Start(about, is_done), Start(change, jnp.zeros_like(is_done))


def partial_means(process: Prior, sites: Sites) -> Values:
    """The mean of each derivative that the sites hold."""
    return {need: process.mean(sites.alone(need)) for need in sites.coefficients}


def _update(prior: Prior, rows: Rows, values: Array, noise: Array) -> Values:
    posterior, _ = conditioned(prior, rows, values, noise, rounding(len(values)))
    return partial_means(posterior, rows.sites)


def _between(old: Values, new: Values, share: Array) -> Values:
    return jax.tree.map(lambda a, b: a + share * (b - a), old, new)


def values_at(rows: Rows, about: Values) -> Array:
    terms = (c * about[need] for need, c in rows.sites.coefficients.items())
    return rows.summed(sum(terms, rows.offset))
