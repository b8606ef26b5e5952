# %% [markdown]
# # A drug in twelve patients
#
# Each patient takes three tablets of 100 mg, twelve hours apart, and clears the drug at a
# rate of their own. Blood is drawn when it suits the ward: two to eight times, at hours
# that differ from bed to bed. We ask for each patient's rate, and for the population's.

# %%
import arviz as az
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS, init_to_median

import credax as cx

jax.config.update("jax_enable_x64", True)

ABSORBING, TABLET, TAKEN = 1.2, 100.0, np.array([0.0, 12.0, 24.0])


def drug(t, y, clearing):
    absorbed = ABSORBING * y["gut"]
    return {"gut": -absorbed, "blood": absorbed - clearing * y["blood"]}


def blood(t, y, clearing):
    return y["blood"]


# %% [markdown]
# ## Data
#
# We simulate a long table, with a row for each sample. The levels come from Bateman's
# formula, so they owe nothing to the solver.

# %%
truth = {"typical": 0.12, "spread": 0.3, "noise": 5.0}
rng = np.random.default_rng(0)
true_rates = rng.lognormal(np.log(truth["typical"]), truth["spread"], 12)


def bateman(hour, clearing):
    since = hour - TAKEN[hour > TAKEN]
    each = np.exp(-clearing * since) - np.exp(-ABSORBING * since)
    return TABLET * ABSORBING / (ABSORBING - clearing) * each.sum()


rows = [
    (patient, hour, rng.normal(bateman(hour, rate), truth["noise"]))
    for patient, rate in zip("ABCDEFGHIJKL", true_rates, strict=True)
    for hour in rng.uniform(0.5, 40, rng.integers(2, 9))
]
table = pd.DataFrame(rows, columns=["patient", "hours", "mg"])
print(table.head())

data = cx.Observations.from_pandas(
    table, time="hours", columns="mg", by="patient", observe=blood
)
print("Padded with NaN to", data.values.shape)

# %% [markdown]
# ## The posterior
#
# A `Trajectory` that is built under `jax.vmap` is a batch of distributions, each with its
# own times, so it can stand in a `plate`. The equation is linear, so no solver is needed:
# the likelihood is exact, doses included.

# %%
empty = {"gut": 0, "blood": 0}
doses = cx.Dose(TAKEN, {"gut": TABLET, "blood": 0})


def model(data):
    typical = numpyro.sample("typical", dist.LogNormal(np.log(0.2), 1))
    spread = numpyro.sample("spread", dist.HalfNormal(0.5))
    noise = numpyro.sample("noise", dist.HalfNormal(10))

    def samples(rate, own):
        return cx.Trajectory(
            drug, empty, own, rate, noise_std=noise, t0=0, events=doses
        )

    with numpyro.plate("patient", len(data.subjects)):
        rates = numpyro.sample("rate", dist.LogNormal(jnp.log(typical), spread))
        numpyro.sample("mg", jax.vmap(samples)(rates, data), obs=data.values)


kernel = NUTS(model, init_strategy=init_to_median)
mcmc = MCMC(kernel, num_warmup=150, num_samples=400, progress_bar=False)
mcmc.run(jax.random.key(0), data)

draws = az.from_numpyro(mcmc, log_likelihood=False)
summary = az.summary(draws, var_names=list(truth), kind="stats", round_to=3)
print(summary.assign(truth=pd.Series(truth)))

# %% [markdown]
# ## Each patient's rate
#
# A patient with few samples borrows from the others, through the population's spread.

# %%
low, middle, high = np.quantile(mcmc.get_samples()["rate"], [0.025, 0.5, 0.975], axis=0)
held = (low < true_rates) & (true_rates < high)
print(f"The 95% intervals hold {held.sum()} of the {held.size} true rates.")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
hours = np.linspace(0, 40, 401)
for rate in true_rates:
    left.plot(
        hours, [bateman(hour, rate) for hour in hours], color="0.8", linewidth=0.6
    )
left.plot(table["hours"], table["mg"], "C1o", markersize=4)
left.set(
    xlabel="hours",
    ylabel="mg in the blood",
    xticks=[0, 12, 24, 36],
    title="Samples, and the true levels",
)
labels = [f"{name}\n{count}" for name, count in table.groupby("patient").size().items()]
right.errorbar(
    labels, middle, [middle - low, high - middle], fmt="o", label="95% interval"
)
right.plot(labels, true_rates, "kx", zorder=3, label="truth")
right.set(
    xlabel="patient, and number of samples", ylabel="per hour", title="Clearing rates"
)
right.legend(loc="upper left")
plt.show()
