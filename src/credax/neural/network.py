"""A small dense network that knows the units of its inputs and outputs."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.checks import Numbers, as_key

Activation = Callable[[Array], Array]


class Units(NamedTuple):
    """Layers get (input - centre) / spread, and their result is level + size * output."""

    centre: Numbers
    spread: Numbers
    level: Numbers
    size: Numbers


class Network(eqx.Module):
    """A function of a few numbers, to be learned. It is a pytree, so it can be in `args`.

    Call it with one argument for each input, as in `net(u, grid.dx(u))`, or with one array
    that has the inputs along its first axis, as in `net(y)`. Other axes broadcast. Several
    outputs lie along a new first axis.

    Args:
        inputs: How many numbers it takes.
        outputs: How many it gives.
        width: The size of each hidden layer.
        depth: The number of hidden layers.
        activation: A smooth function that acts entry by entry, or a list of one for each
            hidden layer.
        key: For the first weights. The default is a fixed one.
    """

    layers: tuple[eqx.nn.Linear, ...]
    units: Units
    activations: tuple[Activation, ...] = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        outputs: int = 1,
        *,
        width: int = 16,
        depth: int = 2,
        activation: Activation | Sequence[Activation] = jnp.tanh,
        key: Array | None = None,
    ) -> None:
        require_counts(inputs=inputs, outputs=outputs, width=width, depth=depth)
        is_many = isinstance(activation, list | tuple)
        self.activations = tuple(activation if is_many else [activation] * depth)  # pyright: ignore[reportAttributeAccessIssue]
        if len(self.activations) != depth or not all(map(callable, self.activations)):
            raise TypeError(
                f"`activation` must be such as jnp.tanh, or a list of {depth} of them, not "
                f"{activation!r}."
            )
        sizes = itertools.pairwise([inputs, *[width] * depth, outputs])
        keys = jax.random.split(key_or_default(key), depth + 1)
        self.layers = tuple(map(_layer, sizes, keys))
        self.units = Units(
            *(jnp.full(n, x) for n in (inputs, outputs) for x in (0.0, 1.0))
        )

    def __call__(self, *inputs: Any) -> Array:
        stacked = self.stacked(*inputs)
        centre, spread, level, size = jax.lax.stop_gradient(self.units)
        x = (stacked.reshape(len(stacked), -1) - centre[:, None]) / spread[:, None]
        for layer, activation in zip(self.layers, self.activations, strict=False):
            x = activation(_affine(layer, x))
        x = level[:, None] + size[:, None] * _affine(self.layers[-1], x)
        x = x.reshape(len(x), *stacked.shape[1:])
        return x[0] if len(x) == 1 else x

    def stacked(self, *inputs: Any) -> Array:
        """The arguments of a call, along a first axis."""
        count = len(self.units.centre)
        arrays = [jnp.asarray(x) for x in inputs]
        if len(arrays) == count:
            return jnp.stack(jnp.broadcast_arrays(*arrays))
        if len(arrays) == 1 and arrays[0].shape[:1] == (count,):
            return arrays[0]
        raise ValueError(
            f"The Network takes {count} inputs, as arguments or along a first axis, but got "
            f"shapes {', '.join(str(x.shape) for x in arrays)}."
        )

    @property
    def is_new(self) -> bool:
        """Whether it has no units of its own yet."""
        centre, spread, level, size = map(np.asarray, self.units)
        return not np.concatenate([centre, spread - 1, level, size - 1]).any()

    def in_units(self, units: Units) -> "Network":
        """The same weights, for inputs and outputs of other sizes."""
        arrays = Units(*(jnp.asarray(x, float) for x in units))
        return eqx.tree_at(lambda net: net.units, self, arrays)


def is_network(node: Any) -> bool:
    return isinstance(node, Network)


def to_first_order(node: Any) -> Any:
    """A network becomes linear in its weights about the present ones, and keeps its leaves.

    Laplace's approximation holds only for that: a real network is ruined by the large changes
    of weights that leave its first order alone.
    """
    if not is_network(node):
        return node
    return jax.tree_util.Partial(functools.partial(_first_order, node), node)


def _first_order(about: Network, net: Network, *inputs: Any) -> Array:
    change = jax.tree.map(jnp.subtract, net, about)
    return jnp.add(*jax.jvp(lambda x: x(*inputs), (about,), (change,)))


def key_or_default(key: Any) -> Array:
    return jax.random.key(0) if key is None else as_key(key)


def require_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(
                f"`{name}` must be a positive whole number, not {count!r}."
            )


def _layer(sizes: tuple[int, int], key: Array) -> eqx.nn.Linear:
    """With weights of variance 1 / inputs, so that a signal keeps its size."""
    layer = eqx.nn.Linear(*sizes, key=key)
    return eqx.tree_at(lambda x: x.weight, layer, 3**0.5 * layer.weight)


def _affine(layer: eqx.nn.Linear, columns: Array) -> Array:
    assert layer.bias is not None
    return layer.weight @ columns + layer.bias[:, None]
