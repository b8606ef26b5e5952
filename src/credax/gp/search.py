"""The search for open numbers by marginal likelihood.

Hyperparameters take the density of all the information. A coefficient of a law takes that of
the data given the laws, since the density of a law's own zeros favours whatever shrinks it.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax import Array

from credax.fitting import newton
from credax.gp.functionals import nodes
from credax.gp.information import Information
from credax.gp.kernels import SMOOTHEST
from credax.gp.operators import Values
from credax.gp.parameters import Parameter, Role, filled
from credax.gp.priors import Prior
from credax.gp.solving import is_linear, linearisation, solve_about
from credax.tracing.pytree import pytree, static

# Multiples of the first lengths from which to start, and derivatives to spare.
STRETCHES, SPARE = (0.1, 0.4, 1.0, 3.0), (0, 1, 2, 5)
# With few rows the likelihood is cheap and has several peaks.
FEW_ROWS = 200
# Weak log-normal priors about the guesses, which matter only for a handful of rows.
SPREADS = {Role.LENGTH: 2.0, Role.STD: 3.0, Role.NOISE: 5.0}
# What is left to gain in log-density.
TOLERANCE, MOST_ROUNDS = 0.02, 10


@pytree
class Estimates:
    """Laplace's approximation, for the user's parameters and the noise levels."""

    cov: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_pressed: np.ndarray
    has_converged: np.ndarray
    names: tuple[str, ...] = static()


class Trial(NamedTuple):
    cost: float
    point: np.ndarray
    slope: np.ndarray
    scale: float  # by which the stds should grow, if there were no noise
    count: int


class Search:
    """Points are vectors of all the parameters, in their own units."""

    def __init__(self, prior: Prior, information: Sequence[Information]) -> None:
        self._model = prior, information
        each = {x.name: x for x in nodes(self._model, Parameter)}.values()
        self.names = tuple(x.name for x in each)
        self._roles = np.array([x.role for x in each])
        self._guess, self._low, self._high = np.array(
            [(x.guess, x.low, x.high) for x in each]
        ).T
        self._is_log = (self._low >= 0) & (self._guess > 0)
        self._typical = np.where(self._guess != 0, abs(self._guess), 1)
        laws = [each for each in information if each.is_law]
        in_laws = nodes([each.functional for each in laws], Parameter, "name")
        self._is_physical = np.isin(self.names, in_laws) & (
            len(laws) < len(information)
        )
        self._about: Values | None = None
        self._seen: dict[tuple, Trial] = {}

    def run(self) -> tuple[dict[str, np.ndarray], Estimates | None]:
        is_named = self._are(Role.NAMED)
        is_reported = (is_named | self._are(Role.NOISE)) & is_named.any()
        point, minimum = self._with_spare(self._guess, SPARE[2]), None
        for count in range(MOST_ROUNDS):
            before = self._relinearised(point)
            point = (
                self._restarted(point) if count == 0 else self._improved(point).point
            )
            point = self._smoothness_chosen(point)
            gain = before - self._trial(point).cost
            if is_reported.any():
                cost, box = self._restricted(point, is_reported)
                start = point[is_reported]
                minimum = newton.minimise(cost, start, box, TOLERANCE / 100, 10)
                point = _replaced(point, is_reported, minimum.point)
                gain = cost(start)[0] - minimum.value if self._about is None else gain
            # The likelihood of many exact rows is rough, and so gains need not end.
            enough = 10 * TOLERANCE if self._about is None else 2.0
            if not gain > enough or not (is_reported.any() or self._about is not None):
                break
        values = dict(zip(self.names, map(np.asarray, point), strict=True))
        if minimum is None or minimum.value == np.inf:
            return values, None
        self._relinearised(point)
        cost, box = self._restricted(point, is_reported)
        cov, is_pressed = newton.covariance(cost, point[is_reported], box)
        names = tuple(np.array(self.names)[is_reported].tolist())
        has_converged = np.array(minimum.shortfall < 0.1)
        return values, Estimates(
            cov, box.low, box.high, is_pressed, has_converged, names
        )

    def _are(self, *roles: Role) -> np.ndarray:
        return np.array([role in roles for role in self._roles])

    def _with_spare(self, point: np.ndarray, spare: int) -> np.ndarray:
        smooth = np.minimum(self._guess + spare, SMOOTHEST + 0.5)
        return np.where(self._are(Role.SMOOTHNESS), smooth, point)

    def _relinearised(self, point: np.ndarray) -> float:
        """The cost there, once nonlinear rows are linearised at its mode."""
        if not is_linear(self._model[1]):
            values = dict(zip(self.names, map(np.asarray, point), strict=True))
            about, has_converged = linearisation(*filled(self._model, values))
            if has_converged or self._about is None:
                self._about, self._seen = about, {}
        return self._trial(point).cost

    def _restarted(self, point: np.ndarray) -> np.ndarray:
        first = self._trial(point)
        if first.scale < 1e-10:  # the mean explains all, so nothing can be learned
            return point
        is_length = self._are(Role.LENGTH)
        stretches = STRETCHES if is_length.any() else (1.0,)
        starts = [self._rescaled(point * np.where(is_length, x, 1)) for x in stretches]
        starts.sort(key=lambda trial: trial.cost)
        starts = starts[: 3 if first.count < FEW_ROWS else 1]
        return min(
            (self._improved(x.point) for x in starts), key=lambda x: x.cost
        ).point

    def _smoothness_chosen(self, point: np.ndarray) -> np.ndarray:
        """Go on smoother, or else rougher, for as long as that gains."""
        ladder = [self._with_spare(point, spare) for spare in SPARE]
        best = self._trial(point)
        if not self._are(Role.SMOOTHNESS).any() or best.scale < 1e-10:
            return point
        first = next(i for i, x in enumerate(ladder) if (x == point).all())
        for spares in SPARE[first + 1 :], SPARE[:first][::-1]:
            for spare in spares:
                start = self._rescaled(self._with_spare(best.point, spare))
                if not (trial := self._improved(start.point)).cost < best.cost - 1:
                    break
                best = trial
            if (best.point != point).any():
                break
        return best.point

    def _rescaled(self, point: np.ndarray) -> Trial:
        """With the kernels' sizes near their best, which is known if there is no noise."""
        is_size = self._are(Role.STD)
        best = trial = self._trial(point)
        for _ in range(4 * is_size.any()):
            if not 0.3 < abs(np.log(max(trial.scale, 1e-300))) < np.inf:
                break
            point = np.clip(
                point * np.where(is_size, trial.scale, 1), self._low, self._high
            )
            trial = self._trial(point)
            best = min(best, trial, key=lambda x: x.cost)
        return best

    def _improved(self, point: np.ndarray) -> Trial:
        """The best point that SLSQP meets, moving all but the laws' coefficients."""
        best = first = self._trial(point)
        moving = ~self._is_physical & ~self._are(Role.SMOOTHNESS)
        if first.cost == np.inf or first.scale < 1e-10 or not moving.any():
            return best
        is_log, typical, start = (
            x[moving] for x in (self._is_log, self._typical, point)
        )
        unit = max(first.count, np.linalg.norm(first.slope[moving] * start), 1)

        def cost(z: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal best
            x = np.where(is_log, start * np.exp(is_log * z), start + typical * z)
            x = np.clip(x, self._low[moving], self._high[moving])
            trial = self._trial(_replaced(point, moving, x))
            best = min(best, trial, key=lambda x: x.cost)
            slope = trial.slope[moving] * np.where(is_log, x, typical)
            return (trial.cost - first.cost) / unit, slope / unit

        with np.errstate(all="ignore"):
            low, high = (
                np.where(
                    is_log, np.log(end / start).clip(-25, 25), (end - start) / typical
                )
                for end in (self._low[moving], self._high[moving])
            )
        scipy.optimize.minimize(
            cost,
            np.zeros(len(start)),
            jac=True,
            method="SLSQP",
            bounds=scipy.optimize.Bounds(low, high),
            options={"ftol": TOLERANCE / unit, "maxiter": 20 + 10 * len(start)},
        )
        return best

    def _restricted(
        self, point: np.ndarray, some: np.ndarray
    ) -> tuple[Any, newton.Box]:
        """The cost of some parameters, by the data's density if a law holds any."""

        def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
            whole = _replaced(point, some, x)
            trial = self._trial(whole, of_laws=not self._is_physical.any())
            return trial.cost, trial.slope[some]

        return cost, newton.Box(self._low[some], self._high[some], self._typical[some])

    def _trial(self, point: np.ndarray, of_laws: bool = True) -> Trial:
        if (key := (point.tobytes(), of_laws)) not in self._seen:
            found = _cost(point, float(of_laws), *self._model, self._about, self.names)
            (cost, (squares, count)), slope = jax.tree.map(np.array, found)
            is_sound = np.isfinite(cost) and np.isfinite(slope).all()
            belief, pull = self._belief(point)
            self._seen[key] = Trial(
                float(cost + belief) if is_sound else np.inf,
                point,
                slope + pull if is_sound else 0 * point,
                float(np.sqrt(squares / max(count, 1))),
                int(count),
            )
        return self._seen[key]

    def _belief(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost of the weak priors, and its slope."""
        spread = np.array([SPREADS.get(role, np.inf) for role in self._roles])
        x, guess = (np.where(spread < np.inf, x, 1) for x in (point, self._guess))
        strayed = np.log(x / guess) / spread
        # Flat in a size, not in its logarithm: few rows then cannot send it to zero.
        is_size = self._are(Role.STD, Role.NOISE)
        cost = np.sum(strayed**2 / 2 - is_size * np.log(x / guess))
        return cost, (strayed / spread - is_size) / x


def _replaced(point: np.ndarray, some: np.ndarray, values: np.ndarray) -> np.ndarray:
    point = point.copy()
    point[some] = values
    return point


@functools.partial(jax.jit, static_argnums=5)
@functools.partial(jax.value_and_grad, has_aux=True)
def _cost(
    point: Array,
    of_laws: float,
    prior: Prior,
    information: Sequence[Information],
    about: Values | None,
    names: tuple[str, ...],
) -> tuple[Array, tuple[Array, Array]]:
    model = filled((prior, information), dict(zip(names, point, strict=True)))
    solved = solve_about(*model, about, 1.0)
    cost = -solved.log_data - jnp.where(of_laws, solved.log_laws, 0)
    return cost, (solved.squares, solved.count)
