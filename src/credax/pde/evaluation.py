"""The rates of a PDE on its grid, with the boundary conditions applied."""

import copy
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.pde.axis import Staggered
from credax.pde.boundary import Gives
from credax.pde.differences import Volumes
from credax.pde.expression import Expr, Kind, On, walk
from credax.pde.operators import Integral, InverseLaplace
from credax.pde.plan import Component, Plan
from credax.pde.stencils import HIGH, LOW, along, end_of, stored, with_end
from credax.tracing.program import bind

# Values that never change, such as coefficients, by a key for each.
Settled = dict[str, Any]


class Place(NamedTuple):
    """The faces along an axis, or just below or above them. Axis zero is the nodes."""

    dim: int = 0
    side: int = 0


NODES = Place()


class Evaluation:
    """Of any expression, at one time and state. What is settled is added to `settled`."""

    tag = (
        "own"  # keeps its settled values apart from those of other kinds of evaluation
    )

    def __init__(
        self,
        plan: Plan,
        numbers: list[Any],
        t: Array,
        free: list[Array],
        settled: Settled,
    ) -> None:
        self.plan, self.numbers, self.t, self.free = plan, numbers, t, free
        self.axes, self.settled = plan.grid.axes, settled
        self._memo: dict[tuple[Expr, Place], Any] = {}

    def at(self, expr: Expr, place: Place = NODES) -> Array:
        """A field's axes have length one where it does not vary."""
        key = expr, place if On.SPACE in expr.on else NODES
        if key not in self._memo:
            self._memo[key] = self._compute(*key)
        return self._memo[key]

    def full(self, expr: Expr, place: Place = NODES) -> Array:
        return self.widened(self.given(expr, place), place)

    def given(self, expr: Expr, place: Place = NODES) -> Array:
        """As `at`, for what is about to meet the state."""
        if On.STATE in expr.on or On.SPACE not in expr.on:
            return self.at(expr, place)
        if not expr.is_constant or not jnp.issubdtype(expr.dtype, jnp.inexact):
            return self.coefficient(expr, place)
        key = f"{self.tag} {expr.serial} {place}"
        if key not in self.settled:
            self.settled[key] = self.coefficient(expr, place)
        return self.settled[key]

    def coefficient(self, expr: Expr, place: Place) -> Array:
        return self.at(expr, place)

    def field(self, component: Component) -> Array:
        """At every node, those that are fixed included."""
        widths = np.array(component.fixed, int)
        u = jnp.pad(self.free[component.state.detail], widths)
        for number, rule in component.rules.items():
            if rule.gives == Gives.VALUE:
                u = with_end(u, rule.dim, rule.end, self.data(number, component)[0])
        return stored(u)

    def data(self, rule: int, component: Component) -> list[Array]:
        return [self.at(array)[component.entry] for array in self.plan.data[rule]]

    def inflow(self, component: Component) -> Array | float:
        """What the given fluxes add to a rate whose own are sealed."""
        total = 0.0
        for number, (_, dim, end, gives, *_) in component.rules.items():
            if gives == Gives.FLUX:
                (flux,) = self.data(number, component)
                none = self.widened(jnp.zeros_like(flux), Place(dim))
                faces = with_end(none, dim, end, flux if end == HIGH else -flux)
                total += self.staggered(dim).from_faces(faces, dim)
        return total

    def pushed(self, outputs: list[Expr], changes: dict[Expr, Array]) -> list[Array]:
        """How the outputs change at the nodes, while all other derivatives stay put."""

        def is_held(x: Expr) -> bool:
            return On.STATE not in x.on or x.kind in _HELD

        held = {(x, NODES): self.at(x) for x in walk(outputs, is_held) if is_held(x)}

        def changed(values: list[Array]) -> list[Array]:
            other = copy.copy(self)
            other._memo = held | {
                (x, NODES): u for x, u in zip(changes, values, strict=True)
            }
            return [other.widened(other.at(x)) for x in outputs]

        tangents = [self.widened(u).astype(x.dtype) for x, u in changes.items()]
        return jax.jvp(changed, ([self.full(x) for x in changes],), (tangents,))[1]

    def widened(self, value: Array, place: Place = NODES) -> Array:
        shape = list(self.plan.grid.shape)
        if place != NODES:
            shape[place.dim] = len(self.staggered(place.dim).faces)
        return jnp.broadcast_to(value, shape)

    def staggered(self, dim: int) -> Staggered:
        axis = self.axes[dim]
        assert isinstance(axis, Staggered)
        return axis

    def _compute(self, expr: Expr, place: Place) -> Array:
        read = self.given if On.STATE in expr.on else self.at
        match expr.kind:
            case Kind.POINTWISE if place == NODES or not expr.detail.only_on_nodes:
                return expr.detail.function(*(read(x, place) for x in expr.inputs))
            case Kind.COORDINATE:
                dim = expr.detail
                points = (
                    self.staggered(dim).faces
                    if place.dim == dim
                    else self.axes[dim].nodes
                )
                return jnp.asarray(along(points, dim, self.plan.rank), expr.dtype)
            case Kind.DERIVATIVE if place.dim == expr.detail.dim:
                if place.side:
                    return self.at(expr, Place(place.dim))
                return self._slope(expr.inputs[0], place.dim)
        return self._on_nodes(expr) if place == NODES else self._on_faces(expr, place)

    def _on_faces(self, expr: Expr, place: Place) -> Array:
        (dim, side), nodal = place, self.widened(self.at(expr))
        axis = self.staggered(dim)
        if side and expr.kind == Kind.STATE and isinstance(axis, Volumes):
            fixed = self.plan.components[expr.detail].fixed[dim]
            return axis.beside_faces(nodal, dim, side > 0, fixed)
        if jnp.issubdtype(expr.dtype, jnp.inexact):
            return axis.to_faces(nodal, dim, 0)
        return (
            axis.to_faces(nodal.astype(self.t.dtype), dim, 0).round().astype(expr.dtype)
        )

    def _on_nodes(self, expr: Expr) -> Any:
        match expr.kind:
            case Kind.STATE:
                return self.field(self.plan.components[expr.detail])
            case Kind.DERIVATIVE:
                return self._derivative(expr)
            case Kind.INVERSE_LAPLACE:
                return InverseLaplace()(self.axes, self.full(expr.inputs[0]))
            case Kind.ENTRY:
                value = jnp.asarray(self.at(expr.inputs[0]))[expr.detail]
                value = jax.lax.broadcast_to_rank(value, self.plan.rank)
                return value if On.SPACE in expr.on else value[(slice(1),) * value.ndim]
            case Kind.STACK:
                fields = jnp.stack([self._stacked(x) for x in expr.inputs])
                return fields.reshape(*expr.detail, *fields.shape[1:])
            case Kind.CALL:
                return self._call(expr)
            case Kind.NUMBER:
                return self.numbers[expr.detail]
        return self.t if expr.kind == Kind.TIME else expr.detail

    def _stacked(self, expr: Expr) -> Array:
        return self.widened(self.at(expr))

    def _call(self, expr: Expr) -> Array:
        (eqn, index), inputs = expr.detail, expr.inputs
        operator = eqn.params.get("operator")
        is_over_box = operator == Integral(tuple(range(-self.plan.rank, 0)))
        if (
            is_over_box
            and inputs[0].kind == Kind.STACK
            and eqn.params["axes"] == self.plan.grid.axes
        ):
            each = [operator(self.axes, self.full(x)) for x in inputs[0].inputs]
            return jnp.stack(each).reshape(inputs[0].detail)
        return bind(eqn, *map(self.at, inputs))[index]

    def _derivative(self, expr: Expr) -> Array:
        (x,), (dim, sealed) = expr.inputs, expr.detail
        axis = self.axes[dim]
        if not isinstance(axis, Staggered):
            degree = 1
            while x.kind == Kind.DERIVATIVE and x.detail.dim == dim:
                (x,), degree = x.inputs, degree + 1
            return axis.derivative(self.full(x), dim, degree)
        if isinstance(axis, Volumes):
            flux = (self.full(x, Place(dim, -1)) + self.full(x, Place(dim, 1))) / 2
        else:
            flux = self.full(x, Place(dim))
        for end in (LOW, HIGH):
            flux = with_end(flux, dim, end, 0) if sealed[end] else flux
        slope = axis.from_faces(flux, dim)
        for end in (LOW, HIGH):
            value = None if sealed[end] else self._at_end(x, dim, end)
            slope = slope if value is None else with_end(slope, dim, end, value)
        return slope

    def _at_end(self, x: Expr, dim: int, end: int) -> Array | None:
        """The derivative of `x` at an end node, where half a cell's balance is not best."""
        is_second = x.kind == Kind.DERIVATIVE and x.detail.dim == dim
        base, axis = x.inputs[0] if is_second else x, self.staggered(dim)
        if base.kind != Kind.STATE or axis.periodic:
            return None
        component = self.plan.components[base.detail]
        if is_second:
            rule = component.rule(Gives.CURVATURE, dim, end)
            return None if rule is None else self.data(rule, component)[0]
        # Transport is stable by that balance. An even derivative meets a given slope on
        # the faces, and an odd one here.
        order = self.plan.orders[:, base.detail, self.plan.rank + dim].max()
        if order < 2 or isinstance(axis, Volumes):
            return None
        given = self._given_slope(component, dim, end) if order % 2 else None
        return (
            end_of(axis.to_faces(self.at(x), dim, 1), dim, end)
            if given is None
            else given
        )

    def _slope(self, x: Expr, dim: int) -> Array:
        """The derivative of `x` on the faces. Given slopes reach it by the chain rule."""
        axis = self.staggered(dim)
        slope = axis.to_faces(self.full(x), dim, 1)
        inside = walk([x], lambda expr: expr.kind in _HELD)
        fields = [
            self.plan.components[y.detail] for y in inside if y.kind == Kind.STATE
        ]
        for end in (LOW, HIGH):
            given = {c.state: self._given_slope(c, dim, end) for c in fields}
            given = {u: value for u, value in given.items() if value is not None}
            if x in given:
                slope = with_end(slope, dim, end, given[x])
            elif given:
                misses = {
                    u: with_end(
                        jnp.zeros_like(self.at(u)),
                        dim,
                        end,
                        value - end_of(axis.to_faces(self.at(u), dim, 1), dim, end),
                    )
                    for u, value in given.items()
                }
                (change,) = self.pushed([x], misses)
                mended = end_of(slope, dim, end) + end_of(change, dim, end)
                slope = with_end(slope, dim, end, mended)
        return slope

    def _given_slope(self, component: Component, dim: int, end: int) -> Array | None:
        if (rule := component.rule(Gives.SLOPE, dim, end)) is None:
            return None
        outward, *loss = self.data(rule, component)
        if loss:
            outward -= loss[0] * end_of(self.at(component.state), dim, end)
        return outward if end == HIGH else -outward


_HELD = frozenset({Kind.STATE, Kind.DERIVATIVE, Kind.INVERSE_LAPLACE})
