"""Functionals as linear algebra: one table of sites, and sums over it that make rows."""

import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from credax.gauss.checks import Numbers
from credax.gp.functionals import Functional, Term
from credax.gp.operators import Expression, Partial, Points, Values, same_rank
from credax.tracing.pytree import pytree


@pytree
class Sites:
    """At each of some points, a linear combination of derivatives of the unknowns.

    Attributes:
        points: A vector for each coordinate.
        coefficients: A vector for each derivative.
    """

    points: dict[str, Array]
    coefficients: dict[Partial, Array]

    @property
    def size(self) -> int:
        return len(jax.tree.leaves(self)[0])

    def alone(self, need: Partial) -> "Sites":
        """One derivative at the same points."""
        return Sites(self.points, {need: jnp.ones(self.size)})


@pytree
class Rows:
    """The functionals' entries are `summed(sites + offset)`.

    All terms share one table, so that a kernel compiles once however many there are.
    """

    functionals: tuple[Functional, ...]
    sites: Sites
    offset: Array

    @staticmethod
    def of(functionals: Sequence[Functional], about: Values | None = None) -> "Rows":
        """Nonlinear terms are linearised `about` values at the sites, or else zero."""
        points, coefficients, offsets = [], [], []
        for term, place in placed_terms(functionals):
            shape, needs = term.site_shape, term.expression.needs
            values = dict.fromkeys(needs, jnp.zeros(shape))
            if about and not term.expression.is_linear:
                values = {need: about[need][place].reshape(shape) for need in needs}
            here = {name: jnp.broadcast_to(x, shape) for name, x in term.points.items()}
            slopes, offset = linearise(term.expression, here, values)
            points.append(here)
            coefficients.append(slopes)
            offsets.append(jnp.broadcast_to(offset, shape))

        def joined(parts: list[dict]) -> dict:
            """Zero where a term lacks the entry."""
            keys = sorted({key for part in parts for key in part})
            pairs = list(zip(parts, offsets, strict=True))
            return {
                key: flat(
                    [jnp.broadcast_to(x.get(key, 0.0), o.shape) for x, o in pairs]
                )
                for key in keys
            }

        sites = Sites(joined(points), joined(coefficients))
        return Rows(tuple(functionals), sites, flat(offsets))

    @property
    def is_pointwise(self) -> bool:
        """Whether each site is a row."""
        return all(
            len(each.terms) == 1 and each.terms[0].weights is None
            for each in self.functionals
        )

    def summed(self, values: Array, absolute: bool = False) -> Array:
        """From a vector or matrix with a row for each site, to one for each row."""
        if self.is_pointwise:
            return values
        columns = values.reshape(len(values), -1)
        places, totals = placed_terms(self.functionals), []
        for functional in self.functionals:
            total = jnp.zeros((*functional.shape, columns.shape[1]))
            for _, (term, place) in zip(functional.terms, places, strict=False):
                part = columns[place].reshape(*term.site_shape, columns.shape[1])
                if term.weights is not None:
                    weights = abs(term.weights) if absolute else term.weights
                    part = jnp.einsum("...q,...qk->...k", weights, part)
                total = jnp.add(*same_rank(total, part))
            totals.append(total.reshape(functional.size, *values.shape[1:]))
        return jnp.concatenate(totals)

    def spread(self, values: Array) -> Array:
        """The transpose of `summed`, for a vector."""
        return jax.linear_transpose(self.summed, self.offset)(values)[0]

    def on_both_sides(self, matrix: Array) -> Array:
        return self.summed(self.summed(matrix).T)


def linearise(
    expression: Expression, points: Points, about: Values
) -> tuple[dict[Partial, Array], Array]:
    """Coefficients c and an offset, so that it is near offset + Σ c[need] value[need]."""
    about = {need: jnp.asarray(about[need]) for need in expression.needs}
    if expression.is_linear:  # so that no rounding comes from `about`
        about = jax.tree.map(jnp.zeros_like, about)
    value, change = jax.linearize(
        lambda values: jnp.asarray(expression.evaluate(points, values), float), about
    )
    coefficients = {
        need: change({n: jnp.full_like(x, n == need) for n, x in about.items()})
        for need in about
    }
    return coefficients, value - sum(coefficients[n] * about[n] for n in about)


def placed_terms(functionals: Sequence[Functional]) -> Iterator[tuple[Term, slice]]:
    """Each term, and its place in the table."""
    start = 0
    for functional in functionals:
        for term in functional.terms:
            place = slice(start, start + math.prod(term.site_shape))
            start = place.stop
            yield term, place


def count_sites(functionals: Sequence[Functional]) -> int:
    return max((place.stop for _, place in placed_terms(functionals)), default=0)


def flat(arrays: Sequence[Numbers]) -> Array:
    return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(x) for x in arrays)])
