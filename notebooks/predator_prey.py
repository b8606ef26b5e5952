# %% [markdown]
# # Predator and prey
#
# Hares and lynxes are surveyed twice a year for twenty years. We fit Lotka and Volterra's
# equations to the table: first a best estimate from a poor guess, then the posterior.

# %%
import arviz as az
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS, Predictive, init_to_value
from scipy.integrate import solve_ivp

import credax as cx

jax.config.update("jax_enable_x64", True)


def lotka_volterra(t, y, rates):
    hare, lynx = y
    return jnp.array(
        [
            hare * (rates["birth"] - rates["eaten"] * lynx),
            lynx * (rates["fed"] * hare - rates["death"]),
        ]
    )


# %% [markdown]
# ## Data
#
# We simulate the surveys, in thousands of animals. Some counts are lost, and for two years
# nobody goes out. The size of the noise is taken as known.

# %%
truth = {"birth": 0.55, "eaten": 0.028, "fed": 0.024, "death": 0.8}
noise = np.array([4.0, 2.5])

dates = pd.date_range("2000-04-01", periods=41, freq="6MS")
years = np.array((dates - dates[0]).days / 365.25)
path = solve_ivp(
    lotka_volterra, (0, 21), [30, 4], t_eval=years, args=(truth,), rtol=1e-6
)
rng = np.random.default_rng(0)
table = pd.DataFrame(rng.normal(path.y.T, noise), dates, ["hare", "lynx"]).round(1)
table = table.mask(rng.random(table.shape) < 0.15).drop(dates[22:26])
print(table.head())

data = cx.Observations.from_pandas(table, noise, time_unit="year")

# %% [markdown]
# ## A best estimate
#
# The guess makes the cycle over three times too fast. `fit` begins with a loose
# likelihood, which lets the data pull the path along, and then tightens it. The numbers of
# animals at the start are known only roughly, and are integrated out.

# %%
guess = {"birth": 2.0, "eaten": 0.1, "fed": 0.1, "death": 2.5}
roughly = cx.Gaussian([25.0, 5.0], std=[8.0, 2.0])
best = cx.fit(lotka_volterra, roughly, data, guess, bounds=(0, None), dt=0.25)
print(best)

# %% [markdown]
# ## The posterior
#
# `fit` linearised the model in its start. NUTS samples the start instead, and sets out from
# the best rates and the first survey. A `Trajectory` takes its times from the data, or
# from an array.


# %%
def model(ts, values=None):
    rates = {x: numpyro.sample(x, dist.LogNormal(np.log(guess[x]), 1.5)) for x in guess}
    start = numpyro.sample("start", dist.Normal(roughly.mean, roughly.std))
    surveys = cx.Trajectory(lotka_volterra, start, ts, rates, noise_std=noise, dt=0.25)
    numpyro.sample("surveys", surveys, obs=values)


first = init_to_value(values=best.args | {"start": data.values[0]})
kernel = NUTS(model, init_strategy=first, dense_mass=True)
mcmc = MCMC(kernel, num_warmup=200, num_samples=400, progress_bar=False)
mcmc.run(jax.random.key(0), data, data.values)

draws = az.from_numpyro(mcmc, log_likelihood=False)
summary = az.summary(draws, var_names=list(truth), kind="stats", round_to=4)
print(summary.assign(truth=pd.Series(truth)))

# %% [markdown]
# ## What the model predicts
#
# The same model draws new surveys at any times: here through the gap, and five years on.

# %%
ts = np.linspace(0, 25, 201)
surveys = Predictive(model, mcmc.get_samples())(jax.random.key(1), ts)["surveys"]
low, high = np.quantile(surveys, [0.05, 0.95], axis=0)

figure, axes = plt.subplots(figsize=(8, 3.4), layout="constrained")
when = data.clock.dates(ts)
for i, name in enumerate(data.names):
    axes.fill_between(when, low[:, i], high[:, i], color=f"C{i}", alpha=0.3)
    axes.plot(table.index, table[name], f"C{i}o", markersize=4, label=name)
axes.set(ylabel="thousands", title="Surveys, and 90% of the predicted ones")
figure.legend(loc="outside right upper")
plt.show()
