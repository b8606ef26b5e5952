"""The weight-space solve: values = design @ weights + noise, all of unit variance.

It works on square roots, so the noise may be 1e-9 of the signal, and its cost is linear
in the longer side of the design.
"""

import functools
from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

_routines: Any = get_lapack_funcs(("tpqrt", "tpmqrt", "trtri"), dtype=float)
tpqrt, tpmqrt, trtri = _routines
trsm: Any = get_blas_funcs("trsm", dtype=float)


class Ridge:
    """The posterior of the weights.

    Attributes:
        weights: Their mean.
        residual: The values less their fit.
        cost: Minus the log marginal likelihood, but for a constant.
    """

    def __init__(self, design: np.ndarray, values: np.ndarray) -> None:
        design = flushed(design)
        self.design, self.is_tall = design, design.shape[0] >= design.shape[1]
        self.tall = design if self.is_tall else design.T
        # The QR factors of the identity stacked on `tall`.
        self.upper, *self.reflectors = _stacked_qr(self.tall)
        self.weights, self.residual = self.fit(values)
        misfit = self.residual @ self.residual + self.weights @ self.weights
        self.cost = misfit / 2 + np.log(abs(self.upper.diagonal())).sum()

    def fit(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the residual for other values, or for columns of them."""
        if values.ndim == 1:
            weights, residual = self.fit(values[:, None])
            return weights[:, 0], residual[:, 0]
        if self.is_tall:
            zeros = np.zeros((len(self.upper), values.shape[1]))
            inner = tpmqrt(0, *self.reflectors, zeros, values, trans="T")[0]
            weights = trsm(1.0, self.upper, inner)
            return weights, values - self.design @ weights
        inner = trsm(1.0, self.upper, values, trans_a=True)
        zeros = np.zeros((len(self.tall), values.shape[1]))
        residual, weights, _ = tpmqrt(0, *self.reflectors, inner, zeros)
        return weights, residual

    @functools.cached_property
    def shares(self) -> tuple[np.ndarray, np.ndarray]:
        """From 0 to 1, how far each value determines its fit, and the values each weight."""
        long = (trsm(1.0, self.upper, self.tall, side=1) ** 2).sum(1)
        short = 1 - (trtri(self.upper)[0] ** 2).sum(1)
        return (long, short) if self.is_tall else (short, long)

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each value less its prediction from all the others, and the std of that."""
        if self.is_tall:
            precisions = (1 - self.shares[0]).clip(1e-14)
        else:  # the subtraction would lose all digits for exact values
            precisions = (trtri(self.upper)[0] ** 2).sum(1)
        return self.residual / precisions, precisions**-0.5

    def root(self) -> np.ndarray:
        """A square root of the weights' covariance."""
        upper = self.upper if self.is_tall else _stacked_qr(self.design)[0]
        return trsm(1.0, upper, np.eye(len(upper)))

    def deviations(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Draws of the weights less their mean, as columns."""
        noise, prior = (generator.normal(size=(n, count)) for n in self.design.shape)
        return prior - self.fit(self.design @ prior + noise)[0]


def flushed(whitened: np.ndarray) -> np.ndarray:
    """Entries far below the noise become zero, since denormal numbers are very slow."""
    return np.where(abs(whitened) < 1e-20, 0, whitened)


def _stacked_qr(matrix: np.ndarray) -> tuple[np.ndarray, ...]:
    size = matrix.shape[1]
    return tpqrt(0, min(size, 48), np.eye(size, order="F"), matrix)[:3]
