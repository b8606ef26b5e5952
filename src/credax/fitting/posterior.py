"""What a fit minimises, compiled: the exact cost, and looser ones with fewer optima."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from credax.fitting.parameters import Parameters
from credax.gauss.checks import Numbers
from credax.gauss.spread import Spread
from credax.infer import Observations
from credax.infer.family import Family
from credax.infer.filtering import rows_of
from credax.infer.likelihood import Posed, in_time_order, log_density, posed, setting_of
from credax.pde import PDE
from credax.tracing.program import Program, trace

# Minus a log-density, infinite where a solve fails, and its gradient.
Cost = Callable[[np.ndarray], tuple[float, np.ndarray]]

# Beyond this many unknowns, the extended filter is too slow to temper with.
LARGEST_FILTER = 20
# The solver's error between data times starts at this share of each unknown's range,
LOOSEST = 0.5
# and falls by this factor until its sum over all the data is as small.
COOLING = 3.0
TIGHTEST = 0.05
PREFIXES = (0.125, 0.25, 0.5)


class Posterior:
    """A model, its data and its priors, as functions of the free numbers."""

    def __init__(
        self, f: Any, y0: Any, data: Any, parameters: Parameters, keywords: Any
    ) -> None:
        self._f, self._y0, self._data, self._keywords = f, y0, data, keywords
        self.parameters = parameters
        self._guess = parameters.guess[parameters.free]
        # With concrete numbers, bad input raises as it does in `log_likelihood`.
        args = parameters.args(self._guess)
        first = _of(data, args)
        if is_stacked := isinstance(first, Observations) and first.ts.ndim > 1:
            first = jax.tree.map(lambda x: x[0], first)
        with _naming_integers():
            self._first = self._pose(args, first)
        values = in_time_order(*self._first)[0]
        if not is_stacked and np.isnan(values).all():
            raise ValueError(
                "`data` holds no values, only NaN, so there is nothing to fit."
            )
        system = self._first.system
        self._is_filtered = not system.is_one_path() and system.affine is None
        is_small = system.size <= LARGEST_FILTER and system.filter is None
        self._can_filter = is_small and self._suits_filter(args, first)
        self._ranges: np.ndarray | None = None
        self._by_prefix = not self._can_filter and system.is_one_path()

    def cost(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        return self._evaluate(point)[:2]

    def log_likelihood(self, point: np.ndarray) -> float:
        return float(self._evaluate(point)[2][0])

    def stages(self) -> list[float]:
        """A share for each looser cost: of the unknowns' ranges, or else of the data."""
        if not self._can_filter:
            return list(PREFIXES) if self._by_prefix else []
        root = np.count_nonzero(self._first.system.times.steps) ** 0.5
        shares = (LOOSEST / COOLING**stage for stage in itertools.count())
        return list(itertools.takewhile(lambda x: x * root > TIGHTEST, shares))

    def loosened(self, share: float, point: np.ndarray) -> Cost:
        """The cost of the next stage, which starts from `point`."""
        if self._by_prefix:
            return lambda x: self._call(self._plain, x, share)[:2]
        if self._ranges is None:
            self._ranges = self._followed(point, self._measured_ranges(), share)
        self._ranges = self._followed(point, self._ranges, share)
        stds = share * self._ranges
        return lambda x: self._call(self._filtered, x, stds)[:2]

    def why_impossible(self) -> str:
        """The cause and the cure, if the guess has no density."""
        system, _, noise = self._first
        path = system.path()
        is_known = np.asarray(path.known) & np.isfinite(path.mean).all(axis=1)
        if not is_known.all():
            return (
                f"the solve fails before t = {system.times.knots[1:][is_known.argmin()]:g}."
                " Start from a guess that cx.solve can solve, or raise `max_steps`."
            )
        if isinstance(noise, Spread) and noise.is_singular():
            return "some data have no noise. Give a positive `noise_std`."
        return (
            "the data or the `prior` have no density there, or it has no derivative. "
            "Check that `observe` is finite and that its values suit `noise`, as a "
            "Poisson's positive rate does."
        )

    def _measured_ranges(self) -> np.ndarray:
        """How far each unknown must move to span the data, or zero if it is unseen."""
        system, values, _ = self._first
        sensors = abs(
            np.asarray(_sensors(system.observe, system.knots[-1], system.mean))
        )
        ranges = np.ma.masked_invalid(values).std(axis=0).filled(0)
        with np.errstate(all="ignore"):
            each = np.ma.masked_invalid(ranges[:, None] / sensors)
        return np.ma.masked_equal(each, 0).min(axis=0).filled(0)

    def _followed(self, point: np.ndarray, old: np.ndarray, share: float) -> np.ndarray:
        """The unknowns' ranges, along a path that the data hold back from blowing up."""
        means = np.asarray(self._call(self._filtered, point, share * old)[2][1])
        means = np.ma.masked_invalid(means.reshape(-1, len(old)))
        with np.errstate(all="ignore"):
            new = means.std(axis=0).filled(0)
        return np.where(np.isfinite(new) & (new > 0), new, old)

    def _evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray, Any]:
        if self._is_filtered and self._can_filter:
            return self._call(self._filtered, point, np.zeros(self._first.system.size))
        return self._call(self._plain, point, 1.0)

    @staticmethod
    def _call(program: Program, *inputs: Any) -> tuple[float, np.ndarray, Any]:
        (value, rest), slope = _run(program, *map(_typed, inputs))
        value, slope = float(value), np.asarray(slope, float)
        if not (np.isfinite(value) and np.isfinite(slope).all()):
            return np.inf, np.zeros_like(slope), rest
        return value, slope, rest

    @functools.cached_property
    def _plain(self) -> Program:
        def density(problem: Posed, share: Array) -> tuple[Array, None]:
            system, values, noise = problem
            if self._by_prefix:
                is_late = system.times.order.argsort() >= share * len(values)
                values = jnp.where(is_late[:, None], jnp.nan, values)
            return log_density(system, values, noise), None

        return self._program(density, 1.0, by_row=False)

    @functools.cached_property
    def _filtered(self) -> Program:
        def density(problem: Posed, stds: Array) -> tuple[Array, Array]:
            system = problem.system
            steps = jnp.asarray(system.times.steps)
            step = jnp.where(steps.any(), steps.sum() / jnp.count_nonzero(steps), 1)
            # With a firm start, a fitted y0 would meet the first row exactly, and a
            # fitted noise level would then fall to zero.
            start = (system.start or Spread(0 * stds)).widened(stds**2)
            system = dataclasses.replace(
                system, start=start, looseness=stds / step**0.5
            )
            rows = rows_of(*setting_of(system, *problem[1:]))
            is_known = jnp.isfinite(rows.evidence.cumsum())[:, None]
            return rows.evidence.sum(), jnp.where(is_known, rows.mean, jnp.nan)

        return self._program(density, np.zeros(self._first.system.size), by_row=True)

    def _program(self, density: Callable, setting: Any, by_row: bool) -> Program:
        """A `Program` compiles once for each structure, whatever numbers it holds."""

        def cost(point: Array, setting: Array) -> tuple[Array, Any]:
            args = self.parameters.args(point)

            def of_subject(data: Observations) -> tuple[Array, Any]:
                problem = self._pose(args, data, by_row)
                value, rest = density(problem, setting)
                return jnp.where(_has_negative_std(problem), -jnp.inf, value), rest

            data = _of(self._data, args)
            each = jax.vmap(of_subject) if data.ts.ndim > 1 else of_subject
            values, rest = each(data)
            return -values.sum() - self.parameters.log_prior(point), (
                values.sum(),
                rest,
            )

        both = jax.value_and_grad(cost, has_aux=True)
        with _naming_integers():
            return jax.device_put(trace(both, _typed(self._guess), _typed(setting)))

    def _pose(self, args: Any, data: Observations, by_row: bool = False) -> Posed:
        keywords: Any = {
            name: value if name == "invariants" else _of(value, args)
            for name, value in self._keywords.items()
        }
        y0 = _start(self._f, self._y0, args)
        flat, problem = posed(self._f, y0, data, args, keywords, by_row)
        if by_row and any(flat.view.layout.is_complex):
            raise ValueError("The extended filter needs a real state.")
        return problem

    def _suits_filter(self, args: Any, data: Observations) -> bool:
        try:
            _, values, noise = self._pose(args, data, by_row=True)
        except (ValueError, TypeError, IndexError):  # `noise` cannot take one row
            return False
        return isinstance(noise, Spread) or not _mixes_values(noise, values)


@jax.jit
def _mixes_values(noise: Family, values: Array) -> Array:
    """Whether the density of one value heeds the prediction of another."""
    random = np.random.default_rng(0)
    old, new = random.uniform(0.1, 0.9, (2, *values.shape)).astype(values.dtype)
    half = random.random(values.shape) < 0.5
    kept = np.stack([half, ~half])
    moved = jax.vmap(noise.log_probs, (0, None))(np.where(kept, old, new), values)
    before = noise.log_probs(old, values)[None]
    return jnp.any(kept & (abs(moved - before) > 1e-4 * (1 + abs(before))))


@contextlib.contextmanager
def _naming_integers() -> Iterator[None]:
    try:
        yield
    except (TypeError, IndexError) as error:
        if "integer" in str(error):
            error.add_note(
                "Integers in `guess` are fitted as floats. Keep sizes and indices out of "
                "it, or fix them by equal `bounds`."
            )
        raise


def _of(given: Any, args: Any) -> Any:
    return given(args) if callable(given) else given


def _start(f: Any, y0: Any, args: Any) -> Any:
    """A PDE's start is a function of the coordinates, which `args` may follow."""
    if not isinstance(f, PDE):
        return _of(y0, args)
    coordinates = f.grid.coordinates

    def read(part: Any) -> Any:
        has_args = callable(part) and _required(part) > len(coordinates)
        return part(*coordinates, args) if has_args else part

    return jax.tree.map(read, y0, is_leaf=callable)


def _required(function: Callable) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some of NumPy's functions
        return 0
    return sum(
        x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters
    )


def _has_negative_std(problem: Posed) -> Array:
    """A traced one is not refused, and would be as likely as its mirror image."""
    spreads = problem.noise, problem.system.start, problem.system.process
    signs = [(x.std < 0).any() for x in spreads if isinstance(x, Spread)]
    return jnp.array([False, *signs]).any()


def _typed(value: Any) -> np.ndarray:
    return np.asarray(value, jnp.result_type(float))


@jax.jit
def _run(program: Program, *inputs: Array) -> Any:
    return program(*inputs)


@jax.jit
def _sensors(observe: Any, t: Numbers, x: Numbers) -> Array:
    return jax.jacfwd(observe, 1)(t, x)
