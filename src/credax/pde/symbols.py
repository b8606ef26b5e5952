"""What a PDE's linear terms do to each mode."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.pde.differences import Differences
from credax.pde.evaluation import Evaluation
from credax.pde.spectra import Spectra

# A node is at rest if it lies within this share of its level.
RESTING = 0.05


class Symbols(NamedTuple):
    own: Array  # what each mode's rate holds of itself
    cross: Array | None  # and of its partner's mode
    detuning: Array | None  # the part of `own` that was taken from the rest
    frequencies: Array | None  # roughly, how fast each mode turns
    dephasing: Array | None  # at least how much faster it turns without differences

    @staticmethod
    def of(spectra: Spectra, values: Evaluation) -> "Symbols":
        """`values` are those at the start."""
        own, cross = _pair(spectra, values, is_exact=False)
        if spectra.part.only_reacts and not spectra.part.is_all:
            damping = stop_gradient(_resting_decay(spectra, values))
            return Symbols(own - damping, cross, -damping, None, None)
        if not spectra.part.oscillates:
            return Symbols(own, cross, None, None, None)
        frequencies, dephasing = _frequencies(spectra, own, cross), None
        if any(isinstance(axis, Differences) for axis in values.axes):
            exact = _frequencies(spectra, *_pair(spectra, values, is_exact=True))
            dephasing = abs(exact - frequencies)
        if not any(values.plan.layout.is_complex) or spectra.part.is_all:
            return Symbols(own, cross, None, frequencies, dephasing)
        detuning = stop_gradient(_detuning(spectra, values, own))
        return Symbols(own + detuning, cross, detuning, frequencies, dephasing)


def _pair(
    spectra: Spectra, values: Evaluation, is_exact: bool
) -> tuple[Array, Array | None]:
    """`is_exact` puts back, roughly, what differences lose of short waves."""
    part, real = spectra.part, values.t.dtype
    own, cross = (
        [jnp.zeros(shape, real) for shape in spectra.shapes] for _ in range(2)
    )
    for row, transform in enumerate(part.transforms):
        for term in part.terms[row]:
            symbol = values.at(term.factor).astype(term.base.dtype)
            if transform is not None:
                degrees = term.degrees(values.plan.rank)
                symbol *= transform.symbol(degrees, real)
                symbol *= 1 + transform.shortfall(degrees, real) if is_exact else 1
            (own if term.base.detail == row else cross)[row] += symbol
    return spectra.joined(own), spectra.joined(cross) if part.is_paired else None


def _frequencies(spectra: Spectra, own: Array, cross: Array | None) -> Array:
    paired = 0 if cross is None else jnp.sqrt(abs(cross * spectra.swapped(cross)))
    return stop_gradient(abs(own.imag) + paired)


def _resting_decay(spectra: Spectra, values: Evaluation) -> Array:
    """How fast the rest pulls a field back, on average, where it starts at a stable level.

    That stiffness lasts, and would hold the steps back if it were left in the rest.
    """
    (c,), (rest,), (rate,) = (
        values.plan.components,
        spectra.part.rest,
        values.plan.rates,
    )
    assert rest is not None
    decay = -values.pushed([rest], {c.state: jnp.ones(())})[0]
    rests = abs(values.full(rate)) < RESTING * decay * abs(values.full(c.state))
    return jnp.where(rests, decay, 0).mean().astype(values.t.dtype)


def _detuning(spectra: Spectra, values: Evaluation, own: Array) -> Array:
    """A uniform potential that leaves the rest turning against the dispersion.

    Where the two turn alike, a wave that takes two steps a period grows.
    """
    shifts = []
    for c, rest, rates in zip(
        values.plan.components, spectra.part.rest, spectra.split(own), strict=True
    ):
        sign = jnp.sign(rates.imag.max() + rates.imag.min())
        slope = values.pushed([rest], {c.state: jnp.ones(())})[0] if rest else 0 * sign
        potential = jnp.nanmax(sign * slope.imag, initial=0).astype(sign.dtype)
        shifts.append(jnp.broadcast_to(1j * sign * potential, rates.shape))
    return spectra.joined(shifts)
