"""What the traced programs prove: that a field or a sensor is affine."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gauss.checks import Numbers, is_traced
from credax.infer.modes import Modes, modes_of
from credax.infer.staging import hoisted
from credax.tracing.affine import Dependence, graph_of
from credax.tracing.slope import Term, slope, total

# A function of (t, x) that is a pytree of the numbers it closes over.
Flat = Callable[[Array, Array], Array]


class Affine(NamedTuple):
    """The field A x + b."""

    drift: list[Term]
    modes: Modes | None
    forcing: Numbers | None  # None if b changes with time


def affine_field(field: Flat, size: int, is_known: bool) -> Affine | None:
    """None if it is not affine, or if the path `is_known` and has to be solved anyway."""
    dependence, drift = _linear_part(field, size)
    is_forced = dependence.on_t
    if drift is None or (is_known and is_forced):
        return None
    origin = np.zeros(size, jnp.result_type(float))
    return Affine(
        drift, modes_of(drift), None if is_forced else _at_origin(field, origin)
    )


def is_affine(function: Flat, like: Numbers) -> bool:
    return not _dependence(function, like).nonlinear


@jax.jit
def _dependence(function: Flat, like: Numbers) -> Dependence:
    return graph_of(function, len(like)).result.dependence


def affine_sensors(observe: Flat, size: int, ts: Numbers) -> Numbers | None:
    """The matrix of an affine `observe`: one for all times, or one for each."""
    dependence, terms = _linear_part(observe, size)
    if dependence.nonlinear:
        return None
    if terms is None:
        return _jacobians(observe, ts, np.zeros(size, jnp.result_type(float)))
    matrix = total(terms)
    return (matrix if is_traced(matrix) else np.asarray(matrix))[None]


def _linear_part(program: Flat, size: int) -> tuple[Dependence, list[Term] | None]:
    if not is_traced(program):
        return _compiled_linear_part(program, np.zeros(size))
    graph = graph_of(program, size)
    with jax.ensure_compile_time_eval():
        return graph.result.dependence, slope(graph)


@hoisted
def _compiled_linear_part(
    program: Flat, like: Numbers
) -> tuple[Dependence, list[Term] | None]:
    graph = graph_of(program, len(like))
    terms = slope(graph)
    return graph.result.dependence, terms and [Term(None, total(terms))]


@hoisted
def _at_origin(field: Flat, origin: Numbers) -> Array:
    return field(jnp.zeros((), origin.dtype), origin)


@hoisted
def _jacobians(observe: Flat, ts: Numbers, x: Numbers) -> Array:
    return jax.vmap(jax.jacfwd(observe, 1), (0, None))(ts.astype(x.dtype), x)
