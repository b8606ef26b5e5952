"""The Kalman filter of an affine model, made for long series."""

import copy
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from credax.assimilation.fused import Outcome, fused
from credax.assimilation.moves import is_steady
from credax.assimilation.parallel import scanned, stretches
from credax.gauss.checks import is_traced
from credax.gauss.spread import Spread
from credax.infer.extended import EKF
from credax.infer.family import Family
from credax.infer.filtering import (
    Carry,
    Pass,
    Setting,
    alarmed,
)
from credax.infer.stepping import Integrated
from credax.infer.structure import is_affine
from credax.infer.system import System
from credax.ode.limits import LARGEST_ARRAY_BYTES, require_memory
from credax.ode.progress import show_progress

# Up to this many unknowns and sensors together, one kernel is quicker than LAPACK.
LARGEST_FUSED = 16


class Kalman(EKF):
    """The exact filter and smoother, for affine models and sensors with Gaussian noise.

    Args:
        parallel: Work on all times at once, by associative scans. That takes several
            times the arithmetic, so it pays only on an accelerator.
    """

    parallel: bool = eqx.field(static=True)
    _is_fused: bool = eqx.field(static=True, repr=False)

    def __init__(self, parallel: bool = False) -> None:
        if not isinstance(parallel, bool | np.bool_):
            raise TypeError(f"`parallel` must be True or False, not {parallel!r}.")
        self.inflation, self.parallel, self._is_fused = None, bool(parallel), False

    def prepared(self, setting: Setting) -> Self:
        system, noise = setting.system, setting.noise
        if not is_affine_gaussian(system, noise):
            raise ValueError(
                "cx.Kalman needs a model and an `observe` that are affine in the state, "
                "and Gaussian noise. Use `method=cx.EKF()`, or leave `method` out."
            )
        method = copy.copy(super().prepared(setting))
        if self.parallel:
            self._check_parallel(setting)
        else:
            is_fused = can_fuse(system, noise, setting.values.shape[1])
            object.__setattr__(method, "_is_fused", is_fused)
        return method

    def run(self, setting: Setting, first: Carry) -> Pass:
        if self.parallel:
            rows, smoothed, last = scanned(self, setting, first)
        elif self._is_fused:
            rows, smoothed, last = _fused((self, setting, first))
        else:
            return super().run(setting, first)
        if setting.progress:
            show_progress(jnp.zeros(()), jnp.ones(()))
        alarm = jax.lax.scan(
            lambda alarm, row: (alarmed(alarm, *row), None),
            first.alarm,
            (rows.misfit, rows.used),
        )[0]
        return Pass(rows, smoothed, first._replace(belief=last, alarm=alarm))

    def _check_parallel(self, setting: Setting) -> None:
        system, noise, cure = setting.system, setting.noise, "Use `parallel=False`."
        if system.gate is not None or system.observed_periods is not None:
            raise ValueError(f"A parallel filter takes no `gate` or angles. {cure}")
        if isinstance(setting.passage, Integrated):
            raise ValueError(
                "A parallel filter cannot step through a field whose matrix changes "
                f"with time. {cure} Or write the model as a cx.Discrete."
            )
        count, sensors = setting.values.shape
        entries = count * (2 * system.size + sensors) ** 2
        require_memory(entries, system.mean.dtype, "A parallel filter", cure)
        if isinstance(noise, Spread) and noise.is_singular():
            means = stretches(setting, self.first(setting).belief).mean
            if not is_traced(means) and not np.isfinite(means).all():
                raise ValueError(
                    "In a parallel filter, exact data need process noise to reach them "
                    f"in every step. {cure} Or give a positive `noise_std`."
                )


def is_affine_gaussian(system: System, noise: Spread | Family) -> bool:
    return (
        isinstance(noise, Spread)
        and system.is_linear()
        and is_affine(system.observe, system.mean)
    )


def can_fuse(system: System, noise: Spread | Family, sensors: int) -> bool:
    """The kernel neither rescales its squares, nor tells exact data from rounding."""
    is_short = system.map is not None and system.map.most is not None
    tables = 2 * len(system.times.order) * system.size**2 * 8
    return (
        (is_short or system.affine is not None)
        and system.size + sensors <= LARGEST_FUSED
        and system.mean.dtype == np.float64
        and isinstance(noise, Spread)
        and not (is_traced(noise) or noise.is_singular())
        and (tables <= LARGEST_ARRAY_BYTES or is_steady(system))
    )


@eqx.filter_custom_jvp
def _fused(inputs: tuple[Kalman, Setting, Carry]) -> Outcome:
    _, setting, first = inputs
    return fused(setting, first.belief)


@_fused.def_jvp
def _fused_jvp(primals: Any, tangents: Any) -> Any:
    """The general loop has derivatives even where a root is singular."""

    def general(inputs: tuple[Kalman, Setting, Carry]) -> Outcome:
        rows, smoothed, last = EKF.run(*inputs)
        return rows, smoothed, last.belief

    return eqx.filter_jvp(general, primals, tangents)
