"""Parabolic equations in many dimensions, with the arguments of solve_fbsde and u(0, x0)."""

import jax.numpy as jnp
import numpy as np
from scipy import stats


def black_scholes(size=100):
    x0 = np.resize([1, 0.5], size)
    return {
        "driver": lambda t, x, u, gradient, _: 0.05 * (u - gradient @ x),
        "terminal": lambda x, _: x @ x,
        "x0": x0,
        "ts": (0, 1),
        "volatility": lambda t, x, _: 0.4 * x,
    }, np.exp(0.21) * x0 @ x0


def hamilton_jacobi(size=100):
    return {
        "driver": lambda t, x, u, gradient, _: gradient @ gradient,
        "terminal": lambda x, _: jnp.log((1 + x @ x) / 2),
        "x0": np.zeros(size),
        "ts": (0, 1),
        "volatility": 2**0.5,
    }, -np.log(stats.chi2(size).expect(lambda s: 2 / (1 + 2 * s)))


def allen_cahn():
    """The truth is from a radial solve."""
    return {
        "driver": lambda t, x, u, gradient, _: u**3 - u,
        "terminal": lambda x, _: 1 / (2 + 0.4 * x @ x),
        "x0": np.zeros(20),
        "ts": (0, 0.3),
        "volatility": 1.0,
    }, 0.30870


def regulator(size=30):
    """Control with unequal weights, so that u is no function of the terminal value."""
    weights, x0 = np.geomspace(0.01, 1, size), np.linspace(-1, 1, size)
    widening = 1 + 4 * weights
    return {
        "driver": lambda t, x, u, gradient, _: gradient @ gradient,
        "terminal": lambda x, _: weights @ x**2,
        "x0": x0,
        "ts": (0, 1),
        "volatility": 2**0.5,
    }, np.sum(weights * x0**2 / widening + np.log(widening) / 2)


def basket(size=20, correlation=0.3):
    """A call on the geometric mean of correlated assets, whose payoff has a kink."""
    root = 0.2 * np.linalg.cholesky(correlation + (1 - correlation) * np.eye(size))
    std = np.linalg.norm(root.mean(axis=0))
    mean = 0.05 - 0.2**2 / 2
    price = np.exp(mean + std**2 / 2) * stats.norm.cdf(mean / std + std)
    return {
        "driver": lambda t, x, u, gradient, _: 0.05 * u,
        "terminal": lambda x, _: jnp.maximum(jnp.exp(jnp.log(x).mean()) - 100, 0),
        "x0": np.full(size, 100),
        "ts": (0, 1),
        "volatility": lambda t, x, _: x[:, None] * root,
        "drift": lambda t, x, _: 0.05 * x,
    }, 100 * np.exp(-0.05) * (price - stats.norm.cdf(mean / std))
