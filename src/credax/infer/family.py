"""Measurements that follow any NumPyro distribution."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jax.tree_util import Partial
from jaxtyping import PyTree
from numpyro.distributions import Distribution, Independent, constraints

from credax.gauss.checks import Numbers, is_traced
from credax.infer.values import row_shape, side_by_side
from credax.ode.layout import Layout
from credax.tracing.program import Program, trace
from credax.tracing.pytree import pytree, static


@pytree
class Family:
    """The user's `noise`, for flat rows."""

    whole: Program  # all predictions -> a distribution for each observed array
    row: Program | None  # the same for one time, which a filter needs
    shapes: tuple[tuple[int, ...], ...] = static()  # of each distribution's rows
    order: Numbers | None = None  # the user's row for each row here, if they differ

    @staticmethod
    def of(noise: Callable, observed: PyTree, count: int, by_row: bool) -> "Family":
        layout, width = Layout.of(observed), math.prod(row_shape(observed))

        def traced(rows: int) -> Program:
            example = np.zeros((rows, width), jnp.result_type(float))
            return trace(Partial(_distributions, noise, layout), example)

        whole = traced(count)
        parts = whole.recipe.outputs
        shapes = layout.shapes if len(parts) > 1 else (row_shape(observed),)
        if [part.shape() for part in parts] != [(count, *shape) for shape in shapes]:
            raise ValueError(
                f"`noise` must give a distribution with the shape of the data, "
                f"{[(count, *shape) for shape in shapes]}, but gave "
                f"{[part.shape() for part in parts]}. It gets all predictions, time first."
            )
        if by_row and any(part.event_shape for part in parts):
            raise ValueError(
                "With an uncertain start, process noise or unknown inputs, `noise` must "
                "treat each value by itself. Use `noise_cov`, or cx.latent_trajectory."
            )
        return Family(whole, traced(1) if by_row else None, shapes)

    def sorted_by(self, order: Numbers) -> "Family":
        is_sorted = not is_traced(order) and (np.diff(order) > 0).all()
        return dataclasses.replace(self, order=None if is_sorted else order)

    def check(self, values: Numbers) -> None:
        """Refuse known data that no parameter could explain."""
        if is_traced(values):
            return
        for part, value in zip(
            self.whole.recipe.outputs, self._split(values), strict=True
        ):
            missing = np.isnan(value)
            events = missing.reshape(-1, math.prod(part.event_shape))
            if (events.any(axis=1) != events.all(axis=1)).any():
                raise ValueError(
                    f"A draw of {type(part).__name__} is partly missing in `values`. Set "
                    "the rest of it to NaN, or use a distribution for each value."
                )
            support = getattr(type(part), "support", None)
            if part.event_shape or not isinstance(support, constraints.Constraint):
                continue
            if not constraints.is_dependent(support):
                with jax.ensure_compile_time_eval():
                    outside = ~missing & ~np.asarray(support(value))
                if outside.any():
                    raise ValueError(
                        f"`values` holds {value[outside][0]:g}, which {type(part).__name__} "
                        "cannot give. Mark it as NaN, or choose another `noise`."
                    )

    def log_probs(self, predicted: Array, values: Array) -> Array:
        """For each value. It is zero where missing, and NaN for an invalid prediction."""
        if self.order is not None:
            rows, own = jnp.argsort(self.order), dataclasses.replace(self, order=None)
            return own.log_probs(predicted[rows], values[rows])[self.order]
        # At a prediction of zero, most densities have no derivative.
        nearly = jnp.finfo(predicted.dtype).tiny ** 0.2
        is_idle = jnp.isnan(values) & (predicted == 0)
        is_idle |= self.has_no_count(values) & (abs(predicted) < nearly)
        parts = self.whole(jnp.where(is_idle, nearly, predicted))
        return jnp.hstack(list(map(_log_probs, parts, self._split(values))))

    def has_no_count(self, values: Array) -> Array:
        parts = zip(self.whole.recipe.outputs, self.shapes, strict=True)
        counts = [np.full(math.prod(x), part.support.is_discrete) for part, x in parts]
        return (jnp.isnan(values) | (values == 0)) & np.concatenate(counts)[None]

    def row_log_probs(self, row: Array, predicted: Array, values: Array) -> Array:
        assert self.row is not None
        row = row if self.order is None else self.order[row]
        each = map(_log_probs, self.row(predicted[None]), self._split(values[None]))
        # A distribution with a parameter for each time still has all its rows.
        return jnp.concatenate([x[jnp.minimum(row, len(x) - 1)] for x in each])

    def if_separate(self, result: Array, predicted: Array, values: Array) -> Array:
        """`result`, but an error if times or sensors mix, which a filter would misread."""
        family, predicted, values = stop_gradient((self, predicted, values))
        whole = family.log_probs(predicted, values)

        def alone(row: Array, predicted: Array, values: Array) -> Array:
            spread = jnp.broadcast_to(predicted[:, None], 2 * predicted.shape)
            each = jax.vmap(family.row_log_probs, (None, 0, None))(row, spread, values)
            return jnp.diagonal(each)

        apart = abs(jax.vmap(alone)(jnp.arange(len(values)), predicted, values) - whole)
        return eqx.error_if(
            result,
            (apart > 1e-2 * (1 + abs(whole))).any(),
            "With an uncertain start, process noise or unknown inputs, `noise` must treat "
            "each prediction by itself. Combine states in `observe`, or use "
            "cx.latent_trajectory.",
        )

    def sample(self, key: Array, predicted: Array) -> Array:
        parts = self.whole(predicted)
        keys = jax.random.split(key, len(parts))
        return side_by_side([x.sample(key) for x, key in zip(parts, keys, strict=True)])

    def mean(self, predicted: Array) -> Array:
        parts = self.whole(predicted)
        return side_by_side([jnp.broadcast_to(x.mean, x.shape()) for x in parts])

    def _split(self, values: Numbers) -> list[Numbers]:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        return [
            values[:, end - math.prod(shape) : end].reshape(len(values), *shape)
            for shape, end in zip(self.shapes, ends, strict=True)
        ]


def _distributions(noise: Callable, layout: Layout, predicted: Array) -> list[Any]:
    def is_distribution(node: Any) -> bool:
        return isinstance(node, Distribution)

    parts = jax.tree.leaves(noise(layout.unflatten(predicted)), is_distribution)
    if not parts or not all(map(is_distribution, parts)):
        raise TypeError(
            "`noise` must return a NumPyro distribution, such as dist.Poisson(predicted), "
            "or one for each array that `observe` returns."
        )
    return [part.base_dist if isinstance(part, Independent) else part for part in parts]


def _log_probs(part: Any, value: Array) -> Array:
    """As (time, entry). The entries of a multivariate draw share its log-probability."""
    axes = tuple(range(-len(part.event_shape), 0))
    missing = jnp.isnan(value).all(axis=axes, keepdims=True)

    def harmless(leaf: Array) -> Array:
        is_each = leaf.shape == value.shape and leaf.dtype == value.dtype and not axes
        return jnp.where(missing, 0.5, leaf) if is_each else leaf

    part = jax.tree.map(harmless, part)
    each = part.log_prob(jnp.where(missing, part.support.feasible_like(value), value))
    each = jnp.where(part.support(value), each, -jnp.inf)
    for name, constraint in part.arg_constraints.items():
        if not constraints.is_dependent(constraint) and constraint.event_dim == 0:
            is_valid = constraint(stop_gradient(getattr(part, name)))
            each = jnp.where(jnp.broadcast_to(is_valid, each.shape), each, jnp.nan)
    each = jnp.expand_dims(each, axes) / math.prod(part.event_shape)
    each = jnp.broadcast_to(jnp.where(missing, 0, each), (len(each), *value.shape[1:]))
    return each.reshape(len(each), -1)
