# %% [markdown]
# # An invasion, seen by a few sensors
#
# A population spreads over a square by u_t = 0.002 Δu + u (1 - u), the Fisher-KPP
# equation. We do not know where it began. From 36 noisy sensors, an ensemble filter
# recovers the density at all 256 nodes.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import credax as cx

jax.config.update("jax_enable_x64", True)

grid = cx.Grid(x=(0, 1), y=(0, 1), points=16, periodic=True, order=2)


def rhs(t, w, grid, args):
    """For w = log u, so that no member's density turns negative."""
    u = jnp.exp(w)
    return 0.002 * grid.laplace(u) / u + 1 - u


invasion = cx.PDE(rhs, grid)

random = np.random.default_rng(0)
corners = np.mgrid[:6, :6].reshape(2, -1)
places = (corners + random.uniform(0.1, 0.6, corners.shape)) / 6


def sensors(t, w, args):
    return grid.interpolate(w, *places)


# %% [markdown]
# ## Data
#
# The prior says that the logarithm of the density is smooth and low. The truth is one
# draw from it, moved on by small Euler steps in NumPy. Each reading is off by about 20%.

# %%
x = np.arange(16) / 16
along = np.exp(-2 * np.sin(np.pi * (x[:, None] - x)) ** 2 / 0.9**2)
cov = 1.5**2 * np.kron(along, along) + 1e-6 * np.eye(16**2)
start = cx.Gaussian(np.full(grid.shape, -4.5), cov=cov)

ts = np.linspace(0, 4, 17)
u = np.exp(random.multivariate_normal(np.full(16**2, -4.5), cov, method="cholesky"))
u, truth = u.reshape(grid.shape), []
for _ in ts:
    truth.append(np.log(u))
    for _ in range(250):
        around = sum(np.roll(u, shift, axis) for shift in (-1, 1) for axis in (0, 1))
        u = u + 0.001 * (0.002 * 16**2 * (around - 4 * u) + u * (1 - u))
truth = np.array(truth)

readings = random.normal(sensors(ts, truth, None), 0.2)
data = cx.Observations(ts, readings, noise_std=0.2, observe=sensors)

# %% [markdown]
# ## The filter

# %%
method = cx.EnKF(members=120, square_root=True)
est = cx.assimilate(invasion, start, data, method=method, rtol=1e-3)
print(est)

error, std = np.asarray(est.mean) - truth, np.asarray(est.std)
for row in (0, 8, 16):
    print(
        f"t = {ts[row]:g}: error {np.sqrt(np.mean(error[row] ** 2)):.3f}, "
        f"std {np.sqrt(np.mean(std[row] ** 2)):.3f}"
    )
print(f"{np.mean(abs(error) < 2 * std):.0%} of all nodes and times lie within 2 sd.")

figure = est.plot_field(time=2, labels=["log u"])
for ax in figure.axes:
    ax.plot(*places, "wo", markersize=4, markeredgecolor="k")
left, levels = figure.axes[0], np.arange(-4, 0, 0.5)
left.contour(x, x, truth[8].T, levels, colors="k", linestyles="-", linewidths=0.6)
left.contour(x, x, est.mean[8].T, levels, colors="w", linestyles=":")
plt.show()

# %% [markdown]
# Circles are sensors. The black contours are the truth's, and the white ones the
# estimate's. `est.animate()` would play all the times, and `plot` shows a few sensors.

# %%
est.plot().set_ylabel("log u")
plt.show()
