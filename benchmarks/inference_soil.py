"""The diffusivity of real soil, from five thermometers of which three have offsets."""

import jax.numpy as jnp
import numpy as np
import pandas as pd

import credax as cx
from inference_problems import data_folder

DEPTHS = np.array([0.5, 1.0, 1.5, 2.0, 2.5])  # m
# Days of the year, and the least-squares diffusivity in m²/day that the data's README gives.
SUMMER = ((110, 270), 0.0513)


def soil(targets, case):
    period, least_squares = case
    table = pd.read_csv(data_folder("soil_temperature") / "mc11_1993.csv")
    table = table[table["JULIAN"].between(*period)]
    days = table["JULIAN"].to_numpy(float)
    readings = table[[f"TEMP.{depth}" for depth in DEPTHS]].to_numpy()
    grid = cx.Grid(x=(DEPTHS[0], DEPTHS[-1]), points=41, order=2)

    def following(series):
        return cx.Dirichlet(lambda t, x, args: jnp.interp(t, days, series))

    def conduction(t, u, grid, args):
        return args["diffusivity"] * grid.laplace(u)

    def start(x, args):
        return jnp.interp(x, DEPTHS, readings[0] - jnp.pad(args["offsets"], 1))

    def inner_sensors(t, u, args):
        return grid.interpolate(u, DEPTHS[1:-1]) + args["offsets"]

    def data(args):
        return cx.Observations(days, readings[:, 1:-1], args["noise"], inner_sensors)

    fit = cx.fit(
        cx.PDE(
            conduction, grid, bc=(following(readings[:, 0]), following(readings[:, -1]))
        ),
        start,
        data,
        {"diffusivity": 0.02, "offsets": np.zeros(3), "noise": 1.0},
        bounds=(
            {"diffusivity": 1e-3, "offsets": np.full(3, -5.0), "noise": 0.01},
            {"diffusivity": 1.0, "offsets": np.full(3, 5.0), "noise": 10.0},
        ),
    )
    for name, value in fit.args.items():
        print(f"  {name}: {np.round(value, 4)} +- {np.round(fit.std[name], 4)}")
    error = (
        abs(fit.args["diffusivity"] / least_squares - 1) if fit.converged else np.nan
    )
    targets.add(
        "Soil's diffusivity, relative to least squares", float(error), at_most=0.1
    )
