"""From equations and data to a process of solutions, in one call."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import eval_context

from credax.gauss.checks import Numbers, is_traced
from credax.gp.domains import as_domain
from credax.gp.exact.charts import atlas, polynomial_charts
from credax.gp.exact.evidence import Fitted
from credax.gp.exact.inputs import checked_count, checked_seconds, require_varieties
from credax.gp.exact.learning import (
    FEWEST_FEATURES,
    fit_spectrum,
    posterior,
    unresolved,
)
from credax.gp.exact.priors import Superposition, check_names
from credax.gp.exact.readings import Reading, framed, read
from credax.gp.exact.rough import Belief, with_rough_rival
from credax.gp.exact.sparse import MOST_LINES, fit_lines
from credax.gp.exact.spectrum import chart_choices
from credax.gp.exact.system import System, as_system
from credax.gp.exact.waves import Frame
from credax.gp.functionals import nodes
from credax.gp.information import Information, flattened
from credax.gp.parameters import Parameter
from credax.gp.process import GP
from credax.ode.progress import show_progress

# Information whose noise was stated contradicts the equations if the fit needs this many
# times as much, and more than this share of the values.
MISS_OF_NOISE, MISS_OF_VALUES = 5, 0.1


class ExactGP(GP):
    """A `GP` from `solve_exact`. Conditioning it further fits its prior no more.

    Attributes:
        exponents: For each coordinate, the s of the waves exp(s·z) that the sparse
            process learned. Their imaginary parts are the frequencies.
    """

    exponents: dict[str, Numbers]
    _log_density: Numbers
    _count: int = eqx.field(static=True)

    def __init__(
        self, fitted: Fitted, belief: Belief, frame: Frame, exponents: np.ndarray
    ) -> None:
        evidence, settings = fitted.evidence, fitted.settings
        super().__init__(jax.device_put(Superposition(frame, *belief)))
        free = sorted({axis for chart in evidence.charts for axis in chart.free})
        lengths = frame.lengths * settings.spectrum.lengths
        found = {f"length.{frame.coordinates[axis]}": lengths[axis] for axis in free}
        noises = _noises(fitted)
        for i, noise in enumerate(noises, 1):
            found["noise_std" + f" {i}" * (len(noises) > 1)] = noise.mean()
        self.parameters = self._held = found
        self.exponents = dict(
            zip(frame.coordinates, (exponents / frame.lengths).T, strict=True)
        )
        each = np.log(np.sqrt(2 * np.pi) * np.concatenate(noises))
        self._log_density, self._count = (
            -fitted.weighed.ridge.cost - each.sum(),
            len(each),
        )

    @property
    def log_marginal_likelihood(self) -> Array:
        """The log-density of all the information, at the likeliest settings."""
        later = super().log_marginal_likelihood if self.information else 0
        return jnp.asarray(self._log_density + later)

    def __repr__(self) -> str:
        count = self._count + sum(each.functional.size for each in self.information)
        _, *fitted = super().__repr__().splitlines()
        return "\n".join([f"GP of exact solutions, given {count} values", *fitted])


def solve_exact(
    equations: Any,
    *information: Information | Sequence[Any],
    sparse: bool = False,
    domain: Any = None,
    features: int | None = None,
    progress: bool | None = None,
    time_limit: float = 60.0,
) -> ExactGP:
    """The process whose mean and samples solve `equations` exactly, given some data.

    Lengths, smoothness, amplitudes and noise are fitted by marginal likelihood, at a cost
    linear in the data. The search runs in SciPy, so it cannot stand under `jit`, `vmap`
    or `grad`. The result's methods can.

    Args:
        equations: An expression that is to be zero, or a list of them. They must be
            linear and homogeneous, with constant coefficients.
        *information: `gp.Data`, `gp.Equation` and `gp.boundary`, linear in the unknowns.
        sparse: Also learn single frequencies. This suits a solution of a few waves.
        domain: A `gp.Box` around where you will predict, if that is beyond the data.
        features: How many to sample from the spectrum: by default 512 to 2048, as the
            data need. If `sparse`, the most frequencies to learn: by default 48.
        progress: Show a progress bar. By default the sparse process does, and so does
            a fit to over 1000 values.
        time_limit: The seconds that Macaulay2 may take, where it is needed.
    """
    given = _checked(flattened(information))
    features = checked_count(features, 256 if sparse else 4096)
    terms = [term for each in given for term in each.functional.terms]
    named = {need.unknown for term in terms for need in term.expression.needs}
    axes = {name for term in terms for name in term.points}
    system = as_system(equations, axes, named).as_real()
    for term in terms:
        check_names(term, system.coordinates, system.unknowns)
    box = None if domain is None else as_domain(domain).bounds
    varieties = require_varieties(atlas(system.matrix, checked_seconds(time_limit)))

    with eval_context():  # numbers that jit closes over are still numbers
        readings = [read(each) for each in given]
        frame, readings = framed(system, [r for r in readings if len(r.values)], box)
        is_long = sparse or sum(len(r.values) for r in readings) > 1000
        report = _reporter(is_long if progress is None else progress)
        fitted, belief, exponents = _fit(
            system, varieties, readings, frame, sparse, features, report
        )
        report(1)
        _require_agreement(fitted, readings)
        return ExactGP(fitted, belief, frame, exponents)


def _fit(
    system: System,
    varieties: list,
    readings: Sequence[Reading],
    frame: Frame,
    sparse: bool,
    features: int | None,
    report: Callable[[float], None],
) -> tuple[Fitted, Belief, np.ndarray]:
    *varieties, polynomials = (
        [chart.rescaled(frame.lengths, frame.sizes) for chart in charts]
        for charts in [*varieties, polynomial_charts(system.matrix)]
    )
    choices = chart_choices(varieties)
    count, share = (FEWEST_FEATURES, 0.3) if sparse else (features, 0.99)
    fitted = fit_spectrum(
        choices, polynomials, readings, frame, count, lambda x: report(share * x)
    )
    exponents = np.zeros((0, len(frame.lengths)), complex)
    if sparse:
        most = features or MOST_LINES
        fitted, exponents = fit_lines(
            fitted, readings, frame, most, lambda x: report(share + 0.65 * x)
        )
    waves = fitted.evidence.waves
    belief = Belief(waves, *posterior(fitted), unresolved(fitted, frame))
    charts = choices[-1] + polynomials[:1]
    return fitted, with_rough_rival(belief, fitted, charts, frame), exponents


def _checked(given: list[Information]) -> list[Information]:
    if not given:
        raise TypeError(
            "Give some gp.Data after the equations. For a prior alone, use gp.exact_prior."
        )
    if is_traced(given):
        raise TypeError(
            "gp.solve_exact fits with SciPy, so it cannot run under jit, vmap or grad. "
            "There, use gp.exact_prior(equations, length).condition(data)."
        )
    for each in given:
        if not each.functional.is_linear or nodes(each, Parameter):
            raise ValueError(
                f"The {type(each).__name__} on {each.functional} is nonlinear or holds a "
                "gp.Parameter. Leave it out here, and give it to the result's `condition`."
            )
    return given


def _noises(fitted: Fitted) -> list[np.ndarray]:
    pairs = zip(fitted.evidence.readings, fitted.settings.noise, strict=True)
    return [reading.noise * np.exp(factor) for reading, factor in pairs]


def _require_agreement(fitted: Fitted, readings: Sequence[Reading]) -> None:
    for reading, noise in zip(readings, _noises(fitted), strict=True):
        allowed = max(
            MISS_OF_NOISE * reading.noise.mean(), MISS_OF_VALUES * reading.unit
        )
        if reading.is_stated and noise.mean() > allowed:
            raise ValueError(
                f"No solution was found that meets the information on {reading.name}: it is "
                f"missed by about {noise.mean():.2g}. Check the equations and the values. If "
                "those are noisy, leave `noise_std` out; if very fine, raise `features`."
            )


def _reporter(is_shown: bool) -> Callable[[float], None]:
    reached = 0.0

    def report(share: float) -> None:
        nonlocal reached
        if is_shown and share > reached:
            jax.block_until_ready(_show(reached, float(share)))
            reached = float(share)

    return report


_show = jax.jit(show_progress)
