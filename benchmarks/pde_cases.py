"""The PDEs that are timed, each also as a system of ODEs for the peers that need one."""

from dataclasses import dataclass
from functools import cached_property, reduce

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.integrate import solve_ivp

from pde_problems import PROBLEMS, Problem, zero_at_edges
from pde_truths import Modes

SAVES = 11


@dataclass(eq=False)
class Case:
    """Subclasses give y' = stiff(y) + rest(y), its start `y0`, and `values(ys)`."""

    name: str
    size: int

    @property
    def problem(self):
        return PROBLEMS[self.name]

    @property
    def ts(self):
        return self.problem.times(SAVES)

    @property
    def u0(self):
        return np.asarray(self.problem.start(*np.meshgrid(*self.nodes, indexing="ij")))

    def rate(self, y):
        return self.stiff(y) + self.rest(y)


class Spectral(Case):
    """The state is the Fourier modes, in which the stiff part is diagonal."""

    @property
    def modes(self):
        return Modes(self.problem.box, self.size, fft=jnp.fft)

    @property
    def nodes(self):
        return self.modes.nodes

    @property
    def rates(self):
        return self.problem.semilinear.linear(self.modes)

    @property
    def y0(self):
        return self.modes.of(self.u0) / self.unit

    @property
    def unit(self):
        """Scales the modes like the values, so that a tolerance means the same."""
        return self.size ** (len(self.nodes) / 2)

    def stiff(self, y):
        return self.rates * y

    def rest(self, y):
        return self.problem.semilinear.nonlinear(self.unit * y, self.modes) / self.unit

    def values(self, ys):
        return self.modes.values(self.unit * ys)

    def reference(self):
        equation, modes = self.problem.semilinear, Modes(self.problem.box, self.size)
        steps = 1600 if len(self.nodes) == 1 else 160
        later = equation.etdrk4(modes, self.u0, self.ts[1] / steps, steps, SAVES - 1)
        return np.concatenate([self.u0[None], later])


def conductivity(x, y=0.0):
    """Not a product of a function of x and one of y, so no transform separates it."""
    return 0.1 * (1 + 0.5 * jnp.sin(2 * np.pi * (x + y**2)))


def logistic(u):
    return 5 * u * (1 - u)


def colony(*coordinates):
    bumps = (jnp.sin(np.pi * x) ** 3 * jnp.exp(-10 * x**2) for x in coordinates)
    return reduce(jnp.multiply, (4 * bump for bump in bumps))


class Diffusion(Case):
    """Logistic growth with uneven diffusion, in a unit box with zero on its edges.

    The state is the inner nodes, with second-order differences in conservation form.
    """

    def __init__(self, name, size, dimensions):
        super().__init__(name, size)
        self.nodes = [np.linspace(0, 1, size)] * dimensions

    @property
    def problem(self):
        def rhs(t, u, grid, args):
            k = conductivity(*(getattr(grid, axis) for axis in "xy"[: u.ndim]))
            return grid.div(k * grid.grad(u)) + logistic(u)

        box = [(0, 1)] * len(self.nodes)
        return Problem(self.name, rhs, colony, box, 2, (), None, zero_at_edges, {})

    @cached_property
    def faces(self):
        """For each axis, the conductivity midway between two nodes, over h²."""
        x, axes = self.nodes[0], range(len(self.nodes))
        inner, midway = x[1:-1], (x[1:] + x[:-1]) / 2
        meshes = (np.ix_(*(midway if a == b else inner for b in axes)) for a in axes)
        with jax.ensure_compile_time_eval():
            return [np.asarray(conductivity(*mesh)) / x[1] ** 2 for mesh in meshes]

    @property
    def y0(self):
        return self.u0[(slice(1, -1),) * len(self.nodes)]

    def stiff(self, y):
        return sum(
            jnp.diff(k * jnp.diff(y, axis=axis, prepend=0.0, append=0.0), axis=axis)
            for axis, k in enumerate(self.faces)
        )

    def rest(self, y):
        return logistic(y)

    def values(self, ys):
        return jnp.pad(ys, [(0, 0)] + [(1, 1)] * len(self.nodes))

    @cached_property
    def matrix(self):
        """`stiff` as a sparse matrix."""
        n, terms = self.size - 2, []
        for axis, k in enumerate(self.faces):
            factors = [sparse.eye(n)] * len(self.nodes)
            factors[axis] = sparse.eye(n + 1, n) - sparse.eye(n + 1, n, k=-1)
            difference = reduce(sparse.kron, factors)
            terms.append(-difference.T @ sparse.diags(k.ravel()) @ difference)
        return sparse.csr_matrix(sum(terms))

    def bdf(self, y0, rtol):
        """SciPy's BDF with the exact sparse Jacobian, which spares it differencing."""
        ys = solve_ivp(
            lambda t, y: self.matrix @ y + logistic(y),
            (0, self.ts[-1]),
            y0.ravel(),
            method="BDF",
            t_eval=self.ts,
            rtol=rtol,
            atol=rtol / 100,
            jac=lambda t, y: self.matrix + sparse.diags(5 - 10 * y),
        ).y
        return self.values(ys.T.reshape(SAVES, *y0.shape))

    def reference(self):
        return np.asarray(self.bdf(self.y0, 1e-10))


SPECTRAL = [
    Spectral("kuramoto_sivashinsky", 256),
    Spectral("kdv", 256),
    Spectral("allen_cahn", 128),
]
DIFFUSION = [Diffusion("diffusion_1d", 1000, 1), Diffusion("diffusion_2d", 64, 2)]
