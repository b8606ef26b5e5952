"""Cheap and costly versions of one quantity, after Kennedy and O'Hagan (2000)."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import equinox as eqx
import numpy as np
from jax import Array

from credax.gp.averaged import Averaged, drawn
from credax.gp.functionals import Functional, Term, nodes
from credax.gp.information import Data, Information, flattened
from credax.gp.kernels import SquaredExponential, changed
from credax.gp.operators import Expression, Partial, Unknown
from credax.gp.parameters import Parameter, filled, number
from credax.gp.priors import Independent, Prior
from credax.gp.process import GP
from credax.gp.rows import Sites, count_sites
from credax.gp.solving import ordered, require_size, solve
from credax.gp.survey import Survey

# So many values settle the numbers of their fidelity.
MANY = 200


def fidelities(*data: Data | Sequence[Data], kernel: Any = None) -> GP:
    """A process in which each unknown is a multiple of the one before, plus a difference.

    The multiples, the kernels and any noise that is not given are fitted. A few costly
    values leave them in doubt, and the error bars include that.

    Args:
        *data: `Data` on one unknown for each fidelity, from the cheapest to the best.
        kernel: For the cheapest unknown and each difference, or a dictionary by unknown.
            By default the likelier of `Matern()` and `SquaredExponential()`.
    """
    given = flattened(data)
    names = list(dict.fromkeys(_unknowns_in(given)))
    if len(names) < 2 or not all(each.functional.is_linear for each in given):
        raise ValueError(
            "Each fidelity needs linear Data on an unknown of its own, as in "
            "fidelities(Data(cheap.at(x=a), ya), Data(costly.at(x=b), yb))."
        )
    kernels = [kernel] if kernel is not None else [None, SquaredExponential()]  # pyright: ignore[reportCallIssue]
    fits = [Climb(Ladder(names, each), given) for each in kernels]
    best = max(fits, key=lambda x: float(x.process.log_marginal_likelihood))
    return fits[0].with_doubt(best.process)


class Climb:
    """Fits one fidelity at a time, so that many cheap values cannot drown a few costly ones."""

    def __init__(self, ladder: "Ladder", given: Sequence[Information]) -> None:
        given = ordered(given)
        model = GP(ladder)._completed(given, [each.functional for each in given])
        self.ladder, self.information = cast(Ladder, model[0]), model[1]
        require_size(*model)
        self.values = {x.name: x.guess for x in nodes(model, Parameter)}
        for level in range(len(ladder.names)):
            prior, above = self.from_level(level)
            ours = [each for each in above if self.level_of(each) == level]
            later = self.numbers_below(len(ladder.names)) - self.numbers_below(
                level + 1
            )
            prior = filled(prior, {name: self.values[name] for name in later})
            if ours:
                fits = [GP(x).condition(ours) for x in self.starts(prior, ours, level)]
                best = max(fits, key=lambda x: float(x.log_marginal_likelihood))
                self.values |= best.parameters
        prior, information = filled(model, self.values)
        self.process = changed(GP(prior).condition(information), parameters=self.values)

    def with_doubt(self, best: GP) -> GP:
        """The mean of `best`, with the spread that the numbers of this fit allow."""
        many = [self.level_of(x) for x in self.information if x.functional.size > MANY]
        prior, few = self.from_level(max(many, default=-1) + 1)
        process, values = best._outcome.posterior, best.parameters
        if few and nodes((prior, few), Parameter):
            count = count_sites([each.functional for each in self.information])
            process = Averaged(
                process, (prior, few), drawn(prior, few, self.values), count
            )
            best = GP(process)
        return changed(best, parameters=values, _held=values)

    def from_level(self, level: int) -> tuple[Prior, tuple[Information, ...]]:
        """The prior given the fidelities below, with their numbers set; and the other data."""
        settled = {name: self.values[name] for name in self.numbers_below(level)}
        below = tuple(x for x in self.information if self.level_of(x) < level)
        above = tuple(x for x in self.information if self.level_of(x) >= level)
        prior, above = filled((self.ladder, above), settled)
        if below:  # their covariance does not depend on the numbers that are still open
            given = solve(*filled((prior, below), self.values), None, 0.0).posterior
            prior = changed(given, base=prior)
        return prior, above

    def starts(
        self, prior: Prior, ours: Sequence[Information], level: int
    ) -> list[Prior]:
        """A difference that is nearly a plane has a narrow peak, which regression finds."""
        (term, *others), shape = ours[0].functional.terms, ours[0].functional.shape
        if not level or others or not isinstance(term.expression, Unknown):
            return [prior]
        low, high = self.ladder.names[level - 1 : level + 1]
        cheap = Functional((Term(Unknown(Partial(low)), term.points, term.weights),))
        columns = [GP(filled(prior, self.values)).mean(cheap), 1.0]
        columns += list(term.points.values()) * (term.weights is None)
        table = np.stack(
            [np.broadcast_to(x, shape).ravel() for x in (ours[0].values, *columns)], 1
        )
        table = table[~np.isnan(table[:, 0])]
        if len(table) < table.shape[1]:
            return [prior]
        scales = abs(table[:, 1:]).max(0) + np.finfo(float).tiny
        guess = np.linalg.lstsq(table[:, 1:] / scales, table[:, 0])[0][0] / scales[0]
        factor = Parameter(f"{high}.factor", guess)
        return [prior, eqx.tree_at(lambda x: x.base.factors[high], prior, factor)]

    def level_of(self, information: Information) -> int:
        return max(map(self.ladder.names.index, _unknowns_in([information])))

    def numbers_below(self, level: int) -> set[str]:
        kernels, factors = self.ladder.parts.kernels, self.ladder.factors
        parts = [(kernels[u], factors.get(u)) for u in self.ladder.names[:level]]
        data = [x for x in self.information if self.level_of(x) < level]
        return set(nodes((parts, data), Parameter, "name"))


class Ladder(Prior):
    """About its mean, each unknown is a multiple of the last, plus an independent part."""

    parts: Independent
    factors: dict[str, Expression]
    names: tuple[str, ...] = eqx.field(static=True)

    def __init__(self, names: Sequence[str], kernel: Any) -> None:
        self.parts = Independent([Unknown(Partial(x)) for x in names], kernel, None)
        self.names, self.factors = tuple(names), {}

    def mean(self, sites: Sites) -> Array:
        return self.parts.mean(sites)

    def covariance(self, left: Sites, right: Sites) -> Array:
        return self.parts.covariance(self._of_parts(left), self._of_parts(right))

    def variance(self, sites: Sites) -> Array:
        return self.parts.variance(self._of_parts(sites))

    def completed(self, survey: Survey) -> Prior:
        factors = dict(self.factors)
        for low, high in itertools.pairwise(() if factors else self.names):
            _, sizes = survey.levels_and_sizes
            guess = sizes.get(high, 1) / sizes.get(low, 1)
            factors[high] = Parameter(f"{high}.factor", guess)
        return changed(self, parts=self.parts.completed(survey), factors=factors)

    def check(self, term: Term) -> None:
        self.parts.check(term)
        for need in term.expression.needs:  # it is as rough as those below it
            for name in self.names[: self.names.index(need.unknown)]:
                below = Unknown(Partial(name, need.along))
                self.parts.check(Term(below, term.points, None))

    def _of_parts(self, sites: Sites) -> Sites:
        weights = dict(sites.coefficients)
        for high, low in itertools.pairwise(reversed(self.names)):
            for need in [need for need in weights if need.unknown == high]:
                below = Partial(low, need.along)
                share = number(self.factors[high]) * weights[need]
                weights[below] = weights.get(below, 0) + share
        return Sites(sites.points, weights)


def _unknowns_in(information: Sequence[Information]) -> list[str]:
    terms = [term for each in information for term in each.functional.terms]
    return [need.unknown for term in terms for need in term.expression.needs]
