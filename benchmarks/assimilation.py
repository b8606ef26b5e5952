"""Assimilation: accuracy, speed and growth with size, beside their targets.

Name rows to run them alone, as in `python benchmarks/assimilation.py scores sizes`.
To keep the run short, Kuramoto-Sivashinsky has 1,501 of the published 20,001 analyses,
and DAPPER, statsmodels and cuthbert are timed on a stretch and scaled up.
"""

import jax

from assimilation_accuracy import default_inflation, scores
from assimilation_linear import agreement, long_series, mauna_loa, nile
from assimilation_problems import KS, LORENZ96, TWINS
from assimilation_sizes import SIZES, sizes
from assimilation_speed import continuous, speed
from harness import run_rows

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


if __name__ == "__main__":
    run_rows(ROWS, __doc__)
