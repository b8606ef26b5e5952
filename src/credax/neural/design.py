"""Networks and pools of rows to suit the information, in the problem's own units."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.gp.functionals import Term, nodes
from credax.gp.information import Information
from credax.gp.kernels import names_of
from credax.gp.objective import distinct
from credax.gp.operators import Unknown
from credax.gp.parameters import Parameter
from credax.gp.priors import Independent
from credax.gp.survey import Survey
from credax.neural.fields import Fields, Ports, Range
from credax.neural.network import Network, Units, require_counts
from credax.neural.packing import Packing
from credax.neural.pools import Pool
from credax.neural.training import require_few_weights

# The width and the depth, by the number of coordinates. Each further unknown adds two units.
SHAPES, SHAPE_BEYOND = {1: (16, 2), 2: (16, 4)}, (18, 4)
# For each weight, a round takes this many rows of a law inside a region, or of a set of data.
ROWS = float(os.environ.get("ROWS", 2.0))
FEWEST_ROWS, MOST_DATA_ROWS = 50, 12_000


class Design(NamedTuple):
    width: int | None
    depth: int | None
    activation: Any
    on: tuple[tuple[str, tuple[str, ...] | None], ...]  # for each unknown

    @staticmethod
    def of(unknowns: Any, width: Any, depth: Any, activation: Any, on: Mapping) -> "Design":
        each = unknowns if isinstance(unknowns, list | tuple) else [unknowns]
        if not each or not all(isinstance(u, Unknown) and not u.partial.along for u in each):
            raise TypeError(
                f"A PINN is over one of gp.unknowns, or a list of them, not {unknowns!r}."
            )
        given = {str(u): tuple(sorted(names_of(x))) for u, x in dict(on).items()}
        if stray := given.keys() - {u.name for u in each}:
            raise ValueError(f"`on` names {min(stray)}, which is not among the unknowns.")
        sizes = {"width": width, "depth": depth}
        require_counts(**{name: x for name, x in sizes.items() if x is not None})
        if isinstance(activation, list | tuple):
            activation, depth = tuple(activation), depth or len(activation)
        return Design(width, depth, activation, tuple((u.name, given.get(u.name)) for u in each))


def fields_for(
    prior: Independent, design: Design, information: Sequence[Information], key: Array
) -> Fields:
    """Unknowns that vary with the same coordinates share a network."""
    terms = [term for each in information for term in each.functional.terms]
    groups: dict[tuple[str, ...], list[str]] = {}
    for u, on in design.on:
        names = on or tuple(sorted({x for term in _holding(terms, [u]) for x in term.points}))
        if not (names and _holding(terms, [u])):
            raise ValueError(f"No information holds {u} at any points. Leave it out.")
        groups.setdefault(names, []).append(u)
    ports = tuple(Ports(names, tuple(each)) for names, each in groups.items())
    ranges = tuple(map(Range.of, distinct(nodes(terms, Parameter))))
    fields = Fields(jnp.zeros(len(ranges)), (), ranges, ports)
    for term in terms:
        fields.check(term)
    levels, sizes = Survey(prior, information, terms).levels_and_sizes

    def network(key: Array, ports: Ports) -> Network:
        (names, unknowns), own = ports, _holding(terms, ports.unknowns)
        ends = np.array([_ends([term.points[x] for term in own]) for x in names])
        spread = np.where(ends[:, 1] > ends[:, 0], np.ptp(ends, axis=1) / 2, 1)
        level = [levels.get(u, 0.0) for u in unknowns]
        size = [sizes.get(u) or abs(levels.get(u, 0)) or 1.0 for u in unknowns]
        return _tiling(design, Units(ends.mean(axis=1), spread, level, size), key)

    networks = tuple(map(network, jax.random.split(key, len(ports)), ports))
    return Fields(fields.free, networks, ranges, ports)


def pools_for(
    packing: Packing, information: Sequence[Information], weights: int
) -> list[Pool]:
    """Laws inside a region share most of the rows. Those on its sides get fewer."""
    require_few_weights(weights)
    axes = [_axes(each) if each.is_law else -1 for each in information]

    def pool(each: Information, own: int) -> Pool:
        share = axes.count(own) ** -0.5 if own in (-1, max(axes)) else 0.1
        count = max(round(ROWS * weights * share), FEWEST_ROWS)
        return Pool(packing, each, count, MOST_DATA_ROWS // axes.count(own))

    if not (pools := [x for x in map(pool, information, axes) if x.size]):
        raise ValueError("Every value is NaN, so there is nothing to train on.")
    return pools


def _tiling(design: Design, units: Units, key: Array) -> Network:
    """A network whose first units share out the region, after Nguyen and Widrow (1990)."""
    inputs, outputs = len(units.centre), len(units.level)
    width, depth = SHAPES.get(inputs, SHAPE_BEYOND)
    width, depth = design.width or width + 2 * (outputs - 1), design.depth or depth
    key, placing = jax.random.split(key)
    net = Network(inputs, outputs, width=width, depth=depth, activation=design.activation, key=key)
    sharpness, first = float(os.environ.get("FREQ", 1)) * width ** (1 / inputs), net.layers[0].weight
    centres = jax.random.uniform(placing, first.shape, float, -sharpness, sharpness)
    net = eqx.tree_at(lambda x: x.layers[0].bias, net, jnp.sum(first * centres, axis=1))
    return net.in_units(units._replace(spread=units.spread / sharpness))


def _holding(terms: Sequence[Term], unknowns: Sequence[str]) -> list[Term]:
    return [x for x in terms if any(n.unknown in unknowns for n in x.expression.needs)]


def _ends(arrays: list[np.ndarray]) -> tuple[float, float]:
    return min(x.min() for x in arrays), max(x.max() for x in arrays)


def _axes(information: Information) -> int:
    """How many coordinates vary among its points."""
    terms = information.functional.terms
    return max(sum(np.ptp(x) > 0 for x in term.points.values()) for term in terms)
