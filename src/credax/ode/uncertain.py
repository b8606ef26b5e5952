"""Gaussians in `y0` and `args`, and noise on the field: what users give, made flat."""

from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from credax.gauss import Gaussian
from credax.gauss.spread import Spread
from credax.ode.ensemble import Ensemble
from credax.ode.forms import SecondOrder
from credax.ode.inputs import as_state
from credax.ode.job import Job
from credax.ode.layout import Layout
from credax.ode.limits import require_memory
from credax.ode.model import Model
from credax.ode.pose import Options, pose
from credax.ode.process import require_linearisable
from credax.ode.propagation import Linearised, Propagation, Quadrature, SigmaPoints
from credax.tracing.affine import graph_of
from credax.tracing.program import Program, Recipe, trace
from credax.tracing.pytree import pytree

_proven_linear: WeakKeyDictionary[Recipe, bool] = WeakKeyDictionary()


def gaussians(tree: PyTree) -> list[Gaussian]:
    return list(filter(_is_gaussian, jax.tree.leaves(tree, _is_gaussian)))


def pose_uncertain(
    f: Any,
    y0: Any,
    ts: Any,
    args: Any,
    options: Options,
    rule: Propagation | None,
    process_std: PyTree | None,
    process_cov: Any,
) -> tuple[Ensemble, Any]:
    """The ensemble, and the save times."""
    if not isinstance(rule, Propagation | None):
        raise TypeError(f"`propagation` must be such as cx.Linearised(), not {rule!r}.")
    is_model = isinstance(f, Model)
    if is_model and _is_gaussian(y0):
        y0 = f.start(y0)
    mean_start, mean_args = jax.tree.map(
        lambda leaf: leaf.mean if _is_gaussian(leaf) else leaf,
        (y0, args),
        is_leaf=_is_gaussian,
    )
    job, times, _ = pose(f, mean_start, ts, mean_args, options._replace(dense=False))
    problem, dtype = job.problem, times.dtype

    inputs = gaussians((y0, args))
    sizes = tuple(_layout(gaussian.mean)[1] for gaussian in inputs)
    spreads = [Spread.of(x.std, x.cov, x.mean, "") for x in inputs]
    logged = 0 if problem.agenda is None else problem.agenda.rows

    process = None
    if process_std is not None or process_cov is not None:
        require_linearisable(problem, any(job.layout.is_complex))
        process = _process(f, mean_start, process_std, process_cov).astype(dtype)

    # Members take their steps and their request from `job`.
    shared = Options(
        method=options.method,
        calibration=options.calibration,
        events=options.events,
        mass=options.mass,
        invariants=options.invariants,
        max_events=logged or None,
    )
    y0 = f.start(y0) if is_model else y0
    shifted = trace(
        _Shifted(f, y0, times[np.array([0, -1])], args, shared),
        np.zeros(sum(sizes), dtype),
    )
    if rule is None or not inputs:
        rule = _default_rule(job, shifted, sum(sizes))
    if isinstance(rule, Linearised) and not problem.system.is_differentiable:
        raise ValueError(
            "cx.Linearised() needs the forward derivative of `f`, which a callback or a "
            "`custom_vjp` lacks. Leave `propagation` at its default."
        )
    solves = rule.solves(sum(sizes))
    require_memory(
        solves * (2 * (len(times) + logged) * len(problem.y0) + sum(sizes)),
        dtype,
        f"The {solves} solves for {sum(sizes)} uncertain numbers",
        "Use `propagation=cx.Samples(count, key)` with a smaller count, or fewer times.",
    )
    return Ensemble(job, shifted, spreads, sizes, rule, process), times


def _default_rule(job: Job, shifted: Program, size: int) -> Propagation:
    """Far fewer points are exact if the solution is linear in the inputs."""
    if shifted.recipe not in _proven_linear:
        _proven_linear[shifted.recipe] = _is_linear(job, shifted, size)
    few, many = SigmaPoints(), Quadrature()
    is_enough = _proven_linear[shifted.recipe] and few.solves(size) < many.solves(size)
    return few if is_enough else many


def _is_linear(job: Job, shifted: Program, size: int) -> bool:
    system, agenda, y0 = job.problem.system, job.problem.agenda, job.problem.y0
    constrained = system.mass is not None or system.invariant is not None
    if constrained or (agenda is not None and agenda.resets_state):
        return False

    def rate_and_state(t: Array, both: Array) -> Array:
        t, (offsets, y) = t.astype(y0.dtype), jnp.split(both.astype(y0.dtype), [size])
        member = shifted(offsets)
        rate = member.problem.system.field(t, y)
        return ravel_pytree((rate, member.state(t[None], y[None])))[0]

    return not graph_of(rate_and_state, size + len(y0)).result.dependence.nonlinear


@pytree
class _Shifted:
    """The job, as a function of how far the uncertain numbers are from their means."""

    f: Any
    y0: Any
    ts: Any
    args: Any
    options: Options

    def __call__(self, offsets: Array) -> Job:
        def shifted(leaf: Any) -> Any:
            nonlocal offsets
            if not _is_gaussian(leaf):
                return leaf
            layout, size = _layout(leaf.mean)
            change, offsets = layout.unflatten(offsets[:size]), offsets[size:]
            return jax.tree.map(
                lambda mean, change: mean + change.astype(jnp.result_type(mean)),
                leaf.mean,
                change,
            )

        y0, args = jax.tree.map(shifted, (self.y0, self.args), is_leaf=_is_gaussian)
        return pose(self.f, y0, self.ts, args, self.options, with_grid_error=False)[0]


def _process(f: Any, y0: Any, std: PyTree | None, cov: Any) -> Array:
    """The covariance that the noise adds to the unknowns in unit time."""
    if isinstance(f, Model):
        y0 = f.start(y0)
    state = as_state(f.pair(y0) if isinstance(f, SecondOrder) else y0)[0]
    index = f.places(state) if isinstance(f, Model) else np.arange(_layout(state)[1])
    return Spread.of(std, cov, state, "process_").select(index).matrix(len(index))


def _layout(tree: PyTree) -> tuple[Layout, int]:
    return Layout.of(tree), sum(leaf.size for leaf in jax.tree.leaves(tree))


def _is_gaussian(leaf: Any) -> bool:
    # Every call of `solve` asks, and `isinstance` is slow on Equinox's modules.
    return Gaussian in type(leaf).__mro__
