"""Equations other than y' = f: second order, mass matrices and invariants."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import PyTree

from credax.gauss.checks import as_real, as_real_tree, is_traced
from credax.ode.auto import LARGEST_DENSE
from credax.ode.inputs import OfState, like
from credax.ode.layout import Layout
from credax.tracing.program import Program, trace


class SecondOrder(eqx.Module):
    """The equation y'' = f(t, y, v, args), where v is y'. It stands wherever `f` does.

    The state is the pair `(y, v)`, in `y0` and in the solution.
    """

    f: Callable[[Any, Any, Any, Any], PyTree]

    def __call__(self, t: Array, state: tuple[PyTree, PyTree], args: Any) -> PyTree:
        y, v = state
        acceleration = OfState(self.f, args, Layout.of(y), "f").called(t, y=y, v=v)
        return v, like(y, acceleration, "f")

    @staticmethod
    def pair(y0: Any, name: str = "y0") -> tuple[PyTree, PyTree]:
        if not isinstance(y0, tuple | list) or len(y0) != 2:
            raise ValueError(
                f"For a second-order equation, `{name}` must be the pair (y, v)."
            )
        return tuple(y0)

    @staticmethod
    def check(state: tuple[PyTree, PyTree], name: str = "y0") -> None:
        if Layout.of(state[0]) != Layout.of(state[1]):
            raise ValueError(
                f"`{name}` is the pair (y, v), whose parts must be alike, and both real or both "
                f"complex, but their shapes are {jax.tree.map(np.shape, state)}."
            )


def mass_matrix(mass: PyTree, layout: Layout, size: int, dtype: np.dtype) -> Any:
    """From a matrix over the flattened state, or its diagonal in the form of the state."""
    if any(layout.is_complex) or size > LARGEST_DENSE:
        raise ValueError(
            f"`mass` needs a real state of at most {LARGEST_DENSE} numbers. Otherwise, "
            "solve with it inside `f`."
        )
    tree = as_real_tree(mass, "mass")
    xp = jnp if is_traced(tree) else np
    if Layout.of(tree) == layout:
        matrix = xp.diag(layout.flatten(tree))
    elif not isinstance(mass, dict) and np.shape(mass) == (size, size):
        matrix = as_real(mass, "mass")
    else:
        raise ValueError(
            f"`mass` must be a matrix of shape {(size, size)}, or its diagonal in the form of "
            f"`y0`, but has shape {jax.tree.map(np.shape, tree)}."
        )
    if xp is np and not np.isfinite(matrix).all():
        raise ValueError("`mass` holds NaN or infinity. Give finite numbers.")
    return matrix.astype(dtype)


def invariant(function: Any, args: Any, layout: Layout, t0: Any, y0: Any) -> Program:
    """How far `function(t, y, args)` is from its value at the start."""
    conserved = OfState(function, args, layout, "invariants")
    return trace(Partial(_change, conserved, t0, y0), t0, y0)


def _change(conserved: OfState, t0: Array, y0: Array, t: Array, y: Array) -> Array:
    def values(t: Array, y: Array) -> Array:
        flat = ravel_pytree(conserved.called(t, y=conserved.layout.unflatten(y)))[0]
        if not 0 < len(flat) < len(y) or jnp.iscomplexobj(flat):
            raise ValueError(
                f"`invariants` must return real numbers, fewer than the state's {len(y)}, "
                f"but returned {len(flat)} of type {flat.dtype}."
            )
        return flat.astype(y.dtype)

    return values(t, y) - values(t0, y0)
