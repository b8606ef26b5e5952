"""Where the unknowns lie in space."""

import math
from typing import NamedTuple

import jax
import numpy as np

from credax.ode.layout import Layout
from credax.ode.model import Model
from credax.pde import PDE


class Places(NamedTuple):
    points: np.ndarray  # a row for each unknown, from the box's corner; NaN for nowhere
    extent: np.ndarray
    periodic: np.ndarray

    @staticmethod
    def of(model: Model | None, state: Layout, size: int) -> "Places":
        """Of a PDE's nodes, or else the entries of the largest arrays of the state."""
        if isinstance(model, PDE):
            axes = model.grid.axes
            nodes = [axis.nodes - axis.low for axis in axes]
            extent = np.array([axis.high - axis.low for axis in axes], float)
            periodic = np.array([axis.periodic for axis in axes])
        else:
            lengths = max(state.shapes, key=math.prod) or (1,)
            nodes = [np.arange(length, dtype=float) for length in lengths]
            extent, periodic = np.array(lengths, float), np.ones(len(lengths), bool)

        def along(mesh: np.ndarray) -> np.ndarray:
            leaves = [
                np.broadcast_to(mesh if x[-mesh.ndim :] == mesh.shape else np.nan, x)
                for x in state.shapes
            ]
            whole = jax.tree.unflatten(state.structure, leaves)
            kept = jax.tree.leaves(model.restrict(whole) if model else whole)
            flat = np.concatenate([np.ravel(leaf) for leaf in kept])
            return np.pad(flat, (0, size - len(flat)), constant_values=np.nan)

        meshes = np.meshgrid(*nodes, indexing="ij")
        return Places(np.stack(list(map(along, meshes)), axis=1), extent, periodic)
