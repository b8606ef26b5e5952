"""What the data say of the state and of unknown inputs."""

import equinox as eqx
from jax import Array
from jaxtyping import PyTree


class Marginals(eqx.Module):
    """A mean and a standard deviation: pytrees with time first."""

    mean: PyTree
    std: PyTree


class Estimate(eqx.Module):
    """The result of `assimilate`, with one row for each data time.

    Attributes:
        ts: The data times, ascending.
        mean: Of the state, given all the data. A pytree like `y0`, with time first.
        std: Its standard deviation.
        filtered: `mean` and `std` of the state, given the data up to each row.
        inputs: `mean` and `std` of each `Gaussian` and `GaussMarkov` in `args`, given all
            the data. They are pytrees like `args`, with None for the rest.
        log_likelihood: Of the data.
    """

    ts: Array
    mean: PyTree
    std: PyTree
    filtered: Marginals
    inputs: Marginals
    log_likelihood: Array
