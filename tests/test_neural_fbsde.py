"""Forward-backward SDEs against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credax import neural
from neural_dimensions import basket, black_scholes, hamilton_jacobi, regulator

QUICK = {"width": 16, "time_steps": 8, "steps": 300, "samples": 2048, "progress": False}


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (black_scholes, 0.01),
        (regulator, 0.1),
        pytest.param(hamilton_jacobi, 0.02, marks=pytest.mark.slow),
        pytest.param(basket, 0.02, marks=pytest.mark.slow),
    ],
)
def test_the_start_is_right_and_honest(make, error):
    arguments, truth = make(4)
    found = neural.solve_fbsde(**arguments, **QUICK)
    assert abs(found.mean - truth) < 2.5 * found.std < 2.5 * error * truth
    np.testing.assert_allclose(found(0, arguments["x0"]), truth, rtol=0.2)
    assert found(np.linspace(0, 1, 3)[:, None], np.ones((5, 4))).shape == (3, 5)


def test_an_untrained_network_has_wide_bars_and_a_key_repeats_it():
    arguments, truth = regulator(4)
    first, again, other = (
        neural.solve_fbsde(**arguments, **QUICK | {"steps": 1}, key=jax.random.key(n))
        for n in (0, 0, 1)
    )
    assert abs(first.mean - truth) < 2.5 * first.std
    assert first.mean == again.mean != other.mean


@pytest.mark.slow
def test_the_bars_hold_without_noise():
    found = neural.solve_fbsde(
        lambda t, x, u, gradient, _: 3 * u**2,
        lambda x, _: 1,
        [1.0],
        (0, 1),
        volatility=0,
        **QUICK | {"steps": 20, "samples": 64},
    )
    assert abs(found.mean - 0.25) < 2.5 * found.std < 0.5


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x0": 1.0}, ValueError, "`x0` must be a vector"),
        ({"ts": (1, 0)}, ValueError, "`ts`"),
        ({"volatility": np.ones(3)}, ValueError, "`volatility` must give"),
        ({"terminal": lambda x, _: x}, ValueError, "`terminal` must give"),
        ({"driver": lambda t, x: 0.0}, TypeError, r"driver\(t, x, u, gradient, args\)"),
        ({"drift": lambda t, x, _: -60 * x}, ValueError, "too stiff"),
        ({"volatility": np.array([1, 1, 1, 0])}, ValueError, "does not move"),
        ({"volatility": np.ones((4, 1))}, ValueError, "does not move"),
        ({"time_steps": 10**8}, ValueError, "Lower `time_steps`"),
        ({"terminal": lambda x, _: jnp.log(x[0])}, FloatingPointError, "`terminal`"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        neural.solve_fbsde(**regulator(4)[0] | QUICK | change)
