"""The public call."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import ArrayLike, PyTree

from credax.bvp.job import BoundaryJob
from credax.bvp.pose import Options, Posed, pose
from credax.bvp.unknown import is_special, reported
from credax.gauss import Gaussian
from credax.gauss.checks import is_traced
from credax.ode.ensemble import Ensemble
from credax.ode.propagation import Linearised, Propagation
from credax.ode.result import Result, checked, is_failure, raise_on_failure
from credax.ode.solution import Solution
from credax.ode.uncertain import ensemble_of, gaussians, means


class Outcome(NamedTuple):
    ts: Array
    moments: tuple[Any, ...]
    unknowns: Any
    result: Result
    stats: dict[str, Array]
    failed: Array


def solve_bvp(
    f: Callable[[Any, Any, Any], PyTree],
    bc: Callable[[Any, Any, Any], PyTree],
    guess: Any,
    ts: ArrayLike | list[float] | tuple[float, ...],
    args: Any = None,
    *,
    rtol: ArrayLike | None = None,
    atol: PyTree | None = None,
    continuation: Any = None,
    propagation: Propagation | None = None,
    max_steps: int | None = None,
    throw: bool = True,
) -> Solution:
    """Solve y' = f(t, y, args) with bc(y(a), y(b), args) = 0, with error bars.

    Args:
        f: The rate of change, written in JAX, in the form of the state. Or a `SecondOrder`
            equation, whose state is the pair (y, v).
        bc: `bc(ya, yb, args)` gives residuals: as many numbers as the state has, and one
            more for each unknown number.
        guess: One state, a state for each time (time first), a function of time, or an
            earlier `Solution`. Of several solutions, it chooses which is found.
        ts: The times to save, sorted. The first is a and the last is b.
        args: Anything; it is passed to `f` and `bc`. Each `Unknown` in it is solved for,
            and each `Gaussian` in it is an uncertain number.
        rtol: The relative error allowed in the answer. By default 1e-6, or 1e-4 in float32.
        atol: The absolute error allowed: one number, or a pytree like the state. By
            default, and where it is zero, it follows each component's own scale.
        continuation: Easier `args`, in the same form, with None for parts that stay. The
            problem is solved there first, and then followed to `args`.
        propagation: How Gaussians reach the solution, as in `solve`.
        max_steps: The most intervals that the mesh may have. By default 4,096; fewer from
            16 equations on.
        throw: If False, a failure gives NaN, and its cause in `result`.

    Raises:
        SolveError: If the solve fails. The message has the cause and the cure.
    """
    is_certain = not gaussians(args)
    options = Options(
        rtol, atol, None if continuation is None else means(continuation), max_steps
    )
    job, posed, times = pose(
        f, bc, guess, ts, args if is_certain else means(args), options
    )
    work: BoundaryJob | Ensemble = job
    if not is_certain:
        if continuation is None and not isinstance(propagation, Linearised):
            # Each solve is followed from the mean's, so that all lie on one branch.
            posed = dataclasses.replace(posed, continuation=_centres(args))
        posing, size = Partial(_with_args, posed, job), job.guess.states.shape[1]
        work = ensemble_of(job, posing, args, propagation, len(times), size)
    if is_certain and not is_traced((job, times)):
        work, outcome = _run_plain(job, times)
    else:
        outcome = _run(work, times)
    times, moments, found, result, stats, failed = outcome
    del stats["is_cramped"]
    moments, found = raising((moments, found), result, failed, throw, times.dtype)
    mean, std, parts, root = moments
    found = reported(args, *found)
    return Solution(times, mean, std, result, stats, None, found, parts, root, work, ())


def raising(
    value: PyTree, result: Result, failed: Array, throw: bool, dtype: np.dtype
) -> PyTree:
    """`value`, unless the solve failed. Such a failure is at no one time."""
    nowhere = np.full((), np.nan, dtype)
    if throw and is_traced(failed):
        return checked(value, result, nowhere)
    if throw and failed:
        raise_on_failure(result, nowhere)
    return value


def _centres(args: Any) -> Any:
    """The mean of each Gaussian, and None elsewhere."""
    return jax.tree.map(
        lambda x: x.mean if isinstance(x, Gaussian) else None, args, is_leaf=is_special
    )


def _with_args(posed: Posed, job: BoundaryJob, args: Any) -> BoundaryJob:
    return dataclasses.replace(posed, args=args).job(job)


def _run_plain(job: BoundaryJob, ts: Array) -> tuple[BoundaryJob, Outcome]:
    """A plain call compiles the larger room only once it sees the need."""
    while True:
        within = dataclasses.replace(job, rooms=job.rooms[:1])
        kept, outcome = _run_keeping(within, ts)
        if is_traced(outcome.failed):  # constants inside a compiled function
            return job, _run(job, ts)
        if not (outcome.failed and outcome.stats["is_cramped"] and job.rooms[1:]):
            return dataclasses.replace(within, kept=kept), outcome
        job = dataclasses.replace(job, rooms=job.rooms[1:])


@jax.jit
def _run_keeping(job: BoundaryJob, ts: Array) -> tuple[Any, Outcome]:
    job = job.with_kept()
    return job.kept, _run(job, ts)


@jax.jit
def _run(work: BoundaryJob | Ensemble, ts: Array) -> Outcome:
    answer = work.answer(ts, in_order=True)
    result, _, stats, _ = answer.ending
    return Outcome(
        ts, answer.moments, answer.unknowns, result, stats, is_failure(result)
    )
