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


class GridMethod(Formula):
    order: int | None = eqx.field(default=None, static=True)

    starts_gently: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.order not in (None, 2, 3, 4, 5, 6):
            raise ValueError(f"`order` must be from 2 to 5, not {self.order!r}.")

    def convergence(self, dtype: np.dtype) -> int:
        return self.order_for(dtype)

    def working_size(self, size: int, dtype: np.dtype) -> int:
        return (self.order_for(dtype) + 1) * size

    @abc.abstractmethod
    def scheme(self, lines: Lines, dtype: np.dtype, settled: Settled) -> Scheme: ...


class Exponential(GridMethod):
    """For a PDE: exact in the linear terms that a transform makes diagonal, else explicit.

    Attributes:
        order: The power of the step by which the error falls, from 2 to 5. By default 5,
            or 4 in float32.
    """

    def jacobians(self, size: int) -> tuple[Jacobian, ...]:
        return (Jacobian.NONE,)

    def scheme(self, lines: Lines, dtype: np.dtype, settled: Settled) -> Scheme:
        return ExponentialScheme(lines, self.order_for(dtype), settled)


class Implicit(GridMethod):
    """For a PDE: implicit in all its terms, by banded or matrix-free solves.

    Attributes:
        order: As for `Exponential`. Orders 2 and 3 are safer for fast, undamped waves.
    """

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
