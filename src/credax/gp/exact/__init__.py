"""Ehrenpreis-Palamodov priors, whose every sample solves a linear system of PDEs.

After Härkönen, Lange-Hegermann and Raiţă (arXiv 2212.14319). It imports SymPy, so
`credax.gp` loads it only on first use.
"""

from credax.gp.exact.fixed import exact_prior
from credax.gp.exact.general import GeneralSolution, general_solution
from credax.gp.exact.solve import ExactGP, solve_exact

__all__ = [
    "ExactGP",
    "GeneralSolution",
    "exact_prior",
    "general_solution",
    "solve_exact",
]
