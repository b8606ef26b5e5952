"""What a PDE's solution offers, uncertain inputs, and likelihoods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import pi
from numpy.testing import assert_allclose

import credax as cx
from dense_likelihood import dense_log_likelihood

PLANE = cx.Grid((0, 1), (0, 2), points=(9, 8))
TS = np.linspace(0, 1, 5)


def diffusion(t, u, grid, nu):
    return nu * grid.laplace(u)


def cooling(ts):
    mode = np.sin(pi * PLANE.x) * np.cos(pi * PLANE.y / 2)
    return 1 + np.multiply.outer(np.exp(-0.125 * pi**2 * ts), mode)


@pytest.fixture(scope="module")
def sol():
    pde = cx.PDE(diffusion, PLANE, {"x": cx.Dirichlet(1), "y": cx.Neumann(0)})
    return cx.solve(pde, cooling(0), TS, 0.1)


def test_the_parts_of_std_tell_space_from_time(sol):
    space, solver = sol.std_parts["space"], sol.std_parts["solver"]
    assert_allclose(np.hypot(space, solver), sol.std, rtol=1e-12)
    error = abs(sol.mean - cooling(TS)).max()
    assert 1000 * solver.max() < error < 2 * space.max() < 10 * error
    assert not sol.std[:, [0, -1]].any()


def test_other_times(sol):
    ts = np.array([0.6, 0.25, 0.1])
    other = sol.evaluate(ts)
    assert np.all(abs(other.mean - cooling(ts)) <= 2 * other.std + 1e-14)
    assert_allclose(other.mean[1], sol.mean[1], rtol=1e-12)
    assert_allclose(other.std[1], sol.std[1], rtol=1e-6, atol=1e-15)


def test_samples_have_the_mean_and_covariance(sol):
    paths = np.asarray(sol.sample(jax.random.key(0), 4000))
    assert paths.shape == (4000, 5, 9, 8)
    assert_allclose(paths.std(axis=0), sol.std, rtol=0.06, atol=1e-12)
    assert np.all(abs(paths.mean(axis=0) - sol.mean) <= 0.08 * sol.std + 1e-12)
    cov = sol.cov[-1]
    assert_allclose(np.diag(cov), sol.std[-1].ravel() ** 2, rtol=1e-9)
    assert_allclose(np.cov(paths[:, -1].reshape(4000, -1).T), cov, atol=cov.max() / 10)


def test_export_has_the_grid_s_coordinates(sol):
    data = sol.to_xarray()
    field, std = data.data_vars.values()
    assert field.dims == ("t", "x", "y")
    assert_allclose(data["y"], np.linspace(0, 2, 8))
    assert_allclose(std.sel(t=1, x=0.25), sol.std[-1, 2])
    pictures = [ax.collections[0].get_array().T for ax in sol.plot_field().axes]
    assert_allclose(pictures, [sol.mean[-1], sol.std[-1]])


def test_an_uncertain_diffusivity_gives_a_lognormal_height():
    grid = cx.Grid((0, 2 * pi), points=8, periodic=True)
    sol = cx.solve(cx.PDE(diffusion, grid), jnp.sin, TS, cx.Gaussian(1.0, 0.1))
    mean = np.outer(np.exp(-TS + 0.005 * TS**2), np.sin(grid.x))
    std = abs(mean) * np.sqrt(np.expm1(0.01 * TS**2))[:, None]
    assert_allclose(sol.mean, mean, atol=1e-6)
    assert_allclose(sol.std_parts["inputs"], std, rtol=1e-3, atol=1e-8)


def mirrored(points):
    """Second differences at unit spacing, with level ends."""
    matrix = np.eye(points, k=1) - 2 * np.eye(points) + np.eye(points, k=-1)
    matrix[0, 1] = matrix[-1, -2] = 2
    return matrix


def spectral(points):
    """The second derivative on a ring of length 2π."""
    waves = np.fft.fftfreq(points, 1 / points)
    return np.fft.ifft(-(waves**2) * np.fft.fft(np.eye(points))).real


MODELS = {
    "neumann": (
        cx.Grid((0, 5), points=6),
        (cx.Neumann(0.4), cx.Neumann(0)),
        *(mirrored(6), 0.8 * np.eye(6)[0]),
    ),
    "fourier": (cx.Grid((0, 2 * pi), points=6, periodic=True), None, spectral(6), 0),
    "plane": (
        cx.Grid((0, 3), (0, 2 * pi), points=(4, 5), periodic="y"),
        cx.Neumann(0),
        *(np.kron(mirrored(4), np.eye(5)) + np.kron(np.eye(4), spectral(5)), 0),
    ),
}


@pytest.mark.parametrize("grid, bc, matrix, inflow", MODELS.values(), ids=MODELS)
def test_the_likelihood_is_that_of_the_matrix(grid, bc, matrix, inflow):
    ts, eye = [0.0, 0.3, 1.0], np.eye(len(matrix))
    start, *values = np.random.default_rng(0).normal(size=(4, *grid.shape))
    pde = cx.PDE(diffusion, grid, bc, spatial_error=False)
    data = cx.Observations(ts, np.array(values), 0.5)

    def ours(nu):
        return cx.log_likelihood(pde, cx.Gaussian(start, 2), data, nu, process_std=0.2)

    def dense(nu):
        model = nu * matrix, start.ravel(), 4 * eye, ts
        noise = {"b": nu * inflow + 0 * eye[0], "Q": 0.04 * eye, "R": 0.25 * eye}
        return dense_log_likelihood(np.reshape(values, (3, -1)), *model, **noise)

    value, slope = jax.jit(jax.value_and_grad(ours))(0.7)
    assert_allclose(value, dense(0.7), rtol=1e-10)
    assert_allclose(slope, (dense(0.70001) - dense(0.69999)) / 2e-5, rtol=1e-6)
