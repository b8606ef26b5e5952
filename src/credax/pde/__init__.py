"""Partial differential equations, by the method of lines."""

from credax.pde.boundary import Curvature, Dirichlet, Flux, Free, Neumann, Robin
from credax.pde.equation import PDE
from credax.pde.grid import Grid
from credax.pde.methods import Exponential, Implicit

__all__ = [
    "PDE",
    "Curvature",
    "Dirichlet",
    "Exponential",
    "Flux",
    "Free",
    "Grid",
    "Implicit",
    "Neumann",
    "Robin",
]
