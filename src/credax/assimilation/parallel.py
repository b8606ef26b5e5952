"""The filter and smoother of an affine model as associative scans.

The elements are those of Särkkä and García-Fernández (2021), in square-root form. The
smoother adds what later data say to each filtered state, and so inverts no dynamics.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.assimilation.fused import Outcome
from credax.assimilation.moves import tabulated
from credax.gauss import Normal
from credax.gauss.roots import triangularise
from credax.gauss.spread import Spread
from credax.infer import kalman
from credax.infer.extended import EKF
from credax.infer.filtering import Carry, Setting

# Each level of the scan's tree joins this many stretches, one after another.
BRANCHES = 16


class Stretch(NamedTuple):
    """The data of some steps, given the state x before them."""

    mean: Array  # The state after them has the mean `mean @ [x, 1]`,
    root: Array  # and this root.
    information: (
        Array  # Their log-density is -|information @ [x, 1]|² / 2 + a constant.
    )


def scanned(method: EKF, setting: Setting, first: Carry) -> Outcome:
    """The rows, the smoothed states and the last belief."""
    ks, steps = jnp.arange(len(setting.values)), stretches(setting, first.belief)
    so_far = _running(_joined, steps)
    beliefs = Normal(so_far.mean[..., -1], so_far.root)

    # One ordinary step from each belief gives the rows, and checks the next belief.
    before = _stacked(_rows(first.belief, None), _rows(beliefs, np.s_[:-1]))
    filtering = dataclasses.replace(setting, smooths=False)
    after, rows, _ = jax.vmap(
        lambda belief, k: method.step(filtering, first._replace(belief=belief), k)
    )(before, ks)
    is_sound, smoothed = jax.vmap(_agree)(beliefs, after, before), None

    if setting.smooths:
        backwards = _rows(steps, np.s_[::-1])
        to_come = _running(lambda later, earlier: _joined(earlier, later), backwards)
        information = jnp.pad(to_come.information[-2::-1], ((0, 1), (0, 0), (0, 0)))
        mean, root, _ = jax.vmap(_given)(after.mean[..., None], after.root, information)
        smoothed = jax.vmap(setting.described)(ks, Normal(mean[..., 0], root))
        is_sound &= jnp.isfinite(mean).all((1, 2)) | ~is_sound.all()
    rows = rows._replace(evidence=jnp.where(is_sound, rows.evidence, jnp.nan))
    return rows, smoothed, _rows(after, -1)


@jax.jit
def stretches(setting: Setting, start: Normal) -> Stretch:
    """One for each step. NaN where its data have no density, given the state before."""
    moves, origin = tabulated(setting), jnp.zeros_like(start.mean)

    def one(k: Array) -> Stretch:
        offset, matrix, noise, _, _ = moves(k, origin)
        # The first step holds the start, and so depends on no x.
        offset += jnp.where(k == 0, matrix @ start.mean, 0)
        root = jnp.hstack([jnp.where(k == 0, matrix @ start.root, 0), noise])
        mean = jnp.column_stack([jnp.where(k == 0, 0, matrix), offset])
        sensors = jax.jacfwd(setting.observe, 1)(k, origin)
        missing = jnp.isnan(setting.values[k])
        shortfall = jnp.where(
            missing, 0, setting.observe(k, origin) - setting.values[k]
        )
        residual = jnp.column_stack([sensors, shortfall])
        mean, root, white = _given(mean, root, residual, setting.noise_at(k), missing)
        return Stretch(mean, root, triangularise(white.T).T)

    return jax.vmap(one)(jnp.arange(len(setting.values)))


def _running(join: Callable[[Stretch, Stretch], Stretch], steps: Stretch) -> Stretch:
    """`lax.associative_scan` with a wider tree, which compiles `join` far fewer times."""
    count = len(steps.mean)
    width = min(count, BRANCHES)

    def grouped(x: Array) -> Array:
        x = jnp.pad(x, ((0, -count % width), (0, 0), (0, 0)), "edge")
        return x.reshape(-1, width, *x.shape[1:])

    def step(before: Stretch, one: Stretch) -> tuple[Stretch, Stretch]:
        both = join(before, one)
        return both, both

    def within(group: Stretch) -> Stretch:
        rest = jax.lax.scan(step, _rows(group, 0), _rows(group, np.s_[1:]))[1]
        return _stacked(_rows(group, np.s_[:1]), rest)

    groups = jax.vmap(within)(jax.tree.map(grouped, steps))
    if count > width:
        before = _running(join, _rows(groups, np.s_[:-1, -1]))
        rest = jax.vmap(jax.vmap(join, (None, 0)))(before, _rows(groups, np.s_[1:]))
        groups = _stacked(_rows(groups, np.s_[:1]), rest)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], groups)


def _rows(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda x: x[index], tree)


def _stacked(*trees: PyTree) -> PyTree:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *trees)


@jax.jit
def _joined(earlier: Stretch, later: Stretch) -> Stretch:
    mean, root, white = _given(earlier.mean, earlier.root, later.information)
    return Stretch(
        _applied(later.mean, mean),
        triangularise(jnp.hstack([later.mean[:, :-1] @ root, later.root])),
        triangularise(jnp.vstack([earlier.information, white]).T).T,
    )


def _given(
    mean: Array,
    root: Array,
    residual: Array,
    noise: Spread | None = None,
    missing: Array | None = None,
) -> Stretch:
    """A state, given that `residual @ [state, 1]` is noise: by default, standard."""
    noise = noise or Spread(jnp.ones((), root.dtype))
    missing = jnp.zeros(len(residual), bool) if missing is None else missing
    parts = noise.shared_root(len(missing)), noise.by_time(missing), missing
    root, gain = kalman.update(root, residual[:, :-1], *parts)
    surprise = jnp.where(missing[:, None], 0, -_applied(residual, mean))
    mean, white = gain.apply(mean, surprise)
    return Stretch(jnp.where(jnp.isnan(gain.normaliser), jnp.nan, mean), root, white)


def _applied(outer: Array, inner: Array) -> Array:
    """Of two affine maps, each with its offset as the last column."""
    return (outer[:, :-1] @ inner).at[:, -1].add(outer[:, -1])


def _agree(found: Normal, checked: Normal, before: Normal) -> Array:
    """Whether the beliefs differ by no more than a sliver of the spread, or rounding."""
    eps = jnp.finfo(found.mean.dtype).eps
    size = jnp.maximum(abs(checked.mean), abs(before.mean)) + before.std
    allowed = eps**0.25 * checked.std + 1e3 * eps * size.max()
    apart = jnp.maximum(abs(found.mean - checked.mean), abs(found.std - checked.std))
    return (apart <= allowed).all()
