"""The tractography notebook's curved bundle: distances from its exact tract."""

import runpy
import warnings
from pathlib import Path

import matplotlib
import numpy as np

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "tractography.py"
SCANS, NOISE = 5, 0.05


def measure_tract(targets, _):
    matplotlib.use("Agg")
    with warnings.catch_warnings(action="ignore"):
        names = runpy.run_path(str(NOTEBOOK))
    start, end = names["start"], names["end"]

    def distance(points):
        """The mean over a polygon, in voxels."""
        shares = np.linspace(0, 1, 10)[:, None, None]
        x, y, z = (points[:-1] + shares * np.diff(points, axis=0)).T
        radius = np.hypot(x - names["CENTRE"], y - names["CENTRE"])
        return np.hypot(radius - names["RADIUS"], z - start[2]).mean()

    ours, theirs = [], []
    for _ in range(SCANS):
        field = names["uncertain_factors"](names["bundle"](NOISE))
        ours.append(distance(np.asarray(names["tract"](field, start, end).mean)))
        theirs.append(distance(names["voxel_path"](field.mean, start, end)[0]))
    targets.add("Tract's distance from the exact one, in voxels", np.mean(ours))
    targets.add(
        "The same, over Dijkstra's", np.mean(ours) / np.mean(theirs), at_most=0.5
    )
