"""Gaussians in `y0` and `args`, and noise on the field: what users give, made flat."""

import dataclasses
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import PyTree

from credax.gauss import Gaussian
from credax.gauss.spread import Spread
from credax.ode.ensemble import Ensemble
from credax.ode.forms import SecondOrder
from credax.ode.inputs import as_state
from credax.ode.job import Job, Task
from credax.ode.layout import Layout
from credax.ode.limits import require_memory
from credax.ode.model import Model
from credax.ode.pose import Options, pose
from credax.ode.process import require_linearisable
from credax.ode.propagation import Linearised, Propagation, Quadrature, SigmaPoints
from credax.tracing.affine import graph_of
from credax.tracing.program import Program, Recipe, trace

_proven_linear: WeakKeyDictionary[Recipe, bool] = WeakKeyDictionary()


def gaussians(tree: PyTree) -> list[Gaussian]:
    return list(filter(_is_gaussian, jax.tree.leaves(tree, _is_gaussian)))


def means(tree: PyTree) -> PyTree:
    """With its mean in place of each Gaussian."""
    return jax.tree.map(
        lambda leaf: leaf.mean if _is_gaussian(leaf) else leaf,
        tree,
        is_leaf=_is_gaussian,
    )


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
    is_model = isinstance(f, Model)
    if is_model and _is_gaussian(y0):
        y0 = f.start(y0)
    mean_start, mean_args = means((y0, args))
    job, times, _ = pose(f, mean_start, ts, mean_args, options._replace(dense=False))
    problem, system, agenda = job.problem, job.system, job.problem.agenda
    logged = 0 if agenda is None else agenda.rows

    process = None
    if process_std is not None or process_cov is not None:
        require_linearisable(problem, any(job.layout.is_complex))
        process = _process(f, mean_start, process_std, process_cov).astype(times.dtype)

    # Members take their steps and their request from `job`.
    shared = Options(
        method=options.method,
        calibration=options.calibration,
        events=options.events,
        mass=options.mass,
        invariants=options.invariants,
        max_events=logged or None,
    )
    inputs = f.start(y0) if is_model else y0, args
    constrained = system.mass is not None or system.invariant is not None
    if rule is None and (constrained or (agenda is not None and agenda.resets_state)):
        rule = Quadrature()
    posing = Partial(_member, f, times[np.array([0, -1])], shared)
    rows, size = len(times) + logged, len(problem.y0)
    ensemble = ensemble_of(job, posing, inputs, rule, rows, size)
    return dataclasses.replace(ensemble, process=process), times


def ensemble_of(
    job: Task,
    posing: Callable[[PyTree], Task],
    inputs: PyTree,
    rule: Propagation | None,
    rows: int,
    size: int,
) -> Ensemble:
    """`posing` gives the job for values of `inputs`. It saves `rows` states of `size`."""
    if not isinstance(rule, Propagation | None):
        raise TypeError(f"`propagation` must be such as cx.Linearised(), not {rule!r}.")
    uncertain, dtype = gaussians(inputs), job.system.t0.dtype
    sizes = tuple(_layout(gaussian.mean)[1] for gaussian in uncertain)
    spreads = [Spread.of(x.std, x.cov, x.mean, "") for x in uncertain]
    shifted = trace(Partial(_shifted, posing, inputs), np.zeros(sum(sizes), dtype))
    if rule is None or not uncertain:
        rule = _default_rule(shifted, sum(sizes), size, dtype)
    if isinstance(rule, Linearised) and not job.system.is_differentiable:
        raise ValueError(
            "cx.Linearised() needs the forward derivative of `f`, which a callback or a "
            "`custom_vjp` lacks. Leave `propagation` at its default."
        )
    solves = rule.solves(sum(sizes))
    require_memory(
        solves * (2 * rows * size + sum(sizes)),
        dtype,
        f"The {solves} solves for {sum(sizes)} uncertain numbers",
        "Use `propagation=cx.Samples(count, key)` with a smaller count, or fewer times.",
    )
    return Ensemble(job, shifted, spreads, sizes, rule, None)


def _default_rule(
    shifted: Program, inputs: int, size: int, dtype: np.dtype
) -> Propagation:
    """Far fewer points are exact if the solution is linear in the inputs."""

    def laws(t: Array, both: Array) -> Array:
        offsets, y = jnp.split(both.astype(dtype), [inputs])
        return ravel_pytree(shifted(offsets).laws(t.astype(dtype), y))[0]

    if shifted.recipe not in _proven_linear:
        dependence = graph_of(laws, inputs + size).result.dependence
        _proven_linear[shifted.recipe] = not dependence.nonlinear
    few, many = SigmaPoints(), Quadrature()
    is_enough = _proven_linear[shifted.recipe] and few.solves(inputs) < many.solves(
        inputs
    )
    return few if is_enough else many


def _shifted(posing: Callable[[PyTree], Task], inputs: PyTree, offsets: Array) -> Task:
    """The job, as a function of how far the uncertain numbers are from their means."""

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

    return posing(jax.tree.map(shifted, inputs, is_leaf=_is_gaussian))


def _member(f: Any, ts: Any, options: Options, inputs: tuple[Any, Any]) -> Job:
    return pose(f, inputs[0], ts, inputs[1], options, with_grid_error=False)[0]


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
