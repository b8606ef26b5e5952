"""Solve, refine the mesh, and solve again, until a twin on half the steps agrees."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.bvp.equations import Equations
from credax.bvp.newton import Gauge, iterate
from credax.bvp.path import Mesh, Path, Values, path_through
from credax.bvp.pins import switching_times
from credax.bvp.refinement import divided, pieces
from credax.bvp.smoother import Step
from credax.bvp.survey import compare, survey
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
    local_errors: Array  # in each of its intervals, as far as the twins share them
    rounding: Values  # on the twin's mesh
    scale: Array
    result: Result
    is_cramped: Array  # whether more room might have helped
    iterations: Array
    meshes: Array

    @staticmethod
    def of(guess: Path) -> "Found":
        """What stands if not even the first mesh has room, or it has no intervals."""
        values, zero = guess.values, jnp.zeros((), np.int32)
        blanks = values, values.states[1:], values, jnp.ones_like(values.states[0])
        return Found(
            guess,
            guess,
            *blanks,
            Result.mesh_too_large,
            guess.mesh.count > 0,
            zero,
            zero,
        )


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
    pins = switching_times(equations.system, guess.mesh.room)
    typical = guess.sizes()
    eps = jnp.finfo(typical.dtype).eps
    least = eps**3 * jnp.where(typical.max() > 0, typical.max(), eps**2)
    first_gauge = Gauge(tolerance, typical, 0 * typical)

    def step(last: Round) -> Round:
        start = _start(last, guess, first_gauge.scale)
        gauge = choose(last.is_restart, first_gauge, last.gauge)
        is_bold = last.restarts % 2 == 1
        solved = iterate(equations, start, gauge, least, is_bold, last.steps)
        path, is_solved = (
            start.with_values(solved.values),
            solved.result == Result.success,
        )
        gauge = solved.gauge._replace(typical=path.sizes())

        errors = survey(equations, probe, solved, path, gauge)
        is_fine = is_solved & (
            path.mesh.fold(jnp.maximum, errors.errors) <= last.strictness
        )
        is_twin, wants_twin = last.is_twin & is_solved, is_fine & ~last.is_twin
        twin_error, local_errors, gap = compare(
            last.found.path,
            last.found.local_errors,
            path,
            solved,
            errors,
            gauge,
            is_twin,
        )
        is_done = is_twin & is_fine & (gap <= 1)

        stricter = jnp.where(is_twin & (gap > 1), jnp.clip(AIM / gap, 1e-4, 0.5), 1)
        strictness = last.strictness * stricter
        cuts = _cuts(last, errors.errors, strictness)
        mesh = divided(path.mesh, jnp.where(is_solved & ~wants_twin, cuts, 2), pins)
        restarts, meshes = last.restarts + ~is_solved, last.found.meshes + 1
        is_open = ~is_done & (restarts <= most_restarts)
        is_cramped = is_open & ((mesh.count > mesh.room) | (meshes >= MOST_MESHES))
        found = Found(
            path=choose(is_twin, last.found.path, path),
            twin=path,
            twin_error=twin_error,
            local_errors=local_errors,
            rounding=solved.rounding,
            scale=gauge.scale,
            result=Result.where(
                is_cramped & is_solved, Result.mesh_too_large, solved.result
            ),
            is_cramped=is_cramped,
            iterations=last.found.iterations + solved.iterations,
            meshes=meshes,
        )
        return Round(
            found=found,
            mesh=mesh,
            is_twin=wants_twin,
            is_restart=~is_solved,
            restarts=restarts,
            strictness=strictness,
            gauge=gauge,
            steps=solved.smoother.steps,
            is_running=is_open & ~is_cramped,
        )

    found, mesh = Found.of(guess), guess.mesh
    if pins is not None:
        mesh = divided(mesh, jnp.ones_like(mesh.nodes[1:]), pins)
    first = Round(
        found=found,
        mesh=mesh,
        is_twin=jnp.array(False),
        is_restart=jnp.array(True),
        restarts=found.meshes,
        strictness=jnp.ones_like(least),
        gauge=first_gauge,
        steps=Step.blank(guess),
        is_running=(guess.mesh.count > 0) & (mesh.count <= mesh.room),
    )
    return jax.lax.while_loop(lambda last: last.is_running, step, first).found


def _start(last: Round, guess: Path, scale: Array) -> Path:
    """The last solution, or after a failure the guess, on the new mesh."""
    source = choose(last.is_restart, guess, last.found.twin)
    # Where the guess itself is singular, as zero often is, one beside it may not be.
    is_stuck = last.is_restart & (last.found.result == Result.singular)
    nudge = jnp.where(is_stuck, scale / 10, 0)[None]

    def curve(elapsed: Array) -> Array:
        return source(elapsed) + (1 + elapsed / last.mesh.nodes[-1])[:, None] * nudge

    size = guess.values.rates.shape[-1]
    return path_through(curve, last.mesh, guess.direction, guess.order, size)


def _cuts(last: Round, errors: Array, strictness: Array) -> Array:
    """Late meshes keep their nodes, or every second of a twin's, so that the search ends."""
    is_late = (strictness < 1) | (last.found.meshes >= EARLY_MESHES)
    fewest = jnp.where(is_late, jnp.where(last.is_twin, 0.5, 1), 0.4)
    cuts = pieces(last.mesh, errors / (AIM * strictness), fewest)
    return jnp.where(is_late & ~last.is_twin, jnp.ceil(cuts), cuts)
