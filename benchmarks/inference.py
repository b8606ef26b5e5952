"""Parameter inference: posteriors, speed, coverage and fits, beside their targets.

Name rows to run them alone, as in `python benchmarks/inference.py coverage starts`.
"""

import argparse
import time

import jax

from harness import Targets
from inference_coverage import coverage
from inference_fields import brusselator, burgers, fields
from inference_gradients import gradients
from inference_problems import FITZHUGH_NAGUMO, LOTKA_VOLTERRA, MissingDataError
from inference_sampling import boarding_school, lynx_hare, posteriors, sampling
from inference_soil import SUMMER, soil
from inference_starts import BOUNDED, starts

jax.config.update("jax_enable_x64", True)

# Each row is measured on each of its cases.
ROWS = {
    "posteriors": (posteriors, [lynx_hare, boarding_school]),
    "sampling": (sampling, [lynx_hare, boarding_school]),
    "gradients": (gradients, [LOTKA_VOLTERRA, FITZHUGH_NAGUMO]),
    "coverage": (coverage, [LOTKA_VOLTERRA, FITZHUGH_NAGUMO]),
    "starts": (starts, BOUNDED),
    "soil": (soil, [SUMMER]),
    "fields": (fields, [burgers, brusselator]),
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
            try:
                measure(targets, case)
            except MissingDataError as error:
                print(f"  skipped: {error}")
        print(f"  took {time.perf_counter() - start:.0f} s", flush=True)
    if targets.rows:
        targets.report()


if __name__ == "__main__":
    main()
