# %% [markdown]
# # The Nile and Mauna Loa, with gaps
#
# Two classic series, both from statsmodels. Their models are linear, so `assimilate` is
# the exact Kalman filter and smoother. The dates go in as pandas holds them, and come back
# in every plot and table.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from statsmodels.datasets import co2, nile

import credax as cx

jax.config.update("jax_enable_x64", True)

# %% [markdown]
# ## The Nile
#
# The yearly flow at Aswan, in 10⁸ m³, is a level that wanders, plus noise. The two
# variances are the usual ones for this series. We hide twenty years.

# %%
years = pd.date_range("1871", "1970", freq="YS")
flow = pd.Series(nile.load().data["volume"].to_numpy(), years, name="flow")
flow.loc["1921":"1940"] = np.nan

river = cx.assimilate(
    lambda t, level, _: 0 * level,
    cx.Gaussian(1000.0, std=1000.0),
    cx.Observations.from_pandas(flow, noise_std=15099**0.5, time_unit="year"),
    process_std=1469.1**0.5,
)
print(river)
river.plot()
plt.show()

# %% [markdown]
# The band is that of the level, so many data lie outside it. It swells in the gap.
#
# ## Mauna Loa
#
# Weekly carbon dioxide, in ppm, has gaps of its own. The state is a level, its slope, and
# two oscillators for the seasons. Time counts in years, and the noise levels are set by
# eye. We keep the last six years back.

# %%
weekly = co2.load().data["co2"].rename("CO₂, ppm")
known, held_back = weekly[:"1995"], weekly["1996":]


def air(t, y, _):
    turn = 2 * np.pi * np.array([1, 2])
    return {
        "level": y["slope"],
        "slope": 0 * y["slope"],
        "cos": -turn * y["sin"],
        "sin": turn * y["cos"],
    }


def measured(t, y, _):
    return y["level"] + jnp.sum(y["cos"])


season = cx.Gaussian(np.zeros(2), std=3.0)
start = {
    "level": cx.Gaussian(315.0, std=5.0),
    "slope": cx.Gaussian(1.0, std=1.0),
    "cos": season,
    "sin": season,
}
data = cx.Observations.from_pandas(known, 0.3, measured, time_unit="year")
wander = {"level": 0.7, "slope": 0.1, "cos": 0.15, "sin": 0.15}
est = cx.assimilate(air, start, data, process_std=wander)

check = est.consistency()
print(f"Squared innovations are {check.ratio:.2f} of their expected size.")
print(f"The p-value is {check.p_value:.2f}.")

# %% [markdown]
# A ratio near 1 says that the error bars one week ahead have the right size. The years
# that we kept back test them further out. `"predicted"` includes the noise of measuring.

# %%
forecast = est.forecast(held_back.index)
low, high = forecast.predicted.interval()
inside = held_back.between(np.asarray(low), np.asarray(high))
print(f"The forecast's 95% band holds {inside.sum()} of {held_back.count()} weeks.")

figure, (gap, ahead, slope) = plt.subplots(3, figsize=(8, 8), layout="constrained")
est.plot(ax=gap)
gap.set(xlim=pd.to_datetime(["1962-06", "1965-06"]), ylim=(313, 325))
ahead.plot(held_back, "C1.", markersize=2, label="held back")
forecast.plot("predicted", ax=est.plot(ax=ahead))
ahead.set(xlim=pd.to_datetime(["1992", "2002"]), ylim=(350, 380))
est.plot("state", components=["slope"], ax=slope).set_ylabel("ppm a year")
plt.show()

# %% [markdown]
# `to_pandas` holds it all by date. Here the longest gap begins.

# %%
print(est.to_pandas().loc["1964-01":"1964-02", ["data", "fitted", "fitted_std"]])
