"""What the data say of the state and of unknown inputs."""

from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from credax.assimilation.diagnostics import Consistency, Status
from credax.gauss.checks import Numbers
from credax.infer.dates import Clock
from credax.infer.filtering import Marginals
from credax.infer.observations import Observations


class Labels(eqx.Module):
    clock: Clock = eqx.field(static=True)
    names: tuple[Hashable, ...] | None = eqx.field(static=True)  # of the data's columns
    nodes: tuple[tuple[str, tuple[float, ...]], ...] = eqx.field(static=True)


class Estimate(eqx.Module):
    """The result of `assimilate`, with one row for each data time.

    Attributes:
        ts: The data times, ascending, as numbers.
        mean: Of the state, given all the data. A pytree like `y0`, with time first.
        std: Its standard deviation.
        filtered: `mean` and `std` of the state, given the data up to each row.
        inputs: `mean` and `std` of each `Gaussian` and `GaussMarkov` in `args`, given all
            the data. They are pytrees like `args`, with None for the rest.
        values: The data, in the order of `ts`.
        predicted: `mean` and `std` of each row of data, given the rows before. The `std`
            includes Gaussian noise.
        fitted: `mean` and `std` of what `observe` returns, given all the data.
        innovations: The data less their predicted mean.
        rejected: Which data the `gate` left out.
        log_likelihood: Of the data, those before an `update` included.
        status: A `Status`.
    """

    ts: Numbers
    mean: PyTree
    std: PyTree
    filtered: Marginals
    inputs: Marginals
    values: Array
    predicted: Marginals
    fitted: Marginals
    innovations: Array
    rejected: Array
    log_likelihood: Array
    status: Status
    _misfit: Array
    _labels: Labels
    _onward: Callable[[Any], "Estimate"] | None = None

    def interval(self, level: float = 0.95) -> tuple[PyTree, PyTree]:
        """The lower and upper end of the state's central interval with this probability."""
        return Marginals(self.mean, self.std).interval(level)

    def consistency(self) -> Consistency:
        """Whether the innovations are as large as the filter expected."""
        used = ~jnp.isnan(self.values) & ~self.rejected
        return Consistency.of(self._misfit, used.sum(dtype=self._misfit.dtype))

    def update(self, data: Observations) -> "Estimate":
        """The estimate at the times of later `data`.

        It keeps no earlier rows. Its filtered states are those of one pass over all the
        data. If `data` has no `observe` or no noise, the earlier ones serve.
        """
        if not isinstance(data, Observations):
            raise TypeError("`data` must be Observations(ts, values, noise_std=...).")
        assert self._onward is not None
        return self._onward(data)

    def forecast(self, ts: Any) -> "Estimate":
        """The state at later times, and in `predicted` the data that would be measured."""
        assert self._onward is not None
        return self._onward(ts)
