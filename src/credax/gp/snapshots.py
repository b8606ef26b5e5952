"""The coefficients of an evolution equation, from two snapshots of its solution.

By the midpoint rule, the snapshots are u ∓ (dt / 2) rate(u) for one field u between them.
So they are data on one process in space, and the equations need no collocation points.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from credax.fitting import Fit
from credax.gauss.checks import as_real, is_traced
from credax.gp.functionals import Functional, nodes
from credax.gp.information import Data, flattened
from credax.gp.kernels import SMOOTHEST, Matern, changed
from credax.gp.operators import ZERO, Expression, Partial
from credax.gp.parameters import Parameter, number
from credax.gp.posterior import prior_std
from credax.gp.priors import Independent, Prior
from credax.gp.process import GP
from credax.gp.rates import as_equations, has_rate, moved, rates_of, unknowns_in
from credax.gp.regression import Regression
from credax.gp.rows import Rows
from credax.gp.sides import TIME
from credax.gp.solving import require_size

NU = SMOOTHEST + 0.5
# Where the rates change by a share z in the gap, the rule errs by about z² / 12 of the change.
# The short waves, which say most about the coefficients, have more than the average z.
RULE_ERROR, FASTEST = 1 / 4, 1.8


def identify(equations: Any, before: Any, after: Any, dt: float) -> Fit:
    """Estimate the `Parameter`s of evolution equations from two snapshots.

    The standard errors allow for noise, for the gaps between the points, and for the error
    of the midpoint rule. No boundary condition is needed.

    Args:
        equations: An expression that is zero, such as `u.d(t) - nu * u.d(x, 2)`, or a list.
            Each has one time derivative. An unknown that has none, such as a pressure,
            need not be measured.
        before: `Data` in space alone, or a list of them.
        after: The same, `dt` later. The points may differ.
        dt: The time between the two. The solution should change little in it.

    Returns:
        The estimates as `.args`, and their `.std` and `.cov`. Print it for a table.
    """
    equations = as_equations(equations)
    rates, before, after = rates_of(equations), flattened(before), flattened(after)
    if is_traced((equations, before, after, dt)):
        raise TypeError(
            "gp.identify uses SciPy, so it cannot run under jit, vmap or grad."
        )
    if (gap := as_real(dt, "dt")).ndim or not 0 < gap < np.inf:
        raise ValueError(f"`dt` must be one positive number, not {dt!r}.")
    _check(equations, rates, before, after)
    # One more parameter, which is never moved, gives the readings' slope in time.
    half = Parameter(" half", float(gap) / 2)
    data = [
        changed(x, functional=moved(x.functional, rates, sign * half))
        for sign, snapshot in [(-1, before), (1, after)]
        for x in snapshot
    ]
    require_size(Prior(), data)
    prior = _prior(before, after, [x.functional for x in data])
    found = Regression(prior, data, list(map(_kind, [*before, *after])), held=half)
    pace = _pace(found, [x.functional.size for x in after])
    if not pace < FASTEST:
        raise ValueError(
            "The solution changes too much between the snapshots for the midpoint rule. "
            "Use closer ones, or condition a GP in time and space on a gp.Equation."
        )
    return found.fit(RULE_ERROR * pace**2)


def _check(
    equations: Sequence[Expression],
    rates: Mapping[Partial, Expression],
    before: Sequence[Any],
    after: Sequence[Any],
) -> None:
    if not nodes(equations, Parameter):
        raise ValueError(
            "`equations` hold no gp.Parameter, so there is nothing to find."
        )
    for name, snapshot in [("before", before), ("after", after)]:
        if not snapshot or not all(isinstance(x, Data) for x in snapshot):
            raise TypeError(f"`{name}` must be gp.Data, or a list of them.")
        if nodes(snapshot, Parameter):
            raise TypeError(
                f"`{name}` must hold no Parameter. Its noise is fitted anyway."
            )
        if any(np.isfinite(x.values).sum() < 4 for x in snapshot):
            raise ValueError(f"Each gp.Data of `{name}` needs at least 4 readings.")
        for term in (term for x in snapshot for term in x.functional.terms):
            if TIME in term.points:
                raise ValueError(
                    f"Leave {TIME} out of the points of `{name}`: give `dt`."
                )
            if still := [n for n in term.expression.needs if not has_rate(n, rates)]:
                raise ValueError(
                    f"`{name}` measures {still[0]}, but `equations` give the time "
                    f"derivatives of only {', '.join(map(str, rates))}."
                )
        measured = {u.name for u in unknowns_in(snapshot)}
        if lacking := {field.unknown for field in rates} - measured:
            raise ValueError(
                f"`{name}` must measure {min(lacking)} too, as it evolves."
            )


def _kind(data: Any) -> str:
    return str([term.expression for term in data.functional.terms])


def _prior(
    before: Sequence[Any], after: Sequence[Any], functionals: Sequence[Functional]
) -> Prior:
    """Fitted to one snapshot. A hidden unknown is rougher, and could make all the change."""
    # A field that starts from rest shows its size only later.
    later = {_kind(x): x for x in after}
    shown = [
        max(x, y, key=lambda z: np.nanstd(z.values) * (2 if z is x else 1))
        for x, y in ((x, later.get(_kind(x), x)) for x in before)
    ]
    first = GP(unknowns_in(before), Matern(NU)).condition(shown)
    prior = first.prior._open
    assert isinstance(prior, Independent)
    kernels, means = dict(prior.kernels), dict(prior.means)
    like: Any = next(iter(kernels.values()))
    lengths = {name: number(x) / 2 for name, x in like.length.items()}
    for u in (u for u in unknowns_in(functionals) if u.name not in prior.kernels):
        misses = (
            np.nanmean((x.values - first.mean(x.functional)) ** 2)
            for x in [*before, *after]
        )
        reach = _reach(Independent(u, Matern(NU, lengths, 1.0), 0.0), functionals)
        kernels[u.name] = Matern(NU, lengths, max(misses) ** 0.5 / (float(reach) or 1))
        means[u.name] = ZERO
    prior = changed(prior, kernels=kernels, means=means)
    for term in (term for each in functionals for term in each.terms):
        prior.check(term)
    return prior


@jax.jit
def _reach(prior: Prior, functionals: Sequence[Functional]) -> Array:
    return prior_std(prior, Rows.of(functionals)).max()


def _pace(found: Regression, sizes: Sequence[int]) -> float:
    """The share by which the rates change in the gap, given the sizes of the later data.

    The rates obey the linearised equations. Whitening a later row takes away what those
    predict from the earlier rows, which leaves the difference of the rates, or their sum.
    """
    count = len(found.response) - sum(sizes)
    signs = np.where(np.arange(len(found.response)) < count, -1, 1)
    both = np.column_stack([signs * found.response, found.response])
    squares = (found.whitener[count:] @ both) ** 2
    differences, sums = np.add.reduceat(squares, np.cumsum([0, *sizes[:-1]])).T
    if not (moves := sums > 0).any():
        return 0.0
    # As an oscillation turns, one field's share is too large and the other's too small.
    typical = np.prod(differences[moves] / sums[moves]) ** (1 / moves.sum())
    return 2 * max(typical, differences.sum() / sums.sum()) ** 0.5
