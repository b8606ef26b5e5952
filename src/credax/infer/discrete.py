"""Models that move in whole steps."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, PyTree

from credax.gauss.checks import Numbers, as_real, is_traced
from credax.gauss.roots import triangularise
from credax.gauss.spread import Spread
from credax.infer.staging import hoisted
from credax.infer.times import Times
from credax.ode.march import checkpointed
from credax.ode.path import Path
from credax.ode.process import Advanced
from credax.ode.stepper import choose
from credax.tracing.program import Program
from credax.tracing.pytree import pytree, static

Carry = TypeVar("Carry")
# Up to this many steps between data times, the loop over them has a fixed length.
LONGEST_SCAN = 32


class Discrete(eqx.Module):
    """A map from one state to the next. It stands for `f` in a likelihood or an assimilation.

    Attributes:
        step: `step(t, y, args)` gives the state at `t + dt`, from `y` at `t`.
        dt: The time of one step. Data lie a whole number of steps after the start, and a
            step adds `process_std`² `dt` to the variance. By default 1 if the data lie
            whole numbers apart, and otherwise their least spacing.
    """

    step: Callable[[Any, PyTree, Any], PyTree]
    dt: ArrayLike | None = None

    def spacing(self, times: Times, dt: Any) -> Numbers:
        """The time of one step, which a call's `dt` may give too."""
        given = self.dt if self.dt is not None else dt
        if given is None and is_traced(times):
            given = 1.0
        elif given is None:
            steps = times.steps[times.steps > 1e-9 * times.steps.max()]
            given = 1.0 if _are_whole(steps, 1.0) else steps.min()
        spacing = as_real(given, "dt").astype(jnp.result_type(float))
        if spacing.ndim or not (is_traced(spacing) or 0 < spacing < np.inf):
            raise ValueError(f"`dt` must be one positive number, not {given!r}.")
        if not is_traced((spacing, times)) and not _are_whole(times.steps, spacing):
            raise ValueError(
                f"The data times must lie whole steps of {spacing:g} apart, from the "
                "start on. Give the time of one step, as in cx.Discrete(step, dt=0.05)."
            )
        return spacing


def _are_whole(lengths: Numbers, dt: Numbers) -> Any:
    counts, xp = lengths / dt, jnp if is_traced((lengths, dt)) else np
    whole = xp.round(counts)
    return ((abs(counts - whole) < 1e-2) & ((whole > 0) | (counts < 1e-6))).all()


@pytree
class Map:
    """A `Discrete` model of the flat unknowns, between the data times."""

    step: Program
    dt: Numbers
    starts: Numbers  # of each interval
    counts: Numbers  # of its steps
    is_whole: Numbers
    process: Spread | None  # of one step
    most: int | None = static()  # steps in an interval, if that is known to be few
    is_even: bool = static()  # whether every interval has that many

    @staticmethod
    def of(step: Program, dt: Numbers, times: Times, process: Spread | None) -> "Map":
        xp = jnp if is_traced((dt, times)) else np
        counts, most, is_even = xp.round(times.steps / dt).astype(np.int32), None, False
        if xp is np and counts.max() <= LONGEST_SCAN:
            most = int(counts.max())
            is_even = bool((counts == most).all())
        if process is not None:
            cov = None if process.cov is None else process.cov * dt
            process = Spread(process.std * dt**0.5, cov)
        starts, is_whole = (
            times.knots[:-1].astype(dt.dtype),
            _are_whole(times.steps, dt),
        )
        return Map(step, dt, starts, counts, is_whole, process, most, is_even)

    def __call__(self, k: Array, x: Array) -> Advanced:
        size = len(x)
        added = None if self.process is None else self.process.root(size)

        def once(t: Array, carry: tuple[Array, ...], _: Array) -> tuple[Array, ...]:
            x, matrix, root = carry
            x, slope = jax.linearize(lambda x: self.step(t, x), x)
            times = jax.vmap(slope, 1, 1)
            if added is not None:
                is_one = self.most == 1
                root = (
                    added if is_one else triangularise(jnp.hstack([times(root), added]))
                )
            return x, times(matrix), root

        none = jnp.zeros((size, 0 if added is None else size), x.dtype)
        x, matrix, root = self._repeated(
            k, once, (x, jnp.eye(size, dtype=x.dtype), none)
        )
        return Advanced(
            x, matrix, root, jnp.zeros((size, 0), x.dtype), self._is_known(x)
        )

    @hoisted
    def transitions(self, like: Numbers) -> tuple[Array, Array, Array, Array]:
        """If it is affine: each interval's matrix, offset and covariance, and its index."""
        eye, index = jnp.eye(len(like), dtype=like.dtype), jnp.arange(len(self.counts))
        added = 0 if self.process is None else self.process.matrix(len(like))

        def once(t: Array, carry: tuple[Array, ...], _: Array) -> tuple[Array, ...]:
            matrix, offset, cov = carry
            slope = jax.jacfwd(self.step, 1)(t, offset)
            return slope @ matrix, self.step(t, offset), slope @ cov @ slope.T + added

        first = eye, jnp.where(self.is_whole, 0 * eye[0], jnp.nan), 0 * eye
        return *jax.lax.map(lambda k: self._repeated(k, once, first), index), index

    def scattered(
        self, k: Array, members: Array, key: Array | None, substeps: int
    ) -> tuple[Array, Array]:
        def once(t: Array, members: Array, j: Array) -> Array:
            members = jax.vmap(self.step, (None, 0))(t, members)
            if key is None or self.process is None:
                return members
            return members + self.process.draws(
                jax.random.fold_in(key, j), members.shape
            )

        members = self._repeated(k, once, members)
        return members, self._is_known(members)

    def path(self, start: Array) -> Path:
        def reach(x: Array, k: Array) -> tuple[Array, tuple[Array, Array]]:
            x = self._repeated(k, lambda t, x, _: self.step(t, x), x)
            return x, (x, self._is_known(x))

        mean, known = jax.lax.scan(reach, start, jnp.arange(len(self.counts)))[1]
        return Path(mean, jnp.zeros_like(mean), jnp.zeros_like(mean), known)

    def _is_known(self, x: Array) -> Array:
        return jnp.isfinite(x).all() & self.is_whole

    def _repeated(
        self, k: Array, once: Callable[[Array, Carry, Array], Carry], first: Carry
    ) -> Carry:
        start, count = jnp.asarray(self.starts)[k], jnp.asarray(self.counts)[k]

        def body(carry: tuple[Array, Carry]) -> tuple[Array, Carry]:
            j, old = carry
            new = once(start + j * self.dt, old, j)
            return j + 1, new if self.is_even else choose(j < count, new, old)

        begun = jnp.int32(0), first
        if self.most is None:
            return checkpointed(lambda carry: carry[0] < count, body, begun)[1]
        return jax.lax.fori_loop(0, self.most, lambda _, carry: body(carry), begun)[1]
