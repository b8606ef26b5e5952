"""Proves from its traced program, never from samples, that fn(t, y) is affine in y."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Literal

GRID_OPERATOR = "credax_grid_operator"
# Primitives that are linear in all of their operands together.
_LINEAR = frozenset(
    """add add_any broadcast_in_dim complex concatenate conj convert_element_type copy
    cumsum device_put fft imag neg optimization_barrier pad real reduce_sum
    reduce_window_sum reshape rev slice split squeeze stack sub tile transpose unstack""".split()  # noqa: SIM905
)
# Linear in either operand while the other is fixed.
PRODUCTS = frozenset({"mul", "dot_general", "conv_general_dilated"})
# Linear in these operands together while the rest are fixed.
_LINEAR_IN = {
    "div": (0,),
    "dynamic_slice": (0,),
    "dynamic_update_slice": (0, 1),
    "gather": (0,),
    "scatter-add": (0, 2),
    "scatter-mul": (0,),
    "scatter-sub": (0, 2),
    "triangular_solve": (1,),
    "tridiagonal_solve": (3,),
}
# Calls with a derivative rule of their own, which opening them would lose.
_RULED_CALLS = frozenset({"custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"})


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Dependence:
    """What a value may depend on. False is proven; True is only not ruled out."""

    on_y: bool = False
    on_t: bool = False
    nonlinear: bool = False
    slope_on_t: bool = False

    @property
    def constant_slope(self) -> bool:
        """Whether the value is A y + b(t)."""
        return not (self.nonlinear or self.slope_on_t)


@dataclasses.dataclass(eq=False)
class Node:
    """An array in the program. Only inputs and constants come with a value."""

    aval: Any
    dependence: Dependence
    value: Any = None


class Step(NamedTuple):
    """One primitive, and the operands in which it is linear, if any."""

    eqn: JaxprEqn
    inputs: list[Node]
    outputs: list[Node]
    linear: Sequence[int]


class Graph(NamedTuple):
    """A program from vector to vector, with nested calls opened."""

    y: Node
    steps: list[Step]
    result: Node


def graph_of(fn: Callable[[Array, Array], Array], size: int) -> Graph:
    """Trace fn(t, y), for a vector y. The proof is in `result.dependence`."""
    dtype = jnp.result_type(float)
    t, y = jax.ShapeDtypeStruct((), dtype), jax.ShapeDtypeStruct((size,), dtype)
    inputs = [Node(t, Dependence(on_t=True)), Node(y, Dependence(on_y=True))]
    steps: list[Step] = []
    (result,) = _walk(jax.make_jaxpr(fn)(t, y), inputs, steps)
    return Graph(inputs[1], steps, result)


def _walk(program: Any, inputs: list[Node], steps: list[Step]) -> list[Node]:
    jaxpr, consts = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    nodes = dict(zip(jaxpr.invars, inputs, strict=True))
    for var, const in zip(jaxpr.constvars, consts, strict=True):
        nodes[var] = Node(var.aval, Dependence(), const)

    def read(var: Any) -> Node:
        if isinstance(var, Literal):
            return Node(var.aval, Dependence(), var.val)
        return nodes[var]

    for eqn in jaxpr.eqns:
        operands = [read(var) for var in eqn.invars]
        varying = [i for i, node in enumerate(operands) if node.dependence.on_y]
        name = eqn.primitive.name
        if name in ("jit", "closed_call") or (varying and name in _RULED_CALLS):
            body = eqn.params.get("call_jaxpr") or eqn.params["jaxpr"]
            outputs = _walk(body, operands, steps)
        else:
            linear = _linear_operands(eqn, varying)
            dependence = _combine([node.dependence for node in operands], linear)
            outputs = [Node(var.aval, dependence) for var in eqn.outvars]
            steps.append(Step(eqn, operands, outputs, linear))
        nodes.update(zip(eqn.outvars, outputs, strict=True))
    return [read(var) for var in jaxpr.outvars]


def _linear_operands(eqn: JaxprEqn, varying: list[int]) -> Sequence[int]:
    name, count = eqn.primitive.name, len(eqn.invars)
    dtypes = [getattr(var.aval, "dtype", bool) for var in eqn.outvars]
    if not all(jnp.issubdtype(dtype, jnp.inexact) for dtype in dtypes):
        return ()
    if (
        name in _LINEAR
        or name == GRID_OPERATOR
        or (name == "integer_pow" and eqn.params["y"] == 1)
    ):
        return range(count)
    if name in PRODUCTS:
        return varying[:1] or (0,)
    if name == "select_n":
        return range(1, count)
    if name == "scatter" and eqn.params["update_jaxpr"] is None:
        return (0, 2)
    if name == "custom_linear_solve":
        return range(count - len(eqn.outvars), count)
    return _LINEAR_IN.get(name, ())


def _combine(operands: list[Dependence], linear: Sequence[int]) -> Dependence:
    fixed = [operand for i, operand in enumerate(operands) if i not in linear]
    on_y = any(operand.on_y for operand in operands)
    return Dependence(
        on_y=on_y,
        on_t=any(operand.on_t for operand in operands),
        nonlinear=any(operand.nonlinear for operand in operands)
        or any(operand.on_y for operand in fixed),
        slope_on_t=any(operand.slope_on_t for operand in operands)
        or (on_y and any(operand.on_t for operand in fixed)),
    )
