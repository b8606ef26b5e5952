"""The filter that suits a model."""

from collections.abc import Callable
from typing import ClassVar

import equinox.internal as eqxi
import jax
import jax.numpy as jnp

from credax.assimilation.diagnostics import Status, status_of
from credax.assimilation.ensemble import EnKF
from credax.assimilation.exact import Kalman, can_fuse, is_affine_gaussian
from credax.assimilation.local import LocalEnKF
from credax.gauss.spread import Spread
from credax.infer.extended import EKF
from credax.infer.family import Family
from credax.infer.filtering import Carry, Filter, Pass, Setting
from credax.infer.places import Places
from credax.infer.system import System
from credax.infer.unscented import UKF
from credax.ode.stepper import choose

# Above this many unknowns, an ensemble is both quicker and safer in a nonlinear model.
LARGEST_EXTENDED = 24
MEMBERS = 40
# From this many rows on, the one kernel of `Kalman` is worth compiling.
SHORTEST_FUSED = 2000


class Choice(EKF):
    """Stands for the default until the model is known."""

    largest_affine: ClassVar[int] = 1024

    def made(
        self, system: System, noise: Spread | Family, places: Callable[[], Places]
    ) -> Filter:
        is_exact = system.affine is not None or (
            system.map is not None and system.is_linear()
        )
        is_long = len(system.times.order) >= SHORTEST_FUSED
        if is_long and is_affine_gaussian(system, noise):
            sensors = jax.eval_shape(system.observe, system.mean[0], system.mean).size
            if can_fuse(system, noise, sensors):
                return Kalman()
        largest = self.largest_affine if is_exact else LARGEST_EXTENDED
        if system.size <= largest or isinstance(noise, Family) or noise.is_singular():
            return EKF() if system.is_linear() else ExtendedOrUnscented(None)
        if noise.cov is not None:
            return EnKF(2 * MEMBERS, square_root=True)
        return LocalEnKF(MEMBERS).located(system, places)


class ExtendedOrUnscented(EKF):
    """The extended filter, or the unscented one where that loses the data and this less."""

    def run(self, setting: Setting, first: Carry) -> Pass:
        found = super().run(setting, first)

        def again() -> Pass:
            other = UKF(self.inflation).run(setting, first)
            height = jnp.nan_to_num(found.rows.evidence.sum(), nan=-jnp.inf)
            return choose(
                ~is_sound & (other.rows.evidence.sum() > height), other, found
            )

        is_sound = status_of(found.rows, found.last.alarm) == Status.success
        return jax.lax.cond(eqxi.unvmap_all(is_sound), lambda: found, again)
