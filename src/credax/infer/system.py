"""A model and its sensors, as functions of one flat vector of unknowns."""

import dataclasses

import numpy as np
from jax import Array

from credax.gauss.checks import Numbers
from credax.gauss.spread import Spread
from credax.infer.doses import Doses
from credax.infer.linear import Linear
from credax.infer.staging import hoisted
from credax.infer.structure import Affine, Flat
from credax.infer.times import Times
from credax.ode.inputs import as_times
from credax.ode.path import Path, solved
from credax.ode.problem import Problem
from credax.tracing.pytree import pytree, static

_solved = hoisted(solved)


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
    doses: Doses | None  # if there is no `problem` to hold them
    # Whether the solver's error enters step by step, so that the data can correct it.
    data_adaptive: bool = static()
    has_tolerance: bool = static()  # or a step, from the user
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

    def is_forced(self) -> bool:
        """Whether its path takes more than one matrix exponential for each step."""
        return self.problem is not None or self.doses is not None

    def linear(self) -> Linear:
        """The dynamics. If it is forced, those of the departure from its path."""
        if not self.is_forced():
            return self._whole()
        zero = np.zeros(self.size, self.mean.dtype)
        return self._whole()._replace(mean=zero, forcing=zero)

    def path(self) -> Path:
        """From the mean start, with no noise."""
        if self.problem is not None:
            return _solved(dataclasses.replace(self.problem, y0=self.mean), self.knots)
        linear = self._whole()
        mean = linear.path() if self.doses is None else linear.dosed_path(self.doses)
        exact: Numbers = np.zeros(mean.shape, mean.dtype)
        known: Numbers = np.ones(len(mean), bool)
        return Path(mean, exact, exact, known)

    def _whole(self) -> Linear:
        assert self.affine is not None
        none = Spread(np.zeros((), self.mean.dtype))
        spreads = self.start or none, self.process or none
        return Linear(*self.affine, self.mean, *spreads, self.times)
