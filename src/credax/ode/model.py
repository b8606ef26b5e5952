"""What may stand in place of a plain vector field."""

import abc
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, PyTree

from credax.ode.method import Formula
from credax.ode.stepper import Stepper
from credax.tracing.program import Program


class Model(eqx.Module):
    """A system whose unknowns differ from the state that the user sees, such as a PDE."""

    # Whether a solve's bars include the error of the model's discretisation.
    spatial_error: eqx.AbstractVar[bool]

    @abc.abstractmethod
    def __call__(self, t: ArrayLike, unknowns: PyTree, args: Any) -> PyTree:
        """The rate of change of the unknowns."""

    @abc.abstractmethod
    def start(self, y0: Any) -> PyTree:
        """The user's start, checked, as a state in which `Gaussian`s may stand."""

    @abc.abstractmethod
    def restrict(self, state: PyTree) -> PyTree:
        """The unknowns within a state. This only selects entries."""

    def usual_rtol(self) -> float:
        """The default, if that is to be looser than an ODE's."""
        return 0.0

    def places(self, state: PyTree) -> np.ndarray:
        """Where the flat unknowns lie in the flat state."""
        leaves, structure = jax.tree.flatten(state)
        sizes = [x.size * (1 + (x.dtype.kind == "c")) for x in leaves]
        blocks = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        # A complex leaf's real and imaginary parts lie along a new first axis.
        parts = [
            block.reshape(-1, *x.shape) for block, x in zip(blocks, leaves, strict=True)
        ]
        kept = self.restrict(jax.tree.unflatten(structure, parts))
        return np.concatenate([part.ravel() for part in jax.tree.leaves(kept)])

    @abc.abstractmethod
    def expand(self, t: ArrayLike, unknowns: PyTree, args: Any) -> PyTree:
        """The whole state: the unknowns, and the entries that follow from them."""

    @abc.abstractmethod
    def coordinates(self) -> Mapping[str, np.ndarray]:
        """A name and the node positions for each trailing axis of the state's arrays."""

    @abc.abstractmethod
    def programs(
        self, t: Array, state: PyTree, args: Any, y0: Any
    ) -> tuple[Program, Program]:
        """The field of the flat unknowns, and `expand`, for a solve from `state`.

        `y0` is the start as the user gave it, or None if no spatial error is wanted.
        """

    @abc.abstractmethod
    def stepper(
        self, field: Program, method: Formula | None, may_retry: bool
    ) -> Stepper:
        """Its own, which finds the spatial error too, by `method` if that is its own.

        If `may_retry`, a default may end as `Result.too_stiff`.
        """

    @abc.abstractmethod
    def stiff_method(self) -> Formula:
        """What to try after that."""
