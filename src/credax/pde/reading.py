"""From a traced right-hand side to its graph of fields.

A value that is laid out on the nodes is a NumPy array of expressions, one for each
field along its leading axes. So stacking and indexing fields leaves no trace.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal, jaxprs_in_params

from credax.pde.expression import Expr, Kind, On, Operation, Slope
from credax.pde.operators import Axes, Derivative, InverseLaplace
from credax.tracing.affine import GRID_OPERATOR
from credax.tracing.program import bind, equations

POINTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    cbrt ceil clamp complex conj convert_element_type copy cos cosh digamma div eq erf
    erf_inv erfc exp exp2 expm1 floor ge gt imag integer_pow is_finite le lgamma log
    log1p logistic lt max min mul ne neg not or pow real rem round rsqrt select_n sign
    sin sinh sqrt square stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)
OPENED = frozenset({"jit", "closed_call", "checkpoint", "remat2"})

Value = Expr | np.ndarray


class Reader:
    def __init__(self, axes: Axes) -> None:
        self.axes, self.shape = axes, tuple(axis.points for axis in axes)
        self._slopes: dict[tuple[Expr, int], Expr] = {}
        self._uniform: set[Expr] = set()

    def read(self, program: Any, inputs: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(program, "jaxpr", program)
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, value in zip(
            jaxpr.constvars, getattr(program, "consts", ()), strict=True
        ):
            known[var] = Expr.of(Kind.CONSTANT, (), value, var.aval.dtype)

        def value_of(atom: Any) -> Value:
            if isinstance(atom, Literal):
                dtype = atom.aval.dtype  # pyright: ignore[reportAttributeAccessIssue]
                return Expr.of(Kind.CONSTANT, (), np.asarray(atom.val, dtype), dtype)
            return known[atom]

        for eqn in jaxpr.eqns:
            results = self._step(eqn, [value_of(atom) for atom in eqn.invars])
            known.update(zip(eqn.outvars, results, strict=True))
        return [value_of(atom) for atom in jaxpr.outvars]

    def fields(self, value: Value, aval: Any) -> np.ndarray:
        """`value`, which broadcasts against the nodes, as one expression a field."""
        if isinstance(value, np.ndarray):
            return value
        on = value.on & (On.STATE | On.TIME)
        if not self._is_uniform(value, aval):
            on |= On.SPACE | On.ARRAYS
        result = np.empty(self._leading(aval), object)
        for index in np.ndindex(result.shape):
            result[index] = Expr(Kind.ENTRY, (value,), index, value.dtype, on)
        return result

    def whole(self, value: Value) -> Expr:
        if isinstance(value, Expr):
            return value
        return Expr.of(Kind.STACK, value.flat, value.shape, value.flat[0].dtype)

    def _step(self, eqn: JaxprEqn, inputs: list[Value]) -> list[Value]:
        name = eqn.primitive.name
        if name in OPENED:
            return self.read(
                eqn.params.get("call_jaxpr") or eqn.params["jaxpr"], inputs
            )
        if name == GRID_OPERATOR and eqn.params["axes"] == self.axes:
            results = self._operator(eqn, inputs[0])
        else:
            results = self._on_fields(eqn, inputs)
        if results is not None:
            return results
        if any(step.primitive.name == GRID_OPERATOR for step in _inner(eqn)):
            raise ValueError(
                f"`rhs` uses the grid inside `{name}`, where its boundary conditions and "
                "its error cannot be seen. Take the derivatives outside, and choose "
                "between them with jnp.where."
            )
        wholes = [self.whole(value) for value in inputs]
        results = [
            Expr.of(Kind.CALL, wholes, (eqn, index), _aval(var).dtype)
            for index, var in enumerate(eqn.outvars)
        ]
        if self._stays_uniform(eqn, wholes):
            self._uniform.update(results)
        return list(results)

    def _operator(self, eqn: JaxprEqn, value: Value) -> list[Value] | None:
        operator, fields = (
            eqn.params["operator"],
            self.fields(value, eqn.invars[0].aval),
        )
        if isinstance(operator, InverseLaplace):
            return [_each(_inverse_laplace, fields)]
        if not isinstance(operator, Derivative):
            return None
        for _ in range(operator.degree):
            fields = _each(functools.partial(self._slope, operator.dim), fields)
        return [fields]

    def _slope(self, dim: int, x: Expr) -> Expr:
        new = Expr.of(Kind.DERIVATIVE, [x], Slope(dim), x.dtype, On.SPACE)
        return self._slopes.setdefault((x, dim), new)

    def _on_fields(self, eqn: JaxprEqn, inputs: list[Value]) -> list[Value] | None:
        """None unless the equation treats all nodes alike."""
        outputs = [_aval(var) for var in eqn.outvars]
        has_fields = any(isinstance(value, np.ndarray) for value in inputs)
        shapes = {aval.shape[-len(self.shape) :] for aval in outputs}
        if not has_fields or shapes != {self.shape}:
            return None
        name, leading = eqn.primitive.name, self._leading(outputs[0])
        pairs = zip(inputs, eqn.invars, strict=True)
        fields = (self.fields(value, atom.aval) for value, atom in pairs)
        is_ruled = name == "custom_jvp_call" and not leading and _is_pointwise(eqn)
        if name not in POINTWISE and not is_ruled:
            return _rearranged(eqn, fields, leading, len(self.shape))
        function = functools.partial(_pointwise, eqn, is_ruled)
        operation, dtype = Operation(name, function, is_ruled), outputs[0].dtype
        if is_ruled and any(
            _aval(atom).shape != self.shape and not self._is_number(value, atom.aval)
            for value, atom in zip(inputs, eqn.invars, strict=True)
        ):
            return None
        return [_each(lambda *x: Expr.of(Kind.POINTWISE, x, operation, dtype), *fields)]

    def _leading(self, aval: Any) -> tuple[int, ...]:
        return aval.shape[: -len(self.shape)]

    def _is_number(self, value: Value, aval: Any) -> bool:
        return isinstance(value, Expr) and not aval.shape

    def _is_uniform(self, value: Expr, aval: Any) -> bool:
        return value in self._uniform or set(aval.shape[-len(self.shape) :]) <= {1}

    def _stays_uniform(self, eqn: JaxprEqn, inputs: list[Expr]) -> bool:
        if eqn.primitive.name == "broadcast_in_dim":
            first = len(eqn.params["shape"]) - len(self.shape)
            dims, shape = eqn.params["broadcast_dimensions"], _aval(eqn.invars[0]).shape
            return all(d < first or n == 1 for d, n in zip(dims, shape, strict=True))
        pairs = zip(inputs, eqn.invars, strict=True)
        alike = all(self._is_uniform(value, atom.aval) for value, atom in pairs)
        return eqn.primitive.name in POINTWISE and alike


def _rearranged(
    eqn: JaxprEqn, fields: Any, leading: tuple[int, ...], rank: int
) -> list[Value] | None:
    """The result of an equation that only acts along leading axes."""
    name, params = eqn.primitive.name, eqn.params
    old = _aval(eqn.invars[0]).ndim - rank
    axis = params.get("axis", params.get("dimension", 0))
    if name in ("concatenate", "stack") and axis < len(leading):
        return [getattr(np, name)(list(fields), axis)]
    first = next(fields)
    if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        return [first.reshape(leading)]
    if name == "broadcast_in_dim" and params["broadcast_dimensions"][old] == len(
        leading
    ):
        new = set(range(len(leading))) - set(params["broadcast_dimensions"])
        return [np.broadcast_to(np.expand_dims(first, tuple(new)), leading)]
    if name == "slice":
        strides = params["strides"] or [1] * old
        ranges = map(
            slice, params["start_indices"][:old], params["limit_indices"], strides
        )
        return [first[*ranges, ...]]
    if name == "split" and axis < old:
        return list(np.split(first, np.cumsum(params["sizes"])[:-1], axis))
    if name == "unstack" and axis < old:
        return [np.moveaxis(first, axis, 0)[k, ...] for k in range(first.shape[axis])]
    if name == "reduce_sum" and all(axis < old for axis in params["axes"]):
        add = Operation("add", lax.add)
        total = np.frompyfunc(
            lambda *x: Expr.of(Kind.POINTWISE, x, add, x[0].dtype), 2, 1
        ).reduce
        for axis in sorted(params["axes"], reverse=True):
            first = np.asarray(total(first, axis))
        return [first]
    return None


def _inverse_laplace(x: Expr) -> Expr:
    return Expr.of(Kind.INVERSE_LAPLACE, [x], None, x.dtype, On.SPACE)


def _each(function: Any, *fields: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(fields), 1)(*fields))


def _pointwise(eqn: JaxprEqn, holds_shapes: bool, *values: Any) -> Any:
    shapes = [_aval(atom).shape for atom in eqn.invars]
    if not holds_shapes:
        shapes = [np.broadcast_shapes(*map(np.shape, values))] * len(values)
    return bind(eqn, *map(jnp.broadcast_to, values, shapes))[0]


def _is_pointwise(eqn: JaxprEqn) -> bool:
    allowed = POINTWISE | OPENED | {"broadcast_in_dim", "custom_jvp_call"}
    steps = {step.primitive.name for step in _inner(eqn)}
    return len(eqn.outvars) == 1 and steps <= allowed


def _inner(eqn: JaxprEqn) -> list[JaxprEqn]:
    return [step for inner in jaxprs_in_params(eqn.params) for step in equations(inner)]


def _aval(atom: Any) -> Any:
    return atom.aval
