"""Where the mesh is too coarse, and the mesh that evens out the error."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.bvp.algebra import times
from credax.bvp.collocation import GAUSS, LOBATTO, LOBATTO_WEIGHTS, STAGES, Interval
from credax.bvp.equations import Equations
from credax.bvp.newton import Gauge
from credax.bvp.path import Mesh, Path, with_entry
from credax.bvp.smoother import Smoother
from credax.gauss.small import entry
from credax.ode.events import Agenda
from credax.ode.stops import delay, next_stop, slack
from credax.ode.system import System
from credax.tracing.switches import has_switches

NO_EVENTS = Agenda((), (), 0)
WIDEST = 0.25  # as a share of the span
MOST_PIECES = 5
# An interval is cut, into at most so many, where it is so much longer than its neighbour.
GRADE, MOST_GRADED = 4, 2


class Survey(NamedTuple):
    errors: Array  # of each interval alone, in units of what is allowed
    absolute: Array  # the same, for each component and in its own units
    defects: Array  # the mean over each interval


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


def survey(smoother: Smoother, path: Path, defects: Array, gauge: Gauge) -> Survey:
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
        mean = times(LOBATTO_WEIGHTS[None].astype(defects.dtype), defects)[0]
        return Survey((errors / allowed).max(), errors, mean)

    rows = path.intervals, smoother.steps.from_defects, smoother.steps.rounding, defects
    return Survey(*path.mesh.each(of_interval, rows))


def largest(mesh: Mesh, values: Array) -> Array:
    return _fold(jnp.maximum, mesh, values)


def pieces(mesh: Mesh, errors: Array, fewest: Array) -> Array:
    """Into how many each interval should be cut, for errors of one."""
    wanted = jnp.nan_to_num(errors, nan=jnp.inf) ** (1 / (STAGES + 1))
    widths = mesh.nodes[1:] - mesh.nodes[:-1]
    wanted = jnp.maximum(wanted, widths / (WIDEST * mesh.nodes[-1]))
    wanted = jnp.clip(wanted, fewest, MOST_PIECES)
    # A layer that moves a little must not land in a far longer neighbour.
    new = jnp.pad(jnp.where(widths > 0, widths / wanted, jnp.inf), 1, constant_values=jnp.inf)
    graded = widths / (GRADE * jnp.minimum(new[:-2], new[2:]))
    return jnp.maximum(wanted, jnp.minimum(graded, MOST_GRADED))


def divided(mesh: Mesh, pieces: Array, pins: Mesh | None) -> Mesh:
    """About `pieces[k]` intervals in place of each. `count` may exceed the room."""
    total = _fold(jnp.add, mesh, pieces)
    count = jnp.maximum(jnp.ceil(total), 1)
    stride, span = total / count, mesh.nodes[-1]

    def place(walk: tuple) -> tuple:
        nodes, placed, k, passed, made, pin = walk
        wanted, here = made * stride, entry(pieces, k)
        is_beyond = (wanted >= passed + here) & (k + 1 < mesh.count)
        low, high = entry(mesh.nodes, k), entry(mesh.nodes, k + 1)
        node = jnp.where(made < count, low + (high - low) * (wanted - passed) / here, span)
        is_pin = jnp.array(False)
        if pins is not None:
            pinned = entry(pins.nodes, pin)
            is_pin = ~is_beyond & (pin < pins.count) & (pinned <= node)
            node = jnp.where(is_pin, pinned, node)
        # An interval within rounding of nothing is left out, but its pin is kept.
        gap = 64 * jnp.finfo(span.dtype).eps * node
        is_new = ~is_beyond & (node > entry(nodes, jnp.minimum(placed, mesh.room)) + gap)
        placed += is_new
        nodes = with_entry(
            nodes, placed, jnp.where(is_new | is_pin, node, entry(nodes, placed))
        )
        return (
            nodes,
            placed,
            k + is_beyond,
            passed + jnp.where(is_beyond, here, 0),
            made + (~is_beyond & ~is_pin),
            pin + is_pin,
        )

    zero = jnp.zeros_like(mesh.count)
    nodes = jnp.where(np.arange(mesh.room + 1) == 0, 0, span)
    start = nodes, zero, zero, 0 * total, 1 + 0 * total, zero + 1
    nodes, placed, *_ = jax.lax.while_loop(lambda walk: walk[4] <= count, place, start)
    return Mesh(with_entry(nodes, placed, span), placed, False)


def switching_times(system: System, room: int) -> Mesh | None:
    """The mesh that has a node wherever the field switches in time, and no others."""
    if not has_switches(system.field):
        return None

    def add(mesh: Mesh) -> Mesh:
        last = entry(mesh.nodes, mesh.count)
        stop = next_stop(system, NO_EVENTS, last + slack(system, last))
        stop = jnp.where(stop < system.span - slack(system, stop), stop, system.span)
        return Mesh(with_entry(mesh.nodes, mesh.count + 1, stop), mesh.count + 1, False)

    def is_short(mesh: Mesh) -> Array:
        return (entry(mesh.nodes, mesh.count) < system.span) & (mesh.count <= room)

    blank = Mesh(jnp.zeros(room + 2, system.t0.dtype), jnp.zeros((), np.int32), False)
    return jax.lax.while_loop(is_short, add, blank)


def moving_nodes(system: System, mesh: Mesh) -> Array:
    """The nodes, with the derivatives of the span and of the field's switches."""
    nodes, span = mesh.nodes, system.span
    stretch = nodes / nodes[-1] * (span - jax.lax.stop_gradient(span))
    if not has_switches(system.field):
        return nodes + stretch
    pins = switching_times(jax.lax.stop_gradient(system), mesh.room)
    assert pins is not None
    is_pin = (nodes > 0) & (jax.vmap(pins.locate)(nodes)[1] == 0)
    delays = jax.vmap(lambda node: delay(system, NO_EVENTS, node))(nodes)
    return nodes + jnp.where(is_pin, delays, stretch)


def _fold(join: Callable[[Array, Array], Array], mesh: Mesh, values: Array) -> Array:
    def step(so_far: Array, value: Array) -> tuple[Array, None]:
        return join(so_far, value), None

    return mesh.sweep(step, jnp.zeros_like(values[0]), values)[0]
