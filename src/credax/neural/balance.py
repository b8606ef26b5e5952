"""How much each equation and each set of data counts in a round's loss.

A piece's reach is how fast its residuals change with the weights. At first all pieces are
scaled by it, so that they count alike whatever their units. Then, while what the data miss
looks like noise, the exact laws and the more precise data grow firmer. That stops where the
network could only meet them by bending away from the data.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve

from credax.neural.gauss_newton import LEAST_DAMPING, damped_root, gram
from credax.neural.loss import Loss, jacobian_of, residuals_of
from credax.neural.pools import Pool, generator_of

STEPS_IN_ROUND = 10
FIRMEST, PROBES = 1000.0, 32
SOFTEST = float(os.environ.get("SOFT", 0.03))
LEAD = 5


class Balance:
    """Called as training's `pose`.

    Attributes:
        noise: For each pool, the std of its rows, which holds what the network misses too.
    """

    def __init__(self, pools: list[Pool], is_weight: Array, rounds: int) -> None:
        self.pools, self._is_weight = pools, is_weight
        self._round, self._rounds = 0, rounds
        self._is_data = np.array([not pool.is_exact for pool in pools])
        self._firmness = 1.0
        self.fitted = np.zeros(len(pools))  # the share of each pool's rows

    def __call__(self, key: Array, point: Array) -> Loss:
        generator = generator_of(key)
        self._round += 1
        if self._round > self._rounds // 2:
            for pool in self.pools:
                pool.widen()
        self._lead = min(self._round / min(LEAD, self._rounds / 4), 1)
        chosen = [pool.chosen(generator, point) for pool in self.pools]
        rows = list(map(Pool.rows, self.pools, chosen))
        residuals = [np.asarray(residuals_of(x, point)) for x in rows]
        jacobians = [jacobian_of(x, point) for x in rows]
        reach = np.array([float(_reach(x)) or 1.0 for x in jacobians])

        def loss() -> Loss:
            scales = self._scales(chosen, residuals, reach)
            parts = map(Pool.rows, self.pools, chosen, scales)
            names = (f"{x.name} (number {i})" for i, x in enumerate(self.pools, 1))
            whole = Loss(dict(zip(names, parts, strict=True)))
            whole = whole.with_mild_prior(point, self._is_weight)
            if self._lead == 1:
                return whole
            held = 1e4 * whole.total(point, whole.residuals(point)) * ~self._is_weight
            return whole._replace(precision=whole.precision + held)

        if self._is_data.any() and self._lead == 1 and all(x.is_wide for x in self.pools):
            self._judge(loss(), point, key)
        if os.environ.get("V"):
            print(" ".join(f"{rms(r):.1e}/{g:.0e}" for r, g in zip(residuals, reach)), f"firm {self._firmness:.2g} |w| {rms(np.array(point)):.2f}", getattr(self,"dbg",""), flush=True)
        return loss()

    def _scales(self, chosen: list, residuals: list, reach: np.ndarray) -> list:
        counts = np.array(list(map(len, chosen)))
        even = 1 / (reach * counts**0.5)
        if not self._is_data.any():
            return list(even)
        noise = [
            pool.noise(index, r / (1 - share) ** 0.5)
            for pool, index, r, share in zip(
                self.pools, chosen, residuals, self.fitted, strict=True
            )
        ]
        sizes = np.array(list(map(rms, noise)))
        even /= np.max((even * sizes)[self._is_data]) or 1
        firm = even * np.where(self._is_data, self._firmness, SOFTEST ** (1 - self._lead) * self._firmness * float(os.environ.get('LAW', 1)))
        return [
            1 / np.maximum(std, 1 / most) if is_data else most
            for std, most, is_data in zip(noise, firm, self._is_data, strict=True)
        ]

    def _judge(self, loss: Loss, point: Array, key: Array) -> None:
        """By how much of the data's residuals, and of random ones, a full step would remove."""
        jacobians, residuals = loss.jacobians(point), loss.residuals(point)
        root = damped_root(gram(jacobians), loss.precision, LEAST_DAMPING)
        (some,) = np.nonzero(self._is_data)
        data = [(jacobians[i], residuals[i]) for i in some]
        pull, shares, doubt = map(np.asarray, _leverage(root, data, key))
        self.dbg = f"pull {pull:.3g} doubt {doubt:.3g} shares {shares}"
        if np.isfinite(pull + doubt):
            self.fitted[some] = np.clip(shares, 0, 0.9)
            factor = 2 if pull < doubt else 0.5 if pull > 2 * doubt else 1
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
    """For the hat matrix S: rᵀSr in units of the noise, each set's share of tr S, and tr(S − S²)."""
    residuals = jnp.concatenate([r for _, r in data])
    probes = jax.random.rademacher(key, (len(residuals), PROBES), float)
    columns = jnp.column_stack([residuals, probes])
    ends = np.cumsum([len(r) for _, r in data])[:-1]
    parts = zip(data, jnp.split(columns, ends), strict=True)
    moves = cho_solve((root, True), sum(part.T @ j for (j, _), part in parts).T)
    fitted = jnp.concatenate([j @ moves for j, _ in data])
    leverages = jnp.mean(probes * fitted[:, 1:], axis=1)
    pull = residuals @ fitted[:, 0] / (residuals @ residuals) * jnp.sum(1 - leverages)
    shares = jnp.array([x.mean() for x in jnp.split(leverages, ends)])
    return pull, shares, leverages.sum() - jnp.sum(fitted[:, 1:] ** 2) / PROBES + 0.1
