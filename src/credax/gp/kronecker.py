"""Conditioning on a grid, axis by axis.

With a product kernel and constant coefficients, the rows' covariance is a sum of Kronecker
products, in which terms of odd order cancel. If no axis has more than two different
factors, a generalised eigendecomposition of each axis makes the whole sum diagonal.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from credax.gp.information import Information
from credax.gp.kernels import Along, Kernel
from credax.gp.operators import Partial
from credax.gp.posterior import Evidence, Updated, flaws_of, prior_std, targets
from credax.gp.priors import Independent, Prior
from credax.gp.rows import Rows, Sites
from credax.tracing.pytree import pytree

# Fewer rows are solved as quickly by one factorisation.
FEWEST_ROWS = 1000
NOISE = -1  # in place of an order, for the identity
Orders = tuple[int, ...]
KroneckerSum = list[tuple[Array, list[Array]]]  # a number and a matrix for each axis


def is_separable(prior: Prior, information: Information) -> bool:
    term, *others = information.functional.terms
    unknowns = {need.unknown for need in term.expression.needs}
    if (
        not isinstance(prior, Independent)
        or information.functional.size < FEWEST_ROWS
        or others
        or term.weights is not None
        or len(unknowns) > 1
        or not information.is_regular
    ):
        return False
    kernel, sizes = (
        prior.kernels[unknowns.pop()],
        [x.size for x in term.points.values()],
    )
    spans = [sum(n > 1 for n in x.shape) for x in term.points.values()]
    if not (
        kernel.is_separable
        and kernel.coordinates == term.points.keys()
        and max(spans) == 1 < sum(spans)
        and math.prod(sizes) == information.functional.size
        and np.broadcast_shapes(*(x.shape for x in term.points.values())) == term.shape
    ):
        return False
    try:
        term.expression.symbol()
    except ValueError:
        return False
    terms = {orders for orders, *_ in _pairs(term.expression.needs, tuple(term.points))}
    if any(order % 2 for orders in terms for order in orders):
        return False
    noise = set() if information.is_exact else {NOISE}
    return all(len({*axis, *noise}) <= 2 for axis in zip(*terms, strict=True))


@pytree
class Axis:
    """One coordinate's nodes, and the basis in which its factors are diagonal."""

    nodes: Array
    root: Array
    turn: Array

    def rotated(self, columns: Array) -> Array:
        # Multiplying `turn` into an inverse of `root` would lose six digits.
        return self.turn.T @ solve_triangular(self.root, columns, lower=True)


class OnGrid(Updated):
    """`base`, given rows on a grid."""

    base: Independent  # pyright: ignore[reportIncompatibleVariableOverride]
    symbol: dict[Partial, Array]
    axes: list[Axis]
    stds: Array  # of the rows in the axes' bases, where they are independent
    covariance_there: KroneckerSum  # for its slope alone
    scores: Array
    names: Along = eqx.field(static=True)

    def mean(self, sites: Sites) -> Array:
        return self.base.mean(sites) + self._shift(sites, self.scores)

    def times(self, left: Sites, right: Sites, vector: Array) -> Array:
        explained = self._shift(left, self._whitened(right) @ vector)
        return self.base.times(left, right, vector) - explained

    def _cross(self, sites: Sites) -> Iterator[tuple[Array, list[Array]]]:
        """Terms of the covariance with sites: a vector, and a matrix for each axis."""
        kernel = self.base.kernels[next(iter(self.symbol)).unknown]

        @functools.cache
        def factor(name: str, a: int, b: int) -> Array:
            axis = self.axes[self.names.index(name)]
            return axis.rotated(
                _factor(kernel, name, axis.nodes, sites.points[name], a, b)
            )

        for (a, first), (b, second) in itertools.product(
            self.symbol.items(), sites.coefficients.items()
        ):
            if a.unknown == b.unknown and set(b.along) <= set(self.names):
                factors = [
                    factor(x, a.along.count(x), b.along.count(x)) for x in self.names
                ]
                yield _size(kernel) * first * second, factors

    def _whitened(self, sites: Sites) -> Array:
        total = jnp.zeros((*self.stds.shape, sites.size))
        for scale, factors in self._cross(sites):
            for factor in reversed(factors):
                scale = jnp.expand_dims(factor, range(1, scale.ndim)) * scale[None]
            total += scale
        scores = _settled(
            self.covariance_there, self.stds, total / self.stds[..., None]
        )
        return scores.reshape(-1, sites.size)

    def _shift(self, sites: Sites, scores: Array) -> Array:
        """`_whitened(sites).T @ scores`, without the matrix."""
        scores = scores.reshape(*self.stds.shape, 1)
        weights = _settled(self.covariance_there, self.stds, scores)[..., 0] / self.stds
        total = jnp.zeros(sites.size)
        for scale, (first, *others) in self._cross(sites):
            part = jnp.tensordot(weights, first, (0, 0))
            for factor in others:
                part = jnp.einsum("i...s,is->...s", part, factor)
            total += scale * part
        return total


def conditioned_on_grid(
    prior: Independent, information: Information, jitter: float, slack: Array
) -> tuple[OnGrid, Evidence]:
    (term,) = information.functional.terms
    # In the order of the array's axes, so that its rows need no sorting.
    names = tuple(sorted(term.points, key=lambda x: _place(term.points[x])))
    nodes = [term.points[name].ravel() for name in names]
    symbol = jax.tree.map(jnp.asarray, term.expression.symbol())
    kernel = prior.kernels[next(iter(symbol)).unknown]
    values, noise = targets([information])

    scales = {} if information.is_exact else {(NOISE,) * len(names): noise[0] ** 2}
    for orders, a, b in _pairs(tuple(symbol), names):
        scale = (-1) ** (len(b.along) + sum(orders) // 2) * symbol[a] * symbol[b]
        scales[orders] = scales.get(orders, 0) + scale * _size(kernel)

    def padded(name: str, x: Array, order: int) -> Array:
        """Each factor gets the noise for rounding, since their sum would leave the diagonal."""
        if order == NOISE:
            return jnp.eye(len(x))
        matrix = _factor(kernel, name, x, x, order // 2, order // 2)
        return matrix + (jitter + slack**2) * matrix[0, 0] * jnp.eye(len(x))

    axes, factors = zip(
        *(
            _diagonalised(x, {order: padded(name, x, order) for order in set(orders)})
            for name, x, orders in zip(
                names, nodes, zip(*scales, strict=True), strict=True
            )
        ),
        strict=True,
    )
    terms = [
        (scale, [each[order] for each, order in zip(factors, orders, strict=True)])
        for orders, scale in scales.items()
    ]
    variances = sum(c * _outer([jnp.diagonal(x) for x in each]) for c, each in terms)
    stds = jax.lax.stop_gradient(jnp.sqrt(variances))

    rows = Rows.of([information.functional])
    residual = values - prior.mean(rows.sites) - rows.offset
    rotated = _along_axes([x.rotated for x in axes], residual.reshape(*stds.shape, 1))
    scores = _settled(terms, stds, rotated / stds[..., None]).ravel()
    std = prior_std(prior, rows)
    miss = jitter**0.5 * std * abs(scores)  # at most
    is_given = jnp.ones(len(values), bool)
    flaws = flaws_of(miss, residual, std, noise + slack * std, scores, is_given)
    volume = sum(jnp.log(abs(jnp.diagonal(x.root))).mean() for x in axes)
    evidence = Evidence(
        scores, jnp.log(variances).ravel() / 2 + volume, is_given, flaws
    )
    return OnGrid(prior, symbol, list(axes), stds, terms, scores, names), evidence


def _diagonalised(
    nodes: Array, matrices: dict[int, Array]
) -> tuple[Axis, dict[int, Array]]:
    """A basis for one or two matrices, from their roots, and the diagonal matrices there."""
    held = jax.lax.stop_gradient(matrices)
    roots = [jnp.linalg.cholesky(x / x[0, 0]).T for x in held.values()]
    stacked, upper = jnp.linalg.qr(jnp.concatenate(roots))
    parts = jnp.split(stacked, len(roots))
    axis = Axis(nodes, upper.T, jnp.linalg.eigh(parts[0].T @ parts[0])[1])
    found = {}
    for (order, matrix), part in zip(held.items(), parts, strict=True):
        diagonal = matrix[0, 0] * jnp.sum((part @ axis.turn) ** 2, axis=0)
        change = axis.rotated(
            axis.rotated(matrices[order] - matrix).T
        )  # zero, with a slope
        found[order] = jnp.diag(diagonal) + change
    return axis, found


def _factor(
    kernel: Kernel, name: str, left: Array, right: Array, a: int, b: int
) -> Array:
    """Derivatives of the correlation along one coordinate."""
    origin = dict.fromkeys(kernel.coordinates, jnp.zeros(()))
    pair = origin | {name: left[:, None]}, origin | {name: right[None, :]}
    return kernel.between(*pair)((name,) * a, (name,) * b) / _size(kernel)


def _size(kernel: Kernel) -> Array:
    origin = dict.fromkeys(kernel.coordinates, jnp.zeros(()))
    return kernel.between(origin, origin)((), ())


def _pairs(
    needs: tuple[Partial, ...], names: Along
) -> Iterator[tuple[Orders, Partial, Partial]]:
    """The pairs of derivatives that do not cancel, with their order along each axis."""
    for a, b in itertools.product(needs, repeat=2):
        if len(along := a.along + b.along) % 2 == 0:
            yield tuple(map(along.count, names)), a, b


def _place(nodes: Array) -> int:
    """Its axis, from the end."""
    return int(np.argmax(nodes.shape)) - nodes.ndim if nodes.size > 1 else 0


def _outer(vectors: list[Array]) -> Array:
    return functools.reduce(lambda a, b: jnp.tensordot(a, b, 0), vectors)


def _along_axes(maps: list[Callable[[Array], Array]], array: Array) -> Array:
    for axis, apply in enumerate(maps):
        moved = jnp.moveaxis(array, axis, 0)
        moved = apply(moved.reshape(len(moved), -1)).reshape(moved.shape)
        array = jnp.moveaxis(moved, 0, axis)
    return array


@jax.custom_jvp
def _settled(rotated: KroneckerSum, stds: Array, scores: Array) -> Array:
    """The scores. Their slope takes in that the covariance leaves the diagonal.

    The bases are held still, since eigenvectors have no slope where eigenvalues meet.
    """
    return scores


@_settled.defjvp
def _settled_slope(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    rotated, stds, scores = primals

    def applied(rotated: KroneckerSum) -> Array:
        columns = scores / stds[..., None]
        return sum(
            (c * _along_axes([x.dot for x in each], columns) for c, each in rotated),
            0 * scores,
        )

    change = jax.jvp(applied, (rotated,), tangents[:1])[1]
    return scores, tangents[2] - change / stds[..., None] / 2
