"""The result of a fit, and its table."""

import dataclasses

import numpy as np
from jaxtyping import PyTree
from scipy.special import ndtri


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Estimates, with Laplace's approximation to their errors. Print it for a table.

    Attributes:
        args: The estimates, like the guess.
        std: Their standard errors, like `args`. One is zero if the number was fixed, and
            infinite if the curvature does not pin it down.
        cov: The covariance of all the numbers, in the order of `names`.
        names: A name for each number.
        log_likelihood: At `args`, without the prior. A `neural.PINN` has none.
        converged: Whether the search ended at an optimum.
    """

    args: PyTree
    std: PyTree
    cov: np.ndarray
    names: tuple[str, ...]
    log_likelihood: float | None
    converged: bool
    _values: np.ndarray
    _bounds: tuple[np.ndarray, np.ndarray]
    _pressed: np.ndarray  # against a bound, which may be open

    def summary(self, level: float = 0.95) -> str:
        """A table of estimates, standard errors and intervals, cut off at the bounds."""
        if not 0 < level < 1:
            raise ValueError(f"`level` must lie between 0 and 1, not {level!r}.")
        tails = [f"{50 * (1 + sign * level):g}%" for sign in (-1, 1)]
        rows = [["", "estimate", "std error", *tails, ""]]
        stds, width = np.sqrt(np.diag(self.cov)), ndtri((1 + level) / 2)
        for name, x, std, low, high, is_pressed in zip(
            self.names, self._values, stds, *self._bounds, self._pressed, strict=True
        ):
            ends = max(low, x - width * std), min(high, x + width * std)
            first, *others = (f"{y:.{_digits(x, std)}g}" for y in (x, *ends))
            note = _note(x, std, low, high, is_pressed)
            rows.append([name, first, f"{std:.2g}", *others, note])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), note]
            ).rstrip()
            for name, *cells, note in rows
        ]
        if self.log_likelihood is None:
            return "\n".join(lines)
        state = "converged" if self.converged else "NOT CONVERGED"
        return "\n".join([f"Log-likelihood {self.log_likelihood:.2f}, {state}", *lines])

    def __repr__(self) -> str:
        return self.summary()


def _digits(x: float, std: float) -> int:
    """Enough to show two digits of the standard error."""
    return int(np.clip(np.log10(abs(x) / std) + 3, 4, 15)) if 0 < std < abs(x) else 4


def _note(x: float, std: float, low: float, high: float, is_pressed: bool) -> str:
    if low == high:
        return "fixed"
    if is_pressed or x in (low, high):
        return f"on its {'lower' if x - low < high - x else 'upper'} bound"
    return "not identified" if std == np.inf else ""
