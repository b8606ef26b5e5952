"""A PDE as users write it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import ArrayLike, PyTree

from credax.ode.forms import SecondOrder
from credax.ode.inputs import like, written_in_jax
from credax.ode.method import Formula
from credax.ode.model import Model
from credax.ode.stepper import Stepper
from credax.pde.differences import Volumes
from credax.pde.grid import Grid
from credax.pde.lines import Lines
from credax.pde.methods import Exponential, GridMethod, Implicit, may_stiffen, suited
from credax.pde.plan import Plan, fixed_ends, free_nodes
from credax.pde.sides import Assigned, assigned, is_for_all_fields, rules
from credax.pde.starts import on_nodes, start_error
from credax.pde.triplets import Triplets
from credax.pde.well_posed import check_conditions, check_transport
from credax.tracing.program import Program, has_forward_derivative, trace


class PDE(Model):
    """The equation du/dt = rhs(t, u, grid, args). It stands wherever `f` does.

    Args:
        rhs: Gets the solution at every node, and returns its rate of change there.
            `u` is an array, or a pytree of arrays, with the nodes along the last axes.
            For d²u/dt², give `SecondOrder(rhs)` with `rhs(t, u, v, grid, args)`.
        grid: The nodes, and the derivatives that `rhs` takes.
        bc: One condition for all sides, `(low, high)`, a dictionary of those by axis, or
            any of these for each field in a pytree like `u`. None on a periodic grid.
        spatial_error: Whether a solve's `std` includes the error of the grid. If False,
            the grid itself is the model, as it always is in a likelihood.
    """

    rhs: Callable[..., PyTree]
    grid: Grid
    bc: Any
    spatial_error: bool = eqx.field(static=True)

    def __init__(
        self,
        rhs: Callable[..., PyTree],
        grid: Grid,
        bc: Any = None,
        *,
        spatial_error: bool = True,
    ) -> None:
        if not callable(rhs):
            raise TypeError("`rhs` must be a function rhs(t, u, grid, args).")
        if not isinstance(grid, Grid):
            raise TypeError("`grid` must be a Grid, such as Grid(x=(0, 1), points=64).")
        least = max(getattr(axis, "order", 2) for axis in grid.axes) + 4
        if spatial_error and min(grid.shape) < least:
            raise ValueError(
                f"The grid's error cannot be judged from {min(grid.shape)} nodes. Use "
                f"`points={least}` or more, or `spatial_error=False`."
            )
        if is_for_all_fields(bc):
            assigned(bc, grid, 0, False)
        self.rhs, self.grid, self.bc = rhs, grid, bc
        self.spatial_error = spatial_error

    def __call__(self, t: ArrayLike, unknowns: PyTree, args: Any) -> PyTree:
        lines = self._lines(t, unknowns, args)
        layout = lines.plan.layout
        return layout.unflatten(lines(jnp.asarray(t), layout.flatten(unknowns)))

    def start(self, y0: Any) -> PyTree:
        state = on_nodes(y0, self.grid, self.grid.coordinates)
        return SecondOrder.pair(state) if self._is_pair else state

    def restrict(self, state: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(state)
        found, rank = rules(self._conditions(state)), len(self.grid.axes)
        ends = (fixed_ends(found, leaf, rank) for leaf in range(len(leaves)))
        return jax.tree.unflatten(structure, map(free_nodes, leaves, ends))

    def expand(self, t: ArrayLike, unknowns: PyTree, args: Any) -> PyTree:
        return self._lines(t, unknowns, args).state(jnp.asarray(t), unknowns)

    def coordinates(self) -> Mapping[str, np.ndarray]:
        return {name: self.grid.positions(name) for name in self.grid.names}

    def programs(
        self, t: Array, state: PyTree, args: Any, y0: Any
    ) -> tuple[Program, Program]:
        lines = self._lines(t, state, args)
        check_transport(lines, t, state)
        expand = trace(Partial(Lines.state, lines), t, lines.plan.unknowns)
        if y0 is None or not self.spatial_error:
            return lines, expand
        error = start_error(
            tuple(y0) if self._is_pair and not callable(y0) else y0, state, lines.plan
        )
        return Lines(
            lines.numbers, lines.literals, lines.recipe, lines.plan, error
        ), expand

    def stepper(
        self, field: Program, method: Formula | None, may_retry: bool
    ) -> Stepper:
        assert isinstance(field, Lines)
        if isinstance(method, GridMethod):
            return Triplets(method)
        return _default_stepper(
            field.plan, has_forward_derivative(field.recipe), may_retry
        )

    def usual_rtol(self) -> float:
        """A limiter's kinks make digits in time dear, and the grid has few to match them."""
        has_volumes = any(isinstance(axis, Volumes) for axis in self.grid.axes)
        return 1e-4 if has_volumes and self.spatial_error else 0.0

    def stiff_method(self) -> Formula:
        return Implicit()

    @property
    def _is_pair(self) -> bool:
        return isinstance(self.rhs, SecondOrder)

    def _conditions(self, state: PyTree) -> list[Assigned]:
        return assigned(self.bc, self.grid, state, self._is_pair)

    def _lines(self, t: Any, fields: PyTree, args: Any) -> Lines:
        """For a state with the leading axes of `fields`, in the precision of `t`."""
        t, shape = jax.ShapeDtypeStruct((), jnp.result_type(t)), self.grid.shape

        def whole(field: Any) -> jax.ShapeDtypeStruct:
            dtype = np.promote_types(t.dtype, "F" if jnp.iscomplexobj(field) else "f")
            return jax.ShapeDtypeStruct(field.shape[: -len(shape)] + shape, dtype)

        state = jax.tree.map(whole, fields)
        if self._is_pair:
            SecondOrder.check(state)
        law = trace(Partial(_law, self, args), t, state)
        meshes = {
            id(x): dim for dim, x in enumerate(self.grid.coordinates, -len(shape))
        }
        coordinates = tuple(meshes.get(id(number)) for number in law.numbers)
        plan = _plan(law.recipe, self.grid, rules(self._conditions(state)), coordinates)
        return Lines(law.numbers, law.literals, law.recipe, plan)


@functools.lru_cache(maxsize=128)
def _plan(*key: Any) -> Plan:
    plan = Plan(*key)
    check_conditions(plan)
    return plan


@functools.lru_cache(maxsize=128)
def _default_stepper(plan: Plan, has_jacobian: bool, may_retry: bool) -> Stepper:
    if not has_jacobian:
        return Triplets(Exponential())
    method = suited(plan)
    return Triplets(
        method, may_retry and isinstance(method, Exponential) and may_stiffen(plan)
    )


def _law(pde: PDE, args: Any, t: Array, state: PyTree) -> tuple[PyTree, list]:
    """The rates, and the data of each rule with length one across its side."""
    grid, rank = pde.grid, len(pde.grid.axes)
    data = []
    for condition, leaves, dim, end, _ in pde._conditions(state):
        place = [axis.nodes for axis in grid.axes]
        place[dim] = place[dim][[-end]]
        side = [
            x.squeeze(dim).astype(t.dtype) for x in np.meshgrid(*place, indexing="ij")
        ]
        fields = jax.tree.map(
            lambda k, side=side: jax.ShapeDtypeStruct(
                jax.tree.leaves(state)[k].shape[:-rank] + side[0].shape,
                jax.tree.leaves(state)[k].dtype,
            ),
            leaves,
        )
        with written_in_jax("bc"):
            each = condition.data((t, *side, args), fields)
        data += jax.tree.map(functools.partial(jnp.expand_dims, axis=dim), each)
    return _rates(pde, t, state, args), data


def _rates(pde: PDE, t: Array, state: PyTree, args: Any) -> PyTree:
    rhs: Any = pde.rhs.f if isinstance(pde.rhs, SecondOrder) else pde.rhs
    inputs = state if pde._is_pair else [state]
    try:
        with written_in_jax("rhs"):
            rate = rhs(t, *inputs, pde.grid, args)
    except TypeError as error:
        names = "u, v" if pde._is_pair else "u"
        error.add_note(f"A PDE calls `rhs` as rhs(t, {names}, grid, args).")
        raise
    try:
        rate = like(inputs[0], rate, "rhs")
    except ValueError as error:
        error.add_note("`rhs` gives a rate for every node.")
        raise
    rate = jax.tree.map(lambda x, u: x.astype(u.dtype), rate, inputs[0])
    return (state[1], rate) if pde._is_pair else rate
