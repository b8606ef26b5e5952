"""What a process can be told: equations that it obeys, and measurements of it."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from credax.gauss.checks import Numbers, as_real, is_traced
from credax.gp.domains import Domain, as_domain
from credax.gp.functionals import Functional, as_functional, nodes
from credax.gp.operators import Constant, Expression, as_expression
from credax.gp.parameters import Parameter, as_size
from credax.pde import Grid


class Information(eqx.Module):
    """A functional equals `values`, but for independent Gaussian noise."""

    functional: Functional
    values: Numbers
    noise_std: Expression | None
    # These are noted only where they matter, so that other information compiles once.
    is_regular: bool = eqx.field(static=True)  # no gaps, and one noise level
    is_exact: bool = eqx.field(static=True)
    is_law: ClassVar[bool]

    def __init__(self, functional: Functional, values: Any, noise_std: Any) -> None:
        self.functional, self.values = functional, as_real(values, "values")
        if not any(term.expression.needs for term in functional.terms):
            raise ValueError(f"{functional} holds no unknown, so it says nothing.")
        self.noise_std = None
        shapes = {"values": self.values.shape}
        if noise_std is not None:
            self.noise_std = as_size(noise_std, "noise_std", may_vanish=True)
            shapes["noise_std"] = jnp.shape(self.noise_std.evaluate({}, {}))
        for name, shape in shapes.items():
            if shape not in ((), functional.shape) and (shape, functional.shape) != (
                (1,),
                (),
            ):
                raise ValueError(
                    f"`{name}` must be one number or have the shape of the points, "
                    f"{functional.shape}, not {shape}."
                )
        is_concrete = not is_traced(self.values)
        if is_concrete and np.isinf(self.values).any():
            raise ValueError("`values` holds infinity. Mark a missing value by NaN.")
        has_gaps = is_concrete and np.isnan(self.values).any()
        self.is_regular = len(functional.shape) > 1 and not (
            has_gaps or shapes.get("noise_std")
        )
        self.is_exact = (self.is_regular or self.is_law) and is_zero(self.noise_std)


class Data(Information):
    """Measurements.

    Args:
        functional: What was measured, such as `u.at(x=xs)` or a `gp.integral`.
        values: The readings, shaped like the points. NaN is missing.
        noise_std: One number or one for each reading, or a `Parameter`. Give 0 for exact
            values. By default it is estimated.
    """

    is_law: ClassVar[bool] = False

    def __init__(
        self, functional: Functional, values: Any, noise_std: Any = None
    ) -> None:
        super().__init__(as_functional(functional), values, noise_std)


@jax.tree_util.register_pytree_node_class
class Denser:
    """Lays an equation again, with a multiple of its points along each axis.

    JAX's transformations drop the function, so it never causes a compilation.
    """

    def __init__(self, lay: "Callable[[int], Equation] | None" = None) -> None:
        self.lay = lay

    def tree_flatten(self) -> tuple[tuple, None]:
        return (), None

    @classmethod
    def tree_unflatten(cls, *_: Any) -> "Denser":
        return cls()


class Equation(Information):
    """A law that the unknowns obey: `left` equals `right`. It may be nonlinear.

    Args:
        left: An expression, or a functional such as `u.at(x=0)` or a `gp.integral`.
        right: The same, a number, or an array with an entry for each point.
        where: For an expression: a `Box`, a `Polygon`, a `cx.Grid`, or the points
            themselves, as a dictionary from coordinates' names to arrays.
        points: How many collocation points to lay along each axis of a box or polygon.
        noise_std: How far the two sides may differ at each point, independently.
    """

    denser: Denser
    is_law: ClassVar[bool] = True

    def __init__(
        self,
        left: Expression | Functional,
        right: Any = 0.0,
        where: Any = None,
        *,
        points: Any = None,
        noise_std: Any = 0.0,
    ) -> None:
        if isinstance(right, Domain | Grid | dict):
            raise TypeError(
                "Give the right side before `where`: Equation(left, 0, box)."
            )
        if noise_std is None or nodes(noise_std, Parameter):
            raise TypeError(
                "An Equation's `noise_std` cannot be fitted, since the fit would drop the "
                "equation. Give a number, or state measured values as gp.Data."
            )
        if isinstance(where, Grid) and points is None:
            points = where.shape
        self.denser = Denser()
        if isinstance(where, Domain | Grid):
            given = left, right, domain = left, right, as_domain(where)
            self.denser = Denser(
                lambda n: Equation(*given, points=domain.times(n, points))
            )
            where = domain.inside(points)
        elif points is not None:
            raise TypeError("`points` needs a Box or a Polygon as `where`.")
        if isinstance(right, Functional):
            left, right = left - right, 0.0
        elif callable(right):
            left, right = left - as_expression(right, "right"), 0.0
        if isinstance(left, Expression) and where is None:
            raise TypeError(
                f"Say `where` {left} holds: in a gp.Box, say, or at points."
            )
        functional = left if where is None else as_expression(left, "left").at(where)
        super().__init__(as_functional(functional), right, noise_std)
        if any(map(jnp.ndim, [self.values, *nodes(functional, Constant, "value")])):
            self.denser = Denser()  # arrays belong to these very points


def is_zero(size: Expression | None) -> bool:
    return isinstance(size, Constant) and not is_traced(size) and not size.value.any()


def flattened(given: Any) -> list[Information]:
    """From information in any nesting of lists."""
    if isinstance(given, Information):
        return [given]
    if not isinstance(given, list | tuple):
        raise TypeError(
            "`condition` takes gp.Equation, gp.Data and gp.boundary, or lists of them, "
            f"not {given!r}."
        )
    return [each for part in given for each in flattened(part)]
