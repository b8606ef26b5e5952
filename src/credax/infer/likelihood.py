"""The marginal likelihood of data, and the choice of how to compute it."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.gauss.checks import Numbers, is_traced
from credax.gauss.spread import Spread
from credax.infer import filtering, kalman, one_path, regression
from credax.infer.effort import loosened, suited_to
from credax.infer.extended import EKF
from credax.infer.family import Family
from credax.infer.filtering import Filter, Setting
from credax.infer.flattening import Flattened, flatten
from credax.infer.guard import beside_gaps, guarded
from credax.infer.keywords import Keywords
from credax.infer.observations import Observations
from credax.infer.staging import hoisted
from credax.infer.stepping import passage_of
from credax.infer.structure import Flat, affine_sensors
from credax.infer.system import System
from credax.infer.unscented import UKF
from credax.infer.values import flat_values
from credax.tracing.program import Program


def log_likelihood(
    f: Callable[..., PyTree],
    y0: Any,
    data: Observations,
    args: Any = None,
    **keywords: Unpack[Keywords],
) -> Array:
    """The log-density of `data`, with the solver's error and all spread integrated out.

    It is exact when `f` is affine in y and independent of t and `observe` is affine.
    Anything else is solved, and is also linearised if it is nonlinear and has an
    uncertain start, process noise or unknown inputs. A failed solve gives minus infinity.

    Args:
        f: The field `f(t, y, args)`, a `SecondOrder` equation, a `Discrete` map, or a
            `PDE`, whose grid is taken as the model.
        y0: The start. It, or any part of it, may be a `Gaussian`.
        data: The measurements.
        args: Passed to `f` and to `data.observe`. Each `Gaussian` in it is an unknown
            number, and each `GaussMarkov` an unknown function of time.

    The keywords are:

    - `t0`: The time of `y0`. The default is the earliest data time.
    - `process_std`: Wiener noise on the state, per square root of time. One number,
      or a pytree like the state.
    - `process_cov`: In place of `process_std`, a covariance of the flattened state,
      per unit of time.
    - `data_adaptive`: Let the data correct the solver at each data time, as a chaotic
      system needs.
    - `method`: A filter, such as `EnKF()`, whose estimate of the likelihood is wanted; or
      a solver's method, as in `solve`.
    - `solver`: The solver's method, where `method` is a filter.
    - `key`: For a filter that draws random numbers. The default is a fixed one.
    - `gate`: Leave out data that lie this many standard deviations from their prediction.
    - `angles`: The period of each entry of the state, such as 360, or zero for no angle.
      One number, or a pytree like the state.
    - `observed_angles`: The same for what `observe` returns.
    - `dt`: The longest step of a fixed grid, in place of adaptive steps.
    - `rtol`: As in `solve`, like `atol`, `dtmax`, `events`, `mass`, `invariants`,
      `max_steps` and `max_events`.
    """
    return log_density(*posed(f, y0, data, args, keywords)[1])


class Posed(NamedTuple):
    system: System
    values: Numbers  # (time, sensor), in the order of the user's times
    noise: Spread | Family


def posed(
    f: Any,
    y0: Any,
    data: Observations,
    args: Any,
    keywords: Keywords,
    by_row: bool = False,
) -> tuple[Flattened, Posed]:
    """`by_row` prepares for a filter even where the likelihood needs none."""
    if not isinstance(data, Observations):
        raise TypeError("`data` must be Observations(ts, values, noise_std=...).")
    ts = of_one_subject(data).ts
    flat = flatten(f, y0, ts, args, data.observe, data.clock, keywords)
    values = flat_values(data.values, flat.observed)
    system, noise = with_noise(flat, data.noise, by_row)
    return flat, Posed(system, values, noise)


def of_one_subject(data: Observations) -> Observations:
    if data.ts.ndim > 1:
        raise ValueError("The data hold several subjects. Map over them with jax.vmap.")
    return data


def with_noise(
    flat: Flattened, noise: Any, by_row: bool = False
) -> tuple[System, Spread | Family]:
    if noise is None:
        raise ValueError(
            "Give `noise_std` or `noise_cov`, where zero means exact data, or `noise`."
        )
    if isinstance(noise, Spread):
        return flat.system, noise
    count = len(flat.system.times.order)
    by_row = by_row or not flat.system.is_one_path()
    return flat.system.entry_by_entry(), Family.of(noise, flat.observed, count, by_row)


def in_time_order(
    system: System, values: Numbers, noise: Spread | Family
) -> tuple[Numbers, Spread | Family]:
    if isinstance(noise, Family):
        noise.check(values)
        noise = noise.sorted_by(system.times.order)
    elif noise.std.ndim == 2:
        noise = noise._replace(std=system.times.sort(noise.std))
    return system.times.sort(values).astype(system.mean.dtype), noise


def setting_of(
    system: System,
    values: Numbers,
    noise: Spread | Family,
    view: Program | None = None,
    smooths: bool = False,
    progress: bool = False,
) -> tuple[Filter, Setting]:
    """A filter, and its problem."""
    # In chaos, a filter that leaves out the curvature soon loses the data.
    method = system.filter or (UKF if system.data_adaptive else EKF)(inflation=1)
    system = dataclasses.replace(system, filter=None)
    if system.problem and not system.has_tolerance:
        problem = loosened(system.problem, method.leniency)
        system = dataclasses.replace(system, problem=problem)
    values, noise = in_time_order(system, values, noise)
    setting = Setting(
        system, passage_of(system), values, noise, view, smooths, progress
    )
    return method.prepared(setting), setting


def log_density(system: System, values: Numbers, noise: Spread | Family) -> Array:
    value = _without_filter(system, *in_time_order(system, values, noise))
    if value is None:
        value = guarded(filtering.log_likelihood, *setting_of(system, values, noise))
    if (padding := system.times.padding) is not None:
        has_no_time = padding[:, None] & ~jnp.isnan(values)
        value = jnp.where(has_no_time.any(), -jnp.inf, value)
    is_exact = isinstance(noise, Spread) and noise.is_singular()
    if is_exact and not is_traced(value) and not np.isfinite(float(value)):
        raise ValueError(
            "These data have no density: some have no noise, and the model leaves them "
            "no spread either. Give a positive `noise_std`, or `process_std`."
        )
    return _finite_or_impossible(value)


def _without_filter(
    system: System, values: Numbers, noise: Spread | Family
) -> Array | None:
    """Where one path, or the algebra of affine models, will do."""
    ts, is_gaussian = system.times.knots[1:], isinstance(noise, Spread)
    missing = jnp.isnan(values) if is_traced(values) else np.isnan(values)
    special = system.filter, system.gate, system.observed_periods, system.looseness
    is_usual = all(x is None for x in special)
    is_plain = is_usual and system.affine is not None
    if system.is_one_path() and not (is_plain and is_gaussian and not system.problem):
        if system.problem and not system.has_tolerance and isinstance(noise, Spread):
            problem = suited_to(system.problem, values, noise)
            system = dataclasses.replace(system, problem=problem)
        return guarded(one_path.log_likelihood, system, values, noise)
    # A map's covariances are needed only for the derivative where they vanish.
    is_small_map = system.map is not None and len(ts) * system.size**2 < 2**22
    is_exact_map = is_small_map and is_traced(system.process) and system.is_linear()
    if not (is_plain or (is_usual and is_exact_map)) or not isinstance(noise, Spread):
        return None
    if system.is_one_path():
        residuals = _residuals(system.observe, ts, system.path().mean, values)
        return regression.log_likelihood(residuals, noise, missing)

    sensors = affine_sensors(system.observe, system.size, ts)
    if sensors is None:
        return None
    if system.problem is not None:
        targets, noise = _about_solution(system, values, noise)
    elif system.doses is not None:
        targets = _residuals(system.observe, ts, system.path().mean, values)
    else:
        origin = np.zeros((len(ts), system.size), system.mean.dtype)
        targets = _residuals(system.observe, ts, origin, values)
    if system.map is not None:
        steps = system.map.transitions(system.mean)
        data = sensors, targets, noise, missing
        return kalman.exact(steps, system.mean, system.start_spread, *data, True)
    return system.linear().log_likelihood(sensors, targets, noise, missing)


@hoisted
def along(observe: Flat, ts: Numbers, path: Numbers) -> Array:
    return jax.vmap(observe)(ts.astype(path.dtype), path)


@hoisted
def _residuals(observe: Flat, ts: Numbers, path: Numbers, values: Numbers) -> Array:
    return values - along(observe, ts, jax.vmap(beside_gaps)(path, values))


@hoisted
def _about_solution(
    system: System, values: Numbers, noise: Spread
) -> tuple[Array, Spread]:
    """The data less the solved mean, and the noise with the solver's error in it."""
    path = system.path()
    predicted = one_path.Predicted.of(system.observe, system.knots[1:], path)
    targets = jnp.where(path.known[:, None], values - predicted.mean, jnp.nan)
    return targets, predicted.widened(noise, jnp.isnan(values))


@hoisted
def _finite_or_impossible(value: Array) -> Array:
    return jnp.where(jnp.isfinite(value), value, -jnp.inf)
