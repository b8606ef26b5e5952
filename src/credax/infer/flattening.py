"""From what users give to a `System`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import ArrayLike, PyTree

from credax.gauss import Gaussian
from credax.gauss.checks import Numbers, as_real_tree, is_list_of_numbers, is_traced
from credax.gauss.spread import Spread
from credax.infer.dates import Clock
from credax.infer.doses import Doses
from credax.infer.effort import problem_for
from credax.infer.inputs import Inputs, driven
from credax.infer.structure import Affine, affine_field
from credax.infer.system import System
from credax.infer.times import Times
from credax.ode.events import Dose, Jump, flat_amounts, listed
from credax.ode.forms import SecondOrder
from credax.ode.from_diffrax import as_field
from credax.ode.inputs import OfState, as_state
from credax.ode.layout import Layout
from credax.ode.model import Model
from credax.ode.pose import Options
from credax.tracing.program import Program, trace
from credax.tracing.pytree import pytree

# The matrix of an affine field is formed only up to this many unknowns,
MAX_UNKNOWNS = 4096
# or this many where one solve would do instead.
LARGEST_EXPONENTIAL = 512


class Keywords(TypedDict, total=False):
    """Those of `log_likelihood`, which the other calls share."""

    t0: Any
    process_std: PyTree | None
    process_cov: ArrayLike | None
    data_adaptive: bool
    dt: ArrayLike | None
    dtmax: ArrayLike | None
    rtol: ArrayLike | None
    atol: PyTree | None
    events: Any
    mass: PyTree | None
    invariants: Callable[..., PyTree] | None
    method: Any
    max_steps: int | None
    max_events: int | None


@pytree
class View:
    """The user's state and `args`, from the flat unknowns."""

    model: Model | None
    inputs: Inputs
    layout: Layout

    def __call__(self, t: Array, x: Array) -> tuple[PyTree, Any]:
        """The state, and the values of the inputs alone."""
        y, states = self._parts(x)
        whole = self._whole(t, y, self.inputs.filled(states))
        return whole, self.inputs.filled(states, keep_others=False)

    def observed(self, observe: Callable | None, t: Array, x: Array) -> PyTree:
        y, states = self._parts(x)
        args = self.inputs.filled(states) if states else self.inputs.args
        y = self._whole(t, y, args)
        try:
            return as_real_tree(
                y if observe is None else observe(t, y, args), "observe"
            )
        except TypeError as error:
            error.add_note("`observe` is called as observe(t, y, args).")
            raise

    def _parts(self, x: Array) -> tuple[PyTree, list[Array]]:
        unknowns = self.layout.unflatten(x)
        return unknowns if self.inputs.nodes else (unknowns, [])

    def _whole(self, t: Array, y: PyTree, args: Any) -> PyTree:
        return self.model.expand(t, y, args) if self.model else y


class Flattened(NamedTuple):
    system: System
    observed: PyTree  # the shapes of one row
    view: View


def flatten(
    f: Any,
    y0: Any,
    ts: Numbers,
    args: Any,
    observe: Callable[..., PyTree] | None,
    clock: Clock,
    keywords: Keywords,
) -> Flattened:
    if unknown := keywords.keys() - Keywords.__optional_keys__:
        raise TypeError(
            f"There is no keyword `{min(unknown)}`. Those for the model and its solver "
            f"are {', '.join(Keywords.__annotations__)}."
        )
    if observe is not None and not callable(observe):
        raise TypeError("`observe` must be a function observe(t, y, args).")
    given: dict[str, Any] = dict(keywords)
    t0 = given.pop("t0", None)
    times = Times.of(ts, None if t0 is None else clock.numbers(t0, "t0"))
    noise = given.pop("process_std", None), given.pop("process_cov", None)
    data_adaptive, f = bool(given.pop("data_adaptive", False)), as_field(f)
    options, inputs = Options(**given, throw=False), Inputs(args)
    model = f if isinstance(f, Model) else None

    state, start = _start(f, y0)
    spreads = start, Spread.of(*noise, state, "process_")
    unknowns = state
    if model:
        unknowns, places = model.restrict(state), model.places(state)
        spreads = [spread.select(places) for spread in spreads]
    if inputs.nodes:
        spreads = _with_inputs(unknowns, spreads[0], spreads[1], inputs, options)
        state = unknowns = unknowns, inputs.zeros()
        options = options._replace(events=inputs.events(options.events), atol=None)
        f, args = Partial(driven, f), inputs
    layout = Layout.of(unknowns)
    mean = layout.flatten(unknowns)
    start, process = (None if spread.is_zero() else spread for spread in spreads)
    is_known = start is None and process is None
    if any(layout.is_complex) and (data_adaptive or not is_known):
        raise ValueError(
            "A complex state must follow one path: give a known `y0` and no process "
            "noise, or write its real and imaginary parts as two real arrays."
        )

    view = View(model, inputs, layout)
    example = np.zeros((), mean.dtype), np.zeros(mean.shape, mean.dtype)
    sensors = trace(Partial(View.observed, view, observe), *example)
    affine = _affine(OfState(f, args, layout, "f"), example, options, is_known)
    is_exact = affine is not None and affine.forcing is not None
    problem = None if is_exact else problem_for(f, state, times, args, options)
    doses = _doses(options.events, layout) if is_exact else None
    has_tolerance = any(x is not None for x in (options.rtol, options.dt))
    observe = Partial(_flattened, sensors)
    system = System(
        times,
        mean,
        start,
        process,
        observe,
        affine,
        problem,
        doses,
        data_adaptive,
        has_tolerance,
    )
    return Flattened(system, sensors.recipe.outputs, view)


def _start(f: Any, y0: Any) -> tuple[PyTree, Spread]:
    """The mean of the whole state, in the default precision, and its flat spread."""

    def is_whole(node: Any) -> bool:
        return isinstance(node, Gaussian) or is_list_of_numbers(node)

    def mean_of(node: Any) -> Any:
        return node.mean if isinstance(node, Gaussian) else node

    def typed(leaf: Numbers) -> Numbers:
        return leaf.astype(
            jnp.result_type(complex if leaf.dtype.kind == "c" else float)
        )

    y0 = f.start(y0) if isinstance(f, Model) else y0
    mean = jax.tree.map(mean_of, y0, is_leaf=is_whole)
    state = as_state(f.pair(mean) if isinstance(f, SecondOrder) else mean)[0]
    leaves = jax.tree.leaves(state)
    if not all(is_traced(leaf) or np.isfinite(leaf).all() for leaf in leaves):
        raise ValueError("`y0` holds NaN or infinity. Give finite numbers.")
    parts = [
        (Spread.of(node.std, node.cov, node.mean, ""), _size(node.mean))
        if isinstance(node, Gaussian)
        else (Spread.of(None, None, None, ""), _size(as_state(node)[0]))
        for node in jax.tree.leaves(y0, is_whole)
    ]
    return jax.tree.map(typed, state), Spread.joined(parts)


def _size(tree: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def _with_inputs(
    unknowns: PyTree, start: Spread, process: Spread, inputs: Inputs, options: Options
) -> tuple[Spread, Spread]:
    if options.mass is not None or options.invariants is not None:
        raise ValueError(
            "`mass` and `invariants` cannot be combined with a Gaussian or a GaussMarkov "
            "in `args`. Sample or fit those numbers instead."
        )
    size, stds = _size(unknowns), inputs.process_std()
    white = Spread(np.ones(())), sum(map(len, stds))
    return Spread.joined([(start, size), white]), Spread.joined(
        [(process, size), *((Spread(std), len(std)) for std in stds)]
    )


def _affine(
    field: OfState, example: tuple[Any, Any], options: Options, is_known: bool
) -> Affine | None:
    events, size = listed(options.events), len(example[1])
    only_add = all(
        isinstance(event, Dose) or (isinstance(event, Jump) and event.reset is None)
        for event in events
    )
    if size > MAX_UNKNOWNS and not is_known:
        raise ValueError(
            f"With an uncertain start or process noise, a model may have "
            f"{MAX_UNKNOWNS} unknowns, and this has {size}. Use a coarser "
            "grid, or a known `y0`."
        )
    is_plain = only_add and options.mass is None and not any(field.layout.is_complex)
    if not is_plain or (is_known and size > LARGEST_EXPONENTIAL):
        return None
    return affine_field(trace(field, *example), size, is_known)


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
