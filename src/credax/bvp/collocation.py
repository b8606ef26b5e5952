"""The polynomial that stands for the solution within one interval of the mesh.

A state holds the solution, for a second-order equation its slope too, and then any
unknown parameters. `rates` holds the highest derivative at the Gauss points.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre, polynomial

from credax.bvp.algebra import times

# With an even number, no real rate of growth makes an interval's equations singular.
STAGES = 6
GAUSS = (legendre.leggauss(STAGES)[0] + 1) / 2
# Between them, where the defect is largest, and at both ends.
LOBATTO = np.r_[
    0, (np.sort(legendre.legroots(legendre.legder([0] * STAGES + [1])).real) + 1) / 2, 1
]
# A polynomial is fixed by its values here.
KNOTS = (1 - np.cos(np.pi * np.arange(STAGES + 1) / STAGES)) / 2


class Interval(NamedTuple):
    start: Array  # in elapsed time
    width: Array
    state: Array
    rates: Array  # (STAGES, equations)

    def elapsed(self, shares: Array | np.ndarray) -> Array:
        return self.start + self.width * jnp.asarray(shares, self.width.dtype)

    def jitter(self, states: Array, origin: Array | float = 0.0) -> Array:
        """How far rounding a time moves the state, judged by some states within."""
        slope = (states.max(axis=0) - states.min(axis=0)) / self.width
        return jnp.finfo(slope.dtype).eps * (origin + self.start + self.width) * slope

    def rates_at(self, shares: Array | np.ndarray) -> Array:
        return times(_weights(shares, 0, self.rates.dtype), self.rates)

    def states_at(
        self, shares: Array | np.ndarray, order: int, direction: Array
    ) -> Array:
        """One row for each share of the interval."""
        step, dtype = direction * self.width, self.rates.dtype
        changes = [step * times(_weights(shares, 1, dtype), self.rates)]
        size = self.rates.shape[1]
        if order == 2:
            drift = (
                jnp.asarray(shares, dtype)[:, None] * self.state[None, size:][:, :size]
            )
            bend = times(_weights(shares, 2, dtype), self.rates)
            changes.insert(0, step * (drift + step * bend))
        constant = jnp.zeros((len(shares), len(self.state) - order * size), dtype)
        return self.state[None] + jnp.concatenate([*changes, constant], axis=1)


def slopes(values: Array, step: Array) -> Array:
    """At the Gauss points, of the polynomial that has `values` at the knots."""
    return times(_differences().astype(values.dtype), values[1:] - values[:1]) / step


@functools.cache
def _differences() -> np.ndarray:
    return np.linalg.inv(_weights(KNOTS[1:], 1, np.dtype(float)))


def _weights(shares: Array | np.ndarray, integrals: int, dtype: np.dtype) -> Array:
    """Lagrange's polynomials through the Gauss points, integrated from the start."""
    coefficients = _coefficients(integrals)
    if not isinstance(shares, np.ndarray):
        coefficients = coefficients.astype(dtype)
    centred = (2 * shares - 1)[:, None]
    value = coefficients[None, -1]
    for row in coefficients[-2::-1]:
        value = value * centred + row[None]
    return (value * shares[:, None] ** integrals).astype(dtype)  # pyright: ignore[reportReturnType]


@functools.cache
def _coefficients(integrals: int) -> np.ndarray:
    """In powers of 2 share - 1, less the factor that vanishes at the start."""
    basis = np.linalg.inv(polynomial.polyvander(2 * GAUSS - 1, STAGES - 1))
    integrated = polynomial.polyint(basis, integrals, lbnd=-1, scl=0.5)
    vanishing = polynomial.polypow([0.5, 0.5], integrals)
    return np.stack([polynomial.polydiv(x, vanishing)[0] for x in integrated.T], axis=1)
