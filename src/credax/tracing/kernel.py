"""Ask XLA to compile a small loop on the CPU as one kernel.

XLA does this by itself below a size that depends on its version. Above it, each
operation is dispatched alone, which takes several times longer.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import JaxprEqn
from jaxtyping import PyTree

from credax.tracing.program import equations

# One kernel cannot hold calls to libraries, so only these are known to be safe.
PLAIN = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bitcast_convert_type
    broadcast_in_dim cbrt ceil clamp closed_call complex concatenate cond conj
    convert_element_type copy cos cosh cospi custom_jvp_call
    custom_vmap_call digamma div dynamic_slice
    dynamic_update_slice eq erf erfc exp exp2 expm1 floor gather ge gt imag integer_pow
    iota is_finite jit le le_to lgamma log log1p logistic lt lt_to max min mul ne neg
    nextafter not optimization_barrier or pad polynomial pow real rem reshape rev round
    rsqrt scan select_n shift_right_arithmetic shift_right_logical sign sin sinh sinpi
    slice split sqrt square squeeze stack stop_gradient sub tan tanh tile transpose
    unstack unvmap_max while xor""".split()  # noqa: SIM905
)
# XLA hands these to a library once an operand has more entries than this.
PLAIN_UP_TO: dict[str, int] = dict.fromkeys(
    ("reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_sum"), 4000
)
if jax.__version_info__ >= (0, 12):  # earlier ones fail on all but the tiniest
    PLAIN_UP_TO["dot_general"] = 400


def in_one_kernel(function: Callable[[PyTree], PyTree], inputs: PyTree) -> PyTree:
    """`function(inputs)`. The caller must supply its derivatives."""
    compiled = jax.jit(function)
    steps = equations(jax.make_jaxpr(compiled)(inputs).jaxpr)
    if jax.default_backend() != "cpu" or not all(map(_is_plain, steps)):
        return compiled(inputs)

    def using_all(inputs: PyTree) -> tuple[PyTree, PyTree]:
        """Before 0.12, JAX aborts on a kernel with an input that nothing reads."""
        is_new = jax.__version_info__ >= (0, 12)
        return compiled(inputs), None if is_new else jax.lax.optimization_barrier(
            inputs
        )

    @jax.custom_batching.custom_vmap
    def kernel(inputs: PyTree) -> PyTree:
        outputs = jax.jit(using_all)(inputs)
        tagged: Any = set_xla_metadata(
            outputs, xla_cpu_small_call="true", inlineable="false"
        )
        return tagged[0]

    @kernel.def_vmap
    def batch(
        size: int, batched: list[PyTree], inputs: PyTree
    ) -> tuple[PyTree, PyTree]:
        def member(index: Array) -> PyTree:
            pick = lambda leaf, is_batched: leaf[index] if is_batched else leaf  # noqa: E731
            return kernel(jax.tree.map(pick, inputs, batched[0]))

        is_local = jax.sharding.get_abstract_mesh().are_all_axes_manual
        if is_local or jax.device_count() == 1:
            # One after another is quicker than in lock-step: each takes its own steps.
            outputs = jax.lax.map(member, jnp.arange(size))
        else:
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched)
            outputs = jax.vmap(compiled, tuple(axes))(inputs)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return kernel(inputs)


def _is_plain(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    sizes = (math.prod(getattr(atom.aval, "shape", ())) for atom in equation.invars)
    if name == "scatter":  # at one place, which is how `vmap` writes a slice's update
        return getattr(equation.invars[1].aval, "ndim", 0) == 1
    return name in PLAIN or (name in PLAIN_UP_TO and max(sizes) <= PLAIN_UP_TO[name])
