"""Raissi and others' Burgers problem, and their coefficients from two snapshots."""

import numpy as np

import credax as cx
from credax import gp
from gp_evolution_problems import (
    burgers,
    kdv,
    kuramoto_sivashinsky,
    navier_stokes,
    schrodinger,
    t,
    u,
    x,
)
from harness import honesty

VISCOSITY, DRAWS, NOISY_RUNS = 0.01 / np.pi, 20, 5
TS, XS = np.linspace(0, 1, 101), np.linspace(-1, 1, 400)
# The worst coefficient's relative error in the published draws, clean and with 1% noise.
SNAPSHOTS = [
    ("Burgers", burgers, 0.028, 0.06),
    ("KdV", kdv, 0.047, 0.046),
    ("Kuramoto-Sivashinsky", kuramoto_sivashinsky, 0.048, 0.092),
    ("Schrödinger", schrodinger, 0.012, 0.048),
    ("Navier-Stokes", navier_stokes, 0.174, 0.399),
]


def cole_hopf(time):
    z = np.linspace(-12, 12, 1500)
    angles = np.pi * np.subtract.outer(XS, z * np.sqrt(4 * VISCOSITY * time))
    logs = -np.cos(angles) / (2 * np.pi * VISCOSITY) - z[None] ** 2
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    return -np.average(np.sin(angles), axis=1, weights=weights)


def shock(seed, noise, points):
    """The mean and std, from 24 readings in a Latin hypercube."""
    rng = np.random.default_rng(seed)
    where = (np.arange(24) + rng.random(24)) / 12 - 1
    start = gp.Data(u.at(x=where), rng.normal(-np.sin(np.pi * where), noise), noise)
    equation = u.d(t) + u * u.d(x) - VISCOSITY * u.d(x, 2)
    box, ends = gp.Box(x=(-1, 1)), cx.Dirichlet(0.0)
    states = gp.evolve(equation, start, TS, box, ends, points=points)
    return np.array([[s.mean(u, x=XS), s.std(u, x=XS)] for s in states]).swapaxes(0, 1)


def stepping(targets, _):
    truth = np.array([cole_hopf(time) for time in TS])
    mean, std = shock(0, 0.0, 101)
    errors = np.linalg.norm(mean - truth, axis=1) / np.linalg.norm(truth, axis=1)
    targets.add("Burgers, clean: relative error at t = 1", errors[-1], at_most=1.7e-2)
    targets.add("Burgers, clean: greatest relative error", errors.max(), at_most=6e-2)
    _, share = honesty(mean, std, truth, 1e-10)
    targets.add("Burgers, clean: share in the 95% band", share, at_least=0.9)
    runs = np.array([shock(seed, 0.15, 31) for seed in range(NOISY_RUNS)])
    print("  noisy runs' shares:", [honesty(*run, truth, 0)[1] for run in runs])
    z, share = honesty(runs[:, 0], runs[:, 1], truth[None], 1e-10)
    targets.add("Burgers, noisy: share in the 95% band", share, at_least=0.9)
    targets.add("Burgers, noisy: root mean square z", z)


def snapshots(targets, case):
    name, make, clean, noisy = case
    problem = make()
    truth = np.array([*problem.truth.values()])[None]
    for noise, label in [(0.0, "clean"), (0.01, "1% noise")]:
        fits = [
            gp.identify(problem.equations, *problem.draw(seed, noise), problem.dt)
            for seed in range(DRAWS)
        ]
        errors = abs(
            np.array([[f.args[n] for n in problem.truth] for f in fits]) - truth
        )
        stds = np.array([[f.std[n] for n in problem.truth] for f in fits])
        worst = float(np.median((errors / truth).max(axis=1)))
        held = (errors <= 1.959964 * stds).mean(axis=0).min()
        row = f"{name}, {label}:"
        print(f"  {row} error {worst:.2g}, held {held:.2f}", flush=True)
        if noise:
            targets.add(f"{row} worst error (published draw {noisy})", worst)
        else:
            targets.add(f"{row} worst error", worst, at_most=clean / 2)
        targets.add(f"{row} least share of intervals that hold", held, at_least=0.85)
