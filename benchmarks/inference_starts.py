"""Fits from wide random starts, against least squares through Diffrax.

The pendulum is in the manner of Beck et al. (2024), who proposed tempering a solver's
diffusion. Only the first entry of each state is measured.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from scipy.optimize import least_squares

import credax as cx
from inference_problems import (
    FITZHUGH_NAGUMO,
    Experiment,
    first_entry,
    pendulum,
)

STARTS = 100
SLACK = 0.1  # a fit has reached the optimum if its exact log-likelihood is this close
PENDULUM = Experiment(
    "pendulum",
    pendulum,
    y0=np.array([np.pi / 4, 0.0]),
    ts=np.linspace(0, 10, 101),
    truth=np.array([3.0]),
    noise_std=0.1,
    observe=first_entry,
)
VOLTAGE = replace(FITZHUGH_NAGUMO, ts=np.linspace(0, 100, 201), observe=first_entry)
# Starts are uniform between the bounds.
BOUNDED = [(VOLTAGE, ([0.0, 0.0, 0.5], [1.0, 1.0, 10.0])), (PENDULUM, ([0.1], [10.0]))]


def residuals_of(experiment, values):
    options = {"solver": diffrax.Tsit5(), "rtol": 1e-8, "atol": 1e-8}
    return lambda args: experiment.predicted(args, **options) - values


def by_scipy(experiment, values, bounds):
    residuals = residuals_of(experiment, values)
    function, jacobian = jax.jit(residuals), jax.jit(jax.jacfwd(residuals))
    return lambda guess: least_squares(function, guess, jacobian, bounds).x


def by_optimistix(experiment, values, bounds):
    """Levenberg-Marquardt has no bounds, so it works on logits."""
    residuals, (low, high) = residuals_of(experiment, values), bounds

    def bounded(logits):
        return low + (high - low) * jax.nn.sigmoid(logits)

    @jax.jit
    def fit(guess):
        solution = optimistix.least_squares(
            lambda logits, _: residuals(bounded(logits)),
            optimistix.LevenbergMarquardt(rtol=1e-6, atol=1e-6),
            jnp.log((guess - low) / (high - guess)),
            throw=False,
        )
        return bounded(solution.value)

    return fit


def by_credax(experiment, values, bounds):
    data = experiment.data(values)
    return lambda guess: (
        cx.fit(
            experiment.f, experiment.y0, data, guess, bounds=bounds, throw=False
        ).args
    )


FITTERS = {"SciPy": by_scipy, "Optimistix": by_optimistix, "credax": by_credax}


def successes(experiment, bounds):
    """How many starts reach the optimum, for each of the fitters."""
    values, bounds = experiment.simulate(), tuple(map(np.array, bounds))
    guesses = np.random.default_rng(1).uniform(*bounds, (STARTS, len(experiment.truth)))

    def height(args):
        return experiment.exact_log_likelihood(np.asarray(args), values)

    optimum = height(by_scipy(experiment, values, bounds)(experiment.truth))
    counts = {}
    for name, fitter in FITTERS.items():
        fit, start = fitter(experiment, values, bounds), time.perf_counter()
        first = fit(guesses[0])  # compiles
        with ThreadPoolExecutor(2) as pool:
            fits = [first, *pool.map(fit, guesses[1:])]
        heights = np.array([height(args) for args in fits])
        counts[name] = np.sum(heights > optimum - SLACK)
        used = time.perf_counter() - start
        print(
            f"  {experiment.name}, {name}: {counts[name]} of {STARTS} in {used:.1f} s"
        )
    return counts


def starts(targets, case):
    experiment, bounds = case
    counts = successes(experiment, bounds)
    measure = f"Starts of {STARTS} that reach the optimum, {experiment.name}"
    targets.add(measure, counts.pop("credax"), at_least=90)
    targets.add("  by the better least squares", max(counts.values()))
