"""What users can make happen during a solve: jumps, doses and events of the state."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import ArrayLike, PyTree

from credax.gauss.checks import as_real, is_traced
from credax.ode.inputs import OfState, as_state
from credax.ode.layout import Layout
from credax.tracing.program import Program, trace
from credax.tracing.pytree import pytree, static

Times = ArrayLike | Sequence[float]
Function = Callable[[Any, Any, Any], Any]


class Jump(eqx.Module):
    """Times at which the field or the state jumps. The solver steps onto them.

    Switches that `f` makes by comparing, rounding or looking up `t` need no `Jump`.

    Args:
        times: One time or many, in any order.
        reset: `reset(t, y, args)` gives the state after the jump, if it changes.
    """

    times: Array | np.ndarray
    reset: Function | None

    def __init__(self, times: Times, reset: Function | None = None) -> None:
        self.times, self.reset = _as_times(times), reset


class Dose(eqx.Module):
    """Amounts that are added to the state at given times.

    Args:
        times: One time or many, in any order. Doses at one time add up.
        amount: A pytree like `y0`, or with one row for each time.
    """

    times: Array | np.ndarray
    amount: PyTree

    def __init__(self, times: Times, amount: PyTree) -> None:
        self.times, self.amount = _as_times(times), as_state(amount, "amount")[0]


class Event(eqx.Module):
    """Stops or restarts the solve where a function of the state changes sign.

    Attributes:
        condition: `condition(t, y, args)` gives one number.
        reset: `reset(t, y, args)` gives the state to go on from. If None, the solve stops.
        direction: 1 counts only rises through zero, -1 only falls, and 0 both.
    """

    condition: Function
    reset: Function | None = None
    direction: int = eqx.field(default=0, static=True)

    def __check_init__(self) -> None:
        if self.direction not in (-1, 0, 1):
            raise ValueError(f"`direction` must be -1, 0 or 1, not {self.direction!r}.")


class Timed(NamedTuple):
    times: Any
    amounts: Any  # one flat row, or one for each time, or None
    reset: Program | None


@pytree
class Trigger:
    condition: Program
    reset: Program | None
    direction: int = static()


@pytree
class Agenda:
    """The events of a solve, as functions of the flat state."""

    timed: tuple[Timed, ...]
    triggers: tuple[Trigger, ...]
    rows: int = static()  # in the log of triggers

    @property
    def changes_state(self) -> bool:
        return any(t.amounts is not None for t in self.timed) or self.resets_state

    @property
    def resets_state(self) -> bool:
        return bool(self.triggers) or any(t.reset is not None for t in self.timed)

    def conditions(self, t: Array, y: Array) -> Array:
        values = [trigger.condition(t, y) for trigger in self.triggers]
        return jnp.stack(values) if values else jnp.zeros(0, y.dtype)

    def apply(self, t: Array, y: Array, due: list[Array], fired: Array) -> Array:
        """The state after the times that are `due`, then the triggers that `fired`."""
        for (_, amounts, reset), now in zip(self.timed, due, strict=True):
            if amounts is not None:
                y += jnp.where(now[:, None], amounts, 0).sum(axis=0)
            if reset is not None:
                y = _reset_if(now.any(), reset, t, y)
        for trigger, now in zip(self.triggers, fired, strict=True):
            if trigger.reset is not None:
                y = _reset_if(now, trigger.reset, t, y)
        return y


def _reset_if(now: Array, reset: Program, t: Array, y: Array) -> Array:
    # A reset may be NaN where it does not apply, which must not reach the gradient.
    gated = jax.tree.map(
        lambda leaf: jnp.where(now, leaf, jax.lax.stop_gradient(leaf)), (reset, t, y)
    )
    return jnp.where(now, gated[0](*gated[1:]), y)


def listed(events: Any) -> Sequence[Any]:
    return events or () if isinstance(events, list | tuple | None) else [events]


def agenda(
    events: Any, args: Any, layout: Layout, t0: Any, y0: Any, rows: int
) -> Agenda:
    """`y0` is flat."""

    def reset(function: Function | None) -> Program | None:
        if function is None:
            return None
        return trace(OfState(function, args, layout, "reset"), t0, y0)

    timed, triggers = [], []
    for event in listed(events):
        if isinstance(event, Event):
            condition = trace(
                Partial(_scalar, OfState(event.condition, args, layout, "condition")),
                t0,
                y0,
            )
            triggers.append(Trigger(condition, reset(event.reset), event.direction))
        elif isinstance(event, Dose):
            amounts = flat_amounts(event, layout).astype(y0.dtype)
            timed.append(Timed(event.times.astype(y0.dtype), amounts, None))
        elif isinstance(event, Jump):
            timed.append(Timed(event.times.astype(y0.dtype), None, reset(event.reset)))
        else:
            raise TypeError(
                f"`events` must hold cx.Dose, cx.Jump or cx.Event, not {event!r}. "
                "Wrap a condition as cx.Event(condition)."
            )
    return Agenda(tuple(timed), tuple(triggers), rows if triggers else 0)


def _scalar(condition: OfState, t: Array, flat: Array) -> Array:
    value = jnp.asarray(condition.called(t, y=condition.layout.unflatten(flat)))
    if value.size != 1 or value.dtype.kind not in "fi":
        raise ValueError(
            "An event's `condition` must return one real number that passes through "
            f"zero, such as y[0] - 1, not {value.dtype} of shape {value.shape}."
        )
    return value.reshape(()).astype(flat.dtype)


def _as_times(times: Times) -> Array | np.ndarray:
    given = as_real(times, "times")
    if given.ndim > 1 or not (is_traced(given) or np.isfinite(given).all()):
        raise ValueError("`times` must be one finite time or a vector of them.")
    return given.reshape(-1)


def flat_amounts(dose: Dose, layout: Layout) -> Array:
    leaves, structure = jax.tree.flatten(dose.amount)
    count = len(dose.times)
    if structure != layout.structure or any(
        leaf.shape not in (shape, (count, *shape))
        for leaf, shape in zip(leaves, layout.shapes, strict=True)
    ):
        raise ValueError(
            f"A dose's `amount` must be like `y0`, whose leaves have shapes "
            f"{layout.shapes}, or have a first axis for its {count} times, but has shape "
            f"{jax.tree.map(np.shape, dose.amount)}."
        )
    pairs = list(zip(leaves, layout.shapes, strict=True))
    if all(leaf.shape == shape for leaf, shape in pairs):
        return layout.flatten(leaves)[None]
    xp = jnp if is_traced(leaves) else np
    rows = [xp.broadcast_to(leaf, (count, *shape)) for leaf, shape in pairs]
    return layout.flatten(rows, count)
