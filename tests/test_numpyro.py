"""Plates, failed draws and the latent route, against closed forms."""

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS, Predictive, init_to_value
from numpyro.infer.util import log_density
from scipy import stats

import credax as cx

NAN = np.nan
TS = np.array([[1.0, 2.0, 3.0], [2.5, 0.5, NAN]])
COUNTS = np.array([[40, NAN, 21], [12, 55, NAN]])


def population(values=None):
    with numpyro.plate("subject", 2):
        k = numpyro.sample("k", dist.LogNormal(0, 1))

        def subject(k, ts):
            return cx.Trajectory(
                lambda t, y, k: -k * y**2,
                0.0,
                ts,
                k,
                noise=lambda y: dist.Poisson(100 * y),
                t0=0,
                events=cx.Dose(0, 1.0),
            )

        numpyro.sample("y", jax.vmap(subject)(k, TS), obs=values)


def test_a_plate_of_ragged_subjects():
    k = np.array([1.2, 2.5])
    means = 100 / (1 + k[:, None] * TS)
    density = jax.jit(lambda y: log_density(population, (y,), {}, {"k": k})[0])
    expected = np.nansum(stats.poisson.logpmf(COUNTS, means))
    assert_allclose(density(COUNTS), expected + stats.lognorm.logpdf(k, 1).sum(), 1e-6)
    # A value with no time is not dropped.
    assert density(np.nan_to_num(COUNTS, nan=3)) == -np.inf

    draws = Predictive(population, {"k": np.tile(k, (400, 1))})(jax.random.key(0))["y"]
    assert draws.shape == (400, 2, 3)
    assert_allclose(draws.mean(axis=0), means, rtol=0.05)


@pytest.mark.slow
def test_a_chain_survives_draws_that_blow_up():
    """y = 1 / (1 - k t), which the data hardly keep from its pole."""

    def model():
        k = numpyro.sample("k", dist.Normal(0.5, 1))
        path = cx.Trajectory(
            lambda t, y, k: k * y**2,
            1.0,
            [1.0],
            k,
            noise_std=1.0,
            observe=lambda t, y, _: 1 / y,
            t0=0,
            max_steps=2000,
        )
        numpyro.sample("y", path, obs=np.array([0.5]))

    kernel = NUTS(model, init_strategy=init_to_value(values={"k": 0.0}))
    mcmc = MCMC(kernel, num_warmup=100, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    exact = stats.truncnorm(-np.inf, 0.5 * 2**0.5, 0.5, 0.5**0.5)
    assert mcmc.get_samples()["k"].max() < 1
    summary = arviz.summary(arviz.from_numpyro(mcmc, log_likelihood=False))
    found = summary.loc["k", ["mean", "sd"]].astype(float)
    assert_allclose(found, [exact.mean(), exact.std()], atol=0.08)


def test_a_failed_draw_has_a_gradient_of_zero():
    data = cx.Observations([1.0], [0.5], 1.0, lambda t, y, k: jnp.sqrt(k) * y)

    def value(k):
        return cx.log_likelihood(lambda t, y, k: k * y**2, 1.0, data, k, t0=0)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(value)))(np.array([-1, 2.0]))
    assert (values == -np.inf).all() and (slopes == 0).all()


def test_the_linearised_likelihood_against_the_latent_route():
    """The mean of the latent route's likelihood over its prior is the marginal one."""
    ts, values = np.array([1.0, 0.5, 2.0]), np.array([0.33, 0.17, 0.72])
    problem = (
        lambda t, y, p: p["rate"] * y * (1 - y),
        cx.Gaussian(0.1, 0.01),
        {"rate": cx.GaussMarkov(1.5, 0.1, 2.0)},
    )
    keywords = {"t0": 0, "process_std": 0.02, "dt": 0.5}

    def model():
        cx.latent_trajectory("y", *problem[:2], ts, problem[2], **keywords)

    draws = Predictive(model, num_samples=5000)(jax.random.key(0))
    each = stats.norm.logpdf(values, draws["y"], 0.04).sum(axis=1)
    weights, order = np.asarray(jax.nn.softmax(each)), ts.argsort()
    data = cx.Observations(ts, values, 0.04)
    found = cx.assimilate(*problem[:2], data, problem[2], **keywords)
    assert_allclose(found.log_likelihood, np.log(np.exp(each).mean()), atol=0.06)
    for site, (mean, std) in {
        "y": (found.mean, found.std),
        "y_inputs_rate": (found.inputs.mean["rate"], found.inputs.std["rate"]),
    }.items():
        centre = weights @ draws[site]
        assert (abs(centre[order] - mean) < 0.15 * std).all()
        spread = np.sqrt(weights @ (draws[site] - centre[None]) ** 2)
        assert_allclose(spread[order], std, rtol=0.08)


def test_a_tables_columns_and_dates_carry_over_to_the_distribution():
    days = pd.to_datetime(["2024-01-03", "2024-01-02"])
    table = pd.DataFrame({"z": [2.0, 2.5], "a": [0.1, NAN]}, days)
    data = cx.Observations.from_pandas(table, time_unit="day")
    path = cx.Trajectory(
        lambda t, y, _: {"a": -y["a"], "z": 0 * y["z"]},
        {"a": 1, "z": 2},
        data,
        noise_std={"a": 0.1, "z": 0.5},
        t0="2024-01-01",
    )
    expected = stats.norm.logpdf([2, 2.5, 0.1], [2, 2, np.exp(-2)], [0.5, 0.5, 0.1])
    assert_allclose(path.log_prob(data.values), expected.sum())


def test_data_of_the_wrong_shape_for_a_batch_are_refused():
    def subject(k):
        return cx.Trajectory(lambda t, y, k: -k * y, 1, [1, 2, 3], k, noise_std=1)

    with pytest.raises(ValueError, match="subjects first"):
        jax.vmap(subject)(np.ones(2)).log_prob(np.ones((3, 2)))
