"""Parameters in what was measured, under a known prior, by generalised least squares.

This takes a few factorisations, where the search of `condition` takes hundreds. It also
gives standard errors that hold when the prior suits some places better than others.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.optimize
from jax import Array

from credax.fitting import Fit
from credax.gp.functionals import Functional, nodes
from credax.gp.information import Information
from credax.gp.kernels import changed
from credax.gp.nonlinear import Start, partial_means, values_at
from credax.gp.objective import distinct
from credax.gp.operators import ZERO, Values
from credax.gp.parameters import Parameter, filled
from credax.gp.posterior import Evidence, conditioned, rounding, targets
from credax.gp.priors import Prior
from credax.gp.rows import Rows

MOST_ROUNDS = 50
# A round that gains less log-density than this is the last.
TOLERANCE = 0.1


class Regression:
    """Rounds of fitting the field, the parameters and the noise, each given the rest.

    Data of one kind share a noise level. It takes up what the model misses, so a stated
    `noise_std` is only its least. The parameter `held` stays at its guess, and
    multiplies all that the others do.

    Attributes:
        whitener: The inverse of the Cholesky factor of the readings' covariance.
        response: The readings' slope in `held`.
    """

    def __init__(
        self,
        prior: Prior,
        data: Sequence[Information],
        kinds: Sequence[str],
        held: Parameter,
    ) -> None:
        self._functionals = [x.functional for x in data]
        each = distinct([held, *nodes(self._functionals, Parameter)])
        self._names = tuple(x.name for x in each)
        # The first field is fitted with `held` at zero, where no guess can bend it.
        self._held, self._point = (
            held.guess,
            np.array([0, *(x.guess for x in each[1:])]),
        )
        self._bounds = tuple(np.array([(x.low, x.high) for x in each[1:]]).T)
        sizes = [x.size for x in self._functionals]
        kind = np.repeat(np.unique(kinds, return_inverse=True)[1], sizes)
        given = [changed(x, noise_std=x.noise_std or ZERO) for x in data]
        values, stated = map(np.asarray, jax.jit(targets)(given))
        masks = kind == np.unique(kind)[:, None]
        level = np.array([np.nanstd(values[mask]) or 1.0 for mask in masks]) / 10
        least = np.array([stated[mask].min() for mask in masks]) + 1e-6 * level
        strayed: Any = Start.cold(data).about
        for count in range(MOST_ROUNDS):
            noise = np.maximum(stated, level[kind])
            named = dict(zip(self._names, self._point, strict=True))
            root, self._evidence, about, strayed = _field(
                prior, self._functionals, named, strayed, values, noise
            )
            gain = self._improve(np.asarray(root), about)
            precision = np.sum(self.whitener**2, axis=0)
            surprise = masks @ self._weights**2 / (masks @ precision)  # MacKay's rule
            level = np.maximum(level * surprise**0.5, least)
            moves = np.log(np.maximum(stated, level[kind]) / noise)
            gain += (noise**2 * precision) @ moves**2
            if count > 1 and gain < TOLERANCE:
                return
        raise RuntimeError(
            f"The estimates did not settle in {MOST_ROUNDS} rounds. Check that the equations "
            "can explain the data, and give a `guess` nearer the truth."
        )

    def fit(self, doubt: float) -> Fit:
        """`doubt` is the share of the held parameter's effect that may be in error."""
        names, point = self._names[1:], self._point[1:]
        axes, upper = np.linalg.qr(self._slopes[:, 1:])
        scale = np.linalg.norm(upper, axis=0)
        if (is_lost := abs(np.diag(upper)) <= 1e-7 * scale).any():
            raise ValueError(
                f"The data do not pin down {names[is_lost.argmax()]}. Fix it or another "
                "parameter, or give a `guess` at which it has an effect."
            )
        # The jackknife: how the estimates move, in stds, when a reading is left out.
        pulls = self.whitener.T @ axes
        rest = np.sum(self.whitener**2, axis=0) - np.sum(pulls**2, axis=1)
        shifts = pulls * (self._weights / np.where(rest > 0, rest, np.inf))[:, None]
        variances, directions = np.linalg.eigh(shifts.T @ shifts)
        bias = doubt * self._held * np.linalg.norm(self._slopes[:, 0])
        stds = np.sqrt(variances.clip(1) + bias**2)
        root = np.linalg.solve(upper, directions * stds)
        room = np.minimum(point - self._bounds[0], self._bounds[1] - point)
        return Fit(
            dict(zip(names, point, strict=True)),
            dict(zip(names, np.linalg.norm(root, axis=1), strict=True)),
            root @ root.T,
            names,
            float(jax.tree.map(np.asarray, self._evidence).log_densities.sum()),
            True,
            point,
            self._bounds,
            room * scale < 1e-3,
        )

    def _improve(self, root: np.ndarray, about: Values) -> float:
        """Move to the best parameters for this field, and return the gain."""
        scores, start = np.asarray(self._evidence.scores), self._point
        if not np.isfinite(scores).all():
            raise ValueError(
                "The equations are NaN or infinite at some of the points. Check each "
                "`guess`, and that they are defined for every value of the fields."
            )
        inverse = scipy.linalg.solve_triangular(root, np.eye(len(root)), lower=True)
        self.whitener = inverse * np.asarray(self._evidence.is_kept)

        def readings(free: np.ndarray, held: Any = self._held) -> np.ndarray:
            """A column of them, and then one for each slope."""
            point = np.append(held, free)
            return np.asarray(_readings(self._functionals, self._names, point, about))

        first = readings(start[1:], start[0])[:, 0]
        best = scipy.optimize.least_squares(
            lambda x: self.whitener @ (readings(x)[:, 0] - first) - scores,
            start[1:],
            lambda x: self.whitener @ readings(x)[:, 2:],  # pyright: ignore[reportArgumentType]
            self._bounds,
            x_scale="jac",
            ftol=1e-12,
        )
        self._point, slopes = np.append(self._held, best.x), readings(best.x)[:, 1:]
        self.response, self._slopes = slopes[:, 0], self.whitener @ slopes
        self._weights = -best.fun @ self.whitener
        return scores @ scores / 2 - best.cost


@jax.jit
def _field(
    prior: Prior,
    functionals: Sequence[Functional],
    parameters: dict[str, Array],
    strayed: Values,
    values: Array,
    noise: Array,
) -> tuple[Array, Evidence, Values, Values]:
    """The readings' root and the field's derivatives, given how far those `strayed`."""
    functionals = filled(functionals, parameters)
    centre = partial_means(prior, Rows.of(functionals).sites)
    rows = Rows.of(functionals, jax.tree.map(jnp.add, centre, strayed))
    posterior, evidence = conditioned(prior, rows, values, noise, rounding(len(values)))
    about = partial_means(posterior, rows.sites)
    return posterior.root, evidence, about, jax.tree.map(jnp.subtract, about, centre)


@functools.partial(jax.jit, static_argnums=1)
def _readings(
    functionals: Sequence[Functional],
    names: tuple[str, ...],
    point: Array,
    about: Values,
) -> Array:
    def at(point: Array) -> Array:
        closed = filled(functionals, dict(zip(names, point, strict=True)))
        return values_at(Rows.of(closed, about), about)

    return jnp.column_stack([at(point), jax.jacfwd(at)(point)])
