"""The one loop that trains every network, in rounds that may each pose the loss anew."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from tqdm.auto import tqdm

from credax.gauss.checks import is_traced
from credax.neural import gauss_newton
from credax.neural.loss import Loss
from credax.neural.network import require_counts
from credax.ode.limits import require_memory

MOST_WEIGHTS = 8000
# Training ends after this many rounds in a row lower the loss by less than this share.
PATIENCE, TOLERANCE = 3, 1e-4

# From a key and the present weights, the next round's loss, or None if training is over.
Pose = Callable[[Array, Array], Loss | None]


def train(
    pose: Pose,
    point: Array,
    key: Array,
    steps: int,
    steps_in_round: int = 1,
    *,
    optimiser: optax.GradientTransformation | None = None,
    progress: bool = True,
    label: str = "Training",
    patience: int = PATIENCE,
) -> Array:
    """By Gauss-Newton, or else by an Optax `optimiser`, which takes one step in a round.

    Raises:
        FloatingPointError: If the loss or its slope is not finite. It names the part.
    """
    require_counts(steps=steps)
    rounds = _GaussNewton() if optimiser is None else _Optax(optimiser, point)
    done = idle = 0
    with tqdm(total=steps, desc=label, disable=not progress, file=sys.stderr) as bar:
        while done < steps and idle < patience:
            if (loss := pose(jax.random.fold_in(key, done), point)) is None:
                break
            costs, some = [], range(done, steps)[:steps_in_round]
            for moved, cost in rounds(loss, point, some):
                point = moved
                costs.append(cost)
                bar.set_postfix_str(f"loss {cost:.3g}", refresh=False)
                bar.update()
            done += len(costs)
            is_idle = len(costs) > 1 and costs[-1] >= (1 - TOLERANCE) * costs[0]
            idle = idle + 1 if is_idle or not costs else 0
        bar.total = done
    return point


def require_trainable(given: Any) -> None:
    if is_traced(given):
        raise TypeError(
            "Training cannot run under jit, vmap, grad or NumPyro. Train outside, and use "
            "the result inside."
        )
    if jnp.result_type(float) != np.float64:
        raise TypeError(
            "Training needs double precision. Run "
            'jax.config.update("jax_enable_x64", True) first.'
        )


def require_few_weights(count: int) -> None:
    if count > MOST_WEIGHTS:
        raise ValueError(
            f"The networks have {count} weights, and Gauss-Newton training takes "
            f"{MOST_WEIGHTS}. Lower `width` or `depth`: a few hundred weights often do."
        )


class _GaussNewton:
    def __init__(self) -> None:
        self._damping = gauss_newton.FIRST_DAMPING

    def __call__(
        self, loss: Loss, point: Array, steps: range
    ) -> Iterator[tuple[Array, float]]:
        state = gauss_newton.start(loss, point, self._damping)
        count = sum(map(len, state.residuals))
        require_memory(
            count * len(point),
            point.dtype,
            f"The Jacobian of {count} residuals in {len(point)} weights",
            "Use fewer data, or lower `width` or `depth`.",
        )
        for step in steps:
            jacobians = loss.jacobians(state.point)
            if not math.isfinite(state.cost + sum(map(float, map(jnp.sum, jacobians)))):
                raise _not_finite(loss, state.point, step)
            if (state := gauss_newton.step(loss, state, jacobians)) is None:
                return
            self._damping = state.damping
            yield state.point, state.cost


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
        self, loss: Loss, point: Array, steps: range
    ) -> Iterator[tuple[Array, float]]:
        moved, self._state, cost, is_finite = self._step(loss, point, self._state)
        if not is_finite:
            raise _not_finite(loss, point, steps[0])
        yield moved, float(cost)

    def _stepped(self, loss: Loss, point: Array, state: Any) -> tuple[Any, ...]:
        def total(point: Array) -> Array:
            return loss.total(point, loss.residuals(point))

        cost, slope = jax.value_and_grad(total)(point)
        move, state = self._optimiser.update(
            slope, state, point, value=cost, grad=slope, value_fn=total
        )
        return point + jnp.asarray(move), state, cost, jnp.isfinite(cost + slope.sum())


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
