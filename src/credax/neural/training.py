"""The one loop that trains every network, in rounds that may each pose the loss anew."""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from tqdm.auto import tqdm

from credax.neural import gauss_newton
from credax.neural.loss import Loss
from credax.neural.network import require_counts
from credax.ode.limits import require_memory

MOST_WEIGHTS = 8000
STEPS_IN_ROUND = 10
# A round that lowers the loss by less than this share is the last.
TOLERANCE = 1e-4

# From a key and the present weights, the next round's loss, or None if training is over.
Pose = Callable[[Array, Array], Loss | None]


class Trained(NamedTuple):
    point: Array
    loss: Loss  # the last one
    history: np.ndarray  # the loss after each step


def train(
    pose: Pose,
    point: Array,
    key: Array,
    steps: int,
    *,
    optimiser: optax.GradientTransformation | None = None,
    progress: bool = True,
    label: str = "Training",
) -> Trained:
    """By Gauss-Newton, or else by an Optax `optimiser`, for which each step is a round.

    Raises:
        FloatingPointError: If the loss or its slope is not finite. It names the part.
    """
    require_counts(steps=steps)
    rounds = _GaussNewton(point) if optimiser is None else _Optax(optimiser, point)
    history: list[float] = []
    last = None
    with tqdm(total=steps, desc=label, disable=not progress, file=sys.stderr) as bar:

        def note(cost: float) -> None:
            history.append(cost)
            bar.set_postfix_str(f"loss {cost:.3g}", refresh=False)
            bar.update()

        while (done := len(history)) < steps:
            if (loss := pose(jax.random.fold_in(key, done), point)) is None:
                break
            last = loss
            point, is_over = rounds(loss, point, range(done, steps), note)
            if is_over:
                break
        bar.total = bar.n
    assert last is not None, "the first round must have a loss"
    return Trained(point, last, np.array(history))


class _GaussNewton:
    def __init__(self, point: Array) -> None:
        if point.dtype != np.float64:
            raise TypeError(
                "Gauss-Newton training needs double precision. Run "
                'jax.config.update("jax_enable_x64", True) first.'
            )
        if len(point) > MOST_WEIGHTS:
            raise ValueError(
                f"The networks have {len(point)} weights, and Gauss-Newton training takes "
                f"{MOST_WEIGHTS}. Lower `width` or `depth`: a few hundred weights often do."
            )
        self._damping = gauss_newton.FIRST_DAMPING

    def __call__(
        self, loss: Loss, point: Array, steps: range, note: Callable[[float], None]
    ) -> tuple[Array, bool]:
        first = state = gauss_newton.start(loss, point, self._damping)
        count = sum(map(len, state.residuals))
        require_memory(
            count * len(point),
            point.dtype,
            f"The Jacobian of {count} residuals in {len(point)} weights",
            "Use fewer data, or lower `width` or `depth`.",
        )
        for step in steps[:STEPS_IN_ROUND]:
            jacobians = loss.jacobians(state.point)
            if not math.isfinite(state.cost + sum(map(float, map(jnp.sum, jacobians)))):
                raise _not_finite(loss, state.point, step)
            if (better := gauss_newton.step(loss, state, jacobians)) is None:
                return state.point, True
            state = better
            note(state.cost)
        self._damping = state.damping
        return state.point, state.cost >= (1 - TOLERANCE) * first.cost


class _Optax:
    def __init__(self, optimiser: Any, point: Array) -> None:
        if not isinstance(optimiser, optax.GradientTransformation):
            raise TypeError(
                f"`optimiser` must be such as optax.adam(1e-3), not {optimiser!r}."
            )
        self._optimiser = optax.with_extra_args_support(optimiser)
        self._state = self._optimiser.init(point)
        self._step = jax.jit(self._stepped)

    def __call__(
        self, loss: Loss, point: Array, steps: range, note: Callable[[float], None]
    ) -> tuple[Array, bool]:
        moved, self._state, cost, is_finite = self._step(loss, point, self._state)
        if not is_finite:
            raise _not_finite(loss, point, steps[0])
        note(float(cost))
        return moved, False

    def _stepped(self, loss: Loss, point: Array, state: Any) -> tuple[Any, ...]:
        def total(point: Array) -> Array:
            return loss.total(point, loss.residuals(point))

        cost, slope = jax.value_and_grad(total)(point)
        move, state = self._optimiser.update(
            slope, state, point, value=cost, grad=slope, value_fn=total
        )
        return point + move, state, cost, jnp.isfinite(cost + slope.sum())


def _not_finite(loss: Loss, point: Array, step: int) -> FloatingPointError:
    when = f"at step {step}" if step else "before the first step"
    for name, part in loss.parts.items():
        residuals, pull = jax.vjp(part, point)
        if count := int(jnp.sum(~jnp.isfinite(residuals**2))):
            cause = f"{count} of the {len(residuals)} residuals of {name} are"
        elif not jnp.isfinite(pull(jnp.ones_like(residuals))[0]).all():
            cause = f"the slope of {name} is"
        else:
            continue
        return FloatingPointError(
            f"The loss is not finite {when}, because {cause} NaN or infinite. Look there "
            "for a logarithm, a root or a division that fails for some value of the "
            "network, which may be zero or negative"
            + (", or for a learning rate that is too high." if step else ".")
        )
    return FloatingPointError(
        f"The loss overflows {when}. Use units of a smaller size."
    )
