"""The extended Kalman filter and its smoother, in square-root form."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike

from credax.gauss import Chain, Conditional, Normal
from credax.gauss.checks import Numbers
from credax.gauss.roots import safe_sqrt, triangularise
from credax.infer import kalman
from credax.infer.family import Family
from credax.infer.filtering import (
    Carry,
    Filter,
    Marginals,
    Row,
    Setting,
    checked_inflation,
)
from credax.infer.stepping import Integrated
from credax.infer.tilting import absorbed
from credax.ode.limits import require_memory
from credax.ode.process import MAX_LINEARISED


class Kept(NamedTuple):
    belief: Normal
    # For a state that is mean + root @ w, the w of the time before, given this one's.
    backward: Conditional

    @staticmethod
    def of(belief: Normal, backward: Conditional, inflation: Array) -> "Kept":
        """Inflation is noise, through which later data tell less of the past."""
        matrix, offset, root = backward
        root = jnp.hstack([root, safe_sqrt(1 - inflation**-2) * matrix])
        return Kept(belief, Conditional(matrix / inflation, offset, root))


class EKF(Filter):
    """The extended Kalman filter and smoother, which are exact for an affine model.

    Args:
        inflation: Multiplies the spread after each update. By default a nonlinear model's
            is widened only while the data keep surprising the filter.
    """

    inflation: Numbers | None

    def __init__(self, inflation: ArrayLike | None = None) -> None:
        self.inflation = checked_inflation(inflation)

    def prepared(self, setting: Setting) -> Self:
        system, name = setting.system, type(self).__name__
        is_solved = isinstance(setting.passage, Integrated)
        limit = MAX_LINEARISED if is_solved else self.largest_affine
        if system.size > limit:
            raise ValueError(
                f"{name} takes {limit} unknowns of such a model, and this has "
                f"{system.size}. Give a known `y0` and no process noise, or use "
                "`method=cx.LocalEnKF()`."
            )
        count, sensors = setting.values.shape
        cure = "Give `smooth=False`, or use `method=cx.EnKF()`."
        entries = 5 * count * system.size**2 if setting.smooths else 0
        require_memory(entries, system.mean.dtype, "The smoother", cure)
        require_memory(
            4 * sensors**2, system.mean.dtype, name, "Use `method=cx.EnKF()`."
        )
        return self.uninflated_if_linear(setting)

    def start(self, setting: Setting, key: Array) -> Normal:
        system = setting.system
        return Normal(jnp.asarray(system.mean), system.start_spread.root(system.size))

    def forecast(
        self, setting: Setting, belief: Normal, k: Array
    ) -> tuple[Normal, Array]:
        """Its root begins with where that of `belief` went. And whether it is known."""
        mean, matrix, noise, error, known = setting.passage(k, belief.mean)
        return Normal(mean, jnp.hstack([matrix @ belief.root, noise, error])), known

    def sensed(
        self, setting: Setting, joint: Normal, k: Array
    ) -> tuple[Normal, Normal]:
        """`joint`, which begins with the state, and the sensors' view, on shared columns."""
        size = setting.system.size
        predicted, change = jax.linearize(
            lambda x: setting.observe(k, x), joint.mean[:size]
        )
        return joint, Normal(predicted, jax.vmap(change, 1, 1)(joint.root[:size]))

    def step(
        self, setting: Setting, carry: Carry, k: Array
    ) -> tuple[Normal, Row, Kept | None]:
        system, size = setting.system, setting.system.size
        (mean, root), known = self.forecast(setting, carry.belief, k)
        if system.looseness is not None:
            length = jnp.asarray(system.times.steps)[k]
            root = jnp.hstack([root, jnp.diag(system.looseness * safe_sqrt(length))])
        if setting.smooths:
            # Carrying w along spares inverting dynamics that may forget their past.
            mean = jnp.pad(mean, (0, size))
            root = jnp.vstack([root, jnp.eye(size, root.shape[1], dtype=root.dtype)])
        joint, seen = self.sensed(setting, Normal(mean, root), k)
        surprise, unused, predicted = setting.surprise(k, seen.mean, seen.std**2)
        seen = seen._replace(root=jnp.where(unused[:, None], 0, seen.root))
        leading = size if setting.smooths else 0
        if isinstance(setting.noise, Family):
            values = jnp.where(unused, jnp.nan, setting.values[k])
            (mean, root), evidence, misfit = absorbed(
                joint, seen, setting.noise, k, values
            )
            root = triangularise(root, leading)
        else:
            noise = setting.noise_at(k)
            parts = noise.shared_root(len(unused)), noise.by_time(unused), unused
            reach = abs(seen.root).max(1)
            root, gain = kalman.condition(joint.root, seen.root, reach, *parts, leading)
            mean, white = gain.apply(joint.mean, surprise)
            misfit = jnp.sum(white**2)
            evidence = -misfit / 2 - gain.normaliser
        factor = self.widening(carry, unused)
        updated = Normal(mean[:size], root[:size, :size])
        evidence = jnp.where(known, evidence, -jnp.inf)
        belief = Normal(updated.mean, factor * updated.root)
        described = setting.described(k, belief)
        row = Row(evidence, misfit, ~unused, predicted, belief.mean, described)
        if not setting.smooths:
            return belief, row, None
        backward = Conditional(root[size:, :size], mean[size:], root[size:, size:])
        return belief, row, Kept.of(belief, backward, factor)

    def forward(self, setting: Setting, first: Carry) -> tuple[Carry, Row, Any]:
        last, rows, kept = super().forward(setting, first)
        if isinstance(setting.noise, Family):
            evidence = setting.noise.if_separate(
                rows.evidence, rows.predicted.mean, setting.values
            )
            rows = rows._replace(evidence=evidence)
        return last, rows, kept

    def smoothed(self, setting: Setting, last: Any, kept: Kept) -> Marginals:
        rows = jnp.arange(len(setting.values))
        return jax.vmap(setting.described)(rows, given_all(kept)[0])  # pyright: ignore[reportReturnType]


def given_all(kept: Kept) -> tuple[Normal, Array]:
    """The state at each data time, and the mean of the start's w."""
    beliefs, backward = kept
    rank = beliefs.root.shape[-1]
    last = Normal(
        jnp.zeros(rank, beliefs.mean.dtype), jnp.eye(rank, dtype=beliefs.mean.dtype)
    )
    white = Chain(last, jax.tree.map(lambda x: x[::-1], backward)).marginals()
    shift = jnp.einsum("tij,tj->ti", beliefs.root, white.mean[-2::-1])
    return Normal(beliefs.mean + shift, beliefs.root @ white.root[-2::-1]), white.mean[
        -1
    ]
