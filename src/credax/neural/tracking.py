"""Between rounds of training, the path, the process noise and the steps follow the model."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.neural.innovations import (
    Linearised,
    departures,
    innovations,
    linearise,
    wandering,
)
from credax.neural.loss import Loss
from credax.neural.multistep import usual_sizes
from credax.neural.series import Model, Series, require_room

# Over the whole time, noise moves the weights, and each state over its spread, this far.
FIRST_NOISE, LEAST_NOISE, MOST_NOISE = (1.0, 1e-3), (1e-12, 1e-9), (1e12, 30.0)
FACTOR, MOST_CHANGES = 3.0, 25
MOST_HALVINGS = 6
# Noise that outlasts the first rounds may stem from the rule's error, so it excuses only this
# share of a state's spread.
ROUGH_ROUNDS, MOST_HIDDEN = 3, 3e-3
UNEXPLAINED = 0.8
# Rounds that gain less log-density than this end the training.
TOLERANCE = 0.5
# The weights' prior ends up standard normal. At once, it would pass the data off as noise.
FIRST_PRECISION = 1 / 64


class Tracker:
    """Called as training's `pose`.

    Process noise enters where the networks do, as if their weights trembled, and also each
    state alone. Both levels are the likeliest for the present weights. So they are high while
    the model is poor, which keeps the filter with the data, and fall as far as it allows.
    """

    def __init__(self, model: Model, series: Series, point: Array) -> None:
        """The first path knows nothing of the equation: it is a smoothed random walk."""
        self.model, self.series, self.is_weight = model, series, jnp.ones(())
        self.path = np.array(model.starts)[series.subject]
        self._halvings, self._scores = 0, []
        self._noise, self._sizes = np.array([0, 1.0]), usual_sizes(self.path)
        for _ in range(3):
            still = series._replace(lengths=0 * series.lengths)
            chain = linearise(model, still, self.path, point)
            self._chain = dataclasses.replace(chain, series=series)
            self._trembling = jnp.zeros_like(chain.matrices)
            self._suit_noise(point, 1, MOST_CHANGES)
            self._move(point, np.inf)
        self.sees_all = np.linalg.matrix_rank(self._seen(), 1e-3) == self.path.shape[1]

    @property
    def process_std(self) -> np.ndarray:
        """On each state, on average."""
        variances = np.einsum("kii->i", self._covs(self._noise))
        return np.sqrt(variances / self.series.lengths.sum())

    def require_explained(self) -> None:
        """Raise if, from one datum to the next, every state is left to the noise."""
        has_data = ~np.isnan(self.series.values).all(axis=1)
        intervals = np.count_nonzero(has_data & (self.series.lengths > 0))
        gathered = self.process_std * np.sqrt(self.series.lengths.sum() / intervals)
        if np.min(gathered / self._sizes) > UNEXPLAINED:
            raise RuntimeError(
                "The model explains nothing of how the data change. Give a `guess` nearer the "
                "truth, several data in each period, and a `noise_std` that is not too small."
            )

    def follow(self, point: Array, rounds: int) -> None:
        """Take up a model, so that it reveals the states that are not seen."""
        self._noise = np.array(FIRST_NOISE)
        for _ in range(rounds):
            self._linearise(point)
            self._trembling = wandering(self._chain, point)
            self._suit_noise(point, 0, MOST_CHANGES)
            self._move(point, np.inf)

    def __call__(self, key: Array, point: Array) -> Loss | None:
        log_likelihood, loss = self.settled(point)
        self._scores.append(log_likelihood - jnp.sum(loss.precision * point**2) / 2)
        is_whole = self._precision == 1
        return None if is_whole and np.ptp(self._scores[-3:]) < TOLERANCE else loss

    def settled(self, point: Array) -> tuple[float, Loss]:
        """The log-likelihood of these weights, and the loss about their path."""
        self._linearise(point)
        for is_refined in False, True:
            self._trembling = wandering(self._chain, point)
            for kind in range(2 * (not is_refined)):
                self._suit_noise(point, kind, 1)
            self._move(point, 2.0)
            self._linearise(point)
            if is_refined or not self._refine(point):
                break
        log_likelihood, found = innovations(self._chain, self._covs(self._noise), point)
        loss = Loss({"the filter's surprises": found}, self._precision * self.is_weight)
        return float(log_likelihood), loss

    @property
    def _precision(self) -> float:
        return min(FIRST_PRECISION * 2.0 ** len(self._scores), 1)

    def _linearise(self, point: Array) -> None:
        self._chain: Linearised = linearise(self.model, self.series, self.path, point)

    def _covs(self, noise: np.ndarray) -> Array:
        alone = self.series.lengths[:, None, None] * np.diag(self._sizes**2)
        return (
            noise[0] ** 2 * self._trembling + noise[1] ** 2 * alone
        ) / self.series.lengths.sum()

    def _suit_noise(self, point: Array, kind: int, most_falls: int) -> None:
        def score(noise: np.ndarray) -> float:
            value = float(innovations(self._chain, self._covs(noise), point)[0])
            # A tie goes to the lesser noise.
            return value - np.log(noise[kind]) / 10 if np.isfinite(value) else -np.inf

        best, first = score(self._noise), self._noise
        for factor, most in [(1 / FACTOR, most_falls), (FACTOR, MOST_CHANGES)]:
            for _ in range(most):
                trial = np.where(np.arange(2) == kind, factor, 1) * self._noise
                is_allowed = LEAST_NOISE[kind] <= trial[kind] <= MOST_NOISE[kind]
                if not is_allowed or (value := score(trial)) <= best:
                    break
                best, self._noise = value, trial
            if self._noise is not first:
                return

    def _move(self, point: Array, reach: float) -> None:
        move = np.asarray(departures(self._chain, self._covs(self._noise), point))
        if np.isfinite(move).all():
            self.path = self.path + move / max(1, abs(move / self._sizes).max() / reach)
            self._sizes = usual_sizes(self.path)

    def _refine(self, point: Array) -> bool:
        """Halve the steps in which the rule errs by more than the noise would hide."""
        lengths = self.series.lengths
        # The rule's errors add up, where noise partly cancels.
        seen = np.linalg.norm(self._seen(), axis=0).max() / len(lengths) ** 0.5
        drift = max(1 / seen, 1e-5) * np.outer(lengths / lengths.sum(), self._sizes)
        hidden = np.sqrt(np.einsum("kii->ki", self._covs(self._noise))) / 3
        if len(self._scores) >= ROUGH_ROUNDS:
            hidden = np.minimum(hidden, MOST_HIDDEN * self._sizes)
        hidden = hidden + drift
        excess = np.max(abs(np.asarray(self._chain.errors)) / (hidden + 1e-300), axis=1)
        excess = np.where(
            lengths > 0, np.nan_to_num(excess, nan=1e10).clip(max=1e10), 0
        )
        if np.mean(excess**2) <= 1 or self._halvings == MOST_HALVINGS:
            return False
        is_cut = excess > 0.25
        self.series, self._halvings = self.series.halved(is_cut), self._halvings + 1
        require_room(self.series, self.path.shape[1], len(point))
        middles = np.asarray(self._chain.middles)[is_cut]
        self.path = np.insert(self.path, np.flatnonzero(is_cut), middles, axis=0)
        self._linearise(point)
        return True

    def _seen(self) -> np.ndarray:
        """The sensors, from states of their usual sizes to data in units of their noise."""
        sensors = (
            np.asarray(self._chain.sensors) * self._sizes / self.series.std[..., None]
        )
        return sensors[~np.isnan(self.series.values)]
