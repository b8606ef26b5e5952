"""Gaussian processes, conditioned on equations, boundary conditions and measurements."""

from credax.gp.bases import Hats, Legendre, Sines, Span
from credax.gp.domains import Box, Polygon
from credax.gp.functionals import Functional, grid
from credax.gp.information import Data, Equation
from credax.gp.integrals import integral
from credax.gp.kernels import Arcsine, Custom, Kernel, Matern, SquaredExponential
from credax.gp.operators import Expression, apply, coordinates, laplace, unknowns
from credax.gp.parameters import Parameter
from credax.gp.priors import Prior
from credax.gp.process import GP
from credax.gp.sides import boundary

__all__ = [
    "GP",
    "Arcsine",
    "Box",
    "Custom",
    "Data",
    "Equation",
    "Expression",
    "Functional",
    "Hats",
    "Kernel",
    "Legendre",
    "Matern",
    "Parameter",
    "Polygon",
    "Prior",
    "Sines",
    "Span",
    "SquaredExponential",
    "apply",
    "boundary",
    "coordinates",
    "grid",
    "integral",
    "laplace",
    "unknowns",
]
