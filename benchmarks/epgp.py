"""Priors whose every sample solves the PDE: residuals, errors and times beside targets.

Heat, the wave and Maxwell's equations follow Härkönen, Lange-Hegermann and Raiţă (arXiv
2212.14319). The reference errors for heat are those of their kernel, with a length of 1
and a nugget of 1e-6, on grid nodes drawn without replacement. Each is a median of ten
draws, which varies severalfold with the draws. Ours is over 100 draws for the fixed
process, and its ratio to their kernel on the same draws is shown too.
"""

import time

import jax
import numpy as np

from credax import gp
from epgp_problems import (
    CASES,
    CORNERS,
    HEAT,
    MAXWELL,
    WAVE,
    B,
    E,
    heat,
    light,
    membrane,
    relative_residual,
    scattered,
    u,
)
from harness import honesty, run_rows

jax.config.update("jax_enable_x64", True)

DRAWS, MANY_DRAWS = range(10), range(100)
HEAT_REFERENCE = {
    "at t = 0": {6: 0.54, 12: 4.3e-2, 25: 4.8e-4, 50: 6.0e-5, 100: 3.9e-5},
    "anywhere": {5: 0.57, 10: 7.8e-2, 50: 4.0e-4, 100: 5.3e-5, 500: 6.6e-7},
}


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def some_nodes(grid, count, seed):
    nodes = np.reshape(np.broadcast_arrays(*grid.values()), (len(grid), -1))
    chosen = np.random.default_rng(seed).choice(nodes, count, replace=False, axis=1)
    return dict(zip(grid, chosen, strict=True))


def published_heat_mean(points, values, grid):
    def kernel(t, x):
        c = 1 + 2 * np.add.outer(t, points["t"])
        return np.exp(-(np.subtract.outer(x, points["x"]) ** 2) / (2 * c)) / np.sqrt(c)

    gram = kernel(**points) + 1e-6 * np.eye(len(values))
    return kernel(**grid) @ np.linalg.solve(gram, values)


def add_residual(targets, name, process, equations, box):
    residual = relative_residual(process, equations, scattered(box, 50, seed=7))
    targets.add(f"{name}: residual of mean and samples", residual, at_most=1e-9)


def add_honesty(targets, name, mean, std, truth):
    z, coverage = honesty(mean, std, truth, 1e-14)
    targets.add(f"{name}: rms z", z, at_most=2)
    targets.add(f"{name}: share in the 95% band", coverage)


def heat_row(targets, place):
    box = {"t": (0, 5), "x": (-5, 5)}
    grid = gp.grid(t=np.linspace(0, 5, 51), x=np.linspace(-5, 5, 101))
    allowed = grid if place == "anywhere" else grid | {"t": 0.0}
    prior, truth = gp.exact_prior(HEAT, length=1.0), heat(**grid)
    for count, reference in HEAT_REFERENCE[place].items():
        errors = {"fixed": [], "published": [], "fitted": []}
        for seed in MANY_DRAWS:
            points = some_nodes(allowed, count, seed)
            at, values = u.at(points), heat(**points)
            fixed = prior.condition(gp.Data(at, values, 1e-3))
            errors["fixed"].append(rms(fixed.mean(u.at(grid)) - truth))
            published = published_heat_mean(points, values, grid)
            errors["published"].append(rms(published - truth))
            if seed in DRAWS:
                fitted = gp.solve_exact(HEAT, gp.Data(at, values), domain=gp.Box(**box))
                errors["fitted"].append(rms(fitted.mean(u.at(grid)) - truth))
        name = f"heat, {count} points {place}"
        median = {kind: np.median(each) for kind, each in errors.items()}
        targets.add(f"{name}: RMSE, fixed", median["fixed"], at_most=1.5 * reference)
        ratio = median["fixed"] / median["published"]
        targets.add(f"{name}: that over their kernel's, same draws", ratio)
        bound = reference / 2 if count >= 25 else None
        targets.add(f"{name}: RMSE, fitted", median["fitted"], at_most=bound)
    add_residual(targets, f"heat {place}, fixed", fixed, [HEAT], box)
    add_residual(targets, f"heat {place}, fitted", fitted, [HEAT], box)


def wave_row(targets, case):
    speed, sparse = case
    nodes, ends = np.linspace(0, 1, 21), [0, 1]
    frames, grid = (gp.grid(t=ts, x=nodes, y=nodes) for ts in (nodes[:3], nodes))
    information = [
        gp.Data(u.at(frames), membrane(**frames, speed=speed)),
        gp.Equation(u.at(gp.grid(t=nodes, x=ends, y=nodes)), 0),
        gp.Equation(u.at(gp.grid(t=nodes, x=nodes, y=ends)), 0),
    ]
    start = time.perf_counter()
    process = gp.solve_exact(WAVE, information, sparse=sparse, progress=False)
    name = f"wave {'struck' if speed else 'at rest'}, {'sparse' if sparse else 'full'}"
    targets.add(f"{name}: seconds", time.perf_counter() - start)
    mean, truth = process.mean(u.at(grid)), membrane(**grid, speed=speed)
    targets.add(f"{name}: relative error", rms(mean - truth) / rms(truth), at_most=0.05)
    add_honesty(targets, name, mean, process.std(u.at(grid)), truth)
    add_residual(targets, name, process, [WAVE], dict.fromkeys("txy", ends))


def maxwell_row(targets, count):
    box = {"t": (0, 2)} | dict.fromkeys("xyz", (-1, 1))
    grid = gp.grid(**{name: np.linspace(*ends, 11) for name, ends in box.items()})
    fields, truth, errors, times = [*E, *B], light(**grid), [], []
    for seed in DRAWS:
        points = some_nodes(grid, count, seed)
        pairs = zip(fields, light(**points), strict=True)
        data = [gp.Data(field.at(points), values) for field, values in pairs]
        start = time.perf_counter()
        process = gp.solve_exact(MAXWELL, data, sparse=True, progress=False)
        means = np.array([process.mean(field.at(grid)) for field in fields])
        times.append(time.perf_counter() - start)
        errors.append(rms(means - truth))
    name = f"Maxwell, {count} points"
    targets.add(f"{name}: median RMSE", np.median(errors), at_most=1e-4)
    targets.add(f"{name}: worst RMSE", max(errors))
    targets.add(f"{name}: most seconds", max(times), at_most=60)
    add_residual(targets, name, process, MAXWELL, box)


def other_row(targets, name):
    """Defaults on other systems, from exact data and with 2% noise."""
    case = CASES[name]
    points = scattered(case.box, 500, seed=9)
    truth = np.reshape(case.truth(**points), (-1, 500))[: case.seen]
    asked = [field.at(points) for field in case.unknowns[: case.seen]]
    for noise in (0, 0.02):
        process = gp.solve_exact(case.equations, case.data(noise))
        mean = np.array([process.mean(each) for each in asked])
        std = np.array([process.std(each) for each in asked])
        label = f"{name}, {noise:.0%} noise"
        targets.add(f"{label}: relative error", rms(mean - truth) / truth.std())
        add_honesty(targets, label, mean, std, truth)
    add_residual(targets, name, process, case.equations, case.box)


def corner_row(targets, name):
    """Starts and sides that disagree at a corner, so that the solution is not smooth."""
    case, information = CORNERS[name]
    process = gp.solve_exact(case.equations, information)
    points = scattered(case.box, 500, seed=9)
    mean, truth = process.mean(u.at(points)), case.truth(**points)
    targets.add(f"{name}: relative error", rms(mean - truth) / truth.std())
    add_honesty(targets, name, mean, process.std(u.at(points)), truth)


def growth_row(targets, sparse):
    """Seconds for ten times the data."""
    case, times = CASES["Klein-Gordon"], []
    for count in (5_000, 5_000, 50_000):
        data, start = case._replace(count=count).data(0.02), time.perf_counter()
        gp.solve_exact(case.equations, data, sparse=sparse, progress=False)
        times.append(time.perf_counter() - start)
    name = "sparse" if sparse else "full"
    targets.add(f"{name}: seconds for 50,000 values", times[2])
    targets.add(f"{name}: that over 5,000 values'", times[2] / times[1], at_most=15)


ROWS = {
    "heat": (heat_row, HEAT_REFERENCE),
    "wave": (wave_row, [(s, sparse) for sparse in (False, True) for s in (0, 1.5)]),
    "maxwell": (maxwell_row, [100]),
    "others": (other_row, CASES),
    "corners": (corner_row, CORNERS),
    "growth": (growth_row, [False, True]),
}

if __name__ == "__main__":
    run_rows(ROWS, __doc__)
