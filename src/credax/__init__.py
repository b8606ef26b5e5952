"""ODE and PDE solvers in JAX, with error bars that can be believed."""

import importlib
from typing import TYPE_CHECKING, Any

from jax.core import eval_context

from credax.gauss import Gaussian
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

if TYPE_CHECKING:
    from credax import gp, neural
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
    from credax.ode.diffrax_solver import DiffraxSolver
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
    """All but `solve` waits until it is needed, since NumPyro and SciPy are slow to import."""
    if name not in __all__:
        raise AttributeError(f"module 'credax' has no attribute {name!r}")
    with eval_context():  # the first use may be under jit
        if name in ("gp", "neural"):
            return importlib.import_module(f"credax.{name}")
        homes = "pde", "bvp", "infer", "fitting", "assimilation", "ode.diffrax_solver"
        modules = (importlib.import_module(f"credax.{home}") for home in homes)
        globals()[name] = next(vars(x)[name] for x in modules if name in vars(x))
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
