"""Plots and tables of a result. Their libraries are imported only when used."""

from .fields import animate, plot_field
from .plots import plot
from .tables import to_pandas, to_xarray

__all__ = ["animate", "plot", "plot_field", "to_pandas", "to_xarray"]
