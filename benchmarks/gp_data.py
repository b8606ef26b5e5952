"""Two fidelities, Bayesian optimisation and the mini-batch GP, beside their targets."""

import time
import tracemalloc

import jax
import numpy as np

from credax import gp
from harness import honesty


def forrester(x):
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


def cheap_forrester(x):
    return forrester(x) / 2 + 10 * (x - 0.5) - 5


def sea(t, x, y):
    """A temperature with a meandering front and a drifting eddy: t in days, x and y in km."""
    front = np.tanh((y - 150 - 30 * np.sin(x / 60 - t / 8)) / 50)
    eddy = np.exp(-((x - 100 - 5 * t) ** 2 + (y - 230) ** 2) / 60**2)
    return 15 - 3 * front + 2 * eddy


def is_clouded(t, x, y):
    return np.sin(x / 45 + t / 6) * np.sin(y / 40 - t / 9) > 0.35


def scattered(count, seed):
    shares = np.random.default_rng(seed).random((3, count))
    return {"t": 30 * shares[0], "x": 400 * shares[1], "y": 300 * shares[2]}


def two_fidelities(targets, _):
    cheap, costly = gp.unknowns("cheap costly")
    many, few = np.linspace(0, 1, 11), np.array([0, 0.4, 0.6, 1])
    process = gp.fidelities(
        gp.Data(cheap.at(x=many), cheap_forrester(many), 0),
        gp.Data(costly.at(x=few), forrester(few), 0),
    )
    xs = np.linspace(0, 1, 400)
    mean, std = process.mean(costly, x=xs), process.std(costly, x=xs)
    error = np.linalg.norm(mean - forrester(xs)) / np.linalg.norm(forrester(xs))
    targets.add("Forrester, two fidelities: relative error", error, at_most=0.02)
    _, share = honesty(mean, std, forrester(xs), 0)
    targets.add("Forrester, two fidelities: 95% band holds", share, at_least=0.9)


def optimisation(targets, _):
    def objective(x):
        return x * np.sin(8 * np.pi * x)

    keys = map(jax.random.key, range(10))
    found = [gp.maximise(objective, {"x": (0, 1)}, 22, key=key) for key in keys]
    shortfall = max(0.8134721 - objective(**each.point) for each in found)
    targets.add("x sin(8πx), 22 runs: worst shortfall of 10", shortfall, at_most=1e-3)


def mini_batches(targets, _):
    u, times, peaks = gp.unknowns("u"), [], []
    for count in (10**5, 10**6):
        points = scattered(int(1.5 * count), 0)
        values = sea(**points) + np.random.default_rng(1).normal(
            0, 0.3, len(points["t"])
        )
        values[is_clouded(**points)] = np.nan
        values[np.cumsum(~np.isnan(values)) > count] = np.nan
        assert np.isfinite(values).sum() == count
        data = gp.Data(u.at(points), values)
        tracemalloc.start()  # sees NumPy's arrays; JAX gets only batches of one size
        gp.minibatch(data)
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
        start = time.process_time()
        process = gp.minibatch(data)
        times.append(time.process_time() - start)
        targets.add(f"Mini-batch, {count:.0e} readings: CPU seconds", times[-1])
        targets.add(f"Mini-batch, {count:.0e} readings: MiB beside the data", peaks[-1])
    targets.add(
        "Mini-batch, 1e5 to 1e6: time grows by", times[1] / times[0], at_most=11
    )
    targets.add(
        "Mini-batch, 1e5 to 1e6: memory grows by", peaks[1] / peaks[0], at_most=1.2
    )
    targets.add(
        "Mini-batch, 1e6: noise, truly 0.3", float(process.parameters["noise_std"])
    )
    points = scattered(20_000, 2)
    mean, std, truth = (
        process.mean(u, **points),
        process.std(u, **points),
        sea(**points),
    )
    for name, some in ("clear", ~is_clouded(**points)), ("gaps", is_clouded(**points)):
        error = np.sqrt(np.mean((mean - truth)[some] ** 2))
        z, share = honesty(mean[some], std[some], truth[some], 0)
        targets.add(f"Mini-batch, 1e6, {name}: root mean square error", error)
        targets.add(f"Mini-batch, 1e6, {name}: root mean square z", z)
        targets.add(f"Mini-batch, 1e6, {name}: 95% band holds", share, at_least=0.9)
