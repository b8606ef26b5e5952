"""Data, their likelihood under a differential equation, and its NumPyro form."""

from credax.infer.discrete import Discrete
from credax.infer.extended import EKF
from credax.infer.inputs import GaussMarkov
from credax.infer.likelihood import log_likelihood
from credax.infer.observations import Observations
from credax.infer.trajectory import Trajectory, latent_trajectory
from credax.infer.unscented import UKF

__all__ = [
    "EKF",
    "UKF",
    "Discrete",
    "GaussMarkov",
    "Observations",
    "Trajectory",
    "latent_trajectory",
    "log_likelihood",
]
