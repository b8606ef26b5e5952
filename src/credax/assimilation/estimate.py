"""What the data say of the state and of unknown inputs."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.assimilation.diagnostics import Consistency, Status
from credax.export.estimate_plots import plot_estimate
from credax.export.estimate_tables import estimate_to_pandas, estimate_to_xarray
from credax.export.fields import animate, plot_field
from credax.export.record import Record
from credax.export.times import text
from credax.gauss.checks import Numbers, is_traced
from credax.infer.dates import Clock
from credax.infer.filtering import Marginals
from credax.infer.observations import Observations

if TYPE_CHECKING:
    import pandas
    import xarray
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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

    def plot(self, what: str = "fitted", **options: Any) -> "Axes":
        """Draw the data, the estimate and its 95% band. Rejected data are red crosses.

        Of more than four sensors, an even selection is drawn, and the legend says so.
        `est.forecast(ts).plot(ax=est.plot())` goes on with the same curves, dashed.

        Args:
            what: With the data, "fitted", whose band leaves out their noise, or
                "predicted"; "innovations"; or without data "state", "filtered" or
                "inputs". A PDE's state is drawn as by `Solution.plot`.
            **options: Those of `credax.export.plot`, such as `ax` and `components`.
        """
        return plot_estimate(self._record(), what, **options)

    def plot_field(
        self, what: str = "state", *, time: Any = None, **options: Any
    ) -> "Figure":
        """Draw a PDE's "state" or "filtered" in colour. See `credax.export.plot_field`.

        `time` may be a date.
        """
        if time is not None:
            clock = self._labels.clock
            time = clock.dates(clock.numbers(time, "time"))
        return plot_field(*self._field(what), time=time, **options)

    def animate(self, what: str = "state", **options: Any) -> "FuncAnimation":
        """Play a PDE's "state" or "filtered" over time. See `credax.export.animate`."""
        return animate(*self._field(what), **options)

    def to_xarray(self) -> "xarray.Dataset":
        """A Dataset along `t`, which holds the data's dates if they had any.

        Each leaf of the state gives `name`, `name_std`, `name_filtered` and
        `name_filtered_std`, and each input `name` and `name_std`. The variables `data`,
        `fitted`, `fitted_std`, `predicted`, `predicted_std`, `innovations` and `rejected`
        have the data's columns along `sensor`. A name that is already in use gets a
        trailing underscore.
        """
        return estimate_to_xarray(self._record())

    def to_pandas(self, *, state: bool = True) -> "pandas.DataFrame":
        """A DataFrame indexed by `t`, which holds the data's dates if they had any.

        Its column groups are `mean`, `std`, `filtered` and `filtered_std` for the state;
        `inputs` and `inputs_std`; and, with the data's column names, `data`, `fitted`,
        `fitted_std`, `predicted`, `predicted_std`, `innovations` and `rejected`.

        Args:
            state: If False, leave out the state. A PDE's state has a row for each time
                and node, so it comes alone, and this gives the other groups.
        """
        return estimate_to_pandas(self._record(), state)

    def __repr__(self) -> str:
        def shapes(tree: PyTree) -> PyTree:
            return jax.tree.map(lambda leaf: getattr(leaf, "shape", leaf), tree)

        lines = [f"mean, std: shape {shapes(self.mean)}"]
        if jax.tree.leaves(self.inputs):
            lines.append(f"inputs: shape {shapes(self.inputs.mean)}")
        known = all(map(eqx.is_array, (self.ts, self.values, self.log_likelihood)))
        if known and not is_traced(self) and self.log_likelihood.ndim == 0:
            ts, missing = self._labels.clock.dates(self.ts), np.isnan(self.values).sum()
            lines += [
                f"ts: {len(ts)} from {text(ts, 0)} to {text(ts, -1)}",
                f"values: shape {self.values.shape}, {missing} missing, "
                f"{np.count_nonzero(self.rejected)} rejected",
                f"log_likelihood: {self.log_likelihood:.6g}",
                f"status: {Status[self.status]}",
            ]
        return "\n  ".join(["Estimate(", *lines]) + "\n)"

    def _record(self) -> Record:
        marginals = self, self.filtered, self.inputs, self.fitted, self.predicted
        state, filtered, inputs, fitted, predicted = (
            (x.mean, x.std) for x in marginals
        )
        return Record(
            self._labels.clock.dates(self.ts),
            {name: np.array(nodes) for name, nodes in self._labels.nodes},
            self._labels.names,
            state,
            filtered,
            inputs,
            fitted,
            predicted,
            self.values,
            self.innovations,
            self.rejected,
        )

    def _field(self, what: str) -> tuple[Any, PyTree, PyTree, Any]:
        if what not in ("state", "filtered"):
            raise ValueError(f"what must be state or filtered; got {what!r}.")
        record = self._record()
        mean, std = getattr(record, what)
        return record.ts, mean, std, record.coordinates
