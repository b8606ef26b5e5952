"""The filter that suits a model."""

from collections.abc import Callable
from typing import ClassVar

import jax

from credax.assimilation.ensemble import EnKF
from credax.assimilation.exact import Kalman, can_fuse, is_affine_gaussian
from credax.assimilation.local import LocalEnKF
from credax.assimilation.unscented import ExtendedOrUnscented
from credax.gauss.spread import Spread
from credax.infer.extended import EKF
from credax.infer.family import Family
from credax.infer.filtering import Filter
from credax.infer.places import Places
from credax.infer.system import System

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
            return EKF() if system.is_linear() else ExtendedOrUnscented()
        if noise.cov is not None:
            return EnKF(2 * MEMBERS, square_root=True)
        return LocalEnKF(MEMBERS).located(system, places)
