"""Boundary value problems, and shortest paths."""

from credax.bvp.geodesic import Geodesic, geodesic
from credax.bvp.solve import solve_bvp
from credax.bvp.unknown import Unknown

__all__ = ["Geodesic", "Unknown", "geodesic", "solve_bvp"]
