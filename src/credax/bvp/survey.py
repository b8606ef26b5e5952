"""How large a path's errors are: in each interval alone, and against its twin."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.bvp.algebra import times
from credax.bvp.collocation import (
    GAUSS,
    LOBATTO,
    STAGES,
    Interval,
)
from credax.bvp.equations import Equations, Residual
from credax.bvp.newton import Gauge, Iterate
from credax.bvp.path import Mesh, Path, Values
from credax.bvp.smoother import Smoother
from credax.gauss.small import entry
from credax.ode.tolerance import Tolerance


class Survey(NamedTuple):
    errors: Array  # of each interval alone, in units of what is allowed
    absolute: Array  # the same, for each component and in its own units
    defects: Array  # the largest in each interval


def survey(
    equations: Equations,
    probe: Equations | None,
    solved: Iterate,
    path: Path,
    gauge: Gauge,
) -> Survey:
    """`probe` is a change in the equations whose effect the mesh must resolve too."""
    smoother = solved.smoother
    if probe is None:
        defects = defects_between(equations, path)
        return _alone(smoother, path, defects, gauge)

    def defects_at(equations: Equations, values: Values) -> Array:
        return defects_between(equations, path.with_values(values))

    pushed = jax.jvp(lambda x: x.residual(path), (equations,), (probe,))[1]
    change = path.with_values(smoother.solve(pushed))
    defects, slopes = jax.jvp(
        defects_at, (equations, path.values), (probe, change.values)
    )
    # A derivative has no bars, and may be far smaller than the solution or far larger.
    rtol, atol = gauge.tolerance
    sizes = change.sizes()
    growth = jnp.maximum((sizes / gauge.scale).max(), 1)
    loose = Gauge(
        Tolerance(10 * rtol, atol), sizes + 1e-3 * gauge.typical, growth * gauge.noise
    )
    own = _alone(smoother, path, defects, gauge)
    errors = _alone(smoother, change, slopes, loose).errors
    return own._replace(errors=jnp.maximum(own.errors, errors))


def compare(
    path: Path,
    errors: Array,
    twin: Path,
    solved: Iterate,
    survey: Survey,
    gauge: Gauge,
    is_twin: Array,
) -> tuple[Values, Array, Array]:
    """The twin's carried and local errors, and the path's in units of what is allowed.

    `errors` are the path's local ones, and `solved` and `survey` are the twin's.
    """
    mesh = Mesh(twin.mesh.nodes, jnp.where(is_twin, twin.mesh.count, 0), False)
    smoother = solved.smoother
    smoother = smoother._replace(
        path=Path(mesh, twin.values, twin.direction, twin.order)
    )
    # Halving cuts a smooth error 128-fold. One that stays, the twins may well share: that
    # beside a jump in the field, or one that stiff intervals pass on undamped.
    before = jnp.repeat(errors, 2, axis=0)[: mesh.room]
    ratio = jnp.where(survey.absolute > 0, survey.absolute / before, 0)
    stubborn = jnp.clip(4 * ratio - 0.25, 0, 1) ** 2
    carried = (survey.defects * mesh.each(jnp.max, stubborn)[:, None] / 6)[:, None]
    defects = jnp.broadcast_to(carried, twin.values.rates.shape)
    blank = jax.tree.map(jnp.zeros_like, smoother.rounding)
    twin_error = smoother.solve(Residual(defects, blank.gaps, blank.conditions))

    def excess(row: tuple[Interval, Array, Array]) -> Array:
        interval, error, rounding = row
        shares = LOBATTO[::2]
        states = twin.within(interval, shares)
        gap = abs(path(interval.elapsed(shares)) - states).max(axis=0) + abs(error)
        allowed = gauge.allowed(abs(states).max(axis=0))
        return (
            gap / (allowed + 4 * interval.jitter(states) + 30 * abs(rounding))
        ).max()

    excesses = mesh.each(
        excess, (twin.intervals, twin_error.states[:-1], solved.rounding.states[:-1])
    )
    local = jnp.where(is_twin, stubborn, 1) * survey.absolute
    return twin_error, local, mesh.fold(jnp.maximum, excesses)


def defects_between(equations: Equations, path: Path) -> Array:
    """At each interval's Lobatto points, where the equation was not observed."""
    # Just inside, since the field may jump at a node or be singular at an end.
    inside = float(jnp.finfo(path.direction.dtype).eps) ** 0.45
    shares = np.clip(LOBATTO, inside, 1 - inside)

    def of_interval(interval: Interval) -> Array:
        defects = equations.defects(path, interval, shares)
        is_end = jnp.stack(
            [interval.start == 0, interval.elapsed(shares)[-2] >= last_start]
        )
        return jnp.concatenate(
            [
                jnp.where(is_end[0], defects[1:2], defects[:1]),
                defects[1:-1],
                jnp.where(is_end[1], defects[-2:-1], defects[-1:]),
            ]
        )

    last_start = entry(path.mesh.nodes, path.mesh.count - 1)
    return path.mesh.each(of_interval, path.intervals)


def _alone(smoother: Smoother, path: Path, defects: Array, gauge: Gauge) -> Survey:
    def of_interval(row: tuple[Interval, Array, Array, Array]) -> Survey:
        interval, from_defects, rounding, defects = row
        size, noise = defects.shape[1], 4 * rounding.max(axis=0, keepdims=True)
        defects -= jnp.clip(defects, -noise, noise)

        def effect(rates: Array) -> Array:
            change = interval._replace(
                state=jnp.zeros_like(interval.state), rates=rates.reshape(STAGES, size)
            )
            return path.within(change, GAUSS[:2]).ravel()

        # A defect acts like one at the first Gauss point, which stiffness damps.
        response = jax.vmap(effect, 1)(from_defects[:, :size])
        errors = abs(times(defects, response)).max(axis=0).reshape(2, -1).max(axis=0)
        allowed = gauge.allowed(abs(path.within(interval, GAUSS[::2])).max(axis=0))
        return Survey((errors / allowed).max(), errors, abs(defects).max(axis=0))

    rows = path.intervals, smoother.steps.from_defects, smoother.steps.rounding, defects
    return Survey(*path.mesh.each(of_interval, rows))
