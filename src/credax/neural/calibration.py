"""Units for the networks in `args`, from what they are given and what they must supply."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.neural.multistep import usual_rates, usual_sizes
from credax.neural.network import Network, Units, is_network
from credax.neural.series import Flat

MOST_STATES = 200
# A new network starts this small, so that the physics that is known leads.
FIRST_SIZE = 0.1
DEAD = 1e-2


def calibrated(flat: Flat, args: Any, path: np.ndarray) -> Any:
    """A network that has units of its own has been trained, and is left as it is."""
    nodes, structure = jax.tree.flatten(args, is_network)
    some = np.linspace(0, len(path) - 1, min(len(path), MOST_STATES)).astype(int)
    seen = np.ma.masked_invalid(flat.series.values)
    spreads = usual_sizes(seen.filled(seen.mean(axis=0)))
    wanted = np.append(usual_rates(flat.series, path), spreads)
    silent = functools.partial(flat.seen, hushed(args, 0.0))
    expected = jax.jit(jax.vmap(silent))(flat.series.ts[some], path[some])
    misfits = (flat.series.values[some] - np.asarray(expected)) / spreads

    def results(i: int, note: Callable, push: Array, t: Array, x: Array) -> tuple:
        heard = functools.partial(_overheard, nodes[i], note, push)
        args = jax.tree.unflatten(structure, [*nodes[:i], heard, *nodes[i + 1 :]])
        return 2 * (jnp.append(flat.rate(args, t, x), flat.seen(args, t, x)),)

    for i in [i for i, net in enumerate(nodes) if _is_new(net)]:
        given: list[np.ndarray] = []
        slope = jax.jacfwd(functools.partial(results, i, given.append), has_aux=True)
        # The values are asked for only so that the network is called.
        slopes, _ = jax.jit(jax.vmap(slope, (None, 0, 0)))(
            nodes[i].units.level, flat.series.ts[some], path[some]
        )
        effects = (
            np.nan_to_num(np.asarray(slopes), posinf=0, neginf=0) / wanted[:, None]
        )
        if not given:
            raise ValueError("A Network in `guess` has no effect on `f` or `observe`.")
        inputs = np.nan_to_num(np.hstack(given).T, posinf=0, neginf=0)
        reach = np.sqrt(np.mean(effects**2, axis=0)).max(axis=0)
        size = 1 / np.where(reach > 0, reach, 1)
        level = _level(effects[:, path.shape[1] :], misfits)
        units = Units(inputs.mean(axis=0), 2 * usual_sizes(inputs), level, size)
        nodes[i] = hushed(nodes[i], FIRST_SIZE).in_units(units)
    return jax.tree.unflatten(structure, nodes)


def hushed(args: Any, factor: float) -> Any:
    """With the outputs of new networks multiplied."""

    def hush(net: Any) -> Any:
        if not _is_new(net):
            return net
        last = jax.tree.map(lambda x: factor * x, net.layers[-1])
        return eqx.tree_at(lambda x: x.layers[-1], net, last)

    return jax.tree.map(hush, args, is_leaf=is_network)


def revived(trained: Any, first: Any) -> Any:
    """With any network that has come to ignore its inputs as it was at first.

    A prior does that if the residuals say little of it, and from there no step leads away.
    """

    def revive(net: Any, first: Any) -> Any:
        is_dead = is_network(net) and abs(net.layers[0].weight).max() < DEAD
        return first if is_dead else net

    return jax.tree.map(revive, trained, first, is_leaf=is_network)


def _level(slopes: np.ndarray, misfits: np.ndarray) -> np.ndarray:
    """The constant outputs that best meet the data, which may lie far from zero."""
    is_given = np.isfinite(misfits)
    return np.linalg.lstsq(slopes[is_given], misfits[is_given], rcond=None)[0]


def _overheard(net: Network, note: Callable, push: Array, *inputs: Any) -> Array:
    """A callback works however deep in `f` the call is. Its zero keeps it from being dropped."""

    def noted(stacked: Array) -> np.ndarray:
        note(np.array(stacked).reshape(len(stacked), -1))
        return np.zeros(())

    stacked = jax.lax.stop_gradient(net.stacked(*inputs))
    zero = jax.pure_callback(noted, np.zeros(()), stacked, vmap_method="sequential")
    result = net(*inputs) + zero
    return result + push.reshape(
        result.shape[: len(push) > 1] + (1,) * (stacked.ndim - 1)
    )


def _is_new(node: Any) -> bool:
    return is_network(node) and node.is_new
