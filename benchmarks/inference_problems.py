"""What the inference benchmarks share: models, data and ways to judge a likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import credax as cx
from harness import MissingDataError
from inference_peers import diffrax_path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
EXACT = {"solver": diffrax.Dopri8(), "rtol": 1e-13, "atol": 1e-13, "clip": True}


def data_folder(name):
    if not (DATA / name).is_dir():
        raise MissingDataError(f"../shared/data/{name} is absent")
    return DATA / name


def lotka_volterra(t, y, args):
    alpha, beta, gamma, delta = args
    return jnp.array([(alpha - beta * y[1]) * y[0], (delta * y[0] - gamma) * y[1]])


def fitzhugh_nagumo(t, y, args):
    (v, w), (a, b, c) = y, args
    return jnp.array([c * (v - v**3 / 3 + w), -(v - a + b * w) / c])


def pendulum(t, y, args):
    return jnp.array([y[1], -9.81 / args[0] * jnp.sin(y[0])])


def whole_state(t, y, args):
    return y


def first_entry(t, y, args):
    return y[0]


@dataclass(frozen=True)
class Experiment:
    """An ODE with a known start at `ts[0]`, whose `args` are sought from noisy data."""

    name: str
    f: Callable
    y0: np.ndarray
    ts: np.ndarray
    truth: np.ndarray
    noise_std: float
    observe: Callable = whole_state

    def predicted(self, args, solver, **options):
        """What Diffrax says that the sensors read."""
        path = diffrax_path(self.f, self.y0, self.ts, args, solver, **options)
        return jax.vmap(self.observe, (0, 0, None))(self.ts, path, args)

    @property
    def interval(self):
        return self.ts[1] - self.ts[0]

    @cached_property
    def exact(self):
        """The readings as a function of `args`, to nearly full precision."""
        return jax.jit(lambda args: self.predicted(args, **EXACT))

    def simulate(self):
        return with_noise(self.exact(self.truth), self.noise_std)

    def exact_log_likelihood(self, args, values):
        return gaussian_log_likelihood(self.exact(args), values, self.noise_std)

    def data(self, values):
        return cx.Observations(self.ts, values, self.noise_std, self.observe)


LOTKA_VOLTERRA = Experiment(
    "Lotka-Volterra",
    lotka_volterra,
    y0=np.array([1.0, 1.0]),
    ts=np.linspace(0, 10, 21),
    truth=np.array([1.5, 1.0, 3.0, 1.0]),
    noise_std=0.1,
)
FITZHUGH_NAGUMO = Experiment(
    "FitzHugh-Nagumo",
    fitzhugh_nagumo,
    y0=np.array([-1.0, 1.0]),
    ts=np.linspace(0, 20, 41),
    truth=np.array([0.2, 0.2, 3.0]),
    noise_std=0.1,
)


def with_noise(clean, std, seed=0):
    return np.asarray(clean) + np.random.default_rng(seed).normal(0, std, clean.shape)


def gaussian_log_likelihood(predicted, values, std):
    return jax.scipy.stats.norm.logpdf(values, predicted, std).sum()


def in_forward_mode(function):
    """Like `jax.value_and_grad`, with one pass that carries every tangent."""

    def value_and_gradient(args):
        gradient, value = jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(args)
        return value, gradient

    return value_and_gradient


def gradient_error(call, points, gradients):
    """The root mean square over `points` of the gradient's relative error."""
    found = np.array([call(point)[1] for point in points])
    with np.errstate(all="ignore"):
        errors = np.sum((found - gradients) ** 2, 1) / np.sum(gradients**2, 1)
    return float(np.sqrt(np.mean(errors)))


def speed_up(theirs, ours):
    """NaN, which meets no target, if the peer was never accurate enough to be timed."""
    return theirs / ours if np.isfinite(theirs) else np.nan


def laplace(call, start, nudge):
    """The mode and standard deviations, from a log-density's value and gradient.

    Damped Newton steps, with the gradient differenced over `nudge` times each entry,
    so that nothing more is compiled. The result is NaN if no maximum is found.
    """
    point = np.array(start)
    for _ in range(40):
        value, gradient = map(np.asarray, call(point))
        moves = np.diag(nudge * point)
        slopes = np.array([call(point - h)[1] - call(point + h)[1] for h in moves])
        precision = slopes / (2 * nudge * point[:, None])
        if not np.isfinite(precision).all():
            break
        curvatures, axes = np.linalg.eigh((precision + precision.T) / 2)
        covariance = axes / np.abs(curvatures) @ axes.T
        step = covariance @ gradient
        if curvatures.min() > 0 and step @ gradient < 1e-3:
            return point + step, np.sqrt(np.diag(covariance))
        trials = (point + step / 2**halvings for halvings in range(20))
        point = next((x for x in trials if call(x)[0] > value), None)
        if point is None:
            break
    return np.full((2, len(start)), np.nan)
