"""Linear models against statsmodels and cuthbert: the same answers, and a long series."""

from typing import NamedTuple

import cuthbert
import jax
import jax.numpy as jnp
import numpy as np
from cuthbert.gaussian import kalman
from scipy.linalg import block_diag
from statsmodels import datasets
from statsmodels.tsa.statespace import kalman_smoother

import credax as cx
from assimilation_problems import timed

STEPS = 1_000_000
PEER_STEPS = 50_000  # the peers' times are scaled up from this many


class Linear(NamedTuple):
    """A model with one sensor. Its start is at the first row."""

    name: str
    transition: np.ndarray
    sensor: np.ndarray
    process_std: np.ndarray
    noise_std: float
    start: np.ndarray
    start_std: np.ndarray


def nile():
    """The local level model, with Durbin and Koopman's variances."""
    one = np.ones(1)
    stds = 1469.1**0.5 * one, 15099**0.5
    model = Linear("Nile", np.eye(1), one, *stds, 0 * one, 1e7**0.5 * one)
    return model, datasets.nile.load().data["volume"].to_numpy(float)


def mauna_loa():
    """A trend and two harmonics of the year, on weekly data with gaps."""
    angles = 2 * np.pi * np.array([1, 2]) / (365.25 / 7)
    turns = [[[np.cos(x), np.sin(x)], [-np.sin(x), np.cos(x)]] for x in angles]
    model = Linear(
        "Mauna Loa",
        transition=block_diag([[1, 1], [0, 1]], *turns),
        sensor=np.array([1.0, 0, 1, 0, 1, 0]),
        process_std=np.sqrt([0.02, 1e-7, 1e-5, 1e-5, 1e-5, 1e-5]),
        noise_std=0.3,
        start=np.array([315.0, 0, 0, 0, 0, 0]),
        start_std=np.sqrt([100, 0.01, 10, 10, 10, 10]),
    )
    return model, datasets.co2.load().data["co2"].to_numpy(float)


# Each gives a call that returns the log-likelihood and the smoothed means and stds.


def by_credax(model, values):
    f = cx.Discrete(lambda t, y, args: model.transition @ y)
    start, ts = cx.Gaussian(model.start, model.start_std), np.arange(len(values))

    def observe(t, y, args):
        return model.sensor @ y

    def call():
        data = cx.Observations(ts, values, model.noise_std, observe)
        found = cx.assimilate(f, start, data, process_std=model.process_std)
        return found.log_likelihood, found.mean, found.std

    return call


def by_statsmodels(model, values, **options):
    size = len(model.start)
    smoother = kalman_smoother.KalmanSmoother(
        1,
        size,
        design=model.sensor[None],
        obs_cov=[[model.noise_std**2]],
        transition=model.transition,
        selection=np.eye(size),
        state_cov=np.diag(model.process_std**2),
        **options,
    )
    smoother.bind(values[:, None].copy())
    smoother.initialize_known(model.start, np.diag(model.start_std**2))
    wanted = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV

    def call():
        found = smoother.smooth(smoother_output=wanted)
        stds = np.sqrt(np.diagonal(found.smoothed_state_cov))
        return found.llf, found.smoothed_state.T, stds

    return call


def by_cuthbert(model, values):
    """Its sequential scan, which beats its parallel one on a CPU."""
    size = len(model.start)

    def dynamics(row):
        # It takes a step before the first row too, which must change nothing.
        transition = jnp.where(row[0] > 0, model.transition, np.eye(size))
        return transition, np.zeros(size), (row[0] > 0) * np.diag(model.process_std)

    def observation(row):
        noise = jnp.full((1, 1), model.noise_std)
        return jnp.array(model.sensor[None]), jnp.zeros(1), noise, row[1][None]

    start = model.start, np.diag(model.start_std)
    forward = kalman.build_filter(*start, dynamics, observation)

    @jax.jit
    def run(rows):
        filtered = cuthbert.filter(forward, rows, forward.init_prepare())
        smoothed = cuthbert.smoother(kalman.build_smoother(dynamics), filtered)
        stds = jnp.linalg.norm(smoothed.chol_cov[1:], axis=-1)
        return filtered.log_normalizing_constant[-1], smoothed.mean[1:], stds

    return lambda: run((np.arange(len(values)), values))


def differences(found, expected):
    """For each output, the largest difference over its component's largest size."""
    return [
        np.max(np.abs(np.asarray(ours) - theirs) / np.abs(np.atleast_1d(theirs)).max(0))
        for ours, theirs in zip(found, expected, strict=True)
    ]


def agreement(targets, case):
    model, values = case()
    # With no tolerance, statsmodels never switches to an approximate steady state.
    expected = by_statsmodels(model, values, tolerance=0)()
    found = differences(by_credax(model, values)(), expected)
    names = "log-likelihood", "smoothed means", "smoothed stds"
    for name, difference in zip(names, found, strict=True):
        measure = f"{model.name}: {name}, relative to statsmodels"
        targets.add(measure, difference, at_most=1e-8)


def long_series(targets, missing):
    """Filter and smoother of the Mauna Loa model, on a simulated series."""
    model, random = mauna_loa()[0], np.random.default_rng(0)
    moves = model.process_std * random.normal(size=(STEPS, 6))
    _, states = jax.lax.scan(
        lambda y, move: (model.transition @ y + move, y), model.start, moves
    )
    values = random.normal(np.asarray(states) @ model.sensor, model.noise_std)
    values[random.random(STEPS) < missing] = np.nan

    label = f"A million steps, {missing:.1%} missing"
    ours, (_, means, _) = timed(by_credax(model, values))
    print(f"  {label}: credax {ours:.2f} s", flush=True)
    for name, peer in ("statsmodels", by_statsmodels), ("cuthbert", by_cuthbert):
        time, (_, expected, _) = timed(peer(model, values[:PEER_STEPS]))
        theirs = time * STEPS / PEER_STEPS
        # The smoother has forgotten the later data by the middle of the peer's stretch.
        early = slice(PEER_STEPS // 2)
        (difference,) = differences([means[early]], [expected[early]])
        print(f"    {name} {theirs:.2f} s, scaled from {PEER_STEPS} steps", flush=True)
        # Loose, since statsmodels gains speed here from an approximate steady state.
        targets.add(f"{label}: means, relative to {name}", difference, at_most=1e-4)
        targets.add(f"{label}: times faster than {name}", theirs / ours, at_least=2)
