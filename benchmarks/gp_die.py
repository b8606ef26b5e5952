"""The processor die of Pförtner and others' linpde-gp, in mm, W and °C, with exact solutions.

The conductivity is theirs, which is a hundred times that of silicon.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate

import credax as cx
from credax import gp
from harness import honesty

WIDTH, HEIGHT, THICKNESS, CONDUCTIVITY, POWER = 16.28, 9.19, 0.37, 15.6, 95.0
CORES_X, CORES_Y = np.array([3.2, 6.05, 8.9]), np.array([2.06775, 7.12225])
NOISE, DRAWS, MODES = 0.5, 100, 300

# The power along each axis is piecewise linear: plateaus over the cores, and ramps.
_RAMPS = CORES_X[:, None] + np.array([-1, -1, 1, 1]) * (
    1.25 + np.array([1, 0, 0, 1]) * 0.35 / 3
)
PROFILES = {
    "x": (
        np.r_[0, _RAMPS.ravel(), WIDTH],
        np.r_[0, np.outer([0.9, 0.75, 1], [0, 1, 1, 0]).ravel(), 0],
    ),
    "y": (
        np.r_[0, 4.1355, 4.4418333, 4.7481667, 5.0545, HEIGHT],
        np.array([1.0, 1, 0, 0, 1, 1]),
    ),
}
u, source_error, flux_error = gp.unknowns("u source_error flux_error")


def density(name, position):
    knots, heights = PROFILES[name]
    return jnp.interp(position, knots, heights) / np.trapezoid(heights, knots)


def cosine_series(name):
    """The wavenumbers and coefficients of `density`, integrated piece by piece."""
    knots, heights = PROFILES[name]
    waves = np.pi * np.arange(1, MODES) / knots[-1]
    slopes = np.diff(heights) / np.diff(knots) / np.trapezoid(heights, knots)
    integrals = np.diff(np.cos(np.outer(waves, knots))) @ slopes / waves**2
    return np.r_[0, waves], np.r_[1, 2 * integrals] / knots[-1]


@dataclasses.dataclass
class Die:
    name: str
    box: gp.Box
    area: float  # that is cooled
    sensors: dict

    @property
    def flux(self):
        return -POWER / self.area

    @property
    def coordinates(self):
        return [gp.coordinates(name) for name in self.box.ranges]

    @property
    def source(self):
        total = POWER / THICKNESS / (HEIGHT if len(self.coordinates) == 1 else 1)
        for x in self.coordinates:
            total *= gp.apply(functools.partial(density, x.name), x)
        return total + self.flux / THICKNESS

    def exact(self, x, y=None):
        """The solution with the cooling flux on each side, whose average is 59."""
        (m, a), (n, b) = cosine_series("x"), cosine_series("y")
        bowl = (x - WIDTH / 2) ** 2 / WIDTH - WIDTH / 12
        if y is None:
            y, n, b = 0 * x, n[:1], b[:1]
        else:
            bowl = bowl + (y - HEIGHT / 2) ** 2 / HEIGHT - HEIGHT / 12
        rates = np.add.outer(m**2, n**2)
        rates[0, 0] = np.inf
        across, up = np.cos(np.multiply.outer(x, m)), np.cos(np.multiply.outer(y, n))
        series = np.sum(across @ (np.outer(a, b) / rates) * up, axis=-1)
        return 59 + (self.flux * bowl + POWER / THICKNESS * series) / CONDUCTIVITY

    def law(self, source):
        heating = -CONDUCTIVITY * gp.laplace(u, *self.coordinates)
        return gp.Equation(heating, source, self.box)

    def cooling(self, flux):
        return gp.boundary(u, self.box, cx.Flux(flux), conductivity=CONDUCTIVITY)

    def readings(self, seed):
        truth = self.exact(**self.sensors)
        values = np.random.default_rng(seed).normal(truth, NOISE)
        return gp.Data(u.at(self.sensors), values, NOISE)

    @property
    def sides(self):
        ranges = self.box.ranges.items()
        return [self.box.at(**{name: end}) for name, ends in ranges for end in ends]

    def full_model(self):
        """The source and the flux are uncertain, but what is made must leave."""
        lengths = {name: ends[1] / 2 for name, ends in self.box.ranges.items()}
        kernels = {
            u: gp.Matern(),
            source_error: gp.Matern(3.5, lengths, std=0.9),
            flux_error: gp.Matern(3.5, lengths, std=0.2),
        }
        gain = gp.integral(source_error, self.box, nodes=16)
        gain += sum(gp.integral(flux_error, side, nodes=16) for side in self.sides)
        return gp.GP(kernels).condition(
            self.law(self.source + source_error),
            self.cooling(self.flux + flux_error),
            gp.Equation(gain, 0),
            self.readings(0),
        )


LINE = Die(
    "1D", gp.Box(x=(0, WIDTH)), WIDTH * HEIGHT + 2 * HEIGHT * THICKNESS, {"x": CORES_X}
)
PLANE = Die(
    "2D",
    gp.Box(x=(0, WIDTH), y=(0, HEIGHT)),
    WIDTH * HEIGHT + 2 * (WIDTH + HEIGHT) * THICKNESS,
    gp.grid(x=CORES_X, y=CORES_Y),
)


def imbalance(case, process, count=200):
    """Each joint sample's gain of heat, as a share of the power, by Simpson's rule."""
    parts = [(source_error, case.box), *((flux_error, side) for side in case.sides)]
    values = [unknown.at(box.grid(33)) for unknown, box in parts]
    total = 0
    for sample, (_, box) in zip(
        process.sample(jax.random.key(0), values, count), parts, strict=True
    ):
        for ends in box.ranges.values():
            sample = scipy.integrate.simpson(sample, dx=np.ptp(ends) / 32, axis=1)
        total += sample
    return abs(total) * THICKNESS * (HEIGHT if case is LINE else 1) / POWER


def die(targets, case):
    points = case.box.grid(200 if case is LINE else 40)
    truth, title = case.exact(**points), f"Die in {case.name}"

    def judged(process):
        mean, std = process.mean(u.at(points)), process.std(u.at(points))
        return abs(mean - truth).max(), honesty(mean, std, truth, 1e-6)[1]

    def report(name, error, share):
        targets.add(f"{title}, {name}: maximum error, °C", error)
        targets.add(f"{title}, {name}: share in the 95% band", share, at_least=0.9)

    law = case.law(case.source)
    ranges = case.box.ranges
    edges = [case.box.side(name, end).points for name in ranges for end in (0, 1)]
    walls = [gp.Equation(u.at(edge), case.exact(**edge)) for edge in edges]
    report("Dirichlet", *judged(gp.GP(u).condition(law, walls)))

    # The level errs as one number, so only many draws of the readings test its band.
    laws = law, case.cooling(case.flux)
    prior = gp.GP(u).condition(laws, case.readings(0)).prior
    each = [judged(prior.condition(laws, case.readings(i))) for i in range(DRAWS)]
    report(f"fluxes and sensors, mean of {DRAWS} draws", *np.mean(each, axis=0))

    full = case.full_model()
    report("uncertain source and flux", *judged(full))
    worst = imbalance(case, full).max()
    targets.add(
        f"{title}: worst of 200 samples' imbalance, of the power", worst, at_most=1e-4
    )
