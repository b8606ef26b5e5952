"""Gaussian processes, conditioned on equations, boundary conditions and measurements."""

from credax.gp.operators import Expression, apply, coordinates, laplace, unknowns

__all__ = ["Expression", "apply", "coordinates", "laplace", "unknowns"]
