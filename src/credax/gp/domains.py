"""Regions, with collocation points inside them and on their sides."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from credax.gauss.checks import Numbers, as_real, is_traced
from credax.gp.functionals import as_points, grid
from credax.pde import Grid

# Collocation points along each axis, by the number of axes.
POINTS = {1: 200, 2: 24, 3: 10}
POINTS_BEYOND = 6


class Side(NamedTuple):
    points: dict[str, Numbers]
    normal: dict[str, Numbers]  # outward, without the components that are zero


class Domain:
    """A region of the coordinates' space."""

    def inside(self, points: Any = None) -> dict[str, Numbers]:
        """Collocation points, given how many to lay along each axis."""
        raise NotImplementedError

    def contains(self, points: dict[str, Numbers]) -> Numbers:
        raise NotImplementedError

    @property
    def bounds(self) -> "Box":
        """The least box around it."""
        raise NotImplementedError

    def times(self, multiple: int, points: Any) -> dict[str, int]:
        """A multiple of `points` along each axis."""
        return {name: multiple * k for name, k in self.bounds.counts(points).items()}


class Box(Domain):
    """A range of each coordinate, as in `Box(t=(0, 5), x=(-1, 1))`.

    A single number fixes a coordinate, so `Box(t=0, x=(-1, 1))` is where a solution starts.
    """

    def __init__(self, **ranges: Any) -> None:
        given = as_points(None, ranges)
        for name, x in given.items():
            is_range = x.shape == (2,) and (is_traced(x) or x[0] < x[1])
            if x.ndim and not is_range:
                raise ValueError(
                    f"`{name}` must be a number, or (low, high) with low < high, not "
                    f"{ranges[name]!r}."
                )
        if not given:
            raise TypeError("A Box needs a range, as in Box(x=(0, 1)).")
        self._given = given
        self.ranges = {name: x for name, x in given.items() if x.ndim}
        self.periodic: tuple[str, ...] = ()

    def at(self, **fixed: Any) -> "Box":
        """A slice or a side, as in `box.at(t=0)`."""
        if surplus := fixed.keys() - self._given.keys():
            raise ValueError(f"The box has no coordinate {min(surplus)}.")
        return Box(**self._given | fixed)

    def grid(self, points: Any = 50) -> dict[str, Numbers]:
        """Evenly spaced points that include the sides."""
        shares = {n: np.linspace(0, 1, k) for n, k in self.counts(points).items()}
        return grid(**self.laid(shares))

    def inside(self, points: Any = None) -> dict[str, Numbers]:
        shares = _scattered(self.counts(points))
        return self.laid({name: _crowded(x) for name, x in shares.items()})

    def side(self, name: str, end: int, points: Any = None) -> Side:
        """The low (0) or high (1) side along one coordinate."""
        counts = {n: k for n, k in self.counts(points).items() if n != name}
        # An edge costs few points. They keep from corners, where conditions may disagree.
        density = 2 if len(counts) == 1 else 1
        shares = _scattered({n: density * k for n, k in counts.items()})
        shares = {n: 0.5 + (x - 0.5) * (1 - 0.5 / counts[n]) for n, x in shares.items()}
        face = self.at(**{name: self.ranges[name][end]})
        return Side(face.laid(shares), {name: 2.0 * end - 1})

    def counts(self, points: Any) -> dict[str, int]:
        """From one number, one for each range, or None."""
        names = list(self.ranges)
        if isinstance(points, dict):
            points = [{str(k): x for k, x in points.items()}.get(n) for n in names]
        each = list(points) if np.ndim(points) else [points] * len(names)
        usual = POINTS.get(len(names), POINTS_BEYOND)
        each = [usual if k is None else k for k in each]
        if len(each) != len(names) or not all(
            isinstance(k, int | np.integer) and k > 0 for k in each
        ):
            raise ValueError(
                "`points` must be a positive whole number, or one for each of "
                f"{', '.join(names)}, not {points!r}."
            )
        return dict(zip(names, each, strict=True))

    def laid(self, shares: dict[str, np.ndarray]) -> dict[str, Numbers]:
        """The points at these shares of each range."""
        axes = {n: x[0] + (x[1] - x[0]) * shares[n] for n, x in self.ranges.items()}
        return self._given | axes

    def contains(self, points: dict[str, Numbers]) -> Numbers:
        each = [
            (x[0] <= points[n]) & (points[n] <= x[1]) for n, x in self.ranges.items()
        ]
        return np.all(np.broadcast_arrays(*each), axis=0)

    @property
    def bounds(self) -> "Box":
        return self

    def __repr__(self) -> str:
        return f"Box({', '.join(f'{n}={x}' for n, x in self._given.items())})"


class Polygon(Domain):
    """A plane shape by its boundary points, in order either way: `Polygon(x=xs, y=ys)`.

    Side i runs from point i to the next. Many points make a curve.
    """

    def __init__(self, **corners: Any) -> None:
        given = as_points(None, corners)
        shapes = {x.shape for x in given.values()}
        if is_traced(given) or len(given) != 2 or [len(s) for s in shapes] != [1]:
            raise ValueError(
                "A Polygon needs two coordinates, as vectors of one length that are not "
                "traced: Polygon(x=[0, 1, 0], y=[0, 0, 1])."
            )
        self.names = tuple(given)
        starts = np.stack(list(given.values()), axis=1).astype(float)
        steps = np.roll(starts, -1, axis=0) - starts
        # A curve is often closed by repeating its first point.
        kept = (abs(steps) > 1e-12 * np.ptp(starts, axis=0)).any(axis=1)
        self._starts, self._steps = starts[kept], steps[kept]
        self._area = _cross(self._starts - starts[0], self._steps).sum() / 2
        if abs(self._area) <= 1e-12 * np.ptp(starts, axis=0).prod() or self._crosses():
            raise ValueError(
                "The Polygon's sides cross or enclose nothing. Give its boundary points "
                "in the order in which they follow each other."
            )

    @property
    def bounds(self) -> Box:
        ends = zip(self._starts.min(axis=0), self._starts.max(axis=0), strict=True)
        return Box(**dict(zip(self.names, ends, strict=True)))

    def contains(self, points: dict[str, Numbers]) -> Numbers:
        """By the parity of the sides that a ray meets."""
        x, y = np.broadcast_arrays(*(as_real(points[n], n) for n in self.names))
        odd = np.zeros(x.shape, bool)
        for (x0, y0), (x1, y1) in zip(
            self._starts, np.roll(self._starts, -1, axis=0), strict=True
        ):
            if y0 != y1:
                meets = x < x0 + (x1 - x0) * (y - y0) / (y1 - y0)
                odd ^= ((y0 > y) != (y1 > y)) & meets
        return odd

    def inside(self, points: Any = None) -> dict[str, Numbers]:
        counts = self.bounds.counts(points)
        if points is None:  # as many in all as a box gets
            share = abs(self._area) / np.ptp(self._starts, axis=0).prod()
            counts = {n: round(k / max(share, 1e-3) ** 0.5) for n, k in counts.items()}
        lattice = self.bounds.laid(_scattered(counts))
        is_inside = self.contains(lattice)
        return {name: x[is_inside] for name, x in lattice.items()}

    def sides(self, points: Any = None) -> list[Side]:
        """Each has at least one point, and their spacing is half that of `inside`."""
        counts = np.array(list(self.bounds.counts(points).values()))
        spacing = np.ptp(self._starts, axis=0) / counts / 2
        found = []
        for start, step in zip(self._starts, self._steps, strict=True):
            shares = _centred(max(1, round(np.hypot(*step / spacing))))
            normal = np.sign(self._area) * step[::-1] * [1, -1] / np.hypot(*step)
            both = start[:, None] + step[:, None] * shares, np.outer(normal, shares**0)
            found.append(Side(*(dict(zip(self.names, x, strict=True)) for x in both)))
        return found

    def quadrature(self, nodes: int | None) -> tuple[dict[str, Numbers], Numbers]:
        """Points and weights on the trapezoids between the corners' first coordinates."""
        ends, found = np.unique(self._starts[:, 0]), []
        roots, weights = np.polynomial.legendre.leggauss(nodes or 12)
        few = nodes or max(2, 24 // (len(ends) - 1))
        across, widths = np.polynomial.legendre.leggauss(few)
        for low, high in itertools.pairwise(ends):
            if high - low < 1e-12 * np.ptp(ends):
                continue
            x = low + (high - low) * (1 + across) / 2
            offsets = (low + high) / 2 - self._starts[:, 0]
            is_met = offsets * (offsets - self._steps[:, 0]) < 0
            (x0, y0), (run, rise) = self._starts[is_met].T, self._steps[is_met].T
            heights = np.sort(y0 + (x[:, None] - x0) * rise / run, axis=1)[..., None]
            bottom, depth = heights[:, ::2], heights[:, 1::2] - heights[:, ::2]
            y = bottom + depth * (1 + roots) / 2
            area = (high - low) * widths[:, None, None] * depth * weights / 4
            found.append(np.reshape([x[:, None, None] + 0 * y, y, area], (3, -1)))
        *points, area = np.hstack(found)
        return dict(zip(self.names, points, strict=True)), area

    def _crosses(self) -> bool:
        starts, steps = self._starts, self._steps
        for start, step in zip(starts, steps, strict=True):
            gaps, turn = starts - start, _cross(step, steps)
            with np.errstate(all="ignore"):
                shares = np.array([_cross(gaps, steps), _cross(gaps, step)]) / turn
            is_oblique = abs(turn) > 1e-9 * np.hypot(*step) * np.hypot(*steps.T)
            if ((abs(shares - 0.5) < 0.5 - 1e-9).all(axis=0) & is_oblique).any():
                return True
        return False


def as_domain(where: Any) -> Domain:
    if isinstance(where, Domain):
        return where
    if not isinstance(where, Grid):
        raise TypeError(f"Give a gp.Box, a gp.Polygon or a cx.Grid, not {where!r}.")
    axes = dict(zip(where.names, where.axes, strict=True))
    box = Box(**{name: (axis.low, axis.high) for name, axis in axes.items()})
    box.periodic = tuple(name for name, axis in axes.items() if axis.periodic)
    return box


def _centred(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _scattered(counts: dict[str, int]) -> dict[str, np.ndarray]:
    """A golden-ratio lattice of as many points as the grid, none sharing a coordinate.

    On a grid, a rough function can obey an equation along the lines and nowhere else,
    and the likelihood may prefer it to the solution.
    """
    total, ratio = math.prod(counts.values()), 2.0
    for _ in range(50):  # to the root of ratio ** axes = ratio + 1
        ratio = (1 + ratio) ** (1 / max(len(counts), 2))
    return {
        name: (0.5 + np.arange(total) / ratio**axis) % 1 if axis else _centred(total)
        for axis, name in enumerate(counts)
    }


def _crowded(shares: np.ndarray) -> np.ndarray:
    """Closer near the ends, where errors are largest."""
    return (shares + np.sin(np.pi * shares / 2) ** 2) / 2


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
