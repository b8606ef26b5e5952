"""What conditioning needs of a prior, and the usual one: a kernel for each unknown."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import eval_context

from credax.gauss.checks import is_traced
from credax.gp.functionals import Term, nodes
from credax.gp.kernels import Custom, Kernel, Matern
from credax.gp.operators import (
    Expression,
    Partial,
    Unknown,
    as_expression,
)
from credax.gp.rows import Sites

if TYPE_CHECKING:
    from credax.gp.survey import Survey


class Prior(eqx.Module):
    """Jointly Gaussian unknowns. A subclass gives `covariance` and `variance`, at least."""

    def covariance(self, left: Sites, right: Sites) -> Array:
        """A matrix with a row for each site on the left."""
        raise NotImplementedError

    def variance(self, sites: Sites) -> Array:
        """The diagonal of `covariance(sites, sites)`."""
        raise NotImplementedError

    def mean(self, sites: Sites) -> Array:
        return jnp.zeros(sites.size)

    def times(self, left: Sites, right: Sites, vector: Array) -> Array:
        """`covariance(left, right) @ vector`."""
        return self.covariance(left, right) @ vector

    def draws(self, key: Array, count: int, sites: Sites) -> Array | None:
        """Columns of paths less the mean, if one key can give the same paths at any sites."""
        return None

    def completed(self, survey: "Survey") -> "Prior":
        """With numbers or `Parameter`s wherever something was left open."""
        return self

    def check(self, term: Term) -> None:
        """Raise if the prior cannot be asked for this."""

    @property
    def origin(self) -> "Prior":
        """The process before any conditioning, whose size sets that of rounding."""
        return self


class Independent(Prior):
    """Independent unknowns. Each has a kernel, and a mean that is an expression."""

    kernels: dict[str, Kernel]
    means: dict[str, Expression | None]

    def __init__(self, unknowns: Any, kernel: Any, mean: Any) -> None:
        is_many = isinstance(unknowns, Mapping | list | tuple)
        each = list(unknowns) if is_many else [unknowns]
        if not each or not all(
            isinstance(u, Unknown) and not u.partial.along for u in each
        ):
            raise TypeError(
                "A GP is over one of gp.unknowns, a list of them, or a dictionary from "
                f"them to kernels, not {unknowns!r}."
            )
        names = [u.name for u in each]
        if isinstance(unknowns, Mapping):
            if kernel is not None:
                raise TypeError("Give the kernels in the dictionary or as `kernel`.")
            kernel = unknowns
        kernels = _for_each(kernel, names, "kernel")
        self.kernels = {u: Matern() if k is None else k for u, k in kernels.items()}
        if wrong := [k for k in self.kernels.values() if not isinstance(k, Kernel)]:
            raise TypeError(f"`kernel` must be such as gp.Matern(), not {wrong[0]!r}.")
        self.means = {
            u: None if m is None else as_expression(m, "mean")
            for u, m in _for_each(mean, names, "mean").items()
        }
        if any(m and m.needs for m in self.means.values()):
            raise TypeError("`mean` may hold coordinates and numbers, but no unknown.")

    def covariance(self, left: Sites, right: Sites) -> Array:
        total = self._paired(left, right, lambda x: x[:, None], lambda x: x[None, :])
        return jnp.broadcast_to(total, (left.size, right.size))

    def variance(self, sites: Sites) -> Array:
        return self._paired(sites, sites, jnp.ravel, jnp.ravel) + jnp.zeros(sites.size)

    def mean(self, sites: Sites) -> Array:
        total = jnp.zeros(sites.size)
        for (unknown, along), coefficient in sites.coefficients.items():
            if mean := self.means[unknown]:
                for name in along:
                    mean = mean.slope(name)
                values = mean.evaluate(sites.points, {})
                # The mean need not be finite where its unknown is not asked for.
                is_used = (coefficient != 0) | jnp.isfinite(values)
                total += coefficient * jnp.where(is_used, values, 0)
        return total

    def completed(self, survey: "Survey") -> Prior:
        blanks = {u: survey.blanks(u) for u in self.kernels}
        kernels = {u: k.completed(blanks[u]) for u, k in self.kernels.items()}
        means = {u: m or blanks[u].level() for u, m in self.means.items()}
        return eqx.tree_at(lambda x: (x.kernels, x.means), self, (kernels, means))

    def check(self, term: Term) -> None:
        for need in term.expression.needs:
            if need.unknown not in self.kernels:
                raise ValueError(
                    f"{term.expression} holds {need.unknown}, but the GP is over "
                    f"{', '.join(self.kernels)}. List every unknown: gp.GP([u, q])."
                )
            kernel = self.kernels[need.unknown]
            if lacking := (kernel.coordinates | set(need.along)) - term.points.keys():
                raise ValueError(
                    f"{need} depends on {min(lacking)}, but its points give only "
                    f"{', '.join(term.points) or 'nothing'}. Give every coordinate, or "
                    "say which the unknown depends on: gp.Matern(on=x)."
                )
            for name in set(need.along):
                _check_smoothness(kernel, need, name)
                _check_kinks(kernel, need, name, term)

    def _paired(
        self, left: Sites, right: Sites, rows: Callable, columns: Callable
    ) -> Array:
        total = jnp.zeros(())
        for unknown, kernel in self.kernels.items():
            ours, theirs = (
                {n.along: c for n, c in x.coefficients.items() if n.unknown == unknown}
                for x in (left, right)
            )
            if not (ours and theirs):
                continue
            derivative = kernel.between(
                {name: rows(x) for name, x in left.points.items()},
                {name: columns(x) for name, x in right.points.items()},
            )
            for a, first in ours.items():
                inner = sum(derivative(a, b) * columns(c) for b, c in theirs.items())
                total += rows(first * _unless_rough(kernel, a)) * inner
        return total


def _for_each(given: Any, names: list[str], what: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, given)
    given = {str(key): value for key, value in given.items()}
    if surplus := given.keys() - set(names):
        raise ValueError(
            f"`{what}` names {min(surplus)}, but the unknowns are {', '.join(names)}."
        )
    return {name: given.get(name) for name in names}


def _check_smoothness(kernel: Kernel, need: Partial, name: str) -> None:
    order, smoothness = need.along.count(name), kernel.smoothness(name)
    if not is_traced(smoothness) and smoothness < order:
        raise ValueError(
            f"The kernel of {need.unknown} is too rough for {need}: Matérn paths with "
            f"nu={smoothness + 0.5:g} have {smoothness:g} derivatives along {name}. Use "
            f"gp.Matern(nu={order + 0.5:g}) or smoother."
        )


def _check_kinks(kernel: Kernel, need: Partial, name: str, term: Term) -> None:
    """A user's function does not say how smooth it is, so it is tried at one point."""
    order, customs = need.along.count(name), nodes(kernel, Custom)
    if is_traced((customs, term.points)):
        return
    for custom in customs:
        if name in custom.on and custom.coordinates <= term.points.keys():
            point = {x: np.ravel(term.points[x])[:1] for x in custom.on}
            with eval_context():
                if _is_kinked(custom, point, (name,) * order):
                    raise ValueError(
                        f"The gp.Custom kernel of {need.unknown} is too rough for {need}: it "
                        f"needs {2 * order} derivatives along {name} where two points meet. "
                        f"Use gp.Matern(nu={order + 0.5:g}) or smoother."
                    )


@functools.partial(jax.jit, static_argnums=2)
def _is_kinked(kernel: Kernel, point: dict, high: tuple[str, ...]) -> Array:
    """At a kink, derivatives are taken from one side, which breaks the symmetry."""
    between, low = kernel.between(point, point), high[1:]
    size = abs(between(high, high) * between(low, low)) ** 0.5
    return jnp.any(abs(between(high, low) - between(low, high)) > 1e-6 * size)


def _unless_rough(kernel: Kernel, along: tuple[str, ...]) -> Any:
    """One, or NaN where `check` could not tell because the process was traced."""
    is_rough = [kernel.smoothness(name) < along.count(name) for name in set(along)]
    return jnp.where(jnp.any(jnp.array(is_rough)), np.nan, 1) if is_rough else 1
