"""The exponential filter: each mode's linear terms are exact, and the rest is observed.

Its prior is u' = λu + g for each mode, where g is as smooth as a polynomial through the
last few steps. That gives the gains of the exponential Adams methods.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.gauss.small import product
from credax.ode.prior import extrapolate, powers, transition
from credax.ode.updates import Gains
from credax.pde.flows import Factor, flows, paired_flows
from credax.pde.rest import Look, Rest
from credax.pde.scheme import Moved, Role, Scheme, Stride, Track
from credax.pde.spectra import Spectra
from credax.pde.symbols import Symbols

# A wave counts as short if the grid is wrong about its frequency by this share.
DEPHASED = 0.05
# If the rest only damps or feeds, keeping this much of the first look at it allows steps
# that are a third longer.
DISTRUST = 0.15


class ExponentialScheme(Scheme):
    """A track's history is that of g."""

    @functools.cached_property
    def spectra(self) -> Spectra:
        return Spectra(self.plan)

    @property
    def symbols(self) -> Symbols:
        return self.settled["symbols"]

    def enter(self, flat: Array) -> Array:
        return self.spectra.to_modes(self.plan.split(flat))

    def leave(self, value: Array) -> Array:
        return self.plan.joined(self.spectra.to_nodes(value))

    def sizes(self, value: Array) -> Array:
        return self.spectra.sizes(value)

    def settle(self, t: Array, value: Array) -> None:
        values = self.lines.values(t, self.spectra.to_nodes(value), {})
        self.settled["symbols"] = Symbols.of(self.spectra, values)
        self._rest(t)(value)
        if self.lines.start_error is not None:
            self._rest(t).rival(value)(value)

    def start(self, t: Array, value: Array, size: Array) -> Track:
        history = jnp.pad(self._rest(t)(value)[None], ((0, self.order - 2), (0, 0)))
        has_waves = self.spectra.part.oscillates and not self.spectra.part.is_all
        slip = jnp.zeros(value.shape, size.dtype) if has_waves else None
        return Track(value, history, jnp.zeros(self.order - 2, size.dtype), slip)

    def start_gap(self, t: Array, twin: Track, value: Array) -> Track:
        rest = self._rest(t).rival(twin.value)(value) - twin.history[0]
        return Track(value, jnp.zeros_like(twin.history).at[0].set(rest), twin.nearness)

    def step(self, track: Track, stride: Stride) -> Moved:
        return self._step(track, stride, self._rest(stride.t), is_gap=False)

    def follow(self, gap: Track, stride: Stride, twin: Moved) -> Moved:
        rival = self._rest(stride.t).rival(twin.seen)
        moved = self._step(gap, stride, lambda gap: rival(gap) - twin.rate, is_gap=True)
        *_, frequencies, dephasing = self.symbols
        if dephasing is None or frequencies is None:
            return moved
        # The gap of a short wave soon has the wave's own size, however long the steps.
        is_long = dephasing <= DEPHASED * frequencies
        return moved._replace(correction=jnp.where(is_long, moved.correction, 0))

    def between(
        self, track: Track, before: Array, size: Array, fraction: Array, role: Role
    ) -> Array:
        shift = transition(self.order - 2, (fraction - 1) * role.steps)[0]
        matrix = powers(fraction * role.steps, self.order - 2)[:, None] * shift
        size, history = size * fraction, product(matrix, track.history)
        return self._carried(self._flows(size, role == Role.GAP), before, history, size)

    def shared_error(self, track: Track, elapsed: Array) -> Array:
        if not self.spectra.part.oscillates:
            return super().shared_error(track, elapsed)
        # A frequency is rounded, and its phase with it.
        slip = jnp.finfo(elapsed.dtype).eps / 2 * elapsed * self._frequencies
        slip += 0 if track.slip is None else track.slip
        return self.spectra.typical(slip * self._amplitudes(track.value))

    def turn(self, track: Track, size: Array) -> Array | float:
        if track.slip is None:
            return 0.0
        moving, whole = (
            self.sizes(self._frequencies * track.value),
            self.sizes(track.value),
        )
        return size * (moving / jnp.where(whole > 0, whole, 1)).min()

    def _rest(self, t: Array) -> Rest:
        return Rest(self.lines, self.spectra, t, self.settled, self.symbols.detuning)

    def _step(self, track: Track, stride: Stride, rest: Look, is_gap: bool) -> Moved:
        """A second look at the rest, after the correction, allows far longer steps."""
        size, nearness = stride.size, track.stepped(stride.ratio)
        factors = self._flows(size, is_gap)
        # The correction still knows the oldest node, which the history then forgets.
        whole, kept = (Gains.of(nodes).value for nodes in (nearness, nearness[:-1]))
        weights = size * whole / whole[0]
        gain = jax.tree.map(lambda *x: sum(map(jnp.multiply, weights, x)), *factors[1:])
        history = extrapolate(track.history, stride.ratio)
        guess = self._carried(
            factors, self.spectra.possible(track.value), history, size
        )
        first = rest(guess)
        correction = self._times(gain, first - history[0])
        value = guess + correction
        second = rest(value)
        surprise, slip = second - history[0], track.slip
        if self.spectra.part.only_reacts:
            surprise += DISTRUST * (first - second)
        if slip is not None:
            slip = self._slipped(slip, *stop_gradient((size, value, second, surprise)))
        history += (kept / kept[0])[:, None] * surprise[None]
        track = Track(value, history, nearness[:-1], slip)
        return Moved(
            track, value, second, correction, self._times(gain, second - first)
        )

    def _slipped(
        self, slip: Array, size: Array, value: Array, rest: Array, surprise: Array
    ) -> Array:
        """A rest that its own past does not predict is mostly lost, in both twins."""
        size, rest, surprise = abs(size), abs(rest), abs(surprise)
        lost = size * rest * jnp.where(surprise < rest, surprise / rest, 1) ** 3
        amplitudes = self._amplitudes(value)
        is_fast = (size * self._frequencies > 0.5) & (amplitudes > 0)
        more = jnp.where(is_fast, lost / amplitudes, 0)
        return jnp.minimum(slip + (more + self.spectra.swapped(more)) / 2, 2)

    def _amplitudes(self, value: Array) -> Array:
        """Of each mode's oscillation, which a partner may hold just now."""
        cross, speed = stop_gradient(self.symbols.cross), self._frequencies
        if cross is None:
            return abs(value)
        held = abs(cross * self.spectra.swapped(value)) / speed
        return abs(value) + jnp.where(speed > 0, held, 0)

    @property
    def _frequencies(self) -> Array:
        assert self.symbols.frequencies is not None
        return self.symbols.frequencies

    def _carried(
        self, factors: list[Factor], value: Array, history: Array, size: Array
    ) -> Array:
        """Where the linear terms take `value`, under the forcing that `history` gives."""
        forced = functools.reduce(jnp.add, map(self._times, factors[1:], history))
        return self._times(factors[0], value) + size * forced

    def _times(self, factor: Factor, u: Array) -> Array:
        if factor.cross is None:
            return factor.own * u
        return factor.own * u + factor.cross * self.spectra.swapped(u)

    def _flows(self, size: Array, is_gap: bool) -> list[Factor]:
        spectra, (own, cross, *_, dephasing) = self.spectra, self.symbols
        if not any(spectra.part.terms) and self.symbols.detuning is None:
            return flows(jnp.zeros((), size.dtype), self.order)
        own = size * own
        # A wave's gap stops growing once the wave is out of phase.
        if is_gap and dephasing is not None:
            own -= abs(size) * dephasing / 2
        if cross is None:
            return flows(own, self.order)
        return paired_flows(
            own, size * cross, spectra.swapped, spectra.is_second(), self.order
        )
