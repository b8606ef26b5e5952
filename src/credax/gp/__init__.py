"""Gaussian processes, conditioned on equations, boundary conditions and measurements."""

import importlib
from typing import TYPE_CHECKING, Any

from credax.gp.bases import Hats, Legendre, Sines, Span
from credax.gp.batched import minibatch
from credax.gp.domains import Box, Polygon
from credax.gp.functionals import Functional, grid
from credax.gp.information import Data, Equation
from credax.gp.integrals import integral
from credax.gp.kernels import Arcsine, Custom, Kernel, Matern, SquaredExponential
from credax.gp.multifidelity import fidelities
from credax.gp.operators import Expression, apply, coordinates, laplace, unknowns
from credax.gp.optimisation import Optimum, maximise, minimise
from credax.gp.parameters import Parameter
from credax.gp.priors import Prior
from credax.gp.process import GP
from credax.gp.sides import boundary
from credax.gp.snapshots import identify
from credax.gp.stepping import evolve

if TYPE_CHECKING:
    from credax.gp.exact import (
        ExactGP,
        GeneralSolution,
        exact_prior,
        general_solution,
        solve_exact,
    )

__all__ = [
    "GP",
    "Arcsine",
    "Box",
    "Custom",
    "Data",
    "Equation",
    "ExactGP",
    "Expression",
    "Functional",
    "GeneralSolution",
    "Hats",
    "Kernel",
    "Legendre",
    "Matern",
    "Optimum",
    "Parameter",
    "Polygon",
    "Prior",
    "Sines",
    "Span",
    "SquaredExponential",
    "apply",
    "boundary",
    "coordinates",
    "evolve",
    "exact_prior",
    "fidelities",
    "general_solution",
    "grid",
    "identify",
    "integral",
    "laplace",
    "maximise",
    "minibatch",
    "minimise",
    "solve_exact",
    "unknowns",
]


def __getattr__(name: str) -> Any:
    """SymPy is slow to import, so the exact priors wait until they are needed."""
    if name not in __all__:
        raise AttributeError(f"module 'credax.gp' has no attribute {name!r}")
    return getattr(importlib.import_module("credax.gp.exact"), name)
