"""All that is known of a PDE on its grid without its numbers."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.ode.layout import Layout
from credax.pde.boundary import Gives
from credax.pde.expression import Expr, Kind, On, Slope, walk
from credax.pde.grid import Grid
from credax.pde.modes import Ends
from credax.pde.reading import Reader
from credax.pde.sides import Rule
from credax.pde.stencils import HIGH, LOW, stored
from credax.pde.terms import Term, orders, selected, terms, with_outer_slopes
from credax.tracing.program import Recipe


class Component(NamedTuple):
    """One number a node: a leaf of the state, or an entry along its leading axes."""

    leaf: int
    entry: tuple[int, ...]
    state: Expr
    fixed: tuple[Ends, ...]  # along each axis
    rules: dict[int, Rule]  # by their place among all rules

    def rule(self, gives: Gives, dim: int, end: int) -> int | None:
        wanted = gives, dim, end
        found = (k for k, r in self.rules.items() if (r.gives, r.dim, r.end) == wanted)
        return next(found, None)


def fixed_ends(rules: tuple[Rule, ...], leaf: int, rank: int) -> tuple[Ends, ...]:
    fixed = {(r.dim, r.end) for r in rules if (r.leaf, r.gives) == (leaf, Gives.VALUE)}
    return tuple(((dim, LOW) in fixed, (dim, HIGH) in fixed) for dim in range(-rank, 0))


def free_nodes(field: Any, fixed: tuple[Ends, ...]) -> Any:
    return field[..., *(slice(int(low), -high or None) for low, high in fixed)]


class Plan:
    """For a program from (t, state) to (rates, the data of each rule).

    `coordinates` says which of the program's numbers are the grid's own.
    """

    def __init__(
        self,
        recipe: Recipe,
        grid: Grid,
        rules: tuple[Rule, ...],
        coordinates: tuple[int | None, ...],
    ) -> None:
        self.grid, self.rules, self.rank = grid, rules, len(grid.axes)
        state, data = recipe.outputs
        self.leaves = jax.tree.leaves(state)
        self.components = list(self._components())
        ends = (fixed_ends(rules, k, self.rank) for k in range(len(self.leaves)))
        free = jax.eval_shape(lambda x: list(map(free_nodes, x, ends)), self.leaves)
        self.unknowns = jax.tree.unflatten(jax.tree.structure(state), free)
        self.layout = Layout.of(self.unknowns)

        reader = Reader(grid.axes)
        outputs = reader.read(recipe.jaxpr, self._inputs(recipe, coordinates))
        rates = list(map(reader.fields, outputs, self.leaves))
        supply = map(reader.whole, outputs[len(rates) :])
        self.data = [[next(supply) for _ in each] for each in data]
        self.rates = [_sealed(rates[c.leaf][c.entry], c) for c in self.components]
        # By equation, component, and axis or all axes together.
        self.orders = orders(list(self.rates), len(self.components), self.rank)
        self.graph = list(walk(self.rates))

    def split(self, flat: Array) -> list[Array]:
        """Each component's free nodes."""
        leaves = jax.tree.leaves(self.layout.unflatten(flat))
        return [stored(leaves[c.leaf][c.entry]) for c in self.components]

    def joined(self, fields: list[Array]) -> Array:
        return self.layout.flatten(self.stacked(list(map(stored, fields))))

    def stacked(self, fields: list[Array]) -> PyTree:
        """Components as a state."""
        leaves = []
        for number, like in enumerate(self.leaves):
            pairs = zip(fields, self.components, strict=True)
            own = jnp.stack([field for field, c in pairs if c.leaf == number])
            leaves.append(own.reshape(like.shape[: -self.rank] + own.shape[1:]))
        return jax.tree.unflatten(self.layout.structure, leaves)

    def is_reaction(self, term: Term) -> bool:
        """Whether it holds the state, but no derivative of it."""
        order = orders([term.base], len(self.components), self.rank).max()
        return not term.slopes and order == 0

    def carried(self, dim: int) -> list[int]:
        """The components that may travel along an axis: those in a cycle of slopes.

        Plain diffusion moves nothing, and neither does a slope that only drives another.
        """
        firsts = [
            selected(
                rate,
                (len(t.slopes) < 2 or t.base.kind != Kind.STATE for t in terms(rate)),
            )
            for rate in self.rates
        ]
        links = (
            orders(firsts, len(self.components), self.rank)[..., self.rank + dim] > 0
        )
        reach = np.linalg.matrix_power(
            links | np.eye(len(links), dtype=bool), len(links)
        )
        return np.flatnonzero(np.diagonal(reach @ links)).tolist()

    @functools.cached_property
    def is_local(self) -> bool:
        """Whether nodes reach one another only through the grid's derivatives."""
        kinds = Kind.CALL, Kind.INVERSE_LAPLACE
        return not any(x.kind in kinds and On.STATE in x.on for x in self.graph)

    @functools.cached_property
    def has_fast_waves(self) -> bool:
        """Whether the highest derivatives may turn the shortest waves rather than damp them."""
        total = self.orders[..., -1]
        own = np.diagonal(total)
        is_complex = [c.state.dtype.kind == "c" for c in self.components]
        turns = (own > 1) & (is_complex | (np.maximum(own, 0) % 2 == 1))
        # A loop through two components is as stiff as the mean of their orders.
        loops = (total + total.T) / 2 > np.maximum(
            np.maximum(own[:, None], own[None]), 0
        )
        return bool(turns.any() or loops.any())

    def _components(self) -> Iterator[Component]:
        count = 0
        for leaf, like in enumerate(self.leaves):
            own = {k: rule for k, rule in enumerate(self.rules) if rule.leaf == leaf}
            fixed = fixed_ends(self.rules, leaf, self.rank)
            for index in np.ndindex(like.shape[: -self.rank]):
                state = Expr.of(Kind.STATE, (), count, like.dtype, On.STATE | On.SPACE)
                yield Component(leaf, index, state, fixed, own)
                count += 1

    def _inputs(self, recipe: Recipe, coordinates: tuple[int | None, ...]) -> list[Any]:
        *numbers, t = (var.aval for var in recipe.jaxpr.invars[: -len(self.leaves)])
        inputs: list[Any] = [
            Expr.of(Kind.NUMBER, (), place, aval.dtype)  # pyright: ignore[reportAttributeAccessIssue]
            for place, aval in enumerate(numbers)
        ]
        for place, dim in enumerate(coordinates):
            if dim is not None:
                on, dtype = On.COORDINATES | On.SPACE, inputs[place].dtype
                inputs[place] = np.array(Expr.of(Kind.COORDINATE, (), dim, dtype, on))
        inputs.append(Expr.of(Kind.TIME, (), None, t.dtype, On.TIME))  # pyright: ignore[reportAttributeAccessIssue]
        for number, like in enumerate(self.leaves):
            own = [c.state for c in self.components if c.leaf == number]
            inputs.append(np.array(own).reshape(like.shape[: -self.rank]))
        return inputs


def _sealed(rate: Expr, component: Component) -> Expr:
    """With no flux of its own through the sides where that is given."""
    if all(rule.gives != Gives.FLUX for rule in component.rules.values()):
        return rate

    def seal(slope: Slope) -> Slope:
        low, high = (component.rule(Gives.FLUX, slope.dim, end) for end in (LOW, HIGH))
        return Slope(slope.dim, (low is not None, high is not None))

    return with_outer_slopes(rate, seal)
