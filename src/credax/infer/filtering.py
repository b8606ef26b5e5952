"""What all filters share: the data as they see them, and the loop over times."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.gauss import Normal
from credax.gauss.checks import Numbers, as_real, is_traced
from credax.gauss.roots import safe_sqrt
from credax.gauss.spread import Spread
from credax.infer.angles import nearest
from credax.infer.family import Family
from credax.infer.guard import beside_gaps
from credax.infer.places import Places
from credax.infer.stepping import Passage
from credax.infer.system import System
from credax.ode.progress import show_progress
from credax.ode.solution import interval
from credax.tracing.program import Program
from credax.tracing.pytree import pytree, static

# Surprises add to an alarm by their excess in standard deviations, less this much,
ALLOWANCE = 1.0
# and above this level it widens the spread, by this share for each further unit.
ALARMED, BOOST = 5.0, 0.02
LOUDEST = 30.0
# Each alarmed row also adds this much for good, of which each calm one forgets a share.
LESSON, FORGETTING = 0.002, 0.002
# However many sensors there are, a misfit that is too large by this share is no alarm.
SLIGHT = 0.1


class Marginals(eqx.Module):
    """A mean and a standard deviation: pytrees with time first."""

    mean: PyTree
    std: PyTree

    def interval(self, level: float = 0.95) -> tuple[PyTree, PyTree]:
        """The lower and upper end of the central interval with this probability."""
        return interval(self.mean, self.std, level)


class Row(NamedTuple):
    """What one data time tells. Stacked, time comes first."""

    evidence: Array  # the log-density of its data, given those before
    misfit: Array  # the whitened surprise's square, about one for each datum used
    used: Array  # which data were neither missing nor gated
    predicted: Marginals  # of the data, with their noise if that is Gaussian
    mean: Array  # of the flat unknowns
    filtered: Marginals | None  # of what the view reports, if there is one


class Carry(NamedTuple):
    """All that a later pass needs."""

    belief: Any
    key: Array
    alarm: Array
    habit: Array  # the inflation that past alarms have taught

    @property
    def boost(self) -> Array:
        """The factor that widens a spread which has been too narrow."""
        return 1 + self.habit + BOOST * jnp.maximum(self.alarm - ALARMED, 0)


class Pass(NamedTuple):
    rows: Row
    smoothed: Marginals | None
    last: Carry


@pytree
class Setting:
    """A filter's problem, with the data in the order of time."""

    system: System
    passage: Passage
    values: Numbers
    noise: Spread | Family
    view: Program | None  # (t, x) -> all that is reported. None for a likelihood
    smooths: bool = static()
    progress: bool = static()

    def time(self, k: Array) -> Array:
        return self.system.times.knots[k + 1].astype(self.values.dtype)

    def observe(self, k: Array, x: Array) -> Array:
        x = beside_gaps(x, self.values[k]) if self.view is None else x
        return self.system.observe(self.time(k), x)

    def noise_at(self, k: Array) -> Spread:
        """As if the data at this time were all there are."""
        assert isinstance(self.noise, Spread)
        std = self.noise.std
        return self.noise._replace(std=std[k] if std.ndim == 2 else std)

    def surprise(
        self, k: Array, predicted: Array, variance: Array
    ) -> tuple[Array, Array, Marginals]:
        """It, which data are not to be used, and their prediction with the noise."""
        system, values = self.system, self.values[k]
        if isinstance(self.noise, Spread):
            variance = variance + self.noise_at(k).variances()
        surprise = nearest(values, predicted, system.observed_periods) - predicted
        unused = jnp.isnan(values)
        if system.gate is not None:
            unused |= surprise**2 > system.gate**2 * variance
        seen = Marginals(predicted, safe_sqrt(variance))
        return jnp.where(unused, 0, surprise), unused, seen

    def described(
        self, k: Array, belief: Normal, rest: Array | None = None
    ) -> Marginals | None:
        """What the view reports. `rest` is a further, independent std of each unknown."""
        if (view := self.view) is None:
            return None
        mean, change = jax.linearize(lambda x: view(self.time(k), x), belief.mean)
        root = belief.root if rest is None else jnp.hstack([belief.root, rest[:, None]])
        columns = jax.vmap(change, 1)(root)
        return Marginals(
            mean, jax.tree.map(lambda x: safe_sqrt((x**2).sum(0)), columns)
        )


class Filter(eqx.Module):
    """A way to carry a belief about the state through the data."""

    inflation: Numbers | None

    # The matrix of an affine field is formed only up to this many unknowns.
    largest_affine: ClassVar[int] = 4096
    # How much looser than the solver's default its tolerance may be.
    leniency: ClassVar[float] = 1.0

    def located(self, system: System, places: Callable[[], Places]) -> Self:
        """With what it needs to know of where the unknowns and the sensors lie."""
        return self

    def unlocated(self) -> Self:
        return self

    def prepared(self, setting: Setting) -> "Filter":
        """Checked against the problem."""
        return self

    def uninflated_if_linear(self, setting: Setting) -> Self:
        """An exact filter has nothing to make up for."""
        if self.inflation is not None or not setting.system.is_linear():
            return self
        one = np.ones((), setting.values.dtype)
        return eqx.tree_at(
            lambda x: x.inflation, self, one, is_leaf=lambda x: x is None
        )

    def widening(self, carry: Carry, unused: Array) -> Array:
        """The inflation of a filter with no ensemble."""
        factor = carry.boost**2 if self.inflation is None else self.inflation
        return jnp.where(unused.all(), 1, factor).astype(carry.alarm.dtype)

    @abc.abstractmethod
    def start(self, setting: Setting, key: Array) -> Any:
        """The belief at the start."""

    @abc.abstractmethod
    def step(self, setting: Setting, carry: Carry, k: Array) -> tuple[Any, Row, Any]:
        """The belief after the data at time `k`, its row, and what the smoother needs."""

    @abc.abstractmethod
    def smoothed(self, setting: Setting, last: Any, kept: Any) -> Marginals: ...

    def first(self, setting: Setting) -> Carry:
        key = setting.system.key
        own, key = jax.random.split(jax.random.key(0) if key is None else key)
        zero = jnp.zeros((), setting.values.dtype)
        return Carry(self.start(setting, own), key, zero, zero)

    def run(self, setting: Setting, first: Carry) -> Pass:
        last, rows, kept = self.forward(setting, first)
        smoothed = (
            self.smoothed(setting, last.belief, kept) if setting.smooths else None
        )
        return Pass(rows, smoothed, last)

    def forward(self, setting: Setting, first: Carry) -> tuple[Carry, Row, Any]:
        count = len(setting.values)

        def step(carry: Carry, k: Array) -> tuple[Carry, tuple[Row, Any]]:
            own, key = jax.random.split(carry.key)
            belief, row, kept = self.step(setting, carry._replace(key=own), k)
            # After a failure, NaN makes the later solves fail at once.
            is_sound = jnp.isfinite(row.evidence)
            belief = jax.tree.map(lambda x: jnp.where(is_sound, x, jnp.nan), belief)
            used, alarm = row.used.sum(), alarmed(carry.alarm, row.misfit, row.used)
            if setting.progress:
                show_progress(k / count, (k + 1) / count)
            lesson = jnp.where(alarm > ALARMED, LESSON, -FORGETTING * carry.habit)
            habit = jnp.minimum(carry.habit + jnp.where(used > 0, lesson, 0), 0.25)
            return Carry(belief, key, alarm, habit), (row, kept)

        last, (rows, kept) = jax.lax.scan(step, first, jnp.arange(count))
        return last, rows, kept


def alarmed(alarm: Array, misfit: Array, used: Array) -> Array:
    """The alarm after one more row."""
    count = used.sum(dtype=alarm.dtype)
    excess = (misfit - count) / jnp.sqrt(2 * count + (SLIGHT * count) ** 2 + 1e-9)
    # One outlier is no sign of a lost state.
    rise = jnp.where(count > 0, jnp.minimum(excess - ALLOWANCE, ALARMED), 0)
    return jnp.clip(alarm + rise, 0, LOUDEST).astype(alarm.dtype)


def checked_inflation(inflation: Any) -> Numbers | None:
    if inflation is None:
        return None
    factor = as_real(inflation, "inflation")
    if factor.ndim or not (is_traced(factor) or 1 <= factor < np.inf):
        raise ValueError(
            f"`inflation` multiplies the spread, so it must be 1 or more, not {inflation!r}."
        )
    return factor


def require_noisy_gaussian(setting: Setting, name: str) -> None:
    if isinstance(setting.noise, Family) or setting.noise.is_singular():
        raise ValueError(
            f"{name} needs Gaussian noise that is not zero. For `noise=` or exact data, "
            "use `method=cx.EKF()`."
        )


@jax.jit
def rows_of(method: Filter, setting: Setting) -> Row:
    return method.run(setting, method.first(setting)).rows


def log_likelihood(method: Filter, setting: Setting) -> Array:
    return rows_of(method, setting).evidence.sum()
