"""Parameters that the solve must find."""

from typing import Any

import jax
from jaxtyping import PyTree

from credax.gauss import Gaussian
from credax.tracing.pytree import pytree


@pytree
class Unknown:
    """A number or array in `args` that `solve_bvp` finds, such as an eigenvalue.

    Each of its entries needs one more boundary condition.

    Attributes:
        guess: Where the search starts.
    """

    guess: Any


def filled(args: Any, values: list[PyTree]) -> Any:
    """`args`, with these values in place of the `Unknown`s, in order."""
    supply = iter(values)
    return jax.tree.map(
        lambda leaf: next(supply) if is_unknown(leaf) else leaf,
        args,
        is_leaf=is_unknown,
    )


def unknowns(args: Any) -> list[Unknown]:
    return list(filter(is_unknown, jax.tree.leaves(args, is_unknown)))


def is_special(leaf: Any) -> bool:
    return is_unknown(leaf) or isinstance(leaf, Gaussian)


def is_unknown(leaf: Any) -> bool:
    return type(leaf) is Unknown


def reported(args: Any, means: list[PyTree], stds: list[PyTree]) -> PyTree:
    """Like `args`, with a Gaussian in place of each `Unknown` and None elsewhere."""
    if not means:
        return None
    found = [Gaussian.unchecked(*pair) for pair in zip(means, stds, strict=True)]
    only = jax.tree.map(
        lambda x: x if is_unknown(x) else None, args, is_leaf=is_special
    )
    return filled(only, found)
