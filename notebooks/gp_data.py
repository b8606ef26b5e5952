# %% [markdown]
# # Four data, and a million
#
# Gaussian processes at both ends: a function that is too costly to run often, and a field
# with too many readings for a dense solve.

# %%
import jax
import matplotlib.pyplot as plt
import numpy as np

from credax import gp

jax.config.update("jax_enable_x64", True)

# %% [markdown]
# ## Two fidelities
#
# Forrester's function is known at four points. A cheap and biased version of it is known at
# eleven. `noise_std=0` says that the values are exact.


# %%
def forrester(x):
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


def rough(x):
    return forrester(x) / 2 + 10 * (x - 0.5) - 5


cheap, costly = gp.unknowns("cheap costly")
many, few = np.linspace(0, 1, 11), np.array([0, 0.4, 0.6, 1])
both = gp.fidelities(
    gp.Data(cheap.at(x=many), rough(many), noise_std=0),
    gp.Data(costly.at(x=few), forrester(few), noise_std=0),
)
print(f"The costly one is {both.parameters['costly.factor']:.2f} times the cheap one,")
print("plus a difference.")

xs = np.linspace(0, 1, 200)


def band(process, unknown, truth):
    mean, std = process.mean(unknown, x=xs), process.std(unknown, x=xs)
    plt.figure(figsize=(7, 4))
    plt.fill_between(xs, mean - 1.96 * std, mean + 1.96 * std, alpha=0.25)
    plt.plot(xs, mean, label="mean and 95% band")
    plt.plot(xs, truth(xs), "k:", label="truth")
    plt.xlabel("x")


band(both, costly, forrester)
plt.plot(many, rough(many), "C1x", label="cheap")
plt.plot(few, forrester(few), "C3o", label="costly")
plt.legend()
plt.show()

# %% [markdown]
# ## Bayesian optimisation
#
# Each run goes where the mean plus two standard deviations is highest. So the peaks that
# could be the best are well known in the end, and the valleys are not.


# %%
def objective(x):
    return x * np.sin(8 * np.pi * x)


best = gp.maximise(objective, {"x": (0, 1)}, evaluations=20)
print(best)

band(best.process, best.unknown, objective)
plt.scatter(best.points["x"], best.values, c=np.arange(1, 21), zorder=3)
plt.colorbar(label="run", ticks=[1, 5, 10, 15, 20])
plt.legend()
plt.show()

# %% [markdown]
# ## A million readings, under clouds
#
# A made-up sea has a meandering front and a drifting eddy. A satellite measures its
# temperature for 33 days on 200 by 200 pixels, with noise of 0.3 °C. Clouds hide a quarter.
# We keep few inducing points, to be quick. The bars include the detail that they miss.


# %%
def sea(t, x, y):
    front = np.tanh((y - 150 - 30 * np.sin(x / 60 - t / 8)) / 50)
    eddy = np.exp(-((x - 100 - 5 * t) ** 2 + (y - 230) ** 2) / 60**2)
    return 15 - 3 * front + 2 * eddy


east, north = np.linspace(0, 400, 200), np.linspace(0, 300, 200)
pixels = gp.grid(t=np.arange(33), y=north, x=east)
t, y, x = pixels.values()
truth = sea(t, x, y)
seen = truth + np.random.default_rng(0).normal(0, 0.3, truth.shape)
seen[np.sin(x / 45 + t / 6) * np.sin(y / 40 - t / 9) > 0.4] = np.nan
print(f"{np.isfinite(seen).sum():,} readings")

u = gp.unknowns("u")
field = gp.minibatch(gp.Data(u.at(pixels), seen), inducing=160)
print({name: round(float(value), 2) for name, value in field.parameters.items()})

# %%
day = 15
today = u.at(gp.grid(t=day, y=north, x=east))
mean, std = field.mean(today), field.std(today)
error = abs(mean - truth[day])
share = np.mean((error < 1.96 * std)[np.isnan(seen[day])])
print(f"Under the clouds of day {day}, the 95% band holds {share:.0%} of the truth.")

figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
warm, doubt = (
    {"vmin": 11, "vmax": 19, "cmap": "RdYlBu_r"},
    {"vmin": 0, "vmax": std.max()},
)
panels = {
    "Readings": seen[day],
    "Mean": mean,
    "Standard deviation": std,
    "Error": error,
}
for ax, title, style in zip(axes.flat, panels, [warm, warm, doubt, doubt], strict=True):
    figure.colorbar(ax.pcolormesh(east, north, panels[title], **style), label="°C")
    ax.set(title=title, xlabel="km east", ylabel="km north")
plt.show()
