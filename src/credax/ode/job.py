"""A solve as the user posed it: flat problems inside, the user's pytrees outside."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import PyTree

from credax.gauss.small import norm
from credax.ode import loop
from credax.ode.accuracy import Moments, Request, Search, missed, refine
from credax.ode.correlation import correlations, white_paths
from credax.ode.layout import Layout
from credax.ode.loop import Ending, Kept
from credax.ode.problem import Problem
from credax.ode.result import Result
from credax.ode.stepper import Reading, Stepper, choose
from credax.ode.system import System
from credax.ode.tolerance import Tolerance
from credax.tracing.derivatives import Pass, differentiable
from credax.tracing.program import Program


class Answer(NamedTuple):
    mean: PyTree
    parts: dict[str, PyTree]  # of the standard deviation, by their source
    ending: Ending
    search: Search | None  # for the tolerance that meets a request
    # Of the covariance that uncertain inputs cause. Each leaf's last axis is its columns.
    root: PyTree | None = None
    unknowns: tuple[PyTree, PyTree] | None = None  # parameters found: mean and std

    @property
    def std(self) -> PyTree:
        return combined(*self.parts.values())

    @property
    def moments(self) -> tuple[PyTree, PyTree, dict[str, PyTree], PyTree | None]:
        """The mean, the standard deviation, its parts if there are several, and `root`."""
        return self.mean, self.std, self.parts if len(self.parts) > 1 else {}, self.root


def combined(*stds: PyTree) -> PyTree:
    """The standard deviation of a sum of independent parts."""
    return stds[0] if len(stds) == 1 else jax.tree.map(_norm_or_nan, *stds)


class Task(Protocol):
    """A posed solve, of any kind."""

    @property
    def system(self) -> System: ...

    def answer(self, ts: Array, in_order: bool) -> Answer: ...

    def white_paths(self, ts: Array, key: Array, count: int) -> PyTree: ...

    def correlations(self, ts: Array) -> Array: ...

    def with_inputs_of(self, other: Any) -> Any:
        """This task's options, for the other's numbers."""
        ...

    def laws(self, t: Array, y: Array) -> PyTree:
        """If these are linear in the state and the inputs, so is the solution."""
        ...


class Job(NamedTuple):
    problem: Problem
    layout: Layout
    expand: Program | None = None  # (t, unknowns) -> the whole state
    grid_stepper: Stepper | None = None  # finds the spatial error, if that is wanted
    kept: tuple[Kept, Ending] | None = None
    request: Request | None = None

    @property
    def system(self) -> System:
        return self.problem.system

    def with_inputs_of(self, other: "Job") -> "Job":
        new = other.problem
        problem = dataclasses.replace(
            self.problem, system=new.system, y0=new.y0, agenda=new.agenda
        )
        return other._replace(problem=problem, request=self.request)

    def laws(self, t: Array, y: Array) -> PyTree:
        return self.system.field(t, y), self.state(t[None], y[None])

    def with_tolerance(self, tolerance: Tolerance) -> "Job":
        problem = dataclasses.replace(self.problem, tolerance=tolerance)
        return self._replace(problem=problem, request=None)

    def with_steps(self, ts: Array, rows: int) -> "Job":
        keep = functools.partial(loop.keep_steps, rows)
        kept = differentiable(keep, (self.problem, ts), few_inputs(self.problem))
        return self._replace(kept=kept)

    def answer(self, ts: Array, in_order: bool) -> Answer:
        """The solution at `ts`. `in_order`: these are the solve's own."""
        if self.kept is None:
            moments, search = _integrate(self.problem, ts, in_order, self.request)
        else:
            (kept, ending), search = self.kept, None
            moments = _masked(
                self.problem, ts, loop.read_kept(self.problem, kept, ts), ending
            )
        if self.expand is not None:
            moments = moments._replace(ending=_on_grid(moments.ending))
        solver = self._spread(ts, moments.mean, moments.std)
        mean = self.state(ts, moments.mean)
        if self.expand is not None and ts.dtype.itemsize < 8:
            solver = jax.tree.map(_with_rounding, solver, stop_gradient(mean))
        answer = Answer(mean, {"solver": solver}, moments.ending, search)
        return self.with_grid_error(answer, ts, in_order, moments)

    def with_grid_error(
        self, answer: Answer, ts: Array, in_order: bool, moments: Moments | None = None
    ) -> Answer:
        """`answer`, with the grid's error. `moments` may hold that already."""
        if self.grid_stepper is None:
            return answer
        ending = answer.ending
        if moments is None or moments.space is None:
            job = (
                self if answer.search is None else self.with_tolerance(answer.search[0])
            )
            problem = dataclasses.replace(
                job.problem, stepper=self.grid_stepper, dt=None
            )
            moments = _integrate(
                stop_gradient(problem), stop_gradient(ts), in_order, None
            )[0]
            ending = choose(
                moments.ending.reached < ending.reached, moments.ending, ending
            )
        assert moments.space is not None
        # The start itself is exact at the nodes.
        space = jnp.where((ts == self.problem.system.t0)[:, None], 0, moments.space)
        if self.request is not None:
            is_coarse = self.request.excess(moments.mean, space) > 1
            ending = missed(ending, is_coarse, Result.grid_too_coarse)
        parts = answer.parts | {"space": self._spread(ts, moments.mean, space)}
        return answer._replace(parts=parts, ending=ending)

    def _spread(self, ts: Array, flat: Array, std: Array) -> PyTree:
        return jax.tree.map(jnp.abs, self.deviation(ts, flat, std))

    def state(self, ts: Array, flat: Array) -> PyTree:
        unknowns = self.layout.unflatten(flat)
        return unknowns if self.expand is None else jax.vmap(self.expand)(ts, unknowns)

    def deviation(self, ts: Array, flat: Array, change: Array) -> PyTree:
        return jax.jvp(functools.partial(self.state, ts), (flat,), (change,))[1]

    def white_paths(self, ts: Array, key: Array, count: int) -> PyTree:
        """Errors scaled to unit variance, as states: samples first, then time."""
        return self.as_deviations(ts, white_paths(self.problem, ts, key, count))

    def as_deviations(self, ts: Array, paths: Array) -> PyTree:
        """Flat changes, (sample, time, unknown), as changes of the state."""
        spread = jax.vmap(lambda path: self.deviation(ts, 0 * path, path))(paths)
        return jax.tree.map(lambda x: x / 2**0.5 if jnp.iscomplexobj(x) else x, spread)

    def correlations(self, ts: Array) -> Array:
        """Between the entries of the flattened state, at each time."""
        return self.between_entries(ts, correlations(self.problem, ts))

    def between_entries(self, ts: Array, between_unknowns: Array) -> Array:
        def entries(flat: Array) -> Array:
            leaves = jax.tree.leaves(self.state(ts[:1], flat[None]))
            return jnp.concatenate(
                [
                    leaf.ravel() / (2**0.5 if jnp.iscomplexobj(leaf) else 1)
                    for leaf in leaves
                ]
            )

        matrix = jax.jacfwd(entries)(self.problem.y0)[None]
        return matrix @ between_unknowns.astype(matrix.dtype) @ matrix.conj().mT


def _integrate(
    problem: Problem, ts: Array, in_order: bool, request: Request | None
) -> tuple[Moments, Search | None]:
    saves, places = (ts, slice(None)) if in_order else problem.system.in_order(ts)
    inputs = problem, saves, stop_gradient(request)
    (*rows, ending), search = differentiable(_refined, inputs, few_inputs(problem))
    mean, std, space = jax.tree.map(lambda x: x[places], rows)
    return Moments(mean, std, space, ending), stop_gradient(search)


def _refined(inputs: tuple[Problem, Array, Request | None], how: Pass) -> Any:
    problem, ts, request = inputs
    if request is None:
        return _moments((problem, ts), how), None
    fixed, saves = stop_gradient((problem, ts))

    def at(tolerance: Tolerance) -> Moments:
        # Each solve is a kernel of its own: JAX 0.10 aborts on the search as one kernel.
        trial = dataclasses.replace(fixed, tolerance=tolerance)
        return differentiable(_moments, (trial, saves), few_inputs(trial))

    moments, search = refine(request, fixed.y0, at)
    if how.direction is None:
        return moments, search
    is_short = moments.ending.result == Result.error_not_met
    problem = dataclasses.replace(problem, tolerance=search.tolerance)
    moments = _moments((problem, ts), how)
    ending = missed(moments.ending, is_short, Result.error_not_met)
    return moments._replace(ending=ending), search


def _moments(inputs: tuple[Problem, Array], how: Pass) -> Moments:
    return _masked(*inputs, *loop.integrate(inputs, how))


def _masked(problem: Problem, ts: Array, reading: Reading, ending: Ending) -> Moments:
    """With the rounding in the standard deviation, and NaN where the solve did not go."""
    known = is_known(problem, ts, ending)[:, None]
    rows = reading.mean, norm(reading.std, reading.rounding), reading.space
    mean, std, space = jax.tree.map(lambda x: jnp.where(known, x, jnp.nan), rows)
    return Moments(mean, std, space, ending)


def is_known(problem: Problem, ts: Array, ending: Ending) -> Array:
    """Whether the solve reached each time."""
    elapsed = problem.system.elapsed(ts)
    started = (ending.result == Result.success) | (ending.counts.attempts > 0)
    return (elapsed >= 0) & (elapsed <= ending.reached) & started


def _with_rounding(std: Array, mean: Array) -> Array:
    """What a boundary fixes is rounded too, which shows in float32."""
    return jnp.where(std == 0, 4 * jnp.finfo(std.dtype).eps * abs(mean), std)


def _on_grid(ending: Ending) -> Ending:
    """Once under way, a blow-up may be the grid's."""
    result = ending.result
    blew_up = (result == Result.step_too_small) | (result == Result.field_not_finite)
    blew_up &= ending.reached > 0
    return ending._replace(result=Result.where(blew_up, Result.grid_blew_up, result))


def _norm_or_nan(*parts: Array) -> Array:
    """A time that was not reached must not put NaN in the others' derivatives."""
    unknown = functools.reduce(jnp.logical_or, map(jnp.isnan, parts))
    return jnp.where(unknown, jnp.nan, norm(*(jnp.where(unknown, 0, x) for x in parts)))


def few_inputs(problem: Problem) -> int:
    """Up to this many inputs, forward derivatives beat a reverse pass."""
    if not problem.system.is_differentiable:
        return 0
    return 48 if len(problem.y0) <= 40 else 8
