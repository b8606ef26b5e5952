"""Unknown numbers and functions of time in `args`, carried as more of the state."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array
from jax.tree_util import Partial
from jaxtyping import ArrayLike, PyTree

from credax.gauss import Gaussian
from credax.gauss.checks import Numbers, as_real, checked_std, is_traced
from credax.gauss.spread import Spread
from credax.ode.events import Dose, Event, Jump, listed
from credax.ode.inputs import like
from credax.ode.layout import Layout


class GaussMarkov(eqx.Module):
    """An unknown function of time, with a Matérn prior. It stands anywhere in `args`.

    `f` and `observe` get its value at the time `t` in its place.

    Args:
        mean: The level to which it returns. An array is that many independent functions.
        std: How far it strays from that: one number, or one for each function.
        length_scale: The time over which it changes.
        smoothness: 0.5 is as rough as a random walk, 1.5 has a slope, and 2.5 a curvature.
    """

    mean: Numbers
    std: Numbers
    length_scale: Numbers
    smoothness: float = eqx.field(static=True)

    def __init__(
        self,
        mean: ArrayLike,
        std: ArrayLike,
        length_scale: ArrayLike,
        smoothness: float = 1.5,
    ) -> None:
        if smoothness not in (0.5, 1.5, 2.5):
            raise ValueError(
                f"`smoothness` must be 0.5, 1.5 or 2.5, not {smoothness!r}."
            )
        self.mean = Gaussian(as_real(mean, "mean"), 0.0).mean
        self.std = checked_std(std, self.mean, "std")
        self.length_scale = scale = as_real(length_scale, "length_scale")
        if scale.ndim or not (is_traced(scale) or 0 < scale < np.inf):
            raise ValueError("`length_scale` must be one positive, finite number.")
        self.smoothness = smoothness


@functools.cache
def _matern(smoothness: float) -> tuple[np.ndarray, np.ndarray]:
    """The drift and the noise at unit length scale, for a state that stays N(0, I)."""
    rows, decay = int(smoothness) + 1, (2 * smoothness) ** 0.5
    drift, last = np.eye(rows, k=1), np.eye(rows)[-1]
    drift[-1] = [-math.comb(rows, k) * decay ** (rows - k) for k in range(rows)]
    steady = scipy.linalg.solve_continuous_lyapunov(drift, -np.outer(last, last))
    root = np.linalg.cholesky(steady)
    return np.linalg.solve(root, drift @ root), last / root[-1, -1]


def _is_input(node: Any) -> bool:
    return isinstance(node, Gaussian | GaussMarkov)


class Inputs(NamedTuple):
    """Each input's state is a matrix that starts as standard normal numbers."""

    args: Any

    @property
    def nodes(self) -> list[Gaussian | GaussMarkov]:
        return list(filter(_is_input, jax.tree.leaves(self.args, _is_input)))

    def zeros(self) -> list[np.ndarray]:
        def shape(node: Gaussian | GaussMarkov) -> tuple[int, int]:
            rows = int(node.smoothness) + 1 if isinstance(node, GaussMarkov) else 1
            return rows, sum(leaf.size for leaf in jax.tree.leaves(node.mean))

        return [np.zeros(shape(node), jnp.result_type(float)) for node in self.nodes]

    def process_spreads(self) -> list[Spread]:
        return [
            Spread(
                np.repeat(_matern(x.smoothness)[1], zero.shape[1]) / x.length_scale**0.5
            )
            if isinstance(x, GaussMarkov)
            else Spread(np.zeros(()))
            for x, zero in zip(self.nodes, self.zeros(), strict=True)
        ]

    def rates(self, states: list[Array]) -> list[Array]:
        return [
            _matern(node.smoothness)[0] @ state / node.length_scale
            if isinstance(node, GaussMarkov)
            else jnp.zeros_like(state)
            for node, state in zip(self.nodes, states, strict=True)
        ]

    def stepped(self, states: list[Array], dt: Numbers) -> list[Array]:
        """Their means after a step."""
        return [x @ state for x, state in zip(self._flows(dt), states, strict=True)]

    def step_spreads(self, dt: Numbers) -> list[Spread]:
        """The noise that keeps them standard normal over such steps, per unit of time."""
        return [
            Spread(
                np.zeros(()),
                jnp.kron(jnp.eye(len(x)) - x @ x.T, jnp.eye(z.shape[1])) / dt,
            )
            if isinstance(node, GaussMarkov)
            else Spread(np.zeros(()))
            for node, x, z in zip(
                self.nodes, self._flows(dt), self.zeros(), strict=True
            )
        ]

    def _flows(self, dt: Numbers) -> list[Array]:
        return [
            jax.scipy.linalg.expm(
                _matern(node.smoothness)[0] * (dt / node.length_scale)
            )
            if isinstance(node, GaussMarkov)
            else jnp.eye(1)
            for node in self.nodes
        ]

    def filled(self, states: list[Array], keep_others: bool = True) -> Any:
        """`args`, with each input's value in its place."""
        supply = iter(states)

        def value(node: Any) -> Any:
            if not _is_input(node):
                return node if keep_others else None
            white = next(supply)[0]
            if isinstance(node, GaussMarkov):
                return node.mean + node.std * white.reshape(node.mean.shape)
            change = Layout.of(node.mean).unflatten(node.flat_root() @ white)
            return jax.tree.map(jnp.add, node.mean, change)

        return jax.tree.map(value, self.args, is_leaf=_is_input)

    def events(self, events: Any) -> list[Any]:
        """The same events, for the pair of the state and the inputs' states."""

        def paired(event: Any) -> Any:
            if isinstance(event, Dose):
                return Dose(event.times, (event.amount, self.zeros()))
            if not isinstance(event, Jump | Event):
                return event
            reset = event.reset and Partial(_reset, event.reset)
            if isinstance(event, Jump):
                return Jump(event.times, reset)
            return Event(Partial(_given, event.condition), reset, event.direction)

        return list(map(paired, listed(events)))


def driven(f: Callable, t: Array, pair: PyTree, inputs: Inputs) -> PyTree:
    """The field of the pair of the state and the inputs' states."""
    return like(pair[0], _given(f, t, pair, inputs), "f"), inputs.rates(pair[1])


def stepped(
    step: Callable, dt: Numbers, t: Array, pair: PyTree, inputs: Inputs
) -> PyTree:
    """The same for a map."""
    return like(pair[0], _given(step, t, pair, inputs), "step"), inputs.stepped(
        pair[1], dt
    )


def _given(function: Callable, t: Array, pair: PyTree, inputs: Inputs) -> Any:
    return function(t, pair[0], inputs.filled(pair[1]))


def _reset(reset: Callable, t: Array, pair: PyTree, inputs: Inputs) -> PyTree:
    return like(pair[0], _given(reset, t, pair, inputs), "reset"), pair[1]
