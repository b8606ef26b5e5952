"""True solutions of the benchmark's PDEs, found without credax.

A truth is a function of the times and of each axis's nodes. It returns the values, of
shape (field, time, *nodes), and an estimate of their own error that broadcasts to them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.fft
from scipy.optimize import brentq
from scipy.special import roots_hermite, softmax

ROUNDING = 1e-13  # every solution here is of order one


def closed_form(formula):
    """The truth from `formula(t, *coordinates)`, which gives a field or several."""

    def truth(*axes):
        return _fields(formula(*np.ix_(*axes)), len(axes)), ROUNDING

    return truth


def converged(approximate, fine, rough):
    """The truth from `approximate(effort, ts, *nodes)` at two levels of effort."""

    def truth(*axes):
        best, second = (
            _fields(approximate(effort, *axes), len(axes)) for effort in (fine, rough)
        )
        # Two runs can agree by chance at one node, but hardly at all of them.
        nodes = tuple(range(2, best.ndim))
        return best, np.abs(best - second).max(nodes, keepdims=True) + ROUNDING

    return truth


def _fields(values, ndim):
    values = np.asarray(values)
    return values.reshape(-1, *values.shape[-ndim:])


def heated_slab(terms, ts, x, *, conductivity):
    """A cold unit slab, insulated at 0, with unit inflow at 1 (Carslaw and Jaeger)."""
    n, tau = np.arange(1, terms + 1), conductivity * ts[:, None]
    amplitudes = (-1.0) ** n / (np.pi * n) ** 2 * np.exp(-((np.pi * n) ** 2) * tau)
    transient = 2 * amplitudes @ np.cos(np.pi * np.outer(n, x))
    return (tau + (3 * x**2 - 1) / 6 - transient) / conductivity


def cole_hopf(points, ts, x, *, viscosity):
    """Burgers' equation from -sin(πx), by Gauss-Hermite quadrature."""
    nodes, weights = roots_hermite(points)

    def at(t):
        y = np.pi * (x[:, None] - np.sqrt(4 * viscosity * t) * nodes)
        shares = softmax(np.log(weights) - np.cos(y) / (2 * np.pi * viscosity), axis=1)
        return -np.sum(shares * np.sin(y), axis=1)

    return [at(t) for t in ts]


def breaking_sine(t, x):
    """Inviscid Burgers from 1/2 + sin(πx), by bisection for each characteristic's foot.

    In a frame that moves at 1/2 the solution is odd, and its shock stands at ±1.
    """
    place = (x - t / 2 + 1) % 2 - 1
    foot = np.zeros_like(place)
    for step in 0.5 ** np.arange(1, 54):
        trial = foot + step
        foot = np.where(trial + t * np.sin(np.pi * trial) < abs(place), trial, foot)
    return 0.5 + np.sign(place) * np.sin(np.pi * foot)


def stoker(t, x, *, high, low):
    """Depth and discharge after a dam at 0 breaks over a wet bed, with unit gravity."""

    def speed_after_fan(h):
        return 2 * (np.sqrt(high) - np.sqrt(h))

    def speed_behind_bore(h):
        return (h - low) * np.sqrt((h + low) / (2 * h * low))

    middle = brentq(
        lambda h: speed_after_fan(h) - speed_behind_bore(h), low, high, xtol=1e-15
    )
    bore = middle * speed_after_fan(middle) / (middle - low)
    h = np.clip(np.maximum(2 * np.sqrt(high) - x / t, 0) ** 2 / 9, middle, high)
    behind = x / t < bore
    return np.where(behind, h, low), np.where(behind, h * speed_after_fan(h), 0)


def membrane(terms, ts, x, y):
    """Height and velocity of the unit square, let go from sin(4πx) y (1 - y)."""
    n = 2 * np.arange(terms) + 1.0
    frequency = np.pi * np.sqrt(16 + n**2)
    phase = np.outer(ts, frequency)
    shapes = 8 / (np.pi * n[:, None]) ** 3 * np.sin(np.pi * np.outer(n, y))
    profiles = np.array([np.cos(phase), -frequency * np.sin(phase)]) @ shapes
    return profiles[:, :, None] * np.sin(4 * np.pi * x)[:, None]


class Modes:
    """The Fourier modes of a periodic square or line, for SciPy's or JAX's `fft`."""

    def __init__(self, box, points, *, real=True, fft=scipy.fft):
        self.fft, self.real = fft, real
        self.shape, self.axes = (points,) * len(box), tuple(range(-len(box), 0))
        self.nodes = [np.linspace(*ends, points, endpoint=False) for ends in box]
        counts = [np.fft.fftfreq(points, 1 / points) for _ in box]
        if real:
            counts[-1] = np.arange(points // 2 + 1)
        self.k = np.ix_(
            *(2 * np.pi * n / (b - a) for n, (a, b) in zip(counts, box, strict=True))
        )
        self.laplace = -sum(k**2 for k in self.k)

    def of(self, u):
        return (self.fft.rfftn if self.real else self.fft.fftn)(u, axes=self.axes)

    def values(self, modes):
        inverse = self.fft.irfftn if self.real else self.fft.ifftn
        return inverse(modes, s=self.shape, axes=self.axes)


@dataclass(frozen=True, eq=False)
class Semilinear:
    """A periodic PDE for the modes: v' = linear(modes) v + nonlinear(v, modes)."""

    linear: Callable
    nonlinear: Callable
    real: bool = True

    def truth(self, box, start, fine, rough):
        """From two runs, each given as (points on an axis, steps between two times)."""

        @cache
        def run(points, steps, ts):
            modes = Modes(box, points, real=self.real)
            u0 = np.array(start(*np.meshgrid(*modes.nodes, indexing="ij")))
            saved = self.etdrk4(modes, u0, ts[0] / steps, steps, len(ts))
            return np.moveaxis(saved, 0, -len(box) - 1)

        def approximate(effort, ts, *nodes):
            if not np.allclose(np.diff(ts), ts[0]):
                raise ValueError("The times must be h, 2h, 3h and so on.")
            u = run(*effort, tuple(ts))
            for ends, x in zip(box, nodes, strict=True):
                u = _interpolated(np.moveaxis(u, -len(box), -1), ends, x)
            return u.real if self.real else u

        return converged(approximate, fine, rough)

    def etdrk4(self, modes, u0, h, steps, saves):
        """Cox and Matthews' method: the values after every `steps` steps of h."""
        rate = h * self.linear(modes)
        half, first, middle, last = h * etdrk4_weights(rate)
        decay, half_decay = np.exp(rate), np.exp(rate / 2)
        v, saved = modes.of(u0), []
        for _ in range(saves):
            for _ in range(steps):
                at_v = self.nonlinear(v, modes)
                a = half_decay * v + half * at_v
                at_a = self.nonlinear(a, modes)
                at_b = self.nonlinear(half_decay * v + half * at_a, modes)
                at_c = self.nonlinear(half_decay * a + half * (2 * at_b - at_v), modes)
                v = decay * v + first * at_v + 2 * middle * (at_a + at_b) + last * at_c
            saved.append(modes.values(v))
            # Rounding seeds modes that no real field has, and they may be unstable.
            v = modes.of(saved[-1])
        return np.array(saved)


def etdrk4_weights(rate):
    """By Kassam and Trefethen's means over a circle, which avoid cancellation."""
    z = rate[..., None] + np.exp(2j * np.pi * (np.arange(32) + 0.5) / 32)
    growth = np.exp(z)
    weights = [
        (np.exp(z / 2) - 1) / z,
        (growth * (4 - 3 * z + z**2) - 4 - z) / z**3,
        (growth * (z - 2) + 2 + z) / z**3,
        (growth * (4 - z) - 4 - 3 * z - z**2) / z**3,
    ]
    return np.mean(weights, axis=-1)


def _interpolated(u, ends, x):
    """The trigonometric interpolant along the last axis, at x."""
    points, (a, b) = u.shape[-1], ends
    k = 2 * np.pi * np.fft.fftfreq(points, (b - a) / points)
    return scipy.fft.fft(u) @ np.exp(1j * np.outer(k, x - a)) / points
