"""Networks and pools of rows to suit the information, in the problem's own units."""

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

# The width and the depth, by the number of coordinates. Several unknowns add two units.
SHAPES, SHAPE_BEYOND = {1: (16, 2), 2: (16, 4)}, (18, 5)
# For each weight, a round takes this many rows of a law inside a region, or of a set of data.
ROWS = 2
FEWEST_ROWS, MOST_DATA_ROWS = 50, 12_000


class Design(NamedTuple):
    width: int | None
    depth: int | None
    activation: Any
    on: tuple[tuple[str, tuple[str, ...] | None], ...]  # for each unknown

    @staticmethod
    def of(
        unknowns: Any, width: Any, depth: Any, activation: Any, on: Mapping
    ) -> "Design":
        each = unknowns if isinstance(unknowns, list | tuple) else [unknowns]
        if not each or not all(
            isinstance(u, Unknown) and not u.partial.along for u in each
        ):
            raise TypeError(
                f"A PINN is over one of gp.unknowns, or a list of them, not {unknowns!r}."
            )
        given = {str(u): tuple(sorted(names_of(x))) for u, x in dict(on).items()}
        if stray := given.keys() - {u.name for u in each}:
            raise ValueError(
                f"`on` names {min(stray)}, which is not among the unknowns."
            )
        sizes = {"width": width, "depth": depth}
        require_counts(**{name: x for name, x in sizes.items() if x is not None})
        if isinstance(activation, list | tuple):
            activation, depth = tuple(activation), depth or len(activation)
        return Design(
            width, depth, activation, tuple((u.name, given.get(u.name)) for u in each)
        )


def fields_for(
    prior: Independent, design: Design, information: Sequence[Information], key: Array
) -> Fields:
    """Unknowns that vary with the same coordinates share a network."""
    terms = [term for each in information for term in each.functional.terms]
    groups: dict[tuple[str, ...], list[str]] = {}
    for u, on in design.on:
        names = on or tuple(
            sorted({x for term in _holding(terms, [u]) for x in term.points})
        )
        if not (names and _holding(terms, [u])):
            raise ValueError(f"No information holds {u} at any points. Leave it out.")
        groups.setdefault(names, []).append(u)
    ports = tuple(Ports(names, tuple(each)) for names, each in groups.items())
    ranges = tuple(map(Range.of, distinct(nodes(terms, Parameter))))
    for term in terms:
        Fields(jnp.zeros(0), (), ranges, ports, ()).check(term)
    levels, sizes = Survey(prior, information, terms).scales(by_piece=True)
    ends = tuple(
        tuple(_ends(_holding(terms, us), x) for x in names) for names, us in ports
    )

    def network(key: Array, ports: Ports, ends: Any) -> Network:
        spread = [(high - low) / 2 or 1 for low, high in ends]
        level = [levels.get(u, 0.0) for u in ports.unknowns]
        size = [sizes.get(u) or abs(levels.get(u, 0)) or 1.0 for u in ports.unknowns]
        return _tiling(
            design, Units(np.mean(ends, 1), np.array(spread), level, size), key
        )

    networks = tuple(map(network, jax.random.split(key, len(ports)), ports, ends))
    return Fields(jnp.zeros(len(ranges)), networks, ranges, ports, ends)


def pools_for(
    packing: Packing, information: Sequence[Information], weights: int, marches: bool
) -> list[Pool]:
    """Laws inside a region share most of the rows. Those on its sides get fewer.

    A law that `marches` spreads from the first of those, which should be the start.
    """
    require_few_weights(weights)
    axes = [_axes(each) if each.is_law else -1 for each in information]

    def pool(each: Information, own: int) -> Pool:
        share = axes.count(own) ** -0.5 if own in (-1, max(axes)) else 0.1
        count = max(round(ROWS * weights * share), FEWEST_ROWS)
        return Pool(packing, each, count, MOST_DATA_ROWS // axes.count(own))

    pools = list(map(pool, information, axes))
    sides = [
        x for x, own in zip(pools, axes, strict=True) if own < max(axes) and x.size
    ]
    for each in pools if marches else ():
        if each.size and each not in sides:
            each.march_from(sides[:1])
    if not (pools := [x for x in pools if x.size]):
        raise ValueError("Every value is NaN, so there is nothing to train on.")
    return pools


def _tiling(design: Design, units: Units, key: Array) -> Network:
    """A network whose first units share out the region, after Nguyen and Widrow (1990)."""
    inputs, outputs = len(units.centre), len(units.level)
    width, depth = SHAPES.get(inputs, SHAPE_BEYOND)
    width, depth = design.width or width + 2 * (outputs > 1), design.depth or depth
    require_few_weights(width * (inputs + outputs + width * (depth - 1)))
    key, placing = jax.random.split(key)
    net = Network(
        inputs, outputs, width=width, depth=depth, activation=design.activation, key=key
    )
    sharpness, first = (
        width ** (1 / inputs),
        net.layers[0].weight,
    )
    centres = jax.random.uniform(placing, first.shape, float, -sharpness, sharpness)
    net = eqx.tree_at(lambda x: x.layers[0].bias, net, jnp.sum(first * centres, axis=1))
    return net.in_units(units._replace(spread=units.spread / sharpness))


def _holding(terms: Sequence[Term], unknowns: Sequence[str]) -> list[Term]:
    return [x for x in terms if any(n.unknown in unknowns for n in x.expression.needs)]


def _ends(terms: Sequence[Term], name: str) -> tuple[float, float]:
    values = np.concatenate([np.ravel(term.points[name]) for term in terms])
    return float(values.min()), float(values.max())


def _axes(information: Information) -> int:
    """How many coordinates vary among its points."""
    terms = information.functional.terms
    return max(sum(np.ptp(x) > 0 for x in term.points.values()) for term in terms)
