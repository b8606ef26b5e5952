# %% [markdown]
# # Unknown physics
#
# Networks in two roles: as the term that a model lacks, and as the fields that no sensor sees.
# The budgets are small. `benchmarks/neural.py` has the larger problems, flows among them.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.special import erfinv

import credax as cx
from credax import gp, neural

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)

# %% [markdown]
# ## A predator that is never counted
#
# The prey is counted at 50 irregular times, with noise. Each species' rate on its own is
# known, but not how often they meet. A network stands for that.


# %%
def ecology(t, y, meetings):
    return jnp.array([1.3, -1.8]) * y + jnp.array([-0.9, 0.8]) * meetings(y)


start, later = np.array([1.0, 2.5]), np.linspace(0, 20, 300)
truth = cx.solve(lambda t, y, _: ecology(t, y, jnp.prod), start, later).mean
seen = np.sort(rng.choice(150, 50, replace=False))
counts = rng.normal(truth[seen, 0], 0.1)
data = cx.Observations(later[seen], counts, 0.1, observe=lambda t, y, _: y[0])

guess = neural.Network(inputs=2, width=8)
learned = neural.learn(ecology, start, data, guess, t0=0, progress=False)

# %% [markdown]
# The learned model forecasts both species, with the weights' uncertainty in the bands.

# %%
sol = cx.solve(
    ecology, start, later, learned.uncertain_args, propagation=cx.Linearised()
)
ax = sol.plot(labels=["prey", "predator"])
ax.plot(later, truth, "k:", linewidth=1)
ax.plot(data.ts, counts, "k.")
_ = ax.set_title("Learned from the dots; the truth is dotted")

# %% [markdown]
# ## A field that no sensor sees
#
# As a scalar is mixed, its density P moves by P_t + (D P)_x = 0 (Raissi, Babaee and Givi, 2019).
# Only P is measured, at 600 scattered points with 1% noise. The conditional diffusion D is
# wanted, and symmetry says that it vanishes at x = 0.

# %%
t, x = gp.coordinates("t x")
P, D = gp.unknowns("P D")
box = gp.Box(t=(0.2, 1), x=(-0.9, 0.9))


def exact(t, x):
    s, growth = erfinv(x), np.expm1(2 * t)
    density = growth**0.5 / 2 * np.exp((1 - growth) * s**2)
    return density, 2 / np.pi**0.5 * s * np.exp(-(s**2)) / np.expm1(-2 * t)


points = {name: rng.uniform(*ends, 600) for name, ends in box.ranges.items()}
density = exact(**points)[0]
pinn = neural.PINN([P, D], width=10, depth=3).condition(
    gp.Equation(P.d(t) + (D * P).d(x), 0, box),
    gp.Equation(D, 0, box.at(x=0)),
    gp.Data(P.at(points), rng.normal(density, 0.01 * density.std())),
    steps=120,
    progress=False,
)

# %% [markdown]
# The band opens where the density is too thin to say what moves it.

# %%
_, axes = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
xs = np.linspace(-0.9, 0.9, 100)
for ax, time in zip(axes, [0.4, 0.95], strict=True):
    pinn.plot(D, box.at(t=time), ax=ax)
    ax.plot(xs, exact(time, xs)[1], "k:")
    ax.set_title(f"t = {time}; the truth is dotted")
