"""What the search for open numbers minimises.

A law at many points is many exact zeros, whose density favours whatever makes them small. Left
alone, that shrinks the prior until it takes the data for noise, and biases the law's own
coefficients. So the data count in full, given the laws. For the kernels, the laws only break
ties, unless the data are exact too; and for their own coefficients, they do not count at all.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gp.functionals import nodes
from credax.gp.information import Information, is_zero
from credax.gp.nonlinear import Start
from credax.gp.parameters import Parameter, Role, filled
from credax.gp.priors import Prior
from credax.gp.solving import Solved, linearisation, solve

ROWS_OF_LAWS = 0.5
# Weak log-normal priors about the guesses, which matter only for a handful of rows.
SPREADS = {Role.LENGTH: 2.0, Role.STD: 3.0, Role.NOISE: 5.0}


class Trial(NamedTuple):
    cost: float
    point: np.ndarray
    scale: float  # by which the stds should grow, if there were no noise


class Objective:
    """Points are vectors of all the parameters, in their own units."""

    def __init__(self, prior: Prior, information: Sequence[Information]) -> None:
        self._model = prior, information
        each = distinct(nodes(self._model, Parameter))
        self.names = tuple(x.name for x in each)
        self._roles = [x.role for x in each]
        self.guess, self.low, self.high = np.array(
            [(x.guess, x.low, x.high) for x in each]
        ).T
        # A noisy boundary value, say, counts as data.
        self._is_law = np.array(
            [
                x.is_law and (x.is_exact or bool(nodes(x, Parameter)))
                for x in information
            ]
        )
        laws = [x.functional for x in itertools.compress(information, self._is_law)]
        self.law_rows = sum(x.size for x in laws)
        self.count = sum(x.functional.size for x in information)
        has_both = 0 < len(laws) < len(information)
        self.is_physical = (
            np.isin(self.names, nodes(laws, Parameter, "name")) & has_both
        )
        exact = (x for x in information if not x.is_law and is_zero(x.noise_std))
        rows = max(ROWS_OF_LAWS, sum(x.functional.size for x in exact))
        self.weight = min(rows / self.law_rows, 1) if has_both else 1.0
        self.at: Start | None = None
        self._is_settled, self._slack = False, 0.0
        self._seen: dict[Any, Any] = {}

    def are(self, *roles: Role) -> np.ndarray:
        return np.array([role in roles for role in self._roles])

    def named(self, point: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, map(np.asarray, point), strict=True))

    def relinearise(self, point: np.ndarray) -> bool:
        """Move to the mode under these numbers. False if there is none to be found."""
        model = filled(self._model, self.named(point))
        if (at := linearisation(*model, self.at)) is None:
            return True
        is_finite = all(np.isfinite(x).all() for x in at.about.values())
        if at.is_guess or self.at is None or (is_finite and not self._is_settled):
            self.at, self._seen = Start(at.about, np.ones(())), {}
            self._is_settled = bool(at.is_guess)
        return bool(at.is_guess)

    def loosen(self, slack: float) -> None:
        """Let the laws err by this share of their prior std."""
        self._slack, self._seen = slack, {}

    def solved(self, point: np.ndarray) -> Solved:
        return solve(*filled(self._model, self.named(point)), self.at, self._slack)

    def trial(self, point: np.ndarray) -> Trial:
        """Without a slope, which costs several times as much."""
        if (key := point.tobytes()) not in self._seen:
            solved = self.solved(point)
            logs, squares, counts = map(
                np.array, (solved.logs, solved.squares, solved.counts)
            )
            shares = np.where(self._is_law, self.weight, 1)
            cost = self._belief(point)[0] - shares @ logs
            is_sound = np.isfinite(cost) and not np.any(solved.flaws)
            scale = max(
                np.sqrt(x @ squares / max(x @ counts, 1e-9))
                for x in (shares, self._is_law)
            )
            self._seen[key] = Trial(
                float(cost) if is_sound else np.inf, point, float(scale)
            )
        return self._seen[key]

    def sloped(
        self, point: np.ndarray, of_laws: bool = True
    ) -> tuple[float, np.ndarray]:
        if (key := (point.tobytes(), of_laws)) not in self._seen:
            shares = np.where(self._is_law, self.weight * of_laws, 1)
            found = _cost(point, shares, *self._model, self.at, self._slack, self.names)
            (cost, slope), (belief, pull) = map(np.array, found), self._belief(point)
            is_sound = np.isfinite(cost) and np.isfinite(slope).all()
            self._seen[key] = (
                (float(cost + belief), slope + pull)
                if is_sound
                else (np.inf, 0 * point)
            )
        return self._seen[key]

    def _belief(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost of the weak priors, and its slope."""
        spread = np.array([SPREADS.get(role, np.inf) for role in self._roles])
        x, guess = (np.where(spread < np.inf, x, 1) for x in (point, self.guess))
        logs = np.log(x / guess)
        # Flat in a size, not in its logarithm: few rows then cannot send it to zero.
        is_size = self.are(Role.STD, Role.NOISE)
        shares = np.where(self.are(Role.NOISE), 1, self.weight)
        costs = (logs / spread) ** 2 / 2 - is_size * logs
        return float(shares @ costs), shares * (logs / spread**2 - is_size) / x


def distinct(parameters: list[Parameter]) -> list[Parameter]:
    first: dict[str, Parameter] = {}
    for x in parameters:
        if jax.tree.leaves(first.setdefault(x.name, x)) != jax.tree.leaves(x):
            raise ValueError(
                f"Two different Parameters are named {x.name}. Use one, or rename the other."
            )
    return list(first.values())


@functools.partial(jax.jit, static_argnums=6)
@jax.value_and_grad
def _cost(
    point: Array,
    shares: Array,
    prior: Prior,
    information: Sequence[Information],
    at: Start | None,
    slack: float,
    names: tuple[str, ...],
) -> Array:
    model = filled((prior, information), dict(zip(names, point, strict=True)))
    solved = solve(*model, at, slack)
    cost = -shares @ solved.logs
    # A prior that cannot meet exact rows would pass them off as rounding.
    return jnp.where(solved.is_sound, cost, jnp.inf)
