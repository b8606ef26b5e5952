"""States and unknown inputs, estimated from time series."""

from credax.assimilation.assimilate import assimilate
from credax.assimilation.diagnostics import Status
from credax.assimilation.ensemble import EnKF
from credax.assimilation.estimate import Estimate
from credax.assimilation.exact import Kalman
from credax.assimilation.iterated import IEKS
from credax.assimilation.local import LocalEnKF
from credax.assimilation.low_rank import LowRank

__all__ = [
    "IEKS",
    "EnKF",
    "Estimate",
    "Kalman",
    "LocalEnKF",
    "LowRank",
    "Status",
    "assimilate",
]
