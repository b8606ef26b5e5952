"""The exponential filter: each mode's linear terms are exact, and the rest is observed.

Its prior is u' = λu + g for each mode, where g is as smooth as a polynomial through the
last few steps. That gives the gains of the exponential Adams methods.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.gauss.small import product
from credax.ode.prior import extrapolate, powers, transition
from credax.ode.updates import Gains
from credax.pde.flows import Factor, flows, paired_flows
from credax.pde.scheme import Moved, Role, Scheme, Stride, Track
from credax.pde.semilinear import Semilinear

# A wave counts as short if the grid is wrong about its frequency by this share.
DEPHASED = 0.05
# If the rest only damps or feeds, keeping this much of the first look at it allows steps
# that are a third longer.
DISTRUST = 0.15


class ExponentialScheme(Scheme):
    """A track's history is that of g."""

    @functools.cached_property
    def form(self) -> Semilinear:
        return Semilinear(self.lines, self.settled)

    def enter(self, flat: Array) -> Array:
        return self.form.to_modes(self.plan.split(flat))

    def leave(self, value: Array) -> Array:
        return self.plan.joined(self.form.to_nodes(value))

    def sizes(self, value: Array) -> Array:
        return self.form.sizes(value)

    def settle(self, t: Array, value: Array) -> None:
        self.form.detune(t, value)
        self.form.symbols()
        if self.form.part.oscillates:
            self.form.dephasing()
        self.form.rest(t, value)
        if self.lines.start_error is not None:
            self.form.rival_rest(t, value)(value)

    def start(self, t: Array, value: Array, size: Array) -> Track:
        history = jnp.pad(self.form.rest(t, value)[None], ((0, self.order - 2), (0, 0)))
        slip = jnp.zeros(value.shape, size.dtype) if self._has_waves else None
        return Track(value, history, jnp.zeros(self.order - 2, size.dtype), slip)

    def resting(self, like: Track, value: Array) -> Track:
        return Track(value, jnp.zeros_like(like.history), like.nearness)

    def step(self, track: Track, stride: Stride) -> Moved:
        return self._step(
            track, stride, functools.partial(self.form.rest, stride.t), False
        )

    def follow(self, gap: Track, stride: Stride, twin: Moved) -> Moved:
        rival, own = self.form.rival_rest(stride.t, twin.seen), twin.rate
        moved = self._step(gap, stride, lambda gap: rival(gap) - own, True)
        if not self.form.dephases:
            return moved
        # The gap of a short wave soon has the wave's own size, however long the steps.
        is_in_phase = self.form.dephasing() <= DEPHASED * self.form.frequencies()
        return moved._replace(correction=jnp.where(is_in_phase, moved.correction, 0))

    def between(
        self, track: Track, before: Array, size: Array, fraction: Array, role: Role
    ) -> Array:
        shift = transition(self.order - 2, (fraction - 1) * role.steps)[0]
        matrix = powers(fraction * role.steps, self.order - 2)[:, None] * shift
        size, history = size * fraction, product(matrix, track.history)
        return self._carried(self._flows(size, role == Role.GAP), before, history, size)

    def shared_error(self, track: Track) -> Array:
        if track.slip is None:
            return super().shared_error(track)
        return self.form.typical(track.slip * self.form.amplitudes(track.value))

    def turn(self, value: Array, size: Array) -> Array | float:
        if not self._has_waves:
            return 0.0
        moving, whole = self.sizes(self.form.frequencies() * value), self.sizes(value)
        return size * (moving / jnp.where(whole > 0, whole, 1)).min()

    @property
    def _has_waves(self) -> bool:
        """Whether the rest acts on waves that the steps need not resolve."""
        return self.form.part.oscillates and not self.form.part.is_all

    def _slipped(
        self, slip: Array, size: Array, value: Array, rest: Array, surprise: Array
    ) -> Array:
        """A rest that its own past does not predict is mostly lost, in both twins."""
        size, value, rest, surprise = stop_gradient(
            (abs(size), value, abs(rest), abs(surprise))
        )
        amplitudes = stop_gradient(self.form.amplitudes(value))
        lost = size * rest * jnp.where(surprise < rest, surprise / rest, 1) ** 3
        is_fast = (size * self.form.frequencies() > 0.5) & (amplitudes > 0)
        more = jnp.where(is_fast, lost / amplitudes, 0)
        return jnp.minimum(slip + (more + self.form.swapped(more)) / 2, 2)

    def _step(
        self, track: Track, stride: Stride, rest: Callable[[Array], Array], is_gap: bool
    ) -> Moved:
        """A second look at the rest, after the correction, allows far longer steps."""
        nearness, factors = (
            track.stepped(stride.ratio),
            self._flows(stride.size, is_gap),
        )
        # The correction still knows the oldest node, which the history then forgets.
        whole, kept = (Gains.of(nodes).value for nodes in (nearness, nearness[:-1]))
        weights = stride.size * whole / whole[0]
        gain = jax.tree.map(lambda *x: sum(map(jnp.multiply, weights, x)), *factors[1:])
        history = extrapolate(track.history, stride.ratio)
        start = self.form.possible(track.value)
        guess = self._carried(factors, start, history, stride.size)
        first = rest(guess)
        correction = self._times(gain, first - history[0])
        value = guess + correction
        second = rest(value)
        trusted = (
            second + DISTRUST * (first - second)
            if self.form.part.only_reacts
            else second
        )
        surprise, slip = trusted - history[0], track.slip
        history += (kept / kept[0])[:, None] * surprise[None]
        if slip is not None:
            slip = self._slipped(slip, stride.size, value, second, surprise)
        remainder = self._times(gain, second - first)
        return Moved(
            Track(value, history, nearness[:-1], slip),
            value,
            second,
            correction,
            remainder,
        )

    def _carried(
        self, factors: list[Factor], value: Array, history: Array, size: Array
    ) -> Array:
        """Where the linear terms take `value`, under the forcing that `history` gives."""
        forced = functools.reduce(jnp.add, map(self._times, factors[1:], history))
        return self._times(factors[0], value) + size * forced

    def _times(self, factor: Factor, u: Array) -> Array:
        own = factor.own * u
        return (
            own if factor.cross is None else own + factor.cross * self.form.swapped(u)
        )

    def _flows(self, size: Array, is_gap: bool) -> list[Factor]:
        form = self.form
        if not any(form.part.terms):
            return flows(jnp.zeros((), size.dtype), self.order)
        own, cross = form.symbols()
        own = size * own
        # A wave's gap stops growing once the wave is out of phase.
        if is_gap and form.dephases:
            own -= abs(size) * form.dephasing() / 2
        if cross is None:
            return flows(own, self.order)
        return paired_flows(
            own, size * cross, form.swapped, form.is_second(), self.order
        )
