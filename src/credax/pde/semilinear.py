"""A PDE as u' = λu + rest, for one vector of all its components' modes."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from credax.pde.differences import Differences
from credax.pde.evaluation import Settled, remembered
from credax.pde.in_modes import InModes, RivalInModes
from credax.pde.linear_part import linear_part
from credax.pde.lines import Lines, free_rates
from credax.pde.plan import free_nodes
from credax.pde.scheme import largest, rms


class Semilinear:
    def __init__(self, lines: Lines, settled: Settled) -> None:
        self.lines, self.plan, self.settled = lines, lines.plan, settled
        self.part = linear_part(self.plan)
        self.real = jnp.finfo(self.plan.leaves[0].dtype).dtype
        self._pairs = list(zip(self.plan.components, self.part.transforms, strict=True))
        nodes = np.broadcast_to(0, self.plan.grid.shape)
        self._shapes = [
            (each or free_nodes(nodes, c.fixed)).shape for c, each in self._pairs
        ]

    def to_modes(self, fields: list[Array]) -> Array:
        pairs = zip(fields, self.part.transforms, strict=True)
        return _joined([each.forward(u) if each else u for u, each in pairs])

    def to_nodes(self, value: Array) -> list[Array]:
        fields = []
        for u, (c, each) in zip(self._split(value), self._pairs, strict=True):
            u = each.backward(u) if each else u
            fields.append(u if c.state.dtype.kind == "c" else u.real)
        return fields

    def possible(self, value: Array) -> Array:
        """Without the imaginary parts that rounding gives real fields."""
        return _joined(
            [
                each.of_real(u) if each and c.state.dtype.kind == "f" else u
                for u, (c, each) in zip(self._split(value), self._pairs, strict=True)
            ]
        )

    def amplitudes(self, value: Array) -> Array:
        """Of each mode's oscillation, which a partner may hold just now."""
        cross, speed = self.symbols()[1], self.frequencies()
        if cross is None:
            return abs(value)
        return abs(value) + jnp.where(
            speed > 0, abs(cross * self.swapped(value)) / speed, 0
        )

    def typical(self, value: Array) -> Array:
        """Roughly, each component's root mean square at the nodes."""
        pairs = zip(self._split(value), self.part.transforms, strict=True)
        return jnp.stack(
            [rms(u) * (u.size**0.5 * each.unit if each else 1) for u, each in pairs]
        )

    def sizes(self, value: Array) -> Array:
        """A sum over the modes stands for the largest value at a node."""
        pairs = zip(self._split(value), self.part.transforms, strict=True)
        return jnp.stack(
            [
                (abs(u.real) + abs(u.imag)).sum() * each.unit
                if each
                else largest([u])[0]
                for u, each in pairs
            ]
        )

    def symbols(self) -> tuple[Array, Array | None]:
        """What each mode's rate holds of itself, and of its partner's mode."""
        own = self._once("own", lambda: self._symbol(False) + self._detuning)
        return own, self._once(
            "cross", lambda: self._symbol(True)
        ) if self.part.is_paired else None

    def detune(self, t: Array, value: Array) -> None:
        """Move a uniform potential into λ, so that the rest turns against the dispersion.

        Where the two turn alike, a wave that takes two steps a period grows.
        """
        if not any(self.plan.layout.is_complex) or self.part.is_all:
            return
        values = self.lines.values(t, self.to_nodes(value), {})
        shifts = []
        each = zip(
            self.plan.components,
            self.part.rest,
            self._split(self._symbol(False)),
            strict=True,
        )
        for c, rest, own in each:
            sign, potential = (
                jnp.sign(own.imag.max() + own.imag.min()),
                jnp.zeros_like(t),
            )
            if rest is not None:
                (slope,) = values.pushed([rest], {c.state: jnp.ones(())})
                potential = jnp.nanmax(sign * jnp.imag(slope), initial=0).astype(
                    t.dtype
                )
            shifts.append(jnp.broadcast_to(1j * sign * potential, own.shape))
        self._once("detuning", lambda: stop_gradient(_joined(shifts)))

    def frequencies(self) -> Array:
        """Roughly, how fast each mode turns."""
        return self._once("frequencies", lambda: self._frequencies(False))

    @property
    def dephases(self) -> bool:
        """Whether waves are exact in time, but not in space."""
        axes = self.plan.grid.axes
        return self.part.oscillates and any(isinstance(x, Differences) for x in axes)

    def dephasing(self) -> Array:
        """At least how much faster each mode turns in the PDE itself."""
        return self._once(
            "dephasing", lambda: abs(self._frequencies(True) - self.frequencies())
        )

    def swapped(self, value: Array) -> Array:
        """With each component in its partner's place."""
        parts = self._split(value)
        return _joined([parts[partner] for partner in self.part.partners])

    def is_second(self) -> Array:
        """Whether each mode belongs to the later of two partners."""
        rows = enumerate(zip(self._shapes, self.part.partners, strict=True))
        return _joined([jnp.full(shape, other < row) for row, (shape, other) in rows])

    def rest(self, t: Array, value: Array) -> Array:
        if self.part.is_spectral:
            rest = _joined(self._in_modes(t, value).rates(self.part.rest))
        else:
            rest = self.to_modes(self._nodal_rest(t, self.to_nodes(value)))
        return self._detuned(rest, value)

    def rival_rest(self, t: Array, value: Array) -> Callable[[Array], Array]:
        """The rest on the rival grid, as a function of the gap to `value`."""

        def shifted(gap: Array) -> Array:
            rival = RivalInModes(self._in_modes(t, value + gap))
            return self._detuned(_joined(rival.rates(self.part.rest)), value + gap)

        if self.part.is_spectral:
            return shifted
        free = self.to_nodes(value)
        rates = free_rates(self.lines.values(t, free, self.settled), self.plan.rates)
        defects = self.lines.defect(t, free, rates, self.settled)

        def with_defect(gap: Array) -> Array:
            nodal = free if self.part.is_all else self.to_nodes(value + gap)
            rest = list(map(jnp.add, self._nodal_rest(t, nodal), defects))
            return self._detuned(self.to_modes(rest), value + gap)

        return with_defect

    def _once(self, name: str, compute: Callable[[], Array]) -> Array:
        return remembered(self.settled, name, compute)

    def _detuned(self, rest: Array, value: Array) -> Array:
        return (
            rest if isinstance(self._detuning, float) else rest - self._detuning * value
        )

    @property
    def _detuning(self) -> Array | float:
        return self.settled.get("detuning", 0.0)

    def _frequencies(self, is_exact: bool) -> Array:
        speed = abs(self._symbol(False, is_exact).imag)
        if self.part.is_paired:
            cross = self._symbol(True, is_exact)
            speed += jnp.sqrt(abs(cross * self.swapped(cross)))
        return stop_gradient(speed)

    def _nodal_rest(self, t: Array, free: list[Array]) -> list[Array]:
        """The linear terms turn the boundary's data into a forcing, which is part of it."""
        rates = free_rates(self.lines.values(t, free, self.settled), self.part.rest)
        edges = self.lines.values(t, [jnp.zeros_like(u) for u in free], self.settled)
        for row, linear in enumerate(self.part.linear):
            if linear is not None and self.plan.rules:
                forcing = free_nodes(
                    edges.full(linear), self.plan.components[row].fixed
                )
                rates[row] += forcing.astype(rates[row].dtype)
        return rates

    def _in_modes(self, t: Array, value: Array) -> InModes:
        return InModes(
            self.plan, self.lines.arguments(), t, self._split(value), self.settled
        )

    def _symbol(self, is_cross: bool, is_exact: bool = False) -> Array:
        """`is_exact` puts back, roughly, what differences lose of short waves."""
        values, rows = self.lines.values(jnp.zeros((), self.real), [], {}), []
        for row, each in enumerate(self.part.transforms):
            rows.append(jnp.zeros(self._shapes[row], self.real))
            for term in self.part.terms[row]:
                if (term.base.detail != row) == is_cross:
                    factor = values.at(term.factor).astype(term.base.dtype)
                    degrees = term.degrees(self.plan.rank)
                    if each is not None:
                        factor *= each.symbol(degrees, self.real)
                        factor *= (
                            1 + each.shortfall(degrees, self.real) if is_exact else 1
                        )
                    rows[row] += factor
        return _joined(rows)

    def _split(self, value: Array) -> list[Array]:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes])[:-1]
        return list(map(jnp.reshape, jnp.split(value, ends), self._shapes))


def _joined(parts: list[Array]) -> Array:
    return jnp.concatenate([part.ravel() for part in parts])
