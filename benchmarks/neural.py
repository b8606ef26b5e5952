"""Networks inside the filter and as solvers, beside their targets. Errors are relative.

Name rows to run them alone, as in `python benchmarks/neural.py burgers dye`.
"""

import time

import jax
import numpy as np

import neural_dimensions
import neural_flows
import neural_problems
from credax import neural
from harness import honesty, run_rows
from neural_dynamics import kdv, oscillator
from neural_problems import relative_error
from neural_rivals import PROBLEMS, side_by_side

jax.config.update("jax_enable_x64", True)


def trained(targets, name, problem, bound=None, bounds=(), steps=300, **design):
    """Report the error of what is asked, its honesty, and the parameters' errors."""
    pinn = neural.PINN(problem.unknowns, **design)
    pinn = pinn.condition(problem.information, steps=steps, progress=False)
    asked = [each.at(problem.points) for each in problem.asked]
    mean, std = (np.array(list(map(ask, asked))) for ask in (pinn.mean, pinn.std))
    targets.add(f"{name}: error", relative_error(mean, problem.truth), at_most=bound)
    z, coverage = honesty(mean, std, problem.truth, 1e-12)
    targets.add(f"{name}: rms z", z)
    targets.add(f"{name}: share in the 95% band", coverage)
    for (number, truth), most in zip(problem.numbers.items(), bounds, strict=True):
        error = abs(pinn.parameters[number] - truth)
        targets.add(f"{name}: error in {number}", error / truth, at_most=most)
        targets.add(f"{name}: that in stds", error / pinn.fit.std[number])
    return pinn, mean


def burgers(targets, _):
    trained(targets, "Burgers", neural_problems.burgers(), 3e-4)


def schrodinger(targets, _):
    problem = neural_problems.schrodinger()
    _, mean = trained(targets, "Schrödinger", problem, 1e-3)
    error = relative_error(np.hypot(*mean), np.hypot(*problem.truth))
    targets.add("Schrödinger: error of the modulus", error, at_most=1e-3)


def coefficients(targets, _):
    problem = neural_flows.coefficients()
    trained(targets, "Navier-Stokes", problem, None, (1e-3, 2.5e-2), steps=140)


def dye(targets, _):
    problem, wake = neural_flows.from_dye(), neural_flows.wake()
    pinn, _ = trained(targets, "Velocity from dye", problem, 0.05, steps=120)
    times = neural_flows.TIMES[neural_flows.TIMES <= neural_flows.DYE_SPAN]
    drag, truth = neural_flows.drag(times), wake.drag[: len(times)]
    error = relative_error(pinn.mean(drag).mean(axis=1), truth)
    targets.add("Drag from dye: error", error, at_most=0.05)


def vibration(targets, _):
    trained(targets, "Vibration", neural_problems.vibration(), None, (2e-3, 1e-4))


def mixing(targets, _):
    trained(targets, "Conditional diffusion", neural_problems.mixing(), 0.01, steps=100)


def dimensions(targets, case):
    make, bound = case
    arguments, truth = make()
    found = neural.solve_fbsde(**arguments, progress=False)
    name, error = (
        f"{make.__name__}, d = {len(arguments['x0'])}",
        abs(found.mean - truth),
    )
    targets.add(f"{name}: error", error / truth, at_most=bound)
    targets.add(f"{name}: that in stds", error / found.std)


def timed(name, measure, cases):
    """A row that is also held to a quarter of an hour, making its data included."""

    def measure_all(targets, _):
        start = time.perf_counter()
        for case in cases:
            measure(targets, case)
        targets.add(f"Row {name}: seconds", time.perf_counter() - start, at_most=900)

    return measure_all, [None]


ROWS = {
    "oscillator": (oscillator, [(0, 4e-3), (0.02, 5e-2)]),
    "kdv": (kdv, [None]),
    "burgers": (burgers, [None]),
    "schrodinger": (schrodinger, [None]),
    "coefficients": (coefficients, [None]),
    "dye": (dye, [None]),
    "vibration": (vibration, [None]),
    "mixing": (mixing, [None]),
    "dimensions": (
        dimensions,
        [
            (neural_dimensions.black_scholes, 1e-3),
            (neural_dimensions.hamilton_jacobi, 1e-3),
            (neural_dimensions.allen_cahn, None),
            (neural_dimensions.regulator, None),
            (neural_dimensions.basket, None),
        ],
    ),
    "rivals": (side_by_side, PROBLEMS),
}


if __name__ == "__main__":
    run_rows({name: timed(name, *row) for name, row in ROWS.items()}, __doc__)
