"""How the local ensemble filter's time and memory grow, on a long Lorenz-96 ring."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise

import jax
import numpy as np

import credax as cx
from assimilation_problems import LORENZ96, error, timed

SIZES = 10**4, 10**5, 10**6
MEMBERS = 20
# Linear growth has an exponent of 1. The rest allows for caches that a state outgrows.
EXPONENT = 1.15


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def cost(size):
    """Seconds, bytes and RMSE of one forecast and analysis, with the search for sensors."""
    jax.config.update("jax_enable_x64", True)
    random = np.random.default_rng(0)
    truth = random.normal(2, 3, size)
    start = cx.Gaussian(random.normal(truth, 0.5), 0.5)
    truth = np.asarray(LORENZ96.advance(truth))
    data = cx.Observations(LORENZ96.ts[:1], random.normal(truth)[None], 1.0)
    f, method = cx.Discrete(LORENZ96.step, LORENZ96.dt), cx.LocalEnKF(MEMBERS, 7.28)

    def call():
        return cx.assimilate(
            f, start, data, t0=0.0, method=method, smooth=False, progress=False
        ).mean[-1]

    before = peak_bytes()
    time, mean = timed(call)
    return time, peak_bytes() - before, error(mean, truth)


def sizes(targets, counts):
    costs = {}
    # A fresh process for each size. A spawned one would inherit this one's peak memory.
    context = multiprocessing.get_context("forkserver")
    for size in counts:
        with ProcessPoolExecutor(1, context) as pool:
            time, memory, rmse = pool.submit(cost, size).result()
        costs[size] = np.array([time, memory])
        print(
            f"  {size} states, one analysis: {time:.2f} s, "
            f"{memory / 1e6:.0f} MB with compilation, RMSE {rmse:.2f}",
            flush=True,
        )
    for small, large in pairwise(counts):
        exponents = np.log(costs[large] / costs[small]) / np.log(large / small)
        for name, exponent in zip(("time", "memory"), exponents, strict=True):
            measure = (
                f"Local filter, {small:.0e} to {large:.0e} states: {name} exponent"
            )
            targets.add(measure, exponent, at_most=EXPONENT)
