"""The public call, and how a later one takes up where it stopped."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import PyTree

from credax.assimilation.choice import Choice
from credax.assimilation.diagnostics import Status, status_of
from credax.assimilation.estimate import Estimate, Labels
from credax.assimilation.later import after, later_data
from credax.gauss.checks import Numbers, is_traced
from credax.infer.angles import nearest
from credax.infer.filtering import Carry, Filter, Marginals, Setting
from credax.infer.keywords import Keywords, with_filter
from credax.infer.likelihood import posed, setting_of
from credax.infer.observations import Observations, rows_of
from credax.infer.state import View
from credax.infer.structure import Flat
from credax.infer.values import row_shape
from credax.ode.model import Model
from credax.ode.result import SolveError
from credax.tracing.frozen import Frozen
from credax.tracing.program import trace
from credax.tracing.pytree import pytree

# Rows times unknowns times the filter's width, from which a plain call shows its progress.
LONG_RUN = 2e8


def assimilate(
    f: Callable[..., PyTree],
    y0: Any,
    data: Observations,
    args: Any = None,
    *,
    smooth: bool = True,
    progress: bool | None = None,
    throw: bool = True,
    **keywords: Unpack[Keywords],
) -> Estimate:
    """The state and the unknown inputs at each data time, given `data`.

    Args:
        f: As in `log_likelihood`, like `y0`, `data`, `args` and the other keywords. By
            default an affine model is filtered exactly, a small one by `EKF`, and a large
            one by an ensemble.
        smooth: If False, `mean` and `std` are the filtered ones, which saves time and memory.
        progress: Show a progress bar. By default a long plain call does.
        throw: If False, a failure only sets `status`, and divergence gives no warning.

    Raises:
        SolveError: If the filter fails. A traced call gives NaN and a `status` instead.
    """
    call = Frozen.of(
        (f, y0, args, with_filter(keywords, Choice(None)), smooth, progress, throw)
    )
    return _assimilated(call, data, None)


@pytree
class _Onward:
    call: Frozen
    template: Frozen
    carry: Carry
    time: Numbers
    log_likelihood: Array

    def __call__(self, later: Any) -> Estimate:
        return _assimilated(
            self.call, later_data(later, self.template, self.time), self
        )


def _assimilated(call: Frozen, data: Observations, before: _Onward | None) -> Estimate:
    f, y0, args, keywords, smooth, progress, throw = call.thawed()
    keywords = keywords if before is None else after(keywords, before.time)
    flat, (system, values, noise) = posed(f, y0, data, args, keywords, by_row=True)
    method = system.filter
    if isinstance(method, Choice):
        method = method.made(system, noise, flat.places)
    if before is None:
        # Later passes must use the same filter, and the same step of a map.
        step = {} if system.map is None else {"dt": system.map.dt}
        kept = keywords | {"method": method.unlocated()} | step
        call = Frozen.of((f, y0, args, kept, smooth, progress, throw))
    if progress is None:
        work = len(values) * system.size * min(system.size, 100)
        progress = work > LONG_RUN and not is_traced((system, values, jnp.zeros(())))
    example = np.zeros((), system.mean.dtype), np.zeros(system.size, system.mean.dtype)
    system = dataclasses.replace(system, filter=method)
    view = trace(Partial(_viewed, flat.view, system.observe), *example)
    method, setting = setting_of(system, values, noise, view, smooth, progress)
    axes = f.coordinates() if isinstance(f, Model) else {}
    nodes = tuple((name, tuple(x.tolist())) for name, x in axes.items())
    labels = Labels(data.clock, data.names or _keys(flat.observed), nodes)
    earlier = before and (before.carry, before.log_likelihood)
    estimate, carry, evidence = _run(
        method, setting, earlier, labels, row_shape(flat.observed)
    )

    ts = system.times.knots[1:]
    if throw and not is_traced(estimate):
        _report(estimate.status, data.clock.dates(ts), evidence)
    template = Frozen.of(rows_of(data, system.times.order[-1:]))
    onward = _Onward(call, template, carry, ts[-1], estimate.log_likelihood)
    return dataclasses.replace(estimate, ts=ts, _onward=onward)


@jax.jit(static_argnums=4)
def _run(
    method: Filter,
    setting: Setting,
    earlier: tuple[Carry, Array] | None,
    labels: Labels,
    shape: tuple[int, ...],
) -> tuple[Estimate, Carry, Array]:
    carry, total = earlier or (method.first(setting), 0)
    rows, smoothed, carry = method.run(setting, carry)
    assert rows.filtered is not None
    is_sound = jnp.isfinite(rows.evidence.cumsum())
    filtered = _where(is_sound, rows.filtered)
    smoothed = filtered if smoothed is None else _where(is_sound[-1:], smoothed)
    values, predicted = setting.values, rows.predicted.mean
    innovations = (
        nearest(values, predicted, setting.system.observed_periods) - predicted
    )
    fitted, rejected = _part(smoothed, 2), ~rows.used & ~jnp.isnan(values)
    measured = values, rows.predicted, fitted, innovations, rejected
    values, predicted, fitted, innovations, rejected = jax.tree.map(
        lambda x: x.reshape(len(x), *shape), measured
    )
    estimate = Estimate(
        ts=None,
        mean=smoothed.mean[0],
        std=smoothed.std[0],
        filtered=_part(filtered, 0),
        inputs=_part(smoothed, 1),
        values=values,
        predicted=predicted,
        fitted=fitted,
        innovations=innovations,
        rejected=rejected,
        log_likelihood=jnp.where(is_sound[-1], total + rows.evidence.sum(), -jnp.inf),
        status=status_of(rows, carry.alarm),
        _misfit=rows.misfit.sum(),
        _labels=labels,
    )
    return estimate, carry, rows.evidence


def _keys(observed: PyTree) -> tuple[Any, ...] | None:
    """Those of a dictionary of single numbers, which name the sensors."""
    if type(observed) is not dict:
        return None
    shapes = {getattr(part, "shape", None) for part in observed.values()}
    return tuple(sorted(observed)) if shapes == {()} else None


def _viewed(view: View, observe: Flat, t: Array, x: Array) -> tuple[Any, ...]:
    """The state, the inputs, and what the sensors see."""
    return *view(t, x), observe(t, x)


def _part(rows: Marginals, which: int) -> Marginals:
    return Marginals(rows.mean[which], rows.std[which])


def _where(is_sound: Array, rows: Marginals) -> Marginals:
    def masked(x: Array) -> Array:
        return jnp.where(is_sound.reshape(-1, *[1] * (x.ndim - 1)), x, jnp.nan)

    return jax.tree.map(masked, rows)


def _report(status: Status, times: Any, evidence: Array) -> None:
    if status == Status.failed:
        when = times[np.isfinite(evidence).argmin()]
        raise SolveError(f"The filter failed at t = {when}. {Status[status]}")
    if status == Status.diverged:
        warnings.warn(Status[status], RuntimeWarning, stacklevel=4)
