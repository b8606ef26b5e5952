"""Which condition holds on which side of which field, from the forms that `bc` takes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jaxtyping import PyTree

from credax.pde.boundary import Condition, Gives, Robin, Single, Velocity
from credax.pde.grid import Grid


class Rule(NamedTuple):
    """A condition on one leaf of the state, without its numbers."""

    leaf: int
    dim: int
    end: int
    gives: Gives
    is_robin: bool
    is_zero: bool
    owner: int  # the leaf that the user gave it for
    # Rules that the user wrote as one need only one field to use them. None for one
    # that follows from another.
    group: int | None


class Assigned(NamedTuple):
    """A condition for a part of the state, whose leaves are numbered."""

    condition: Single
    leaves: PyTree
    dim: int
    end: int
    shift: int = 0  # from these leaves to those that it acts on


def side_name(grid: Grid, dim: int, end: int) -> str:
    axis = grid.axes[dim]
    name, place = grid.names[dim], (axis.low, axis.high)[end]
    return f"the {('low', 'high')[end]} end of {name} ({name} = {place:g})"


def assigned(bc: Any, grid: Grid, state: PyTree, is_pair: bool) -> list[Assigned]:
    """`is_pair`: the state is fields and then their velocities, and `bc` is for the first."""
    leaves, structure = jax.tree.flatten(state[0] if is_pair else state)
    numbered = jax.tree.unflatten(structure, range(len(leaves)))
    found = list(_for_fields(bc, grid, numbered, ""))
    if not is_pair:
        return found
    velocities = [
        each._replace(condition=Velocity(each.condition), shift=len(leaves))
        for each in found
        if each.condition.gives != Gives.FLUX and not isinstance(each.condition, Robin)
    ]
    # A flux drives the acceleration.
    return velocities + [
        each._replace(shift=len(leaves) * (each.condition.gives == Gives.FLUX))
        for each in found
    ]


def is_for_all_fields(bc: Any) -> bool:
    """Whether `bc` means the same whatever the state."""
    return not _children(bc) or (
        type(bc) in (tuple, list) and not any(map(_children, bc))
    )


def rules(found: list[Assigned]) -> tuple[Rule, ...]:
    return tuple(
        Rule(
            leaf + shift,
            dim,
            end,
            condition.gives,
            isinstance(condition, Robin),
            condition.is_zero,
            leaf + shift * isinstance(condition, Velocity),
            None if isinstance(condition, Velocity) else group,
        )
        for group, (condition, leaves, dim, end, shift) in enumerate(found)
        for leaf in jax.tree.leaves(leaves)
    )


def _for_fields(bc: Any, grid: Grid, fields: PyTree, path: str) -> Iterator[Assigned]:
    given, parts = _children(bc), _children(fields)
    if not _is_by_field(bc, given, parts, grid):
        yield from _for_axes(bc, grid, fields, f" for {path}" if path else "")
        return
    if surplus := [key for key in given if key not in parts]:
        raise ValueError(
            f"`bc` names {surplus[0]!r}, but the fields are {list(parts)}."
        )
    for key, part in parts.items():
        yield from _for_fields(given.get(key), grid, part, f"{path}[{key!r}]")


def _children(node: Any) -> dict[Any, Any]:
    if isinstance(node, Condition) or jax.tree.structure(node).num_nodes == 1:
        return {}
    pairs = jax.tree.leaves_with_path(node, lambda child: child is not node)
    keys = (jax.tree_util.keystr(path, simple=True) for path, _ in pairs)
    return dict(zip(keys, (child for _, child in pairs), strict=True))


def _is_by_field(bc: Any, given: dict, parts: dict, grid: Grid) -> bool:
    if not given or not parts:
        return False
    if type(bc) in (tuple, list):
        return any(map(_children, bc))
    return bool(given.keys() & parts.keys()) or not given.keys() & set(grid.names)


def _for_axes(bc: Any, grid: Grid, fields: PyTree, whose: str) -> Iterator[Assigned]:
    rank = len(grid.axes)
    closed = {
        grid.names[dim]: dim for dim in range(-rank, 0) if not grid.axes[dim].periodic
    }
    if not closed and bc is not None:
        raise ValueError("A periodic grid has no ends. Leave out `bc`.")
    by_axis = bc if isinstance(bc, dict) else dict.fromkeys(closed, bc)
    if surplus := [name for name in by_axis if name not in closed]:
        raise ValueError(
            f"`bc`{whose} names {surplus[0]!r}, but the axes that have ends are "
            f"{list(closed)}. Give one condition or (low, high) for each of those."
        )
    for name, dim in closed.items():
        both = by_axis.get(name)
        ends = tuple(both) if isinstance(both, tuple | list) else (both, both)
        if len(ends) != 2:
            raise ValueError(
                f"`bc`{whose} must be one condition or (low, high) along {name}, not "
                f"{len(ends)}. Join two on one side with `&`."
            )
        for end, condition in enumerate(ends):
            side = side_name(grid, dim, end) + whose
            for single in _singles(condition, side):
                yield Assigned(single, fields, dim, end)


def _singles(condition: Any, side: str) -> tuple[Single, ...]:
    if not isinstance(condition, Condition):
        raise ValueError(
            f"`bc` needs a condition such as Dirichlet(0.0) at {side}, not "
            f"{condition!r}. Use Free() where none is due, or make the axis periodic."
        )
    gives = [single.gives for single in condition.parts]
    if len(set(gives)) < len(gives):
        twice = max(gives, key=gives.count).name.lower()
        raise ValueError(f"Two conditions give the {twice} at {side}. Keep one.")
    return condition.parts
