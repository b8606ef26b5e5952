"""What the benchmarks share: a timer, the honesty measure and a table of targets."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

FIGURES = Path(__file__).parents[1] / "docs" / "figures"


def seconds(call: Callable[[], object], budget: float = 0.05) -> float:
    """The best time of a compiled call, repeated for about `budget` seconds."""
    jax.block_until_ready(call())
    times = []
    while sum(times) < budget:
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return min(times)


def honesty(mean, std, truth, truth_error) -> tuple[float, float]:
    """The root mean square z of (mean - truth) / std, and the 95% band's coverage.

    Entries whose error and std are both below the reference's own error say nothing
    and are left out. If none remains, or the solve holds NaN, z is NaN.
    """
    error, std = np.abs(np.asarray(mean) - truth), np.asarray(std)
    telling = ~((error < truth_error) & (std < truth_error))
    if not telling.any():
        return np.nan, np.nan
    with np.errstate(all="ignore"):
        scores = error[telling] / std[telling]
        return float(np.sqrt(np.mean(scores**2))), float(np.mean(scores <= 1.959964))


def is_honest(z: float, coverage: float) -> bool:
    return 0.1 <= z <= 2 and coverage >= 0.9


class Targets:
    """Figures beside their targets. A figure with no bound is only reported."""

    def __init__(self) -> None:
        self.rows: list[tuple[str, float, str, bool]] = []

    def add(self, measure: str, figure: float, *, at_least=None, at_most=None) -> None:
        target, met = "", True
        if at_least is not None:
            target, met = f">= {at_least:g}", figure >= at_least
        elif at_most is not None:
            target, met = f"<= {at_most:g}", figure <= at_most
        self.rows.append((measure, figure, target, bool(met)))

    def report(self) -> None:
        """Print the table and exit, with status 1 if a figure falls short or is NaN."""
        width = max(len(measure) for measure, *_ in self.rows)
        print(f"\n{'Measure':{width}}  {'Figure':>9}  Target")
        for measure, figure, target, met in self.rows:
            verdict = "" if not target else "met" if met else "SHORT"
            print(f"{measure:{width}}  {figure:9.3g}  {target:9} {verdict}".rstrip())
        sys.exit(0 if all(met for *_, met in self.rows) else 1)


class MissingDataError(Exception):
    """A data set that is not part of the project is absent."""


def run_rows(rows: dict, description: str | None) -> None:
    """Measure the rows that the command line names, or all, on each of their cases."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(rows)}")
    names = parser.parse_args().rows or list(rows)
    if unknown := [name for name in names if name not in rows]:
        parser.error(f"no row {unknown[0]!r}; choose from {', '.join(rows)}")

    targets = Targets()
    for name in names:
        print(name, flush=True)
        (measure, cases), start = rows[name], time.perf_counter()
        for case in cases:
            try:
                measure(targets, case)
            except MissingDataError as error:
                print(f"  skipped: {error}")
        print(f"  took {time.perf_counter() - start:.0f} s", flush=True)
    if targets.rows:
        targets.report()
