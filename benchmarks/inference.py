"""Parameter inference: posteriors, speed, coverage and fits, beside their targets.

Name rows to run them alone, as in `python benchmarks/inference.py coverage starts`.
"""

import jax

from harness import run_rows
from inference_coverage import coverage
from inference_fields import brusselator, burgers, fields
from inference_gradients import gradients
from inference_problems import FITZHUGH_NAGUMO, LOTKA_VOLTERRA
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


if __name__ == "__main__":
    run_rows(ROWS, __doc__)
