"""The unscented filter, which linearises over the spread and not at the mean."""

import jax
import jax.numpy as jnp
from jax import Array

from credax.gauss import Normal
from credax.gauss.roots import triangularise
from credax.infer.angles import nearest
from credax.infer.extended import EKF
from credax.infer.filtering import Setting

# Points this many standard deviations out match a Gaussian's fourth moment.
REACH = 3**0.5


class UKF(EKF):
    """The unscented Kalman filter and smoother, from 2n + 1 points.

    The covariance is that of Nørgaard, Poulsen and Ravn (2000), which stays positive.

    Args:
        inflation: As in `EKF`.
    """

    def forecast(
        self, setting: Setting, belief: Normal, k: Array
    ) -> tuple[Normal, Array]:
        points, known = setting.passage.scattered(k, _points(belief), None, 1)
        mean, root = _moments(nearest(points, points[0], setting.system.periods))
        *_, noise, error, _ = setting.passage(k, belief.mean)
        return Normal(mean, jnp.hstack([root, noise, error])), known

    def sensed(
        self, setting: Setting, joint: Normal, k: Array
    ) -> tuple[Normal, Normal]:
        size, root = setting.system.size, triangularise(joint.root, setting.system.size)
        points = _points(Normal(joint.mean[:size], root[:size, :size]))
        seen = jax.vmap(setting.observe, (None, 0))(k, points)
        mean, own = _moments(nearest(seen, seen[0], setting.system.observed_periods))
        # The curvature is noise of the sensors' own.
        unseen = jnp.zeros((len(mean), len(root) - size), root.dtype)
        own = jnp.hstack([own[:, :size], unseen, own[:, size:]])
        return Normal(joint.mean, jnp.pad(root, ((0, 0), (0, size)))), Normal(mean, own)


def _points(belief: Normal) -> Array:
    offsets = REACH * belief.root.T
    return belief.mean[None] + jnp.vstack([0 * offsets[:1], offsets, -offsets])


def _moments(points: Array) -> Normal:
    """The root holds a slope for each direction, and then a curvature for each."""
    centre, (above, below) = points[0], jnp.split(points[1:], 2)
    slope = (above - below) / (2 * REACH)
    bend = (above + below - 2 * centre[None]) / (2 * REACH**2)
    return Normal(centre + bend.sum(axis=0), jnp.vstack([slope, 2**0.5 * bend]).T)
