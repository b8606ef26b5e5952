"""The terms of a PDE that a transform makes diagonal, and what they leave."""

import functools
import itertools

import numpy as np

from credax.pde.boundary import Gives
from credax.pde.differences import Volumes
from credax.pde.expression import Kind, On
from credax.pde.modes import Transform
from credax.pde.plan import Plan
from credax.pde.spectral import Fourier
from credax.pde.stencils import HIGH, LOW
from credax.pde.terms import Term, orders, selected, terms

# The conditions at an end under which a derivative is a power of the second one.
_HINGED, _CLOSED = {Gives.VALUE, Gives.CURVATURE}, {Gives.SLOPE, Gives.FLUX}
_MIRRORS = {
    2: ({Gives.VALUE}, {Gives.SLOPE}, {Gives.FLUX}, _HINGED, _CLOSED),
    4: (_HINGED, _CLOSED),
}


class LinearPart:
    """Each component's linear terms hold itself, or a partner as a wave's velocity does."""

    def __init__(self, plan: Plan) -> None:
        self.plan, count = plan, len(plan.components)
        self.is_spectral = all(isinstance(axis, Fourier) for axis in plan.grid.axes)
        is_complex = any(plan.layout.is_complex)
        every = [list(terms(rate)) for rate in plan.rates]
        self._beam = _beam(plan, [term for row in every for term in row])
        given = tuple(
            tuple(gives in end for end in self._beam or ()) for gives in list(Gives)[1:]
        )
        transforms = [
            Transform(
                plan.grid.axes, c.fixed, is_complex, given if self._beam else None
            )
            for c in plan.components
        ]
        simple = [
            [self._is_simple(row, term, transforms[row]) for term in every[row]]
            for row in range(count)
        ]
        self.partners = _partners(
            [
                list(itertools.compress(*pair))
                for pair in zip(every, simple, strict=True)
            ]
        )
        taken = [
            [
                is_simple and term.base.detail in (row, self.partners[row])
                for term, is_simple in zip(every[row], simple[row], strict=True)
            ]
            for row in range(count)
        ]
        self.terms = [
            list(itertools.compress(*x)) for x in zip(every, taken, strict=True)
        ]
        self.linear = list(map(selected, plan.rates, taken))
        self.rest = list(map(selected, plan.rates, (~np.array(row) for row in taken)))
        has_slopes = [any(term.slopes for term in row) for row in self.terms]
        # None leaves a component at its nodes.
        self.transforms = [
            transform
            if self.is_spectral or has_slopes[row] or has_slopes[partner]
            else None
            for row, (transform, partner) in enumerate(
                zip(transforms, self.partners, strict=True)
            )
        ]

    @property
    def is_all(self) -> bool:
        """Whether the rest does not hold the state."""
        return not any(rest and On.STATE in rest.on for rest in self.rest)

    @property
    def is_enough(self) -> bool:
        """Whether the rest has so few derivatives that explicit steps can bear it."""
        plan, count = self.plan, len(self.rest)
        rest = orders(self.rest, count, plan.rank)[..., -1]
        # A loop through two components is as stiff as the mean of their orders.
        loops = (rest + plan.orders[..., -1].T) / 2
        np.fill_diagonal(loops, np.diagonal(rest))
        taken = np.array(self._orders)
        bearable = np.maximum(1, (taken[:, None] + taken[None]) / 2 - 2)
        # The user's own stencils have an order that cannot be told.
        has_stencils = any(
            x.kind == Kind.ENTRY and On.STATE | On.SPACE in x.on for x in plan.graph
        )
        return bool((loops <= bearable).all()) and not (
            has_stencils and taken.max() < 2
        )

    @functools.cached_property
    def only_reacts(self) -> bool:
        """Whether the rest is one real field's reaction, whose Jacobian is then real."""
        each = (term for rest in self.rest if rest for term in terms(rest))
        reacts = all(
            self.plan.is_reaction(x) or On.STATE not in x.base.on for x in each
        )
        return reacts and len(self.rest) == 1 and not self.oscillates

    @property
    def is_paired(self) -> bool:
        return self.partners != sorted(self.partners)

    @property
    def oscillates(self) -> bool:
        """Whether fast modes turn rather than decay."""
        is_odd = any(len(term.slopes) % 2 for row in self.terms for term in row)
        return is_odd or self.is_paired or any(self.plan.layout.is_complex)

    @property
    def _orders(self) -> list[float]:
        def most(row: int, source: int) -> int:
            own = (len(t.slopes) for t in self.terms[row] if t.base.detail == source)
            return max(own, default=0)

        return [
            max(most(row, row), (most(row, other) + most(other, row)) / 2)
            for row, other in enumerate(self.partners)
        ]

    def _is_simple(self, row: int, term: Term, transform: Transform) -> bool:
        if term.base.kind != Kind.STATE or not term.factor.is_constant:
            return False
        own, source = (self.plan.components[k] for k in (row, term.base.detail))
        if (own.fixed, own.state.dtype) != (source.fixed, source.state.dtype):
            return False
        degrees = enumerate(term.degrees(self.plan.rank), -self.plan.rank)
        is_diagonal = all(
            self._is_diagonal(term, dim, degree) for dim, degree in degrees
        )
        is_grouped = term.is_grouped or self.is_spectral
        return is_diagonal and is_grouped and (not term.slopes or transform.exists)

    def _is_diagonal(self, term: Term, dim: int, degree: int) -> bool:
        axis = self.plan.grid.axes[dim]
        if degree == 0 or axis.periodic:
            return not (degree % 2 and isinstance(axis, Volumes))
        given = _given(self.plan, term, dim)
        if self._beam is not None:
            return degree == 4 and given == self._beam
        return all(end in _MIRRORS.get(degree, ()) for end in given)


def _given(plan: Plan, term: Term, dim: int) -> list[set[Gives]]:
    """What a term of the state is told at each end. Nothing counts at a Robin end."""
    sealed = next(slope.sealed for slope in term.slopes if slope.dim == dim)
    found = []
    for end in (LOW, HIGH):
        rules = plan.components[term.base.detail].rules.values()
        rules = [rule for rule in rules if (rule.dim, rule.end) == (dim, end)]
        gives = {rule.gives for rule in rules} - {Gives.FLUX}
        gives |= {Gives.FLUX} if sealed[end] else set()
        found.append(set() if any(rule.is_robin for rule in rules) else gives)
    return found


def _beam(plan: Plan, every: list[Term]) -> list[set[Gives]] | None:
    """The ends of a fourth derivative on a line, if it needs modes of its own."""
    if plan.rank > 1 or plan.grid.axes[0].periodic:
        return None
    fourth = (t for t in every if len(t.slopes) == 4 and t.base.kind == Kind.STATE)
    for given in (_given(plan, term, -1) for term in fourth):
        if all(len(end) == 2 for end in given) and any(
            end not in _MIRRORS[4] for end in given
        ):
            return given
    return None


@functools.lru_cache(maxsize=128)
def linear_part(plan: Plan) -> LinearPart:
    return LinearPart(plan)


def _partners(rows: list[list[Term]]) -> list[int]:
    """Pairs that drive each other through a derivative. The others are their own."""
    partners = list(range(len(rows)))
    for a, b in itertools.combinations(range(len(rows)), 2):
        forth = [term for term in rows[a] if term.base.detail == b]
        back = [term for term in rows[b] if term.base.detail == a]
        are_single = (partners[a], partners[b]) == (a, b)
        if are_single and forth and back and any(term.slopes for term in forth + back):
            partners[a], partners[b] = b, a
    return partners
