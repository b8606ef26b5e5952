"""The exact likelihood of linear dynamics and sensors, by the cheapest valid route."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from credax.gauss.checks import Numbers, is_traced
from credax.gauss.spread import Spread
from credax.infer import kalman, modes, regression
from credax.infer.doses import Doses
from credax.infer.exponential import transitions
from credax.infer.staging import batch_max, hoisted
from credax.infer.times import Times
from credax.ode.limits import require_memory
from credax.tracing.slope import Term, total


class Linear(NamedTuple):
    """dx = (A x + forcing) dt + process noise, from x ~ N(mean, start)."""

    drift: list[Term]
    modes: modes.Modes | None
    forcing: Numbers
    mean: Numbers
    start: Spread
    process: Spread
    times: Times

    def path(self) -> Array:
        """The mean at each data time."""
        if self.modes is not None:
            return modes.path(self.modes, self.mean, self.forcing, self.times.elapsed)
        matrices, offsets, _, index = self.transitions(None)
        return _path(matrices, offsets, index, self.mean)

    def dosed_path(self, doses: Doses) -> Array:
        times, amounts, places = doses.among(self.times.knots)
        matrices, offsets, _, index = self._replace(times=times).transitions(None)
        return _rows(_path(matrices, offsets, index, self.mean, amounts), places)

    def log_likelihood(
        self, sensors: Numbers, targets: Numbers, noise: Spread, missing: Numbers
    ) -> Array:
        """Of targets[k] = sensors[k] @ x(t[k]) + noise. One matrix may serve all k."""

        def given(missing: Numbers) -> Array:
            if self.process.is_zero() and not noise.is_singular():
                return self._regress(sensors, targets, noise, missing)
            return self._filter(sensors, targets, noise, missing)

        variances = tuple(
            x.common_variance() for x in (self.start, self.process, noise)
        )
        isotropic = all(x is not None for x in variances) and _orthonormal(sensors)
        if (eigen := self.modes) is not None and isotropic:
            steps, skipped = self.times.steps, missing.all(axis=1)
            inputs = self.mean, self.forcing, steps, sensors[0], targets, skipped
            irregular = (missing.any(axis=1) & ~skipped).any()

            def quick() -> Array:
                return modes.log_likelihood(eigen, *inputs, variances)

        elif is_traced(missing) and not is_traced(
            (self.drift, self.start, self.process, self.times, sensors, noise)
        ):
            irregular = missing.any()

            def quick() -> Array:
                return given(np.zeros(missing.shape, bool))

        else:
            return given(missing)
        if not is_traced(irregular):
            return given(missing) if irregular else quick()
        # Traced data show their gaps only at run time.
        return lax.cond(
            batch_max(irregular), jax.checkpoint(lambda: given(missing)), quick
        )

    def _regress(
        self, sensors: Numbers, targets: Numbers, noise: Spread, missing: Numbers
    ) -> Array:
        _check_size(targets.size * len(self.mean))
        rows = sensors[0] if len(sensors) == 1 else np.eye(len(self.mean))
        if self.modes is not None:
            path = self.path()
            responses = modes.responses(self.modes, rows, self.times.elapsed)
        else:
            matrices, offsets, _, index = self.transitions(None)
            path = _path(matrices, offsets, index, self.mean)
            responses = _responses(matrices, index, rows)
        if len(sensors) > 1:
            responses = _product(sensors, responses)
        factors = regression.factorise(responses, self.start, noise, missing)
        residuals = _residuals(targets, sensors, path)
        return regression.log_likelihood(residuals, noise, missing, factors)

    def _filter(
        self, sensors: Numbers, targets: Numbers, noise: Spread, missing: Numbers
    ) -> Array:
        _check_size(len(targets) * (targets.shape[1] + len(self.mean)) ** 2)
        steps, data = self.transitions(self.process), (sensors, targets, noise, missing)
        return kalman.exact(
            steps, self.mean, self.start, *data, is_traced(self.process)
        )

    def transitions(self, process: Spread | None) -> tuple:
        """Each distinct step's matrix, offset and covariance, and each step's index."""
        steps, index = self.times.distinct_steps()
        drift, size = total(self.drift), len(self.mean)
        _check_size(8 * len(steps) * size**2)
        # Integrating the identity lets an unknown forcing leave the rest concrete.
        apart = is_traced(self.forcing) and not is_traced((drift, process, steps))
        inputs = np.eye(size) if apart else _column(self.forcing)
        matrices, forced, covs = transitions(drift, inputs, process, steps)
        return (
            matrices,
            forced @ self.forcing if apart else _squeezed(forced),
            covs,
            index,
        )


def _check_size(entries: int) -> None:
    cure = "Use fewer unknowns, or fewer or evenly spaced times."
    require_memory(entries, jnp.result_type(float), "This likelihood", cure)


def _orthonormal(sensors: Numbers) -> bool:
    if is_traced(sensors) or len(sensors) > 1:
        return False
    matrix = np.asarray(sensors[0])
    error = matrix.T @ matrix - np.eye(matrix.shape[1])
    return bool(np.abs(error).max() <= 8 * np.finfo(matrix.dtype).eps)


@hoisted
def _path(
    matrices: Array,
    offsets: Array,
    index: Numbers,
    mean: Numbers,
    doses: Array | None = None,
) -> Array:
    def step(x: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        x = matrices[row[0]] @ x + row[1]
        return x, x

    added = offsets[index] if doses is None else offsets[index] + doses
    return lax.scan(step, mean, (index, added))[1]


@hoisted
def _responses(matrices: Array, index: Numbers, rows: Numbers) -> Array:
    # Exponentials of one matrix commute, so only the observed rows need carrying.
    def step(rows: Array, which: Array) -> tuple[Array, Array]:
        rows = rows @ matrices[which]
        return rows, rows

    return lax.scan(step, rows, index)[1]


@hoisted
def _residuals(targets: Numbers, sensors: Numbers, path: Array) -> Array:
    if len(sensors) == 1:
        return targets - path @ sensors[0].T
    return targets - jnp.einsum("tmn,tn->tm", sensors, path)


_product = hoisted(jnp.matmul)
_rows = hoisted(lambda rows, index: rows[index])
_column = hoisted(lambda vector: vector[:, None])
_squeezed = hoisted(lambda columns: columns[..., 0])
