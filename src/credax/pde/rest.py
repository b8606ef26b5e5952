"""The rates of a PDE less their linear terms, in modes."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from credax.pde.evaluation import Settled
from credax.pde.in_modes import InModes, RivalInModes
from credax.pde.lines import Lines, free_rates
from credax.pde.plan import free_nodes
from credax.pde.spectra import Spectra

Look = Callable[[Array], Array]


class Rest:
    """At one time. `detuning` is what the linear terms have taken over of it."""

    def __init__(
        self,
        lines: Lines,
        spectra: Spectra,
        t: Array,
        settled: Settled,
        detuning: Array | None,
    ) -> None:
        self.lines, self.spectra, self.part = lines, spectra, spectra.part
        self.t, self.settled, self.detuning = t, settled, detuning

    def __call__(self, value: Array) -> Array:
        if self.part.is_spectral:
            return self._detuned(self._in_modes(value).rates(self.part.rest), value)
        return self._from_nodes(self._on_nodes(self.spectra.to_nodes(value)), value)

    def rival(self, value: Array) -> Look:
        """On the rival grid, as a function of the gap to `value`."""

        def shifted(gap: Array) -> Array:
            rival = RivalInModes(self._in_modes(value + gap))
            return self._detuned(rival.rates(self.part.rest), value + gap)

        if self.part.is_spectral:
            return shifted
        free = self.spectra.to_nodes(value)
        defects = self.lines.defect(self.t, free, self.settled)

        def with_defect(gap: Array) -> Array:
            nodal = free if self.part.is_all else self.spectra.to_nodes(value + gap)
            return self._from_nodes(
                list(map(jnp.add, self._on_nodes(nodal), defects)), value + gap
            )

        return with_defect

    def _on_nodes(self, free: list[Array]) -> list[Array]:
        """The linear terms turn the boundary's data into a forcing, which is part of it."""
        plan, zeros = self.lines.plan, [jnp.zeros_like(u) for u in free]
        rates = free_rates(
            self.lines.values(self.t, free, self.settled), self.part.rest
        )
        edges = self.lines.values(self.t, zeros, self.settled)
        for row, linear in enumerate(self.part.linear):
            if linear is not None and plan.rules:
                forcing = free_nodes(edges.full(linear), plan.components[row].fixed)
                rates[row] += forcing.astype(rates[row].dtype)
        return rates

    def _in_modes(self, value: Array) -> InModes:
        modes = self.spectra.split(value)
        return InModes(
            self.lines.plan, self.lines.arguments(), self.t, modes, self.settled
        )

    def _from_nodes(self, rates: list[Array], value: Array) -> Array:
        return self._detuned([self.spectra.to_modes(rates)], value)

    def _detuned(self, parts: list[Array], value: Array) -> Array:
        rest = self.spectra.joined(parts)
        return rest if self.detuning is None else rest - self.detuning * value
