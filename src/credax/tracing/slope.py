"""The matrix of an affine program, as a sum of scalars times matrices.

Traced scalars stay apart from the arrays that they multiply. The matrix of
`nu * (A @ y)` is thus known, up to `nu`, while the caller is still being traced.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from credax.tracing.affine import PRODUCTS, Graph, Node, Step
from credax.tracing.program import bind

# Beyond this many, terms are summed, so that tracing stays quick.
_MAX_TERMS = 6


class Term(NamedTuple):
    """`scale` times `array`. The scale is a traced real number, or None for one."""

    scale: Array | None
    array: Any


def total(terms: list[Term]) -> Array:
    first, *rest = (
        array if scale is None else _scaled(scale, array) for scale, array in terms
    )
    return sum(rest, first)


def slope(graph: Graph) -> list[Term] | None:
    """The matrix A, if the program is proven to be A y + b(t).

    Under `jax.ensure_compile_time_eval`, what no tracer reaches comes out concrete.
    """
    if not graph.result.dependence.constant_slope:
        return None
    (size,), dtype = graph.y.aval.shape, graph.y.aval.dtype
    if not graph.result.dependence.on_y:
        return [Term(None, np.zeros((*graph.result.aval.shape, size), dtype))]
    # What depends on y is held as its response to each unit vector, without its offset.
    terms = {graph.y: [Term(None, jnp.eye(size, dtype=dtype))]}
    for step in _needed(graph):
        if step.outputs[0].dependence.on_y:
            terms.update(zip(step.outputs, _distribute(step, terms), strict=True))
        else:
            _evaluate(step, terms)
    return [Term(scale, array.T) for scale, array in terms[graph.result]]


def _is_offset(step: Step, position: int) -> bool:
    added = position in step.linear and not step.inputs[position].dependence.on_y
    return added and step.outputs[0].dependence.on_y


def _needed(graph: Graph) -> list[Step]:
    nodes, steps = {graph.result}, []
    for step in reversed(graph.steps):
        if nodes.intersection(step.outputs):
            steps.append(step)
            nodes.update(
                x for i, x in enumerate(step.inputs) if not _is_offset(step, i)
            )
    return steps[::-1]


def _evaluate(step: Step, terms: dict[Node, list[Term]]) -> None:
    """Give values to the outputs of a step that y does not reach."""
    values = bind(step.eqn, *(node.value for node in step.inputs))
    for node, value in zip(step.outputs, values, strict=True):
        node.value = value
    # A gather may fill in a constant, which no scale multiplies.
    linear = step.linear and step.eqn.primitive.name != "gather"
    if linear and any(isinstance(value, Tracer) and value.size > 1 for value in values):
        terms.update(zip(step.outputs, _distribute(step, terms), strict=True))


def _terms_of(node: Node, terms: dict[Node, list[Term]]) -> list[Term]:
    if node not in terms:
        value, aval = node.value, node.aval
        number = aval.size == 1 and jnp.issubdtype(aval.dtype, jnp.floating)
        if number and isinstance(value, Tracer):
            terms[node] = [Term(value.reshape(()), np.ones(aval.shape, aval.dtype))]
        else:
            terms[node] = [Term(None, value)]
    return terms[node]


def _distribute(step: Step, terms: dict[Node, list[Term]]) -> list[list[Term]]:
    """The terms of each output, by applying the step to one term at a time."""
    name = step.eqn.primitive.name
    groups: dict[int, tuple[Array | None, dict[int, Array]]] = {}
    for position in step.linear:
        if not _is_offset(step, position):
            for scale, array in _terms_of(step.inputs[position], terms):
                groups.setdefault(id(scale), (scale, {}))[1][position] = array

    factors: list[tuple[Array | None, dict[int, Array]]] = [(None, {})]
    if name in PRODUCTS:
        other = 1 - step.linear[0]
        factors = [(s, {other: x}) for s, x in _terms_of(step.inputs[other], terms)]
    elif name == "div":
        (scale, array), *rest = _terms_of(step.inputs[1], terms)
        if scale is not None and not rest:
            factors = [(1 / scale, {1: array})]

    products = [
        (_product(scale, factor), _apply(step, linear | fixed))
        for scale, linear in groups.values()
        for factor, fixed in factors
    ]
    return [
        _merged([Term(scale, arrays[i]) for scale, arrays in products])
        for i in range(len(step.outputs))
    ]


def _apply(step: Step, given: dict[int, Array]) -> list[Array]:
    """The step at the `given` operands, with its other linear operands at zero."""
    operands, axes = [], []
    for position, node in enumerate(step.inputs):
        if position in given:
            operands.append(given[position])
        elif position in step.linear:
            operands.append(np.zeros(node.aval.shape, node.aval.dtype))
        else:
            operands.append(node.value)
        axes.append(0 if position in given and node.dependence.on_y else None)
    if 0 not in axes:
        return bind(step.eqn, *operands)
    overrides = {"fill_value": 0} if step.eqn.primitive.name == "gather" else {}
    return jax.vmap(lambda *xs: bind(step.eqn, *xs, **overrides), tuple(axes))(
        *operands
    )


def _product(left: Array | None, right: Array | None) -> Array | None:
    return right if left is None else left if right is None else left * right


def _scaled(scale: Array, array: Array) -> Array:
    return scale.astype(array.dtype) * array


def _merged(terms: list[Term]) -> list[Term]:
    merged: dict[int, Term] = {}
    for scale, array in terms:
        earlier = merged.get(id(scale))
        merged[id(scale)] = Term(
            scale, array if earlier is None else earlier.array + array
        )
    terms = list(merged.values())
    return terms if len(terms) <= _MAX_TERMS else [Term(None, total(terms))]
