"""The filters for PDEs, and the choice between them."""

import abc
from typing import ClassVar

import equinox as eqx
import numpy as np

from credax.ode.jacobian import Jacobian
from credax.ode.method import Formula
from credax.pde.evaluation import Settled
from credax.pde.exponential import ExponentialScheme
from credax.pde.implicit import ImplicitScheme
from credax.pde.linear_part import linear_part
from credax.pde.lines import Lines
from credax.pde.plan import Plan
from credax.pde.scheme import Scheme
from credax.pde.terms import terms


class GridMethod(Formula):
    order: int | None = eqx.field(default=None, static=True)

    starts_gently: ClassVar[bool] = True
    first_share: ClassVar[float] = 1e-2
    orders: ClassVar[tuple[int, ...]] = ()

    def __check_init__(self) -> None:
        if self.order not in (None, *self.orders):
            raise ValueError(
                f"`order` must be one of {self.orders}, not {self.order!r}."
            )

    def convergence(self, dtype: np.dtype) -> int:
        return self.order_for(dtype)

    def working_size(self, size: int, dtype: np.dtype) -> int:
        return (self.order_for(dtype) + 1) * size

    @abc.abstractmethod
    def scheme(self, lines: Lines, dtype: np.dtype, settled: Settled) -> Scheme: ...


class Exponential(GridMethod):
    """For a PDE: exact in the linear terms that a transform makes diagonal, else explicit.

    Attributes:
        order: The power of the step by which the error falls, from 3 to 6. By default 5,
            or 4 in float32.
    """

    orders: ClassVar[tuple[int, ...]] = 3, 4, 5, 6

    def jacobians(self, size: int) -> tuple[Jacobian, ...]:
        return (Jacobian.NONE,)

    def scheme(self, lines: Lines, dtype: np.dtype, settled: Settled) -> Scheme:
        return ExponentialScheme(lines, self.order_for(dtype), settled)


class Implicit(GridMethod):
    """For a PDE: implicit in all its terms, by banded or matrix-free solves.

    Attributes:
        order: The power of the step by which the error falls, from 2 to 5. By default 4.
            Order 5 is not stable at every step for fast waves that nothing damps.
    """

    orders: ClassVar[tuple[int, ...]] = 2, 3, 4, 5

    def order_for(self, dtype: np.dtype) -> int:
        """At order 5 a step cannot be more than an eighth longer than the last for long."""
        return self.order or 4

    def jacobians(self, size: int) -> tuple[Jacobian, ...]:
        return (Jacobian.DENSE,)

    def scheme(self, lines: Lines, dtype: np.dtype, settled: Settled) -> Scheme:
        return ImplicitScheme(lines, self.order_for(dtype), settled)


def suited(plan: Plan) -> GridMethod:
    part = linear_part(plan)
    # On a line, a banded solve costs no more than a transform, and tames reactions too.
    is_banded = plan.rank == 1 and not plan.grid.axes[0].periodic
    diffuses = np.diagonal(plan.orders[..., -1]).max() > 1 and not part.oscillates
    if is_banded and diffuses and not part.is_all:
        return Implicit()
    return Exponential() if part.is_enough else Implicit()


def may_stiffen(plan: Plan) -> bool:
    """Whether the rest holds reactions or diffusion, which may hold its steps back."""
    part = linear_part(plan)
    each = (term for rest in part.rest if rest for term in terms(rest))
    return not part.oscillates and any(
        plan.is_reaction(term) or len(term.slopes) > 1 for term in each
    )
