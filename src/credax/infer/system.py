"""A model and its sensors, as functions of one flat vector of unknowns."""

import dataclasses

import numpy as np
from jax import Array

from credax.gauss.checks import Numbers
from credax.gauss.spread import Spread
from credax.infer.linear import Linear
from credax.infer.structure import Affine, Flat
from credax.infer.times import Times
from credax.ode.inputs import as_times
from credax.ode.path import Path, solved
from credax.ode.problem import Problem
from credax.tracing.pytree import pytree, static


@pytree
class System:
    """dx = field(t, x) dt + process noise, from x ~ N(mean, start). None is no spread."""

    times: Times
    mean: Numbers
    start: Spread | None
    process: Spread | None
    observe: Flat
    affine: Affine | None
    problem: Problem | None  # None where matrix exponentials need no solver
    # Whether the solver's error enters step by step, so that the data can correct it.
    data_adaptive: bool = static()
    # More of that error, for each unknown and per square root of time, to temper a fit.
    looseness: Array | None = None

    @property
    def size(self) -> int:
        return len(self.mean)

    @property
    def knots(self) -> Numbers:
        return as_times(self.times.knots, self.mean.dtype)

    def is_one_path(self) -> bool:
        """Whether the data cannot move the state."""
        is_corrected = self.data_adaptive and self.problem is not None
        spreads = self.start, self.process, self.looseness
        return not is_corrected and all(spread is None for spread in spreads)

    def linear(self) -> Linear:
        """The dynamics. If a solver is needed, those of the departure from its path."""
        assert self.affine is not None
        drift, modes, forcing = self.affine
        mean, none = self.mean, Spread(np.zeros((), self.mean.dtype))
        if forcing is None:
            mean = forcing = np.zeros(self.size, self.mean.dtype)
        spreads = self.start or none, self.process or none
        return Linear(drift, modes, forcing, mean, *spreads, self.times)

    def path(self) -> Path:
        """From the mean start, with no noise."""
        if self.problem is not None:
            return solved(dataclasses.replace(self.problem, y0=self.mean), self.knots)
        mean = self.linear().path()
        return Path(mean, 0 * mean, 0 * mean, np.ones(len(mean), bool))
