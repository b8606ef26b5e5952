"""Where to linearise nonlinear information: the posterior mode, by damped Gauss-Newton."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from credax.gp.information import Information
from credax.gp.operators import Values
from credax.gp.posterior import conditioned, prior_std, rounding, targets
from credax.gp.priors import Prior
from credax.gp.rows import Rows, Sites, flat, placed_terms

MOST_STEPS, MOST_HALVINGS, TANGENT_STEPS = 60, 12, 25


@jax.custom_jvp
def mode(prior: Prior, information: Sequence[Information]) -> tuple[Values, Array]:
    """The value of each derivative at each site, and whether the search converged."""
    functionals = [each.functional for each in information]
    values, noise = targets(information)
    is_given, jitter = ~jnp.isnan(values), rounding(len(values))
    table = Rows.of(functionals)
    is_linear = flat(
        [
            jnp.full(place.stop - place.start, functional.is_linear)
            for functional in functionals
            for _, place in placed_terms([functional])
        ]
    )

    def step(state: tuple) -> tuple:
        count, about, _, first_miss = state
        rows = Rows.of(functionals, about)
        # The first step takes in the linear information alone, for a good start.
        is_used = (count > 0) | (is_linear > 0)
        used = jax.tree.map(
            lambda x: jnp.where(is_used, x, 0), (rows.sites.coefficients, rows.offset)
        )
        linear = Rows(rows.functionals, Sites(rows.sites.points, used[0]), used[1])
        new = _update(prior, linear, values, noise)
        std = prior_std(prior, rows)

        def norm(x: Array) -> Array:
            is_seen = is_given & (std + noise != 0)
            return jnp.linalg.norm(jnp.where(is_seen, x / (std + noise), 0))

        def moved(share: Array) -> Values:
            return jax.tree.map(lambda a, b: a + share * (b - a), about, new)

        def curving(share: Array) -> Array:
            """How far the rows leave their linearisation."""
            trial = moved(share)
            return _at(Rows.of(functionals, trial), trial) - _at(rows, trial)

        miss = norm(_at(rows, about) - values)
        first_miss = jnp.where(count <= 1, miss, first_miss)
        # Near the end, a step along curved constraints must be free to leave them a little.
        allowed = jnp.maximum(miss, 1e-2 * first_miss)
        shares = 0.5 ** jnp.arange(MOST_HALVINGS)
        errors = jax.vmap(curving)(shares)
        is_fine = (count == 0) | (jax.vmap(norm)(errors) <= shares * allowed)
        share = jnp.max(jnp.where(is_fine, shares, shares[-1]))
        tolerance = 1e-2 * jitter**0.5 * std + 1e-5 * noise
        is_done = (count > 0) & jnp.all(~is_given | (abs(errors[0]) <= tolerance))
        return count + 1, moved(jnp.where(is_done, 1, share)), is_done, first_miss

    def goes_on(state: tuple) -> Array:
        is_finite = jnp.isfinite(flat(list(state[1].values()))).all()
        return (state[0] < MOST_STEPS) & ~state[2] & is_finite

    start = dict.fromkeys(table.sites.coefficients, jnp.zeros(table.sites.size))
    end = jax.lax.while_loop(goes_on, step, (0, start, False, jnp.zeros(())))
    return end[1], end[2].astype(float)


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
    push = jax.jvp(lambda *given: step(about, *given), primals, tangents)[1]
    slope = jax.linearize(lambda x: step(x, *primals), about)[1]
    change = jax.lax.custom_linear_solve(
        lambda x: jax.tree.map(jnp.subtract, x, slope(x)), push, settled, settled
    )
    return (about, is_done), (change, jnp.zeros_like(is_done))


def partial_means(process: Prior, sites: Sites) -> Values:
    """The mean of each derivative that the sites hold."""
    return {need: process.mean(sites.alone(need)) for need in sites.coefficients}


def _update(prior: Prior, rows: Rows, values: Array, noise: Array) -> Values:
    posterior, _ = conditioned(prior, rows, values, noise, rounding(len(values)))
    return partial_means(posterior, rows.sites)


def _at(rows: Rows, about: Values) -> Array:
    terms = (c * about[need] for need, c in rows.sites.coefficients.items())
    return rows.summed(sum(terms, rows.offset))
