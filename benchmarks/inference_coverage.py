"""Whether intervals hold the truth on a grid so coarse that a plain solver's do not.

There is one step between data times. The plain solver is credax's own mean on that
grid, with its error ignored. The noise is as large as that mean's root mean square
error at the truth, so the grid is coarse by the same measure on every problem.
"""

from dataclasses import replace

import jax
import numpy as np

import credax as cx
from inference_problems import gaussian_log_likelihood, laplace

DATA_SETS = 100
QUANTILE = 1.644854  # a 90% interval's half-width, in standard deviations


def intervals(log_likelihood, experiment):
    """For each data set and parameter, the estimate's error and the half-width.

    A fit that fails has NaN, and counts as a miss.
    """
    call = jax.jit(jax.value_and_grad(log_likelihood))
    data_sets = map(experiment.simulate, range(DATA_SETS))
    fits = np.array(
        [
            laplace(lambda args, y=y: call(args, y), experiment.truth, nudge=1e-6)
            for y in data_sets
        ]
    )
    return np.abs(fits[:, 0] - experiment.truth), QUANTILE * fits[:, 1]


def coverage(targets, experiment):
    f, y0, ts, dt = experiment.f, experiment.y0, experiment.ts, experiment.interval

    def mean(args):
        return cx.Trajectory(f, y0, ts, args, noise_std=1.0, dt=dt).mean

    gap = jax.jit(mean)(experiment.truth) - experiment.exact(experiment.truth)
    noise_std = float(np.sqrt(np.mean(gap**2)))
    experiment = replace(experiment, noise_std=noise_std)
    print(f"  {experiment.name}: dt = {dt:g}, noise {noise_std:.2g}")

    def plain(args, values):
        return gaussian_log_likelihood(mean(args), values, noise_std)

    def ours(args, values):
        return cx.log_likelihood(f, y0, experiment.data(values), args, dt=dt)

    error, width = intervals(plain, experiment)
    measure = f"90% intervals that hold the truth, {experiment.name}"
    # Failed fits would make the plain solver look worse than its bias does.
    held = np.mean(error <= width) if np.isfinite(width).all() else np.nan
    targets.add(f"{measure}, plain solver", held, at_most=0.49)

    error, width = intervals(ours, experiment)
    targets.add(f"{measure}, credax", np.mean(error <= width), at_least=0.85)
    targets.add("  for the worst parameter", np.mean(error <= width, 0).min())
    ratio = np.median(width, 0) / np.sqrt(np.mean(error**2, 0))
    targets.add(
        "  median half-width / RMS error, widest parameter", ratio.max(), at_most=5
    )
