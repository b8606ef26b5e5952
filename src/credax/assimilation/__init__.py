"""States and unknown inputs, estimated from data."""

from credax.assimilation.estimate import Estimate, Marginals
from credax.assimilation.smoothing import assimilate

__all__ = ["Estimate", "Marginals", "assimilate"]
