"""Time on the twin experiments, without compilation, against DAPPER and dynestyx."""

from functools import partial
from importlib.util import find_spec

import jax
import numpy as np

import credax as cx
from assimilation_problems import (
    KS,
    KS_PERIOD,
    KS_POINTS,
    LORENZ96,
    Score,
    compiled,
    error,
    lorenz96,
    simulated,
    timed,
)
from harness import seconds

DAPPER_ANALYSES = 100  # its time is scaled up from this many
CONTINUOUS_ANALYSES = 100
# No score is published for a filter that dynestyx has, so this one is only timed.
UNPUBLISHED = {KS: (Score("stochastic", 40, 1.06, rmse=np.nan),)}


def stepping(twin, members):
    """The time to advance an ensemble through the series, which no filter can beat."""
    advance = jax.vmap(twin.advance)
    run = jax.jit(partial(jax.lax.fori_loop, 0, twin.analyses, lambda _, y: advance(y)))
    return seconds(lambda: run(members))


def speed(targets, twin):
    if absent := [name for name in ("dapper", "dynestyx") if not find_spec(name)]:
        print(f"  skipped: {absent[0]} is absent; it needs Python 3.12 or later")
        return
    from assimilation_peers import by_dapper, by_dynestyx

    (truth, values), key = simulated(twin, 0), jax.random.key(0)
    print(f"  {twin.name}: ms for {twin.analyses} analyses (RMSE of the first", end=" ")
    print(f"{DAPPER_ANALYSES}, on which DAPPER is timed)")

    def race(name, call):
        time, means = timed(call)
        time *= twin.analyses / len(means)
        rmse = error(means[:DAPPER_ANALYSES], truth[:DAPPER_ANALYSES])
        print(f"  {name} {1e3 * time:.1f} ({rmse:.2f})", end="", flush=True)
        return time

    for score in twin.scores + UNPUBLISHED.get(twin, ()):
        print(f"    {score!s:15}", end="")
        label = f"{twin.name}, {score}: times faster than"
        ours = race("credax", partial(compiled(twin, score), values, key))
        if score in twin.scores:
            theirs = race("DAPPER", by_dapper(twin, score, values[:DAPPER_ANALYSES]))
            targets.add(f"{label} DAPPER", theirs / ours, at_least=20)
        if score.kind in ("extended", "stochastic"):
            theirs = race("dynestyx", by_dynestyx(twin, score, values))
            targets.add(f"{label} dynestyx", theirs / ours, at_least=2)
        if score.members:
            print(
                f"  stepper alone {1e3 * stepping(twin, truth[: score.members]):.1f}",
                end="",
            )
        print()


def continuous(targets, twin):
    """The time of a plain call if credax solves the differential equation itself."""
    grid = cx.Grid(x=(0, KS_PERIOD), points=KS_POINTS, periodic=True)
    kuramoto_sivashinsky = cx.PDE(
        lambda t, u, grid, args: -grid.dx(u**2 / 2) - grid.dx(u, 2) - grid.dx(u, 4),
        grid,
    )
    equation = {LORENZ96: lorenz96, KS: kuramoto_sivashinsky}[twin]
    score = next(x for x in twin.scores if str(x) == "square-root 20")
    truth, values = (x[:CONTINUOUS_ANALYSES] for x in simulated(twin, 0))
    for name, f in ("published stepper", None), ("credax's solver", equation):
        call = partial(twin.filtered, values, jax.random.key(0), twin.method(score), f)
        label = f"{twin.name}, {score}, {name}"
        time, means = timed(call)
        targets.add(f"{label}: ms an analysis", 1e3 * time / len(values))
        print(f"  {label}: RMSE {error(means, truth):.3f} over {len(values)} analyses")
