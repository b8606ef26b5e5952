"""From a prior and information with no open number, to the posterior and its evidence."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gp.information import Information
from credax.gp.kronecker import conditioned_on_grid, is_separable
from credax.gp.nonlinear import MOST_STEPS, Start, mode
from credax.gp.posterior import Flaw, conditioned, rounding, targets
from credax.gp.priors import Independent, Prior
from credax.gp.rows import Rows, count_sites
from credax.ode.limits import require_memory
from credax.tracing.pytree import pytree

MOST_SITES = 8000
ADVICE = {
    Flaw.CONTRADICTION: (
        "cannot hold together with the rest of the information. Look for exact values "
        "that disagree, as at a corner or a repeated point, and give them a `noise_std`. "
        "If there are none, the prior is too smooth or too small for them: shorten "
        "`length`, raise `std`, or leave both out to have them fitted."
    ),
    Flaw.NO_CONVERGENCE: (
        f"is nonlinear, and {MOST_STEPS} linearisations did not settle. Check that a "
        "solution exists, and give a guess of it as the GP's `mean`."
    ),
    Flaw.INDEFINITE: (
        "has a covariance that is not positive. Check that a gp.Custom kernel is a "
        "covariance, and that it is smooth enough for the derivatives."
    ),
    Flaw.NOT_FINITE: (
        "is NaN or infinite at some of its points. Check its coefficients and source, the "
        "GP's `mean`, and that the kernel is smooth enough for the derivatives."
    ),
}


@pytree
class Solved:
    """Sums are for each piece of information, given those before it."""

    posterior: Prior
    logs: Array  # of the density
    squares: Array  # the sums of squared scores
    counts: Array  # of the rows that say something
    scores: Array
    flaws: Array  # the worst of each piece of information

    @property
    def is_sound(self) -> Array:
        return jnp.all(self.flaws == Flaw.NONE)


def ordered(information: Sequence[Information]) -> tuple[Information, ...]:
    """Laws come first, so that one factorisation also gives the data's density given them."""

    def rank(x: Information) -> tuple:
        return not x.is_law, not (x.is_law and x.is_exact), -x.functional.size

    return tuple(sorted(information, key=rank))


def require_size(prior: Prior, information: Sequence[Information]) -> None:
    on_grid = _starts_on_grid(prior, information)
    count = count_sites([each.functional for each in information[on_grid:]])
    if count > MOST_SITES:
        raise ValueError(
            f"The information is at {count} points, and a dense solve is limited to "
            f"{MOST_SITES}. Use fewer `points`, or step through time with cx.solve. Data "
            "with no gaps, or an equation like that of heat, can go far beyond on a "
            "gp.grid. For scattered or gappy data, use gp.minibatch(data)."
        )
    require_memory(
        on_grid * information[0].functional.size * (count + 8),
        np.dtype(float),
        f"The grid, with {count} other points,",
        "Use a coarser grid, or fewer points beside it.",
    )


def _starts_on_grid(prior: Prior, information: Sequence[Information]) -> bool:
    return _is_linear(information) and is_separable(prior, information[0])


def _is_linear(information: Sequence[Information]) -> bool:
    return all(each.functional.is_linear for each in information)


_compiled_mode = jax.jit(mode)


def linearisation(
    prior: Prior, information: Sequence[Information], start: Start | None = None
) -> Start | None:
    if _is_linear(information):
        return None
    return _compiled_mode(prior, information, start or Start.cold(information))


@jax.jit
def solve(
    prior: Prior, information: Sequence[Information], at: Start | None, slack: Any
) -> Solved:
    """`information` is `ordered`, `at` is its `linearisation`, and `slack` loosens laws."""
    about, has_converged = at or (None, 1)
    sizes = [each.functional.size for each in information]
    owner, jitter = np.repeat(np.arange(len(sizes)), sizes), rounding(sum(sizes))
    is_law = np.array([each.is_law for each in information])[owner]
    rest, parts = information, []
    if _starts_on_grid(prior, information):
        assert isinstance(prior, Independent)
        first, *rest = information
        prior, evidence = conditioned_on_grid(
            prior, first, jitter, slack * first.is_law
        )
        parts.append(evidence)
    if rest:
        rows = Rows.of([each.functional for each in rest], about)
        loose = slack * is_law[owner >= len(parts)]
        prior, evidence = conditioned(prior, rows, *targets(rest), jitter, loose)
        parts.append(evidence)
    evidence = jax.tree.map(lambda *x: jnp.concatenate(x), *parts)

    flaws = jax.ops.segment_max(evidence.flaws, owner, len(sizes))
    is_curved = np.array([not each.functional.is_linear for each in information])
    flaws = jnp.where(has_converged > 0, flaws, is_curved * int(Flaw.NO_CONVERGENCE))
    logs, squares, counts = (
        jax.ops.segment_sum(x.astype(float), owner, len(sizes))
        for x in (evidence.log_densities, evidence.scores**2, evidence.is_kept)
    )
    return Solved(prior, logs, squares, counts, evidence.scores, flaws)


def require_sound(solved: Solved, information: Sequence[Information]) -> None:
    flaws = np.asarray(solved.flaws)
    if flaws.any():
        worst, flaw = information[int(flaws.argmax())], Flaw(flaws.max())
        error = RuntimeError if flaw == Flaw.NO_CONVERGENCE else ValueError
        raise error(f"The {type(worst).__name__} on {worst.functional} {ADVICE[flaw]}")
