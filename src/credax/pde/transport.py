"""The coefficients of a PDE's derivatives, and the upwinding that its speeds call for."""

import functools
import itertools

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient

from credax.gauss.roots import safe_sqrt
from credax.pde.differences import Volumes
from credax.pde.evaluation import Evaluation, Place
from credax.pde.expression import Kind, On
from credax.pde.stencils import stored


def coefficients(values: Evaluation, source: int, dim: int, degree: int) -> list[Array]:
    """What each rate holds, at each node, of one derivative of one component."""
    plan = values.plan
    slopes = [
        x
        for x in plan.graph
        if x.kind == Kind.DERIVATIVE and x.detail.dim == dim and On.STATE in x.on
    ]
    changes = {plan.components[source].state: jnp.ones(())}
    for _ in range(degree):
        inside = values.pushed([x.inputs[0] for x in slopes], changes)
        changes = dict(zip(slopes, inside, strict=True))
    return values.pushed(plan.rates, changes)


def upwinding(values: Evaluation) -> list[Array | float]:
    """What turns the mean of the fluxes beside each face into Rusanov's flux."""
    plan = values.plan
    total: list[Array | float] = [0.0] * len(plan.components)
    for dim, axis in enumerate(values.axes, -plan.rank):
        carried = plan.carried(dim)
        if not isinstance(axis, Volumes) or not carried:
            continue
        columns = [coefficients(values, source, dim, 1) for source in carried]
        matrix = jnp.array([[column[row] for column in columns] for row in carried])
        speed = axis.larger_beside_faces(_spectral_radius(matrix), dim)
        for row in carried:
            state = plan.components[row].state
            jump = values.at(state, Place(dim, 1)) - values.at(state, Place(dim, -1))
            total[row] += axis.from_faces(speed * jump / 2, dim)
    return total


def _spectral_radius(matrix: Array) -> Array:
    """For a matrix at each node: the root of the sum of its eigenvalues' eighth powers.

    That errs a little upward, and does not depend on the components' units.
    """
    if len(matrix) == 1:
        return abs(matrix[0, 0])

    def squared(matrix: Array) -> Array:
        products = (matrix[:, k, None] * matrix[None, k] for k in range(len(matrix)))
        return stored(functools.reduce(jnp.add, products))

    def trace_of_square(matrix: Array) -> Array:
        pairs = itertools.product(range(len(matrix)), repeat=2)
        return abs(
            functools.reduce(jnp.add, (matrix[i, j] * matrix[j, i] for i, j in pairs))
        )

    matrix = stored(matrix)
    size = stop_gradient(jnp.sqrt(trace_of_square(matrix)))
    unit = stored(matrix / jnp.where(size > 0, size, 1)[None, None])
    return size * safe_sqrt(
        safe_sqrt(safe_sqrt(trace_of_square(squared(squared(unit)))))
    )
