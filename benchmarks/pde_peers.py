"""The peers at their best on the timed PDEs.

The set-ups here won a search over method, order, linear solver, controller and backend.
Where it helps, a peer is told the structure of the stiff part.
"""

import sys
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import diffrax
import equinox as eqx
import exponax
import jax
import jax.numpy as jnp
import lineax
import numpy as np
from probdiffeq import ivpsolve
from probdiffeq import probdiffeq as pdq

from pde_race import Setup
from pde_truths import etdrk4_weights

TOLERANCES = 10.0 ** -np.arange(2, 10.1, 0.5)
# Where stability sets the step, a loose tolerance saves nothing and may blow up.
FEW_TOLERANCES = (1e-6, 1e-8, 1e-10)
STEPS = 2 ** np.arange(2, 12.1, 0.5) // 1  # between two saves


def jitted(solve, y0):
    """Compiles `solve(y0, rtol)` without running it, since a run may never end."""
    y0 = jnp.asarray(y0)
    compiled = jax.jit(solve).lower(y0, 1e-3).compile()
    return lambda rtol: partial(compiled, y0, float(rtol))


def _tagged(operator, tag):
    return lineax.FunctionLinearOperator(operator.mv, operator.in_structure(), tag)


# Diffrax has no way to state a Jacobian's structure, so these two assert it.
class Diagonal(lineax.Diagonal):
    def init(self, operator, options):
        return super().init(_tagged(operator, lineax.diagonal_tag), options)


class Tridiagonal(lineax.Tridiagonal):
    def init(self, operator, options):
        return super().init(_tagged(operator, lineax.tridiagonal_tag), options)


def diffrax_solver(case, *, method, linear_solver=None, clip=False, **gains):
    """`clip` steps onto each save time, for methods with a weak interpolant."""
    warnings.filterwarnings("ignore", "Complex (dtype )?support")

    def term(function):
        return diffrax.ODETerm(lambda t, y, args: function(y))

    terms, options = term(case.rate), {}
    if method.startswith("KenCarp"):
        terms = diffrax.MultiTerm(term(case.rest), term(case.stiff))
    if linear_solver is not None:
        chord = diffrax.with_stepsize_controller_tols(diffrax.VeryChord)
        options["root_finder"] = chord(linear_solver=linear_solver)

    def solve(y0, rtol):
        controller = diffrax.PIDController(rtol=rtol, atol=rtol, **gains)
        if clip:
            controller = diffrax.ClipStepSizeController(controller, step_ts=case.ts)
        solution = diffrax.diffeqsolve(
            terms,
            getattr(diffrax, method)(**options),
            t0=0.0,
            t1=case.ts[-1],
            dt0=None,
            y0=y0,
            saveat=diffrax.SaveAt(ts=case.ts),
            stepsize_controller=controller,
            adjoint=diffrax.ForwardMode(),  # a plain loop, with no checkpoints
            max_steps=None,
            throw=False,
        )
        return case.values(solution.ys)

    return jitted(solve, case.y0)


class KnownDiagonal(pdq.jacobian_materialize):
    """Linearises y' - f(y) as if f's Jacobian were `rates`, on the diagonal."""

    def __init__(self, rates):
        super().__init__()
        self.rates = rates

    def calculate_diagonal_along_d(self, fun, x, state, /, **options):
        diagonal = jnp.zeros_like(x).at[0].set(-self.rates).at[1].set(1)
        return fun(x, **options), diagonal.T[:, None], state


def probdiffeq_solver(case):
    """A filter for each mode's real and imaginary part, with no n-by-n matrix."""
    order = 3 if case.name == "kuramoto_sivashinsky" else 2
    shape = (2, *case.rates.shape)
    decay = np.minimum(case.rates.real, 0)  # told of growth too, the filter blows up

    def unpacked(y):
        return jax.lax.complex(*y.reshape(shape))

    def packed(modes):
        return jnp.stack([modes.real, modes.imag]).ravel()

    field = pdq.ode(
        lambda y, *, t: packed(case.rate(unpacked(y))),
        jacobian=KnownDiagonal(np.broadcast_to(decay, shape).ravel()),
    )
    model = pdq.state_space_model_blockdiag()
    constraint = model.constraint_ode_ts1(field)
    integrate = ivpsolve.solve_adaptive_save_at(
        solver=pdq.solver_mle(strategy=pdq.strategy_filter(), constraint=constraint),
        error=pdq.error_residual_std(constraint=constraint),
        control=ivpsolve.control_proportional_integral(),
        clip_dt=True,
    )

    def solve(y0, rtol):
        derivatives, _ = pdq.jetexpand_ode_padded_scan(num=order)(field, (y0,), t=0.0)
        solution = integrate(
            model.prior_wiener_integrated(derivatives),
            save_at=jnp.asarray(case.ts),
            rtol=rtol,
            atol=rtol,
            dt0=1e-3,
        )
        return case.values(jax.vmap(unpacked)(solution.u.mean[0])), solution.u.std[0]

    return jitted(solve, packed(case.y0))


EXPONAX = {
    "kuramoto_sivashinsky": exponax.stepper.KuramotoSivashinskyConservative,
    "kdv": partial(
        exponax.stepper.KortewegDeVries,
        convection_scale=6.0,
        hyper_diffusivity=0.0,
        conservative=True,
    ),
    "allen_cahn": partial(exponax.stepper.reaction.AllenCahn, diffusivity=0.2**2),
}


def exponax_solver(case):
    """Not dealiased, stepping in Fourier space, with its weights found beforehand."""
    (low, high), *_ = case.problem.box
    u0 = jnp.asarray(case.u0)

    @eqx.filter_jit
    def solve(stepper, u0, steps):
        def to_next_save(v, _):
            v = jax.lax.fori_loop(0, steps, lambda _, v: stepper.step_fourier(v), v)
            return v, v[0]

        _, later = jax.lax.scan(to_next_save, case.modes.of(u0[None]), case.ts[1:])
        return jnp.concatenate([u0[None], case.modes.values(later)])

    def prepare(steps):
        dt = jnp.asarray(case.ts[1] / steps)
        stepper = EXPONAX[case.name](
            u0.ndim, high - low, case.size, dt, order=4, dealiasing_fraction=None
        )
        if np.iscomplexobj(case.rates):
            stepper = _with_complex_weights(stepper, case.rates, float(dt))
        solve(stepper, u0, jnp.asarray(0))
        return partial(solve, stepper, u0, jnp.asarray(int(steps)))

    return prepare


def _with_complex_weights(stepper, rates, dt):
    """exponax 0.2.0 drops its weights' imaginary parts, and so is first order on KdV."""
    half, *others = jnp.asarray(dt * etdrk4_weights(dt * rates))[:, None]
    return eqx.tree_at(
        lambda s: [getattr(s._integrator, f"_coef_{i}") for i in range(1, 7)],
        stepper,
        [half, half, half, *others],
    )


def py_pde_solver(case):
    """Second-order differences, py-pde's only kind here, compiled by Numba."""
    # py-pde is imported as `pde`, which the script beside this file would hide.
    sys.path.sort(
        key=lambda entry: Path(entry).resolve() == Path(__file__).resolve().parent
    )
    import pde

    # Its nodes are the cells' centres, so the cells begin half a width early.
    cells = [np.array(ends) - np.ptp(ends) / case.size / 2 for ends in case.problem.box]
    grid = pde.CartesianGrid(cells, case.size, periodic=True)
    laplace, gradient = (
        grid.make_operator(name, bc="periodic", backend="numba")
        for name in ("laplace", "gradient")
    )
    rate = {
        "kuramoto_sivashinsky": lambda u, t: (
            -gradient(u * u / 2)[0] - laplace(u + laplace(u))
        ),
        "kdv": lambda u, t: -gradient(3 * u * u + laplace(u))[0],
        "allen_cahn": lambda u, t: 0.2**2 * laplace(u) + u - u * u * u,
    }[case.name]

    class Equation(pde.PDEBase):
        check_implementation = False

        def evolution_rate(self, state, t=0):
            return pde.ScalarField(grid, rate(state.data, t))

        def make_evolution_rate(self, state, backend):
            return rate

    start, ts = pde.ScalarField(grid, case.u0), case.ts

    def prepare(tolerance):
        solver = pde.RungeKuttaSolver(
            Equation(), backend="numba", adaptive=True, tolerance=tolerance
        )
        advance = solver.make_stepper(start, 1e-3)
        advance(start.copy(), 0.0, 1e-3)  # compiles

        def solve():
            state, saved = start.copy(), [start.data]
            for span in pairwise(ts):
                advance(state, *span)
                saved.append(state.data.copy())
            return np.array(saved)

        return solve

    return prepare


def scipy_solver(case):
    y0 = case.y0
    case.bdf(y0, 1e-1)  # builds the matrix
    return lambda rtol: partial(case.bdf, y0, rtol)


def explicit(method):
    build = partial(diffrax_solver, method=method, pcoeff=0.3, icoeff=0.3)
    return Setup("Diffrax", method, build, FEW_TOLERANCES)


def implicit(method, linear_solver, efforts=TOLERANCES[2:], **options):
    """The library is "Diffrax+" where the linear solver is one of this file's."""
    solver = type(linear_solver)
    library = "Diffrax+" if solver.__module__ == __name__ else "Diffrax"
    build = partial(
        diffrax_solver, method=method, linear_solver=linear_solver, **options
    )
    return Setup(library, f"{method}, {solver.__name__}", build, efforts)


GAINS = {"pcoeff": 0.3, "icoeff": 0.4}
DENSE = implicit("KenCarp5", lineax.LU(), TOLERANCES[4::2], **GAINS)
BDF = Setup("SciPy", "BDF, sparse", scipy_solver, TOLERANCES)
ON_MODES = [
    Setup("probdiffeq", "diagonal EK1", probdiffeq_solver, (1e-4, *FEW_TOLERANCES)),
    Setup("py-pde", "Runge-Kutta", py_pde_solver, (1e-4, *FEW_TOLERANCES), tight=1e-12),
    Setup("exponax", "ETDRK4", exponax_solver, STEPS),
]
SETUPS = {
    "kuramoto_sivashinsky": [
        explicit("Heun"),
        DENSE,
        implicit("KenCarp5", Diagonal(), **GAINS),
        *ON_MODES,
    ],
    "kdv": [
        explicit("Bosh3"),
        DENSE,
        implicit("KenCarp5", Diagonal(), **GAINS),
        *ON_MODES,
    ],
    "allen_cahn": [
        explicit("Heun"),
        implicit("KenCarp5", Diagonal(), clip=True),
        *ON_MODES,
    ],
    "diffusion_1d": [
        implicit("Kvaerno5", lineax.LU(), clip=True),
        implicit("KenCarp4", Tridiagonal(), clip=True),
        implicit("Kvaerno5", Tridiagonal(), clip=True),
        BDF,
    ],
    "diffusion_2d": [explicit("Heun"), BDF],
}
