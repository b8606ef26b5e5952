# %% [markdown]
# # An epidemic whose contact rate changes
#
# An infection spreads in a town of 100,000. People keep apart for some weeks, and then
# mix again. All we have is a daily count of the ill, of whom one in ten is seen. From it
# we ask for the contact rate on each day, without saying what shape it has.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist

import credax as cx

jax.config.update("jax_enable_x64", True)

TOWN, RECOVERY, SEEN = 100_000, 0.2, 0.1


def sir(t, y, log_contact):
    """In logarithms, so that the rate and the numbers of people stay positive."""
    contact = jnp.exp(log_contact) / TOWN
    return {
        "log_susceptible": -contact * jnp.exp(y["log_ill"]),
        "log_ill": contact * jnp.exp(y["log_susceptible"]) - RECOVERY,
    }


def seen(t, y, log_contact):
    return SEEN * jnp.exp(y["log_ill"])


# %% [markdown]
# ## Data
#
# We simulate 90 days of Poisson counts. Nobody counts on Sundays.


# %%
def true_contact(t):
    apart = jax.nn.sigmoid((t - 22) / 3) - 0.7 * jax.nn.sigmoid((t - 55) / 4)
    return 0.4 - 0.26 * apart


days = np.arange(90.0)
first = {"log_susceptible": np.log(TOWN), "log_ill": np.log(80)}
town = cx.solve(lambda t, y, _: sir(t, y, jnp.log(true_contact(t))), first, days)
expected = np.asarray(seen(days, town.mean, None))
counts = np.where(days % 7 == 6, np.nan, np.random.default_rng(0).poisson(expected))

data = cx.Observations(
    days, counts, observe=seen, noise=lambda mean: dist.Poisson(mean)
)

# %% [markdown]
# ## The contact rate
#
# A `GaussMarkov` in `args` is an unknown function of time, and `sir` gets its value. It is
# integrated out, as is the unknown number of people ill on day 0. The model is not linear,
# so the filter linearises it, and the posterior is an approximation.
#
# How fast may the rate change? The likelihood chooses among a few length scales.

# %%
start = first | {"log_ill": cx.Gaussian(np.log(50), std=1.0)}


@jax.jit
def estimate(length_scale):
    log_contact = cx.GaussMarkov(np.log(0.25), std=0.5, length_scale=length_scale)
    return cx.assimilate(sir, start, data, log_contact)


estimates = {scale: estimate(scale) for scale in (3.0, 10.0, 30.0, 100.0, 300.0)}
for scale, est in estimates.items():
    print(f"length scale {scale:3.0f} days: log-likelihood {est.log_likelihood:.1f}")
best = max(estimates.values(), key=lambda est: est.log_likelihood)

# %% [markdown]
# `inputs` holds the posterior of the rate's logarithm, given all the counts.

# %%
mean, std = np.asarray(best.inputs.mean), np.asarray(best.inputs.std)
low, rate, high = np.exp([mean - 2 * std, mean, mean + 2 * std])
truth = np.asarray(true_contact(days))
print(f"The rate is off by {np.median(abs(rate / truth - 1)):.1%} on the median day.")
print(
    f"Its band holds the truth on {((low < truth) & (truth < high)).sum()} of 90 days."
)

figure, (top, bottom) = plt.subplots(
    2, figsize=(7, 5), sharex=True, layout="constrained"
)
top.plot(days, seen(days, best.mean, None), label="estimate")
top.plot(days, counts, "C1.", label="counts")
top.set(ylabel="ill people seen")
top.legend()
bottom.fill_between(days, low, high, alpha=0.3, label="± 2 sd")
bottom.plot(days, rate, label="estimate")
bottom.plot(days, truth, "k--", linewidth=1, label="truth")
bottom.set(xlabel="day", ylabel="contacts a day")
bottom.legend()
plt.show()

# %% [markdown]
# The band is widest at the ends: the first counts are small, and the last days' contacts
# have not yet shown in any count.
