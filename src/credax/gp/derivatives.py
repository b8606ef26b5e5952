"""Derivatives of covariance functions, which are right where two points coincide."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.checks import Numbers
from credax.gp.operators import Points

# The coordinates along which one argument is differentiated, such as ("t", "x", "x").
Along = tuple[str, ...]
Derivatives = Callable[[Along, Along], Numbers]
SMOOTHEST = 8  # derivatives of a Matérn path


def by_autodiff(
    value: Callable[[Points, Points], Array], on: Along, left: Points, right: Points
) -> Derivatives:
    def slope(function: Callable, side: int, name: str) -> Callable:
        def differentiated(*points: Points) -> Array:
            def moved(x: Array) -> Array:
                return function(
                    *({**p, name: x} if i == side else p for i, p in enumerate(points))
                )

            x = points[side][name]
            return jax.jvp(moved, (x,), (jnp.ones_like(x),))[1]

        return differentiated

    def derivative(a: Along, b: Along) -> Numbers:
        if not {*a, *b} <= set(on):
            return 0.0
        function = value
        for side, along in enumerate((a, b)):
            for name in along:
                function = slope(function, side, name)
        return function(left, right)

    return derivative


def gaussian(order: int, z: Array) -> Array:
    hermite = np.polynomial.hermite_e.herme2poly([0] * order + [(-1) ** order])
    return _horner(list(hermite), z) * jnp.exp(-(z**2) / 2)


def _horner(coefficients: Sequence[Any], z: Array) -> Array:
    return functools.reduce(lambda total, c: total * z + c, reversed(coefficients))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def matern(order: int, smoothness: Array, z: Array) -> Array:
    # The smoothness only picks a row, so that trying another does not compile again.
    coefficients = jnp.asarray(_matern_polynomials(order))[smoothness]
    value = _horner(list(coefficients), abs(z)) * jnp.exp(-abs(z))
    return jnp.where(z < 0, -value, value) if order % 2 else value


@matern.defjvp
def _matern_slope(order: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return matern(order, *primals), matern(order + 1, *primals) * tangents[1]


@functools.cache
def _matern_polynomials(order: int) -> np.ndarray:
    """For each smoothness, the P for which that derivative is P(z) exp(−z), if z > 0."""
    table = np.zeros((SMOOTHEST + 1, SMOOTHEST + 1))
    for p, row in enumerate(table):
        terms = [
            Fraction(math.comb(p, i) * 2**i, math.perm(2 * p, i)) for i in range(p + 1)
        ]
        for _ in range(order):
            pairs = enumerate(itertools.pairwise([*terms, 0]), 1)
            terms = [i * higher - term for i, (term, higher) in pairs]
        row[: p + 1] = terms
    return table
