"""Nodes that are pinned to the times at which the field switches."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.bvp.path import Mesh, with_entry
from credax.gauss.small import entry
from credax.ode.events import Agenda
from credax.ode.stops import delay, next_stop, slack
from credax.ode.system import System
from credax.tracing.switches import has_switches

NO_EVENTS = Agenda((), (), 0)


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
