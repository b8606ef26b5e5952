"""The heat equation under NumPyro, and the distribution that carries it."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, init_to_median
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density

import credax as cx
from dense_likelihood import dense_log_likelihood, joint

GRID = cx.Grid(x=(0, 1), points=64)
HEAT = cx.PDE(lambda t, u, grid, nu: nu * grid.laplace(u), GRID, bc=cx.Dirichlet(0.0))
TS = np.linspace(0, 1, 64)
EXACT_SD = 4.67e-4


def sampled_start():
    centre = numpyro.sample("centre", dist.Uniform(0, 1))
    bump = jnp.exp(-((GRID.x - centre) ** 2) / 0.02) * jnp.sin(jnp.pi * GRID.x)
    return cx.Gaussian(bump, std=0.01)


def model(values=None, nu=0.01):
    start = sampled_start()
    numpyro.sample("y", cx.Trajectory(HEAT, start, TS, nu, noise_std=0.01), obs=values)


@pytest.fixture(scope="module")
def values():
    draws = Predictive(model, {"centre": jnp.array([0.5])})(jax.random.key(0))
    return draws["y"][0]


def test_nuts_finds_the_exact_posterior(values):
    kernel = NUTS(model, init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_warmup=300, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(1), values)
    centre = mcmc.get_samples()["centre"]
    assert abs(centre.mean() - 0.5) < 3 * EXACT_SD
    assert_allclose(centre.std(), EXACT_SD, rtol=0.06)


def test_the_latent_trajectory_has_the_same_posterior(values):
    def latent():
        u = cx.latent_trajectory("u", HEAT, sampled_start(), TS, 0.01)
        numpyro.sample("y", dist.Normal(u, 0.01), obs=values)

    def density(x):
        return log_density(latent, (), {}, {"centre": x[0], "u_start": x[1:]})[0]

    # It is so nearly Gaussian that Newton's method finds its mean and covariance.
    derivatives = jax.jit(lambda x: (jax.grad(density)(x), jax.hessian(density)(x)))
    x = np.append(0.5, np.zeros(62))
    for _ in range(4):
        slope, bend = derivatives(x)
        x = x - np.linalg.solve(bend, slope)
    assert abs(x[0] - 0.5) < 3 * EXACT_SD
    assert_allclose(np.linalg.inv(-bend)[0, 0] ** 0.5, EXACT_SD, rtol=0.02)


def test_svi_finds_it_too(values):
    guide = AutoNormal(model, init_loc_fn=init_to_median, init_scale=0.01)
    optimiser = numpyro.optim.Adam(lambda step: 0.05 * 0.997**step, b2=0.9)
    svi = SVI(model, guide, optimiser, Trace_ELBO(4))
    params = svi.run(jax.random.key(2), 2000, values, progress_bar=False).params
    low, middle, high = guide.quantiles(params, [0.1587, 0.5, 0.8413])["centre"]
    assert abs(middle - 0.5) < 3 * EXACT_SD
    assert_allclose((high - low) / 2, EXACT_SD, rtol=0.2)


def test_no_matrix_is_factorised_at_run_time(values):
    def density(centre, nu):
        return log_density(model, (values, nu), {}, {"centre": centre})[0]

    program = str(jax.make_jaxpr(density)(0.5, 0.01))
    assert "scan" in program
    assert not any(name in program for name in ("qr[", "eigh[", "cholesky"))


def test_float32_agrees_with_float64(values):
    def density(centre):
        return log_density(model, (np.asarray(values),), {}, {"centre": centre})[0]

    expected = jax.value_and_grad(density)(0.501)
    with jax.enable_x64(False):
        found = jax.value_and_grad(density)(0.501)
    assert_allclose(found, expected, rtol=1e-3)


def test_pde_likelihood_with_unknown_boundary_values_and_a_gap():
    grid = cx.Grid(x=(0, 4), points=5)
    ts, values = [0.0, 0.3, 1.0], np.random.default_rng(0).normal(size=(3, 5))
    values[1, 2] = np.nan

    @jax.jit
    def ours(low):
        ends = cx.Dirichlet(low), cx.Dirichlet(lambda t, x, nu: x * nu)
        pde = cx.PDE(HEAT.rhs, grid, ends, spatial_error=False)
        start = cx.Gaussian(np.arange(5), np.arange(1, 6))
        data = cx.Observations(ts, values, 0.5)
        return cx.log_likelihood(pde, start, data, 0.5, process_std=0.2)

    A = 0.5 * (np.eye(3, k=1) - 2 * np.eye(3) + np.eye(3, k=-1))
    expected = dense_log_likelihood(
        values - np.array([0.7, 0, 0, 0, 2]),
        *(A, np.arange(1, 4), np.diag([4, 9, 16]), ts),
        b=0.5 * np.array([0.7, 0, 2]),
        Q=0.04 * np.eye(3),
        H=np.eye(5, 3, k=-1),
        R=0.25 * np.eye(5),
    )
    assert_allclose(ours(0.7), expected, rtol=1e-12)


@pytest.mark.parametrize("wiener", [0.0, 0.7])
def test_draws_have_the_joint_distribution_in_the_order_of_the_times(wiener):
    A, R = np.array([[-0.5, 1], [-1, 0]]), np.array([[0.2, 0.1], [0.1, 0.3]])
    ts, start = [1.0, 0.2, 1.0], cx.Gaussian([1, 2], [0.5, 1])
    trajectory = cx.Trajectory(
        lambda t, y, _: A @ y, start, ts, noise_cov=R, process_std=wiener, t0=0
    )
    draws = trajectory.sample(jax.random.key(0), (20_000, 2))
    model = A, [1, 2], np.diag([0.25, 1]), ts
    keywords = {"Q": wiener**2 * np.eye(2), "R": R, "t0": 0}
    mean, cov = joint(*model, **keywords)
    assert draws.shape == (20_000, 2, 3, 2)
    assert_allclose(draws.reshape(-1, 6).mean(0), mean, atol=0.03)
    assert_allclose(np.cov(draws.reshape(-1, 6).T), cov, atol=0.04)

    expected = [dense_log_likelihood(draw, *model, **keywords) for draw in draws[0]]
    assert_allclose(trajectory.log_prob(draws[0]), expected)
    assert_allclose(
        jax.jit(cx.Trajectory.log_prob)(trajectory, draws[0, 0]), expected[0]
    )
