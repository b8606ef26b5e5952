"""The search for open numbers: kernels by SLSQP from the best of a scan, then coefficients."""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy.optimize

from credax.fitting import newton
from credax.fitting.posterior import Cost
from credax.gp import caution
from credax.gp.information import Information
from credax.gp.kernels import SMOOTHEST
from credax.gp.nonlinear import Start
from credax.gp.objective import Objective, Trial
from credax.gp.parameters import Role
from credax.gp.priors import Prior
from credax.tracing.pytree import pytree, static

# The scan: multiples of the first lengths, and derivatives beyond the fewest.
STRETCHES, SPARE = (0.03, 0.1, 0.3, 1.0, 3.0), (2, 5, 0)
# By how much of their prior std the laws may err, while their coefficients are sought.
SLACKS = (30.0, 0.5, 0.03)
# With few rows the likelihood is cheap, and has more peaks.
FEW_ROWS = 200
# What is left to gain in log-density.
TOLERANCE, MOST_ROUNDS = 0.02, 10
# Scores below this mean that the mean explains all, and nothing can be learned.
NOTHING = 1e-10


@pytree
class Estimates:
    """Laplace's approximation, for the user's parameters and the noise levels."""

    cov: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_pressed: np.ndarray
    has_converged: np.ndarray
    names: tuple[str, ...] = static()


def estimate(
    prior: Prior, information: Sequence[Information]
) -> tuple[dict[str, np.ndarray], Start | None, Estimates | None]:
    """The numbers by name, where to linearise, and the errors of the user's parameters."""
    objective = Objective(prior, information)
    is_named = objective.are(Role.NAMED)
    is_reported = objective.are(Role.NAMED, Role.NOISE) & is_named.any()
    point, shortfall = _with_spare(objective, objective.guess, SPARE[0]), 0.0
    objective.relinearise(point)
    if objective.is_physical.any():
        point = _tempered(objective, point, is_reported)
    was_settled = False
    for _ in range(MOST_ROUNDS):
        was_settled &= (is_settled := objective.relinearise(point))
        before = objective.trial(point).cost
        point = (_improved if was_settled else _scanned)(objective, point).point
        if is_reported.any():
            point, shortfall = _polished(objective, point, is_reported)
        if objective.at is None and not objective.is_physical.any():
            break
        # The likelihood of many exact rows is rough, so small gains never end.
        if is_settled and not abs(before - objective.trial(point).cost) > 0.5:
            break
        was_settled = is_settled
    if objective.law_rows and objective.are(Role.STD).any():
        caution.require_resolved(objective, point)
        point = caution.for_the_roughest(objective, point)
        point = caution.for_weak_data(objective, point, information)
    if objective.is_physical.any():
        point, shortfall = _polished(objective, point, is_reported)
    if not is_reported.any() or shortfall == np.inf:
        return objective.named(point), objective.at, None
    if shortfall > 1:
        raise RuntimeError(
            "The search for the Parameters stopped where the likelihood still rises. Give "
            "a better `guess`, or bounds with `low` and `high`."
        )
    objective.relinearise(point)
    cost, box = _restricted(objective, point, is_reported)
    cov, is_pressed = newton.covariance(cost, point[is_reported], box)
    names = tuple(itertools.compress(objective.names, is_reported))
    errors = Estimates(
        cov, box.low, box.high, is_pressed, np.array(shortfall < 0.1), names
    )
    return objective.named(point), objective.at, errors


def _tempered(objective: Objective, point: np.ndarray, some: np.ndarray) -> np.ndarray:
    """Loose laws let the process follow the data, even under wrong coefficients."""
    for slack in SLACKS:
        objective.loosen(slack)
        if slack == SLACKS[0]:
            point = _scanned(objective, point).point
        else:
            point = _improved(objective, _polished(objective, point, some)[0]).point
        objective.relinearise(point)
    objective.loosen(0.0)
    return _polished(objective, point, some)[0]


def _with_spare(objective: Objective, point: np.ndarray, spare: int) -> np.ndarray:
    smooth = np.minimum(objective.guess + spare, SMOOTHEST + 0.5)
    return np.where(objective.are(Role.SMOOTHNESS), smooth, point)


def _scanned(objective: Objective, point: np.ndarray) -> Trial:
    """The best lengths for each smoothness, and then a search from the best of those."""
    if (first := objective.trial(point)).scale < NOTHING:
        return first
    is_length, starts = objective.are(Role.LENGTH), []
    for spare in SPARE if objective.are(Role.SMOOTHNESS).any() else SPARE[:1]:
        start, row = _with_spare(objective, point, spare), []
        for stretch in STRETCHES if is_length.any() else STRETCHES[:1]:
            start = np.where(is_length, stretch * objective.guess, start)
            row.append(_rescaled(objective, start))
            start = row[-1].point
        starts += sorted(row, key=_cost)[: 2 if objective.count < FEW_ROWS else 1]
    starts = sorted([first, *starts], key=_cost)[
        : 5 if objective.count < FEW_ROWS else 2
    ]
    return min((_improved(objective, start.point) for start in starts), key=_cost)


def _rescaled(objective: Objective, point: np.ndarray) -> Trial:
    """With the kernels' sizes near their best, which is known if there is no noise."""
    is_size, trials = objective.are(Role.STD), []
    for _ in range(4 if is_size.any() else 1):
        trials.append(objective.trial(np.clip(point, objective.low, objective.high)))
        if not 0.3 < abs(np.log(max(trials[-1].scale, NOTHING))) < np.inf:
            break
        point = trials[-1].point * np.where(is_size, trials[-1].scale, 1)
    return min(reversed(trials), key=_cost)


def _improved(objective: Objective, point: np.ndarray) -> Trial:
    """The best point that SLSQP meets, moving all but the laws' coefficients."""
    first = objective.trial(point)
    moving = ~objective.is_physical & ~objective.are(Role.SMOOTHNESS)
    if first.cost == np.inf or first.scale < NOTHING or not moving.any():
        return first
    start, low, high = (x[moving] for x in (point, objective.low, objective.high))
    is_log, typical = (low >= 0) & (start > 0), _typical(objective)[moving]
    best, size = (first.cost, point), np.where(is_log, start, typical)
    steepness = np.linalg.norm(objective.sloped(point)[1][moving] * size)
    unit = max(objective.count * objective.weight, steepness)

    def cost(z: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        x = np.where(is_log, start * np.exp(is_log * z), start + typical * z)
        whole = _replaced(point, moving, x.clip(low, high))
        value, slope = objective.sloped(whole)
        best = (value, whole) if value < best[0] else best
        slope = slope[moving] * np.where(is_log, x, typical)
        return float((value - first.cost) / unit), slope / unit

    with np.errstate(all="ignore"):
        ends = [
            np.where(is_log, np.log(end / start).clip(-25, 25), (end - start) / typical)
            for end in (low, high)
        ]
    tolerance = TOLERANCE * max(1, objective.count * objective.weight / 100)
    scipy.optimize.minimize(
        cost,
        np.zeros(len(start)),
        jac=True,
        method="SLSQP",
        bounds=list(zip(*ends, strict=True)),
        options={"ftol": tolerance / unit, "maxiter": 20 + 10 * len(start)},
    )
    return min(first, objective.trial(best[1]), key=_cost)


def _polished(
    objective: Objective, point: np.ndarray, some: np.ndarray
) -> tuple[np.ndarray, float]:
    """With the best of some parameters, and what they may still have to gain."""
    cost, box = _restricted(objective, point, some)
    found = newton.minimise(cost, point[some], box, TOLERANCE / 100, 10)
    return _replaced(point, some, found.point), found.shortfall


def _restricted(
    objective: Objective, point: np.ndarray, some: np.ndarray
) -> tuple[Cost, newton.Box]:
    def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
        of_laws = not objective.is_physical.any()
        value, slope = objective.sloped(_replaced(point, some, x), of_laws)
        return value, slope[some]

    ends = objective.low, objective.high, _typical(objective)
    return cost, newton.Box(*(x[some] for x in ends))


def _typical(objective: Objective) -> np.ndarray:
    return np.where(objective.guess != 0, abs(objective.guess), 1)


def _cost(trial: Trial) -> float:
    return trial.cost


def _replaced(point: np.ndarray, some: np.ndarray, values: np.ndarray) -> np.ndarray:
    point = point.copy()
    point[some] = values
    return point
