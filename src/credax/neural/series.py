"""A model with networks in it and its data, flat, with all subjects in one sequence."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from credax.gauss import Gaussian
from credax.gauss.checks import Numbers
from credax.gauss.spread import Spread
from credax.infer import Discrete, Observations
from credax.infer.inputs import Inputs
from credax.infer.likelihood import in_time_order, posed
from credax.infer.state import View
from credax.ode.forms import SecondOrder
from credax.ode.from_diffrax import as_field
from credax.ode.inputs import OfState
from credax.ode.layout import Layout
from credax.ode.limits import require_memory
from credax.tracing.program import Program, trace

# Exact data count as having this share of their spread as noise.
LEAST_NOISE = 1e-8


class Series(NamedTuple):
    """A row for each time, in order, one subject after another. NaN is missing."""

    ts: np.ndarray
    lengths: np.ndarray  # of the step to this time, and zero at a subject's first
    subject: np.ndarray
    values: np.ndarray
    std: np.ndarray

    @property
    def is_first(self) -> Numbers:
        return jnp.diff(self.subject, prepend=-1) != 0

    def halved(self, is_cut: np.ndarray) -> "Series":
        """With a time without data in the middle of some steps."""
        (places,) = np.nonzero(is_cut)
        lengths = self.lengths / (1 + is_cut)
        middle = (self.ts - lengths)[places], lengths[places], self.subject[places]
        pairs = zip(self._replace(lengths=lengths), (*middle, np.nan, 1), strict=True)
        return Series(*(np.insert(old, places, new, axis=0) for old, new in pairs))


class Model(NamedTuple):
    """The functions take the vector of weights, the time and the flat state."""

    rate: Program
    observe: Program
    starts: Array  # for each subject
    start_covs: Array
    noise_cov: Array | None


class Flat(NamedTuple):
    """What does not depend on the numbers in `args`."""

    f: Callable
    observe: Callable | None
    view: View
    series: Series
    starts: np.ndarray
    start_covs: np.ndarray
    noise_cov: Any

    def rate(self, args: Any, t: Array, x: Array) -> Array:
        return OfState(self.f, args, self.view.layout, "f")(t, x)

    def seen(self, args: Any, t: Array, x: Array) -> Array:
        view = dataclasses.replace(self.view, inputs=Inputs(args))
        observed = view.observed(self.observe, t, x)
        return Layout.of(observed).flatten(observed)

    def like_state(self, args: Any, values: np.ndarray) -> PyTree:
        """From a value for each unknown. Nodes that a boundary condition sets get zero."""
        view = dataclasses.replace(self.view, inputs=Inputs(args))
        state = view(jnp.asarray(self.series.ts[0]), jnp.asarray(self.starts[0]))[0]
        zeros, unflatten = ravel_pytree(jax.tree.map(jnp.zeros_like, state))
        places = view.model.places(state) if view.model else slice(None)
        return unflatten(zeros.at[places].set(values))

    def model(self, unpack: Callable[[Array], Any], point: Array) -> Model:
        rate, observe = (
            trace(
                lambda p, t, x, g=g: g(unpack(p), t, x),
                point,
                0 * point[0],
                self.starts[0],
            )
            for g in (self.rate, self.seen)
        )
        arrays = jax.device_put((self.starts, self.start_covs, self.noise_cov))
        return Model(rate, observe, *arrays)


def flatten(f: Any, y0: Any, data: Any, args: Any, t0: Any, weights: int) -> Flat:
    if isinstance(f, Discrete):
        raise TypeError("`f` must be a differential equation, not a cx.Discrete map.")
    first, *_ = each = [_one(f, *pair, args, t0) for pair in _subjects(y0, data)]
    if len({(x.series.values.shape[1], x.starts.shape) for x in each}) > 1:
        raise ValueError(
            "All the series must have the same columns and the same state."
        )
    parts = [
        x.series._replace(subject=x.series.subject + i) for i, x in enumerate(each)
    ]
    series = Series(*map(np.concatenate, zip(*parts, strict=True)))
    if np.count_nonzero(series.lengths * ~np.isnan(series.values).all(axis=1)) < 2:
        raise ValueError("`data` must have values at three times or more.")
    require_room(series, first.starts.size, weights)
    spread = np.ma.masked_invalid(series.values).std(axis=0).filled(0)
    least = LEAST_NOISE * np.where(spread > 0, spread, spread.max() or 1)
    return first._replace(
        series=series._replace(std=np.maximum(series.std, least)),
        starts=np.concatenate([x.starts for x in each]),
        start_covs=np.concatenate([x.start_covs for x in each]),
    )


def _one(f: Any, y0: Any, data: Observations, args: Any, t0: Any) -> Flat:
    """A subject, which begins with a row without data, at `t0`."""
    flat, problem = posed(
        f, _vague(f, data) if y0 is None else y0, data, args, {"t0": t0}
    )
    system, (values, noise) = problem.system, in_time_order(*problem)
    if not isinstance(noise, Spread) or any(flat.view.layout.is_complex):
        raise TypeError(
            "`learn` takes a real state and Gaussian noise. Write a complex state as two "
            "real arrays. For other noise, descend cx.log_likelihood with Optax."
        )
    values, std = (
        np.insert(np.broadcast_to(x, values.shape), 0, first, axis=0)
        for x, first in [(values, np.nan), (noise.std, 1)]
    )
    ts = np.asarray(system.times.knots, float)
    series = Series(ts, np.diff(ts, prepend=ts[0]), np.zeros(len(ts), int), values, std)
    mean, cov = (
        np.array([x]) for x in (system.mean, system.start_spread.matrix(system.size))
    )
    return Flat(as_field(f), data.observe, flat.view, series, mean, cov, noise.cov)


def require_room(series: Series, size: int, weights: int) -> None:
    rows, sensors = series.values.shape
    require_memory(
        rows * (size + sensors) * (weights + 4 * size),
        np.dtype(float),
        f"Learning {weights} weights from {rows} times of {size} unknowns",
        "Use fewer times, a coarser grid or a smaller network.",
    )


def _subjects(y0: Any, data: Any) -> list[tuple[Any, Observations]]:
    if isinstance(data, Observations):
        if data.ts.ndim == 1:
            return [(y0, data)]
        count = len(data.ts)
        return [(y0, jax.tree.map(lambda x, i=i: x[i], data)) for i in range(count)]
    if not (isinstance(data, list | tuple) and data):
        raise TypeError("`data` must be a cx.Observations, or a list of them.")
    starts = [None] * len(data) if y0 is None else y0
    if not isinstance(starts, list | tuple) or len(starts) != len(data):
        raise ValueError(
            f"`y0` must be None, or a list with a start for each of the {len(data)} series."
        )
    pairs = zip(starts, data, strict=True)
    return [each for pair in pairs for each in _subjects(*pair)]


def _vague(f: Any, data: Observations) -> Gaussian:
    """A start that leaves it to the data."""
    picks = data.observe is None or getattr(data.observe, "observe", 0) is None
    if not picks or (isinstance(f, SecondOrder) and not isinstance(data.values, tuple)):
        raise ValueError(
            "`y0` may be None only if the whole state is observed. Give a start, and make it "
            "a cx.Gaussian if it is not known."
        )

    def over_time(name: str) -> PyTree:
        return jax.tree.map(
            lambda x: getattr(np.ma, name)(np.ma.masked_invalid(x), 0), data.values
        )

    mean = jax.tree.map(lambda x: np.ma.filled(x, 0), over_time("mean"))
    std = jax.tree.map(
        lambda x, m: 10 * np.ma.filled(x, abs(x).max()) + abs(m), over_time("ptp"), mean
    )
    return Gaussian(mean, std)
