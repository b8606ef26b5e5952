"""Shortest paths under a metric, as a boundary value problem."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from credax.bvp.algebra import inverse, times
from credax.bvp.shortest import rough_path
from credax.bvp.solve import raising, solve_bvp
from credax.bvp.unknown import Unknown
from credax.gauss import Gaussian
from credax.gauss.checks import as_real, is_traced
from credax.gauss.roots import safe_sqrt
from credax.ode.forms import SecondOrder
from credax.ode.inputs import as_count, as_state, called
from credax.ode.result import Result
from credax.ode.solution import Solution
from credax.ode.uncertain import means
from credax.tracing.program import trace
from credax.tracing.pytree import pytree

# The rough length may be too short by this factor, since its segments are long.
SLACK = 1.05


@pytree
class Geodesic:
    """A distribution over shortest paths, each run at constant speed from time 0 to 1.

    Attributes:
        solution: The `Solution` for the pair (position, velocity).
    """

    solution: Solution

    @property
    def mean(self) -> Array:
        """The positions: (point, coordinate)."""
        return self.solution.mean[0]

    @property
    def std(self) -> Array:
        """The standard deviation of each position, from the solver and the inputs."""
        return self.solution.std[0]

    @property
    def length(self) -> Gaussian:
        """The length under the metric, with its `mean` and `std`."""
        return self.solution.unknowns[-1]  # pyright: ignore[reportOptionalSubscript]

    def sample(self, key: Array, count: int) -> Array:
        """Whole paths: (sample, point, coordinate)."""
        return self.solution.sample(key, count)[0]


def geodesic(
    metric: Callable[[Any, Any], Any],
    start: Any,
    end: Any,
    args: Any = None,
    *,
    points: int = 101,
    guess: Any = None,
    **options: Any,
) -> Geodesic:
    """The shortest path between two points, and its length, with error bars.

    Args:
        metric: `metric(x, args)`, written in JAX, gives a positive definite matrix, its
            diagonal, or one number for all of its diagonal.
        start: A vector, or a `Gaussian` of one.
        end: The same.
        args: Anything; it is passed to `metric`. Each `Gaussian` in it is uncertain.
        points: How many points of the path to save.
        guess: Points along a rough path, (point, coordinate), to be tried beside the
            straight line and bends of it. Give one where the way is a maze.
        **options: `rtol`, `propagation`, `max_steps` and `throw`, as in `solve_bvp`.
    """
    start, end = (
        x if isinstance(x, Gaussian) else as_real(x, name)
        for name, x in (("start", start), ("end", end))
    )
    ends, dtype = as_state(tuple(means((start, end))), "start")
    if ends[0].ndim != 1 or ends[0].shape != ends[1].shape:
        raise ValueError(
            "`start` and `end` must be vectors of one length, but have shapes "
            f"{ends[0].shape} and {ends[1].shape}."
        )
    ends = [x.astype(dtype) for x in ends]
    if not is_traced(ends) and not np.isfinite(ends).all():
        raise ValueError("`start` or `end` holds NaN or infinity. Give finite numbers.")
    if guess is not None:
        guess = as_real(guess, "guess").astype(dtype)
        if guess.ndim != 2 or guess.shape[1:] != ends[0].shape or len(guess) < 2:
            raise ValueError(
                f"`guess` must have shape (points, {len(ends[0])}), not {guess.shape}."
            )
    matrix = trace(Partial(_matrix, metric, means(args)), ends[0])
    positions, velocities, length = rough_path(matrix, *ends, guess)
    if options.get("throw", True) and not is_traced(length) and not np.isfinite(length):
        raise ValueError(
            "`metric` must be finite and positive definite from `start` to `end`. Clip its "
            "eigenvalues, or give a `guess` that stays where it is so."
        )
    solution = solve_bvp(
        SecondOrder(Partial(_acceleration, metric)),
        Partial(_conditions, metric),
        Partial(_read, (positions, velocities)),
        np.linspace(0, 1, as_count(points, "points"), dtype=dtype),
        (args, start, end, Unknown(length)),
        **options,
    )
    return _unless_longer(Geodesic(solution), length, options.get("throw", True))


def _unless_longer(found: Geodesic, rough: Array, throw: bool) -> Geodesic:
    """A failure, if the solve left the rough path for a longer geodesic."""
    solution, length = found.solution, found.length
    is_longer = length.mean - 3 * length.std > SLACK * rough  # pyright: ignore[reportOperatorIssue]
    result = Result.where(is_longer, Result.not_shortest, solution.result)
    parts = solution.mean, solution.std, solution.unknowns
    mean, std, unknowns = raising(
        jax.tree.map(lambda x: jnp.where(is_longer, jnp.nan, x), parts),
        result,
        is_longer,
        throw,
        rough.dtype,
    )
    changes = {"mean": mean, "std": std, "unknowns": unknowns, "result": result}
    return Geodesic(dataclasses.replace(solution, **changes))


def _matrix(metric: Any, args: Any, x: Array) -> Array:
    matrix = jnp.asarray(called(metric, "metric", x=x, args=args), x.dtype)
    if matrix.shape in ((), x.shape):
        return jnp.eye(len(x), dtype=x.dtype) * matrix.reshape(1, -1)
    if matrix.shape != (len(x), len(x)):
        raise ValueError(
            f"`metric` must return a matrix of shape {(len(x), len(x))}, its diagonal or "
            f"one number, but returned shape {matrix.shape}."
        )
    return (matrix + matrix.T) / 2


def _acceleration(metric: Any, t: Array, x: Array, v: Array, args: tuple) -> Array:
    """The Euler-Lagrange equation of the energy vᵀ M v."""

    def twice(x: Array) -> tuple[Array, Array]:
        matrix = _matrix(metric, args[0], x)
        return times(matrix, v), matrix

    slopes, matrix = jax.jacfwd(twice, has_aux=True)(x)
    return times(inverse(matrix), times(slopes.T, v) / 2 - times(slopes, v))


def _conditions(metric: Any, first: tuple, last: tuple, args: tuple) -> tuple:
    (x, v), (own, start, end, length) = first, args
    speed = safe_sqrt(jnp.sum(v * times(_matrix(metric, own, x), v)))
    return x - start, last[0] - end, length - speed


def _read(tables: tuple[Array, Array], t: Array) -> tuple[Array, ...]:
    known = jnp.linspace(0, 1, len(tables[0]), dtype=t.dtype)
    return tuple(jax.vmap(lambda x: jnp.interp(t, known, x), 1)(x) for x in tables)
