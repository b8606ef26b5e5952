"""The likelihood as a NumPyro distribution, and the path as a latent variable."""

import math
from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jaxtyping import ArrayLike, PyTree
from numpyro.distributions import Distribution, Normal, constraints

from credax.gauss.checks import as_real
from credax.infer.dates import Clock
from credax.infer.drawing import random_path
from credax.infer.family import Family
from credax.infer.flattening import flatten
from credax.infer.keywords import Keywords
from credax.infer.likelihood import along, log_density, of_one_subject, with_noise
from credax.infer.observations import Observations
from credax.infer.tables import in_column_order
from credax.infer.times import checked_times
from credax.infer.values import (
    checked_values,
    flat_values,
    measurement_noise,
    row_shape,
)


class Trajectory(Distribution):
    """Noisy measurements of a solution at the times `ts`.

    A draw has one row for each time. If `observe` returns several arrays, a row holds
    them flattened, in the order of `jax.flatten_util.ravel_pytree`. In `obs=`, NaN is
    missing. The arguments are those of `log_likelihood` and `Observations`. One that is
    built under `jax.vmap` is a batch, as a `numpyro.plate` needs.

    `ts` may be an `Observations`. It then gives the times, `observe`, the order of the
    columns, so that `obs=data.values` fits, and the noise unless that is given here.
    """

    pytree_data_fields = ("_system", "_noise", "_batch")
    pytree_aux_fields = ("_has_parts",)

    def __init__(
        self,
        f: Callable[..., PyTree],
        y0: Any,
        ts: Any,
        args: Any = None,
        *,
        noise_std: PyTree | None = None,
        noise_cov: ArrayLike | None = None,
        noise: Callable[[PyTree], Any] | None = None,
        observe: Callable[..., PyTree] | None = None,
        time_unit: Any = None,
        origin: Any = None,
        validate_args: bool | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        data = _like_data(ts, observe, time_unit, origin)
        times = data.ts
        flat = flatten(f, y0, times, args, data.observe, data.clock, keywords)
        values = jax.tree.map(
            lambda row: jax.ShapeDtypeStruct((len(times), *row.shape), row.dtype),
            flat.observed,
        )
        self._has_parts = len(jax.tree.leaves(flat.observed)) > 1
        noise_std = in_column_order(noise_std, data.names, "noise_std")
        given = measurement_noise(noise_std, noise_cov, values, noise)
        self._system, self._noise = with_noise(
            flat, data.noise if given is None else given
        )
        # `vmap` adds its axes to every leaf, so this one's shape is the batch's.
        self._batch = np.zeros((), bool)
        shape = (len(times), *row_shape(flat.observed))
        super().__init__(event_shape=shape, validate_args=validate_args)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self._batch)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, len(self.event_shape))

    @property
    def mean(self) -> Array:
        """Of the measurements along the path from the mean start, with no other noise."""
        if self.batch_shape:
            return jax.vmap(lambda member: member.mean)(self)
        path = self._system.path()
        clean = self._observed(jnp.where(path.known[:, None], path.mean, jnp.nan))
        mean = self._noise.mean(clean) if isinstance(self._noise, Family) else clean
        return mean.reshape(self.event_shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key, math.prod(sample_shape))
        return jax.vmap(self._draw)(keys).reshape(self.shape(sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if self._has_parts and hasattr(value, "columns"):
            raise TypeError(
                "A table's columns are not matched by name in `obs`. Give "
                "`data = Observations.from_pandas(table)` as `ts`, and `obs=data.values`."
            )
        value = as_real(value, "obs")
        event, batch = self.event_shape, self.batch_shape
        if value.ndim > len(batch + event) and value.shape[-len(event) :] == event:
            return jax.vmap(self.log_prob)(value)
        if batch:
            if value.shape[: len(batch)] != batch:
                raise ValueError(
                    f"`obs` must have shape {batch + event}, with the subjects first, but "
                    f"has shape {value.shape}. Pad short series with NaN."
                )
            return jax.vmap(Trajectory.log_prob)(self, value)
        value = checked_values(value, event[0])
        values = flat_values(value, jax.ShapeDtypeStruct(event[1:], value.dtype))
        return log_density(self._system, values, self._noise)

    def _draw(self, key: Array) -> Array:
        if self.batch_shape:
            keys = jax.random.split(key, self.batch_shape[0])
            return jax.vmap(Trajectory._draw)(self, keys)
        keys = iter(jax.random.split(key, 3))
        path = random_path(self._system, lambda _, x: jax.random.normal(next(keys), x))
        clean = self._observed(path)
        if isinstance(self._noise, Family):
            # A sampler of counts may loop for ever on NaN, or make a number of it.
            failed = jnp.isnan(clean)
            counts = self._noise.sample(next(keys), jnp.where(failed, 0.5, clean))
            return jnp.where(failed, jnp.nan, counts)
        return clean + self._noise.sample(next(keys), clean.shape)

    def _observed(self, path: Array) -> Array:
        times = self._system.times
        return times.unsort(along(self._system.observe, times.knots[1:], path))


def _like_data(ts: Any, observe: Any, time_unit: Any, origin: Any) -> Observations:
    if not isinstance(ts, Observations):
        nothing = np.zeros(len(ts) if isinstance(ts, list | tuple) else np.size(ts))
        return Observations(
            ts, nothing, None, observe, time_unit=time_unit, origin=origin
        )
    if any(x is not None for x in (observe, time_unit, origin)):
        raise ValueError(
            "Give `observe`, `time_unit` and `origin` to the Observations."
        )
    return of_one_subject(ts)


def latent_trajectory(
    name: str,
    f: Callable[..., PyTree],
    y0: Any,
    ts: ArrayLike,
    args: Any = None,
    **keywords: Unpack[Keywords],
) -> PyTree:
    """In a NumPyro model, the state at the times `ts` as a non-centred latent variable.

    Standard normal numbers are sampled for the start, the process noise and the solver's
    error, at the sites `name_start`, `name_noise` and `name_error`. The state is recorded
    at the site `name`, and the values of unknown inputs at `name_inputs`. The other
    arguments are those of `log_likelihood`.

    Returns:
        A pytree like `y0`, with time first.
    """

    def normals(part: str, shape: tuple[int, ...]) -> Any:
        white = Normal().expand(shape).to_event(len(shape))
        return numpyro.sample(f"{name}_{part}", white)

    clock = Clock.of(ts, None, None)
    system, _, view, _ = flatten(f, y0, checked_times(ts), args, None, clock, keywords)
    path, times = random_path(system, normals), system.times
    rows = jax.vmap(view)(times.knots[1:].astype(path.dtype), path)
    state, inputs = jax.tree.map(times.unsort, rows)
    for label, tree in (name, state), (f"{name}_inputs", inputs):
        for keys, leaf in jax.tree.leaves_with_path(tree):
            suffix = jax.tree_util.keystr(keys, simple=True, separator="_")
            numpyro.deterministic(f"{label}_{suffix}" if suffix else label, leaf)
    return state
