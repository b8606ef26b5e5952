"""What a likelihood's peak gets wrong about the size of a prior that obeys a law."""

from collections.abc import Sequence

import jax
import numpy as np
import scipy.linalg
from jax import Array

from credax.gp.information import Information
from credax.gp.objective import Objective
from credax.gp.parameters import Role, filled
from credax.gp.posterior import Conditioned, targets
from credax.gp.residuals import ONLY_AT_POINTS
from credax.gp.rows import Rows

# A difference of log-densities that is no evidence.
SLIGHT = 2.0


def for_the_roughest(objective: Objective, point: np.ndarray) -> np.ndarray:
    """With sizes that suit the roughest part of the solution, and not its average.

    A corner or a jump surprises a few of a law's rows, and its error spreads everywhere.
    Each row is scored against all the others, and the scores are weighted by themselves.
    """
    solved = objective.solved(point)
    if not (solved.is_sound and isinstance(solved.posterior, Conditioned)):
        return point
    root = np.asarray(solved.posterior.root)
    first = objective.count - len(root)  # the rows of a grid come before
    inverse = scipy.linalg.solve_triangular(root, np.eye(len(root)), lower=True)
    squares = (np.asarray(solved.scores)[first:] @ inverse) ** 2 / np.sum(inverse**2, 0)
    squares = squares[: objective.law_rows - first]
    factor = max(1, squares @ squares / max(squares.sum(), 1e-300)) ** 0.5
    wider = _grown(objective, point, factor)
    return wider if objective.trial(wider).cost < np.inf else point


def for_weak_data(
    objective: Objective, point: np.ndarray, information: Sequence[Information]
) -> np.ndarray:
    """With the largest sizes that the data allow, where the laws leave the solution free.

    Data that show none of the free solutions favour a prior that rules them all out. But
    they only bound them.
    """
    is_data = np.array([not each.is_law for each in information])
    laws = filled([x for x in information if x.is_law], objective.named(point))
    # They surely do if there is no boundary condition, or if zero solves them.
    if not is_data.any() or (len(laws) > 1 and not _are_homogeneous(laws)):
        return point

    def density(point: np.ndarray) -> float:
        solved = objective.solved(point)
        return float(np.asarray(solved.logs) @ is_data) if solved.is_sound else -np.inf

    best = density(point)
    for _ in range(20):
        if not density(wider := _grown(objective, point, 3)) > best - SLIGHT:
            break
        point = wider
    return point


def require_resolved(objective: Objective, point: np.ndarray) -> None:
    """Laws with no solution are met at their points by a tiny ripple between them."""
    is_short = (point < 1.05 * objective.low) & (point < objective.guess / 2)
    is_small = point < objective.guess / 10
    is_ripple = (is_short & objective.are(Role.LENGTH)).any() and (
        is_small & objective.are(Role.STD)
    ).any()
    if is_ripple and objective.law_rows == objective.count:
        raise ValueError(ONLY_AT_POINTS)


@jax.jit
def _are_homogeneous(laws: Sequence[Information]) -> Array:
    rows = Rows.of([law.functional for law in laws])
    return (rows.summed(rows.offset) == targets(laws)[0]).all()


def _grown(objective: Objective, point: np.ndarray, factor: float) -> np.ndarray:
    return point * np.where(objective.are(Role.STD), factor, 1)
