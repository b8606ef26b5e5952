"""The exponential filter: each mode's linear terms are exact, and the rest is observed.

Its prior is u' = λu + g for each mode, where g is as smooth as a polynomial through the
last few steps. That gives the gains of the exponential Adams methods.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from credax.gauss.small import product
from credax.ode.prior import extrapolate, powers, transition
from credax.ode.updates import Gains
from credax.pde.evaluation import Settled
from credax.pde.flows import Factor, flows, paired_flows
from credax.pde.in_modes import InModes, RivalInModes
from credax.pde.linear_part import linear_part
from credax.pde.lines import Lines, free_rates
from credax.pde.plan import free_nodes
from credax.pde.scheme import Moved, Scheme, Stride, Track, largest

Look = Callable[[Array], Array]


class ExponentialScheme(Scheme):
    """A track's history is that of g."""

    def __init__(self, lines: Lines, order: int, settled: Settled) -> None:
        super().__init__(lines, order, settled)
        self.part = linear_part(self.plan)
        self.real = jnp.finfo(self.plan.leaves[0].dtype).dtype
        self.shapes = [
            free_nodes(np.broadcast_to(0, self.plan.grid.shape), c.fixed).shape
            if transform is None
            else transform.shape
            for c, transform in zip(
                self.plan.components, self.part.transforms, strict=True
            )
        ]

    def enter(self, flat: Array) -> Array:
        return self._entered(self.plan.split(flat))

    def leave(self, value: Array) -> Array:
        return self.plan.joined(self._left(value))

    def sizes(self, value: Array) -> Array:
        pairs = zip(self._split(value), self.part.transforms, strict=True)
        return jnp.stack(
            [
                largest([u])[0]
                if transform is None
                else (abs(u.real) + abs(u.imag)).sum() * transform.unit
                for u, transform in pairs
            ]
        )

    def settle(self, t: Array, value: Array) -> None:
        self._symbols()
        self._rest(t, value)
        if self.lines.start_error is not None:
            self._rival(t, value)(value)

    def start(self, t: Array, value: Array, size: Array) -> Track:
        history = jnp.pad(self._rest(t, value)[None], ((0, self.order - 2), (0, 0)))
        return Track(value, history, jnp.zeros(self.order - 2, self.real))

    def step(
        self, track: Track, stride: Stride, gap: Track | None
    ) -> tuple[Moved, Moved | None]:
        """A second look at the rest, after the correction, allows far longer steps."""
        t, size, ratio, _ = stride
        nearness = track.stepped(ratio)
        # The correction still knows the oldest node, which the history then forgets.
        whole, kept = (Gains.of(nodes).value for nodes in (nearness, nearness[:-1]))
        factors = self._flows(size)
        gain = jax.tree.map(
            lambda *each: size * sum(map(jnp.multiply, whole / whole[0], each)),
            *factors[1:],
        )

        def moved(track: Track, known: tuple, first: Look, second: Look) -> Moved:
            factors, gain, size = known
            history = extrapolate(track.history, ratio)
            guess = self._carried(factors, track.value, history, size)
            correction = self._times(gain, first(guess) - history[0])
            value = guess + correction
            history += (kept / kept[0])[:, None] * (second(value) - history[0])[None]
            return Moved(Track(value, history, nearness[:-1]), correction)

        known, rest = (factors, gain, size), functools.partial(self._rest, t)
        twin = moved(track, known, rest, rest)
        if gap is None:
            return twin, None
        t, known, seen = stop_gradient((t, known, twin.track))
        rival = self.frozen()._rival(t, seen.value)

        def apart(gap: Array) -> Array:
            return rival(gap) - seen.history[0]

        return twin, moved(gap, known, apart, apart)

    def between(
        self, track: Track, before: Array, size: Array, fraction: Array, steps: int
    ) -> Array:
        shift = transition(self.order - 2, (fraction - 1) * steps)[0]
        matrix = powers(fraction * steps, self.order - 2)[:, None] * shift
        size *= fraction
        return self._carried(
            self._flows(size), before, product(matrix, track.history), size
        )

    def turn(self, value: Array, size: Array) -> Array | float:
        if self.part.is_all or not self.part.oscillates:
            return 0.0
        own, cross = self._symbols()
        speed = abs(own.imag)
        if cross is not None:
            speed += jnp.sqrt(abs(cross * self._swapped(cross)))
        moving, whole = self.sizes(speed * value), self.sizes(value)
        return abs(size) * (moving / jnp.where(whole > 0, whole, 1)).min()

    def _rest(self, t: Array, value: Array) -> Array:
        """The rates less the linear terms, of which boundary data leave a forcing."""
        part = self.part
        if part.is_spectral:
            return self._joined(self._in_modes(t, value).rates(part.rest))
        return self._entered(self._nodal_rest(t, self._left(value)))

    def _nodal_rest(self, t: Array, free: list[Array]) -> list[Array]:
        rates = free_rates(self.lines.values(t, free, self.settled), self.part.rest)
        if not self.plan.rules:
            return rates
        edges = self.lines.values(t, [jnp.zeros_like(u) for u in free], self.settled)
        return [
            rate
            if linear is None
            else rate + free_nodes(edges.full(linear), c.fixed).astype(rate.dtype)
            for rate, linear, c in zip(
                rates, self.part.linear, self.plan.components, strict=True
            )
        ]

    def _rival(self, t: Array, value: Array) -> Look:
        """The rest on the rival grid, as a function of the gap to `value`."""
        if self.part.is_spectral:
            return lambda gap: self._joined(
                RivalInModes(self._in_modes(t, value + gap)).rates(self.part.rest)
            )
        free = self._left(value)
        rates = free_rates(
            self.lines.values(t, free, self.settled), list(self.plan.rates)
        )
        defects = self.lines.defect(t, free, rates, self.settled)

        def rest(gap: Array) -> Array:
            nodal = free if self.part.is_all else self._left(value + gap)
            return self._entered(
                list(map(jnp.add, self._nodal_rest(t, nodal), defects))
            )

        return rest

    def _in_modes(self, t: Array, value: Array) -> InModes:
        return InModes(
            self.plan, self.lines.arguments(), t, self._split(value), self.settled
        )

    def _carried(
        self, factors: list[Factor], value: Array, history: Array, size: Array
    ) -> Array:
        """Where the linear terms take `value`, under the forcing that `history` gives."""
        forced = functools.reduce(jnp.add, map(self._times, factors[1:], history))
        return self._times(factors[0], value) + size * forced

    def _times(self, factor: Factor, u: Array) -> Array:
        own = factor.own * u
        return own if factor.cross is None else own + factor.cross * self._swapped(u)

    def _flows(self, size: Array) -> list[Factor]:
        if not any(self.part.terms):
            exact = [1, *((-1) ** j / (j + 1) for j in range(self.order))]
            return [Factor(jnp.asarray(x, self.real), None) for x in exact]
        own, cross = self._symbols()
        if cross is None:
            return flows(size * own, self.order)
        rows = enumerate(zip(self.shapes, self.part.partners, strict=True))
        sign = self._joined(
            [jnp.full(shape, np.sign(other - k)) for k, (shape, other) in rows]
        )
        return paired_flows(size * own, size * cross, self._swapped, sign, self.order)

    def _symbols(self) -> tuple[Array, Array | None]:
        """What each mode's rate holds of itself, and of its partner."""
        values = self.lines.values(jnp.zeros((), self.real), [], self.settled)

        def symbol(is_cross: bool) -> Array:
            rows = []
            for row, transform in enumerate(self.part.transforms):
                total = jnp.zeros(self.shapes[row], self.real)
                for term in self.part.terms[row]:
                    if (term.base.detail != row) == is_cross:
                        factor = values.at(term.factor).astype(term.base.dtype)
                        degrees = term.degrees(self.plan.rank)
                        total += factor * (
                            transform.symbol(degrees, self.real) if transform else 1
                        )
                rows.append(total)
            return self._joined(rows)

        own, cross = (
            functools.partial(values.once, (-k,), functools.partial(symbol, k > 1))
            for k in (1, 2)
        )
        is_paired = self.part.partners != sorted(self.part.partners)
        return own(), cross() if is_paired else None

    def _entered(self, fields: list[Array]) -> Array:
        pairs = zip(fields, self.part.transforms, strict=True)
        return self._joined([each.forward(u) if each else u for u, each in pairs])

    def _left(self, value: Array) -> list[Array]:
        fields = []
        for u, each, c in zip(
            self._split(value), self.part.transforms, self.plan.components, strict=True
        ):
            u = each.backward(u) if each else u
            fields.append(u if c.state.dtype.kind == "c" else u.real)
        return fields

    def _swapped(self, value: Array) -> Array:
        parts = self._split(value)
        return self._joined([parts[partner] for partner in self.part.partners])

    def _split(self, value: Array) -> list[Array]:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])[:-1]
        return list(map(jnp.reshape, jnp.split(value, ends), self.shapes))

    def _joined(self, parts: list[Array]) -> Array:
        return jnp.concatenate([part.ravel() for part in parts])
