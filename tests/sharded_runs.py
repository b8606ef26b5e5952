"""Shared among two devices, calls must give what one device does. test_devices.py runs this.

The arguments are the names of the checks, after an address and a rank if there are two processes.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.experimental.multihost_utils import process_allgather
from numpyro.infer import MCMC, NUTS

import credax as cx

TS, RATES, SPLIT = np.linspace(0, 4, 9), np.linspace(0.5, 2, 4), jax.P("batch")


def logistic(t, y, rate):
    return rate * y * (1 - y)


def exact(rate):
    return 1 / (1 + 9 * np.exp(-np.multiply.outer(rate, TS)))


def mesh():
    assert jax.device_count() == 2
    return jax.sharding.Mesh(jax.devices(), "batch")


def shared(function):
    specs = {"mesh": mesh(), "in_specs": SPLIT, "out_specs": SPLIT}
    return jax.shard_map(jax.vmap(function), **specs, check_vma=False)


def assert_equal(found, wanted):
    found = jax.tree.map(lambda x: process_allgather(x, tiled=True), found)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-9, 1e-13), found, wanted
    )


def solves():
    def solve(rate):
        sol = cx.solve(logistic, 0.1, TS, rate)
        return sol.mean, sol.std

    found, wanted = (jax.jit(over(solve))(RATES) for over in (shared, jax.vmap))
    assert len(found[0].sharding.device_set) == 2
    assert_equal(found, wanted)
    np.testing.assert_allclose(wanted[0], exact(RATES), rtol=1e-5)


def subjects():
    data = cx.Observations.stack(
        [cx.Observations(TS, row, 0.05) for row in exact(RATES)]
    )

    def slope(over):
        each = over(lambda rate, data: cx.log_likelihood(logistic, 0.1, data, rate))
        return jax.jit(jax.value_and_grad(lambda rates: each(rates, data).sum()))(
            RATES + 0.1
        )

    assert_equal(slope(shared), slope(jax.vmap))


def members():
    data, start = cx.Observations(TS, exact(1.0), 0.05), cx.Gaussian(0.1, 0.03)

    def estimate(method):
        found = cx.assimilate(
            logistic, start, data, 1.0, method=method, process_std=0.01
        )
        return found.mean, found.std

    found = estimate(cx.EnKF(8, mesh=mesh()))
    assert len(found[0].sharding.device_set) == 2
    assert_equal(found, estimate(cx.EnKF(8)))


def chains():
    def model():
        rate = numpyro.sample("rate", dist.LogNormal(0.0, 0.3))
        path = cx.Trajectory(logistic, 0.1, TS, rate, noise_std=0.05)
        numpyro.sample("y", path, obs=jnp.asarray(exact(1.0)))

    def draws(how):
        options = {"num_chains": 2, "chain_method": how, "progress_bar": False}
        mcmc = MCMC(NUTS(model), num_warmup=5, num_samples=5, **options)
        mcmc.run(jax.random.key(0))
        return mcmc.get_samples()["rate"]

    np.testing.assert_allclose(draws("parallel"), draws("sequential"), rtol=1e-6)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)
    names = sys.argv[1:]
    if ":" in names[0]:
        address, rank, *names = names
        jax.distributed.initialize(address, 2, int(rank), initialization_timeout=120)
    else:
        jax.config.update("jax_num_cpu_devices", 2)
    for name in names:
        globals()[name]()
