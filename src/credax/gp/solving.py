"""From a prior and information with no open number, to the posterior and its evidence."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gp.information import Information
from credax.gp.nonlinear import MOST_STEPS, mode
from credax.gp.operators import Values
from credax.gp.posterior import Flaw, conditioned, rounding, targets
from credax.gp.priors import Prior
from credax.gp.rows import Rows, count_sites
from credax.tracing.pytree import pytree, static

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
    posterior: Prior
    log_laws: Array  # the log-density of the laws
    log_data: Array  # that of the data, given the laws
    squares: Array  # the sum of squared scores
    count: Array  # of the rows that say something
    flaws: Array  # the worst of each piece of information
    jitter: float = static()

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


def is_linear(information: Sequence[Information]) -> bool:
    return all(each.functional.is_linear for each in information)


@jax.jit
def linearisation(
    prior: Prior, information: Sequence[Information]
) -> tuple[Values, Array]:
    return mode(prior, information)


def solve(prior: Prior, information: Sequence[Information]) -> Solved:
    """`information` is `ordered`."""
    if is_linear(information):
        return solve_about(prior, information, None, 1.0)
    return solve_about(prior, information, *linearisation(prior, information))


@jax.jit
def solve_about(
    prior: Prior,
    information: Sequence[Information],
    about: Values | None,
    has_converged: Array | float,
) -> Solved:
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
    densities = evidence.log_densities
    return Solved(
        posterior,
        jnp.sum(densities, where=is_law),
        jnp.sum(densities, where=~is_law),
        jnp.sum(evidence.scores**2),
        jnp.sum(evidence.is_kept),
        flaws,
        jitter,
    )


def require_sound(solved: Solved, information: Sequence[Information]) -> None:
    flaws = np.asarray(solved.flaws)
    if flaws.any():
        worst, flaw = information[int(flaws.argmax())], Flaw(flaws.max())
        error = RuntimeError if flaw == Flaw.NO_CONVERGENCE else ValueError
        raise error(f"The {type(worst).__name__} on {worst.functional} {ADVICE[flaw]}")
