"""The linearised problem, solved by a square-root information smoother.

Observing the equation at an interval's Gauss points leaves a transition from one node to
the next. The prior on the first state is flat, so that state is carried along with the
current one until the boundary conditions are observed. Rotations keep the filter stable
where solutions grow as well as decay (Paige and Saunders 1977; Wright 1992).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.bvp.algebra import elimination, inverse, times
from credax.bvp.collocation import GAUSS, Interval
from credax.bvp.equations import END, Equations, Residual
from credax.bvp.path import Path, Values, with_last


class Step(NamedTuple):
    """What the filter keeps of one interval."""

    from_defects: Array  # the change in its rates, flattened
    from_state: Array
    rotation: Array  # of what is known so far, and the transition
    from_first: Array  # the first state's part in this one, given the next
    defects: Array
    rounding: Array  # of the defects

    @staticmethod
    def blank(path: Path) -> "Step":
        """Room for every interval of the path."""
        room, stages, size = path.values.rates.shape
        rates, states = stages * size, path.values.states.shape[1]
        shapes = (
            (rates, rates),
            (rates, states),
            (2 * states,) * 2,
            (states,) * 2,
            (stages, size),
            (stages, size),
        )
        return Step(*(jnp.zeros((room, *x), path.direction.dtype) for x in shapes))


class Smoother(NamedTuple):
    """Between the nodes, states are in units of `scale`."""

    path: Path
    scale: Array
    steps: Step
    to_ends: Array  # from what the filter knows at the end, and the conditions
    end_rounding: Array  # of the conditions

    @property
    def rounding(self) -> Residual:
        """The likely size of each entry's rounding error."""
        gaps = jnp.finfo(self.scale.dtype).eps * abs(self.path.values.states[1:])
        return Residual(self.steps.rounding, gaps, self.end_rounding)

    def solve(self, residual: Residual) -> Values:
        """The change in the path that removes this residual."""
        path, scale, size = self.path, self.scale, len(self.scale)

        def forward(known: Array, row: tuple) -> tuple[Array, tuple[Array, Array]]:
            interval, step, defects, gap = row
            rates = times(step.from_defects, defects.ravel()).reshape(defects.shape)
            free = interval._replace(state=jnp.zeros_like(gap), rates=rates)
            offset = path.within(free, END)[0] + gap
            rotated = times(step.rotation, jnp.concatenate([known, offset / scale]))
            return rotated[size:], (rotated[:size], rates)

        rows = path.intervals, self.steps, residual.defects, residual.gaps
        known, partial = path.mesh.sweep(forward, jnp.zeros_like(scale), rows)
        ends = times(self.to_ends, jnp.concatenate([known, -residual.conditions]))
        first, last = ends[:size], ends[size:]

        def backward(following: Array, row: tuple) -> tuple[Array, Values]:
            step, (state, rates) = row
            state -= times(step.from_first, first)
            state -= times(step.rotation[:size, size:], following)
            rates += times(step.from_state, scale * state).reshape(rates.shape)
            return state, Values(scale * state, rates)

        states, rates = path.mesh.sweep(backward, last, (self.steps, partial), True)[1]
        return Values(with_last(states, path.mesh, scale * last), rates)


def linearise(
    equations: Equations, path: Path, scale: Array, into: Step | None = None
) -> Smoother:
    size = len(scale)
    eye = jnp.eye(size, dtype=scale.dtype)

    def absorb(known: tuple[Array, Array], interval: Interval) -> tuple:
        """`known` holds the weights of the first state and of this one."""
        from_defects, from_state, transition, *seen = _observe(
            equations, path, interval
        )
        transition *= scale[None, :] / scale[:, None]
        rotation = elimination(jnp.concatenate([known[1], -transition]))
        first = times(rotation[:, :size], known[0])
        step = Step(from_defects, from_state, rotation, first[:size], *seen)
        return (first[size:], rotation[size:, size:]), step

    known, steps = path.mesh.sweep(absorb, (-eye, eye), path.intervals, into=into)
    ends = jnp.concatenate(path.ends)
    slopes = jax.jacfwd(lambda x: equations.conditions(x[:size], x[size:]))(ends)
    rounding = jnp.finfo(scale.dtype).eps * times(abs(slopes), abs(ends))
    slopes *= jnp.concatenate([scale, scale])[None]
    largest = abs(slopes).max(axis=1)
    weights = jnp.concatenate([jnp.ones_like(scale), 1 / largest])
    matrix = jnp.concatenate([jnp.concatenate(known, axis=1), slopes])
    to_ends = elimination(weights[:, None] * matrix) * weights[None]
    return Smoother(path, scale, steps, to_ends, rounding)


def _observe(equations: Equations, path: Path, interval: Interval) -> tuple[Array, ...]:
    """The rates' change by defects and by the state, the transition, the defects, and
    their rounding error."""
    size, count = len(interval.state), interval.rates.size

    def states(state: Array, rates: Array) -> Array:
        moved = interval._replace(
            state=state, rates=rates.reshape(interval.rates.shape)
        )
        return path.within(moved, np.r_[GAUSS, END])

    elapsed, stages = interval.elapsed(GAUSS), path.within(interval, GAUSS)
    twice = jax.jacfwd(lambda *x: (equations.field(*x),) * 2, 1, has_aux=True)
    jacobians, wanted = jax.vmap(twice)(elapsed, stages)
    by_state, by_rates = jax.jacfwd(states, (0, 1))(
        interval.state, interval.rates.ravel()
    )
    chained = jax.vmap(times)
    coupling = chained(jacobians, by_rates[:-1]).reshape(count, count)
    from_defects = inverse(jnp.eye(count, dtype=stages.dtype) - coupling)
    from_state = times(
        from_defects, chained(jacobians, by_state[:-1]).reshape(-1, size)
    )
    transition = by_state[-1] + times(by_rates[-1], from_state)

    eps = jnp.finfo(stages.dtype).eps
    earlier = elapsed - eps * (abs(equations.system.t0) + elapsed)
    # Terms that cancel inside the field show only when it is evaluated twice.
    shaken = jax.vmap(equations.field)(earlier, stages * (1 + eps)) - wanted
    terms = chained(abs(jacobians), abs(stages)) + abs(interval.rates)
    return (
        from_defects,
        from_state,
        transition,
        wanted - interval.rates,
        eps * terms + abs(shaken) / 2,
    )
