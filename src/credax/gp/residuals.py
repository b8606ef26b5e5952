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
from credax.gp.nonlinear import partial_means
from credax.gp.operators import Constant, Partial, Unknown
from credax.gp.parameters import Parameter, Role
from credax.gp.posterior import prior_std
from credax.gp.priors import Prior
from credax.gp.rows import Rows, count_sites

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


def may_ripple(prior: Prior, fitted: dict[str, Numbers]) -> bool:
    """Only a short length lets it stray between the points, and looking takes a compile."""
    lengths = [x for x in nodes(prior, Parameter) if x.role == Role.LENGTH]
    return not lengths or any(fitted[x.name] < x.guess for x in lengths)


def unforeseen(
    posterior: Prior, information: Sequence[Information]
) -> dict[int, Constant]:
    """By each equation's index, a noise level that covers what its error bars miss."""
    count, found = count_sites([each.functional for each in information]), {}
    are_exact = all(is_zero(each.noise_std) for each in information)
    # A lower order may be a condition on a curve, which does not hold beside it.
    highest = max([1, *(each.functional.order for each in information if each.is_law)])
    for index, law in enumerate(information):
        if law.functional.order < highest:
            continue
        if not _stands_for_a_region(law) or is_separable(posterior.origin, law):
            continue
        term = law.functional.terms[0]
        probes = (term.expression - law.values).at(_between_neighbours(term))
        residual, std, terms, prior = map(np.array, _probed(posterior, probes, count))
        # Rounding aside, and a source that is undefined at a probe.
        residual = np.where(residual > 1e-5 * prior, residual, 0)
        typical, size = np.median(residual), np.nanmean(terms)
        is_unmet = typical > UNMET * size and law.functional.size >= MANY_POINTS
        is_unknown = typical > 0 and np.median(std) > size
        if are_exact and (
            is_unmet or (is_unknown and _is_free(posterior, term, count))
        ):
            raise ValueError(ONLY_AT_POINTS)
        missed = np.where(residual > SURPRISE * std, residual, 0)
        if missed.any():
            noise = missed.reshape(law.functional.size, -1).max(axis=1)
            found[index] = Constant(noise.reshape(law.functional.shape))
    return found


def loosened(
    information: Sequence[Information], noises: dict[int, Constant]
) -> tuple[Information, ...]:
    return tuple(
        changed(each, noise_std=noises[index]) if index in noises else each
        for index, each in enumerate(information)
    )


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
