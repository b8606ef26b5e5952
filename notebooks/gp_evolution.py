# %% [markdown]
# # Burgers' equation, forwards and backwards
#
# First a noisy start is carried through a shock. Then the equation's coefficients are found
# from two snapshots. Both problems follow Raissi, Perdikaris and Karniadakis.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import credax as cx
from credax import gp

jax.config.update("jax_enable_x64", True)

t, x = gp.coordinates("t x")
u = gp.unknowns("u")
rng = np.random.default_rng(0)

# A fine grid gives the truth, and the data.
viscosity, ts = 0.01, np.array([0, 0.2, 0.22, 0.5, 1])
grid = cx.Grid(x=(-1, 1), points=256, periodic=True)
pde = cx.PDE(
    lambda t, u, grid, nu: nu * grid.dx(u, 2) - grid.dx(u**2) / 2,
    grid,
    spatial_error=False,
)
truth = np.asarray(cx.solve(pde, lambda x: -jnp.sin(jnp.pi * x), ts, viscosity).mean)
xs = np.asarray(grid.x)


def snapshot(row, count, noise):
    some = rng.choice(len(xs), count, replace=False)
    return xs[some], rng.normal(truth[row, some], noise)


# %% [markdown]
# ## From 24 noisy readings
#
# `evolve` returns a Gaussian process for each time. The band narrows as the flow forgets
# its start, except at the shock, whose place stays in doubt.

# %%
places, readings = snapshot(0, 24, 0.15)
states = gp.evolve(
    u.d(t) + u * u.d(x) - viscosity * u.d(x, 2),
    gp.Data(u.at(x=places), readings, noise_std=0.15),
    ts,
    gp.Box(x=(-1, 1)),
    cx.Dirichlet(0.0),
    points=40,
)

figure, axes = plt.subplots(1, 4, figsize=(12, 3), sharey=True, layout="constrained")
for ax, row in zip(axes, [0, 1, 3, 4], strict=True):
    mean, std = states[row].mean(u, x=xs), states[row].std(u, x=xs)
    ax.fill_between(xs, mean - 2 * std, mean + 2 * std, alpha=0.3, label="95% band")
    ax.plot(xs, mean, label="mean")
    ax.plot(xs, truth[row], "k--", linewidth=1, label="truth")
    ax.set(title=f"t = {ts[row]:g}", xlabel="x", ylim=(-1.5, 1.5))
axes[0].plot(places, readings, "o", markersize=3, label="readings")
axes[0].legend(fontsize="small")

# %% [markdown]
# ## The coefficients, from two snapshots
#
# The snapshots are 0.02 apart, at different points. The true values are 1 and 0.01. On
# clean data the intervals are set by the midpoint rule and the gaps between the points.

# %%
speed, nu = gp.Parameter("speed", 0.5), gp.Parameter("nu", 0.1, low=0)
burgers = u.d(t) + speed * u * u.d(x) - nu * u.d(x, 2)
for noise in (0, 0.002):
    both = [snapshot(row, 70, noise) for row in (1, 2)]
    before, after = (gp.Data(u.at(x=where), values) for where, values in both)
    print(f"Noise {noise}:", gp.identify(burgers, before, after, dt=0.02), sep="\n")
