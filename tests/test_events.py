"""Switches, doses and events, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax as cx
from solving import assert_right, compilations

E = np.e


def pulsed(t, y, args):
    decay, height, starts, ends = args
    return -decay * y + height * jnp.sum((t > starts) & (t < ends))


def pulses(y0, ts, decay, height, starts, ends):
    return cx.solve(pulsed, y0, ts, (decay, height, np.array(starts), np.array(ends)))


def test_a_short_pulse_is_not_stepped_over():
    sol = pulses(1.0, [0, 1, 2], 1.0, 20.0, [1.0, 9], [1.05, 9])
    assert_right(sol, [1, 1 / E, 0.512566928898])


def test_a_state_at_rest_is_forced_later():
    sol = pulses(0.0, [0, 3, 30], 0.1, 3000.0, [1.0, 2], [1.5, 2.5])
    assert_right(sol, [0, 2651.076894355, 178.166981998])


def test_a_pulse_is_found_backward_in_time():
    sol = pulses(5.0, [3, 2, 0], 0.0, 20.0, [1.0, 2.5], [1.05, 2.6])
    assert_right(sol, [5, 3, 2])


KNOTS, HEIGHTS = np.array([0, 50, 50.001, 50.002, 100]), np.array([0, 0, 1e3, 0, 0])


@pytest.mark.parametrize(
    ("forcing", "integral"),
    [
        (lambda t: 1e3 * (t % 24 < 1e-3), 5),
        (lambda t: 1.0 * (jnp.sin(t) > 0.9999), 32 * np.arccos(0.9999)),
        (lambda t: jnp.interp(t, KNOTS, HEIGHTS), 1),
        (lambda t: jnp.exp(-(((t - 61.3) / 0.01) ** 2)) / 0.01, np.sqrt(np.pi)),
        (
            lambda t: jax.lax.fori_loop(
                0, 5, lambda i, total: total + 1e3 * ((t > i) & (t < i + 1e-3)), 0.0
            ),
            5,
        ),
    ],
    ids=["periodic", "curved", "table", "smooth", "loop"],
)
def test_switches_are_found_in_the_field(forcing, integral):
    sol = cx.solve(lambda t, y, _: forcing(t), 0.0, [0, 100])
    assert_right(sol, [0, integral])


@pytest.mark.parametrize("declared", [False, True])
def test_derivatives_in_a_switch_time(declared):
    def end(p):
        events = cx.Jump(p[1]) if declared else ()
        field = lambda t, y, p: -p[0] * (t <= p[1]) * y  # noqa: E731
        return cx.solve(field, 1.0, [0, 3], p, events=events).mean[-1]

    value, gradient = jax.value_and_grad(end)(jnp.array([0.5, 2.0]))
    np.testing.assert_allclose(value, 1 / E, rtol=1e-7)
    np.testing.assert_allclose(gradient, [-0.735758882343, -0.183939720586], rtol=1e-6)


def test_a_declared_jump_at_either_end():
    field = lambda t, y, _: [y[1] - y[0], 0]  # noqa: E731
    sol = cx.solve(field, [0.5, 0.5], [0, 1000], events=cx.Jump([0, 1000]))
    assert_right(sol, np.full((2, 2), 0.5))


def dosed(times, amounts, ts, **options):
    events = cx.Dose(times, amounts)
    return cx.solve(lambda t, y, _: -y, 0.0, ts, events=events, **options)


def superposed(times, amounts, ts):
    ages = np.subtract.outer(np.asarray(ts, float), times)
    return np.sum(np.where(ages >= -1e-12, amounts * np.exp(-ages), 0), axis=1)


DOSE_TS = [0, 0.3, 1, 3]


@pytest.mark.parametrize(
    "times",
    [[0, 0.5, 2], [2, 0.5, 0], [1, 1, 3], [0.1 + 0.2, 7, 0.3], [1, 1 + 1e-9, 2]],
    ids=["sorted", "unsorted", "repeated", "rounded and outside", "close"],
)
def test_doses_add_up(times):
    amounts = np.array([1.0, 2, 4])
    assert_right(dosed(times, amounts, DOSE_TS), superposed(times, amounts, DOSE_TS))


def test_new_doses_do_not_compile_again():
    dosed([0, 0.5, 2], [1, 2, 4], DOSE_TS)
    with compilations() as seen:
        dosed([0.1, 0.7, 2.5], [3, 2, 1], DOSE_TS)
    assert not seen


@pytest.mark.parametrize(
    "options",
    [{"dt": 0.07}, {"dense": True}, {"calibration": cx.PerStep(), "rtol": 1e-8}],
    ids=["fixed", "dense", "textbook"],
)
def test_doses_on_other_paths(options):
    times = [0, 0.5, 1]
    sol = dosed(times, 2.0, DOSE_TS, **options)
    np.testing.assert_allclose(sol.mean, superposed(times, 2, DOSE_TS), rtol=1e-6)


def test_samples_pass_through_doses():
    sol = dosed([0, 0.5, 2], [1, 2, 4], DOSE_TS)
    paths = np.asarray(sol.sample(jax.random.key(0), 2000))
    np.testing.assert_allclose(paths.std(axis=0)[1:], sol.std[1:], rtol=0.1)


@pytest.mark.parametrize("count", [3, 30], ids=["forward", "reverse"])
@pytest.mark.slow
def test_derivatives_in_doses(count):
    times, amounts = np.linspace(0.1, 2.9, count), np.linspace(1, 2, count)
    end = lambda times, amounts: dosed(times, amounts, [0, 3]).mean[-1]  # noqa: E731
    by_time, by_amount = jax.grad(end, (0, 1))(times, amounts)
    np.testing.assert_allclose(by_amount, np.exp(times - 3), rtol=1e-6)
    np.testing.assert_allclose(by_time, amounts * np.exp(times - 3), rtol=1e-5)


def test_a_reset_at_given_times():
    halve = cx.Jump([1, 2], lambda t, y, _: y / 2)
    sol = cx.solve(lambda t, y, _: y, 1.0, [0, 1, 3], events=halve)
    assert_right(sol, [1, E / 2, E**3 / 4])


BALL_TS = np.linspace(0, 3, 7)


def ball(height, drag=0.0, ts=BALL_TS, **options):
    bounce = cx.Event(lambda t, y, _: y[0], lambda t, y, _: [y[0], -0.8 * y[1]])
    field = lambda t, y, drag: [y[1], -9.81 - drag * y[1]]  # noqa: E731
    return cx.solve(field, [height, 0.0], ts, drag, events=bounce, **options)


def bounce_times(height, count):
    return np.sqrt(2 * height / 9.81) * (9 - 8 * 0.8 ** np.arange(count))


def test_a_ball_bounces_on_time():
    events = ball(1.0).events
    assert events.count == len(events.times) == 6
    assert np.all(abs(events.times - bounce_times(1, 6)) <= 3 * events.time_std + 1e-15)
    np.testing.assert_allclose(events.mean[0], [0, -np.sqrt(2 * 9.81)], atol=1e-9)


def test_event_times_have_honest_bars():
    rough, exact = (ball(1.0, 0.3, rtol=rtol).events for rtol in (1e-3, 1e-12))
    z = np.sqrt(np.mean(((rough.times - exact.times) / rough.time_std) ** 2))
    assert 0.1 < z < 2


def test_derivatives_through_bounces():
    def outputs(height):
        sol = ball(height)
        return jnp.append(sol.events.times[:6], sol.mean[-1, 0])

    slopes = jax.jacrev(outputs)(1.0)
    np.testing.assert_allclose(slopes[:6], bounce_times(1, 6) / 2, rtol=1e-6)
    difference = (outputs(1 + 1e-6) - outputs(1 - 1e-6)) / 2e-6
    np.testing.assert_allclose(slopes[6], difference[6], rtol=1e-5)


def test_members_of_a_batch_have_their_own_events():
    events = jax.vmap(lambda height: ball(height).events)(jnp.array([1.0, 4.0]))
    assert list(events.count) == [6, 2]
    np.testing.assert_allclose(events.times[1, :2], bounce_times(4, 2), rtol=1e-9)
    assert np.isnan(events.times[1, 2:]).all()


@pytest.mark.parametrize("floor", [0.0, 1.0, -37.3, 1e4])
@pytest.mark.parametrize("kept", [0.8, 0.5, 0.01, 0.0])
def test_a_ball_at_rest_does_not_fall_through_the_floor(floor, kept):
    bounce = cx.Event(
        lambda t, y, _: y[0] - floor, lambda t, y, _: [y[0], -kept * y[1]], direction=-1
    )
    field = lambda t, y, _: [y[1], -9.81]  # noqa: E731
    sol = cx.solve(field, [floor + 1, 0], [0, 6], events=bounce, throw=False)
    assert sol.result == cx.Result.too_many_events
    at_rest = np.sqrt(2 / 9.81) * (1 + kept) / (1 - kept)
    np.testing.assert_allclose(sol.stats["time_reached"], at_rest, rtol=1e-3)


def test_events_that_stop_and_events_that_only_count():
    events = [
        cx.Event(lambda t, y, _: y[0], lambda t, y, _: y, direction=1),
        cx.Event(lambda t, y, _: t * y[0] - 15),
    ]
    sol = cx.solve(lambda t, y, _: [y[1], -y[0]], [1, 0], [0, 10, 30], events=events)
    assert sol.result == cx.Result.event
    assert list(sol.events.index) == [0, 0, 0, 1]
    rises, last = sol.events.times[:3], sol.events.times[3]
    np.testing.assert_allclose(rises, np.pi * np.array([1.5, 3.5, 5.5]), rtol=1e-7)
    np.testing.assert_allclose(last * np.cos(last), 15, rtol=1e-6)
    assert np.isfinite(sol.mean[1]).all() and np.isnan(sol.mean[2]).all()


def test_a_condition_that_wiggles_faster_than_the_solution():
    tick = cx.Event(lambda t, y, _: jnp.sin(y), lambda t, y, _: y)
    sol = cx.solve(lambda t, y, _: 1.0, 0.5, [0, 100], events=tick)
    np.testing.assert_allclose(sol.events.times, np.pi * np.arange(1, 32) - 0.5)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (lambda: [lambda t, y, _: y[0]], "cx.Event"),
        (lambda: cx.Event(lambda t, y, _: y[0] > 0), "passes through zero"),
        (lambda: cx.Event(lambda t, y: y[0]), "condition"),
        (lambda: cx.Event(lambda t, y, _: y[0], direction=2), "direction"),
        (lambda: cx.Jump(1, lambda t, y, _: y[0]), "reset"),
        (lambda: cx.Jump([1, np.nan]), "times"),
        (lambda: cx.Dose([1, 2], [1, 2, 3]), "amount"),
    ],
)
def test_bad_events_are_named(events, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cx.solve(lambda t, y, _: -y, [1, 2], [0, 3], events=events())


@pytest.mark.parametrize("x64", [True, False])
def test_hundreds_of_events_do_not_drift(x64):
    spike = cx.Event(lambda t, y, _: y - 1, lambda t, y, _: 0.0, direction=1)
    with jax.enable_x64(x64):
        events = cx.solve(lambda t, y, _: 2 - y, 0, [0, 200], events=spike).events
    errors = abs(np.asarray(events.times) - np.log(2) * np.arange(1, 289))
    assert np.all(errors <= 2 * np.asarray(events.time_std))
    assert errors.max() < (1e-6 if x64 else 1e-3)


def test_a_pulse_whose_tails_overflow_is_found():
    def pulse(t, y, _):
        return 5e3 / jnp.cosh((t - 0.37) / 1e-4) ** 2

    assert float(cx.solve(pulse, 0.0, [0, 1]).mean[-1]) == pytest.approx(1, rel=1e-5)
