"""Priors with given lengths, for `GP.condition`: in closed form where there is one."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.checks import Numbers, is_traced
from credax.gp.domains import as_domain
from credax.gp.exact.charts import Chart, atlas
from credax.gp.exact.inputs import checked_count, checked_seconds, require_varieties
from credax.gp.exact.priors import TOO_FAR, Superposition
from credax.gp.exact.readings import balanced
from credax.gp.exact.spectrum import Spectrum, chart_choices, spread, waves_of
from credax.gp.exact.system import as_system
from credax.gp.exact.waves import Frame
from credax.gp.kernels import Custom
from credax.gp.operators import Constant, Partial, Unknown
from credax.gp.parameters import as_size
from credax.gp.priors import Independent
from credax.gp.process import GP
from credax.gp.rows import Sites

FEATURES = 2048


def exact_prior(
    equations: Any,
    length: Any,
    std: Any = 1.0,
    *,
    domain: Any = None,
    features: int | None = None,
    time_limit: float = 60.0,
) -> GP:
    """A prior of exact solutions, whose free frequencies are Gaussian. Nothing is fitted.

    Its kernel has a closed form for no equation, for transport, and for heat with any
    drift and decay. Otherwise its frequencies are sampled.

    Args:
        equations: As in `solve_exact`. For no equation, give `0 * u`.
        length: That of a squared-exponential start: one number, or a dictionary by
            coordinate.
        std: The size of the largest unknown.
        domain: A `gp.Box` on which the solutions are of that size. For heat, its first
            time is the start. By default it is the origin alone.
        features: How many to sample; by default 2048.
        time_limit: The seconds that Macaulay2 may take, where it is needed.
    """
    box = None if domain is None else as_domain(domain).bounds
    ranges = box.ranges if box else {}
    given = (
        {str(k): x for k, x in length.items()} if isinstance(length, Mapping) else {}
    )
    system = as_system(equations, [*given, *ranges]).as_real()
    names = system.coordinates
    given = given or dict.fromkeys(names, length)
    lengths = np.array(
        [_number(given[n], "length") if n in given else 0 for n in names]
    )
    lengths, sizes = balanced(system, lengths)
    sizes = sizes / sizes.max()
    low, high = np.array([ranges.get(name, (0, 0)) for name in names], float).T
    frame = Frame(
        names,
        system.unknowns,
        (low + high) / 2,
        lengths,
        (high - low) / 2 / lengths,
        sizes,
    )
    varieties = require_varieties(atlas(system.matrix, checked_seconds(time_limit)))
    charts = chart_choices(
        [[c.rescaled(lengths, sizes) for c in v] for v in varieties]
    )[0]

    spectrum = Spectrum(np.ones(len(names)), 1e-12)
    nodes = spread(charts, spectrum, checked_count(features, 4096) or FEATURES, 1e-12)
    stds = np.exp(np.concatenate([each.log_variances(spectrum) for each in nodes]) / 2)
    std = _number(std, "std", may_be_traced=True)
    parts = 0 * stds, np.zeros((len(stds), 0)), std * stds / np.sqrt(len(charts))
    if len(sizes) == len(charts) == 1 and (flow := _as_flow(charts[0])):
        time, _, _, diffusion = flow
        # The start is the end of the domain from which waves decay.
        start = np.where(time * np.trace(diffusion) < 0, high, low)
        frame = Frame(names, system.unknowns, start, lengths, 0 * start, sizes)
        return GP(
            ClosedForm(
                frame, waves_of(nodes, frame), *parts, *_kernel(frame, flow, std)
            )
        )
    return GP(Superposition(frame, waves_of(nodes, frame), *parts))


class ClosedForm(Superposition):
    """The kernel of u_t = decay u + drift·∇u + ∇·(diffusion ∇u). Waves serve only to sample."""

    exact: Independent
    ages: Numbers  # the rate at which each coordinate widens the start most

    def mean(self, sites: Sites) -> Array:
        return jnp.zeros(sites.size)

    def variance(self, sites: Sites) -> Array:
        return self.exact.variance(sites)

    def covariance(self, left: Sites, right: Sites) -> Array:
        return self.exact.covariance(left, right)

    def times(self, left: Sites, right: Sites, vector: Array) -> Array:
        return self.exact.times(left, right, vector)

    def _check_reach(self, ends: np.ndarray) -> None:
        if np.min(ends @ np.asarray(self.ages)) <= -1 / 4:
            raise ValueError(TOO_FAR)


def _kernel(frame: Frame, flow: tuple, std: Numbers) -> tuple[Independent, np.ndarray]:
    """The Gaussian integral over frequencies, and the `ages` that bound where it exists."""
    time, decay, drift, diffusion = flow
    rates, turn = np.linalg.eigh(diffusion)
    # Space is the other coordinates, moved with the drift and turned to the main axes.
    space = turn.T @ (np.diag(1 - time) + np.outer(drift, time))

    def kernel(a: Array, b: Array, std: Array) -> Array:
        a, b = ((jnp.atleast_1d(z) - frame.centre) / frame.lengths for z in (a, b))
        age = time @ (a + b)
        widths = 1 + 2 * rates * age
        exponent = (space @ (a - b)) ** 2 / widths + jnp.log(widths)
        return std**2 * jnp.exp(decay * age - exponent.sum() / 2)

    unknown = Unknown(Partial(frame.unknowns[0]))
    prior = Independent(unknown, Custom(kernel, frame.coordinates, std), 0.0)
    return prior, time * rates[abs(rates).argmax()]


def _as_flow(chart: Chart) -> tuple | None:
    """The axis of time as a unit vector, then decay, drift and diffusion, if there are such."""
    axes = len(chart.powers[0])
    steps, origin = np.eye(axes, dtype=int), np.zeros((1, axes))
    if not chart.triangle:
        return np.zeros(axes), 0.0, np.zeros(axes), np.zeros((axes, axes))
    (axis, polynomial), *others = chart.triangle.items()
    degrees = polynomial.powers.sum(1) + polynomial.powers[:, axis]
    if others or chart.width > 1 or degrees.max() > 2:
        return None
    slope = np.real(polynomial.gradient(origin)).ravel()
    curvature = np.array(
        [np.real(polynomial.d(e).gradient(origin)).ravel() for e in steps]
    )
    decay, drift = (
        -polynomial.at(origin).item().real / slope[axis],
        -slope / slope[axis],
    )
    diffusion = -curvature / 2 / slope[axis]
    rates = np.linalg.eigvalsh(diffusion)
    if rates.min() * rates.max() < -1e-12 * abs(rates).max() ** 2:
        return None
    return steps[axis] * 1.0, decay, drift + steps[axis], diffusion


def _number(value: Any, name: str, may_be_traced: bool = False) -> Numbers:
    size = as_size(value, name)
    if (
        not isinstance(size, Constant)
        or size.value.ndim
        or (is_traced(size) and not may_be_traced)
    ):
        raise TypeError(
            f"`{name}` must be a plain number, not {value!r}. To have it fitted, use "
            "gp.solve_exact."
        )
    return size.value
