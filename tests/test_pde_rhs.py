"""Right-hand sides of unusual shapes, against SciPy on the same nodes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import credax as cx

RING = cx.Grid((0, 2 * np.pi), points=24, periodic=True)
WAVES = np.fft.fftfreq(24, 1 / 24)
INNER, OUTER = np.random.default_rng(0).normal(size=(2, 5, 2))


def learnt(t, u, grid, _):
    """With a network at each node, a transform of its own, and a point source."""
    features = jnp.stack([u, grid.dx(u)], axis=1)
    network = jax.vmap(lambda v: OUTER[:, 0] @ jax.nn.gelu(INNER @ v))(features)
    fractional = jnp.fft.ifft(abs(WAVES) * jnp.fft.fft(u)).real
    return grid.laplace(u).at[5].add(1) + network - fractional * grid.integrate(u**2)


def stacked(t, u, grid, _):
    own = jax.vmap(lambda v, d: d * grid.laplace(v))(u, np.array([1, 0.1]))
    cross = np.array([[0, 0.5], [-0.5, 0]]) @ grid.laplace(u)
    return own + cross + jnp.stack([jnp.roll(u[1], 3), -u[0] * jnp.mean(u[1] ** 2)])


def real_and_complex(t, u, grid, _):
    a, n = u["a"], u["n"]
    return {
        "a": 1j * grid.laplace(a) - 1j * n * a + a.conj(),
        "n": grid.laplace(n) + grid.dx(abs(a) ** 2),
    }


@pytest.mark.parametrize(
    "rhs, start",
    [
        (learnt, np.sin),
        (stacked, lambda x: jnp.stack([jnp.sin(x), jnp.cos(2 * x)])),
        (real_and_complex, {"a": lambda x: 1 + jnp.exp(1j * x), "n": 0}),
    ],
    ids=["learnt", "stacked", "real and complex"],
)
@pytest.mark.filterwarnings("ignore:Casting complex values to real")
def test_the_solve_follows_the_rates_as_written(rhs, start):
    sol = cx.solve(cx.PDE(rhs, RING), start, [0, 0.5])
    first, last = (jax.tree.map(lambda u, k=k: u[k], sol.mean) for k in (0, 1))
    flat, unravel = ravel_pytree(first)
    f = jax.jit(lambda t, y: ravel_pytree(rhs(t, unravel(y), RING, None))[0])
    truth = solve_ivp(f, (0, 0.5), flat, "DOP853", rtol=1e-9, atol=1e-10).y[:, -1]
    assert_allclose(ravel_pytree(last)[0], truth, atol=2e-6)


def test_a_derivative_inside_a_branch_is_refused_with_the_cure():
    def rhs(t, u, grid, _):
        return jax.lax.cond(t < 0.2, grid.laplace, grid.dx, u)

    with pytest.raises(ValueError, match=r"inside `cond`.*jnp\.where"):
        cx.solve(cx.PDE(rhs, RING), jnp.sin, [0, 1])
