"""NUTS on two real data sets: the posteriors, and effective samples a second.

The models are those of Stan's case studies: Carpenter's predator and prey as given in
posteriordb, and the SIR model of Grinsztajn, Semenova, Margossian and Riou (2021).
Diffrax has the tolerances of those models. Its solver won a search over Bosh3, Dopri5,
Tsit5 and Dopri8, on a fixed grid too.
"""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import NUTS, init_to_value
from numpyro.infer.util import log_density

import credax as cx
from harness import seconds
from inference_peers import diffrax_path
from inference_problems import EXACT, data_folder, lotka_volterra, whole_state

WARM_UP, ROUNDS = 1000, 20  # each later round has as many draws as the warm-up
# A fixed grid is the quickest of these on which the log-likelihood is within
# GRID_ERROR of the exact one at each of GRID_DRAWS draws from the posterior. That is the
# coarsest, unless credax finds it too coarse to trust and solves again adaptively.
LADDER = (2.0, 1.5, 1.0, 0.75, 1 / 2, 1 / 3, 1 / 4, 1 / 6, 1 / 8)
GRID_ERROR, GRID_DRAWS = 0.1, 200
SOLVER = diffrax.Tsit5()


@dataclass(frozen=True)
class Study:
    """`model(likelihood)` is a NumPyro model, with the data's distribution left open."""

    model: Callable
    start: dict  # a rough guess, in the main mode's basin
    mean: np.ndarray  # of the reference, in the order of `summarised`
    sd: np.ndarray
    summarised: tuple[str, ...]
    tolerances: dict  # for Diffrax


def lynx_hare():
    folder = data_folder("lynx_hare")
    data = json.loads((folder / "data.json").read_text())
    ts, pelts = np.array([0.0, *data["ts"]]), np.array([data["y_init"], *data["y"]])
    reference = pd.read_csv(folder / "reference_summary.csv")

    def model(likelihood):
        centre, width = np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])
        theta = numpyro.sample("theta", dist.TruncatedNormal(centre, width, low=0.0))
        y0 = numpyro.sample("z_init", dist.LogNormal(np.log([10, 10]), 1))
        sigma = numpyro.sample("sigma", dist.LogNormal(-np.ones(2), 1))

        def noise(predicted):
            return dist.LogNormal(jnp.log(predicted), sigma)

        path = likelihood(lotka_volterra, y0, ts, theta, noise=noise)
        numpyro.sample("y", path, obs=pelts)

    return Study(
        model,
        start={
            "theta": [0.6, 0.03, 0.8, 0.03],
            "z_init": [30.0, 4.0],
            "sigma": [0.5, 0.5],
        },
        mean=reference["mean"].to_numpy(),
        sd=reference["sd"].to_numpy(),
        summarised=("theta", "z_init", "sigma"),
        tolerances={"rtol": 1e-5, "atol": 1e-3},
    )


def sir(t, y, args):
    infections, recoveries = args[0] * y[0] * y[1] / 763, args[1] * y[1]
    return jnp.array([-infections, infections - recoveries, recoveries])


def infected(t, y, args):
    return y[1]


def boarding_school():
    folder = data_folder("boarding_school")
    in_bed = pd.read_csv(folder / "flu.csv")["in_bed"].to_numpy()
    ts, y0 = np.arange(1.0, len(in_bed) + 1), np.array([762.0, 1.0, 0.0])
    reference = json.loads((folder / "reference.json").read_text())
    reference = pd.DataFrame(reference["computed: grid quadrature"])

    def model(likelihood):
        beta = numpyro.sample("beta", dist.TruncatedNormal(2.0, 1.0, low=0.0))
        gamma = numpyro.sample("gamma", dist.TruncatedNormal(0.4, 0.5, low=0.0))
        phi_inv = numpyro.sample("phi_inv", dist.Exponential(5.0))
        numpyro.deterministic("R0", beta / gamma)
        numpyro.deterministic("recovery_time", 1 / gamma)

        def noise(predicted):
            return dist.NegativeBinomial2(predicted, 1 / phi_inv)

        path = likelihood(
            sir, y0, ts, (beta, gamma), noise=noise, observe=infected, t0=0.0
        )
        numpyro.sample("y", path, obs=in_bed)

    return Study(
        model,
        start={"beta": 2.0, "gamma": 0.4, "phi_inv": 0.2},
        mean=reference.loc["mean"].to_numpy(),
        sd=reference.loc["sd"].to_numpy(),
        summarised=tuple(reference.columns),
        tolerances={"rtol": 1e-6, "atol": 1e-6},
    )


def through_diffrax(f, y0, ts, args, *, noise, observe=whole_state, **options):
    path = diffrax_path(f, y0, ts, args, **options)
    return noise(jax.vmap(observe, (0, 0, None))(ts, path, args))


class Chain:
    """A chain after its warm-up. One compiled scan runs that and every later round."""

    def __init__(self, study, likelihood, **options):
        start = {name: jnp.array(value) for name, value in study.start.items()}
        kernel = NUTS(
            partial(study.model, partial(likelihood, **options)),
            dense_mass=True,
            init_strategy=init_to_value(values=start),
            forward_mode_differentiation=likelihood is through_diffrax,
        )

        def step(state, _):
            state = kernel.sample(state, (), {})
            return state, (state.z, state.num_steps)

        state = jax.jit(partial(kernel.init, num_warmup=WARM_UP))(jax.random.key(0))
        scan = jax.jit(lambda state: jax.lax.scan(step, state, length=WARM_UP))
        self.run = scan.lower(state).compile()
        self.constrain = jax.jit(jax.vmap(kernel.postprocess_fn((), {})))
        self.state, _ = self.run(state)

    def rounds(self, state):
        """Yields each round's draws, its leapfrog steps and its seconds."""
        for _ in range(ROUNDS):
            start = time.perf_counter()
            state, (draws, steps) = jax.block_until_ready(self.run(state))
            yield draws, int(steps.sum()), time.perf_counter() - start

    def joined(self, draws):
        return self.constrain(jax.tree.map(lambda *x: np.concatenate(x), *draws))

    def draws(self):
        return self.joined([draws for draws, *_ in self.rounds(self.state)])


def columns(draws, names):
    return np.column_stack([draws[name] for name in names])


def best_step(study, draws, likelihood, **options):
    """The step that the rule beside LADDER picks."""
    stride = ROUNDS * WARM_UP // GRID_DRAWS
    draws = {name: draws[name][::stride] for name in study.start}

    def heights(likelihood, **options):
        model = partial(study.model, partial(likelihood, **options))
        return jax.lax.map(lambda draw: log_density(model, (), {}, draw)[0], draws)

    exact = heights(through_diffrax, **EXACT)
    on_grid = jax.jit(lambda dt: heights(likelihood, dt=dt, **options))
    accurate = [dt for dt in LADDER if np.abs(on_grid(dt) - exact).max() < GRID_ERROR]
    return min(accurate, key=lambda dt: seconds(partial(on_grid, dt), budget=0.1))


@cache
def chains_of(load):
    """A study, and its chain under each likelihood."""
    study = load()
    adaptive = Chain(study, through_diffrax, solver=SOLVER, **study.tolerances)
    draws = adaptive.draws()
    ours = best_step(study, draws, cx.Trajectory)
    theirs = best_step(study, draws, through_diffrax, solver=SOLVER)
    print(f"  {load.__name__}: dt = {ours:.3g} for credax and {theirs:.3g} for Diffrax")
    return study, {
        "default": Chain(study, cx.Trajectory),
        "fixed grid": Chain(study, cx.Trajectory, dt=ours),
        "adaptive Diffrax": adaptive,
        "fixed Diffrax": Chain(study, through_diffrax, dt=theirs, solver=SOLVER),
    }


def posteriors(targets, load):
    study, chains = chains_of(load)
    for name in ("default", "fixed grid"):
        draws = columns(chains[name].draws(), study.summarised)
        shift = np.abs(draws.mean(0) - study.mean) / study.sd
        stretch = np.abs(draws.std(0) / study.sd - 1)
        case = f"{load.__name__}, {name}"
        targets.add(f"Worst mean's error in sds, {case}", shift.max(), at_most=0.15)
        targets.add(f"Worst sd's relative error, {case}", stretch.max(), at_most=0.1)


def effective_rates(study, chains):
    """Effective samples a second of each chain's worst parameter.

    The luck of a warm-up would move these by tens of percent, so all chains go on with
    one step size and mass matrix. They take turns, and each is charged for its leapfrog
    steps at the pace of its quickest round.
    """
    tuning = chains["adaptive Diffrax"].state.adapt_state
    runs = [c.rounds(c.state._replace(adapt_state=tuning)) for c in chains.values()]
    turns = list(zip(*runs, strict=True))
    rates = {}
    for index, (name, chain) in enumerate(chains.items()):
        draws, steps, used = zip(*(turn[index] for turn in turns), strict=True)
        draws = columns(chain.joined(draws), study.start)
        effective = effective_sample_size(draws[None]).min()
        pace = np.min(np.divide(used, steps))
        rates[name] = effective / (pace * sum(steps))
        print(
            f"  {name:17} {effective:6.0f} effective of {len(draws)}, "
            f"{1e6 * pace:5.1f} us a leapfrog step, {rates[name]:6.0f} a second"
        )
    return rates


def sampling(targets, load):
    rates = effective_rates(*chains_of(load))
    for ours, peer, wanted in [
        ("default", "adaptive Diffrax", 0.5),
        ("fixed grid", "adaptive Diffrax", 2),
        ("fixed grid", "fixed Diffrax", 2),
    ]:
        measure = f"Effective samples a second, {load.__name__}, {ours} / {peer}"
        targets.add(measure, rates[ours] / rates[peer], at_least=wanted)
