"""Gaussian processes that know physics, beside their targets.

Name rows to run them alone, as in `python benchmarks/gp.py die heat`.
"""

import jax

from gp_data import mini_batches, optimisation, two_fidelities
from gp_die import LINE, PLANE, die
from gp_evolution import SNAPSHOTS, snapshots, stepping
from gp_heat import heat
from harness import run_rows

jax.config.update("jax_enable_x64", True)

# Each row is measured on each of its cases.
ROWS = {
    "die": (die, [LINE, PLANE]),
    "heat": (heat, [None]),
    "burgers": (stepping, [None]),
    "snapshots": (snapshots, SNAPSHOTS),
    "fidelities": (two_fidelities, [None]),
    "optimisation": (optimisation, [None]),
    "minibatch": (mini_batches, [None]),
}


if __name__ == "__main__":
    run_rows(ROWS, __doc__)
