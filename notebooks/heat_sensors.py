# %% [markdown]
# # A rod's past, from eight thermometers
#
# A rod cools by u_t = ν u_xx, with both ends held at zero. Eight thermometers are
# switched on a little late. We know neither the diffusivity ν nor the
# temperature at the start, only that it was smooth.

# %%
import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_median

import credax as cx

jax.config.update("jax_enable_x64", True)

grid = cx.Grid(x=(0, 1), points=32)
heat = cx.PDE(lambda t, u, grid, nu: nu * grid.laplace(u), grid, bc=cx.Dirichlet(0.0))
places = np.array([0.08, 0.21, 0.3, 0.44, 0.57, 0.66, 0.79, 0.92])


def thermometers(t, u, nu):
    return grid.interpolate(u, places)


# %% [markdown]
# ## Data
#
# The true rod has a hot spot and a warm one. Its sine series gives the readings, so they
# owe nothing to the grid. The row at t = 0 is missing.

# %%
true_nu, noise = 0.02, 0.01
waves = np.pi * np.arange(1, 7)
amplitudes = np.array([0.6, 0.15, 0.25, -0.15, -0.2, -0.05])


def true_temperature(t, x):
    decay = np.exp(-true_nu * np.outer(t, waves**2))
    return amplitudes * decay @ np.sin(np.outer(waves, x))


ts = np.linspace(0, 2, 21)
readings = np.random.default_rng(0).normal(true_temperature(ts, places), noise)
readings[0] = np.nan

# %% [markdown]
# ## The diffusivity
#
# The start has a Gaussian-process prior. The equation and the interpolation are linear, so
# credax integrates the start out exactly, and NUTS samples one number.

# %%
x = np.asarray(grid.x)


def kernel(other):
    return 0.5**2 * np.exp(-0.5 * ((x[:, None] - other) / 0.12) ** 2)


# Subtracting its mirror images in the two ends makes the prior vanish there.
start = cx.Gaussian(np.zeros_like(x), cov=kernel(x) - kernel(-x) - kernel(2 - x))


def model(readings):
    nu = numpyro.sample("nu", dist.LogNormal(np.log(0.05), 1))
    path = cx.Trajectory(heat, start, ts, nu, noise_std=noise, observe=thermometers)
    numpyro.sample("readings", path, obs=readings)


nuts = NUTS(model, init_strategy=init_to_median)
mcmc = MCMC(nuts, num_warmup=100, num_samples=300, progress_bar=False)
mcmc.run(jax.random.key(0), readings)

draws = az.from_numpyro(mcmc, log_likelihood=False)
print(az.summary(draws, kind="stats", round_to=5).assign(truth=true_nu))

# %% [markdown]
# ## The start
#
# Given ν, `assimilate` returns the temperature at every node and data time. The missing
# row makes t = 0 one of those times. We mix its answers over draws of ν, so that the band
# counts that doubt too.

# %%
data = cx.Observations(ts, readings, noise, thermometers)
nus = mcmc.get_samples()["nu"][::15]
given = jax.jit(jax.vmap(lambda nu: cx.assimilate(heat, start, data, nu)))(nus)
means, stds = np.asarray(given.mean), np.asarray(given.std)
mean, std = means.mean(0), np.sqrt(means.var(0) + (stds**2).mean(0))

truth = true_temperature(ts, x)
error, bar = abs(mean - truth)[0, 1:-1], 2 * std[0, 1:-1]
print(f"The start is off by at most {error.max():.3f}.")
print(f"It is within 2 sd at {(error < bar).sum()} of the {error.size} inner nodes.")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
left.plot(ts, readings, ".-", linewidth=0.5)
left.set(xlabel="t", ylabel="u", title="Eight thermometers")
right.fill_between(
    x, mean[0] - 2 * std[0], mean[0] + 2 * std[0], alpha=0.4, label="start ± 2 sd"
)
right.plot(x, truth[0], "k--", linewidth=1, label="true start")
right.plot(places, readings[1], "C1o", label=f"first readings, t = {ts[1]}")
right.set(xlabel="x", ylabel="u", title="The start")
right.legend()
plt.show()
