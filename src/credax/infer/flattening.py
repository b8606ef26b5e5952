"""From what users give to a `System`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import PyTree

from credax.gauss.checks import Numbers, as_key, as_real, is_traced
from credax.gauss.spread import Spread
from credax.infer.dates import Clock
from credax.infer.discrete import Discrete, Map
from credax.infer.doses import Doses
from credax.infer.effort import problem_for
from credax.infer.inputs import Inputs, driven, stepped
from credax.infer.keywords import Choices, Keywords, split
from credax.infer.places import Places
from credax.infer.state import View, size_of, start_of
from credax.infer.structure import Affine, affine_field, is_affine
from credax.infer.system import System
from credax.infer.times import Times
from credax.ode.events import Dose, Jump, flat_amounts, listed
from credax.ode.from_diffrax import as_field
from credax.ode.inputs import OfState, as_components
from credax.ode.layout import Layout
from credax.ode.model import Model
from credax.ode.pose import Options
from credax.tracing.program import Program, trace

# The matrix of an affine field is formed only up to this many unknowns,
MAX_UNKNOWNS = 4096
# or this many where one solve would do instead.
LARGEST_EXPONENTIAL = 512


class Flattened(NamedTuple):
    system: System
    observed: PyTree  # the shapes of one row
    view: View
    places: Callable[[], Places]


def flatten(
    f: Any,
    y0: Any,
    ts: Numbers,
    args: Any,
    observe: Callable[..., PyTree] | None,
    clock: Clock,
    keywords: Keywords,
) -> Flattened:
    (choices, options), f, inputs = split(keywords), as_field(f), Inputs(args)
    times = Times.of(ts, clock.numbers(choices.t0, "t0"))
    model = f if isinstance(f, Model) else None
    dt = _spacing(f, times, options) if isinstance(f, Discrete) else None
    f = f.step if isinstance(f, Discrete) else f

    whole, start = start_of(f, y0)
    process = Spread.of(choices.process_std, choices.process_cov, whole, "process_")
    state = unknowns = whole
    if model:
        unknowns, index = model.restrict(whole), model.places(whole)
        start, process = start.select(index), process.select(index)
    state_size = size_of(unknowns)
    if inputs.nodes:
        start, process = _with_inputs(state_size, start, process, inputs, dt)
        state = unknowns = unknowns, inputs.zeros()
        options = _for_inputs(options, inputs)
        f, args = Partial(driven, f) if dt is None else Partial(stepped, f, dt), inputs
    layout = Layout.of(unknowns)
    mean = layout.flatten(unknowns)
    start, process = (None if x.is_zero() else x for x in (start, process))
    is_known = start is None and process is None and choices.method is None
    if any(layout.is_complex) and (choices.data_adaptive or not is_known):
        raise ValueError(
            "A complex state must follow one path: give a known `y0` and no process "
            "noise, or write its real and imaginary parts as two real arrays."
        )

    view = View(model, inputs, layout)
    example = np.zeros((), mean.dtype), np.zeros(mean.shape, mean.dtype)
    sensors = trace(Partial(View.observed, view, observe), *example)
    observed = sensors.recipe.outputs
    field = OfState(f, args, layout, "f" if dt is None else "step")
    affine = problem = doses = steps = None
    if dt is None:
        affine = _affine(field, example, options, choices, is_known)
    if dt is not None:
        steps = Map.of(trace(field, *example), dt, times, process)
    elif affine is not None and affine.forcing is not None:
        doses = _doses(options.events, layout)
    else:
        problem = problem_for(f, state, times, args, options)
    system = System(
        times,
        mean,
        start,
        process,
        Partial(_flattened, sensors),
        affine,
        problem,
        doses,
        steps,
        state_size,
        bool(choices.data_adaptive),
        has_tolerance=options.rtol is not None or options.dt is not None,
        key=None if choices.key is None else as_key(choices.key),
        gate=_gate(choices.gate),
        **_periods(choices, view, whole, observe, observed, len(mean)),
    )
    if affine and affine.modes and not is_affine(system.observe, mean):
        system = system.entry_by_entry()
    places = functools.partial(Places.of, model, Layout.of(whole), len(mean))
    if choices.method is not None:
        system = dataclasses.replace(
            system, filter=choices.method.located(system, places)
        )
    return Flattened(system, observed, view, places)


def _spacing(f: Discrete, times: Times, options: Options) -> Numbers:
    if listed(options.events) or not (options.mass is options.invariants is None):
        raise ValueError(
            "cx.Discrete takes no `events`, `mass` or `invariants`. Put them in its `step`."
        )
    return f.spacing(times, options.dt)


def _with_inputs(
    size: int, start: Spread, process: Spread, inputs: Inputs, dt: Numbers | None
) -> tuple[Spread, Spread]:
    sizes = [zero.size for zero in inputs.zeros()]
    noises = inputs.process_spreads() if dt is None else inputs.step_spreads(dt)
    start = Spread.joined([(start, size), (Spread(np.ones(())), sum(sizes))])
    return start, Spread.joined([(process, size), *zip(noises, sizes, strict=True)])


def _for_inputs(options: Options, inputs: Inputs) -> Options:
    if options.mass is not None or options.invariants is not None:
        raise ValueError(
            "`mass` and `invariants` cannot be combined with a Gaussian or a GaussMarkov "
            "in `args`. Sample or fit those numbers instead."
        )
    return options._replace(events=inputs.events(options.events), atol=None)


def _gate(gate: Any) -> Numbers | None:
    width = None if gate is None else as_real(gate, "gate")
    if width is not None and (width.ndim or not (is_traced(width) or width > 0)):
        raise ValueError(
            f"`gate` must be a number of standard deviations, not {gate!r}."
        )
    return width


def _periods(
    choices: Choices,
    view: View,
    whole: PyTree,
    observe: Any,
    observed: PyTree,
    size: int,
) -> dict[str, Any]:
    """Of the flat unknowns, and of the flat sensors."""
    dtype, found = jnp.result_type(float), {}
    seen = choices.observed_angles
    if choices.angles is not None:
        periods = as_components(choices.angles, whole, "angles", dtype)
        if seen is None and (observe is None or getattr(observe, "observe", 0) is None):
            # The sensors only pick entries of the state, so they pick their periods too.
            picked = Layout.of(whole).unflatten(periods)
            seen = picked if observe is None else observe(0.0, picked, None)
        elif seen is None:
            raise ValueError(
                "With `angles` and `observe`, also give `observed_angles`: the period of "
                "each entry of a row, or zero where it is no angle."
            )
        periods = periods[view.model.places(whole)] if view.model else periods
        found["periods"] = jnp.pad(periods, (0, size - len(periods)))
    if seen is not None:
        found["observed_periods"] = as_components(
            seen, observed, "observed_angles", dtype
        )
    return found


def _affine(
    field: OfState,
    example: tuple[Any, Any],
    options: Options,
    choices: Choices,
    is_known: bool,
) -> Affine | None:
    only_add = all(
        isinstance(event, Dose) or (isinstance(event, Jump) and event.reset is None)
        for event in listed(options.events)
    )
    is_plain = only_add and options.mass is None and not any(field.layout.is_complex)
    largest = LARGEST_EXPONENTIAL if is_known else MAX_UNKNOWNS
    largest = largest if choices.method is None else choices.method.largest_affine
    if not is_plain or len(example[1]) > largest:
        return None
    return affine_field(trace(field, *example), len(example[1]), is_known)


def _doses(events: Any, layout: Layout) -> Doses | None:
    doses = [event for event in listed(events) if isinstance(event, Dose)]
    if not doses:
        return None
    xp = jnp if is_traced(doses) else np
    rows = [(len(dose.times), flat_amounts(dose, layout)) for dose in doses]
    amounts = xp.vstack([xp.broadcast_to(x, (count, x.shape[1])) for count, x in rows])
    return Doses(
        xp.hstack([x.times for x in doses]), amounts.astype(jnp.result_type(float))
    )


def _flattened(program: Program, t: Array, x: Array) -> Array:
    leaves = jax.tree.leaves(program(t, x))
    return jnp.concatenate([jnp.ravel(leaf) for leaf in leaves]).astype(x.dtype)
