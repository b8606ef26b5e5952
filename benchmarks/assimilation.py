"""Assimilation: accuracy, speed and growth with size, beside their targets.

Name rows to run them alone, as in `python benchmarks/assimilation.py scores sizes`.
To keep the run short, Kuramoto-Sivashinsky has 1,501 of the published 20,001 analyses,
and DAPPER, statsmodels and cuthbert are timed on a stretch and scaled up.
"""

import argparse
import time

import jax

from assimilation_accuracy import default_inflation, scores
from assimilation_linear import agreement, long_series, mauna_loa, nile
from assimilation_problems import KS, LORENZ96, TWINS
from assimilation_sizes import SIZES, sizes
from assimilation_speed import continuous, speed
from harness import Targets

jax.config.update("jax_enable_x64", True)

# Each row is measured on each of its cases.
ROWS = {
    "agreement": (agreement, [nile, mauna_loa]),
    "scores": (scores, TWINS),
    "inflation": (default_inflation, [LORENZ96]),
    "speed": (speed, TWINS),
    "continuous": (continuous, [LORENZ96, KS]),
    "linear": (long_series, [0, 0.025]),  # the share of rows that are missing
    "sizes": (sizes, [SIZES]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"no row {unknown[0]!r}; choose from {', '.join(ROWS)}")

    targets = Targets()
    for name in names:
        print(name, flush=True)
        (measure, cases), start = ROWS[name], time.perf_counter()
        for case in cases:
            measure(targets, case)
        print(f"  took {time.perf_counter() - start:.0f} s", flush=True)
    if targets.rows:
        targets.report()


if __name__ == "__main__":
    main()
