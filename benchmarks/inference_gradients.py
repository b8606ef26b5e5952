"""The value and gradient at equal gradient error, against two filters' likelihoods."""

from functools import partial

import jax
import numpy as np

import credax as cx
from harness import seconds
from inference_peers import probdiffeq_likelihood, rodeo_likelihood
from inference_problems import gradient_error, in_forward_mode, speed_up
from work_precision import time_to

ERRORS = (1e-3, 1e-6)
PEERS = {"probdiffeq": probdiffeq_likelihood, "rodeo": rodeo_likelihood}
# Orders, and steps between data times on both sides of each error, that won a search
# over orders 2 to 8. The peers' means are the same, and so are their winners.
WINNERS = {
    "Lotka-Volterra": [(3, 12), (3, 14), (3, 16), (5, 26), (5, 28)],
    "FitzHugh-Nagumo": [(3, 16), (3, 17), (4, 48), (4, 50)],
}
STEPS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24)  # credax's ladder


def gradients(targets, experiment):
    values = experiment.simulate()
    # Several points, lest an error cancel by luck.
    scatter = np.random.default_rng(1).normal(0, 0.03, (8, len(experiment.truth)))
    points = list(jax.device_put(experiment.truth * np.exp(scatter)))
    slope = jax.jit(jax.jacfwd(experiment.exact_log_likelihood))
    exact = np.array([slope(point, values) for point in points])

    def measure(name, call):
        error, best = (
            gradient_error(call, points, exact),
            seconds(lambda: call(points[0])),
        )
        print(f"  {experiment.name}, {name:30} {1e3 * best:7.3f} ms  error {error:.1e}")
        return error, best

    problem = experiment.f, experiment.y0, experiment.data(values)
    likelihood = partial(cx.log_likelihood, *problem)
    on_grid = jax.jit(jax.value_and_grad(likelihood))
    ours = []
    for steps in STEPS:
        dt = jax.device_put(experiment.interval / steps)
        ours.append(measure(f"credax, {steps} steps", partial(on_grid, dt=dt)))
    ours = np.array(ours)

    for peer, build in PEERS.items():
        theirs = []
        for order, steps in WINNERS[experiment.name]:
            call = jax.jit(in_forward_mode(build(experiment, values, steps, order)))
            theirs.append(measure(f"{peer}, order {order}, {steps} steps", call))
        for error in ERRORS:
            ratio = speed_up(time_to(error, np.array(theirs)), time_to(error, ours))
            targets.add(
                f"Gradient's speed-up over {peer} at {error:.0e}, {experiment.name}",
                ratio,
                at_least=20,
            )
