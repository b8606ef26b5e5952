"""The public call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jaxtyping import ArrayLike, PyTree

from credax.gauss.checks import is_traced
from credax.ode.calibration import Calibration
from credax.ode.ensemble import Ensemble
from credax.ode.events import Dose, Event, Jump
from credax.ode.from_diffrax import as_field, with_controller
from credax.ode.job import Job
from credax.ode.method import Formula
from credax.ode.model import Model
from credax.ode.pose import Options, pose
from credax.ode.propagation import Propagation
from credax.ode.result import (
    checked,
    is_failure,
    is_held_by_stiffness,
    raise_on_failure,
)
from credax.ode.solution import Events, Solution
from credax.ode.uncertain import gaussians, pose_uncertain


def solve(
    f: Callable[[Any, Any, Any], PyTree],
    y0: PyTree,
    ts: ArrayLike | list[float] | tuple[float, ...],
    args: Any = None,
    *,
    rtol: ArrayLike | None = None,
    atol: PyTree | None = None,
    error: PyTree | None = None,
    relative_error: PyTree | None = None,
    dt: ArrayLike | None = None,
    dtmax: ArrayLike | None = None,
    stepsize_controller: Any = None,
    method: Formula | None = None,
    calibration: Calibration | None = None,
    events: Sequence[Dose | Jump | Event] | Dose | Jump | Event = (),
    mass: PyTree | None = None,
    invariants: Callable[[Any, Any, Any], PyTree] | None = None,
    propagation: Propagation | None = None,
    process_std: PyTree | None = None,
    process_cov: ArrayLike | None = None,
    max_steps: int | None = None,
    max_events: int | None = None,
    dense: bool = False,
    progress: bool = False,
    throw: bool = True,
) -> Solution:
    """Solve y' = f(t, y, args), with error bars.

    Args:
        f: The rate of change, written in JAX, in the form of `y0`. Or a `SecondOrder`
            equation, a `PDE` or a Diffrax `ODETerm`.
        y0: The state at `ts[0]`: a number, an array or any pytree of them. It, or any
            part of it, may be a `Gaussian`.
        ts: The times to save, sorted forward or backward. They do not affect the steps.
        args: Anything; it is passed to `f`. Each `Gaussian` in it is an uncertain number.
        rtol: The relative error allowed in a step. By default 1e-6, or 1e-4 in float32.
        atol: The absolute error allowed in a step: one number, or a pytree like `y0`.
            By default, and where it is zero, it follows each component's own scale.
        error: In place of tolerances, the absolute error allowed in the answer: one number,
            or a pytree like `y0`. The solve is refined until twice its error bars meet it.
        relative_error: The same, as a share of each component's largest saved value.
            Given both, their sum is allowed.
        dt: A fixed step size, in place of adaptive steps.
        dtmax: The longest step allowed.
        stepsize_controller: One of Diffrax's, for its tolerances, `dtmax` and jump times.
        method: `Auto`, which is the default, `EK0` or `EK1`. A PDE chooses between
            `Exponential` and `Implicit`.
        calibration: `TwinGrid`, which is the default, `PerStep` or `Global`.
        events: Any of `Dose`, `Jump` and `Event`.
        mass: M in M y' = f: a matrix over the flattened state, or its diagonal in the
            form of `y0`. If it is singular, the algebraic part of `y0` is a first guess.
        invariants: `invariants(t, y, args)` gives numbers that keep their first values.
        propagation: How Gaussians reach the solution: `Quadrature`, `Linearised`,
            `SigmaPoints` or `Samples`. By default the first, unless `f` is linear.
        process_std: White noise on `f`, per square root of time: one number, or a pytree
            like `y0`. Its effect is linearised about the solution.
        process_cov: In its place, the covariance per unit time over the flattened state.
        max_steps: When to give up. By default a million steps for up to ten equations,
            falling to 100,000 for a hundred or more; 8,192 with `dense=True`.
        max_events: How often `Event`s may fire. By default 1,000; fewer on large systems.
        dense: Keep the steps, so that `Solution.evaluate` need not solve again.
        progress: Show a progress bar.
        throw: If False, a failure gives NaN from there on, and its cause in `result`.

    Raises:
        SolveError: If the solve fails. The message has the time, the cause and the cure.
    """
    options = Options(
        rtol,
        atol,
        dt,
        dtmax,
        method,
        calibration,
        events,
        mass,
        invariants,
        max_steps,
        max_events,
        dense,
        progress,
        throw,
        error,
        relative_error,
    )
    f, options = as_field(f), with_controller(options, stepsize_controller)
    uncertainty = propagation, process_std, process_cov
    is_certain = all(x is None for x in uncertainty) and not gaussians((y0, args))

    def run(options: Options) -> tuple[Any, ...]:
        if is_certain:
            job, times, rows = pose(f, y0, ts, args, options)
        else:
            (job, times), rows = (
                pose_uncertain(f, y0, ts, args, options, *uncertainty),
                0,
            )
        return job, *_run(job, times, rows)

    job, times, moments, result, stats, fired, found, failed = run(options)
    may_retry = method is None and not is_traced(failed)
    if isinstance(f, Model) and may_retry and failed and is_held_by_stiffness(result):
        retry = run(options._replace(method=f.stiff_method()))
        job, times, moments, result, stats, fired, found, failed = retry
    if is_traced(failed):
        if throw:
            moments, fired = checked((moments, fired), result, stats["time_reached"])
    elif throw and failed:
        raise_on_failure(result, stats["time_reached"])
    elif fired is not None:
        fired = fired.trimmed()
    axes = f.coordinates() if isinstance(f, Model) else {}
    nodes = tuple((name, tuple(x.tolist())) for name, x in axes.items())
    if found is not None and isinstance(job, Job):
        tolerance, kept = found
        job = job.with_tolerance(tolerance)._replace(kept=kept)
    mean, std, parts, root = moments
    return Solution(
        times, mean, std, result, stats, fired, None, parts, root, job, nodes
    )


@functools.partial(jax.jit, static_argnums=2)
def _run(work: Job | Ensemble, ts: Array, rows: int) -> tuple[Any, ...]:
    job = work if isinstance(work, Job) else work.job
    assert isinstance(job, Job)
    if rows and job.request is None:
        work = job = job.with_steps(ts, rows)
    answer = work.answer(ts, in_order=True)
    (result, reached, counts, log), search = answer.ending, answer.search
    stats = {
        "steps": counts.steps,
        "rejected": counts.rejected,
        "jacobian_steps": counts.jacobian_steps,
        "time_reached": job.problem.system.time(reached),
    }
    if search is not None:
        stats |= {
            "rtol": search.tolerance.rtol,
            "solves": search.solves,
            "attempts_in_all": search.attempts,
        }
        job = job.with_tolerance(search.tolerance)
        job = job.with_steps(ts, rows) if rows else job
    # What the solution needs, to give the same numbers at other times.
    found = (job.problem.tolerance, job.kept) if rows or search is not None else None
    fired = None
    if log is not None:
        spread = jax.tree.map(abs, job.layout.unflatten(log.std))
        fired = Events(
            log.total,
            log.which,
            log.time,
            log.time_std,
            job.layout.unflatten(log.mean),
            spread,
        )
    return ts, answer.moments, result, stats, fired, found, is_failure(result)
