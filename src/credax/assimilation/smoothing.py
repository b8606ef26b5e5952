"""The filter's pass forward over the data, and the smoother's pass back."""

from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from credax.assimilation.estimate import Estimate, Marginals
from credax.gauss import Chain, Normal
from credax.gauss.checks import is_traced
from credax.gauss.roots import safe_sqrt
from credax.infer import extended
from credax.infer.flattening import Keywords
from credax.infer.likelihood import in_time_order, posed
from credax.infer.observations import Observations
from credax.infer.stepping import Steps
from credax.ode.limits import require_memory
from credax.ode.result import SolveError
from credax.tracing.program import Program, trace


def assimilate(
    f: Callable[..., PyTree],
    y0: Any,
    data: Observations,
    args: Any = None,
    **keywords: Unpack[Keywords],
) -> Estimate:
    """The state and the unknown inputs at each data time, given `data`.

    The arguments are those of `log_likelihood`. The smoother is exact for an affine model
    with Gaussian noise, and is otherwise linearised about the filtered mean.

    Raises:
        SolveError: If the filter fails. A traced call gives NaN instead.
    """
    flat, (system, values, noise) = posed(f, y0, data, args, keywords, by_row=True)
    values, noise = in_time_order(system, values, noise)
    entries, cure = 12 * len(values) * system.size**2, "Use fewer unknowns or times."
    require_memory(entries, values.dtype, "The smoother", cure)
    filtered = extended.run(system, Steps.of(system), values, noise, for_smoothing=True)
    ts = system.times.knots[1:]
    if not is_traced(filtered) and not np.isfinite(filtered.evidences).all():
        raise SolveError(
            f"The filter failed at t = {ts[np.isfinite(filtered.evidences).argmin()]:g}. "
            "Either the solve fails there, which cx.solve would explain, or the model "
            "leaves the data no chance: check `noise_std`, or give `process_std`."
        )
    example = np.zeros((), values.dtype), np.zeros(system.size, values.dtype)
    return _smoothed(trace(flat.view, *example), ts, filtered)


@jax.jit
def _smoothed(view: Program, ts: Array, filtered: extended.Filtered) -> Estimate:
    beliefs, backward, evidences = filtered
    last = Normal(jnp.zeros_like(beliefs.mean[0]), jnp.eye(beliefs.mean.shape[1]))
    white = Chain(last, jax.tree.map(lambda x: x[:0:-1], backward)).marginals()
    shift = jnp.einsum("tij,tj->ti", beliefs.root, white.mean[::-1])
    given_all = Normal(beliefs.mean + shift, beliefs.root @ white.root[::-1])
    total = evidences.sum()

    def marginals(t: Array, belief: Normal) -> Marginals:
        x = jnp.where(jnp.isfinite(total), belief.mean, jnp.nan)
        mean, change = jax.linearize(lambda x: view(t, x), x)
        columns = jax.vmap(change, 1)(belief.root)
        return Marginals(
            mean, jax.tree.map(lambda x: safe_sqrt((x**2).sum(0)), columns)
        )

    smoothed = jax.vmap(marginals)(ts, given_all)
    so_far = jax.vmap(marginals)(ts, beliefs)
    return Estimate(
        ts,
        smoothed.mean[0],
        smoothed.std[0],
        Marginals(so_far.mean[0], so_far.std[0]),
        Marginals(smoothed.mean[1], smoothed.std[1]),
        jnp.where(jnp.isfinite(total), total, -jnp.inf),
    )
