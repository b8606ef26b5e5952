"""Solve, refine the mesh, and solve again, until a twin on half the steps agrees."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.bvp import newton, refinement
from credax.bvp.collocation import LOBATTO, Interval
from credax.bvp.equations import Equations, Residual
from credax.bvp.newton import Gauge, Iterate
from credax.bvp.path import Mesh, Path, Values, path_through
from credax.bvp.smoother import Step
from credax.ode.result import Result
from credax.ode.stepper import choose
from credax.ode.tolerance import Tolerance

EARLY_MESHES, MOST_MESHES = 12, 80
# The share of the allowed error that a new mesh aims at.
AIM = 0.3


class Found(NamedTuple):
    """A solution, and what its error bars are made of."""

    path: Path
    twin: Path  # on a mesh with twice the intervals
    twin_error: Values  # as far as it is carried from node to node
    local_errors: Array  # the twin's, within each interval
    rounding: Values  # on the twin's mesh
    scale: Array
    result: Result
    is_cramped: Array  # whether more room might have helped
    iterations: Array
    meshes: Array

    @staticmethod
    def of(guess: Path) -> "Found":
        """What stands if not even the first mesh has room. One of no intervals is unwanted."""
        values, zero, is_wanted = guess.values, jnp.zeros((), np.int32), guess.mesh.count > 0
        scale, result = jnp.ones_like(values.states[0]), Result.mesh_too_large
        return Found(guess, guess, values, values.states[1:], values, scale, result, is_wanted, zero, zero)


class Round(NamedTuple):
    found: Found
    mesh: Mesh  # to solve on next
    is_twin: Array
    is_restart: Array
    restarts: Array
    strictness: Array  # the error of one interval that the whole can bear
    gauge: Gauge
    steps: Step
    is_running: Array


def search(
    equations: Equations,
    tolerance: Tolerance,
    guess: Path,
    probe: Equations | None,
    most_restarts: Array | int,
) -> Found:
    """`probe` is a change in the equations whose effect the mesh must resolve too."""
    pins = refinement.switching_times(equations.system, guess.mesh.room)
    typical = guess.sizes()
    eps = jnp.finfo(typical.dtype).eps
    least = eps**1.5 * jnp.where(typical.max() > 0, typical.max(), eps**2)
    first_gauge = Gauge(tolerance, typical, 0 * typical)

    def step(last: Round) -> Round:
        source = choose(last.is_restart, guess, last.found.twin)
        # Where the guess itself is singular, as zero often is, one beside it may not be.
        is_stuck = last.is_restart & (last.found.result == Result.singular)
        nudge = jnp.where(is_stuck, 0.1, 0).astype(typical.dtype) * first_gauge.scale
        start = path_through(
            _nudged(source, nudge), last.mesh, guess.direction, guess.order, equations.size
        )
        gauge = choose(last.is_restart, first_gauge, last.gauge)
        solved = newton.iterate(equations, start, gauge, least, last.restarts % 2 == 1, last.steps)
        path = start.with_values(solved.values)
        gauge = solved.gauge._replace(typical=path.sizes())
        survey = _survey(equations, probe, solved, path, gauge)
        is_solved = solved.result == Result.success
        is_twin = last.is_twin & is_solved
        twin_error, gap = _compare(last.found.path, path, solved, survey, gauge, is_twin)
        errors = survey.errors / last.strictness
        is_fine = is_solved & (refinement.largest(path.mesh, errors) <= 1)
        is_done = is_twin & is_fine & (gap <= 1)

        strictness = last.strictness * jnp.where(
            is_twin & (gap > 1), jnp.clip(AIM / gap, 1e-4, 0.5), 1
        )
        wants_twin = is_fine & ~is_twin
        # Late meshes keep their nodes, so that the search ends.
        is_late = (strictness < 1) | (last.found.meshes >= EARLY_MESHES)
        fewest = jnp.where(is_late, jnp.where(is_twin, 0.5, 1), 0.4)
        pieces = refinement.pieces(path.mesh, survey.errors / (AIM * strictness), fewest)
        pieces = jnp.where(is_late & ~is_twin, jnp.ceil(pieces), pieces)
        pieces = jnp.where(is_solved, jnp.where(wants_twin, 2, pieces), 2)
        mesh = refinement.divided(path.mesh, pieces.astype(typical.dtype), pins)
        restarts, meshes = last.restarts + ~is_solved, last.found.meshes + 1
        is_full = (mesh.count > mesh.room) | (meshes >= MOST_MESHES)
        is_hopeless = restarts > most_restarts
        is_cramped = is_full & ~is_done & ~is_hopeless
        found = Found(
            choose(is_twin, last.found.path, path),
            path,
            twin_error,
            survey.absolute,
            solved.rounding,
            gauge.scale,
            Result.where(is_cramped & is_solved, Result.mesh_too_large, solved.result),
            is_cramped,
            last.found.iterations + solved.count,
            meshes,
        )
        is_running = ~(is_done | is_full | is_hopeless)
        return Round(
            found, mesh, wants_twin, ~is_solved, restarts, strictness, gauge, solved.smoother.steps, is_running
        )

    zero, yes = jnp.zeros((), np.int32), jnp.array(True)
    found = Found.of(guess)
    mesh = guess.mesh
    if pins is not None:
        mesh = refinement.divided(mesh, jnp.ones_like(mesh.nodes[1:]), pins)
    strictness = jnp.ones_like(least)
    first = Round(
        found, mesh, ~yes, yes, zero, strictness, first_gauge, Step.blank(guess), found.is_cramped & (mesh.count <= mesh.room)
    )
    return jax.lax.while_loop(lambda last: last.is_running, step, first).found


def _nudged(path: Path, nudge: Array) -> Callable[[Array], Array]:
    def curve(elapsed: Array) -> Array:
        return path(elapsed) + (1 + elapsed / path.mesh.nodes[-1])[:, None] * nudge[None]

    return curve


def _survey(
    equations: Equations, probe: Equations | None, solved: Iterate, path: Path, gauge: Gauge
) -> refinement.Survey:
    smoother = solved.smoother
    if probe is None:
        defects = refinement.defects_between(equations, path)
        return refinement.survey(smoother, path, defects, gauge)

    def defects_at(equations: Equations, values: Values) -> Array:
        return refinement.defects_between(equations, path.with_values(values))

    pushed = jax.jvp(lambda x: x.residual(path), (equations,), (probe,))[1]
    change = path.with_values(smoother.solve(pushed))
    defects, slopes = jax.jvp(defects_at, (equations, path.values), (probe, change.values))
    # A derivative has no bars, and may be far smaller than the solution or far larger.
    rtol, atol = gauge.tolerance
    sizes = change.sizes()
    growth = jnp.maximum((sizes / gauge.scale).max(), 1)
    loose = Gauge(
        Tolerance(10 * rtol, atol), sizes + 1e-3 * gauge.typical, growth * gauge.noise
    )
    own = refinement.survey(smoother, path, defects, gauge)
    errors = refinement.survey(smoother, change, slopes, loose).errors
    return own._replace(errors=jnp.maximum(own.errors, errors))


def _compare(
    path: Path,
    twin: Path,
    solved: Iterate,
    survey: refinement.Survey,
    gauge: Gauge,
    is_twin: Array,
) -> tuple[Values, Array]:
    """The twin's own error, and the largest of the path's in units of what is allowed."""
    mesh = Mesh(twin.mesh.nodes, jnp.where(is_twin, twin.mesh.count, 0), False)
    smoother = solved.smoother
    smoother = smoother._replace(path=Path(mesh, twin.values, twin.direction, twin.order))
    # Beside a jump in the field the twins can agree by chance, but this cannot vanish.
    defects = jnp.broadcast_to(survey.defects[:, None], twin.values.rates.shape)
    blank = jax.tree.map(jnp.zeros_like, smoother.rounding)
    twin_error = smoother.solve(Residual(defects, blank.gaps, blank.conditions))

    def excess(row: tuple[Interval, Array, Array]) -> Array:
        interval, error, rounding = row
        shares = LOBATTO[::2]
        states = twin.within(interval, shares)
        gap = abs(path(interval.elapsed(shares)) - states).max(axis=0) + abs(error)
        allowed = gauge.allowed(abs(states).max(axis=0))
        return (gap / (allowed + 4 * interval.jitter(states) + 30 * abs(rounding))).max()

    excesses = mesh.each(excess, (twin.intervals, twin_error.states[:-1], solved.rounding.states[:-1]))
    return twin_error, refinement.largest(mesh, excesses)
