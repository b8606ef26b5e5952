"""Diffrax's objects in `cx.solve`, and credax's step in `diffrax.diffeqsolve`."""

import subprocess
import sys

import diffrax as dx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import credax as cx
from solving import assert_right

TS = np.linspace(0, 4, 9)
DECAY = dx.ODETerm(lambda t, y, rate: -rate * y)
PID = dx.PIDController(rtol=1e-7, atol=1e-10)


def diffeqsolve(term, y0, ts, args=None, controller=PID, dt0=None, **options):
    return dx.diffeqsolve(
        term,
        options.pop("solver", cx.DiffraxSolver()),
        ts[0],
        ts[-1],
        dt0,
        y0,
        args,
        saveat=dx.SaveAt(ts=jnp.asarray(ts), dense=options.pop("dense", False)),
        stepsize_controller=controller,
        **options,
    )


def test_importing_credax_leaves_diffrax_alone():
    code = "import sys, credax; assert 'diffrax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_solve_takes_terms_and_the_controllers_tolerances():
    sol = cx.solve(DECAY, 1.0, TS, 0.7, stepsize_controller=PID)
    assert_right(sol, np.exp(-0.7 * TS), 1e-7)
    same = cx.solve(DECAY, 1.0, TS, 0.7, rtol=1e-7, atol=1e-10)
    np.testing.assert_array_equal(sol.mean, same.mean)

    fixed = cx.solve(
        DECAY, 1.0, TS, 0.7, dt=0.1, stepsize_controller=dx.ConstantStepSize()
    )
    assert fixed.stats["steps"] == 40

    both = dx.MultiTerm(DECAY, dx.ODETerm(lambda t, y, _: 1))
    sol = cx.solve(both, np.zeros(2), TS, 1.0)
    assert_right(sol, np.outer(1 - np.exp(-TS), [1, 1]))


def test_solve_honours_the_longest_step_and_jump_times():
    short = dx.PIDController(rtol=1e-3, atol=1e-6, dtmax=0.01)
    assert (
        400
        <= cx.solve(DECAY, 1.0, TS, 0.7, stepsize_controller=short).stats["steps"]
        < 450
    )

    # A callback hides the pulse from everything but the controller.
    def pulse(t, y, _):
        return jax.pure_callback(lambda t: np.float64(2.3 < t < 2.301), y, t)

    clipped = dx.ClipStepSizeController(PID, step_ts=[2.3], jump_ts=[2.301])
    sol = cx.solve(dx.ODETerm(pulse), 1.0, TS, stepsize_controller=clipped)
    assert_right(sol, 1 + 0.001 * (TS > 2.3))


@pytest.mark.parametrize(
    ("controller", "options", "words"),
    [
        (dx.PIDController(1e-3, 1e-6, pcoeff=0.3), {}, "`pcoeff`"),
        (dx.PIDController(1e-3, 1e-6, dtmin=1e-3), {}, "`dtmin`"),
        (dx.ClipStepSizeController(PID, store_rejected_steps=9), {}, "store_rejected"),
        (PID, {"rtol": 1e-3}, "`rtol` or"),
        (PID, {"dt": 0.1}, "Leave `dt` out"),
        (dx.PIDController(1e-3, 1e-6, dtmax=0.0), {}, "`dtmax`"),
        (dx.ConstantStepSize(), {}, "needs `dt`"),
        (dx.StepTo(TS), {}, "not StepTo"),
    ],
)
def test_what_cannot_be_honoured_is_refused(controller, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        cx.solve(DECAY, 1.0, TS, 0.7, stepsize_controller=controller, **options)


def test_controlled_equations_are_refused():
    term = dx.ControlTerm(lambda t, y, _: y, lambda t0, t1: t1**2 - t0**2)
    with pytest.raises(TypeError, match="ControlTerm"):
        cx.solve(term, 1.0, TS)
    with pytest.raises(TypeError, match="ControlTerm"):
        diffeqsolve(term, 1.0, TS)


@pytest.mark.filterwarnings("ignore:Complex dtype support in Diffrax")
@pytest.mark.parametrize("ts", [TS, TS[::-1]], ids=["forward", "backward"])
def test_the_solver_takes_complex_pytrees_and_has_honest_bars(ts):
    def truth(t):
        return {"wave": np.exp(1j * np.outer(t, [1, 3])), "x": np.exp(np.sin(t))}

    term = dx.ODETerm(
        lambda t, y, w: {"wave": w[0] * w[1] * y["wave"], "x": jnp.cos(t) * y["x"]}
    )
    y0 = jax.tree.map(lambda rows: jnp.asarray(rows[0]), truth(ts))
    sol = diffeqsolve(term, y0, ts, (1j, jnp.array([1.0, 3.0])), dense=True)
    times = np.linspace(0.05, 3.95, 41)
    mean, std = jax.vmap(sol.evaluate)(times), cx.DiffraxSolver.std(sol, times)
    z = []
    for name, values in truth(times).items():
        np.testing.assert_allclose(sol.ys[name], truth(ts)[name], rtol=1e-6)
        z += list(np.ravel(abs(mean[name] - values) / std[name]))
    assert 0.1 < np.sqrt(np.mean(np.square(z))) < 2
    np.testing.assert_allclose(
        sol.derivative(1.0)["x"], np.cos(1) * np.exp(np.sin(1)), rtol=1e-5
    )


def test_constant_steps_have_the_full_order_and_survive_stiffness():
    term = dx.ODETerm(lambda t, y, rate: rate * (jnp.sin(t) - y) + jnp.cos(t))

    def error(rate, dt):
        args = jnp.array(rate), dx.ConstantStepSize(), jnp.array(dt)
        sol = diffeqsolve(term, 0.0, TS, *args)
        return abs(sol.ys - np.sin(TS)).max()

    assert np.log2(error(1.0, 0.1) / error(1.0, 0.05)) == pytest.approx(6, abs=0.6)
    assert error(1e5, 0.1) < 1e-4
    with pytest.raises(ValueError, match="dense=True"):
        cx.DiffraxSolver.std(dx.diffeqsolve(DECAY, dx.Euler(), 0, 1, 0.5, 1.0, 1.0), 1)


def test_a_priors_rate_keeps_its_sign_in_backward_time():
    solver = cx.DiffraxSolver(cx.EK0(order=1, prior=cx.IntegratedOU(-2)))
    sol = diffeqsolve(DECAY, 1.0, -TS, 2.0, solver=solver)
    np.testing.assert_allclose(sol.ys, np.exp(2 * TS), rtol=1e-12)


def test_the_solver_handles_robertsons_reactions():
    def robertson(t, y, _=None):
        slow, medium, fast = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return medium - slow, slow - medium - fast, fast

    ts, y0 = np.array([0, 1, 1e2, 1e5]), (1.0, 0.0, 0.0)
    sol = diffeqsolve(dx.ODETerm(robertson), y0, ts)
    truth = solve_ivp(robertson, ts[[0, -1]], y0, "LSODA", ts, rtol=1e-11, atol=1e-16)
    np.testing.assert_allclose(sol.ys, truth.y, rtol=1e-5)
    assert sol.stats["num_steps"] < 1000


@pytest.mark.slow
def test_gradients_of_a_batch_pass_a_jump():
    term = dx.ODETerm(lambda t, y, rate: jnp.where(t < 1, -rate, 0.5) * y)
    controller = dx.ClipStepSizeController(PID, jump_ts=[1.0])

    def final(rate):
        sol = diffeqsolve(term, 1.0, TS, rate, controller)
        return sol.ys[-1], sol.stats["num_steps"]

    rates = jnp.array([0.3, 3.0])
    (values, steps), slopes = jax.vmap(jax.value_and_grad(final, has_aux=True))(rates)
    np.testing.assert_allclose(values, np.exp(1.5 - rates), rtol=1e-6)
    np.testing.assert_allclose(slopes, -np.exp(1.5 - rates), rtol=1e-5)
    assert steps.max() < 100
