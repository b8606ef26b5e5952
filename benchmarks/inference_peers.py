"""The peers' solves and likelihoods, for the inference benchmarks.

The filters' set-ups won a search over linearisation, covariance structure, square-root
form and mode of differentiation.
"""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from probdiffeq import ivpsolve
from probdiffeq import probdiffeq as pdq
from rodeo.inference import fenrir
from rodeo.interrogate import interrogate_schober
from rodeo.prior import ibm_init

# The filters' means do not depend on their diffusion. A tiny one keeps their variance
# out of the likelihood, which brings its gradient closest to the exact one.
DIFFUSION = 1e-6


def diffrax_path(
    f, y0, ts, args, solver, *, t0=None, dt=None, clip=False, max_steps=4096, **control
):
    """The states at `ts`, with steps of `dt` or else under a PID controller.

    `clip` steps onto each of `ts`. Derivatives are in forward mode, which beat
    checkpointed reverse mode on every problem here.
    """
    controller = (
        diffrax.PIDController(**control) if dt is None else diffrax.ConstantStepSize()
    )
    if clip:
        controller = diffrax.ClipStepSizeController(controller, step_ts=ts)
    return diffrax.diffeqsolve(
        diffrax.ODETerm(f),
        solver,
        t0=ts[0] if t0 is None else t0,
        t1=ts[-1],
        dt0=dt,
        y0=jnp.asarray(y0),
        args=args,
        saveat=diffrax.SaveAt(ts=ts),
        stepsize_controller=controller,
        adjoint=diffrax.ForwardMode(),
        max_steps=max_steps,
        throw=False,
    ).ys


def probdiffeq_likelihood(experiment, values, steps, order):
    """The marginal likelihood of the isotropic smoother, which needs no Jacobian."""
    model = pdq.state_space_model_isotropic()
    loss = pdq.loss_lml_timeseries(average_pdfs=False, solve_triu=solve_triangular)

    def log_likelihood(args):
        solver = pdq.solver(
            strategy=pdq.strategy_smoother_fixedinterval(),
            constraint=model.constraint_ode_ts0(_field(experiment, args)),
        )
        prior = model.prior_wiener_integrated(
            _derivatives(experiment, args, order), output_scale=jnp.asarray(DIFFUSION)
        )
        solve = ivpsolve.solve_fixed_grid(solver=solver)
        chain = _thinned(
            solve(prior, grid=_grid(experiment, steps)).solution_full, steps
        )
        return loss(
            values, posterior=chain, std=np.full(len(values), experiment.noise_std)
        )

    return log_likelihood


def _thinned(chain, steps):
    """probdiffeq's loss wants data at every node, so the links between data are merged."""

    def merged(links):
        first = jax.tree.map(lambda x: x[0], links)
        rest = jax.tree.map(lambda x: x[1:], links)
        return jax.lax.scan(lambda past, link: (past.merge(link), None), first, rest)[0]

    links = jax.tree.map(
        lambda x: x.reshape(-1, steps, *x.shape[1:]), chain.conditional
    )
    marginals = jax.tree.map(lambda x: x[::steps], chain.marginal)
    return pdq.MarkovSequence(marginals, jax.vmap(merged)(links), reverse=True)


def rodeo_likelihood(experiment, values, steps, order):
    """Fenrir, started from exact derivatives where rodeo's helper would put zeros."""
    grid, size = _grid(experiment, steps), len(experiment.y0)
    value, slope = np.eye(order + 1)[:2]
    prior = ibm_init(grid[1] - grid[0], order + 1, jnp.full(size, DIFFUSION))

    def log_likelihood(args):
        return fenrir(
            key=None,
            ode_fun=lambda x, t: experiment.f(t, x[:, 0], args)[:, None],
            ode_weight=jnp.tile(slope, (size, 1, 1)),
            ode_init=jnp.stack(_derivatives(experiment, args, order), axis=1),
            t_min=grid[0],
            t_max=grid[-1],
            n_steps=len(grid) - 1,
            interrogate=interrogate_schober,
            prior_pars=prior,
            obs_data=jnp.asarray(values)[..., None],
            # A time goes to the next node, so rounding must not carry it past its own.
            obs_times=experiment.ts - 1e-9,
            obs_weight=jnp.tile(value, (*values.shape, 1, 1)),
            obs_var=jnp.full((*values.shape, 1, 1), experiment.noise_std**2),
        )

    return log_likelihood


def _grid(experiment, steps):
    """With `steps` steps between data times, which are evenly spaced."""
    ts = experiment.ts
    return jnp.linspace(ts[0], ts[-1], steps * (len(ts) - 1) + 1)


def _field(experiment, args):
    return pdq.ode(lambda y, *, t: experiment.f(t, y, args))


def _derivatives(experiment, args, order):
    expand = pdq.jetexpand_ode_padded_scan(num=order)
    start = (jnp.asarray(experiment.y0),)
    return expand(_field(experiment, args), start, t=experiment.ts[0])[0]
