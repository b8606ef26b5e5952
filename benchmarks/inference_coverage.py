"""Whether intervals hold the truth on a grid so coarse that a plain solver's do not.

The grid is the coarsest that credax keeps to. The plain solver is credax's own mean on
it, with its error ignored. The noise starts as large as that error, and is halved until
the plain solver's intervals fail.
"""

from functools import partial

import jax
import numpy as np

import credax as cx
from inference_problems import gaussian_log_likelihood, laplace, with_noise

DATA_SETS = 100
PLAIN = 0.49  # the most that the plain solver may cover
QUANTILE = 1.644854  # a 90% interval's half-width, in standard deviations


def intervals(call, experiment, std):
    """For each data set and parameter, the estimate's error and the half-width.

    `call(args, values, std)` is a log-likelihood's value and gradient. A fit that fails
    has NaN, and counts as a miss.
    """
    truth, fits = experiment.truth, []
    for seed in range(DATA_SETS):
        values = with_noise(experiment.exact(truth), std, seed)
        fits.append(laplace(partial(call, values=values, std=std), truth, nudge=1e-6))
    modes, stds = np.swapaxes(fits, 0, 1)
    return np.abs(modes - truth), QUANTILE * stds


def mean_on_grid(experiment, args, dt):
    problem = experiment.f, experiment.y0, experiment.ts
    return cx.Trajectory(*problem, args, noise_std=1.0, dt=dt).mean


def coarsest_grid(experiment):
    """The step, and the root mean square error of its mean at the truth."""
    mean = jax.jit(partial(mean_on_grid, experiment, experiment.truth))
    for dt in experiment.interval / np.arange(1, 9):
        error = np.sqrt(np.mean((mean(dt) - experiment.exact(experiment.truth)) ** 2))
        if error > 1e-6:  # or else credax has left the grid for adaptive steps
            return float(dt), float(error)
    raise RuntimeError(f"No grid is coarse for {experiment.name}.")


def coverage(targets, experiment):
    dt, grid_error = coarsest_grid(experiment)

    @jax.jit
    @jax.value_and_grad
    def plain(args, values, std):
        return gaussian_log_likelihood(mean_on_grid(experiment, args, dt), values, std)

    @jax.jit
    @jax.value_and_grad
    def ours(args, values, std):
        data = cx.Observations(experiment.ts, values, std)
        return cx.log_likelihood(experiment.f, experiment.y0, data, args, dt=dt)

    for std in grid_error / 2.0 ** np.arange(8):
        error, width = intervals(plain, experiment, std)
        # Failed fits would make the plain solver look worse than its bias does.
        held = np.mean(error <= width) if np.isfinite(width).all() else np.nan
        if held <= PLAIN:
            break
    print(
        f"  {experiment.name}: dt = {dt:g}, its error {grid_error:.2g}, noise {std:.2g}"
    )
    measure = f"90% intervals that hold the truth, {experiment.name}"
    targets.add(f"{measure}, plain solver", held, at_most=PLAIN)

    error, width = intervals(ours, experiment, std)
    targets.add(f"{measure}, credax", np.mean(error <= width), at_least=0.85)
    targets.add("  for the worst parameter", np.mean(error <= width, 0).min())
    ratio = np.median(width, 0) / np.sqrt(np.mean(error**2, 0))
    targets.add(
        "  median half-width / RMS error, widest parameter", ratio.max(), at_most=5
    )
