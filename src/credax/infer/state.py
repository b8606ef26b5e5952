"""Between the user's state and the flat unknowns."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.gauss import Gaussian
from credax.gauss.checks import Numbers, as_real_tree, is_list_of_numbers, is_traced
from credax.gauss.spread import Spread
from credax.infer.inputs import Inputs
from credax.ode.forms import SecondOrder
from credax.ode.inputs import as_state
from credax.ode.layout import Layout
from credax.ode.model import Model
from credax.tracing.pytree import pytree


@pytree
class View:
    """The user's state and `args`, from the flat unknowns."""

    model: Model | None
    inputs: Inputs
    layout: Layout

    def __call__(self, t: Array, x: Array) -> tuple[PyTree, Any]:
        """The state, and the values of the inputs alone."""
        y, states = self._parts(x)
        whole = self._whole(t, y, self.inputs.filled(states))
        return whole, self.inputs.filled(states, keep_others=False)

    def observed(self, observe: Callable | None, t: Array, x: Array) -> PyTree:
        y, states = self._parts(x)
        args = self.inputs.filled(states) if states else self.inputs.args
        y = self._whole(t, y, args)
        try:
            return as_real_tree(
                y if observe is None else observe(t, y, args), "observe"
            )
        except TypeError as error:
            error.add_note("`observe` is called as observe(t, y, args).")
            raise

    def _parts(self, x: Array) -> tuple[PyTree, list[Array]]:
        unknowns = self.layout.unflatten(x)
        return unknowns if self.inputs.nodes else (unknowns, [])

    def _whole(self, t: Array, y: PyTree, args: Any) -> PyTree:
        return self.model.expand(t, y, args) if self.model else y


def start_of(f: Any, y0: Any) -> tuple[PyTree, Spread]:
    """The mean of the whole state, in the default precision, and its flat spread."""

    def is_whole(node: Any) -> bool:
        return isinstance(node, Gaussian) or is_list_of_numbers(node)

    def mean_of(node: Any) -> Any:
        return node.mean if isinstance(node, Gaussian) else node

    def typed(leaf: Numbers) -> Numbers:
        return leaf.astype(
            jnp.result_type(complex if leaf.dtype.kind == "c" else float)
        )

    y0 = f.start(y0) if isinstance(f, Model) else y0
    mean = jax.tree.map(mean_of, y0, is_leaf=is_whole)
    state = as_state(f.pair(mean) if isinstance(f, SecondOrder) else mean)[0]
    leaves = jax.tree.leaves(state)
    if not all(is_traced(leaf) or np.isfinite(leaf).all() for leaf in leaves):
        raise ValueError("`y0` holds NaN or infinity. Give finite numbers.")
    parts = [
        (Spread.of(node.std, node.cov, node.mean, ""), size_of(node.mean))
        if isinstance(node, Gaussian)
        else (Spread.of(None, None, None, ""), size_of(as_state(node)[0]))
        for node in jax.tree.leaves(y0, is_whole)
    ]
    return jax.tree.map(typed, state), Spread.joined(parts)


def size_of(tree: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
