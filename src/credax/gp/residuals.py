"""How well a fitted process obeys its equations between their points.

The likelihood sees only the points, so a kernel that is too smooth for a source, or an
equation with no solution, shows nowhere else.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy.spatial
from jax import Array

from credax.gauss.checks import Numbers
from credax.gp import queries
from credax.gp.functionals import Functional, Term, nodes
from credax.gp.information import Information, is_zero
from credax.gp.kernels import changed
from credax.gp.kronecker import is_separable
from credax.gp.nonlinear import Start, partial_means
from credax.gp.operators import Constant, Partial, Unknown
from credax.gp.parameters import filled
from credax.gp.posterior import prior_std
from credax.gp.priors import Prior
from credax.gp.rows import Rows, count_sites
from credax.gp.solving import linearisation, solve

# Fewer points need not stand for a region, and their neighbours say little.
FEWEST_POINTS, MANY_POINTS = 10, 100
# A residual beyond so many stds was not foreseen.
SURPRISE = 3.0
# With a typical residual of this share of its terms, an equation does not hold.
UNMET = 0.1
# With this share of its prior std left, a solution has not been found.
FREE = 0.3
ONLY_AT_POINTS = (
    "The equations could be met only at their points, and not between them. Check that "
    "they have a solution: fluxes must balance the source, for one. If the solution "
    "varies quickly, give more `points`; if it grows 100,000-fold, use cx.solve."
)


def loosened(
    model: tuple[Prior, Sequence[Information]],
    fitted: dict[str, Numbers],
    at: Start | None,
) -> tuple[Information, ...]:
    """The information, with noise in its equations wherever their error bars miss."""
    prior, closed = filled(model, fitted)
    information = list(model[1])
    # A lower order may be a condition on a curve, which does not hold beside it.
    highest = max([1, *(each.functional.order for each in closed if each.is_law)])
    for index, law in enumerate(closed):
        if law.functional.order < highest or not _stands_for_a_region(law):
            continue
        if is_separable(prior, law):  # which needs one noise level
            continue
        solved = solve(prior, closed, linearisation(prior, closed, at), 0.0)
        if solved.is_sound and (noise := _missed(solved.posterior, law, closed)).any():
            information[index] = changed(information[index], noise_std=Constant(noise))
    return tuple(information)


def _missed(
    posterior: Prior, law: Information, information: Sequence[Information]
) -> np.ndarray:
    """The largest unforeseen residual beside each point. Raises if the law is not met."""
    (term,), count = (
        law.functional.terms,
        count_sites([x.functional for x in information]),
    )
    probes = (term.expression - law.values).at(_between_neighbours(term))
    residual, std, terms, prior = map(np.array, _probed(posterior, probes, count))
    # Rounding aside, and a source that is undefined at a probe.
    residual = np.where(residual > 1e-5 * prior, residual, 0)
    missed = np.where(residual > SURPRISE * std, residual, 0)
    typical, size = np.median(residual), np.nanmean(terms)
    is_unmet = max(typical, missed.mean()) > UNMET * size
    is_unknown = typical > 0 and np.median(std) > size
    if all(is_zero(each.noise_std) for each in information) and (
        (is_unmet and law.functional.size >= MANY_POINTS)
        or (is_unknown and _is_free(posterior, term, count))
    ):
        raise ValueError(ONLY_AT_POINTS)
    return missed.reshape(*law.functional.shape, -1).max(axis=-1)


def _stands_for_a_region(law: Information) -> bool:
    """Whether it is an equation that could be asked at other points."""
    term, *others = law.functional.terms
    numbers = [law.values, *nodes(term.expression, Constant, "value")]
    return (
        law.is_law
        and law.is_exact
        and law.functional.size >= FEWEST_POINTS
        and not others
        and term.weights is None
        and not any(map(np.ndim, numbers))
    )


def _is_free(posterior: Prior, term: Term, count: int) -> bool:
    names = sorted({need.unknown for need in term.expression.needs})
    values = [Unknown(Partial(name)).at(term.points) for name in names]
    after, before = (
        queries.variance(x, values, count) for x in (posterior, posterior.origin)
    )
    return bool((after > FREE**2 * before).any())


def _between_neighbours(term: Term) -> dict[str, np.ndarray]:
    """For each point in turn, the midpoints towards its nearest others."""
    columns = [
        np.broadcast_to(x, term.site_shape).ravel() for x in term.points.values()
    ]
    table = np.stack(columns, axis=1)
    extents = np.ptp(table, axis=0)
    scaled = table / np.where(extents > 0, extents, 1)
    # Three along each axis reach past a grid's lines, into its cells.
    count = int(np.clip(3 * np.count_nonzero(extents), 3, len(table)))
    nearest = np.asarray(scipy.spatial.KDTree(scaled).query(scaled, count)[1])[:, 1:]
    middles = ((table[:, None] + table[nearest]) / 2).reshape(-1, len(columns))
    return dict(zip(term.points, middles.T, strict=True))


@functools.partial(jax.jit, static_argnums=2)
def _probed(posterior: Prior, probes: Functional, count: int) -> tuple[Array, ...]:
    """The size of the residual, its std, the size of its terms, and its prior std."""
    sites = Rows.of([probes]).sites
    about = queries.in_batches(lambda x: partial_means(posterior, x), sites, count)
    rows = Rows.of([probes], about)
    terms = jnp.stack(
        [rows.offset, *(c * about[n] for n, c in rows.sites.coefficients.items())]
    )
    variance = queries.in_batches(posterior.variance, rows.sites, count)
    std = jnp.sqrt(jnp.maximum(variance, 0))
    return abs(terms.sum(0)), std, abs(terms).sum(0), prior_std(posterior, rows)
