"""A solution's pytrees as named NumPy arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, PyTree

from .times import Times

Coordinates = Mapping[str, ArrayLike]


class Points(NamedTuple):
    """The data of one sensor."""

    values: np.ndarray
    rejected: np.ndarray


class Variable(NamedTuple):
    """A named part of the state, with axes (time, *shape, *grid)."""

    name: str
    mean: np.ndarray
    std: np.ndarray
    shape: tuple[int, ...]
    points: Points | None = None


def variables(
    ts: Times, mean: PyTree, std: PyTree, coordinates: Coordinates, root: str = ""
) -> list[Variable]:
    """One variable for each leaf, named after its path. A bare array is `root`."""
    grid = tuple(np.size(nodes) for nodes in coordinates.values())
    paths = jax.tree.leaves_with_path(mean)
    root = root or ("u" if coordinates else "y")
    names = distinct([_name(path, root) for path, _ in paths])
    found = []
    for name, (_, leaf), spread in zip(names, paths, jax.tree.leaves(std), strict=True):
        shape = np.shape(leaf)
        grid_start = len(shape) - len(grid)
        if np.shape(ts) != shape[:1] or shape[grid_start:] != grid:
            raise ValueError(
                f"Cannot export {name!r}, of shape {shape}, at times of shape "
                f"{np.shape(ts)}. If this is a batch of solutions from vmap, pick "
                "one first: jax.tree.map(lambda batch: batch[0], sol)."
            )
        # Copies, since NumPy's views of JAX arrays cannot be written to.
        found.append(
            Variable(name, np.array(leaf), np.array(spread), shape[1:grid_start])
        )
    return found


def components(leaves: Sequence[Variable]) -> list[Variable]:
    """Split vectors and matrices into their entries, named as in `y[0, 1]`."""
    entries = [(leaf, index) for leaf in leaves for index in np.ndindex(leaf.shape)]
    names = [entry_name(leaf.name, index) for leaf, index in entries]
    return [
        Variable(name, leaf.mean[:, *index], leaf.std[:, *index], (), leaf.points)
        for name, (leaf, index) in zip(distinct(names), entries, strict=True)
    ]


def entry_name(name: str, index: tuple[int, ...]) -> str:
    return name + (str(list(index)) if index else "")


def distinct(names: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """Append underscores to each name that is taken or repeats an earlier one."""
    used, wanted, result = set(taken), set(names), []
    for name in names:
        if name in used:
            while name in used or name in wanted:
                name += "_"
        used.add(name)
        result.append(name)
    return result


def _name(path: tuple[Any, ...], root: str) -> str:
    name = ""
    for key in path:
        text = jax.tree_util.keystr((key,), simple=True)
        if isinstance(key, jax.tree_util.DictKey | jax.tree_util.GetAttrKey):
            name = f"{name}.{text}" if name else text
        else:
            name = f"{name or root}[{text}]"
    return name or root
