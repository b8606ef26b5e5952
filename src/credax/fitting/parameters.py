"""The numbers in a guess as one vector, with their names, bounds and priors."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import keystr, tree_flatten_with_path
from jaxtyping import PyTree
from numpyro.distributions import Distribution, constraints

from credax.gauss import Gaussian
from credax.gauss.checks import Numbers, as_real, is_list_of_numbers
from credax.infer import GaussMarkov


class Parameters:
    """Vectors have an entry for every number, and a point for those that are `free`."""

    def __init__(self, guess: PyTree, bounds: Any, prior: Any) -> None:
        paths, self._structure = tree_flatten_with_path(guess, _is_whole)
        self._leaves = [leaf for _, leaf in paths]
        self._places: dict[int, np.ndarray] = {}
        self._priors: list[tuple[np.ndarray, Distribution]] = []
        self.names: list[str] = []
        if bounds is not None and not (
            isinstance(bounds, tuple | list) and len(bounds) == 2
        ):
            raise TypeError(
                "`bounds` must be a pair (low, high). Each is a number, None, or like "
                "`guess`."
            )
        lows, highs = (_matched(x, guess, "bounds") for x in bounds or (None, None))
        priors, columns = _matched(prior, guess, "prior"), []
        for i, (path, leaf) in enumerate(paths):
            if not _is_fitted(leaf):
                continue
            value, name = as_real(leaf, "guess"), _name(path)
            places = len(self.names) + np.arange(value.size).reshape(value.shape)
            self._places[i] = places
            self.names += [f"{name}{list(k) or ''}" for k in np.ndindex(value.shape)]
            self._priors += _priors(priors[i], places, name)
            low = _bound(lows[i], -np.inf, value.shape, name)
            high = _bound(highs[i], np.inf, value.shape, name)
            columns.append(np.stack([value, low, high]).reshape(3, -1))
        self.guess, self.low, self.high = np.hstack([np.zeros((3, 0)), *columns])
        for places, distribution in self._priors:
            low, high = _support(distribution)
            self.low[places] = np.maximum(self.low[places], low)
            self.high[places] = np.minimum(self.high[places], high)
        self.free = self.low < self.high
        self._check()

    def _check(self) -> None:
        for name, x, low, high in zip(
            self.names, self.guess, self.low, self.high, strict=True
        ):
            if not low <= high:
                raise ValueError(
                    f"No value of {name} lies within `bounds` and `prior`, which leave "
                    f"[{low:g}, {high:g}]. `bounds` is (all the lows, all the highs)."
                )
            if not (np.isfinite(x) and low <= x <= high):
                raise ValueError(
                    f"`guess` has {name} = {x:g}, but it must be finite and within "
                    f"[{low:g}, {high:g}]. Move the guess, or widen `bounds` or `prior`."
                )
        if not self.free.any():
            raise ValueError(
                "`guess` holds no number to fit. Give numbers or arrays, in any pytree, "
                "that `bounds` does not fix."
            )

    def whole(self, point: Numbers) -> Numbers:
        """The vector whose free entries are `point`."""
        fixed = np.where(self.free, 0, self.guess).astype(point.dtype)
        if isinstance(point, Array):
            return jnp.asarray(fixed).at[np.flatnonzero(self.free)].set(point)
        fixed[self.free] = point
        return fixed

    def args(self, point: Numbers) -> PyTree:
        """A leaf that is fixed stays as it was given, so it can be a size or an index."""
        vector, leaves = self.whole(point), list(self._leaves)
        for i, places in self._places.items():
            if self.free[places].any():
                leaves[i] = vector[places]
            elif isinstance(leaves[i], list):
                leaves[i] = np.array(leaves[i])
        return jax.tree.unflatten(self._structure, leaves)

    def tree(self, vector: np.ndarray) -> PyTree:
        """Like the guess, with None for all but its numbers."""
        leaves = [
            vector[self._places[i]] if i in self._places else None
            for i in range(len(self._leaves))
        ]
        return jax.tree.unflatten(self._structure, leaves)

    def log_prior(self, point: Array) -> Array:
        vector = self.whole(point)
        terms = (jnp.sum(x.log_prob(vector[places])) for places, x in self._priors)
        return sum(terms, jnp.zeros((), point.dtype))


def _is_whole(node: Any) -> bool:
    is_list = is_list_of_numbers(node) and all(map(_is_fitted, jax.tree.leaves(node)))
    return is_list or isinstance(node, Gaussian | GaussMarkov)


def _is_fitted(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic | Array):
        return jnp.issubdtype(leaf.dtype, jnp.number)
    return isinstance(leaf, int | float | complex | list) and not isinstance(leaf, bool)


def _name(path: tuple[Any, ...]) -> str:
    name = "".join(
        keystr((key,)) if hasattr(key, "idx") else f".{keystr((key,), simple=True)}"
        for key in path
    )
    return name[1:] if name.startswith(".") else f"args{name}"


def _children(node: Any) -> dict[str, Any]:
    if isinstance(node, np.ndarray | Array):
        return {str(i): x for i, x in enumerate(node)}
    paths = tree_flatten_with_path(node, lambda x: x is not node)[0]
    return {keystr(path, simple=True): child for path, child in paths}


def _matched(given: Any, guess: PyTree, name: str) -> list[Any]:
    """What `given` says of each leaf of `guess`. One thing may stand for many."""
    count = len(jax.tree.leaves(guess, _is_whole))
    is_one = np.isscalar(given) or getattr(given, "shape", None) == ()
    is_leaf = _is_whole(guess) or jax.tree_util.all_leaves([guess])
    if given is None or is_one or is_leaf or isinstance(given, Distribution):
        return [given] * count
    parts, wanted = _children(given), _children(guess)
    if parts.keys() - wanted.keys() or (
        len(parts) < len(wanted) and not isinstance(given, dict)
    ):
        raise ValueError(
            f"`{name}` has the entries {', '.join(parts) or 'of an array'} where `guess` "
            f"has {', '.join(wanted)}. Make them alike; a dictionary may leave keys out."
        )
    return [x for key in wanted for x in _matched(parts.get(key), wanted[key], name)]


def _bound(given: Any, default: float, shape: tuple[int, ...], name: str) -> np.ndarray:
    given = jax.tree.map(lambda x: default if x is None else x, given, is_leaf=_is_none)
    bound = as_real(given, "bounds")
    if bound.shape not in ((), shape):
        raise ValueError(
            f"`bounds` for {name} must be one number or have shape {shape}, not "
            f"{bound.shape}. `bounds` is (all the lows, all the highs)."
        )
    return np.broadcast_to(bound, shape)


def _is_none(node: Any) -> bool:
    return node is None


def _priors(given: Any, places: np.ndarray, name: str) -> list[tuple[Any, Any]]:
    if given is None:
        return []
    if isinstance(given, list | tuple) and places.shape[:1] == (len(given),):
        pairs = zip(given, places, strict=True)
        return [x for part, some in pairs for x in _priors(part, some, name)]
    if not isinstance(given, Distribution) or given.shape() not in ((), places.shape):
        raise TypeError(
            f"`prior` for {name} must be a NumPyro distribution of one number or of shape "
            f"{places.shape}, not {given!r}."
        )
    return [(places, given)]


def _support(distribution: Distribution) -> tuple[Any, Any]:
    support: Any = distribution.support
    support = getattr(support, "base_constraint", support)
    ends = (
        getattr(support, "lower_bound", -np.inf),
        getattr(support, "upper_bound", np.inf),
    )
    is_interval = hasattr(support, "lower_bound") or hasattr(support, "upper_bound")
    if support.is_discrete or not (is_interval or support == constraints.real):
        raise ValueError(
            f"Each `prior` must lie on an interval of real numbers, and "
            f"{type(distribution).__name__} does not. Fit other numbers, and transform them."
        )
    return ends
