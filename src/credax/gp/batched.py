"""Regression on large data, one mini-batch at a time.

As in Raissi's parametric Gaussian process (2017), all that is kept is a belief at some
inducing points. Here each batch adds to its precision, so their order does not matter.
"""

from collections.abc import Callable, Iterable
from typing import Any, cast

import jax
import numpy as np
import scipy.linalg

from credax.gauss.checks import is_traced
from credax.gp.inducing import Summarised, chosen, moments
from credax.gp.information import Data
from credax.gp.kernels import Kernel, changed
from credax.gp.misfit import Misfit, misfit
from credax.gp.operators import Constant, Unknown
from credax.gp.parameters import Parameter, Role, filled, number
from credax.gp.pool import (
    CHUNK,
    POINT,
    VALUE,
    VARIANCE,
    batches,
    loneliest,
    pilot,
    pooled,
    scatter,
)
from credax.gp.priors import Prior
from credax.gp.process import GP
from credax.gp.rows import Sites

BATCH, MOST_INDUCING, CANDIDATES = 1024, 4096, 4096
# With fewer readings, the exact solve is as quick.
FEWEST = 1024


def minibatch(
    data: Data, kernel: Kernel | None = None, mean: Any = None, *, inducing: int = 512
) -> GP:
    """A process given any number of readings, in linear time and constant memory.

    What the kernel and the data leave open is fitted, as by `condition`, but to a sample.

    Args:
        data: Values of one unknown, such as `gp.Data(u.at(x=xs, y=ys), values)`.
        kernel: As for `GP`.
        mean: As for `GP`.
        inducing: The most inducing points to keep. More show finer detail, and the time
            grows as their square. Detail that they miss is part of the error bars.
    """
    u = _unknown_of(data)
    if not isinstance(inducing, int | np.integer) or not 0 < inducing <= MOST_INDUCING:
        raise ValueError(
            f"`inducing` must be a whole number from 1 to {MOST_INDUCING}, not {inducing!r}."
        )
    names = list(data.functional.terms[0].points)
    is_given = isinstance(data.noise_std, Constant)
    noise = np.asarray(data.noise_std.evaluate({}, {}) if is_given else 1.0)  # pyright: ignore[reportOptionalMemberAccess]
    if not is_given and data.noise_std and np.ndim(data.noise_std.evaluate({}, {})):
        raise TypeError("`noise_std` must be numbers or one Parameter, or be left out.")

    def sites(table: np.ndarray) -> Sites:
        points: Any = dict(zip(names, table[:, POINT].T, strict=True))
        return Sites(points, {u.partial: np.ones(len(table))})  # pyright: ignore[reportArgumentType]

    def as_data(table: np.ndarray, level: Any) -> Data:
        noise_std = level * np.sqrt(table[:, VARIANCE])
        return Data(u.at(sites(table).points), table[:, VALUE], noise_std)

    count = sum(map(len, batches(data, noise, CHUNK)))
    if not count:
        raise ValueError("`values` are all NaN, so there is nothing to learn from.")
    if count < FEWEST:
        table = np.concatenate(list(batches(data, noise, CHUNK)))
        few = as_data(table, 1.0)
        few = few if is_given else changed(few, noise_std=data.noise_std)
        return GP(u, kernel, mean).condition(few)

    pool = pooled(data, noise)
    level = Constant(np.ones(())) if is_given else data.noise_std or _open_noise(pool)
    fitted = GP(u, kernel, mean).condition(as_data(pilot(pool), level))
    scale = float(number(filled(level, fitted.parameters))) ** 2
    prior, stream = fitted.prior._open, batches(data, noise, BATCH)
    summary = _summary(prior, sites, pool, stream, count, scale, inducing)
    return changed(GP(summary), parameters=fitted.parameters, _held=fitted.parameters)


def _unknown_of(data: Data) -> Unknown:
    if isinstance(data, Data) and len(data.functional.terms) == 1:
        (term,) = data.functional.terms
        if is_traced(data):
            raise TypeError("Call `minibatch` outside jit. Its result works inside.")
        u = term.expression
        if isinstance(u, Unknown) and not u.partial.along and term.weights is None:
            return u
    raise TypeError(
        "`data` must be values of one unknown, as in gp.Data(u.at(x=xs), values). "
        "`condition` the result on anything else."
    )


def _open_noise(pool: np.ndarray) -> Parameter:
    guess = scatter(pool, 2) ** 0.5 or 1e-9 * abs(pool[:, VALUE]).max() or 1e-9
    # Neighbours differ by the noise at least. The bound keeps fine detail from passing for it.
    high = guess * (1 + 2 / np.sqrt(len(pool)))
    return Parameter("noise_std", guess, 1e-6 * guess, high, role=Role.NOISE)


def _summary(
    prior: Prior,
    sites: Callable[[np.ndarray], Sites],
    pool: np.ndarray,
    stream: Iterable[np.ndarray],
    count: int,
    scale: float,
    most: int,
) -> Summarised:
    """`scale` turns the tables' variances into those of the noise."""
    size = min(len(pool), max(CANDIDATES, 2 ** int(np.log2(4 * most))))
    cells = pool.reshape(size, -1, pool.shape[1])
    picks = np.random.default_rng(0).integers(0, cells.shape[1], size)
    sample = cells[np.arange(size), picks]
    noise = max(scale * np.median(pool[:, VARIANCE]), 1e-300)
    candidates = np.concatenate([sample, pool[loneliest(pool, BATCH)]])
    points, root = chosen(prior, candidates, sites, min(most, size), count / noise)
    kept = jax.device_put(sites(points))
    own, floor = np.sum(root**2, 1), 1e-12 * root[0, 0] ** 2

    def features(table: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each row's features, residual, unresolved variance and nearest inducing point."""
        padded = np.pad(table, [(0, -len(table) % BATCH), (0, 0)], "edge")
        found = moments(prior, sites(padded), kept)
        mean, variance, cross = (np.asarray(x)[: len(table)] for x in found)
        white = scipy.linalg.solve_triangular(
            root, cross.T, lower=True, check_finite=False
        )
        rest = np.maximum(variance - np.einsum("ij,ij->j", white, white), floor)
        return white, table[:, VALUE] - mean, rest, np.argmax(cross - own[None] / 2, 1)

    # What the inducing points cannot resolve is shared by neighbours, so it does not average
    # out as noise does. Each reading therefore bears that of all the readings in its cell.
    others = np.split(pool[:: len(pool) // size], size // BATCH)
    rest, nearest = np.concatenate([features(x)[2:] for x in others], 1)
    load = np.bincount(nearest.astype(int), rest, len(root)) * count / size

    precision, pull, total = np.zeros_like(root), np.zeros(len(root)), 0.0
    for table in stream:
        white, residual, rest, nearest = features(table)
        weight = (scale * table[:, VARIANCE] + np.maximum(load[nearest], rest)) ** -0.5
        white *= weight
        precision += white @ white.T
        pull += white @ (weight * residual)
        total += float(weight @ weight)

    def belief(share: float, missed: Misfit | None) -> Summarised:
        inner = np.linalg.cholesky(np.eye(len(root)) + share * precision)
        weights = scipy.linalg.cho_solve((inner, True), share * pull)
        weights = scipy.linalg.solve_triangular(root, weights, lower=True, trans=1)
        outer, inner, weights = jax.device_put((root, inner, weights))
        return Summarised(prior, kept, outer, inner, weights, missed)

    first = belief(1.0, None)
    means = [_mean(first, sites(x)) for x in np.split(pool, len(pool) // BATCH)]
    claimed = [_variance(first, sites(x)) for x in np.split(sample, size // BATCH)]
    freedom = len(root) - np.sum(np.linalg.inv(first.precision_root) ** 2)
    missed = misfit(
        cast(Any, sites(pool).points),
        pool[:, VALUE] - np.concatenate(means),
        np.concatenate(claimed),
        freedom / count,
    )
    # Neighbours share what is missed too, so it adds to the load.
    usual = float(np.median(missed.variances))
    return belief(1 / (1 + usual * total / len(root)), missed)


_mean, _variance = jax.jit(Summarised.mean), jax.jit(Summarised.variance)
