"""ODE and PDE solvers in JAX, with error bars that can be believed."""

import importlib
from typing import TYPE_CHECKING, Any

from credax.assimilation import (
    IEKS,
    EnKF,
    Estimate,
    Kalman,
    LocalEnKF,
    LowRank,
    Status,
    assimilate,
)
from credax.bvp import Geodesic, Unknown, geodesic, solve_bvp
from credax.fitting import Fit, fit
from credax.gauss import Gaussian
from credax.infer import (
    EKF,
    UKF,
    Discrete,
    GaussMarkov,
    Observations,
    Trajectory,
    latent_trajectory,
    log_likelihood,
)
from credax.ode.auto import Auto
from credax.ode.calibration import Global, PerStep, TwinGrid
from credax.ode.drift import IntegratedOU, Matern
from credax.ode.events import Dose, Event, Jump
from credax.ode.forms import SecondOrder
from credax.ode.kalman import EK0, EK1
from credax.ode.propagation import Linearised, Quadrature, Samples, SigmaPoints
from credax.ode.result import Result, SolveError
from credax.ode.runge_kutta import RungeKutta
from credax.ode.solution import Solution
from credax.ode.solve import solve
from credax.pde import (
    PDE,
    Curvature,
    Dirichlet,
    Exponential,
    Flux,
    Free,
    Grid,
    Implicit,
    Neumann,
    Robin,
)

if TYPE_CHECKING:
    from credax import gp, neural
    from credax.ode.diffrax_solver import DiffraxSolver

__all__ = [
    "EK0",
    "EK1",
    "EKF",
    "IEKS",
    "PDE",
    "UKF",
    "Auto",
    "Curvature",
    "DiffraxSolver",
    "Dirichlet",
    "Discrete",
    "Dose",
    "EnKF",
    "Estimate",
    "Event",
    "Exponential",
    "Fit",
    "Flux",
    "Free",
    "GaussMarkov",
    "Gaussian",
    "Geodesic",
    "Global",
    "Grid",
    "Implicit",
    "IntegratedOU",
    "Jump",
    "Kalman",
    "Linearised",
    "LocalEnKF",
    "LowRank",
    "Matern",
    "Neumann",
    "Observations",
    "PerStep",
    "Quadrature",
    "Result",
    "Robin",
    "RungeKutta",
    "Samples",
    "SecondOrder",
    "SigmaPoints",
    "Solution",
    "SolveError",
    "Status",
    "Trajectory",
    "TwinGrid",
    "Unknown",
    "assimilate",
    "fit",
    "geodesic",
    "gp",
    "latent_trajectory",
    "log_likelihood",
    "neural",
    "solve",
    "solve_bvp",
]


def __getattr__(name: str) -> Any:
    """What is slow to import waits until it is needed."""
    if name in ("gp", "neural"):
        return importlib.import_module(f"credax.{name}")
    if name != "DiffraxSolver":
        raise AttributeError(f"module 'credax' has no attribute {name!r}")
    from credax.ode.diffrax_solver import DiffraxSolver

    return DiffraxSolver
