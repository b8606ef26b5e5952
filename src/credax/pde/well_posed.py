"""Whether each side has as many conditions as the equation's derivatives call for."""

import functools

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.gauss.checks import is_traced
from credax.pde.boundary import Gives
from credax.pde.differences import Volumes
from credax.pde.expression import Kind, On
from credax.pde.lines import Lines
from credax.pde.plan import Component, Plan, free_nodes
from credax.pde.sides import Rule, side_name
from credax.pde.stencils import HIGH, LOW
from credax.pde.terms import orders, terms
from credax.pde.transport import coefficients

_NAMES = {
    Gives.SLOPE: "Neumann or Robin",
    Gives.CURVATURE: "Curvature",
    Gives.FLUX: "Flux",
}


def check_conditions(plan: Plan) -> None:
    for leaf in range(len(plan.leaves)):
        own = [c.state.detail for c in plan.components if c.leaf == leaf]
        for dim in range(-plan.rank, 0):
            if not plan.grid.axes[dim].periodic:
                _check_count(plan, leaf, own, dim)
    used = {
        rule.group
        for component in plan.components
        for rule in component.rules.values()
        if _is_used(plan, component, rule)
    }
    for rule in plan.rules:
        if rule.group is not None and rule.group not in used:
            raise ValueError(
                f"The {_NAMES[rule.gives]} condition{_whose(plan, rule.owner)} at "
                f"{side_name(plan.grid, rule.dim, rule.end)} has nothing to act on, "
                "since `rhs` takes no such derivative with `grid`. For an outflow or a "
                "field that does not diffuse, use Free()."
            )


def _check_count(plan: Plan, leaf: int, own: list[int], dim: int) -> None:
    along = plan.orders[..., plan.rank + dim]
    order, name = int(along[:, own].max(initial=0)), plan.grid.names[dim]
    counts = [
        sum(
            (r.dim, r.end) == (dim, end) and leaf in (r.owner, r.leaf)
            for r in plan.rules
        )
        for end in (LOW, HIGH)
    ]
    # Transport needs a value at one end. Upwinding takes it from the end itself.
    is_carried = len(plan.components) == 1 and not isinstance(
        plan.grid.axes[dim], Volumes
    )
    least = order if order > 1 or is_carried else 0
    widest = int(along.max(initial=0))
    for end, count in enumerate(counts):
        side = side_name(plan.grid, dim, end) + _whose(plan, leaf)
        is_short = sum(counts) < least and count == min(counts)
        if count < order // 2 or is_short:
            raise ValueError(
                f"A condition is missing at {side}: a derivative of degree {order} along "
                f"{name} needs {order} in all, and {order // 2} or more at each end. "
                "Join two on one side with `&`."
            )
        is_over = order > 2 and sum(counts) > order and count == max(counts)
        if count > max(1, (widest + 1) // 2) or is_over:
            raise ValueError(
                f"There are too many conditions at {side}, for a derivative of "
                f"degree {order} along {name}. Leave one out."
            )


def _is_used(plan: Plan, component: Component, rule: Rule) -> bool:
    place = plan.rank + rule.dim
    if rule.gives == Gives.VALUE:
        return True
    if rule.gives == Gives.FLUX:
        return _has_flux(plan, component, rule)
    order = plan.orders[:, component.state.detail, place].max()
    if rule.gives == Gives.SLOPE:
        # A cell at an open end is level anyway.
        is_level = isinstance(plan.grid.axes[rule.dim], Volumes) and not rule.is_robin
        return order > 1 or (order == 1 and is_level and rule.is_zero)
    return order > 2 and any(
        x.kind == x.inputs[0].kind == Kind.DERIVATIVE
        and x.inputs[0].inputs[0] is component.state
        for x in plan.graph
        if x.inputs
    )


def _has_flux(plan: Plan, component: Component, rule: Rule) -> bool:
    found = False
    for term in terms(plan.rates[component.state.detail]):
        inner = orders([term.base], len(plan.components), plan.rank)
        if term.slopes:
            found |= term.slopes[0].dim == rule.dim
        elif np.max(inner[..., plan.rank + rule.dim]) > 1:
            raise ValueError(
                f"The Flux condition{_whose(plan, rule.owner)} at "
                f"{side_name(plan.grid, rule.dim, rule.end)} needs the rate as the "
                "divergence of a flux, as in grid.div(k * grid.grad(u)). Move factors "
                "that vary in space inside, or use Neumann."
            )
    return found


def _whose(plan: Plan, leaf: int) -> str:
    numbered = jax.tree.unflatten(plan.layout.structure, range(len(plan.leaves)))
    path = jax.tree_util.keystr(jax.tree.leaves_with_path(numbered)[leaf][0])
    return f" for {path}" if path else ""


def check_transport(lines: Lines, t: Array, state: PyTree) -> None:
    """Pure transport of one field needs its value just where it flows in.

    That depends on numbers, so it is only checked where they are known.
    """
    plan = lines.plan
    if (
        len(plan.components) > 1
        or plan.orders.max() != 1
        or On.TIME in plan.rates[0].on
    ):
        return
    for dim, axis in enumerate(plan.grid.axes, -plan.rank):
        if axis.periodic or isinstance(axis, Volumes):
            continue
        if is_traced(velocity := _velocity(lines, t, state, dim)):
            return
        velocity = np.real(velocity)
        for end, sign in ((LOW, -1), (HIGH, 1)):
            outward = sign * velocity.take(-end, dim)
            slack = 1e-6 * abs(velocity).max()
            side = side_name(plan.grid, dim, end)
            is_given = any((r.dim, r.end) == (dim, end) for r in plan.rules)
            if is_given and (outward > slack).all():
                raise ValueError(
                    f"There are too many conditions at {side}, where the field flows "
                    "out. Use Free() there."
                )
            if not is_given and (outward < -slack).any():
                raise ValueError(
                    f"A condition is missing at {side}, where the field flows in. Give "
                    "Dirichlet or Flux there."
                )


@functools.partial(jax.jit, static_argnums=3)
def _velocity(lines: Lines, t: Array, state: PyTree, dim: int) -> Array:
    (component,), (field,) = lines.plan.components, jax.tree.leaves(state)
    free = free_nodes(field[component.entry], component.fixed).astype(
        component.state.dtype
    )
    return -coefficients(lines.values(t, [free], {}), 0, dim, 1)[0]
