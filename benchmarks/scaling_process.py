"""One process of several that share a batch of solves. It prints the solves a second.

Run it as `scaling_process.py address count rank`.
"""

import os
import sys

address, count, rank = sys.argv[1], *map(int, sys.argv[2:])
os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])

import jax  # noqa: E402
import numpy as np  # noqa: E402
from jax.experimental.multihost_utils import sync_global_devices  # noqa: E402

import credax as cx  # noqa: E402
from harness import seconds  # noqa: E402

jax.config.update("jax_enable_x64", True)
jax.distributed.initialize(address, count, rank)
BATCH = 4000


def solve(damping):
    def f(t, y, _):
        return [y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]]

    return cx.solve(f, [2.0, 0.0], np.linspace(0, 20, 10)).std


mesh, split = jax.sharding.Mesh(jax.devices(), "batch"), jax.P("batch")
shared = jax.shard_map(
    jax.vmap(solve), mesh=mesh, in_specs=split, out_specs=split, check_vma=False
)
dampings = np.random.default_rng(0).uniform(0.5, 2, BATCH)
dampings = jax.device_put(dampings, jax.NamedSharding(mesh, split))
compiled = jax.jit(shared).lower(dampings).compile()
sync_global_devices("compiled")
print(BATCH / seconds(lambda: compiled(dampings), 3))
