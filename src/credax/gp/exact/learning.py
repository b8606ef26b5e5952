"""From readings to the posterior of the weights, with everything else learned."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial import KDTree

from credax.gp.exact.charts import Chart
from credax.gp.exact.evidence import Evidence, Fitted, Settings
from credax.gp.exact.readings import CHUNK, LEAST_NOISE, Reading, thinned
from credax.gp.exact.waves import Frame

FEWEST_FEATURES, MOST_FEATURES = 512, 2048
# Up to this many values leave the settings so uncertain that they are averaged over.
FEW_VALUES = 200
STATES, STEPS_BETWEEN, DRAWS = 32, 12, 32
# The likeliest lengths are the longest that the data allow, and a little more would
# ruin a fit to precise data. They are shortened by this share for each digit of those.
UNDERSMOOTHING = 0.02


def fit_spectrum(
    choices: Sequence[list[Chart]],
    polynomials: list[Chart],
    readings: Sequence[Reading],
    frame: Frame,
    features: int | None,
    report: Callable[[float], None],
) -> Fitted:
    """Search on few features and values, then add features until the data leave room."""
    few, searches = thinned(readings, FEWEST_FEATURES), []
    for charts in choices:
        searches.append(_search(charts, polynomials, few, frame))
        report(0.5 * len(searches) / len(choices))
    best = min(searches, key=lambda found: found.cost + 2 * len(found.evidence.charts))
    charts, count = best.evidence.charts, features or FEWEST_FEATURES
    while True:
        best = Evidence(charts, best.settings, readings, frame, count).best()
        if features or best.is_roomy or count >= MOST_FEATURES:
            break
        report(0.5 + 0.5 * count / MOST_FEATURES)
        count *= 2
    if not (best.is_roomy and best.weighed.premises):
        return best
    # There is room to hold the premises as exactly as they were given.
    noise = best.settings.noise * ~best.evidence.rows.is_premise
    start = best.settings._replace(noise=noise)
    exact = Evidence(charts, start, readings, frame, count, is_roomy=True).best()
    return exact if exact.is_roomy else best


def posterior(fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the weights, and a root of their covariance."""
    evidence = fitted.evidence
    digits = np.clip(-np.log10(fitted.settings.noise_share(evidence.readings)), 0, 9)
    shift = fitted.settings.filled(-UNDERSMOOTHING * digits, 0, 0, 0)
    if evidence.rows.counts.sum() > FEW_VALUES:
        weighed = evidence.at(np.concatenate(fitted.settings) + shift).weighed
        return weighed.weights, weighed.stds[:, None] * weighed.ridge.root()
    generator, means, draws = np.random.default_rng(0), [], []
    for vector in _metropolis(fitted, generator):
        weighed = evidence.at(vector + shift).weighed
        means.append(weighed.weights)
        spread = weighed.stds[:, None] * weighed.ridge.deviations(generator, DRAWS)
        draws.append(weighed.weights[:, None] + spread)
    mean = np.mean(means, 0)
    return mean, (np.hstack(draws) - mean[:, None]) / np.sqrt(STATES * DRAWS)


def unresolved(fitted: Fitted, frame: Frame) -> np.ndarray:
    """The weights' stds for detail that the fit took for noise, but that is no noise.

    That is any misfit of exact values, or one that neighbouring values share.
    """
    evidence, sizes = fitted.evidence, [0.0]
    weights = fitted.weighed.weights
    fitted_share = fitted.weighed.ridge.shares[1].sum() / evidence.rows.counts.sum()
    is_broad = np.arange(len(weights)) < len(weights) - len(evidence.given)
    for reading in evidence.readings:
        some = reading.chosen(slice(CHUNK))
        whitened = some.whitened(evidence.waves, frame)
        residual = whitened @ np.append(-weights, 1)
        excess = np.mean(residual**2) - 1
        is_exact = reading.is_stated and reading.log_level < np.log(2 * LEAST_NOISE)
        if excess > 0 and (is_exact or _is_shared(residual, some, frame, fitted_share)):
            response = np.sum(whitened[:, :-1] ** 2 * is_broad) / len(residual)
            sizes.append(np.sqrt(excess / response))
    # The misfit is only what is left of it: the fit took in the rest, and misreads that.
    return 2 * max(sizes) * is_broad


def _is_shared(
    residual: np.ndarray, reading: Reading, frame: Frame, fitted_share: float
) -> bool:
    """Whether residuals correlate with their nearest neighbours', by three standard errors.

    Fitting pure noise leaves a negative correlation, of about the share that was fitted.
    """
    if len(residual) < 10:
        return False
    places = np.stack([reading.sites.points[name] for name in frame.coordinates], 1)
    weights = abs(reading.sums)
    middles = weights @ places / weights.sum(1).clip(1e-300)[:, None]
    scaled = middles / frame.lengths
    near = np.asarray(KDTree(scaled).query(scaled, 5)[1])
    is_other = near != np.arange(len(near))[:, None]
    products = (residual[:, None] * residual[near])[is_other]
    slack = fitted_share * np.mean(residual**2) * len(products)
    return abs(products.sum() + slack) > slack + 3 * np.sqrt(2 * np.sum(products**2))


def _search(
    waves: list[Chart],
    polynomials: list[Chart],
    readings: Sequence[Reading],
    frame: Frame,
) -> Fitted:
    """Start from several lengths, since fine detail looks like noise from afar."""
    dimension = max(len(chart.free) for chart in waves)
    charts = waves + polynomials if dimension else waves
    values, tried = sum(len(reading.values) for reading in readings), []
    for fineness in (1, 4, 16, 64):
        start = Settings(
            np.full(len(frame.lengths), -np.log(fineness)),
            np.log([0.1]),
            np.zeros(len(charts)),
            np.array([reading.rough_noise(0.03) for reading in readings]),
        )
        if fineness == 1 or 1 < fineness**dimension < 8 * values:
            tried.append(
                Evidence(charts, start, readings, frame, FEWEST_FEATURES).best(8)
            )
    best = min(tried, key=lambda fitted: fitted.cost)
    for _ in range(2):
        best = Evidence(charts, best.settings, readings, frame, FEWEST_FEATURES).best()
    # Polynomials must earn their place, but constants stay if a level goes unmeasured.
    needs = (need for reading in readings for need in reading.sites.coefficients)
    seen = {need.unknown for need in needs if not need.along}
    count = len(waves) + (len(seen) < len(frame.unknowns))
    if count >= len(charts):
        return best
    start = best.settings._replace(amplitudes=best.settings.amplitudes[:count])
    plain = Evidence(charts[:count], start, readings, frame, FEWEST_FEATURES).best()
    return plain if plain.cost < best.cost else best


def _metropolis(fitted: Fitted, generator: np.random.Generator) -> list[np.ndarray]:
    evidence, cost = fitted.evidence, fitted.cost
    vector = np.concatenate(fitted.settings)
    # Settings on a bound, as stated noise is, stay there.
    is_free = (evidence.pull < 1) * 1.0
    steps = np.linalg.inv(evidence.slopes(fitted, 0.1)[1]) * 1.5 / np.sqrt(len(vector))
    states = []
    for _ in range(STATES * STEPS_BETWEEN):
        trial = vector + is_free * (steps @ generator.normal(size=len(vector)))
        trial = evidence.low + abs(trial - evidence.low)
        trial = evidence.high - abs(evidence.high - trial)
        if (new := evidence.at(trial).cost) < cost + generator.exponential():
            vector, cost = trial, new
        states.append(vector)
    return states[STEPS_BETWEEN - 1 :: STEPS_BETWEEN]
