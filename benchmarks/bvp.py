"""Boundary value problems against SciPy's solve_bvp, and a tract against Dijkstra."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate
from scipy.stats import gmean

import credax as cx
from bvp_problems import PROBLEMS
from bvp_tract import measure_tract
from harness import honesty, is_honest, run_rows, seconds

jax.config.update("jax_enable_x64", True)

CASES = [(problem, value) for problem in PROBLEMS for value in problem.parameters]
SAVES, BATCH, SCIPY_BATCH = 101, 1000, 10
TOLERANCES = 10.0 ** -np.arange(1, 11, 0.5)
SCIPY_MESHES = (5, 11, 31, 101)


def solve(problem, parameter, rtol=None):
    def conditions(ya, yb, parameter):
        first, last = problem.ends(jnp, parameter)
        return ya[0] - first, yb[0] - last

    sol = cx.solve_bvp(
        lambda x, y, parameter: [y[1], problem.bend(jnp, x, y[0], y[1], parameter)],
        conditions,
        [0, 0],
        np.linspace(*problem.span, SAVES),
        parameter,
        rtol=rtol,
        throw=False,
    )
    return sol.mean, sol.std


@functools.cache
def compiled(problem):
    single = functools.partial(solve, problem)
    return jax.jit(single), jax.jit(jax.vmap(single, (0, None)))


def solve_scipy(problem, parameter, tol, nodes):
    """With exact Jacobians. NaN if it fails."""
    first, last = problem.ends(np, parameter)

    def jacobian(x, y):
        matrix = np.zeros((2, 2, len(x)))
        matrix[0, 1], (matrix[1, 0], matrix[1, 1]) = 1, problem.slopes(x, *y, parameter)
        return matrix

    at_ends = np.array([[1.0, 0], [0, 0]]), np.array([[0, 0], [1.0, 0]])
    with warnings.catch_warnings(action="ignore"):
        found = scipy.integrate.solve_bvp(
            lambda x, y: np.array([y[1], problem.bend(np, x, *y, parameter)]),
            lambda ya, yb: np.array([ya[0] - first, yb[0] - last]),
            np.linspace(*problem.span, nodes),
            np.zeros((2, nodes)),
            fun_jac=jacobian,
            bc_jac=lambda ya, yb: at_ends,
            tol=tol,
            max_nodes=20_000,
        )
    values = found.sol(np.linspace(*problem.span, SAVES)).T
    return values if found.success else np.nan * values


@functools.cache
def truth(problem, parameter):
    return problem.truth(np.linspace(*problem.span, SAVES), parameter)


def error(values, problem, parameter):
    """The largest in y and y', each as a share of its own largest value."""
    exact = truth(problem, parameter)
    return (abs(values - exact).max(axis=0) / abs(exact).max(axis=0)).max()


def measure_solved(targets, _):
    missed, honest, theirs = 0, [], 0
    for problem, parameter in CASES:
        mean, std = compiled(problem)[0](parameter, 1e-6)
        exact, ours = truth(problem, parameter), error(mean, problem, parameter)
        z, coverage = honesty(mean, std, exact, 1e-14 * abs(exact).max(axis=0))
        by_scipy = any(
            error(solve_scipy(problem, parameter, 1e-4, n), problem, parameter) < 1e-2
            for n in SCIPY_MESHES
        )
        theirs, missed = theirs + by_scipy, missed + (by_scipy and not ours < 1e-5)
        honest.append(is_honest(z, coverage))
        print(
            f"  {problem.name:8}{parameter:<6g} error {ours:.1e}  z {z:.2f}  "
            f"coverage {coverage:.0%}{'' if by_scipy else '  SciPy fails'}"
        )
    targets.add(f"Of {len(CASES)} problems, SciPy solves", theirs)
    targets.add("Of those, credax fails", missed, at_most=0)
    targets.add("Share solved honestly", np.mean(honest), at_least=0.9)


def loosest(run, problem, parameter, wanted):
    """The first tolerance that gives the wanted error, or None."""
    for tolerance in TOLERANCES:
        found = error(run(tolerance), problem, parameter)
        if found <= wanted:
            return tolerance
        if np.isnan(found) and tolerance < 1e-3:
            return None
    return None


def race(problem, parameter, wanted):
    """SciPy's time over ours: for a plain call, under `jit`, and on a batch."""
    single, batched = compiled(problem)
    rtol = loosest(lambda rtol: single(parameter, rtol)[0], problem, parameter, wanted)
    rivals = []
    for nodes in SCIPY_MESHES:
        run = functools.partial(solve_scipy, problem, parameter, nodes=nodes)
        if tol := loosest(run, problem, parameter, wanted):
            rivals.append((seconds(functools.partial(run, tol)), tol, nodes))
    if not rivals:
        return None
    theirs, *setup = min(rivals)
    batch = parameter * np.linspace(0.9, 1.1, BATCH)
    # SciPy solves them one by one, so the median of some tells its time.
    some = batch[BATCH // SCIPY_BATCH // 2 :: BATCH // SCIPY_BATCH]
    each = [
        seconds(functools.partial(solve_scipy, problem, x, *setup), 0.01) for x in some
    ]
    return (
        theirs / seconds(lambda: solve(problem, parameter, rtol)),
        theirs / seconds(lambda: single(parameter, rtol)),
        np.median(each) * BATCH / seconds(lambda: batched(batch, rtol)),
    )


def measure_speed(targets, wanted):
    ratios = []
    for problem, parameter in CASES:
        if found := race(problem, parameter, wanted):
            ratios.append(found)
            print(f"  {problem.name:8}{parameter:<6g}", *(f"{x:6.1f}" for x in found))
    calls = ("plain call", 2), ("under jit", 2), (f"batch of {BATCH:,}", 20)
    for (call, target), column in zip(calls, np.transpose(ratios), strict=True):
        name = f"Speed over SciPy at error {wanted:g}, {call}"
        targets.add(f"{name}: geometric mean", gmean(column), at_least=target)
        targets.add(f"{name}: least", column.min())


if __name__ == "__main__":
    run_rows(
        {
            "solved": (measure_solved, [None]),
            "speed": (measure_speed, [1e-6, 1e-9]),
            "tract": (measure_tract, [None]),
        },
        __doc__,
    )
