# %% [markdown]
# # The temperature of a processor die
#
# Six cores heat a die, and a cooler draws the heat off its top and its edges. The steady
# temperature obeys −κ Δu = q. One Gaussian process takes in the equation, the edges and
# the sensors, and says at each stage what is still unknown.
#
# The case is that of Pförtner and others' linpde-gp, in mm, W and °C. The conductivity
# is theirs, which is a hundred times that of silicon.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import credax as cx
from credax import gp

jax.config.update("jax_enable_x64", True)

width, height, thickness, conductivity, power = 16.28, 9.19, 0.37, 15.6, 95.0
cores_x, cores_y = np.array([3.2, 6.05, 8.9]), np.array([2.06775, 7.12225])
x, y = gp.coordinates("x y")
u, source_error, flux_error = gp.unknowns("u source_error flux_error")


def share(position, cores, spread, end):
    """The cores' power along one axis: a bell for each, cut off at the edges."""
    normal = jax.scipy.stats.norm
    inside = normal.cdf(end, cores, spread) - normal.cdf(0, cores, spread)
    return jnp.mean(normal.pdf(position, cores, spread) / inside)


along_x = gp.apply(lambda x: share(x, cores_x, 1.25, width), x)
along_y = gp.apply(lambda y: share(y, cores_y, 2.06775, height), y)

# %% [markdown]
# ## Along a line, in four stages
#
# 1. The equation alone leaves any a + b x free.
# 2. Given the temperature at both ends, only the error of the 15 points is left.
# 3. Given the flux through the ends instead, the level is free.
# 4. Three sensors fix the level, to about 0.5 / √3.

# %%
line = gp.Box(x=(0, width))
flux = -power / (width * height + 2 * height * thickness)
source = power * along_x / (thickness * height) + flux / thickness
sensors = gp.Data(u.at(x=cores_x), [61.03, 60.36, 59.22], noise_std=0.5)

kernel = gp.Matern(3.5, length=width / 2, std=3)
heated = gp.GP(u, kernel, mean=59).condition(
    gp.Equation(-conductivity * u.d(x, 2), source, line, points=15)
)
held = heated.condition(gp.boundary(u, line, (cx.Dirichlet(60.0), cx.Dirichlet(56.27))))
cooled = heated.condition(
    gp.boundary(u, line, cx.Flux(flux), conductivity=conductivity)
)
measured = cooled.condition(sensors)

figure, axes = plt.subplots(2, 2, figsize=(9, 6), sharey=True, layout="constrained")
stages = {
    "1. The equation": heated,
    "2. With the ends' temperatures": held,
    "3. With the ends' fluxes instead": cooled,
    "4. And three sensors": measured,
}
for ax, (title, process) in zip(axes.flat, stages.items(), strict=True):
    process.plot(u, line, ax=ax).set_title(title)
axes[1, 1].errorbar(cores_x, sensors.values, 1.96 * 0.5, fmt="k.")
print(f"The level is known to {measured.std(u, x=cores_x[1]):.2f} °C.")

# %% [markdown]
# ## The fifth stage: an uncertain source and flux
#
# Neither is known exactly, so the error of each is one more unknown. They are independent
# at first, but in a steady state the heat that is made must leave. That balance is an
# equation between an integral and two values, and every joint sample obeys it.

# %%
kernels = {
    u: kernel,
    source_error: gp.Matern(3.5, length=width / 2, std=0.9),
    flux_error: gp.Matern(0.5, length=1, std=0.2),
}
made = gp.integral(source_error, line)
lost = -flux_error.at(x=0) - flux_error.at(x=width)
full = gp.GP(kernels, mean={u: 59}).condition(
    gp.Equation(-conductivity * u.d(x, 2), source + source_error, line, points=20),
    gp.boundary(u, line, cx.Flux(flux + flux_error), conductivity=conductivity),
    gp.Equation(made, lost),
    sensors,
)
samples = full.sample(jax.random.key(0), [made, lost], 100)

figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
full.plot(u, line, ax=axes[0]).set_title("Temperature")
full.plot(source_error, line, ax=axes[1]).set_title("The source's error")
axes[2].plot(*(thickness * height * each for each in samples), ".")
axes[2].set(
    title="Joint samples", xlabel="more heat made, W", ylabel="more heat lost, W"
)
print(f"The worst imbalance is {abs(samples[0] - samples[1]).max():.1g} W/mm².")

# %% [markdown]
# ## The whole die
#
# In two dimensions the calls are the same. With `gp.GP(u)` alone, the kernel would be
# fitted, which takes some seconds more.

# %%
die = gp.Box(x=(0, width), y=(0, height))
flux = -power / (width * height + 2 * (width + height) * thickness)
source = (power * along_x * along_y + flux) / thickness
readings = [[59.6, 61.03], [60.1, 60.36], [58.5, 59.22]]

kernel = gp.Matern(3.5, length={"x": width / 2, "y": height / 2}, std=3)
plane = gp.GP(u, kernel, mean=59).condition(
    gp.Equation(-conductivity * gp.laplace(u, x, y), source, die, points=15),
    gp.boundary(u, die, cx.Flux(flux), conductivity=conductivity, points=8),
    gp.Data(u.at(gp.grid(x=cores_x, y=cores_y)), readings, noise_std=0.5),
)
plane.plot(u, die)

# %% [markdown]
# The spread is nearly all in the level, which the six sensors fix to 0.5 / √6. Differences
# of temperature follow from the physics, and are known far better.

# %%
rise = u.at(x=cores_x[0], y=cores_y[0]) - u.at(x=width, y=0)
print(f"The first core is {plane.mean(rise):.3f} ± {plane.std(rise):.3f} °C")
print("warmer than the far corner.")
plt.show()
