"""Networks that stand for unknown functions, and the functionals of `credax.gp` on them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import expit, logit

from credax.gauss.checks import Numbers, is_traced
from credax.gp.functionals import Functional, Term, nodes
from credax.gp.operators import Constant, Expression, Partial, Points
from credax.gp.parameters import Parameter, filled
from credax.neural.jets import jets
from credax.neural.loss import Rowwise
from credax.neural.network import Network
from credax.neural.packing import Packing
from credax.tracing.pytree import pytree, static

# How far beyond the information a network may be asked, as a share of its extent.
MARGIN = 0.15


class Range(NamedTuple):
    """A `Parameter`, as a function of an unbounded number that is zero at its guess."""

    name: str
    guess: float
    low: float
    high: float

    @staticmethod
    def of(parameter: Parameter) -> "Range":
        guess, low, high = map(float, jax.tree.leaves(parameter))
        margin = 1e-3 * min(high - low, abs(guess) or 1)
        if guess in (low, high):  # from where it could never move
            guess += margin if guess == low else -margin
        return Range(parameter.name, guess, low, high)

    def value(self, free: Array) -> Array:
        _, guess, low, high = self
        if np.isfinite(high - low):
            return low + (high - low) * expit(
                free + logit((guess - low) / (high - low))
            )
        if np.isfinite(bound := low if np.isfinite(low) else high):
            return bound + (guess - bound) * jnp.exp(free)
        return guess + (abs(guess) or 1) * free


class Ports(NamedTuple):
    coordinates: tuple[str, ...]
    unknowns: tuple[str, ...]


@pytree
class Fields:
    """In the vector of weights, the `free` numbers of the parameters come first."""

    free: Array
    networks: tuple[Network, ...]
    ranges: tuple[Range, ...] = static()
    ports: tuple[Ports, ...] = static()
    ends: tuple[tuple[tuple[float, float], ...], ...] = (
        static()
    )  # of each network's inputs

    @property
    def parameters(self) -> dict[str, Array]:
        return {x.name: x.value(self.free[i]) for i, x in enumerate(self.ranges)}

    def check(self, term: Term) -> None:
        on = {u: names for names, unknowns in self.ports for u in unknowns}
        for unknown, along in term.expression.needs:
            if unknown not in on:
                raise ValueError(
                    f"{unknown} is not among the unknowns, {', '.join(on)}."
                )
            if lacking := set(on[unknown]) - term.points.keys():
                raise ValueError(
                    f"{unknown} varies with {min(lacking)}, which the points of "
                    f"{term.expression} do not give. Add it, or leave it out of `on`."
                )
            if stray := set(along) - set(on[unknown]):
                raise ValueError(
                    f"{unknown} is differentiated along {min(stray)}, but varies only with "
                    f"{', '.join(on[unknown])}."
                )
        names = set(nodes(term, Parameter, "name"))
        if stray := names - {x.name for x in self.ranges}:
            raise ValueError(
                f"{min(stray)} was in none of the information, so it has no value."
            )

    def check_inside(self, term: Term) -> None:
        """A network levels off where it was not trained, and its bars do not show it."""
        held = {need.unknown for need in term.expression.needs}
        for ends, (names, unknowns) in zip(self.ends, self.ports, strict=True):
            for name, (low, high) in zip(names, ends, strict=True):
                x, margin = term.points.get(name, low), MARGIN * (high - low)
                if is_traced(x) or not held.intersection(unknowns):
                    continue
                if np.min(x) < low - margin or np.max(x) > high + margin:
                    raise ValueError(
                        f"The network was trained for {name} from {low:g} to {high:g}, and "
                        "cannot extrapolate. Widen the region of its equation."
                    )

    def at(self, point: Points, needs: Sequence[Partial]) -> dict[Partial, Array]:
        values = {}
        for net, (names, unknowns) in zip(self.networks, self.ports, strict=True):
            wanted = {
                need: tuple(sorted(map(names.index, need.along)))
                for need in needs
                if need.unknown in unknowns
            }
            if wanted:
                found = jets(net, jnp.stack([point[x] for x in names]), wanted.values())
                values |= {
                    need: found[along][unknowns.index(need.unknown)]
                    for need, along in wanted.items()
                }
        return values


class Sites(NamedTuple):
    """What differs between the rows of one term. A sum's sites lie along a second axis."""

    points: dict[str, Numbers]
    constants: list[Numbers]
    weights: Numbers | None


class Table(NamedTuple):
    """Row by row, a functional less `values`, times `scale`."""

    sites: list[Sites]
    values: Numbers
    scale: Numbers


def rowwise(packing: Packing, functional: Functional, values: Any = 0.0) -> Rowwise:
    shape, xp = functional.shape, jnp if is_traced(functional) else np

    def sites(term: Term) -> Sites:
        count = () if term.weights is None else term.weights.shape[-1:]
        arrays = [x for x in nodes(term.expression, Constant, "value") if jnp.ndim(x)]
        return jax.tree.map(
            lambda x: xp.broadcast_to(x, shape + count).reshape(-1, *count),
            Sites(term.points, arrays, term.weights),
        )

    values = np.broadcast_to(np.ravel(values), functional.size)
    table = Table(list(map(sites, functional.terms)), values, np.ones(functional.size))
    # Arrays are in the table, so their sizes must not be part of the function.
    expressions = [
        _with_arrays(term.expression, [np.zeros(1)] * len(each.constants))
        for term, each in zip(functional.terms, table.sites, strict=True)
    ]
    return Rowwise(jax.tree_util.Partial(_row, packing, expressions), table)


def _row(
    packing: Packing, expressions: list[Expression], point: Array, row: Table
) -> Array:
    fields, total = packing(point), -row.values
    for expression, sites in zip(expressions, row.sites, strict=True):
        if sites.weights is None:
            total += _site(fields, expression, sites)
        else:
            total += jax.vmap(_site, (None, None, 0))(fields, expression, sites).sum()
    return row.scale * total


def _site(fields: Fields, expression: Expression, site: Sites) -> Array:
    closed = filled(_with_arrays(expression, site.constants), fields.parameters)
    value = closed.evaluate(site.points, fields.at(site.points, closed.needs))
    return value if site.weights is None else site.weights * value


def _with_arrays(expression: Expression, arrays: Sequence[Numbers]) -> Expression:
    supply = iter(arrays)

    def swap(node: Any) -> Any:
        is_array = isinstance(node, Constant) and jnp.ndim(node.value)
        return Constant(next(supply)) if is_array else node

    return jax.tree.map(swap, expression, is_leaf=lambda x: isinstance(x, Constant))
