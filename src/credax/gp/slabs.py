"""One step in time: a process on a slab of space-time, given the values where it starts.

The equations and boundary conditions hold at the three times of Radau's rule, which is of
fifth order and damps what is too fast for the step.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve

from credax.gauss.checks import Numbers
from credax.gp.domains import Box
from credax.gp.functionals import Functional, Term, grid
from credax.gp.information import Data, Equation
from credax.gp.kernels import SMOOTHEST, Matern, SquaredExponential
from credax.gp.operators import Expression, Points, Unknown, add
from credax.gp.posterior import Conditioned
from credax.gp.priors import Independent, Prior
from credax.gp.queries import in_batches
from credax.gp.rates import evolving, order_of, unknowns_in
from credax.gp.rows import Sites
from credax.gp.sides import TIME, boundary, by_axis
from credax.gp.solving import linearisation, require_size, solve
from credax.gp.stretching import Stretch, Stretched
from credax.pde import Free

RADAU = np.array([0.4 - 0.06**0.5, 0.4 + 0.06**0.5, 1.0])
# The prior's lengths, and its derivatives beyond those of the equations.
STEPS_IN_LENGTH, SPARE = 4.0, 3
# The carried values have this share of the prior's std as noise. It filters out waves beyond
# a share of the shortest that the points resolve, which would otherwise grow.
NOISE, CUTOFF = 3e-6, 0.6
# Steps count as independent, but err alike. So each is given this much more std.
CAUTION = 3.0


class Carried(Prior):
    """A process given exact values at the start, which then turn out to be uncertain.

    Attributes:
        given: The process, but for the size of its errors.
        scale: That size.
        gains: The weights by which the mean answers a root of the values' covariance.
        sized: The prior, at that size.
    """

    given: Conditioned
    scale: Numbers
    gains: Array
    sized: Prior

    def mean(self, sites: Sites) -> Array:
        return in_batches(self.given.mean, sites, len(self.gains))

    def covariance(self, left: Sites, right: Sites) -> Array:
        carried = self._shifts(left) @ self._shifts(right).T
        return self.scale**2 * self.given.covariance(left, right) + carried

    def variance(self, sites: Sites) -> Array:
        def of(sites: Sites) -> Array:
            carried = jnp.sum(self._shifts(sites) ** 2, axis=1)
            return self.scale**2 * self.given.variance(sites) + carried

        return in_batches(of, sites, len(self.gains))

    def check(self, term: Term) -> None:
        self.sized.check(term)

    @property
    def origin(self) -> Prior:
        return self.sized

    def _shifts(self, sites: Sites) -> Array:
        return self.given.base.times(sites, self.given.rows.sites, self.gains)


class Slabs:
    """What all the steps share. `options` are those of `boundary`."""

    def __init__(
        self, equations: Sequence[Expression], box: Box, bc: Any, **options: Any
    ) -> None:
        self._equations, self._bc, self._options = equations, bc, options
        self._periodic, self.counts = box.periodic, box.counts(options["points"])
        self.fields = [Unknown(x) for x in evolving(equations)]
        self.unknowns = unknowns_in(equations)
        order = max(
            order_of(equations, u, x) for u in self.unknowns for x in box.ranges
        )
        self.nu = max(min(order + SPARE, SMOOTHEST), order) + 0.5
        self._shares = {n: (np.arange(k) + 0.5) / k for n, k in self.counts.items()}
        # These are laid on the unit box once, and moved to each slab.
        where = grid(**{TIME: RADAU, **self._shares})
        self._laws = [Equation(x, 0, where) for x in equations]
        unit = dict.fromkeys(box.ranges, (0, 1))
        sides = self.conditions(self.unknowns, 0.0, unit)
        self._laws += _moved(sides, {TIME: lambda _: RADAU[:, None]})
        first = Data(stacked(self.fields, grid(**self._shares)), 0, 0)
        require_size(Prior(), [first, *self._laws])

    def conditions(
        self, unknowns: Sequence[Unknown], time: float, ranges: Mapping[str, Any]
    ) -> list[Equation]:
        """On the sides of a box, at one time."""
        box, found, bc = Box(**{TIME: time, **ranges}), [], self._bc
        box.periodic = self._periodic
        keys = bc if isinstance(bc, dict) else {}
        named = {str(u): keys[u] for u in keys if isinstance(u, Unknown)}
        if surplus := named.keys() - {u.name for u in self.unknowns}:
            raise ValueError(f"`bc` names {min(surplus)}, but `equations` do not.")
        for u in unknowns:
            orders = {name: order_of(self._equations, u, name) for name in ranges}
            if not (any(orders.values()) or u.name in named):
                continue
            ours = named.get(u.name) if named else bc
            found += boundary(u, box, ours, **self._options)
            # `boundary` joins the value and the slope, and higher orders need more.
            for name in (n for n, ends in by_axis(box, ours).items() if ends is None):
                bent, only = u, dict.fromkeys(ranges, Free()) | {name: "periodic"}
                for _ in range(orders[name] // 2):
                    bent = bent.slope(name).slope(name)
                    found += boundary(bent, box.at(), only, **self._options)
        return found

    def nodes(self, axes: Mapping[str, Stretch]) -> dict[str, np.ndarray]:
        """Where values are carried, along each axis."""
        return {name: axes[name].place(x) for name, x in self._shares.items()}

    def stepped(
        self,
        axes: dict[str, Stretch],
        times: tuple[float, float],
        values: np.ndarray,
        cov: Array,
        sizes: Mapping[str, float],
    ) -> tuple[Carried, float] | None:
        """From the fields at the nodes, or None if the linearisations do not settle.

        With it comes the share of the fields' sizes that the points do not resolve.
        """
        start, step = times[0], times[1] - times[0]
        # At the cutoff, the Matérn spectrum falls to the noise's.
        fall = (NOISE / 5) ** (-2 / (self.nu + 0.5))
        cells = np.sqrt(2 * self.nu * (fall - 1)) / (np.pi * CUTOFF)
        lengths = {name: cells / count for name, count in self.counts.items()}
        levels = {
            x.name: z.mean()
            for x, z in zip(self.fields, values, strict=True)
            if not x.partial.along
        }

        def sized(scale: float) -> Prior:
            in_time = SquaredExponential({TIME: STEPS_IN_LENGTH * step}, 1.0, TIME)  # pyright: ignore[reportArgumentType]
            kernels = {
                u: Matern(self.nu, lengths, scale * sizes[u.name]) * in_time
                for u in self.unknowns
            }
            base = Independent(kernels, None, levels)
            return Stretched(base, axes, np.array(times[1], float))

        first = stacked(self.fields, grid(**{TIME: start, **self.nodes(axes)}))
        maps = {name: axis.place for name, axis in axes.items()}
        laws = _moved(self._laws, maps | {TIME: lambda x: start + step * x})
        stds = [sizes[x.partial.unknown] for x in self.fields]
        noise = NOISE * (np.ones_like(values).T * stds).T
        model = sized(1.0), [Data(first, values, noise), *laws]
        if (at := linearisation(*model)) and not at.is_guess:
            return None
        solved = solve(*model, at, 0.0)
        squares = np.asarray(solved.scores) ** 2
        scale = CAUTION * squares.mean() ** 0.5 + 1e-100
        if not np.isfinite(scale):
            return None
        gains = _gains(solved.posterior, cov)
        carried = Carried(solved.posterior, np.array(scale), gains, sized(scale))
        return carried, NOISE * squares[: values.size].mean() ** 0.5


def stacked(fields: Sequence[Expression], points: Points) -> Functional:
    """Several fields at the same points, along a new first axis."""
    rank = max(map(np.ndim, points.values()))
    picks = np.eye(len(fields)).reshape(len(fields), -1, *[1] * rank)
    return add(*(e * x for e, x in zip(picks, fields, strict=True))).at(points)


def _moved(laws: list[Equation], maps: Mapping[str, Any]) -> list[Equation]:
    def move(node: Term | Numbers) -> Term | Numbers:
        if not isinstance(node, Term):
            return node
        points = {n: maps[n](x) if n in maps else x for n, x in node.points.items()}
        return Term(node.expression, points, node.weights)

    return jax.tree.map(move, laws, is_leaf=lambda node: isinstance(node, Term))


@jax.jit
def _gains(given: Conditioned, cov: Array) -> Array:
    variances, directions = jnp.linalg.eigh(cov)
    root = directions * jnp.sqrt(variances.clip(0))[None]
    root = jnp.pad(root, ((0, len(given.root) - len(cov)), (0, 0)))
    return jax.vmap(given.rows.spread, 1, 1)(cho_solve((given.root, True), root))
