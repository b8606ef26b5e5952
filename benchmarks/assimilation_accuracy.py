"""Errors on the twin experiments, against the published scores."""

from functools import partial

import jax
import numpy as np

import credax as cx
from assimilation_problems import compiled, simulated

SEEDS = range(5)
ALLOWANCE = 1.1


def errors(twin, filtered, label):
    """The RMSE on each seed, which draws the truth, the data and the ensemble."""
    found = []
    for seed in SEEDS:
        truth, values = simulated(twin, seed)
        found.append(twin.rmse(filtered(values, jax.random.key(seed)), truth))
    print(f"  {label}: RMSE", *(f"{error:.3f}" for error in found), flush=True)
    return np.array(found)


def scores(targets, twin):
    print(f"  {twin.name}: {twin.analyses} analyses, burn-in to t = {twin.burn_in}")
    for score in twin.scores:
        label = f"{twin.name}, {score}"
        median = np.median(errors(twin, compiled(twin, score), label))
        targets.add(f"{label}: median RMSE", median, at_most=ALLOWANCE * score.rmse)


def default_inflation(targets, twin):
    methods = {
        "default method": None,
        "stochastic 40": cx.EnKF(40),
        "square-root 24": cx.EnKF(24, square_root=True),
        "local 7": cx.LocalEnKF(7, 7.28),
    }
    for name, method in methods.items():
        label = f"{twin.name}, {name}, default inflation"
        worst = errors(twin, partial(twin.filtered, method=method), label).max()
        targets.add(f"{label}: worst RMSE", worst, at_most=0.25)
