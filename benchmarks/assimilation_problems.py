"""Twin experiments on three chaotic models, and the scores published for them.

Set-ups and scores are those that DAPPER lists (Raanes et al., doi:10.21105/joss.05150),
after Sakov, Oliver and Bertino (2012), Sakov and Oke (2008), and Bocquet and Farchi
(2019). Every component is observed, and there is no model noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import credax as cx
from harness import seconds


class Score(NamedTuple):
    """A filter and its published RMSE, with DAPPER's meaning of each setting.

    The extended filter's inflation multiplies the covariance over a unit of time. An
    ensemble's multiplies the anomalies after each analysis.
    """

    kind: Literal["extended", "stochastic", "square-root", "local"]
    members: int | None
    inflation: float
    rmse: float
    radius: float | None = None  # Gaspari and Cohn's half-width, in grid points
    rotates: bool = True  # credax's square-root filters always do

    def __str__(self):
        return self.kind + (f" {self.members}" if self.members else "")


@dataclass(frozen=True, eq=False)
class Twin:
    name: str
    step: Callable  # (t, y, args) to the state `dt` later
    dt: float
    interval: float  # between data
    noise_std: float
    start: Callable[[], np.ndarray]
    start_std: float
    analyses: int
    burn_in: float
    scores: tuple[Score, ...]

    @property
    def ts(self):
        return self.interval * np.arange(1, self.analyses + 1)

    def advance(self, y):
        """The state at the next data time."""
        steps = round(self.interval / self.dt)
        return jax.lax.fori_loop(0, steps, lambda _, y: self.step(0, y, None), y)

    def method(self, score):
        if score.kind == "extended":
            return cx.EKF(score.inflation ** (self.interval / 2))
        if score.kind == "local":
            return cx.LocalEnKF(score.members, score.radius, score.inflation)
        square_root = score.kind == "square-root"
        return cx.EnKF(score.members, score.inflation, square_root=square_root)

    def filtered(self, values, key, method, f=None):
        """credax's analysis means, by the published stepper unless `f` is given."""
        return cx.assimilate(
            f or cx.Discrete(self.step, self.dt),
            cx.Gaussian(self.start(), self.start_std),
            cx.Observations(self.ts[: len(values)], values, self.noise_std),
            t0=0.0,
            method=method,
            key=key,
            smooth=False,
            progress=False,
            throw=False,
        ).filtered.mean

    def rmse(self, means, truth):
        """The published measure, which leaves out the burn-in."""
        late = self.ts > self.burn_in
        return error(np.asarray(means)[late], truth[late])


@cache
def compiled(twin, score):
    """credax's analysis means for (values, key), with the published settings."""
    twin.start()  # computed once, outside the trace
    return jax.jit(partial(twin.filtered, method=twin.method(score)))


@cache
def simulated(twin, seed):
    """The true states at the data times, and the data."""
    random, mean = np.random.default_rng(seed), twin.start()
    truth = np.asarray(_path(twin, random.normal(mean, twin.start_std)))
    return truth, random.normal(truth, twin.noise_std)


@jax.jit(static_argnums=0)
def _path(twin, start):
    return jax.lax.scan(
        lambda y, _: (twin.advance(y),) * 2, start, length=twin.analyses
    )[1]


def timed(call, budget=0.2):
    """The best time of a compiled call, and what it returned."""
    last = {}

    def kept():
        last["result"] = call()
        return last

    return seconds(kept, budget), last["result"]


def error(means, truth):
    """The error's root mean square over the components, averaged over time."""
    return np.sqrt(np.mean((np.asarray(means) - truth) ** 2, axis=-1)).mean()


def runge_kutta(f, dt):
    def step(t, y, args):
        first = f(t, y, args)
        second = f(t + dt / 2, y + dt / 2 * first, args)
        third = f(t + dt / 2, y + dt / 2 * second, args)
        fourth = f(t + dt, y + dt * third, args)
        return y + dt / 6 * (first + 2 * second + 2 * third + fourth)

    return step


def lorenz63(t, state, args):
    x, y, z = state
    return jnp.array([10 * (y - x), 28 * x - y - x * z, x * y - 8 * z / 3])


def lorenz96(t, y, args):
    return (jnp.roll(y, -1) - jnp.roll(y, 2)) * jnp.roll(y, 1) - y + 8


KS_POINTS, KS_PERIOD, KS_DT = 128, 32 * np.pi, 0.5


def kuramoto_sivashinsky_stepper(dt):
    """ETD-RK4 of Cox and Matthews (2002), with Kassam and Trefethen's contour means."""
    waves = 2 * np.pi * np.fft.rfftfreq(KS_POINTS, KS_PERIOD / KS_POINTS)
    waves[-1] = 0
    rates = dt * (waves**2 - waves**4)
    z = rates[:, None] + np.exp(1j * np.pi * (np.arange(16) + 0.5) / 16)
    half, ends, middle, last = (
        dt * weight.mean(axis=1).real
        for weight in (
            (np.exp(z / 2) - 1) / z,
            (-4 - z + np.exp(z) * (4 - 3 * z + z**2)) / z**3,
            (2 + z + np.exp(z) * (z - 2)) / z**3,
            (-4 - 3 * z - z**2 + np.exp(z) * (4 - z)) / z**3,
        )
    )
    decay = np.exp(rates / 2)

    def steepening(u):
        return -0.5j * waves * jnp.fft.rfft(u**2)

    def step(t, u, args):
        modes, first = jnp.fft.rfft(u), steepening(u)
        midway = decay * modes + half * first
        second = steepening(jnp.fft.irfft(midway))
        third = steepening(jnp.fft.irfft(decay * modes + half * second))
        fourth = steepening(jnp.fft.irfft(decay * midway + half * (2 * third - first)))
        change = ends * first + 2 * middle * (second + third) + last * fourth
        return jnp.fft.irfft(decay**2 * modes + change)

    return step


@cache
def kuramoto_sivashinsky_start():
    x = KS_PERIOD * np.arange(1, KS_POINTS + 1) / KS_POINTS
    u = np.cos(x / 16) * (1 + np.sin(x / 16))
    return np.asarray(jax.lax.fori_loop(0, 150, lambda _, u: KS.advance(u), u))


LORENZ63 = Twin(
    "Lorenz-63",
    runge_kutta(lorenz63, 0.01),
    dt=0.01,
    interval=0.25,
    noise_std=2**0.5,
    start=lambda: np.array([1.509, -1.531, 25.46]),
    start_std=2**0.5,
    analyses=1001,
    burn_in=16,
    scores=(
        Score("extended", None, 180, rmse=0.92),
        Score("stochastic", 10, 1.04, rmse=0.65),
        Score("stochastic", 100, 1.01, rmse=0.56),
        Score("square-root", 3, 1.3, rmse=0.8, rotates=False),
        Score("square-root", 10, 1.02, rmse=0.6),
    ),
)

LORENZ96 = Twin(
    "Lorenz-96",
    runge_kutta(lorenz96, 0.05),
    dt=0.05,
    interval=0.05,
    noise_std=1.0,
    start=lambda: np.eye(40)[0],
    start_std=0.001**0.5,
    analyses=1001,
    burn_in=20,
    scores=(
        Score("extended", None, 10, rmse=0.24),
        Score("stochastic", 40, 1.06, rmse=0.22),
        Score("stochastic", 28, 1.08, rmse=0.24),
        Score("square-root", 24, 1.013, rmse=0.18),
        Score("square-root", 20, 1.04, rmse=0.2),
        Score("local", 7, 1.04, rmse=0.22, radius=7.28),
    ),
)

# The published run has 20,001 analyses, of which 2,000 are burn-in.
KS = Twin(
    "Kuramoto-Sivashinsky",
    kuramoto_sivashinsky_stepper(KS_DT),
    dt=KS_DT,
    interval=1.0,
    noise_std=1.0,
    start=kuramoto_sivashinsky_start,
    start_std=0.001**0.5,
    analyses=1501,
    burn_in=300,
    scores=(
        Score("square-root", 13, 1.6, rmse=0.5),
        Score("square-root", 20, 1.03, rmse=0.115),
        Score("local", 4, 1.11, rmse=0.18, radius=15),
        Score("local", 6, 1.06, rmse=0.14, radius=25),
        Score("local", 16, 1.02, rmse=0.11, radius=51),
    ),
)

TWINS = [LORENZ63, LORENZ96, KS]
