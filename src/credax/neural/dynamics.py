"""Networks in an equation, learned from its solutions."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from credax.gauss import Gaussian
from credax.gauss.checks import as_real_tree
from credax.infer import Observations
from credax.neural.calibration import calibrated, hushed, revived
from credax.neural.gauss_newton import covariance_root
from credax.neural.loss import Loss
from credax.neural.multistep import trapezoidal
from credax.neural.network import (
    is_network,
    key_or_default,
    require_counts,
    to_first_order,
)
from credax.neural.packing import Packing
from credax.neural.series import flatten
from credax.neural.tracking import Tracker
from credax.neural.training import require_few_weights, require_trainable, train

STEPS_IN_ROUND = 5
# Rounds in which the weights may rest while the noise and the steps still change.
PATIENCE = 10
# So that the known physics acts alone, but may still divide by a network.
FAINT = 1e-30


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Learned:
    """What `learn` found.

    Attributes:
        args: Like the guess, for `cx.solve` and `cx.assimilate`.
        uncertain_args: A `cx.Gaussian` over `args`, by Laplace's approximation. Its networks
            are linear in their weights. `propagation=cx.Linearised()` solves it fastest.
        std: The standard errors, like `args`. Those of single weights mean little.
        process_std: The likeliest noise on the state, for what the model still misses.
        log_likelihood: Of the data, with that noise.
    """

    args: PyTree
    uncertain_args: Gaussian
    std: PyTree
    process_std: PyTree
    log_likelihood: float

    def __repr__(self) -> str:
        return f"Learned, with log-likelihood {self.log_likelihood:.2f}"


def learn(
    f: Callable[..., PyTree],
    y0: Any,
    data: Observations | Sequence[Observations],
    guess: PyTree,
    *,
    t0: Any = None,
    steps: int = 300,
    progress: bool = True,
) -> Learned:
    """The `args` of greatest posterior density, where `f` calls the `Network`s in them.

    Args:
        f: The field `f(t, y, args)`, a `cx.SecondOrder` equation or a `cx.PDE`.
        y0: The start, which may be a `cx.Gaussian`. None leaves it to the data, if they hold
            the whole state. For a list of series, a list of starts.
        data: Measurements with Gaussian noise: one series, stacked subjects, or a list.
        guess: The `args` to start from: a `Network`, or any pytree of them and of numbers,
            which are fitted too.
        t0: The time of `y0`. The default is the earliest data time.
        steps: The most Gauss-Newton steps, of which a quarter may go to the first stage.
        progress: Show progress bars.

    Raises:
        FloatingPointError: If the loss is not finite. The message has the cause.
        RuntimeError: If the best model found explains nothing of the data.
    """
    require_counts(steps=steps)
    guess = as_real_tree(guess, "guess")
    if not jax.tree.leaves(guess):
        raise ValueError(
            "`guess` holds no Network and no number, so there is nothing to learn."
        )
    require_trainable((y0, data, guess))
    packing, point = Packing.of(guess)
    require_few_weights(len(point))
    flat = flatten(f, y0, data, guess, t0, len(point))
    faint = Packing.of(hushed(guess, FAINT))[1]
    tracker = Tracker(flat.model(packing, point), flat.series, faint)
    if not tracker.sees_all:
        tracker.follow(faint, 6)
    packing, point = Packing.of(calibrated(flat, guess, tracker.path))
    tracker.model, tracker.is_weight = flat.model(packing, point), packing.is_weight
    key = key_or_default(None)
    if steps >= 4:
        parts = {"`f`": trapezoidal(tracker.model.rate, flat.series, tracker.path)}
        rough = train(
            lambda _, point: Loss(parts).with_prior(point, packing.is_weight),
            point,
            key,
            steps // 4,
            STEPS_IN_ROUND,
            progress=progress,
            label="Multistep",
        )
        point = packing.point_of(revived(packing(rough), packing(point)))
    tracker.follow(point, 1)
    point = train(
        tracker,
        point,
        key,
        steps - steps // 4,
        STEPS_IN_ROUND,
        progress=progress,
        label="Filter",
        patience=PATIENCE,
    )
    log_likelihood, loss = tracker.settled(point)
    tracker.require_explained()
    root = covariance_root(loss.jacobians(point), loss.precision)
    root = np.asarray(jax.jacfwd(lambda x: ravel_pytree(packing(x))[0])(point) @ root)
    args = packing(point)
    return Learned(
        args,
        Gaussian(
            jax.tree.map(to_first_order, args, is_leaf=is_network), cov=root @ root.T
        ),
        ravel_pytree(args)[1](jnp.linalg.norm(root, axis=1)),
        flat.like_state(args, tracker.process_std),
        log_likelihood,
    )
