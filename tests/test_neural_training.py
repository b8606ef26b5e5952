"""The network, its derivatives and the training loop."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.tree_util import Partial
from scipy.optimize import least_squares

from credax.neural import Network
from credax.neural.gauss_newton import covariance_root
from credax.neural.jets import jets
from credax.neural.loss import Loss, Rowwise
from credax.neural.network import Units
from credax.neural.packing import Packing
from credax.neural.training import train

KEY = jax.random.key(0)
NET = Network(3, 2, width=5, activation=[jnp.sin, jnp.tanh]).in_units(
    Units([1, 2, 3], [0.5, 2, 4], [10, -1], [3, 0.1])
)
TS = np.linspace(0, 4, 30)
READINGS = 2 * np.exp(-0.7 * TS) + np.random.default_rng(0).normal(0, 0.05, 30)


def decay(point, row):
    return point[0] * jnp.exp(-point[1] * row[0]) - row[1]


def pose_decay(key, point):
    return Loss({"the decay": Rowwise(Partial(decay), (TS, READINGS))})


@settings(max_examples=6)
@given(st.lists(st.integers(0, 2), max_size=4).map(sorted).map(tuple))
def test_jets_equal_nested_autodiff(along):
    x, function = jnp.array([0.7, 1.1, 5.0]), lambda x: NET(x)
    for axis in along:
        function = Partial(
            lambda f, v, x: jax.jvp(f, (x,), (v,))[1],
            Partial(function),
            jnp.eye(3)[axis],
        )
    found = jax.jit(lambda x: jets(NET, x, [along])[along])(x)
    np.testing.assert_allclose(found, jax.jit(function)(x), rtol=1e-9, atol=1e-12)


def test_inputs_broadcast_as_arguments_or_along_a_first_axis():
    a, b = np.linspace(0, 1, 4), np.linspace(1, 2, 5)[:, None]
    found = NET(a, b, 2)
    assert found.shape == (2, 5, 4)
    np.testing.assert_allclose(found[:, 3, 1], NET(np.array([a[1], b[3, 0], 2])))
    assert Network(1)(a).shape == (4,)
    with pytest.raises(ValueError, match="takes 3 inputs"):
        NET(a, b)


def test_a_gradient_leaves_the_units_alone():
    slope = jax.grad(lambda net: net(1.0, 2.0, 3.5).sum())(NET)
    assert not np.concatenate(slope.units).any()
    assert slope.layers[0].weight.any()


def test_packing_keeps_numbers_and_marks_weights():
    tree = {"rate": np.array([200.0, 0.0]), "net": NET}
    packing, point = Packing.of(tree)
    np.testing.assert_array_equal(point[~packing.is_weight], [1, 0])
    jax.tree.map(np.testing.assert_allclose, packing(point), tree)


@pytest.mark.parametrize(
    ("steps", "options"),
    [(60, {}), (40, {"optimiser": optax.lbfgs()})],
    ids=["GN", "LBFGS"],
)
def test_training_finds_scipys_optimum(steps, options):
    best = least_squares(
        lambda x: x[0] * np.exp(-x[1] * TS) - READINGS, [1, 2], xtol=1e-14
    )
    found = train(
        pose_decay, jnp.array([1.0, 2.0]), KEY, steps, 10, progress=False, **options
    )
    np.testing.assert_allclose(found, best.x, rtol=1e-5)


def test_the_covariance_is_the_inverse_curvature():
    a, b = np.split(np.random.default_rng(0).normal(size=(12, 4)), [5])
    root = covariance_root([jnp.array(a), jnp.array(b)], 0.5)
    np.testing.assert_allclose(
        root @ root.T, np.linalg.inv(a.T @ a + b.T @ b + np.eye(4) / 2)
    )


def test_progress_is_shown_unless_turned_off(capsys):
    for progress in True, False:
        train(pose_decay, jnp.array([1.0, 2.0]), KEY, 3, progress=progress)
        assert ("3/3" in capsys.readouterr().err) == progress


@pytest.mark.parametrize(
    "options", [{}, {"optimiser": optax.adam(0.1)}], ids=["GN", "Adam"]
)
@pytest.mark.parametrize(
    ("start", "cause"),
    [(-1.0, "3 of the 3 residuals of the root"), (0.0, "slope of the root")],
)
def test_a_nan_loss_names_its_part(start, cause, options):
    def pose(key, point):
        root = Rowwise(Partial(lambda point, row: jnp.sqrt(point[0]) - row), np.ones(3))
        return Loss(pose_decay(key, point).parts | {"the root": root})

    with pytest.raises(FloatingPointError, match=f"before the first step.*{cause}"):
        train(pose, jnp.array([start, 1.0]), KEY, 5, progress=False, **options)
