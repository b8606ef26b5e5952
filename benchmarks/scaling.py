"""The cost of a call, of importing, of batches, of growth and of a second process.

Name rows to run them alone, as in `python benchmarks/scaling.py call saves`.
"""

import functools
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import credax as cx
import peers
from harness import run_rows, seconds
from problems import PROBLEMS, reference
from speed import credax_solver, save_times
from work_precision import sweep

jax.config.update("jax_enable_x64", True)

BATCH, BATCH_ERROR = 10_000, 1e-5
PEER_BATCH = 500  # probdiffeq's time is scaled up from this many


def van_der_pol(t, y, damping):
    return jnp.array([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]])


def call(targets, _):
    """A plain call with new numbers, against the same under jit."""
    ts, start, compiled = np.linspace(0, 5, 10), np.array([2.0, 0.0]), []
    dampings = iter(np.linspace(1, 1.001, 10**6))

    def plain(damping):
        return cx.solve(van_der_pol, start, ts, damping).mean

    def note(event, *_, **__):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    jitted = jax.jit(plain)
    plain(next(dampings)), jitted(next(dampings))
    jax.monitoring.register_event_duration_secs_listener(note)
    times = [seconds(lambda f=f: f(next(dampings)), 0.5) for f in (plain, jitted)]
    targets.add("Plain call: compilations after the first", len(compiled), at_most=0)
    targets.add("Plain call: ms over jit", 1e3 * (times[0] - times[1]), at_most=0.3)


def importing(targets, _):
    def least(module):
        times = []
        for _ in range(5):
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", f"import {module}"], check=True)
            times.append(time.perf_counter() - start)
        return min(times)

    targets.add(
        "import credax, over diffrax", least("credax") / least("diffrax"), at_most=1.2
    )


def batch_seconds(problem, solve, count):
    """At the loosest tolerance that meets the error on the usual start."""
    truth = reference(problem, save_times(problem))[0]
    starts = (
        np.random.default_rng(0).normal(1, 0.05, (count, len(problem.y0))) * problem.y0
    )
    mapped = functools.partial(jax.jit(jax.vmap(solve, (0, None))), jnp.asarray(starts))
    for rtol in 10.0 ** -np.arange(2, 11, 0.5):
        found = sweep(solve, problem.y0, truth, [rtol])
        if len(found) and found[0, 0] <= BATCH_ERROR:
            return seconds(functools.partial(mapped, rtol)) * BATCH / count
    return np.inf


def batch(targets, name):
    problem = PROBLEMS[name]
    ours = batch_seconds(problem, jax.jit(credax_solver(problem, throw=False)), BATCH)
    setups = peers.setups(problem, save_times(problem))["probdiffeq"]
    ratio = min(batch_seconds(problem, solve, PEER_BATCH) for solve in setups) / ours
    targets.add(
        f"{BATCH} solves of {name}: times faster than probdiffeq", ratio, at_least=5
    )


def saves(targets, _):
    solve = jax.jit(lambda ts: cx.solve(van_der_pol, np.array([2.0, 0.0]), ts, 1.0))
    few, many = (jnp.linspace(0, 26, count) for count in (10, 10_000))
    targets.add("Save times: steps", solve(few).stats["steps"])
    ratio = seconds(lambda: solve(many), 0.3) / seconds(lambda: solve(few), 0.3)
    targets.add("10,000 save times, over 10", ratio, at_most=3)


def series(count):
    ts = np.arange(count) / 10
    noisy = np.random.default_rng(0).normal(0, 0.1, (count, 2))
    path = cx.solve(van_der_pol, np.array([2.0, 0.0]), ts, 1.0).mean
    return cx.Observations(ts, np.array(path) + noisy, 0.1)


def _steps(n):
    return lambda a: (
        cx.solve(van_der_pol, [2.0, 0.0], np.linspace(0, 100 * n, 10), a).std
    )


def _members(n):
    return lambda a: jax.vmap(_steps(0.1))(a + np.linspace(0, 1, 100 * n))


def _likelihood(n):
    data = series(200 * n)
    return jax.value_and_grad(
        lambda a: cx.log_likelihood(van_der_pol, [2.0, 0.0], data, a)
    )


def _assimilation(n):
    data, start = series(200 * n), cx.Gaussian([2.0, 0.0], 0.1)
    return lambda a: cx.assimilate(van_der_pol, start, data, a, process_std=0.1).std


def _field(n):
    grid = cx.Grid(x=(0, 2 * np.pi), points=256, periodic=True)
    pde = cx.PDE(lambda t, u, grid, a: grid.dx(0.05 * a * grid.dx(u) - u**2 / 2), grid)
    return lambda a: cx.solve(pde, jnp.sin, np.linspace(0, n, 5), a, dt=0.01).std


GROWTH = {
    "solve, steps": _steps,
    "solve, batch": _members,
    "solve of a PDE, steps": _field,
    "log_likelihood and gradient, data": _likelihood,
    "assimilate, data": _assimilation,
}


def growth(targets, name):
    """Memory is what XLA sets aside for the compiled call."""
    costs = []
    for multiple in 1, 10:
        compiled = jax.jit(GROWTH[name](multiple)).lower(1.0).compile()
        memory = compiled.memory_analysis()
        held = memory.temp_size_in_bytes + memory.output_size_in_bytes
        costs.append([seconds(lambda f=compiled: f(1.0), 0.3), held])
    for what, ratio in zip(["time", "memory"], np.divide(*costs[::-1]), strict=True):
        targets.add(f"Ten times as much in {name}: {what}", ratio, at_most=12)


def processes(targets, _):
    """Solves a second, with each process held to a core of its own."""

    def throughput(count):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{free.getsockname()[1]}"
        script = Path(__file__).with_name("scaling_process.py")
        command = [sys.executable, script, address, str(count)]
        running = [
            subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE, text=True)
            for rank in range(count)
        ]
        return min(float(x.communicate(timeout=300)[0].split()[-1]) for x in running)

    targets.add("Two processes, over one", throughput(2) / throughput(1), at_least=1.7)


ROWS = {
    "call": (call, [None]),
    "import": (importing, [None]),
    "batch": (batch, ["lotka_volterra", "fitzhugh_nagumo"]),
    "saves": (saves, [None]),
    "growth": (growth, GROWTH),
    "processes": (processes, [None]),
}


if __name__ == "__main__":
    run_rows(ROWS, __doc__)
