"""What a solve returns."""

import dataclasses
import functools
from collections.abc import Mapping
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, PyTree

from credax.gauss.checks import as_key, as_real, is_traced
from credax.ode.ensemble import Ensemble
from credax.ode.job import Task, combined
from credax.ode.limits import require_memory
from credax.ode.result import Result
from credax.tracing.pytree import pytree, static

if TYPE_CHECKING:
    import pandas
    import xarray
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@pytree
class Events:
    """Each time that an `Event` fired.

    Under `jit`, `vmap` or `grad` there are `max_events` rows, with NaN from `count` on.

    Attributes:
        count: How many fired.
        index: Which `Event` it was, counting only those among `events`.
        times: When it fired.
        time_std: The standard deviation of that time's error.
        mean: The state just before it.
        std: The standard deviation of that state's error, at that time.
    """

    count: Array
    index: Array
    times: Array
    time_std: Array
    mean: PyTree
    std: PyTree

    def trimmed(self) -> "Events":
        events = jax.device_get(self)
        return jax.device_put(
            jax.tree.map(lambda x: x[: events.count] if x.ndim else x, events)
        )


@pytree
class Solution:
    """A solution with its error bars.

    Attributes:
        ts: The save times.
        mean: The solution: a pytree like `y0`, with time as each leaf's first axis.
        std: The standard deviation of its error, and of any uncertain inputs' effect, in
            the same form.
        result: How the solve ended; see `Result`.
        stats: The numbers of `steps`, of `rejected` attempts and of `jacobian_steps`,
            and `time_reached`. With `error`, also `rtol`, `solves` and `attempts_in_all`.
            From `solve_bvp`: the mesh's `steps`, and the `meshes` and `iterations` tried.
        events: When each `Event` fired, or None if the solve had none to look for.
        unknowns: Like `args`, with a `Gaussian` in place of each `Unknown` and None
            elsewhere. Only `solve_bvp` has any.
    """

    ts: Array
    mean: PyTree
    std: PyTree
    result: Result
    stats: dict[str, Array]
    events: Events | None
    unknowns: PyTree | None
    _parts: dict[str, PyTree]
    _root: PyTree | None  # see `Answer`
    _work: Task | Ensemble
    _axes: tuple[tuple[str, tuple[float, ...]], ...] = static()

    @property
    def std_parts(self) -> dict[str, PyTree]:
        """`std` by its source. Their squares add up to its square.

        There is always `"solver"`. A PDE's grid adds `"space"`, Gaussians add `"inputs"`,
        and noise on the field adds `"process"`.
        """
        return dict(self._parts) or {"solver": self.std}

    def interval(self, level: float = 0.95) -> tuple[PyTree, PyTree]:
        """The lower and upper end of the central interval with this probability."""
        return interval(self.mean, self.std, level)

    @property
    def cov(self) -> Array:
        """The covariance at each time: (time, n, n), in `ravel_pytree`'s order."""
        self._require_single("cov")
        size = sum(leaf.size for leaf in jax.tree.leaves(self.mean)) // self.ts.size
        require_memory(
            self.ts.size * size**2, self.ts.dtype, "`cov`", "Use `std` or `sample`."
        )
        return _cov(self)

    def sample(self, key: Array, count: int) -> PyTree:
        """Joint paths, with samples as each leaf's first axis and time as its second."""
        self._require_single("sample")
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"`count` must be a positive integer, not {count!r}.")
        size = sum(leaf.size for leaf in jax.tree.leaves(self.mean))
        require_memory(count * size, self.ts.dtype, "`sample`", "Draw fewer at a time.")
        return _sample(self, as_key(key), int(count))

    def evaluate(self, ts: ArrayLike) -> "Solution":
        """The solution at one other time, or at many in any order, within its span.

        After `dense=True` this reads the steps that were kept. Otherwise it solves again.
        """
        self._require_single("evaluate")
        times = as_real(ts, "ts").astype(self.ts.dtype)
        if times.ndim > 1:
            raise ValueError(
                f"`ts` must be a time or a vector, not of shape {times.shape}."
            )
        ends = self._job.system.t0, self._job.system.t1
        if not is_traced((times, ends)):
            low, high = sorted(map(float, ends))
            slack = 4 * np.finfo(times.dtype).eps * max(abs(low), abs(high))
            if not np.all((times >= low - slack) & (times <= high + slack)):
                raise ValueError(
                    f"`ts` must lie in the solution's span, {low:g} to {high:g}. "
                    "Solve over a longer one."
                )
            times = np.clip(times, low, high)
        mean, std, parts, root = _evaluate(self._work, times)
        return dataclasses.replace(
            self, ts=jnp.asarray(times), mean=mean, std=std, _parts=parts, _root=root
        )

    def plot(self, **options: Any) -> "Axes":
        """Draw the mean with its 95% band. See `credax.export.plot` for the options."""
        from credax.export import plot

        return plot(*self._table(), **options)

    def plot_field(self, **options: Any) -> "Figure":
        """Draw a PDE's mean and std in colour. See `credax.export.plot_field`."""
        from credax.export import plot_field

        return plot_field(*self._table(), **options)

    def animate(self, **options: Any) -> "FuncAnimation":
        """Play a PDE's mean and std over time. See `credax.export.animate`."""
        from credax.export import animate

        return animate(*self._table(), **options)

    def to_xarray(self) -> "xarray.Dataset":
        """A Dataset with the variables `name` and `name_std` for each leaf."""
        from credax.export import to_xarray

        return to_xarray(*self._table())

    def to_pandas(self) -> "pandas.DataFrame":
        """A DataFrame indexed by time, with column groups `mean` and `std`."""
        from credax.export import to_pandas

        return to_pandas(*self._table())

    def __repr__(self) -> str:
        shapes = jax.tree.map(lambda leaf: getattr(leaf, "shape", leaf), self.mean)
        lines = [f"mean, std: shape {shapes}"]
        known = all(isinstance(x, Array) for x in jax.tree.leaves((self.ts, self.std)))
        if known and not is_traced(self) and self.stats["steps"].ndim == 0:
            ts, stats = np.ravel(self.ts), self.stats
            stds = np.concatenate([np.ravel(std) for std in jax.tree.leaves(self.std)])
            lines += [
                f"ts: {ts.size} from {ts[0]:g} to {ts[-1]:g}, {ts.dtype}",
                f"largest std: {np.max(stds, initial=0, where=~np.isnan(stds)):.2g}",
                ", ".join(
                    f"{name}: {stats[name]:g}" for name in sorted(stats, reverse=True)
                ),
                f"result: {Result[self.result]}",
            ]
        return "\n  ".join(["Solution(", *lines]) + "\n)"

    @property
    def _job(self) -> Task:
        return self._work.job if isinstance(self._work, Ensemble) else self._work

    @property
    def _numerical_std(self) -> PyTree:
        parts = self.std_parts
        return combined(*(parts[name] for name in ("solver", "space") if name in parts))

    def _table(self) -> tuple[Array, PyTree, PyTree, Mapping[str, np.ndarray]]:
        """What is exported. The solution at a single time has one row."""
        rows = self.ts, self.mean, self.std
        ts, mean, std = rows if self.ts.ndim else jax.tree.map(lambda x: x[None], rows)
        return ts, mean, std, {name: np.array(nodes) for name, nodes in self._axes}

    def _require_single(self, name: str) -> None:
        if self.stats["steps"].ndim:
            raise ValueError(
                f"This is a batch of solutions. Use `{name}` on each, inside `jax.vmap`."
            )


@jax.jit
def _evaluate(work: Task | Ensemble, ts: Array) -> tuple[Any, ...]:
    moments = work.answer(ts.ravel(), in_order=False).moments
    return jax.tree.map(
        lambda rows: rows.reshape((*ts.shape, *rows.shape[1:])), moments
    )


@functools.partial(jax.jit, static_argnums=2)
def _sample(solution: Solution, key: Array, count: int) -> PyTree:
    ts, work, parts = solution.ts.ravel(), solution._work, solution.std_parts

    def added(paths: PyTree, std: PyTree, white: PyTree) -> PyTree:
        return jax.tree.map(
            lambda path, std, white: (
                path.reshape(-1, *std.shape)
                + std[None] * white.reshape(count, *std.shape)
            ),
            paths,
            std,
            white,
        )

    paths = solution.mean
    if isinstance(work, Ensemble):
        key, for_inputs, for_process = jax.random.split(key, 3)
        if "inputs" in parts and work.rule.draws_paths:
            paths = work.input_paths(ts, for_inputs, count)
        elif "inputs" in parts:
            columns = jax.tree.leaves(solution._root)[0].shape[-1]
            noise = jax.random.normal(for_inputs, (count, columns), ts.dtype)
            paths = jax.tree.map(
                lambda mean, root: mean[None] + jnp.tensordot(noise, root, (1, -1)),
                paths,
                solution._root,
            )
        if "process" in parts:
            white = work.white_process_paths(ts, for_process, count)
            paths = added(paths, parts["process"], white)
    white = solution._job.white_paths(ts, key, count)
    return added(paths, solution._numerical_std, white)


@jax.jit
def _cov(solution: Solution) -> Array:
    ts, work, parts = solution.ts.ravel(), solution._work, solution.std_parts

    def scaled(correlations: Array, std: PyTree) -> Array:
        std = jnp.hstack([leaf.reshape(ts.size, -1) for leaf in jax.tree.leaves(std)])
        return std[:, :, None] * correlations * std[:, None, :]

    cov = scaled(solution._job.correlations(ts), solution._numerical_std)
    if solution._root is not None:
        leaves = jax.tree.leaves(solution._root)
        root = jnp.hstack([x.reshape(ts.size, -1, x.shape[-1]) for x in leaves])
        cov += root @ root.conj().mT
    if isinstance(work, Ensemble) and "process" in parts:
        cov += scaled(work.process_correlations(ts), parts["process"])
    return cov.reshape(*solution.ts.shape, *cov.shape[1:])


def interval(mean: PyTree, std: PyTree, level: float) -> tuple[PyTree, PyTree]:
    if not 0 < level < 1:
        raise ValueError(f"`level` must lie between 0 and 1, not {level!r}.")
    width = NormalDist().inv_cdf((1 + level) / 2)
    low = jax.tree.map(lambda mean, std: mean - width * std, mean, std)
    return low, jax.tree.map(lambda mean, std: mean + width * std, mean, std)
