"""The iterated smoother: Gauss and Newton's method on the whole path."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike

from credax.gauss import Normal
from credax.infer.angles import nearest
from credax.infer.extended import EKF, Kept, given_all
from credax.infer.filtering import Carry, Pass, Setting
from credax.ode.inputs import as_count
from credax.ode.stepper import choose


class IEKS(EKF):
    """The extended smoother, run again about its own last result.

    It tends to the most probable path, where `EKF` keeps the errors of its first guesses.
    The smoothed states and the likelihood are the last pass's. The filtered states and the
    innovations are the first's, which have seen no later data.

    Args:
        iterations: The number of passes after the first.
        inflation: As in `EKF`, for the first pass.
    """

    iterations: int = eqx.field(static=True)

    def __init__(self, iterations: int = 8, inflation: ArrayLike | None = None) -> None:
        super().__init__(inflation)
        self.iterations = as_count(iterations, "iterations")

    def run(self, setting: Setting, first: Carry) -> Pass:
        smoothing = dataclasses.replace(setting, smooths=True)
        last, rows, kept = self.forward(smoothing, first)

        used = rows.used.sum()
        plausible = jnp.maximum(rows.misfit.sum(), used + 5 * jnp.sqrt(2 * used))

        def again(old: tuple[Kept, Array], _: None) -> tuple[tuple[Kept, Array], None]:
            states, white = given_all(old[0])
            start = first.belief.mean + first.belief.root @ white
            about = _About(jnp.ones(()), jnp.vstack([start, states.mean]))
            rows, kept = about.forward(smoothing, first)[1:]
            # Over a long stretch of chaos, the iteration may run away.
            is_sound = jnp.isfinite(rows.evidence).all() & (
                rows.misfit.sum() <= plausible
            )
            return choose(is_sound, (kept, rows.evidence), old), None

        ends = jax.lax.scan(again, (kept, rows.evidence), length=self.iterations)
        kept, evidence = ends[0]
        smoothed = self.smoothed(setting, last, kept) if setting.smooths else None
        return Pass(rows._replace(evidence=evidence), smoothed, last)


class _About(EKF):
    path: Array  # at the start, and at each data time

    def __init__(self, inflation: Array, path: Array) -> None:
        self.inflation, self.path = inflation, path

    def forecast(
        self, setting: Setting, belief: Normal, k: Array
    ) -> tuple[Normal, Array]:
        about = nearest(self.path[k], belief.mean, setting.system.periods)
        linear, known = super().forecast(setting, _beside(belief, about), k)
        return _rejoined(linear, len(about)), known

    def sensed(
        self, setting: Setting, joint: Normal, k: Array
    ) -> tuple[Normal, Normal]:
        state = Normal(*(x[: setting.system.size] for x in joint))
        about = nearest(self.path[k + 1], state.mean, setting.system.periods)
        seen = super().sensed(setting, _beside(state, about), k)[1]
        return joint, _rejoined(seen, joint.root.shape[1])


def _beside(belief: Normal, about: Array) -> Normal:
    """With its mean's distance from `about` as one more column, for a tangent to carry."""
    return Normal(about, jnp.hstack([belief.root, (belief.mean - about)[:, None]]))


def _rejoined(normal: Normal, column: int) -> Normal:
    rest = jnp.hstack([normal.root[:, :column], normal.root[:, column + 1 :]])
    return Normal(normal.mean + normal.root[:, column], rest)
