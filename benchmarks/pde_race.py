"""Work-precision sweeps in processes of their own, so that a slow solve can be cut off."""

import multiprocessing
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from harness import seconds
from work_precision import time_to

ERRORS = (1e-4, 1e-6)
LIMIT = 5.0  # seconds for one solve


@dataclass(frozen=True)
class Setup:
    """`build(case)` gives `prepare(effort)`, which gives a compiled call to be timed.

    A solver with a discretisation of its own is measured against its solve at `tight`.
    """

    library: str
    label: str
    build: Callable
    efforts: Sequence[float]
    tight: float | None = None


@dataclass(frozen=True)
class Sweep:
    rows: np.ndarray  # of (error, seconds)
    compiling: float  # seconds until the first call was ready
    gap: float  # from the solver's own tight solve to the case's reference
    cut_off: bool

    def time_to(self, error):
        """The seconds to reach `error`, and whether they are only a lower bound."""
        reached = time_to(error, self.rows)
        if np.isinf(reached) and self.cut_off:
            return LIMIT, True
        return reached, False


def apart(generator, *args):
    """What `generator(*args)` yields in a new process, and whether an alarm ended it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["credax", "diffrax", "exponax", "probdiffeq"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_all, args=(sender, generator, *args))
    process.start()
    sender.close()
    items = []
    try:
        while True:
            items.append(receiver.recv())
    except EOFError:
        process.join()
    if process.exitcode not in (0, -signal.SIGALRM):
        raise RuntimeError(f"A measurement ended with status {process.exitcode}.")
    return items, process.exitcode != 0


def _send_all(sender, generator, *args):
    jax.config.update("jax_enable_x64", True)
    for item in generator(*args):
        sender.send(item)


def sweep(setup, case, reference):
    """Raises the effort until every error is reached, or a solve takes too long."""
    (header, *rows), stopped = apart(_measurements, setup, case, reference)
    return Sweep(np.reshape(rows, (-1, 2)), *header, stopped)


def _measurements(setup, case, reference):
    def distance(values, truth):
        with np.errstate(all="ignore"):
            return np.linalg.norm(values - truth) / np.linalg.norm(truth)

    def mean(result):
        return np.asarray(jax.tree.leaves(result)[0])

    start = time.perf_counter()
    prepare = setup.build(case)
    first = prepare(setup.efforts[0])
    compiling = time.perf_counter() - start
    truth = reference if setup.tight is None else mean(prepare(setup.tight)())
    yield compiling, distance(truth, reference)

    for index, effort in enumerate(setup.efforts):
        call = prepare(effort) if index else first
        # With no handler the alarm ends the process, even inside compiled code.
        signal.setitimer(signal.ITIMER_REAL, LIMIT)
        start = time.perf_counter()
        values = mean(call())
        used = time.perf_counter() - start
        signal.setitimer(signal.ITIMER_REAL, 0)
        error = distance(values, truth)
        if error < 1e-2:  # neither failed nor too far off to matter
            yield error, used if used > 0.5 else min(used, seconds(call, budget=0.2))
        if error < min(ERRORS):
            return
