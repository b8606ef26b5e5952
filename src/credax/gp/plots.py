"""A process drawn along a line with its band, or over a plane beside its std."""

from typing import TYPE_CHECKING, Any

import numpy as np

from credax.export.panels import Panels
from credax.export.plots import draw
from credax.export.variables import Variable
from credax.gp.domains import as_domain
from credax.gp.operators import Expression

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POINTS = {1: 300, 2: 80}


def plot(process: Any, expression: Expression, where: Any, **options: Any) -> "Axes":
    """`process` has a `mean` and a `std`, as a `GP` does."""
    domain = as_domain(where)
    names = list(domain.bounds.ranges)
    if len(names) not in POINTS or (len(names) > 1 and options):
        raise ValueError(
            "`where` must have one range, or two and then no other option. Fix further "
            "coordinates, as in box.at(t=1)."
        )
    points = domain.bounds.grid(POINTS[len(names)])
    axes = {name: points[name].ravel() for name in names}
    outside = np.where(domain is domain.bounds or domain.contains(points), 0, np.nan)
    mean, std = (
        np.array(f(expression, **points)) + outside for f in (process.mean, process.std)
    )
    part = Variable(str(expression), mean, std, ())
    if len(names) == 1:
        return draw(names[0], axes[names[0]], [part], [(part, {})], "", **options)
    panels = Panels([part], axes, to_scale="t" not in names)
    panels.show([part], "")
    return panels.figure.axes[0]
