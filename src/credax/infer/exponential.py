"""The exact transition of dx = (A x + b) dt + Wiener noise."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from credax.gauss.checks import Numbers
from credax.gauss.spread import Spread
from credax.infer.staging import batch_max, hoisted

# Twelve terms reach double precision where ‖A h‖ is at most a quarter.
_TERMS = 12
_REACH = 0.25
# Reverse mode needs loops of fixed length, so the shortest of these that suffices runs.
_DOUBLINGS = (3, 8, 20, 64)


class Transitions(NamedTuple):
    """For each step h: exp(A h), its integral times the inputs, and the noise."""

    matrix: Array
    forced: Array
    cov: Array | None


@hoisted
def transitions(
    drift: Numbers, inputs: Numbers, process: Spread | None, steps: Numbers
) -> Transitions:
    """Taylor series over a tiny step, doubled until it is the whole step.

    Doubling exp(A h) - I, not exp(A h), keeps slow modes accurate beside fast ones. Each
    one of I is put back once its entry has halved, so that what decays stays accurate too.
    """
    size = len(drift)
    magnitude = jnp.abs(lax.stop_gradient(drift))
    norm = jnp.maximum(magnitude.sum(0).max(), magnitude.sum(1).max())
    longest = lax.stop_gradient(steps.max())
    needed = jnp.log2(norm * longest / _REACH)
    choice = batch_max(jnp.sum(needed > np.array(_DOUBLINGS[:-1])))
    shrink = jnp.asarray(0.5 ** np.array(_DOUBLINGS))[choice]
    unit = jnp.where(longest > 0, longest, 1)
    tiny = jnp.where(needed > _DOUBLINGS[-1], jnp.nan, shrink * unit)

    def term(last: Transitions, k: Array) -> tuple[Transitions, Transitions]:
        small = drift * (tiny / k)
        spread = None if last.cov is None else small @ last.cov
        cov = None if spread is None else spread + spread.T
        return Transitions(small @ last.matrix, small @ last.forced, cov), last

    first = Transitions(
        tiny * drift, tiny * inputs, process and tiny * process.matrix(size)
    )
    _, series = lax.scan(term, first, jnp.arange(2.0, _TERMS + 2))
    powers = jnp.stack([(steps / unit) ** k for k in range(1, _TERMS + 1)], axis=1)
    start = jax.tree.map(lambda terms: jnp.tensordot(powers, terms, 1), series)

    loops = [jax.checkpoint(functools.partial(_double, times)) for times in _DOUBLINGS]
    return lax.switch(choice, loops, start)


def _double(times: int, start: Transitions) -> Transitions:
    eye = jnp.eye(start.matrix.shape[-1], dtype=start.matrix.dtype)[None]

    def twice(carry: tuple[Array, Transitions], _: None) -> tuple[tuple, None]:
        held, (change, forced, cov) = carry
        halved = held * (jnp.diagonal(change, axis1=1, axis2=2)[..., None] < -0.5)
        held, change = held - halved, change + halved * eye
        if cov is not None:
            moved = held * cov + change @ cov
            cov = cov + moved * held.mT + moved @ change.mT
        forced = (1 + held) * forced + change @ forced
        change = (held + held.mT) * change + change @ change
        return (held, Transitions(change, forced, cov)), None

    first = jnp.ones_like(start.matrix[..., :1]), start
    held, whole = lax.scan(twice, first, length=times)[0]
    return whole._replace(matrix=whole.matrix + held * eye)
