"""A model and its sensors, as functions of one flat vector of unknowns."""

import dataclasses
from typing import Any

import numpy as np
from jax import Array

from credax.gauss.checks import Numbers
from credax.gauss.spread import Spread
from credax.infer.discrete import Map
from credax.infer.doses import Doses
from credax.infer.linear import Linear
from credax.infer.staging import hoisted
from credax.infer.structure import Affine, Flat, is_affine
from credax.infer.times import Times
from credax.ode.inputs import as_times
from credax.ode.path import Path, solved
from credax.ode.problem import Problem
from credax.tracing.pytree import pytree, static

# Fewer adaptive steps than this could miss a pulse.
FEWEST_STEPS = 16


@pytree
class System:
    """dx = field(t, x) dt + process noise, from x ~ N(mean, start). None is no spread."""

    times: Times
    mean: Numbers
    start: Spread | None
    process: Spread | None
    observe: Flat
    affine: Affine | None
    problem: Problem | None  # None where no solver is needed
    doses: Doses | None  # if there is no `problem` to hold them
    map: Map | None
    state_size: int = static()  # the unknowns that follow are the inputs'
    # Whether the solver's error enters step by step, so that the data can correct it.
    data_adaptive: bool = static()
    has_tolerance: bool = static()  # or a step, from the user
    filter: Any = None  # a Filter, if the user has chosen one
    key: Array | None = None
    gate: Numbers | None = None
    periods: Numbers | None = None
    observed_periods: Numbers | None = None
    # More of the solver's error, for each unknown and per root of time, to temper a fit.
    looseness: Array | None = None

    @property
    def size(self) -> int:
        return len(self.mean)

    @property
    def knots(self) -> Numbers:
        return as_times(self.times.knots, self.mean.dtype)

    @property
    def start_spread(self) -> Spread:
        return self.start or Spread(np.zeros((), self.mean.dtype))

    def is_one_path(self) -> bool:
        """Whether the data cannot move the state."""
        is_corrected = self.data_adaptive and self.problem is not None
        given = self.start, self.process, self.looseness, self.gate, self.filter
        return not is_corrected and all(x is None for x in given)

    def is_linear(self) -> bool:
        """Whether the dynamics are proven to be affine in the state."""
        if self.affine is not None:
            return True
        if self.map is not None:
            return is_affine(self.map.step, self.mean)
        assert self.problem is not None
        agenda = self.problem.agenda
        resets = agenda is not None and agenda.resets_state
        return not resets and is_affine(self.problem.system.field, self.mean)

    def entry_by_entry(self) -> "System":
        """With no eigenbasis, whose rounding would swamp the state's small entries."""
        affine = self.affine and self.affine._replace(modes=None)
        return dataclasses.replace(self, affine=affine)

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
        if self.map is not None:
            return _mapped(self.map, self.mean)
        if self.problem is not None:
            return _solved(dataclasses.replace(self.problem, y0=self.mean), self.knots)
        linear = self._whole()
        mean = linear.path() if self.doses is None else linear.dosed_path(self.doses)
        exact: Numbers = np.zeros(mean.shape, mean.dtype)
        known: Numbers = np.ones(len(mean), bool)
        return Path(mean, exact, exact, known)

    def _whole(self) -> Linear:
        assert self.affine is not None
        process = self.process or Spread(np.zeros((), self.mean.dtype))
        return Linear(*self.affine, self.mean, self.start_spread, process, self.times)


@hoisted
def _solved(problem: Problem, knots: Numbers) -> Path:
    if problem.dtmax is None:
        longest = (knots[-1] - knots[0]) / FEWEST_STEPS
        problem = dataclasses.replace(problem, dtmax=longest)
    return solved(problem, knots)


_mapped = hoisted(Map.path)
