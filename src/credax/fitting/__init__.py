"""Point estimates of a model's parameters, with standard errors."""

from credax.fitting.search import fit
from credax.fitting.summary import Fit

__all__ = ["Fit", "fit"]
