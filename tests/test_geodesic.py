import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax as cx

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def half_plane(x, scale):
    return scale / x[1] ** 2


def test_the_half_plane_has_semicircles():
    path = cx.geodesic(half_plane, [-1, 1], [1, 1], 1.0)
    length = np.arccosh(3)
    along = length * np.linspace(-0.5, 0.5, 101)
    truth = np.sqrt(2) * np.c_[np.tanh(along), 1 / np.cosh(along)]
    assert np.all(abs(path.mean - truth) <= 2 * path.std + 1e-15)
    assert path.std.max() < 1e-6
    assert abs(path.length.mean - length) <= 2 * path.length.std < 1e-6


def test_a_constant_metric_has_straight_lines():
    matrix = np.array([[2, 1, 0], [1, 3, 0.5], [0, 0.5, 1]])
    end = np.array([1, -2, 3])
    path = cx.geodesic(lambda x, matrix: matrix, [0, 0, 0], end, matrix, points=5)
    np.testing.assert_allclose(path.mean, np.outer(np.arange(5) / 4, end), atol=1e-13)
    assert path.length.mean == pytest.approx(np.sqrt(end @ matrix @ end), rel=1e-13)


def test_the_path_goes_round_a_hill_though_the_line_over_it_is_a_geodesic():
    def hill(x, _):
        return 1 + 20 * jnp.exp(-jnp.sum(x**2) / 0.1)

    path = cx.geodesic(hill, [-1, 0], [1, 0])
    line = np.linspace(-1, 1, 2001)
    over = np.trapezoid(np.sqrt(1 + 20 * np.exp(-(line**2) / 0.1)), line)
    assert abs(path.mean[50, 1]) > 0.5
    assert path.length.mean < 0.7 * over


def test_a_fast_lane_beside_the_line_is_taken():
    def lane(x, _):
        return 1 - 0.99 * jnp.exp(-((x[1] - 0.6) ** 2) / 0.02)

    assert cx.geodesic(lane, [-1, 0], [1, 0]).length.mean < 0.6 + 2 * 0.1 + 0.6


def test_the_long_way_round_a_sphere_is_refused():
    with pytest.raises(cx.SolveError):
        cx.geodesic(
            lambda x, _: [1, jnp.sin(x[0]) ** 2], [np.pi / 2, 0], [np.pi / 2, 4]
        )


def test_the_lengths_gradient():
    def length(end):
        return cx.geodesic(
            half_plane, [-1.0, 1], end, np.array(1), max_steps=40
        ).length.mean

    def exact(end):
        return jnp.arccosh(1 + jnp.sum((end - jnp.array([-1, 1])) ** 2) / (2 * end[1]))

    end = jnp.array([1.0, 2.0])
    np.testing.assert_allclose(jax.grad(length)(end), jax.grad(exact)(end), rtol=1e-7)


def test_the_metrics_uncertainty_reaches_the_paths_and_the_length():
    def moved(x, floor):
        return 1 / (x[1] - floor) ** 2

    path = cx.geodesic(moved, [-1, 1], [1, 1], cx.Gaussian(0.0, std=0.05))
    floors, weights = np.polynomial.hermite_e.hermegauss(20)
    floors, weights = 0.05 * floors, weights / weights.sum()
    apexes = floors + np.hypot(1, 1 - floors)
    lengths = np.arccosh(1 + 2 / (1 - floors) ** 2)
    for exact, mean, std in (
        (apexes, path.mean[50, 1], path.std[50, 1]),
        (lengths, path.length.mean, path.length.std),
    ):
        assert mean == pytest.approx(weights @ exact, rel=1e-5)
        assert std == pytest.approx(
            np.sqrt(np.cov(exact, aweights=weights, ddof=0)), rel=1e-3
        )
    assert path.sample(KEY, 400)[:, 50, 1].std() == pytest.approx(
        float(path.std[50, 1]), rel=0.15
    )


@pytest.mark.parametrize(
    ("metric", "end", "message"),
    [
        (half_plane, [1, 1, 1], "`start` and `end`"),
        (lambda x, _: jnp.ones((3, 3)), [1, 1], "`metric` must return"),
        (lambda x, _: jnp.array([1, -1]), [1, 1], "positive definite"),
    ],
)
def test_bad_input_is_named(metric, end, message):
    with pytest.raises(ValueError, match=message):
        cx.geodesic(metric, [-1, 1], end, 1.0)
