"""A local minimum within bounds, and the curvature there, in any units."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.optimize

from credax.fitting.posterior import Cost

# One round moves a number by at most this many times its size.
REACH = 4.0
STEPS_IN_ROUND = 30


class Box(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    typical: np.ndarray  # a positive size for each number

    def holds(self, point: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """Which numbers have nothing to gain before a bound stops them."""
        room = np.where(slope > 0, point - self.low, self.high - point)
        return (slope != 0) & (room < 1e-6 / np.maximum(abs(slope), 1e-300))


class Minimum(NamedTuple):
    point: np.ndarray
    value: float
    # How much lower the cost would go if it were quadratic. It is 0.5 at one std.
    shortfall: float


def _nudge() -> float:
    """The step of a difference, in stds: above the gradient's noise, and no more."""
    return 0.01 if jnp.result_type(float) == np.float64 else 0.1


def hessian(
    cost: Cost, point: np.ndarray, box: Box, central: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """By differences of the gradient, and their steps. `central` lengthens two-sided ones."""
    slope = cost(point)[1]

    def change(i: int, step: float) -> np.ndarray | None:
        moved = point.copy()
        moved[i] += step
        if not box.low[i] <= moved[i] <= box.high[i] or moved[i] == point[i]:
            return None
        value, new = cost(moved)
        return (new - slope) / (moved[i] - point[i]) if value < np.inf else None

    def column(i: int) -> tuple[np.ndarray, float]:
        size, width = abs(point[i]) or box.typical[i], box.high[i] - box.low[i]
        step, found = _nudge() ** 2 * size, None
        for _ in range(6):
            bend = change(i, step)
            bend = change(i, -step) if bend is None else bend
            if bend is None and found is None:
                step /= 30
                continue
            if bend is None:
                break
            found = bend, step
            rate = max(abs(bend[i]) ** 0.5, _nudge() * abs(slope[i]))
            # A number with no effect is not sent far, where solves may be slow to fail.
            wanted = min(_nudge() / rate if rate else size, width / 8)
            if 0.3 < wanted / step < 3:
                break
            step *= np.clip(wanted / step, 1e-3, 1e3)
        bend, step = found or (0 * slope, step)
        if central:
            sides = [change(i, sign * central * step) for sign in (1, -1)]
            sides = [x for x in sides if x is not None]
            bend = np.mean(sides, axis=0) if sides else bend
        return bend, step

    columns, steps = zip(*map(column, range(len(point))), strict=True)
    return np.array(columns).T, np.array(steps)


def minimise(
    cost: Cost, point: np.ndarray, box: Box, tolerance: float, rounds: int
) -> Minimum:
    """Rounds of SciPy's SLSQP, each in coordinates that make the curvature one."""
    (value, slope), shortfall = cost(point), np.inf
    for _ in range(rounds if value < np.inf else 0):
        bends, steps = hessian(cost, point, box)
        size = np.maximum(abs(point), np.minimum(steps / _nudge(), box.typical))
        size = np.where(slope != 0, np.maximum(size, steps), size)
        moving = ~box.holds(point, slope)
        basis = _whitening(bends, slope, size)
        inner = _whitening(bends[np.ix_(moving, moving)], slope[moving], size[moving])
        shortfall = np.sum((slope[moving] @ inner) ** 2) / 2
        low = np.maximum(box.low, point - REACH * size)
        near = Box(low, np.minimum(box.high, point + REACH * size), size)
        new = point
        if shortfall > tolerance:
            new = _descend(cost, point, basis, near, shortfall, tolerance)
        if value - cost(new)[0] < tolerance:
            new = _off_saddle(cost, point, bends * np.outer(moving, moving), near)
        if value - cost(new)[0] < tolerance:
            break
        point, (value, slope) = new, cost(new)
    return Minimum(point, value, shortfall)


def _whitening(bends: np.ndarray, slope: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Steps of unit curvature, which counts as positive and keeps a step within `size`."""
    metric = (bends + bends.T) / 2 * np.outer(size, size)
    damping = abs(slope) * size + 1e-6
    scale = np.sqrt(abs(np.diag(metric)) + damping)
    bend, axes = np.linalg.eigh(metric / np.outer(scale, scale))
    bend = abs(bend) + (damping / scale**2) @ axes**2
    return (size / scale)[:, None] * axes / np.sqrt(bend + 1e-12)


def _off_saddle(
    cost: Cost, point: np.ndarray, bends: np.ndarray, box: Box
) -> np.ndarray:
    """A guess of zero, or of two equal rates, is often level by symmetry."""
    metric = (bends + bends.T) / 2 * np.outer(box.typical, box.typical)
    bend, axes = np.linalg.eigh(metric)
    if bend[0] > -1e-3:
        return point
    step = box.typical * axes[:, 0] * min(0.1, (-bend[0]) ** -0.5)
    trials = point, *(np.clip(point + x, box.low, box.high) for x in (step, -step))
    return min(trials, key=lambda x: cost(x)[0])


def _descend(
    cost: Cost,
    start: np.ndarray,
    basis: np.ndarray,
    box: Box,
    shortfall: float,
    tolerance: float,
) -> np.ndarray:
    """The best point met. SLSQP, unlike L-BFGS-B, steps back from an infinite cost."""
    first, unit = cost(start)[0], max(shortfall, 1)
    best, basis = (first, start), basis * unit**0.5
    lengths = np.linalg.norm(basis, axis=1)
    snap = 1e-9 * np.minimum(lengths, box.typical)

    def whitened(z: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        point = start + basis @ np.nan_to_num(z)
        point = np.where(point < box.low + snap, box.low, point)
        point = np.where(point > box.high - snap, box.high, point)
        if cost(point)[0] == np.inf:  # a bound may be open, as a half-normal prior's is
            point = np.clip(point, box.low + snap, box.high - snap)
        value, slope = cost(point)
        best = (value, point) if value < best[0] else best
        return (value - first) / unit, slope @ basis / unit

    ends = ((end - start) / lengths for end in (box.low, box.high))
    scipy.optimize.minimize(
        whitened,
        0 * start,
        jac=True,
        method="SLSQP",
        constraints=scipy.optimize.LinearConstraint(basis / lengths[:, None], *ends),
        options={"ftol": tolerance / unit / 10, "maxiter": STEPS_IN_ROUND},
    )
    return best[1]


def covariance(
    cost: Cost, point: np.ndarray, box: Box
) -> tuple[np.ndarray, np.ndarray]:
    """The inverse Hessian, and which numbers press against a bound.

    A number that the Hessian does not pin down has infinite variance.
    """
    slope = cost(point)[1]
    first, steps = hessian(cost, point, box, central=2.0)
    scale = np.sqrt(abs(np.diag(first)))
    scale = np.where(scale > 0, scale, 1 / steps)
    first = first / np.outer(scale, scale)
    # A level ridge may end on a bound, and is then no better known.
    moving = ~box.holds(point, slope) | (abs(slope / scale) < 0.01)
    # Along a curved ridge, curvature comes only from missing its crest. So a second
    # Hessian, a Newton step on and by shorter differences, shows what to believe.
    newton = np.zeros_like(point)
    inverse = np.linalg.pinv(first[np.ix_(moving, moving)], rtol=_nudge() ** 2)
    newton[moving] = -np.clip(inverse @ (slope / scale)[moving], -0.1, 0.1)
    closer = np.clip(point + newton / scale, box.low, box.high)
    closer = closer if cost(closer)[0] < np.inf else point
    second = hessian(cost, closer, box, central=1.0)[0] / np.outer(scale, scale)

    def inverted(kept: np.ndarray) -> np.ndarray:
        part = np.ix_(kept, kept)
        bend, axes = np.linalg.eigh((second + second.T)[part] / 2)
        error = np.linalg.norm(axes.T @ (second - first)[part], axis=1)
        doubt = np.maximum(
            4 * error, max(100 * jnp.finfo(jnp.result_type(float)).eps, 1e-10)
        )
        is_firm = bend > doubt
        firm = axes[:, is_firm] / bend[is_firm] @ axes[:, is_firm].T
        loose = (axes**2 / np.minimum(doubt, 1e-3))[:, ~is_firm].sum(axis=1)
        cov = np.zeros_like(first)
        cov[part] = firm / np.outer(scale, scale)[part]
        unknown = ~kept
        unknown[kept] = loose > 0.1 * np.diag(firm)
        cov[unknown] = cov[:, unknown] = 0
        cov[unknown, unknown] = np.inf
        return cov

    cov = inverted(np.ones_like(moving))
    # On a bound, a minimum need not curve upwards.
    return cov if np.isfinite(cov).all() else inverted(moving), ~moving
