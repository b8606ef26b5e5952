"""Ensemble Kalman filters, with a smoother of fixed lag."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jaxtyping import ArrayLike

from credax.assimilation.analysis import analyse, shuffle
from credax.gauss import Normal
from credax.gauss.checks import Numbers
from credax.gauss.roots import safe_sqrt
from credax.gauss.spread import Spread
from credax.infer.angles import nearest
from credax.infer.filtering import (
    Carry,
    Filter,
    Marginals,
    Pass,
    Row,
    Setting,
    checked_inflation,
    require_noisy_gaussian,
)
from credax.ode.inputs import as_count
from credax.ode.limits import require_memory

# Sampling takes about freedom / members of the variance at each update. This many times
# that is put back, and more where the data are perturbed too.
SAMPLING_LOSS = {True: 0.7, False: 2.2}


class Update(NamedTuple):
    apply: Callable[[Array], Array]  # to a stack of ensembles
    misfit: Array
    log_determinant: Array
    freedom: Array  # one number, or one for each unknown


class EnKF(Filter):
    """The ensemble Kalman filter.

    Args:
        members: The size of the ensemble.
        inflation: Multiplies the anomalies after each analysis. By default it makes up
            for the variance that sampling loses, and grows while the data keep surprising
            the filter.
        square_root: Transform the anomalies, in place of perturbing the data. It needs
            fewer members.
        lag: How many later data times the smoother uses. By default 8, more for hundreds
            of members, and fewer where memory is short.
        substeps: Into how many parts an interval is cut to add process noise to a
            nonlinear differential equation.
        mesh: A `jax.sharding.Mesh`, over whose devices the members are shared out.
    """

    members: int = eqx.field(static=True)
    inflation: Numbers | None
    square_root: bool = eqx.field(static=True)
    lag: int | None = eqx.field(static=True)
    substeps: int = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True)

    largest_affine: ClassVar[int] = 512
    leniency: ClassVar[float] = 100.0

    def __init__(
        self,
        members: int = 40,
        inflation: ArrayLike | None = None,
        *,
        square_root: bool = False,
        lag: int | None = None,
        substeps: int = 2,
        mesh: Mesh | None = None,
    ) -> None:
        self.members = as_count(members, "members")
        if self.members < 2:
            raise ValueError("`members` must be 2 or more, to have a spread.")
        self.inflation, self.square_root = checked_inflation(inflation), square_root
        self.lag = lag if lag in (None, 0) else as_count(lag, "lag")
        self.substeps = as_count(substeps, "substeps")
        if mesh is not None and not (
            isinstance(mesh, Mesh) and members % mesh.size == 0
        ):
            raise ValueError(
                "`mesh` must be a jax.sharding.Mesh whose number of devices divides `members`."
            )
        # XLA, not the types, is to decide where the analysis runs.
        self.mesh = None if mesh is None else Mesh(mesh.devices.ravel(), "members")

    def prepared(self, setting: Setting) -> Self:
        require_noisy_gaussian(setting, type(self).__name__)
        widest = max(
            setting.system.size * (self._lag(setting) + 1), setting.values.shape[1]
        )
        cure = "Use fewer `members`, or a shorter `lag`."
        require_memory(
            self.members * widest, setting.values.dtype, "The ensemble", cure
        )
        return self

    def start(self, setting: Setting, key: Array) -> Array:
        system = setting.system
        members = jnp.broadcast_to(system.mean, (self.members, system.size))
        return members + (
            0 if system.start is None else system.start.draws(key, members.shape)
        )

    def run(self, setting: Setting, first: Carry) -> Pass:
        """Within a pass, the belief is the ensembles of the last few times, newest first."""
        stack = jnp.broadcast_to(
            first.belief, (self._lag(setting) + 1, *first.belief.shape)
        )
        rows, smoothed, last = super().run(setting, first._replace(belief=stack))
        return Pass(rows, smoothed, last._replace(belief=last.belief[0]))

    def step(self, setting: Setting, carry: Carry, k: Array) -> tuple[Array, Row, Any]:
        system, keys = setting.system, jax.random.split(carry.key, 3)
        members, known = setting.passage.scattered(
            k, self._shared(carry.belief[0]), keys[0], self.substeps
        )
        members = nearest(self._shared(members), members[0], system.periods)
        seen = jax.vmap(setting.observe, (None, 0))(k, members)
        seen = _normal(nearest(seen, seen[0], system.observed_periods))
        surprise, unused, predicted = setting.surprise(k, seen.mean, seen.std**2)
        columns = jnp.hstack([surprise[:, None], seen.root])[None]
        white, normaliser = setting.noise_at(k).whiten(columns, unused[None])
        surprises, spread = white[0, :, :1].T, white[0, :, 1:].T
        if not self.square_root:
            noise = Spread(jnp.where(unused, 0, 1)).draws(keys[1], spread.shape)
            surprises = surprises + noise - (self.members - 1) ** 0.5 * spread
        update = self.update(spread, surprises)
        before = jnp.concatenate([members[None], carry.belief[:-1]])
        stack = update.apply(before)
        if self.square_root:
            stack = shuffle(keys[2], self.members, stack.dtype).apply(stack)
        stack = self._inflated(setting, carry, before, stack, update.freedom)
        after = _normal(stack[0])

        evidence = -(update.misfit + update.log_determinant) / 2 - normaliser
        evidence = jnp.where(known, evidence, -jnp.inf)
        filtered = setting.described(k, after)
        row = Row(evidence, update.misfit, ~unused, predicted, after.mean, filtered)
        oldest = jnp.maximum(k + 1 - len(stack), 0)
        return stack, row, setting.described(oldest, _normal(stack[-1]))

    def update(self, spread: Array, surprises: Array) -> Update:
        mixing, misfit, log_determinant, freedom = analyse(spread, surprises)
        return Update(mixing.apply, misfit, log_determinant, freedom)

    def smoothed(self, setting: Setting, last: Array, kept: Marginals) -> Marginals:
        count, lag = len(setting.values), len(last) - 1
        rows = jnp.arange(count - lag, count)
        rest = jax.vmap(setting.described)(rows, jax.vmap(_normal)(last[:lag][::-1]))
        return jax.tree.map(lambda x, y: jnp.concatenate([x[lag:], y]), kept, rest)

    def _shared(self, members: Array) -> Array:
        if self.mesh is None:
            return members
        sharding = jax.NamedSharding(self.mesh, jax.P("members"))
        return jax.lax.with_sharding_constraint(members, sharding)

    def _inflated(
        self,
        setting: Setting,
        carry: Carry,
        before: Array,
        after: Array,
        freedom: Array,
    ) -> Array:
        size, freedom = after.shape[-1], jnp.broadcast_to(freedom, after.shape[-1])
        lost = SAMPLING_LOSS[self.square_root] * freedom / self.members
        factor = (
            jnp.sqrt(1 + lost) if self.inflation is None else self.inflation + 0 * lost
        )
        # The past and the inputs get back no more than the data have taken.
        old, new = before.var(axis=1), after.var(axis=1)
        capped = jnp.clip(safe_sqrt(old / jnp.where(new > 0, new, 1)), 1, factor[None])
        if self.inflation is None:
            is_state = jnp.arange(size) < setting.system.state_size
            # Nor does a part of the state that the data have hardly touched.
            slight = lost / 10 * new[0]
            touched = jnp.clip(
                (old[0] - new[0]) / jnp.where(slight > 0, slight, 1), 0, 1
            )
            factor = capped[0] + is_state * touched * (factor * carry.boost - capped[0])
        factors = jnp.where(freedom[None] > 0, jnp.vstack([factor, capped[1:]]), 1)
        anomalies = after - after.mean(axis=1, keepdims=True)
        return after + (factors - 1).astype(after.dtype)[:, None] * anomalies

    def _lag(self, setting: Setting) -> int:
        room = 2**25 // (self.members * setting.system.size)
        lag = (
            min(8 + self.members // 100, max(room, 1)) if self.lag is None else self.lag
        )
        return min(lag, len(setting.values) - 1) if setting.smooths else 0


def _normal(members: Array) -> Normal:
    mean = members.mean(axis=0)
    return Normal(mean, (members - mean[None]).T / (len(members) - 1) ** 0.5)
