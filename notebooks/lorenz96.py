# %% [markdown]
# # Tracking chaos: Lorenz-96
#
# Forty variables on a ring obey dyᵢ/dt = (yᵢ₊₁ - yᵢ₋₂) yᵢ₋₁ - yᵢ + 8, a toy of the weather
# along a latitude. Small errors grow quickly, so the state is lost unless data keep coming.
# An ensemble filter follows it, with no inflation to tune.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import credax as cx

jax.config.update("jax_enable_x64", True)

SIZE, DT = 40, 0.05


def rate(y):
    return (jnp.roll(y, -1) - jnp.roll(y, 2)) * jnp.roll(y, 1) - y + 8


@jax.jit
def step(t, y, args):
    """As is usual for this problem, one Runge-Kutta step is the model."""
    k1 = rate(y)
    k2 = rate(y + DT / 2 * k1)
    k3 = rate(y + DT / 2 * k2)
    return y + DT / 6 * (k1 + 2 * k2 + 2 * k3 + rate(y + DT * k3))


# %% [markdown]
# ## Data
#
# Every variable is measured at every step, with noise of size 1. For a while, half of the
# ring's sensors are off.

# %%
random = np.random.default_rng(0)
path = [8 + random.normal(size=SIZE)]
while len(path) < 800:
    path.append(np.asarray(step(0.0, path[-1], None)))
truth = np.array(path[200:])
ts = DT * np.arange(len(truth))
values = random.normal(truth, 1.0)
values[380:420, :20] = np.nan

# %% [markdown]
# ## Filter, then update
#
# We assimilate the first half. `update` takes the second as it arrives, and needs none of
# the earlier rows. With fewer members than variables, `LocalEnKF` lets each variable heed
# only the sensors near it.

# %%
first = cx.assimilate(
    cx.Discrete(step, DT),
    cx.Gaussian(np.full(SIZE, truth.mean()), std=truth.std()),
    cx.Observations(ts[:300], values[:300], noise_std=1.0),
    method=cx.LocalEnKF(members=16, radius=6),
)
second = first.update(cx.Observations(ts[300:], values[300:]))
print(second)


def rms(x):
    return np.sqrt(np.mean(np.square(np.asarray(x)), axis=1))


filtered = np.vstack([first.filtered.mean, second.filtered.mean])
smoothed = np.vstack([first.mean, second.mean])
spread = rms(np.vstack([first.filtered.std, second.filtered.std]))
settled = slice(100, 380)
print(f"Error of the filter:   {rms(filtered - truth)[settled].mean():.2f}")
print(f"Its own estimate:      {spread[settled].mean():.2f}")
print(f"Error of the smoother: {rms(smoothed - truth)[settled].mean():.2f}")

figure, (top, bottom) = plt.subplots(2, figsize=(8, 6), layout="constrained")
top.plot(ts[300:], truth[300:, 10], "k--", linewidth=1, label="truth", zorder=3)
second.plot(components=[10], label="estimate", ax=top)
top.set(xlim=(17, 24), ylabel="y[10]")
bottom.semilogy(ts, rms(filtered - truth), label="error of the filter")
bottom.semilogy(ts, spread, label="its standard deviation")
bottom.axvspan(ts[380], ts[420], color="0.9", label="half the sensors off")
bottom.set(xlabel="t", ylabel="root mean square")
bottom.legend()
plt.show()

# %% [markdown]
# The error grows while the sensors are off, and the spread grows with it. Both fall again
# when the data return.
