"""The physics-informed network that users condition and ask."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.fitting import Fit
from credax.gauss.checks import as_key
from credax.gp.functionals import Functional, as_functional
from credax.gp.information import Information, flattened
from credax.gp.kernels import changed
from credax.gp.priors import Independent
from credax.neural.balance import STEPS_IN_ROUND, Balance
from credax.neural.design import Design, fields_for, pools_for
from credax.neural.fields import Fields, rowwise
from credax.neural.laplace import spread
from credax.neural.loss import Rowwise
from credax.neural.network import key_or_default, require_counts
from credax.neural.packing import Packing
from credax.neural.training import require_trainable, train
from credax.ode.limits import require_memory

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The most points whose Jacobian is held at once.
BATCH = 1024
# Laws that are missed by these shares may have been met by a wrong solution, such as zero.
DOUBTFUL, UNMET = 0.01, 0.03


class PINN(eqx.Module):
    """Networks that stand for unknown functions. It is told and asked just as a `gp.GP` is.

    Args:
        unknowns: One of `gp.unknowns`, or a list of them. Those that vary with the same
            coordinates share a network.
        width: The size of each hidden layer. The default suits the number of coordinates.
        depth: The number of hidden layers. The same holds.
        activation: A smooth function that acts entry by entry.
        on: For an unknown that varies with only some coordinates, those: `{height: t}`.

    Attributes:
        information: All that it was conditioned on.
    """

    information: tuple[Information, ...]
    _prior: Independent
    _design: Design = eqx.field(static=True)
    _trained: (
        tuple[Packing, Array, Array] | None
    )  # the weights, and a root of their cov

    def __init__(
        self,
        unknowns: Any,
        *,
        width: int | None = None,
        depth: int | None = None,
        activation: Callable[[Array], Array] = jnp.tanh,
        on: Mapping[Any, Any] | None = None,
    ) -> None:
        self._design = Design.of(unknowns, width, depth, activation, on or {})
        self._prior = Independent(unknowns, None, None)
        self.information, self._trained = (), None

    def condition(
        self,
        *information: Information | Sequence[Any],
        steps: int = 300,
        key: Array | None = None,
        progress: bool = True,
    ) -> "PINN":
        """Networks trained from the start, on these equations and data and any earlier ones.

        Args:
            *information: `gp.Equation`, `gp.boundary` and `gp.Data`, or lists of them.
            steps: The most Gauss-Newton steps.
            key: For the first weights and the choice of points. The default is a fixed one.
            progress: Show a progress bar.

        Raises:
            FloatingPointError: If the loss is not finite. The message has the cause.
            RuntimeError: If equations alone were given, and training has not met them.
        """
        if not (given := (*self.information, *flattened(information))):
            raise ValueError("Give a gp.Equation or gp.Data to train on.")
        require_trainable(given)
        require_counts(steps=steps)
        first, training, last = jax.random.split(key_or_default(key), 3)
        packing, start = Packing.of(fields_for(self._prior, self._design, given, first))

        def attempt(marches: bool) -> tuple[np.ndarray, Balance, Array]:
            pools = pools_for(packing, given, len(start), marches)
            balance = Balance(pools, packing.is_weight, steps // STEPS_IN_ROUND)
            point = train(
                balance, start, training, steps, STEPS_IN_ROUND, progress=progress
            )
            return balance.missed(point), balance, point

        missed, balance, point = found = attempt(marches=False)
        if missed.max() > DOUBTFUL:
            missed, balance, point = min(
                found, attempt(marches=True), key=lambda x: x[0].max()
            )
        if missed.max() > UNMET:
            raise RuntimeError(
                f"Training has left {balance.pools[missed.argmax()].name} unmet. Check that "
                "the equations and conditions can all hold. Then raise `steps` or `width`, or "
                "take a shorter time."
            )
        root = spread(balance, point, packing.is_weight, last)
        return changed(self, information=given, _trained=(packing, point, root))

    def mean(self, what: Any, /, **points: Any) -> Array:
        """The networks' value, shaped like the points."""
        functional = as_functional(what, points)
        return _values(self._rows(functional), self._state[1]).reshape(functional.shape)

    def std(self, what: Any, /, **points: Any) -> Array:
        """Its standard deviation, by Laplace's approximation."""
        functional = as_functional(what, points)
        return _stds(self._rows(functional), *self._state[1:]).reshape(functional.shape)

    def cov(self, what: Any, /, **points: Any) -> Array:
        """The covariance of the flattened values."""
        functional, (_, point, root) = as_functional(what, points), self._state
        require_memory(
            functional.size * (functional.size + len(point)),
            point.dtype,
            f"The covariance of {functional.size} points",
            "Ask for fewer at a time. `std` and `sample` have no limit.",
        )
        shifts = _shifts(self._rows(functional), point, root)
        return shifts @ shifts.T

    def sample(self, key: Array, what: Any, count: int = 1, /, **points: Any) -> Any:
        """Joint samples, along a new first axis. A list of functionals gives a list.

        One key gives the same functions at any points.
        """
        if isinstance(what, list | tuple):
            return [self.sample(key, each, count, **points) for each in what]
        require_counts(count=count)
        functional, (_, point, root) = as_functional(what, points), self._state
        moves = root @ jax.random.normal(as_key(key), (root.shape[1], count))
        shifts = _shifts(self._rows(functional), point, moves).T
        return self.mean(functional)[None] + shifts.reshape(count, *functional.shape)

    def plot(self, expression: Any, where: Any, **options: Any) -> "Axes":
        """Draw the mean and its spread, as `gp.GP.plot` does."""
        from credax.gp.plots import plot

        return plot(self, expression, where, **options)

    @property
    def parameters(self) -> dict[str, Array]:
        """The value of each `gp.Parameter`, by name."""
        return self._fields.parameters

    @property
    def fit(self) -> Fit:
        """The `gp.Parameter`s with their standard errors. Print it for a table."""
        (packing, point, root), ranges = self._state, self._fields.ranges
        if not ranges:
            raise ValueError("No gp.Parameter was fitted.")

        def numbers(point: Array) -> Array:
            return jnp.stack(list(packing(point).parameters.values()))

        values, shifts = np.asarray(numbers(point)), jax.jacrev(numbers)(point) @ root
        names, guesses, *bounds = zip(*ranges, strict=True)
        cov, (low, high) = np.asarray(shifts @ shifts.T), np.array(bounds)
        room, first_room = (np.minimum(x - low, high - x) for x in (values, guesses))
        return Fit(
            dict(zip(names, values, strict=True)),
            dict(zip(names, np.sqrt(np.diag(cov)), strict=True)),
            cov,
            names,
            None,
            True,
            values,
            (low, high),
            room < 1e-6 * first_room,
        )

    def __repr__(self) -> str:
        if self._trained is None:
            return "PINN, not yet conditioned"
        found = (f"\n  {name} = {x:.6g}" for name, x in self.parameters.items())
        return f"PINN of {len(self._trained[1])} weights" + "".join(found)

    @property
    def _state(self) -> tuple[Packing, Array, Array]:
        if self._trained is None:
            raise ValueError("The PINN has no information yet. Call `condition` first.")
        return self._trained

    @property
    def _fields(self) -> Fields:
        return self._state[0](self._state[1])

    def _rows(self, functional: Functional) -> Rowwise:
        fields = self._fields
        for term in functional.terms:
            fields.check(term)
            fields.check_inside(term)
        return rowwise(self._state[0], functional)


@jax.jit
def _values(rows: Rowwise, point: Array) -> Array:
    return jax.lax.map(
        lambda row: rows.function(point, row), rows.rows, batch_size=BATCH
    )


@jax.jit
def _shifts(rows: Rowwise, point: Array, moves: Array) -> Array:
    return _each_slope(lambda slope: slope @ moves, rows, point)


@jax.jit
def _stds(rows: Rowwise, point: Array, root: Array) -> Array:
    return _each_slope(lambda slope: jnp.linalg.norm(slope @ root), rows, point)


def _each_slope(use: Callable[[Array], Array], rows: Rowwise, point: Array) -> Array:
    slope = jax.grad(rows.function)
    return jax.lax.map(lambda row: use(slope(point, row)), rows.rows, batch_size=BATCH)
