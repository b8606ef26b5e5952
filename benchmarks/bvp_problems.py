"""Second-order boundary value problems with exact solutions.

Those with numbers are from Cash and Mazzia's test set, as Soetaert, Cash and Mazzia
list them. Each function takes `xp`, which is NumPy or `jax.numpy`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import scipy.optimize

PI = np.pi


class Problem(NamedTuple):
    name: str
    parameters: tuple[float, ...]
    span: tuple[float, float]
    bend: Callable  # (xp, x, y, v, parameter) -> y''
    slopes: Callable  # its derivatives in y and v, for SciPy
    ends: Callable  # (xp, parameter) -> the two boundary values
    truth: Callable  # (xs, parameter) -> y and y'


def closed_form(solution):
    def truth(xs, parameter):
        pair = jax.vmap(jax.value_and_grad(solution), (0, None))(xs, parameter)
        return np.stack(pair, axis=1)

    return truth


def corner(xp, x, eps):
    return 1 + eps * (xp.logaddexp((x - 0.745) / eps, (0.745 - x) / eps) - np.log(2))


def bratu(xs, rate):
    angle = scipy.optimize.brentq(
        lambda x: x - np.sqrt(2 * rate) * np.cosh(x / 4), 0, 4, xtol=1e-15
    )
    return closed_form(
        lambda x, a: 2 * jnp.log(jnp.cosh(a / 4) / jnp.cosh((x - 0.5) * a / 2))
    )(xs, angle)


@mpmath.workdps(30)
def troesch(xs, mu):
    """In Jacobi's elliptic functions (Roberts and Shipman 1976)."""

    def turn(x, slope):
        return mpmath.ellipfun("sc", mu * mpmath.mpf(x), m=1 - slope**2 / 4)

    def miss(slope):  # of the incomplete integral, which is smooth where sc has a pole
        angle = mpmath.atan(2 * mpmath.sinh(mu / 2) / slope)
        return mpmath.ellipf(angle, 1 - slope**2 / 4) - mu

    slope = mpmath.findroot(
        miss, (4 * np.exp(-mu), 12 * np.exp(-mu)), solver="anderson"
    )
    halves = np.array([float(mpmath.re(slope / 2 * turn(x, slope))) for x in xs])
    return np.c_[2 / mu * np.arcsinh(halves), np.hypot(float(slope), 2 * halves)]


EPS = (1e-1, 1e-2, 1e-3)
PROBLEMS = [
    Problem(
        "no. 1",
        EPS,
        (0, 1),
        lambda xp, x, y, v, e: y / e,
        lambda x, y, v, e: (1 / e, 0),
        lambda xp, e: (1, 0),
        closed_form(lambda x, e: jnp.sinh((1 - x) / e**0.5) / jnp.sinh(e**-0.5)),
    ),
    Problem(
        "no. 2",
        EPS,
        (0, 1),
        lambda xp, x, y, v, e: v / e,
        lambda x, y, v, e: (0, 1 / e),
        lambda xp, e: (1, 0),
        closed_form(lambda x, e: (1 - jnp.exp((x - 1) / e)) / (1 - jnp.exp(-1 / e))),
    ),
    Problem(
        "no. 6",
        EPS,
        (-1, 1),
        lambda xp, x, y, v, e: (
            -x * (v + PI * xp.sin(PI * x)) / e - PI**2 * xp.cos(PI * x)
        ),
        lambda x, y, v, e: (0, -x / e),
        lambda xp, e: (-2, 0),
        closed_form(
            lambda x, e: (
                jnp.cos(PI * x)
                + jax.lax.erf(x / (2 * e) ** 0.5) / jax.lax.erf((2 * e) ** -0.5)
            )
        ),
    ),
    Problem(
        "no. 9",
        EPS,
        (-1, 1),
        lambda xp, x, y, v, e: -(4 * x * v + 2 * y) / (e + x**2),
        lambda x, y, v, e: (-2 / (e + x**2), -4 * x / (e + x**2)),
        lambda xp, e: (1 / (1 + e), 1 / (1 + e)),
        closed_form(lambda x, e: 1 / (e + x**2)),
    ),
    Problem(
        "no. 20",
        EPS,
        (0, 1),
        lambda xp, x, y, v, e: (1 - v**2) / e,
        lambda x, y, v, e: (0, -2 * v / e),
        lambda xp, e: (corner(xp, 0, e), corner(xp, 1, e)),
        closed_form(lambda x, e: corner(jnp, x, e)),
    ),
    Problem(
        "no. 21",
        EPS,
        (0, 1),
        lambda xp, x, y, v, e: (y + y**2 - xp.exp(-2 * x / e**0.5)) / e,
        lambda x, y, v, e: ((1 + 2 * y) / e, 0),
        lambda xp, e: (1, xp.exp(-(e**-0.5))),
        closed_form(lambda x, e: jnp.exp(-x / e**0.5)),
    ),
    Problem(
        "Bratu",
        (1.0,),
        (0, 1),
        lambda xp, x, y, v, rate: -rate * xp.exp(y),
        lambda x, y, v, rate: (-rate * np.exp(y), 0),
        lambda xp, rate: (0, 0),
        bratu,
    ),
    Problem(
        "Troesch",
        (5.0, 10.0),
        (0, 1),
        lambda xp, x, y, v, mu: mu * xp.sinh(mu * y),
        lambda x, y, v, mu: (mu**2 * np.cosh(mu * y), 0),
        lambda xp, mu: (0, 1),
        troesch,
    ),
]
