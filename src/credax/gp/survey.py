"""A first look at the information, for guesses of what the prior leaves open."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import eval_context

from credax.gauss.checks import is_traced
from credax.gp.functionals import Term
from credax.gp.information import Information
from credax.gp.kernels import SMOOTHEST, Along, changed
from credax.gp.operators import ZERO, Constant, Expression
from credax.gp.parameters import Parameter, Role
from credax.gp.priors import Prior
from credax.gp.rows import Rows, flat

UNDER_TRACE = (
    "Numbers that are left open are fitted by SciPy, which cannot run under jit, vmap, "
    "grad or NumPyro. Give the kernel's `nu`, `length` and `std`, and `noise_std`; or "
    "condition once outside, and go on from its `.prior` or `.fixed()`."
)
# A first length, as a share of the points' extent.
LENGTH = 0.4


class Survey:
    """Makes a `Parameter` for each open number, with a guess in the problem's units."""

    def __init__(
        self, prior: Prior, information: Sequence[Information], terms: Sequence[Term]
    ) -> None:
        self._prior, self._information, self._terms = prior, information, terms
        self._names: list[str] = []
        self.has_laws_and_data = len({each.is_law for each in information}) > 1

    def blanks(self, unknown: str) -> "Blanks":
        terms = [
            term
            for term in self._terms
            if any(need.unknown == unknown for need in term.expression.needs)
        ]
        return Blanks(self, unknown, terms or self._terms)

    def spacing(self, unknown: str) -> float:
        """Of collocation points, as a share of the extent, or 0 if there are none.

        With a length below it, a process obeys a law at the points and nowhere else.
        """
        counts = [
            math.prod(term.site_shape) ** (1 / axes)
            for each in self._information
            for term in each.functional.terms
            if each.is_law
            and any(n.along and n.unknown == unknown for n in term.expression.needs)
            and (axes := sum(np.ptp(x) > 0 for x in term.points.values()))
        ]
        return 2 / max(counts, default=np.inf)

    def with_noise(self, information: Information) -> Information:
        if information.noise_std is not None:
            return information
        self.require_numbers()
        values = information.values[~np.isnan(information.values)]
        # Exact zeros are a boundary condition, and give no unit to measure noise in.
        if self.has_laws_and_data and not values.any():
            return changed(information, noise_std=Constant(np.zeros(())))
        size = (values.std() or abs(values).max() if values.size else 0) or 1.0
        noise = self.parameter("noise_std", Role.NOISE, size / 10, 1e-7, 1e3)
        return changed(information, noise_std=noise)

    def parameter(
        self, name: str, role: Role, guess: float, low: float, high: float
    ) -> Parameter:
        """The bounds are multiples of the guess."""
        self._names.append(name)
        if (count := self._names.count(name)) > 1:
            name = f"{name} {count}"
        return Parameter(name, guess, low * guess, high * guess, role=role)

    def require_numbers(self) -> None:
        if not self._information:
            raise ValueError(
                "With no information, nothing can be fitted. Condition the GP, or give "
                "its kernel's `nu`, `length` and `std`."
            )
        if is_traced((self._prior, self._information)):
            raise TypeError(UNDER_TRACE)

    @functools.cached_property
    def extents(self) -> dict[str, float]:
        self.require_numbers()
        found: dict[str, list] = {}
        for term in self._terms:
            for name, x in term.points.items():
                found.setdefault(name, []).extend([x.min(), x.max()])
        return {name: float(np.ptp(x) or abs(x[0]) or 1) for name, x in found.items()}

    @functools.cached_property
    def levels_and_sizes(self) -> tuple[dict[str, float], dict[str, float]]:
        return self.scales(by_piece=False)

    def scales(self, by_piece: bool) -> tuple[dict[str, float], dict[str, float]]:
        """For each unknown, a constant that explains most, and the size of what is left.

        That is over all rows, or else for the piece of information in which it is largest.
        """
        counts = [each.functional.size for each in self._information]
        piece = np.repeat(np.arange(len(counts)) * by_piece, counts)
        lengths = {name: LENGTH * extent for name, extent in self.extents.items()}
        means = getattr(self._prior, "means", {})
        start = changed(self._prior, means={u: m or ZERO for u, m in means.items()})

        def responses(sizes: dict[str, float]) -> Any:
            about = {u: sizes.get(u, 0.0) for u in means}
            with eval_context():
                found = _responses(start, self._information, lengths, about)
            return jax.tree.map(np.array, found)

        residual, by_level, by_size = responses({})
        is_used = np.isfinite(residual + sum(by_size.values()))
        residual, levels, sizes = np.where(is_used, residual, 0), {}, {}
        reach = {u: np.where(is_used, x, 0) for u, x in by_size.items()}
        for u, response in by_level.items():
            # Only rows that hold this unknown alone, and mostly its value, tell its level.
            is_alone = (reach[u] == sum(reach.values())) & (
                abs(response) > reach[u] / 2
            )
            if means.get(u) is None and (is_alone := is_alone & is_used).any():
                levels[u] = float(np.mean(residual[is_alone] / response[is_alone]))
                rest = residual - levels[u] * np.where(is_used, response, 0)
                residual = np.where(abs(rest) > 1e-12 * abs(residual), rest, 0)
        for u, x in reach.items():
            is_alone = (x > 0) & (x == sum(reach.values()))
            some = is_alone if residual[is_alone].any() else x > 0
            if residual[some].any():
                each = (some & (piece == i) for i in np.unique(piece[some]))
                sizes[u] = max(_root_mean_square(residual[y] / x[y]) for y in each)
        _balance(sizes, reach)
        if sizes.keys() < reach.keys():  # a velocity that only carries a dye, say
            _balance(sizes, jax.tree.map(np.nan_to_num, responses(sizes)[2]))
        return levels, sizes


class Blanks:
    """The part of a survey that one unknown's kernel asks."""

    def __init__(self, survey: Survey, unknown: str, terms: Sequence[Term]) -> None:
        self._survey, self._unknown, self._terms = survey, unknown, terms
        self._is_open = False

    @property
    def coordinates(self) -> Along:
        return tuple(sorted({name for term in self._terms for name in term.points}))

    def length(self, coordinate: str) -> Expression:
        guess = LENGTH * self._survey.extents.get(coordinate, 1.0)
        shortest = np.clip(self._survey.spacing(self._unknown) / LENGTH, 1e-3, 0.5)
        # A longer length needs a std so large that rounding swamps the solution.
        longest = 100 ** (1 / max(1, self._order(coordinate) / 1.4))
        if self._survey.has_laws_and_data and self._order(coordinate):
            longest = 1.5  # or it may rule out solutions that few data fail to show
        return self._open(f"length.{coordinate}", Role.LENGTH, guess, shortest, longest)

    def std(self) -> Expression:
        levels, sizes = self._survey.levels_and_sizes
        guess = sizes.get(self._unknown) or abs(levels.get(self._unknown, 0)) or 1.0
        self._is_open = True
        # Too small a solution would pass its source on to the law's other unknowns.
        if len(sizes) > 1 and self._survey.spacing(self._unknown):
            return self._open("std", Role.STD, 10 * guess, 1, 1e7)
        # Nor may a law's zeros shrink it until the data pass for noise.
        least = 0.1 if self._survey.has_laws_and_data else 1e-6
        return self._open("std", Role.STD, guess, least, 1e8)

    def ratio(self, name: str) -> Expression:
        self._survey.require_numbers()
        return self._open(name, Role.LENGTH, 1.0, 1e-6, 1e6)

    def nu(self, on: Along) -> Expression:
        """The guess is the roughest to try.

        With no derivative to spare, collocation is biased by more than its error bars.
        """
        self._survey.require_numbers()
        order = max(map(self._order, on), default=0)
        least = min(order + (order > 0), SMOOTHEST) + 0.5
        return self._open("nu", Role.SMOOTHNESS, least, 1, np.inf)

    def level(self) -> Expression:
        """The mean, which is zero unless the kernel's size is fitted."""
        if not self._is_open:
            return ZERO
        levels, _ = self._survey.levels_and_sizes
        return Constant(np.array(levels.get(self._unknown, 0.0)))

    def _order(self, coordinate: str) -> int:
        needs = [need for term in self._terms for need in term.expression.needs]
        ours = (need for need in needs if need.unknown == self._unknown)
        return max((need.along.count(coordinate) for need in ours), default=0)

    def _open(self, name: str, *rest: Any) -> Parameter:
        return self._survey.parameter(f"{self._unknown}.{name}", *rest)


@jax.jit
def _responses(
    prior: Prior,
    information: Sequence[Information],
    lengths: dict[str, float],
    sizes: dict[str, float],
) -> tuple[Array, dict[str, Array], dict[str, Array]]:
    """Each row's residual, and how it answers a level and a wave of size one.

    Nonlinear rows are linearised about waves of these `sizes`.
    """

    def rate(along: Along) -> Array:
        return 1 / jnp.prod(jnp.array([1.0, *(lengths.get(x, 1.0) for x in along)]))

    functionals = [each.functional for each in information]
    sites = Rows.of(functionals).sites
    about = {
        need: jnp.full(sites.size, sizes.get(need.unknown, 0) * rate(need.along))
        for need in sites.coefficients
    }
    rows = Rows.of(functionals, about)
    sites = rows.sites
    values = flat(
        [jnp.broadcast_to(x.values.ravel(), x.functional.size) for x in information]
    )
    by_level, by_size = {}, {}
    for (u, along), coefficient in sites.coefficients.items():
        reach = rows.summed(abs(coefficient) * rate(along), True)
        by_size[u] = by_size.get(u, 0) + reach
        if not along:
            by_level[u] = rows.summed(coefficient)
    return values - rows.summed(prior.mean(sites) + rows.offset), by_level, by_size


def _balance(sizes: dict[str, float], reach: dict[str, np.ndarray]) -> None:
    """An unknown with no values of its own balances the others in their equations."""
    for u, x in 2 * list(reach.items()):
        others = sum((reach[v] * size for v, size in sizes.items()), 0 * x)
        if u not in sizes and (some := (x > 0) & (others > 0)).any():
            sizes[u] = _root_mean_square(others[some] / x[some])


def _root_mean_square(x: np.ndarray) -> float:
    return float(np.sqrt(np.mean(x**2)))
