"""A function split into its structure and its numbers.

Passed to `jax.jit`, a `Program` compiles once for each structure. A fresh lambda, or a
new value in a closure or a global, costs at most a trace, and is never missed.
"""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer, eval_jaxpr
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params
from jaxtyping import PyTree

from credax.tracing.fingerprint import LIBRARY_FOLDERS, Unknown, fingerprint
from credax.tracing.powers import cheaper_power
from credax.tracing.pytree import pytree, static

REMEMBERED_TRACES = 128
# These have no forward derivative.
OPAQUE = frozenset({"custom_vjp_call", "pure_callback", "io_callback", "ffi_call"})


class Recipe:
    """A jaxpr that takes (numbers, literals, inputs), compared by its structure."""

    def __init__(self, jaxpr: Jaxpr, outputs: PyTree) -> None:
        self.jaxpr = jaxpr
        self.outputs = outputs
        self._key = _structure(jaxpr), jax.tree.structure(outputs)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Recipe) and self._key == other._key)


@pytree
class Program:
    """A traced function. Its leaves are the numbers that the function closed over."""

    numbers: list[Any]
    literals: Any
    recipe: Recipe = static()

    def __call__(self, *inputs: PyTree) -> PyTree:
        results = eval_jaxpr(self.recipe.jaxpr, [], *self.arguments(*inputs))
        return jax.tree.unflatten(jax.tree.structure(self.recipe.outputs), results)

    def arguments(self, *inputs: PyTree) -> list[Any]:
        """A value for each input of the jaxpr."""
        return [*self.numbers, *self.literals, *jax.tree.leaves(inputs)]


_traces: dict[Hashable, tuple[list[Any], np.ndarray, Recipe]] = {}


def trace(function: Callable[..., PyTree], *examples: PyTree) -> Program:
    """`function`, which may be a pytree, for inputs with the types of `examples`."""
    leaves, structure = jax.tree.flatten(function)
    numbers = [_own(leaf) for leaf in leaves if _is_number(leaf)]
    inputs, input_structure = jax.tree.flatten(examples)
    try:
        code = [None if _is_number(leaf) else fingerprint(leaf) for leaf in leaves]
        types = [jax.typeof(value) for value in (*numbers, *inputs)]
        key = structure, input_structure, jnp.result_type(float), *code, *types
        found = _traces.get(key)
    except (Unknown, TypeError):  # TypeError: a static field that cannot be hashed
        key = found = None

    def rebuilt(numbers: list[Any], examples: PyTree) -> PyTree:
        supply = iter(numbers)
        filled = [next(supply) if _is_number(leaf) else leaf for leaf in leaves]
        return jax.tree.unflatten(structure, filled)(*examples)

    if found is None:
        closed, outputs = jax.make_jaxpr(rebuilt, return_shape=True)(numbers, examples)
        jaxpr, literals = _lift_literals(closed.jaxpr, len(numbers))
        found = (
            list(map(_own, closed.consts)),
            literals,
            _interned(Recipe(jaxpr, outputs)),
        )
        # A callback acts on the very objects that it closed over, not on equal ones.
        is_traced = any(isinstance(constant, Tracer) for constant in closed.consts)
        if key is not None and not is_traced and not closed.effects:
            if len(_traces) >= REMEMBERED_TRACES:
                del _traces[next(iter(_traces))]
            _traces[key] = found
    constants, literals, recipe = found
    return Program([*constants, *numbers], literals, recipe)


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every equation, those of inner jaxprs included."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def bind(equation: JaxprEqn, *operands: Any, **overrides: Any) -> list[Any]:
    """Its results for these operands."""
    primitive = equation.primitive
    params = primitive.get_bind_params(equation.params | overrides)
    result: Any = primitive.bind(*operands, **params)
    return result if primitive.multiple_results else [result]


@functools.lru_cache(maxsize=REMEMBERED_TRACES)
def has_forward_derivative(recipe: Recipe) -> bool:
    return not any(step.primitive.name in OPAQUE for step in equations(recipe.jaxpr))


def _own(value: Any) -> Any:
    """The user may go on to change a NumPy array."""
    return np.array(value) if isinstance(value, np.ndarray) else value


def _is_number(leaf: Any) -> bool:
    """Python's integers stay in the code, since they may be sizes or indices."""
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufc" and not isinstance(leaf, np.integer)
    return isinstance(leaf, jax.Array | float | complex)


@functools.lru_cache(maxsize=REMEMBERED_TRACES)
def _interned(recipe: Recipe) -> Recipe:
    """The first equal recipe, so that later comparisons stop at identity."""
    return recipe


def _lift_literals(jaxpr: Jaxpr, count: int) -> tuple[Jaxpr, np.ndarray]:
    """Make inputs of the constants, and of real scalars after the first `count`."""
    dtype = jnp.result_type(float)
    variables, values = [], []

    def lift(atom: Any) -> Any:
        if not isinstance(atom, Literal) or atom.aval.shape or atom.aval.dtype != dtype:  # pyright: ignore[reportAttributeAccessIssue]
            return atom
        variables.append(Var(atom.aval))
        values.append(atom.val)
        return variables[-1]

    lifted = [
        cheaper_power(equation)
        if equation.primitive.name == "pow"
        else equation.replace(invars=[lift(atom) for atom in equation.invars])
        for equation in jaxpr.eqns
    ]
    results = [lift(atom) for atom in jaxpr.outvars]
    inputs = [
        *jaxpr.constvars,
        *jaxpr.invars[:count],
        *variables,
        *jaxpr.invars[count:],
    ]
    return (
        jaxpr.replace(constvars=[], invars=inputs, outvars=results, eqns=lifted),
        np.array(values, dtype),
    )


def _structure(jaxpr: Jaxpr) -> Hashable:
    names: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, Literal):
            return atom.aval, _parameter(np.asarray(atom.val))
        return atom.aval, names.setdefault(atom, len(names))

    inputs = tuple(map(name, [*jaxpr.constvars, *jaxpr.invars]))
    body = tuple(
        (
            equation.primitive,
            *map(name, [*equation.invars, *equation.outvars]),
            *((key, _parameter(value)) for key, value in _telling(equation).items()),
        )
        for equation in jaxpr.eqns
    )
    return inputs, body, tuple(map(name, jaxpr.outvars))


def _telling(equation: JaxprEqn) -> dict[str, Any]:
    """Its parameters, less a library's derivative rule, which each trace wraps anew."""
    if equation.primitive.name == "custom_jvp_call":
        source = equation.params["call_jaxpr"].jaxpr.debug_info.func_src_info
        if source.partition(" at ")[2].startswith(LIBRARY_FOLDERS):
            return equation.params | {"jvp_jaxpr_fun": source}
    return equation.params


def _parameter(value: Any) -> Hashable:
    if isinstance(value, ClosedJaxpr):
        return _structure(value.jaxpr), _parameter(value.consts)
    if isinstance(value, Jaxpr):
        return _structure(value)
    if isinstance(value, tuple | list):
        return tuple(map(_parameter, value))
    if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, Tracer):
        return value.shape, value.dtype, np.asarray(value).tobytes()
    return object() if type(value).__hash__ is None else value
