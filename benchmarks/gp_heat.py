"""The space-time heat equation of Pförtner and others' linpde-gp, on the same points."""

import numpy as np
import scipy.linalg

from credax import gp
from harness import honesty, seconds

t, x = gp.coordinates("t x")
u = gp.unknowns("u")
BOX = gp.Box(t=(0, 5), x=(-1, 1))
START = np.linspace(-1 + 1e-6, 1 - 1e-6, 5)
PUBLISHED = gp.Matern(1.5, 2.5, std=1, on=t) * gp.Matern(2.5, 2, std=1, on=x)


def information():
    return [
        gp.Equation(u.d(t), 0.1 * u.d(x, 2), BOX.grid((100, 20))),
        gp.Equation(u, 0, gp.grid(t=np.linspace(0, 5, 50), x=[-1, 1])),
        gp.Equation(u.at(t=0, x=START), np.cos(np.pi * START / 2)),
    ]


def exact(t, x):
    return np.exp(-0.1 * np.pi**2 * t / 4) * np.cos(np.pi * x / 2)


def heat(targets, _):
    given, points = information(), BOX.grid((100, 50))
    truth, values = exact(**points), u.at(points)
    published, fitted = (gp.GP(u, k).condition(given) for k in (PUBLISHED, None))
    errors = [abs(p.mean(values) - truth).max() for p in (published, fitted)]
    targets.add("Heat, published kernel: maximum error", errors[0])
    targets.add("Heat, fitted kernel: maximum error", errors[1], at_most=1.2e-3)
    _, share = honesty(fitted.mean(values), fitted.std(values), truth, 1e-15)
    targets.add("Heat, fitted kernel: share in the 95% band", share, at_least=0.9)

    # The dense solve is handed a matrix of the right size, while ours builds its own.
    size = sum(each.functional.size for each in given)
    nodes = np.linspace(0, 1, size)
    gram, ones = np.exp(-abs(nodes[:, None] - nodes)), np.ones(size)

    def dense():
        root = scipy.linalg.cho_factor(gram.T, lower=True, check_finite=False)
        return scipy.linalg.cho_solve(root, ones, check_finite=False)

    prior = fitted.prior
    ours, theirs = seconds(lambda: prior.condition(given), 1), seconds(dense, 1)
    targets.add("Heat: conditioning, ms", 1e3 * ours)
    targets.add(
        "Heat: times faster than a dense Cholesky solve", theirs / ours, at_least=5
    )
