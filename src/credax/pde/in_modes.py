"""Evaluation on a Fourier grid, where derivatives cost no transform of their own."""

from collections import defaultdict

import jax.numpy as jnp
from jax import Array

from credax.pde.evaluation import Evaluation
from credax.pde.expression import Expr, Kind
from credax.pde.modes import Transform
from credax.pde.rival import Rival
from credax.pde.spectral import Fourier
from credax.pde.terms import terms


class InModes(Evaluation):
    """Its state, in `free`, is each component's modes."""

    @property
    def transform(self) -> Transform:
        fixed, is_complex = (
            self.plan.components[0].fixed,
            any(self.plan.layout.is_complex),
        )
        return Transform(self.plan.grid.axes, fixed, is_complex)

    def rates(self, exprs: list[Expr | None]) -> list[Array]:
        return [
            jnp.zeros_like(like)
            if expr is None
            else self.modes(expr).astype(like.dtype)
            for expr, like in zip(exprs, self.free, strict=True)
        ]

    def modes(self, expr: Expr) -> Array:
        """Terms under the same derivatives share one transform."""
        transform, dtype = self.transform, self.t.dtype
        known, nodal = defaultdict(list), defaultdict(list)
        for term in terms(expr):
            degrees, factor, base = (
                term.degrees(self.plan.rank),
                self.at(term.factor),
                term.base,
            )
            if base.kind == Kind.STATE:
                known[degrees].append(factor * self.state(base.detail))
            elif base.kind == Kind.INVERSE_LAPLACE:
                inverse = transform.inverse_laplace(dtype)
                known[degrees].append(factor * inverse * self.modes(base.inputs[0]))
            else:
                nodal[degrees].append(factor * self.full(base))
        for degrees, parts in nodal.items():
            known[degrees].append(transform.forward(sum(parts[1:], parts[0])))
        each = [transform.symbol(k, dtype) * sum(x[1:], x[0]) for k, x in known.items()]
        return sum(each[1:], each[0])

    def state(self, component: int) -> Array:
        return self.free[component]

    def _on_nodes(self, expr: Expr) -> Array:
        is_spectral = expr.kind in (Kind.STATE, Kind.DERIVATIVE, Kind.INVERSE_LAPLACE)
        is_complex = expr.dtype.kind == "c"
        if not is_spectral or (is_complex and not self.transform.is_complex):
            return super()._on_nodes(expr)
        u = self.transform.backward(self.modes(expr))
        return (u if is_complex else u.real).astype(expr.dtype)


class RivalInModes(InModes, Rival):
    """Its state and rates are still those of the user's nodes."""

    def state(self, component: int) -> Array:
        return self.free[component] * self._phase

    def rates(self, exprs: list[Expr | None]) -> list[Array]:
        return [rate * self._phase.conj() for rate in super().rates(exprs)]

    @property
    def _phase(self) -> Array:
        pairs = zip(self.base.axes, self.axes, strict=True)
        phases = [own.phase(other) for own, other in pairs if isinstance(own, Fourier)]
        return self.transform.outer(phases, self.t.dtype)
