"""The search for the most probable parameters, from loose likelihoods to the exact one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import PyTree

from credax.fitting.newton import Box, covariance, minimise
from credax.fitting.parameters import Parameters
from credax.fitting.posterior import Cost, Posterior
from credax.fitting.summary import Fit
from credax.gauss.checks import is_traced
from credax.infer import Observations

# What is left to gain in log-density: at a loose stage, at the end, and at worst.
ROUGH, FINE, ACCEPTABLE = 1e-2, 1e-8, 1e-2
ROUNDS, STAGE_ROUNDS = 40, 4
# While tempering, a number strays from its guess by a factor of about e to this power.
LEASH = 2.0


def fit(
    f: Callable[..., PyTree],
    y0: Any,
    data: Observations | Callable[[Any], Observations],
    guess: PyTree,
    *,
    bounds: tuple[Any, Any] | None = None,
    prior: Any = None,
    temper: bool = True,
    throw: bool = True,
    **keywords: Any,
) -> Fit:
    """The `args` of greatest likelihood, or of greatest posterior density given a `prior`.

    The search runs in SciPy on a compiled gradient, so it cannot stand under `jit`,
    `vmap` or `grad`.

    Args:
        f: As in `log_likelihood`.
        y0: The start, or a function `y0(args)`. For a PDE, `y0(x)` or `y0(x, args)`.
        data: The measurements, or a function `data(args)`. Stacked subjects share `args`.
        guess: The `args` to start from: any pytree. Its numbers are fitted, integers
            too, and a list of numbers is one array. A `Gaussian` or a `GaussMarkov` in
            it is integrated out.
        bounds: `(low, high)`. Each is None, one number, or like `guess`, where a
            dictionary may leave keys out. Equal bounds fix a number.
        prior: NumPyro distributions, arranged in the same way. Their supports also bound
            the search.
        temper: Also search by way of looser likelihoods, which have fewer local optima,
            and keep the better result. False saves time if the guess is good.
        throw: Raise if the search does not converge. Otherwise see `Fit.converged`.
        **keywords: Those of `log_likelihood`. All but `invariants` may be functions of
            `args`.
    """
    if is_traced((y0, data, guess, bounds, prior, keywords)):
        raise TypeError(
            "cx.fit cannot run under jit, vmap or grad. Call it in a Python loop: it "
            "compiles only once."
        )
    parameters = Parameters(guess, bounds, prior)
    posterior, free = Posterior(f, y0, data, parameters, keywords), parameters.free
    start, low, high = (
        x[free] for x in (parameters.guess, parameters.low, parameters.high)
    )
    box = Box(low, high, np.where(start != 0, abs(start), np.minimum(high - low, 1)))
    cost = _remembered(posterior.cost)
    # On a bound, a density often vanishes or has no slope.
    inward = (start == low).astype(float) - (start == high)
    inside = start + 1e-3 * inward * np.minimum(box.typical, high - low)
    starts = [start, inside] if inward.any() else [start]
    if temper:
        starts.append(_tempered(posterior, inside, box))
    ends = [minimise(cost, x, box, FINE, ROUNDS) for x in starts]
    best = min(ends, key=lambda end: end.value)
    if best.value == np.inf:
        raise ValueError(
            f"The fit cannot start from `guess`: {posterior.why_impossible()}"
        )

    cov, pressed = np.zeros(2 * free.shape), np.zeros_like(free)
    cov[np.ix_(free, free)], pressed[free] = covariance(cost, best.point, box)
    result = Fit(
        parameters.args(best.point),
        parameters.tree(np.sqrt(np.diag(cov))),
        cov,
        tuple(parameters.names),
        posterior.log_likelihood(best.point),
        bool(best.shortfall < ACCEPTABLE),
        parameters.whole(best.point),
        (parameters.low, parameters.high),
        pressed,
    )
    if throw and not result.converged:
        raise RuntimeError(
            "The fit stopped where the likelihood still rises. Either it rises towards "
            "values at which the model fails, so give `bounds` or a `prior`; or it is too "
            "rough, so lower `rtol`, use float64, and replace a `noise` with a kink, such as "
            "Laplace, by StudentT. `throw=False` returns this result:\n"
            f"{result}"
        )
    return result


def _tempered(posterior: Posterior, guess: np.ndarray, box: Box) -> np.ndarray:
    point = guess
    for share in posterior.stages():
        cost = _remembered(_leashed(posterior.loosened(share, point), guess, box))
        point = minimise(cost, point, box, ROUGH, STAGE_ROUNDS).point
    return point


def _leashed(cost: Cost, guess: np.ndarray, box: Box) -> Cost:
    """A loose likelihood says little of some numbers, which must not drift away."""
    knee = np.where(guess != 0, 1e-3, 1) * box.typical

    def leashed(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = cost(point)
        strayed = (np.arcsinh(point / knee) - np.arcsinh(guess / knee)) / LEASH
        pull = strayed / (LEASH * np.hypot(point, knee))
        return value + float(strayed @ strayed) / 2, slope + pull

    return leashed


def _remembered(cost: Cost) -> Cost:
    seen: dict[bytes, tuple[float, np.ndarray]] = {}

    def remembered(point: np.ndarray) -> tuple[float, np.ndarray]:
        if (key := point.tobytes()) not in seen:
            seen[key] = cost(point)
        return seen[key]

    return remembered
