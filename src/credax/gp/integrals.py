"""Integrals of an expression: whole, over cells, or against test functions."""

import math
from typing import Any

import numpy as np

from credax.gp.bases import Basis
from credax.gp.domains import Box, Polygon, as_domain
from credax.gp.functionals import Functional, Term
from credax.gp.operators import Expression, as_expression

# Gauss-Legendre points along each axis of a whole box, by the number of axes.
NODES = {1: 64, 2: 24, 3: 10}
FEWEST_NODES = 3


def integral(
    expression: Expression,
    where: Any,
    *,
    cells: Any = None,
    nodes: int | None = None,
) -> Functional:
    """The integral over a region, by Gauss-Legendre quadrature.

    Args:
        expression: What to integrate.
        where: A `Box`, which may be a side of another, or a `Polygon`: one number. Or test
            functions such as `Hats`: the integral against each.
        cells: For a box, into how many equal cells to cut each axis: one number for each.
        nodes: Quadrature points along each axis of a cell.
    """
    expression = as_expression(expression, "expression")
    if nodes is not None and not (isinstance(nodes, int | np.integer) and nodes > 0):
        raise ValueError(f"`nodes` must be a positive whole number, not {nodes!r}.")
    basis = where if isinstance(where, Basis) else None
    domain = basis.box if basis else as_domain(where)
    if cells is not None and (basis or isinstance(domain, Polygon)):
        raise TypeError("`cells` needs a Box as `where`.")
    if isinstance(domain, Polygon):
        return Functional((Term(expression, *domain.quadrature(nodes)),))
    assert isinstance(domain, Box)
    counts = basis.pieces if basis else domain.counts(1 if cells is None else cells)
    points, weights = _in_cells(
        domain, counts, nodes, basis.fewest_nodes if basis else 0
    )
    if cells is None:
        points = {name: x.ravel() if x.ndim else x for name, x in points.items()}
        weights = weights.ravel()
    if basis:
        weights = basis.values(points) * weights.reshape((1,) * len(counts) + (-1,))
    return Functional((Term(expression, points, weights),))


def _in_cells(
    box: Box, cells: dict[str, int], nodes: int | None, fewest: int
) -> tuple[dict[str, Any], Any]:
    """Points and weights, with an axis for each range, and a last one within a cell."""
    usual = NODES.get(len(cells), 4) // max(cells.values(), default=1)
    nodes = nodes or max(usual, fewest, FEWEST_NODES)
    roots, weights = np.polynomial.legendre.leggauss(nodes)
    indices = np.indices((*cells.values(), *[nodes] * len(cells)))
    indices = indices.reshape(len(indices), *cells.values(), nodes ** len(cells))
    cell, node = np.split(indices, 2)
    shares = {
        name: (cell[axis] + (1 + roots[node[axis]]) / 2) / count
        for axis, (name, count) in enumerate(cells.items())
    }
    volume = math.prod((x[1] - x[0]) / cells[n] for n, x in box.ranges.items())
    return box.laid(shares), volume * np.prod(weights[node] / 2, axis=0)
