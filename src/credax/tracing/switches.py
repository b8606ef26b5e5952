"""Where a traced function switches as time passes, whatever its state.

Each comparison, rounding, table look-up or pulse in time alone gives a label, which is constant
between switches, and margins, which are positive and reach zero at the next switch.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import eval_jaxpr
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from credax.tracing.program import Program

COMPARISONS = frozenset({"lt", "le", "gt", "ge", "max", "min"})
SMOOTH_STEPS = frozenset({"tanh", "logistic", "erf", "erfc", "atan", "cosh"})
MOST_PULSES = 256
CALLS = frozenset(
    {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}
)


class Known(NamedTuple):
    """A value that does not depend on the state. None stands for one that does."""

    value: Any
    timed: bool
    # Where these are zero, it may turn or step so sharply as to make a pulse.
    centres: tuple[Array, ...] = ()


class Switch(NamedTuple):
    labels: Array
    margins: Array


def has_switches(program: Program) -> bool:
    """For a program whose inputs are the time and the state."""
    return _has_switches(program.recipe, len(program.numbers) + len(program.literals))


def switches(program: Program, t: Array) -> Switch:
    """All labels and margins at `t`, as two vectors."""
    found = _in_program(program.recipe.jaxpr, program.arguments(t))
    flat = [[jnp.ravel(part).astype(t.dtype) for part in switch] for switch in found]
    return Switch(*(jnp.concatenate(parts) for parts in zip(*flat, strict=True)))


@functools.lru_cache(maxsize=128)
def _has_switches(recipe: Any, numbers: int) -> bool:
    types = [variable.aval for variable in recipe.jaxpr.invars[: numbers + 1]]
    return bool(jax.eval_shape(functools.partial(_in_program, recipe.jaxpr), types))


def _in_program(jaxpr: Jaxpr, values: list[Any]) -> list[Switch]:
    *numbers, t = values
    state = [None] * (len(jaxpr.invars) - len(values))
    inputs = [*(Known(number, False) for number in numbers), Known(t, True), *state]
    found: list[Switch] = []
    _walk(jaxpr, inputs, found.append)
    return found


def _walk(
    closed: Any, inputs: list[Known | None], emit: Callable[[Switch], None]
) -> list[Known | None]:
    jaxpr = getattr(closed, "jaxpr", closed)
    constants = [Known(constant, False) for constant in getattr(closed, "consts", [])]
    names = [*jaxpr.constvars, *jaxpr.invars]
    known = dict(zip(names, [*constants, *inputs], strict=True))

    def read(atom: Any) -> Known | None:
        return Known(atom.val, False) if isinstance(atom, Literal) else known.get(atom)

    for equation in jaxpr.eqns:
        operands = [read(atom) for atom in equation.invars]
        results = _step(jaxpr, equation, operands, emit)
        known.update(zip(equation.outvars, results, strict=False))
    return [read(atom) for atom in jaxpr.outvars]


def _step(
    jaxpr: Jaxpr,
    equation: JaxprEqn,
    operands: list[Known | None],
    emit: Callable[[Switch], None],
) -> list[Known | None]:
    name, params = equation.primitive.name, equation.params
    is_search = params.get("name") == "searchsorted"
    timed = any(operand and operand.timed for operand in operands)
    if name in CALLS and not is_search and next(jaxprs_in_params(params), None):
        return _walk(params.get("jaxpr", params.get("call_jaxpr")), operands, emit)
    if name == "cond" and timed:
        for branch in params["branches"]:
            _walk(branch, operands[1:], emit)
    if name == "scan" and timed and not is_search:
        _in_scan(equation, operands, emit)
    values = [operand.value for operand in operands if operand]
    opaque = equation.effects or "callback" in name
    if len(values) < len(operands) or opaque:
        return []
    variables = {
        atom: value
        for atom, value in zip(equation.invars, values, strict=True)
        if not isinstance(atom, Literal)
    }
    alone = jaxpr.replace(
        constvars=[], invars=list(variables), outvars=equation.outvars, eqns=[equation]
    )
    results = eval_jaxpr(alone, [], *variables.values())
    centres = ()
    if timed:
        centres = _follow_pulses(equation, [x for x in operands if x], emit)
        for switch in _switches_of("search" if is_search else name, values, results[0]):
            emit(switch)
    return [Known(result, timed, centres) for result in results]


def _follow_pulses(
    equation: JaxprEqn, operands: list[Known], emit: Callable[[Switch], None]
) -> tuple[Array, ...]:
    """A smooth pulse is far easier to step over than into, so its centre is a switch.

    That is a square under an exponential, or either of them in a denominator.
    """
    name, last = equation.primitive.name, operands[-1]
    power = equation.params.get("y", 1) if name == "integer_pow" else 1
    is_square = name in ("square", "pow") or power > 1
    is_square |= name == "mul" and equation.invars[0] is equation.invars[1]
    pulses, own = (), (operands[0].value,) if operands[0].timed else ()
    if name in SMOOTH_STEPS:
        pulses = own
    elif name in ("exp", "div", "rsqrt") or power < 0:
        pulses = last.centres
    for centre in pulses:
        if centre.size <= MOST_PULSES and not jnp.iscomplexobj(centre):
            emit(_sign_of(centre))
    if is_square or name == "exp":
        return own
    return (
        () if pulses else tuple(c for operand in operands for c in operand.centres)[:8]
    )


def _in_scan(
    equation: JaxprEqn, operands: list[Known | None], emit: Callable[[Switch], None]
) -> None:
    """The body's switches for each row. Of the carry, only a counter is followed."""
    body = equation.params["jaxpr"]
    inner = body.jaxpr.invars
    stacked = _gains_axis(equation.invars, inner)
    carried = _gains_axis(equation.outvars, body.jaxpr.outvars).count(False)
    first = len(inner) - sum(stacked) - carried
    made_by = {variable: step for step in body.jaxpr.eqns for variable in step.outvars}

    def at_row(position: int, row: Array) -> Known | None:
        operand = operands[position]
        if operand is None or position < first:
            return operand
        if stacked[position]:
            return operand._replace(value=jnp.asarray(operand.value)[row])
        result = body.jaxpr.outvars[position - first]
        step = None if isinstance(result, Literal) else made_by.get(result)
        if step and step.primitive.name == "add" and step.invars[0] is inner[position]:
            stride = step.invars[1]
            if isinstance(stride, Literal):
                value = operand.value + row.astype(stride.aval.dtype) * stride.val  # pyright: ignore[reportAttributeAccessIssue]
                return operand._replace(value=value)
        return None

    def in_row(row: Array) -> list[Switch]:
        found: list[Switch] = []
        _walk(body, [at_row(i, row) for i in range(len(operands))], found.append)
        return found

    for switch in jax.vmap(in_row)(jnp.arange(equation.params["length"])):
        emit(switch)


def _gains_axis(outer: Sequence[Any], inner: Sequence[Any]) -> list[bool]:
    return [a.aval.ndim > b.aval.ndim for a, b in zip(outer, inner, strict=True)]


def _switches_of(name: str, values: list[Any], result: Array) -> Iterator[Switch]:
    x = jnp.asarray(values[-1] if name == "search" else values[0])
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return
    if name in COMPARISONS:
        yield _sign_of(x - values[1])
    elif name in ("abs", "sign"):
        yield _sign_of(x)
    elif name == "clamp":
        yield from (_sign_of(values[1] - end) for end in (values[0], values[2]))
    elif name in ("floor", "ceil", "round"):
        yield _whole_part(x + 0.5 * (name == "round"))
    elif name == "convert_element_type" and jnp.issubdtype(result.dtype, jnp.integer):
        yield _whole_part(x)
    elif name == "rem":
        yield _whole_part(x / values[1])
    elif name == "search":
        knots = jnp.pad(
            values[0].astype(x.dtype), 1, constant_values=(-jnp.inf, jnp.inf)
        )
        yield Switch(result, jnp.stack([x - knots[result], knots[result + 1] - x]))


def _sign_of(x: Array) -> Switch:
    return Switch(jnp.sign(x), jnp.abs(x))


def _whole_part(x: Array) -> Switch:
    whole = jnp.floor(x)
    return Switch(whole, jnp.stack([x - whole, whole + 1 - x]))
