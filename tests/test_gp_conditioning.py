"""Conditioning with a given kernel, against dense algebra and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
import scipy.stats
from numpyro.infer.util import log_density

import credax as cx
from credax import gp
from credax.gp import kronecker
from gp_die import LINE as DIE
from gp_die import flux_error, imbalance, source_error
from gp_heat import BOX, PUBLISHED, exact, information

t, x, y = gp.coordinates("t x y")
u = gp.unknowns("u")
LINE, PRIOR = gp.Box(x=(0, 1)), gp.GP(u, gp.SquaredExponential(0.5, 2), mean=1)
PLACES, ASKED = np.array([0.9, 0.1, 0.5, 0.3]), np.array([0.2, 0.7])


def regression(values, noise=0.1):
    return PRIOR.condition(gp.Data(u.at(x=PLACES), values, noise))


def test_regression_with_a_gap_matches_dense_algebra():
    process, kept = regression([1, np.nan, 3, 2]), PLACES[[0, 2, 3]]
    k = lambda a, b: 4 * np.exp(-2 * np.subtract.outer(a, b) ** 2)  # noqa: E731
    gram = k(kept, kept) + 0.01 * np.eye(3)
    gain = np.linalg.solve(gram, k(kept, ASKED)).T
    cov = k(ASKED, ASKED) - gain @ k(kept, ASKED)
    np.testing.assert_allclose(process.mean(u, x=ASKED), 1 + gain @ [0, 2, 1])
    np.testing.assert_allclose(process.cov(u, x=ASKED), cov)
    np.testing.assert_allclose(process.std(u, x=ASKED) ** 2, np.diag(cov))
    density = scipy.stats.multivariate_normal(np.ones(3), gram).logpdf([1, 3, 2])
    assert process.log_marginal_likelihood == pytest.approx(density)
    samples = process.sample(jax.random.key(0), u, 20_000, x=ASKED)
    np.testing.assert_allclose(np.cov(samples.T), cov, atol=0.03 * cov.max())


def test_new_numbers_do_not_compile_again(caplog):
    regression([1, 2, 3, 4]).mean(u, x=ASKED)
    with jax.log_compiles():
        regression(np.array([0.5, np.nan, 1, 2]), 0.3).mean(u, x=[1, 2])
    assert "Compiling" not in caplog.text


def test_exact_values_may_repeat_but_not_disagree():
    places = u.at(x=[0.1, 0.5, 0.5, 0.5])
    process = PRIOR.condition(gp.Data(places, [0, 2, 2, 2], 0))
    assert process.mean(u, x=[0.1, 0.5])[1] == pytest.approx(2)
    with pytest.raises(ValueError, match="cannot hold together"):
        PRIOR.condition(gp.Data(places, [0, 2, 2, 2.01], 0))


def physics(k):
    law = gp.Equation(-k * u.d(x, 2), 1, LINE, points=12)
    return PRIOR.condition(law, gp.Equation(u.at(x=[0, 1]), 0))


def test_jit_vmap_and_grad_follow_the_solution():
    middle = jax.value_and_grad(lambda k: physics(k).mean(u, x=0.5))
    ks = jnp.array([0.5, 2.0])
    values, slopes = jax.jit(jax.vmap(middle))(ks)
    np.testing.assert_allclose(values, 1 / (8 * ks), rtol=1e-4)
    np.testing.assert_allclose(slopes, -1 / (8 * ks**2), rtol=1e-4)


def test_numpyro_gets_the_density_of_the_data_given_the_laws():
    readings = np.array([0.1, 0.0, 0.2, 0.1])

    def model(k):
        seen = physics(k).distribution(u.at(x=PLACES), 0.1)
        numpyro.sample("y", seen, obs=readings)

    truth = scipy.stats.norm(PLACES * (1 - PLACES), 0.1).logpdf(readings).sum()
    found = jax.jit(lambda k: log_density(model, (k,), {}, {})[0])(0.5)
    staged = physics(0.5).condition(gp.Data(u.at(x=PLACES), readings, 0.1))
    np.testing.assert_allclose([found, staged.log_likelihood], truth, rtol=1e-4)


def bratu(heat):
    law = gp.Equation(u.d(x, 2) + heat * gp.apply(jnp.exp, u), 0, LINE, points=20)
    return gp.GP(u, gp.Matern(6.5, 1, 1)).condition(law, gp.Equation(u.at(x=[0, 1]), 0))


def test_a_nonlinear_equation_converges_or_says_so():
    peak = 2 * np.log(np.cosh(1.5171645990507543 / 4))
    assert bratu(1.0).mean(u, x=0.5) == pytest.approx(peak, abs=1e-6)
    with pytest.raises(RuntimeError, match="did not settle"):
        bratu(5.0)  # beyond the fold at 3.51


@pytest.mark.slow
def test_the_slope_through_a_nonlinear_equation_matches_differences():
    def spread(heat):
        process = bratu(heat)
        return process.mean(u**2, x=0.5) + process.log_marginal_likelihood / 1e3

    difference = float(spread(2.01) - spread(1.99)) / 0.02
    assert jax.jit(jax.grad(spread))(2.0) == pytest.approx(difference, rel=1e-2)


def test_conditions_hold_on_a_slanted_side():
    shape = gp.Polygon(x=[0, 0, 1], y=[0, 1, 0])
    slanted = cx.Robin(2.0, 1.0, lambda t, x, y, c: 2 * x * y + (x + y) / c)
    bc = [cx.Dirichlet(0.0), slanted, cx.Neumann(-x)]
    process = gp.GP(u, gp.SquaredExponential(2, 1)).condition(
        gp.Equation(gp.laplace(u, x, y), 0, shape, points=8),
        gp.boundary(u, shape, bc, points=4, args=np.sqrt(2)),
    )
    assert process.mean(u, x=0.3, y=0.4) == pytest.approx(0.12, abs=1e-4)
    axes = process.plot(u, shape)
    assert axes.collections[0].get_array().mask.mean() == pytest.approx(0.5, abs=0.02)


def test_the_heat_equation_gives_the_published_kernels_error():
    process, points = gp.GP(u, PUBLISHED).condition(information()), BOX.grid((100, 50))
    assert isinstance(process._solved.posterior.base, kronecker.OnGrid)
    errors = abs(process.mean(u.at(points)) - exact(**points))
    assert (errors.max(), errors.mean()) == pytest.approx((2.4e-3, 6.8e-4), rel=0.02)


@pytest.mark.parametrize("is_heat", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_grid_agrees_with_the_same_points_in_a_list(monkeypatch, is_heat):
    monkeypatch.setattr(kronecker, "FEWEST_ROWS", 1)
    grid = gp.grid(x=np.linspace(0, 1, 5), t=[0, 0.3, 0.5, 1])
    listed = {name: np.broadcast_to(grid[name], (5, 4)).ravel() for name in grid}

    def summary(points, number):
        values = jnp.sin(points["x"] + 2 * points["t"])
        given = [gp.Data(u.at(points), values, number / 5)]
        if is_heat:
            law = gp.Equation(u.d(t) - number * u.d(x, 2), values, points)
            given = [law, gp.Data(u.at(t=0, x=ASKED), [1, 2], 0.1)]
        process = gp.GP(u, gp.SquaredExponential(number, 1)).condition(given)
        asked = u.d(x).at(t=0.4, x=0.6)
        return (
            process.log_marginal_likelihood + process.mean(asked) + process.std(asked)
        )

    both = [
        jax.jit(jax.value_and_grad(lambda n, p=p: summary(p, n)))(0.4)
        for p in (grid, listed)
    ]
    np.testing.assert_allclose(*both, rtol=1e-6)


def test_every_joint_sample_of_the_die_meets_the_energy_balance():
    smooth = gp.Matern(3.5, 8, 0.9)
    process = gp.GP([source_error, flux_error], smooth)
    gain = gp.integral(source_error, DIE.box)
    gain += sum(gp.integral(flux_error, side) for side in DIE.sides)
    assert imbalance(DIE, process).max() > 0.1
    assert imbalance(DIE, process.condition(gp.Equation(gain))).max() < 1e-4


@pytest.mark.parametrize(
    ("kernel", "given", "message"),
    [
        (gp.Matern(1.5), gp.Equation(u.d(x, 2), 0, LINE), r"Matern\(nu=2.5\)"),
        (None, gp.Equation(u.d(y), 0, LINE), "depends on y"),
        (None, gp.Equation(gp.unknowns("v"), 0, LINE), "List every unknown"),
        (
            gp.Matern(2.5, 1, 1),
            gp.Equation(u, 0, LINE, points=10**4),
            "limited to 8000",
        ),
        (gp.Matern(2.5, 1, 1), gp.Equation(u / x, 1, {"x": [0, 1]}), "NaN or infinite"),
    ],
)
def test_what_cannot_be_solved_is_refused(kernel, given, message):
    with pytest.raises(ValueError, match=message):
        gp.GP(u, kernel).condition(given)


def test_single_precision_and_a_traced_fit_are_refused_with_the_cure():
    with jax.enable_x64(False), pytest.raises(TypeError, match="jax_enable_x64"):
        regression([1, 2, 3, 4])
    with pytest.raises(TypeError, match=r"`\.prior`"):
        jax.jit(lambda v: gp.GP(u).condition(gp.Data(u.at(x=0), v, 1)))(1.0)


def test_a_custom_kernel_with_a_kink_is_refused_only_beyond_its_smoothness():
    by_hand = gp.Custom(lambda a, b: (1 + abs(a - b)) * jnp.exp(-abs(a - b)), x)
    assert gp.GP(u, by_hand).std(u.d(x), x=0.3) == pytest.approx(1)
    with pytest.raises(ValueError, match=r"too rough.*nu=2.5"):
        gp.GP(u, by_hand).std(u.d(x, 2), x=0.3)
