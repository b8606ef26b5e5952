"""Parabolic PDEs in many dimensions, by a network along the paths of an SDE."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import ArrayLike

from credax.gauss.checks import as_real
from credax.neural.calibration import FIRST_SIZE, hushed
from credax.neural.loss import Loss
from credax.neural.multistep import usual_sizes
from credax.neural.network import Network, Units, key_or_default, require_counts
from credax.neural.packing import Packing
from credax.neural.paths import (
    Misses,
    Parabolic,
    Path,
    bends_unseen,
    corrected,
    overshoots,
    remainder,
    walk,
)
from credax.neural.training import require_trainable, train
from credax.ode.inputs import called
from credax.ode.limits import require_memory
from credax.tracing.program import Program, trace

BATCH, LEARNING_RATE = 64, 5e-3


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FBSDESolution:
    """What `solve_fbsde` found. Call it as `u(t, x)` for the network, which has no bars.

    Attributes:
        mean: u at the first time and `x0`. It is more accurate than the network there.
        std: Its error.
        std_parts: From "sampling", "time" and "network". Their squares add up.
    """

    mean: float
    std: float
    std_parts: dict[str, float]
    _problem: Parabolic
    _net: Network

    def __call__(self, t: ArrayLike, x: ArrayLike) -> Array:
        u = jnp.vectorize(
            functools.partial(self._problem.u, self._net), signature="(),(n)->()"
        )
        t, x = jnp.asarray(t, float), jnp.asarray(x, float)
        if x.shape[-1:] != self._problem.x0.shape:
            raise ValueError(
                f"`x` must end in the shape of `x0`, but has shape {x.shape}."
            )
        shape = np.broadcast_shapes(t.shape, x.shape[:-1])
        return u(jnp.broadcast_to(t, shape), jnp.broadcast_to(x, (*shape, x.shape[-1])))

    def __repr__(self) -> str:
        return f"FBSDESolution({self.mean:.8g} ± {self.std:.2g})"


def solve_fbsde(
    driver: Callable[..., Any],
    terminal: Callable[..., Any],
    x0: ArrayLike,
    ts: ArrayLike,
    args: Any = None,
    *,
    volatility: Any,
    drift: Any = 0.0,
    time_steps: int = 25,
    samples: int = 8192,
    width: int = 32,
    depth: int = 2,
    steps: int = 2000,
    key: Array | None = None,
    progress: bool = True,
) -> FBSDESolution:
    """u(ts[0], x0), where u_t + drift · ∇u + tr(σσᵀ∇²u) / 2 = driver and u(ts[1]) = terminal.

    Args:
        driver: `driver(t, x, u, gradient, args)`, a number.
        terminal: `terminal(x, args)`, a number.
        x0: A vector.
        ts: The first and the last time.
        args: Passed to the functions.
        volatility: σ: a number, a diagonal as a vector, a matrix with a row for each entry
            of `x0`, or a function `volatility(t, x, args)` that gives one of these.
        drift: A number, a vector or a function `drift(t, x, args)`.
        time_steps: Of a path in training. The answer is extrapolated from two and four
            times as many.
        samples: The paths for the answer.
        width: The size of each of the network's hidden layers.
        depth: Their number.
        steps: Of Adam.
        key: The default is a fixed one.
        progress: Show a progress bar.

    Raises:
        FloatingPointError: If the loss is not finite. The message has the cause.
    """
    require_trainable((x0, ts, args))
    require_counts(time_steps=time_steps, samples=samples, steps=steps)
    problem = _posed(driver, terminal, volatility, drift, x0, ts, args)
    require_memory(
        32 * BATCH * time_steps * len(problem.x0),
        problem.x0.dtype,
        "A batch of paths",
        "Lower `time_steps`.",
    )
    first, pilot, training, judging = jax.random.split(key_or_default(key), 4)
    net = Network(2 + len(problem.x0), width=width, depth=depth, key=first)
    paths = _walks(problem, hushed(net, 0.0), pilot, time_steps)
    _require_sound(problem, paths)
    packing, point = Packing.of(
        hushed(net, FIRST_SIZE).in_units(_units(problem, paths))
    )

    def pose(key: Array, point: Array) -> Loss:
        paths = _walks(problem, _unpack(packing, point), key, time_steps)
        return Loss(
            {"`driver` and `terminal` along the paths": Misses(problem, packing, paths)}
        )

    rate = optax.warmup_cosine_decay_schedule(0, LEARNING_RATE, steps // 20, steps + 1)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))
    point = train(pose, point, training, steps, optimiser=optimiser, progress=progress)
    net, keys = packing(point), jax.random.split(judging, -(-samples // BATCH))
    coarse, fine, left = np.hstack(
        [_judged(problem, net, k, 4 * time_steps) for k in keys]
    )
    extrapolated = 2 * fine - coarse
    if not np.isfinite(extrapolated + left).all():
        raise FloatingPointError(
            "`driver`, `terminal`, `drift` or `volatility` is NaN or infinite on a few paths. "
            "Make them finite everywhere, as with jnp.maximum(x, 0) under a root."
        )
    parts = {
        "sampling": float(extrapolated.std() / len(fine) ** 0.5),
        "time": float(abs(np.mean(fine - coarse)) / 2),
        "network": float(abs(left.mean())),
    }
    std = float(np.linalg.norm(list(parts.values())))
    return FBSDESolution(float(extrapolated.mean()), std, parts, problem, net)


def _posed(
    driver: Any, terminal: Any, volatility: Any, drift: Any, x0: Any, ts: Any, args: Any
) -> Parabolic:
    x, span = as_real(x0, "x0").astype(float), as_real(ts, "ts").astype(float)
    if x.ndim != 1 or not x.size or not np.isfinite(x).all():
        raise ValueError("`x0` must be a vector of finite numbers.")
    if span.shape != (2,) or not -np.inf < span[0] < span[1] < np.inf:
        raise ValueError(f"`ts` must be the first time and a later one, not {ts!r}.")

    def traced(name: str, function: Any, shapes: list[tuple], **inputs: Any) -> Program:
        def result(*values: Array) -> Array:
            if len(shapes) > 1 and not callable(function):
                return jnp.asarray(as_real(function, name), float)
            named = dict(zip(inputs, values, strict=True))
            return jnp.asarray(called(function, name, **named, args=args), float)

        program = trace(result, *inputs.values())
        if (shape := program.recipe.outputs.shape) not in shapes and not (
            len(shapes) == 3 and shape[:-1] == x.shape
        ):
            wanted = " or ".join(map(str, shapes))
            raise ValueError(f"`{name}` must give the shape {wanted}, not {shape}.")
        return program

    t = np.zeros(())
    return Parabolic(
        traced("driver", driver, [()], t=t, x=x, u=t, gradient=x),
        traced("terminal", terminal, [()], x=x),
        traced("volatility", volatility, [(), x.shape, 2 * x.shape], t=t, x=x),
        traced("drift", drift, [(), x.shape], t=t, x=x),
        jnp.asarray(x),
        jnp.asarray(span),
    )


def _require_sound(problem: Parabolic, paths: Path) -> None:
    if overshoots(problem, paths):
        raise ValueError(
            "`drift` is too stiff for the steps, so the paths blow up. Raise `time_steps` "
            "above its fastest rate times the length of `ts`."
        )
    if bends_unseen(problem, paths):
        raise ValueError(
            "`driver` is nonlinear in the gradient along a direction that `volatility` does "
            "not move, where paths cannot reveal it. Give every such direction some noise."
        )


def _units(problem: Parabolic, paths: Path) -> Units:
    """The time and the terminal value weigh as much as all of x together."""
    ts, xs = np.ravel(paths.ts), np.reshape(paths.xs, (-1, len(problem.x0)))
    values, ends = (np.asarray(jax.vmap(problem.terminal)(x)) for x in (xs, paths.end))
    inputs = np.column_stack([ts, values, xs])
    if not np.isfinite(inputs).all():
        raise FloatingPointError(
            "`terminal`, `drift` or `volatility` is NaN or infinite on some paths, or they "
            "grow without bound. Make them finite everywhere, or raise `time_steps`."
        )
    rates = jax.vmap(problem.driver)(ts, xs, 0 * ts + ends.mean(), 0 * xs)
    change = np.nan_to_num(rates) * np.ptp(problem.span)
    size = np.hypot(ends.std(), np.sqrt(np.mean(change**2))) or 1.0
    spread = 2 * usual_sizes(inputs)
    spread[:2] /= len(problem.x0) ** 0.5
    return Units(inputs.mean(axis=0), spread, [ends.mean()], [size])


_unpack = jax.jit(Packing.__call__)


@functools.partial(jax.jit, static_argnums=3)
def _walks(problem: Parabolic, net: Network, key: Array, steps: int) -> Path:
    return jax.vmap(walk, (None, None, 0))(
        problem, net, problem.noises(key, BATCH, steps)
    )


@functools.partial(jax.jit, static_argnums=3)
def _judged(problem: Parabolic, net: Network, key: Array, steps: int) -> Array:
    """For each path of a batch: the answer on half the steps and on all, and the remainder."""
    key, *keys = jax.random.split(key, 1 + BATCH)
    fine = problem.noises(key, BATCH, steps)
    each = functools.partial(jax.vmap, in_axes=(None, None, 0))
    paths = [each(walk)(problem, net, x) for x in (fine[:, ::2] + fine[:, 1::2], fine)]
    answers = [each(corrected)(problem, net, x) for x in paths]
    # The misses of single steps shrink with them. What does not is the network's.
    variance = jnp.maximum(
        2 * answers[1].var() - answers[0].var(), answers[1].var() / 10
    )
    bias = answers[1].mean() - problem.u(net, problem.span[0], problem.x0)
    left = jax.vmap(remainder, (None, None, 0, None, None, 0))(
        problem, net, paths[0], bias, variance**0.5, jnp.stack(keys)
    )
    return jnp.stack([*answers, left])
