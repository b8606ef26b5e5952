"""From a prior and information with no open number, to the posterior and its evidence."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gp.information import Information
from credax.gp.nonlinear import MOST_STEPS, Start, mode
from credax.gp.posterior import Conditioned, Flaw, conditioned, rounding, targets
from credax.gp.priors import Prior
from credax.gp.rows import Rows, count_sites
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
    """Pairs are for the laws, and for the data given the laws."""

    posterior: Conditioned
    logs: Array  # of the density
    squares: Array  # the sums of squared scores
    counts: Array  # of the rows that say something
    scores: Array  # for the rows of `posterior.root`
    is_law: Array  # likewise
    flaws: Array  # the worst of each piece of information

    @property
    def is_sound(self) -> Array:
        return jnp.all(self.flaws == Flaw.NONE)


def ordered(information: Sequence[Information]) -> tuple[Information, ...]:
    """Laws come first, so that one factorisation also gives the data's density given them."""
    return tuple(sorted(information, key=lambda each: not each.is_law))


def require_size(prior: Prior, information: Sequence[Information]) -> None:
    count = count_sites([each.functional for each in information])
    if count > MOST_SITES:
        raise ValueError(
            f"The information is at {count} points, and a dense solve is limited to "
            f"{MOST_SITES}. Use fewer `points`; or put the largest part on a gp.grid, with "
            "constant coefficients and no gaps, where it may be solved axis by axis; or "
            "step through time with cx.solve; or, for plain data, use mini-batches."
        )


_compiled_mode = jax.jit(mode)


def linearisation(
    prior: Prior, information: Sequence[Information], start: Start | None = None
) -> Start | None:
    if all(each.functional.is_linear for each in information):
        return None
    return _compiled_mode(prior, information, start or Start.cold(information))


@jax.jit
def solve(prior: Prior, information: Sequence[Information], at: Start | None) -> Solved:
    """`information` is `ordered`, and `at` is its `linearisation`."""
    about, has_converged = at or (None, 1)
    sizes = [each.functional.size for each in information]
    jitter = rounding(sum(sizes))
    rows = Rows.of([each.functional for each in information], about)
    posterior, evidence = conditioned(prior, rows, *targets(information), jitter)

    owner = np.repeat(np.arange(len(sizes)), sizes)
    flaws = jax.ops.segment_max(evidence.flaws, owner, len(sizes))
    is_curved = np.array([not each.functional.is_linear for each in information])
    flaws = jnp.where(
        has_converged > 0, flaws, is_curved * np.array(Flaw.NO_CONVERGENCE)
    )
    is_law = np.array([each.is_law for each in information])[owner]
    pairs = (
        jnp.stack([jnp.sum(x, where=is_law), jnp.sum(x, where=~is_law)])
        for x in (evidence.log_densities, evidence.scores**2, evidence.is_kept)
    )
    return Solved(posterior, *pairs, evidence.scores, jnp.asarray(is_law), flaws)


def require_sound(solved: Solved, information: Sequence[Information]) -> None:
    flaws = np.asarray(solved.flaws)
    if flaws.any():
        worst, flaw = information[int(flaws.argmax())], Flaw(flaws.max())
        error = RuntimeError if flaw == Flaw.NO_CONVERGENCE else ValueError
        raise error(f"The {type(worst).__name__} on {worst.functional} {ADVICE[flaw]}")
