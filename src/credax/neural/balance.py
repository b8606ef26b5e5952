"""How much each equation and each set of data counts in a round's loss.

A piece's reach is how fast its residuals change with the weights. Scaled by it, pieces count
alike whatever their units. Where there are data, the laws start soft, since a trivial field
often obeys them. Later, while what the data miss looks like noise, the laws and the more precise
data grow firmer. That stops where the network could only follow by bending away from the data.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve

from credax.neural.gauss_newton import LEAST_DAMPING, damped_root, gram
from credax.neural.loss import Loss, jacobian_of, residuals_of
from credax.neural.pools import Pool, generator_of

STEPS_IN_ROUND = 10
# The rounds in which the reach is measured, and those in which the laws firm up. For half of the
# latter, the parameters stay at their guesses. After a share of all rounds, each takes more rows.
MEASURING, LEAD, WIDENING = 3, 5, 0.6
SOFTEST, FIRMEST = 0.03, 1000.0
# How a law counts beside the data: on an unknown that is measured, and on others alone. Those
# could become trivial at no cost to the data.
MEASURED, UNMEASURED = 0.3, 0.025
PROBES = 32
# The share of all rounds in which a law that marches spreads over its region.
MARCHING = 0.6


class Balance:
    """Called as training's `pose`, for about so many `rounds`.

    Attributes:
        reach: For each pool.
        fitted: For each pool of data, the share of its noise that the fit takes up.
    """

    def __init__(self, pools: list[Pool], is_weight: Array, rounds: int) -> None:
        self.pools, self._is_weight, self._rounds = pools, is_weight, rounds
        self._is_data = np.array([not pool.is_law for pool in pools])
        measured = {u for pool in pools if not pool.is_law for u in pool.unknowns}
        self._trust = np.array(
            [MEASURED if x.unknowns & measured else UNMEASURED for x in pools]
        )
        self._round, self._firmness = 0, 1.0
        self.reach, self.fitted = np.ones(len(pools)), np.zeros(len(pools))

    def __call__(self, key: Array, point: Array) -> Loss:
        pools, generator, has_data = self.pools, generator_of(key), self._is_data.any()
        self._round += 1
        lead = min(self._round / np.clip(self._rounds / 4, 1, LEAD), 1)
        if has_data and self._round > WIDENING * self._rounds:
            for pool in pools:
                pool.widen()
        for pool in pools:
            pool.advance(self._round / (MARCHING * max(self._rounds, 1)))
        chosen = [pool.chosen(generator, point) for pool in pools]
        rows = list(map(Pool.rows, pools, chosen))
        residuals = [np.asarray(residuals_of(x, point)) for x in rows]
        # Later, a network could make a piece count less by growing steep.
        if self._round <= MEASURING:
            self.reach = np.array(
                [float(_reach(jacobian_of(x, point))) or 1 for x in rows]
            )

        def loss() -> Loss:
            parts = map(Pool.rows, pools, chosen, self._scales(chosen, residuals, lead))
            names = (f"{x.name} (number {i})" for i, x in enumerate(pools, 1))
            whole = Loss(dict(zip(names, parts, strict=True)))
            determined = self.fitted @ list(map(len, chosen))
            whole = whole.with_prior(point, self._is_weight, determined)
            if lead > 0.5:
                return whole
            held = 1e4 * whole.total(point, whole.residuals(point)) * ~self._is_weight
            return whole._replace(precision=whole.precision + held)

        if has_data and lead == 1 and all(x.is_law or x.is_wide for x in pools):
            self._judge(loss(), point, key)
        return loss()

    def missed(self, point: Array) -> np.ndarray:
        """If laws alone were given, how far each is missed, as a share of what all ask.

        The worst rows do not count: no network meets a jump, but its harm stays near it.
        """
        if self._is_data.any():
            return np.zeros(len(self.pools))
        missed, asked = (
            [pool.residuals(x, np.arange(pool.size)) for pool in self.pools]
            for x in (point, 0 * point)
        )
        whole = rms(list(map(rms, asked)) / self.reach) or np.inf
        return [np.quantile(abs(r), 0.8) for r in missed] / self.reach / whole

    def _scales(self, chosen: list, residuals: list, lead: float) -> list:
        even = 1 / (self.reach * np.sqrt(list(map(len, chosen))))
        if not self._is_data.any():
            return list(even)
        noise = [
            pool.noise(index, r / (1 - share) ** 0.5)
            for pool, index, r, share in zip(
                self.pools, chosen, residuals, self.fitted, strict=True
            )
        ]
        even /= np.max((even * list(map(rms, noise)))[self._is_data]) or 1
        firmest = self._firmness * even
        return [
            1 / np.maximum(std, 1 / most)
            if is_data
            else most * trust * SOFTEST ** (1 - lead)
            for std, most, trust, is_data in zip(
                noise, firmest, self._trust, self._is_data, strict=True
            )
        ]

    def _judge(self, loss: Loss, point: Array, key: Array) -> None:
        """By how much of the data's residuals, and of random ones, a full step would remove."""
        jacobians, residuals = loss.jacobians(point), loss.residuals(point)
        root = damped_root(gram(jacobians), loss.precision, LEAST_DAMPING)
        (some,) = np.nonzero(self._is_data)
        data = [(jacobians[i], residuals[i]) for i in some]
        pull, by_noise, shares = map(np.asarray, _leverage(root, data, key))
        if np.isfinite(pull + by_noise):
            self.fitted[some] = np.clip(shares, 0, 0.9)
            factor = 2 if pull < by_noise else 0.5 if pull > 2 * by_noise else 1
            self._firmness = np.clip(factor * self._firmness, 1, FIRMEST)


def rms(x: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(x))))


@jax.jit
def _reach(jacobian: Array) -> Array:
    return jnp.sqrt(jnp.sum(jacobian**2, axis=1).mean())


@jax.jit
def _leverage(
    root: Array, data: list[tuple[Array, Array]], key: Array
) -> tuple[Array, Array, Array]:
    """For the hat matrix S: rᵀSr over the noise's variance, tr(S − S²), and each set's mean Sᵢᵢ."""
    residuals = jnp.concatenate([r for _, r in data])
    probes = jax.random.rademacher(key, (len(residuals), PROBES), float)
    columns = jnp.column_stack([residuals, probes])
    ends = np.cumsum([len(r) for _, r in data])[:-1]
    parts = zip(data, jnp.split(columns, ends), strict=True)
    moves = cho_solve((root, True), sum(part.T @ j for (j, _), part in parts).T)  # pyright: ignore[reportAttributeAccessIssue]
    fitted = jnp.concatenate([j @ moves for j, _ in data])
    leverages = jnp.mean(probes * fitted[:, 1:], axis=1)
    pull = residuals @ fitted[:, 0] / (residuals @ residuals) * jnp.sum(1 - leverages)
    by_noise = leverages.sum() - jnp.sum(fitted[:, 1:] ** 2) / PROBES + 0.1
    return pull, by_noise, jnp.array([x.mean() for x in jnp.split(leverages, ends)])
