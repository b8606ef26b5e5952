"""The default filter's gains, and how a step solves the equation along them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.small import factorise, product
from credax.ode.method import Report, Slope

# How much of the stiff gain enters for each unit of hJ. This value is the most stable.
BLEND = 0.25


class Gains(NamedTuple):
    """Exact observations at the remembered nodes leave one direction free: the polynomial
    that vanishes there. So these are the Adams-Moulton and the BDF formulas.
    """

    slope: Array  # when slopes are observed
    value: Array  # when values are; scaled to a unit change of slope
    position: Array  # of the value's integral over the step, when slopes are observed

    @staticmethod
    def of(nearness: Array) -> "Gains":
        """From 1 / distance to each remembered node, in steps."""
        nodes = list(nearness)
        recent = vanishing = [jnp.ones_like(nodes[0])]
        for node in nodes:
            recent = vanishing
            pairs = zip([*recent, 0], [0, *recent], strict=True)
            vanishing = [same + node * lower for same, lower in pairs]

        def moment(power: int) -> Array:
            terms = enumerate(vanishing)
            return jnp.asarray(sum(x * ((-1) ** i / (i + 1 + power)) for i, x in terms))

        slope = [moment(0), *(term / (i + 1) for i, term in enumerate(recent))]
        return Gains(jnp.stack(slope), jnp.stack(vanishing) / vanishing[1], moment(1))

    @property
    def shift(self) -> Array:
        """The matrix of a blended step is close to the square of `1 - shift * hJ`."""
        return jnp.sqrt(BLEND * self.value[0])


class Blend(NamedTuple):
    """A solve along the gain `gains.slope - BLEND * gains.value * hJ`, sweep by sweep."""

    residual: Array
    plain: Array
    stiff: Array

    def after(
        self,
        once: Array,
        twice: Array,
        gains: Gains,
        times_mass: Callable[[Array], Array] = lambda x: x,
    ) -> "Blend":
        """Given the residual, solved once and twice with `1 - gains.shift * hJ`."""
        times_jacobian = (twice - once) / gains.shift
        # What the square leaves unsolved.
        left = (gains.slope[0] + BLEND - 2 * gains.shift) * times_mass(times_jacobian)
        return Blend(left, self.plain + twice, self.stiff - BLEND * times_jacobian)

    def change(self, gains: Gains) -> Array:
        return jnp.outer(gains.slope, self.plain) + jnp.outer(gains.value, self.stiff)


def iterate(predicted: Array, slope: Slope, gain: Array) -> tuple[Array, Report]:
    """The second evaluation allows ten times longer steps, and measures stiffness."""
    first = slope.value(predicted[0]) - predicted[1]
    second = slope.value(predicted[0] + gain[0] * first) - predicted[1]
    report = Report.of(gain[0] * second, gain[0] * (second - first), None, slope, first)
    return predicted + gain[:, None] * second[None, :], report


def iterate_second_order(
    predicted: Array, before: Array, slope: Slope, gains: Gains
) -> tuple[Array, Report]:
    """Only accelerations are observed: the position is the velocity's exact integral."""
    step, count, rows = slope.second_order_step, predicted.shape[1] // 2, len(predicted)
    assert step is not None
    velocity, moving = predicted[:, count:], slope.origin[count:]
    index = np.arange(1, rows + 1, dtype=predicted.dtype)
    over_step = product((-((-1) ** index) / index)[None], velocity)[0]
    start = jnp.concatenate([before[:count] + step * (moving + over_step), velocity[0]])

    def correction(surprise: Array) -> Array:
        return jnp.concatenate(
            [step * gains.position * surprise, gains.slope[0] * surprise]
        )

    first = slope.value(start)[count:] - velocity[1]
    second = slope.value(start + correction(first))[count:] - velocity[1]
    velocity += gains.slope[:, None] * second[None, :]
    position = jnp.vstack(
        [
            (start + correction(second))[:count],
            step * (moving + velocity[0]),
            step * velocity[1:-1] / index[1:-1, None],
        ]
    )
    # The position's polynomial lacks its last term, which limits the steps between nodes.
    dropped = jnp.concatenate([step * velocity[-1] / rows, jnp.zeros_like(first)])
    report = Report.of(
        correction(second) + dropped, correction(second - first), None, slope, start
    )
    return jnp.hstack([position, velocity]), report


def newton(
    predicted: Array, slope: Slope, jacobian: Array, gains: Gains
) -> tuple[Array, Report]:
    """Two Newton steps along the blended gain."""
    shift, has_mass = gains.shift, slope.mass is not None
    mass = (
        jnp.eye(len(jacobian), dtype=jacobian.dtype)
        if slope.mass is None
        else slope.mass
    )
    solve, flipped = factorise(mass - shift * jacobian, pivot=has_mass)

    def update(mean: Array, sweeps: int) -> Array:
        residual = slope.residual(mean)
        blend = Blend(residual, jnp.zeros_like(residual), jnp.zeros_like(residual))
        for _ in range(sweeps):
            once = solve(blend.residual)
            blend = blend.after(
                once, solve(slope.times_mass(once)), gains, slope.times_mass
            )
        return blend.change(gains)

    first = update(predicted, sweeps=2)
    second = update(predicted + first, sweeps=1)
    # Past the pole the step would damp a growing mode, and see no error in that.
    remainder = second[0] if has_mass else jnp.where(flipped, jnp.inf, second[0])
    report = Report.of(first[0] + second[0], remainder, jacobian, slope, predicted[0])
    if slope.mass is not None:
        # An algebraic variable is known only to the rounding of its equation's terms.
        terms = product(abs(jacobian), abs(slope.origin + predicted[0]))
        reach = shift * solve(jnp.where(abs(mass).max(axis=1) == 0, terms, 0))
        report = report._replace(drive=report.drive + jax.lax.stop_gradient(abs(reach)))
    return predicted + first + second, report


def diagonal_newton(
    predicted: Array, slope: Slope, diagonal: Array, gains: Gains
) -> tuple[Array, Report]:
    """As `newton`, with a gain of its own for each component."""
    diagonal = jnp.minimum(diagonal, 0)
    gain = gains.slope[:, None] - BLEND * jnp.outer(gains.value, diagonal)
    gain /= (gain[1] - diagonal * gain[0])[None]
    first = gain * slope.residual(predicted)[None]
    second = gain * slope.residual(predicted + first)[None]
    # Where the stiffness is not on the diagonal, small updates do not mean convergence.
    closing = jnp.abs(first[0] - second[0]) + jnp.finfo(gain.dtype).tiny
    still_to_go = jnp.clip(jnp.abs(first[0]) / closing, 1, 1 - diagonal)
    report = Report.of(
        first[0] + second[0], still_to_go * second[0], diagonal, slope, predicted[0]
    )
    return predicted + first + second, report
