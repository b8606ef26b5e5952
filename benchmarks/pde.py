"""Are the error bars on PDEs honest, and how soon does the default call reach an error?

honesty: error over std against the true PDE, on three grids for each problem.
spectral, diffusion: time to equal error, beside the peers. The error is the root mean
square over 11 times, relative to the solution's own, from a tight solve on the same
discretisation; "gap" is that solve's distance from the shared reference, and a time
counts only if that is smaller than the error. ">" marks a solver that was cut off.
Diffrax+ has a linear solver that knows the Jacobian's structure.
growth: time and memory for 100 steps of Allen-Cahn, from 64² to 512².
"""

import argparse
import resource
import sys
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from harness import Targets, is_honest, seconds
from pde_cases import DIFFUSION, SAVES, SPECTRAL, Spectral
from pde_peers import SETUPS, TOLERANCES, jitted
from pde_problems import PROBLEMS, score
from pde_race import ERRORS, Setup, apart, sweep

GROWTH_SIZES = (64, 128, 256, 512)


def honest_share(targets):
    print(f"{'Problem':21} {'points':>6} {'z':>9} {'coverage':>8} {'error':>8}")
    verdicts = []
    for problem in PROBLEMS.values():
        for size in problem.sizes:
            z, coverage, error, _ = score(problem, size, throw=False)
            verdicts.append(is_honest(z, coverage))
            cells = f"{problem.name:21} {size:6} {z:9.3g} {coverage:8.0%} {error:8.1e}"
            print(cells + ("" if verdicts[-1] else "  not honest"), flush=True)
        jax.clear_caches()
    share = 100 * np.mean(verdicts)
    targets.add(f"Honest solves, % of {len(verdicts)}", share, at_least=90)


def mean_and_std(problem, u0, **options):
    sol = problem.solve(len(u0), saves=SAVES, start=u0, throw=False, **options)
    return sol.mean, sol.std


def credax_solver(case, **options):
    def solve(u0, rtol):
        return mean_and_std(case.problem, u0, rtol=rtol, **options)

    return jitted(solve, case.u0)


CREDAX = [
    Setup(library, label, partial(credax_solver, **options), TOLERANCES, tight=1e-11)
    for library, label, options in (
        ("credax", "", {}),
        ("credax-", "no spatial error", {"spatial_error": False}),
    )
]


def race(case):
    """Each library's best seconds to each error. A peer's may be a lower bound."""
    errors = "".join(f"{f'ms to {error:.0e}':>13}" for error in ERRORS)
    print(f"\n{case.name:34}{errors} {'compile, s':>11} {'gap':>8}")
    reference, best = case.reference(), {}
    for setup in CREDAX + SETUPS[case.name]:
        run = sweep(setup, case, reference)
        times, bounds = np.transpose([run.time_to(error) for error in ERRORS])
        cells = "".join(
            f"{'>' * int(bound) + f'{1e3 * time:.4g}':>13}"
            for time, bound in zip(times, bounds, strict=True)
        )
        gap = f"{run.gap:8.1e}" if setup.tight else ""
        name = f"{setup.library:10} {setup.label}"
        print(f"{name:34}{cells} {run.compiling:11.1f} {gap}".rstrip(), flush=True)
        if setup in CREDAX:
            times[bounds > 0] = np.inf
        # Its own discretisation may keep a peer from ever reaching the error.
        times[run.gap > np.array(ERRORS)] = np.inf
        best[setup.library] = np.minimum(best.get(setup.library, np.inf), times)
    return best


def speed(cases, rivals, factor, targets):
    for case in cases:
        best = race(case)
        # An error that is never reached must fail a target, not make it easy.
        best = {name: np.where(np.isinf(t), np.nan, t) for name, t in best.items()}
        rival = np.fmin.reduce([best[name] for name in rivals if name in best])
        faster = "times faster than"
        rows = [
            (f"{faster} the best rival", rival / best["credax"], {"at_least": factor}),
            ("the same, with no spatial error", rival / best["credax-"], {}),
            (f"{faster} plain Diffrax", best["Diffrax"] / best["credax"], {}),
        ]
        if "exponax" in best:
            rows += [
                (
                    "times exponax's time",
                    best["credax"] / best["exponax"],
                    {"at_most": 2},
                ),
                (
                    "the same, with no spatial error",
                    best["credax-"] / best["exponax"],
                    {},
                ),
            ]
        for index, error in enumerate(ERRORS):
            for measure, figures, bound in rows:
                targets.add(
                    f"{case.name}, {error:.0e}: {measure}", figures[index], **bound
                )


def cost(size):
    """Seconds for 100 steps, and the process's peak memory in GB."""
    case = Spectral("allen_cahn", size)
    solve = jax.jit(partial(mean_and_std, replace(case.problem, t1=10), dt=0.1))
    call = partial(solve, jax.device_put(case.u0))
    yield seconds(call, budget=0.5) if np.isfinite(call()).all() else np.nan
    unit = 1 if sys.platform == "darwin" else 1024
    yield resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def growth(targets):
    print(f"\n{'Points':>6} {'ms':>9} {'ns / (n log2 n)':>16} {'GB':>6}")
    scaled, peaks = [], []
    for size in GROWTH_SIZES:
        (time, peak), _ = apart(cost, size)
        scaled.append(time / (size**2 * np.log2(size**2)))
        peaks.append(peak)
        cells = f"{size:5}² {1e3 * time:9.4g} {1e9 * scaled[-1]:16.4g} {peak:6.2f}"
        print(cells, flush=True)
    targets.add("Growth in time over n log n", scaled[-1] / scaled[0], at_most=1.5)
    targets.add("Peak memory, GB", max(peaks), at_most=2)


PARTS = {
    "honesty": honest_share,
    "spectral": partial(
        speed, SPECTRAL, ("Diffrax", "Diffrax+", "probdiffeq", "py-pde"), 10
    ),
    "diffusion": partial(speed, DIFFUSION, ("Diffrax", "Diffrax+", "SciPy"), 2),
    "growth": growth,
}


def main():
    jax.config.update("jax_enable_x64", True)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="*", default=list(PARTS))
    names = parser.parse_args().part
    if unknown := set(names) - set(PARTS):
        parser.error(f"no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    targets = Targets()
    for name in names:
        PARTS[name](targets)
    targets.report()


if __name__ == "__main__":
    main()
