import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import credax as cx
from harness import honesty, is_honest
from solving import compilations

KEY = jax.random.key(0)
TS = np.linspace(0, 1, 41)


def general(t, y, args):
    """Every second-order problem that shares this form shares one compilation."""
    a, b, c, d, e = args[0]
    u, v = y
    return [v, a * u + b * v + c * v**2 + d * jnp.exp(u) + e]


def mixed(ya, yb, args):
    return jnp.sum(args[1] * jnp.array([*ya, *yb, -1])[None], axis=1)


def solved(terms, rows, guess=(0, 0), ts=TS, **options):
    args = np.array(terms, float), np.array(rows, float)
    return cx.solve_bvp(general, mixed, list(guess), ts, args, **options)


def ends(first, last):
    return [[1, 0, 0, 0, first], [0, 0, 1, 0, last]]


def assert_honest(mean, std, truth, error=2e-6):
    scale = abs(truth).max()
    assert abs(mean - truth).max() <= error * scale
    assert is_honest(*honesty(mean, std, truth, 1e-14 * scale))


@pytest.mark.parametrize("eps", [1e-1, 1e-2, 1e-3])
def test_a_boundary_layer(eps):
    sol = solved([0, 1 / eps, 0, 0, 0], ends(1, 0))
    truth = np.expm1((TS - 1) / eps) / np.expm1(-1 / eps)
    assert_honest(sol.mean[:, 0], sol.std[:, 0], truth)
    assert sol.stats["steps"] < 50


@pytest.mark.parametrize("eps", [1e-1, 1e-3])
def test_a_corner_layer_from_a_constant_guess(eps):
    away = (TS - 0.745) / eps
    truth = 1 + eps * (np.logaddexp(away, -away) - np.log(2))
    sol = solved([0, 0, -1 / eps, 0, 1 / eps], ends(truth[0], truth[-1]))
    assert_honest(sol.mean, sol.std, np.c_[truth, np.tanh(away)])


@pytest.mark.parametrize(("guess", "bracket"), [(0, (0, 4)), (3, (5, 20))])
def test_the_guess_chooses_between_bratus_solutions(guess, bracket):
    angle = scipy.optimize.brentq(
        lambda x: x - 2**0.5 * np.cosh(x / 4), *bracket, xtol=1e-15
    )
    truth = 2 * np.log(np.cosh(angle / 4) / np.cosh((TS - 0.5) * angle / 2))
    sol = solved([0, 0, 0, -1, 0], ends(0, 0), (guess, 0))
    assert_honest(sol.mean[:, 0], sol.std[:, 0], truth)


@given(st.floats(-3, 3), st.floats(-12, 12), st.floats(-3, 1.5), st.booleans())
def test_units_and_direction_change_nothing(decades, size, rate, is_backward):
    span, size, rate = 10.0 ** (3 * decades), 10.0**size, 10.0**rate
    ts = span * (TS[::-1] if is_backward else TS)
    rows = [[0, 0, 1, 0, size], [0, 1, 0, 0, 0]]
    rows = [[1, 0, 0, 0, size], [0, 0, 0, 1, 0]] if is_backward else rows
    terms = np.array([(rate / span) ** 2, 0, 0, 0, 0])
    sol = cx.solve_bvp(linear, mixed, [0, 0], ts, (terms, np.array(rows, float)))
    truth = size * np.cosh(rate * ts / span) / np.cosh(rate)
    assert np.all(abs(sol.mean[:, 0] - truth) <= 2 * sol.std[:, 0])
    assert sol.std[:, 0].max() < 3e-6 * size


def linear(t, y, args):
    return [y[1], args[0][0] * y[0]]


@pytest.mark.parametrize("size", [0, 1e-30])
def test_a_solution_far_smaller_than_the_guess(size):
    sol = solved([-49, 0, 0, 0, 0], ends(0, size), (1, 1))
    np.testing.assert_allclose(
        sol.mean[:, 0], size * np.sin(7 * TS) / np.sin(7), atol=2e-36
    )


def test_coupled_conditions():
    sol = solved([4, 0, 0, 0, 0], [[1, 0, -1, 0, 0], [0, 1, 0, -1, -1]])
    assert_honest(sol.mean[:, 0], sol.std[:, 0], np.cosh(2 * TS - 1) / (4 * np.sinh(1)))


def test_the_bars_are_honest_at_the_ends_alone():
    sol = solved([-144, 0, 0, 0, 0], ends(0, 1), ts=[0, 1])
    assert_honest(sol.mean[:, 1], sol.std[:, 1], 12 * np.cos([0, 12]) / np.sin(12))


def test_a_tolerance_is_met():
    for rtol in (1e-3, 1e-11):
        sol = solved([400, 0, 0, 0, 0], ends(1, 0), rtol=rtol)
        truth = np.sinh(20 * (1 - TS)) / np.sinh(20)
        assert_honest(sol.mean[:, 0], sol.std[:, 0], truth, rtol)


def test_new_numbers_do_not_compile():
    solved([1, 0, 0, 0, 0], ends(1, 0))
    with compilations() as compiled:
        solved([2, 0, 0, 1, 0], ends(0, 2), (1, 1), 2 * TS, rtol=1e-8)
    assert not compiled


def test_the_solution_is_that_of_solve():
    sol = solved([400, 0, 0, 0, 0], ends(1, 0))
    assert isinstance(sol, cx.Solution) and "succeeded" in repr(sol)
    assert sol.to_pandas().shape == (41, 4)
    np.testing.assert_allclose(
        sol.evaluate(TS[[7, 3]]).mean, sol.mean[np.array([7, 3])]
    )
    errors = (sol.sample(KEY, 2000) - sol.mean[None])[:, 1:10]
    np.testing.assert_allclose(errors.std(axis=0), sol.std[1:10], rtol=0.1)


@pytest.mark.slow
def test_the_covariance_is_that_of_the_samples():
    sol = solved([400, 0, 0, 0, 0], ends(1, 0))
    errors = (sol.sample(KEY, 4000) - sol.mean[None])[:, 3] / sol.std[None, 3]
    correlation = sol.cov[3] / np.outer(sol.std[3], sol.std[3])
    np.testing.assert_allclose(np.cov(errors.T), correlation, atol=0.08)


@pytest.mark.parametrize(
    ("terms", "rows", "result"),
    [
        ([0, 0, 0, -4, 0], ends(0, 0), "no_convergence"),
        ([0, 0, 0, 0, 0], [[0, 1, 0, 0, 0], [0, 0, 0, 1, 0]], "singular"),
        ([1, 0, 0, 0, 0], [[1, 0, 0, 0, 1], [2, 0, 0, 0, 2]], "singular"),
        ([-(np.pi**2), 0, 0, 0, 0], ends(0, 0), "singular"),
        ([-(np.pi**2), 0, 0, 0, 0], ends(0, 1), "singular"),
        ([np.nan, 0, 0, 0, 0], ends(0, 1), "guess_not_finite"),
    ],
)
def test_a_failure_names_its_cause(terms, rows, result):
    result = getattr(cx.Result, result)
    sol = solved(terms, rows, throw=False)
    assert sol.result == result and np.isnan(sol.mean).all()
    with pytest.raises(cx.SolveError, match=cx.Result[result][:30]):
        solved(terms, rows)


@pytest.mark.slow
def test_too_few_steps_are_a_failure():
    with pytest.raises(cx.SolveError, match="`max_steps`"):
        solved([0, 1000, 0, 0, 0], ends(1, 0), max_steps=5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bc": lambda a, b, _: a[0]}, "returned 1 real numbers, but 2 are needed"),
        ({"bc": lambda a, b, _: [a, b]}, "returned 4 real numbers, but 2 are needed"),
        ({"args": cx.Unknown(1.0)}, "1 for the cx.Unknown"),
        ({"bc": lambda a, b: a}, r"bc\(ya, yb, args\)"),
        ({"bc": lambda a, b, _: a == b}, "residuals"),
        ({"guess": np.zeros((2, 41))}, "time as the first axis"),
        ({"guess": [0, np.nan]}, "`guess` holds NaN"),
        ({"ts": [1, 1]}, "two different times"),
        ({"ts": [0, 2, 1]}, "sorted"),
        ({"rtol": 0}, "`rtol`"),
        ({"max_steps": 10**8}, "Lower `max_steps`"),
        ({"args": {"k": 1.0}, "continuation": (1.0, 2.0)}, "`continuation`"),
    ],
)
def test_bad_input_is_named(changes, message):
    usual = {"f": lambda t, y, _: [y[1], y[0]], "bc": lambda a, b, _: [a[0], b[0] - 1]}
    with pytest.raises((TypeError, ValueError), match=message):
        cx.solve_bvp(**usual | {"guess": [0, 0], "ts": TS} | changes)


def test_an_eigenvalue_of_mathieus_equation_in_second_order():
    ts = np.pi * TS
    sol = cx.solve_bvp(
        cx.SecondOrder(lambda t, y, v, p: (2 * p["q"] * jnp.cos(2 * t) - p["a"]) * y),
        lambda a, b, _: [a[1], b[1], a[0] - 1],
        (np.cos(4 * ts), -4 * np.sin(4 * ts)),
        ts,
        {"q": 5, "a": cx.Unknown(15)},
    )
    found = sol.unknowns["a"]
    assert abs(found.mean - scipy.special.mathieu_a(4, 5)) <= 2 * found.std < 1e-6
    truth = scipy.special.mathieu_cem(4, 5, np.degrees(ts))[0]
    assert_honest(sol.mean[0], sol.std[0], truth / truth[0])


@pytest.mark.slow
def test_a_high_mode_is_that_of_the_guess():
    rate = 200 * np.pi
    sol = cx.solve_bvp(
        cx.SecondOrder(lambda t, y, v, square: -square * y),
        lambda a, b, _: [a[0], b[0], a[1] - 1],
        lambda t: (jnp.sin(rate * t) / rate, jnp.cos(rate * t)),
        TS,
        cx.Unknown(1.001 * rate**2),
    )
    assert float(sol.unknowns.mean) == pytest.approx(rate**2, rel=1e-9)


@pytest.mark.slow
def test_the_free_period_of_van_der_pols_cycle():
    sol = cx.solve_bvp(
        lambda t, y, period: period * jnp.array([y[1], (1 - y[0] ** 2) * y[1] - y[0]]),
        lambda a, b, _: (a - b, a[1]),
        lambda t: [2 * jnp.cos(2 * jnp.pi * t), -2 * jnp.sin(2 * jnp.pi * t)],
        TS,
        cx.Unknown(6.0),
    )
    # Amore, Boyd and Fernández (2018).
    assert (
        abs(sol.unknowns.mean - 6.66328685932313) <= 2 * sol.unknowns.std + 1e-14 < 1e-8
    )


@pytest.mark.slow
def test_a_singular_end_and_a_complex_state_in_a_dictionary():
    def f(t, y, _):
        return {"u": y["v"], "v": -2 * y["v"] / t - (y["u"] / 1j) ** 5 * 1j}

    sol = cx.solve_bvp(
        f, lambda a, b, _: [a["v"], b["u"] - 0.75**0.5 * 1j], {"u": 0.9j, "v": 0j}, TS
    )
    assert_honest(sol.mean["u"], sol.std["u"], 1j / np.sqrt(1 + TS**2 / 3))


def test_a_thin_source_is_found_and_its_place_has_a_derivative():
    def middle(place):
        source = cx.SecondOrder(lambda t, y, v, _: -1e4 * (abs(t - place) < 5e-5))
        sol = cx.solve_bvp(
            source, lambda a, b, _: [a[0], b[0]], (0, 0), TS, max_steps=40
        )
        return sol.mean[0][20]

    np.testing.assert_allclose(
        jax.value_and_grad(middle)(0.123), [0.0615, 0.5], rtol=1e-9
    )


@pytest.mark.slow
def test_a_jump_in_the_state_has_honest_bars():
    for level in np.linspace(0.2, 0.8, 7):
        sol = cx.solve_bvp(
            lambda t, y, level: jnp.where(y < level, 1.0, 3.0),
            lambda a, b, _: a,
            0.0,
            TS,
            level,
        )
        truth = np.maximum(TS, 3 * TS - 2 * level)
        assert (
            np.all(abs(sol.mean - truth) <= 2 * sol.std + 1e-15)
            and sol.std.max() < 1e-5
        )


def test_continuation_follows_a_branch_and_stalls_at_its_fold():
    def upper(target, **options):
        return cx.solve_bvp(
            cx.SecondOrder(lambda t, y, v, k: -k * jnp.exp(y)),
            lambda a, b, _: [a[0], b[0]],
            (np.sin(np.pi * TS) * 2, 0),
            TS,
            target,
            continuation=3,
            **options,
        )

    angle = scipy.optimize.brentq(
        lambda x: x - 2e-6**0.5 * np.cosh(x / 4), 5, 99, xtol=1e-14
    )
    assert upper(1e-6).mean[0][20] == pytest.approx(
        2 * np.log(np.cosh(angle / 4)), rel=1e-6
    )
    sol = upper(4.0, throw=False)
    assert sol.result == cx.Result.continuation_stalled
    assert 3 * (4 / 3) ** sol.stats["continued"] == pytest.approx(3.513830719, rel=1e-3)


def fin(args, ts=TS, **options):
    return cx.solve_bvp(
        cx.SecondOrder(lambda t, y, v, args: args[0] ** 2 * y),
        lambda a, b, args: [a[0] - args[1], b[1]],
        (0, 0),
        ts,
        args,
        **options,
    )


def exact_fin(args, ts=TS):
    return args[1] * jnp.cosh(args[0] * (ts[-1] - ts)) / jnp.cosh(args[0] * ts[-1])


def test_derivatives_in_a_batch_even_where_the_solution_is_zero():
    def slopes(solve):
        def middle(x):
            return solve((x[0], x[1]), x[2] * TS)[2]

        return jax.jit(jax.vmap(jax.grad(middle)))(np.array([[2, 1, 1.5], [60, 0, 1]]))

    found = slopes(lambda *x: fin(*x, max_steps=40).mean[0])
    np.testing.assert_allclose(found, slopes(exact_fin), rtol=2e-5, atol=1e-12)


def test_a_batch_with_a_library_call_a_large_mesh_and_a_failure():
    def middle(rate):
        f = cx.SecondOrder(lambda t, y, v, _: -(rate**2) * jnp.sort(y))
        ends = lambda a, b, _: [a[0], b[0] - 1]  # noqa: E731
        return cx.solve_bvp(f, ends, ([0], [0]), TS, throw=False).mean[0][20, 0]

    rates = np.array([2, 300, np.nan])
    exact = np.sin(rates / 2) / np.sin(rates)
    np.testing.assert_allclose(jax.vmap(middle)(rates), exact, rtol=1e-5)


@pytest.mark.slow
def test_second_derivatives():
    found = jax.hessian(lambda x: fin(x, max_steps=40).mean[0][20])(jnp.array([2, 1.5]))
    exact = jax.hessian(lambda x: exact_fin(x)[20])(jnp.array([2, 1.5]))
    np.testing.assert_allclose(found, exact, rtol=1e-6, atol=1e-12)


@pytest.mark.slow
def test_a_gradient_in_many_parameters():
    modes = np.pi * np.arange(1, 21)

    def middle(weights):
        source = cx.SecondOrder(lambda t, y, v, _: -weights @ jnp.sin(modes * t))
        return cx.solve_bvp(source, lambda a, b, _: [a[0], b[0]], (0, 0), TS).mean[0][
            10
        ]

    exact = np.sin(modes / 4) / modes**2
    np.testing.assert_allclose(jax.grad(middle)(1 / modes), exact, atol=1e-8)


def test_an_uncertain_boundary_value_propagates():
    sol = fin((2.0, cx.Gaussian(1.0, std=0.1)), max_steps=40)
    np.testing.assert_allclose(sol.mean[0], exact_fin((2, 1)), rtol=1e-7)
    np.testing.assert_allclose(sol.std[0], exact_fin((2, 0.1)), rtol=1e-6)
    assert sol.std_parts["solver"][0].max() < 1e-7


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "tolerance"), [(None, 1e-4), (cx.Linearised(), 1e-2)])
def test_an_uncertain_parameter_propagates(rule, tolerance):
    sol = fin((cx.Gaussian(2.0, std=0.1), 1.0), propagation=rule, max_steps=40)
    points, weights = np.polynomial.hermite_e.hermegauss(20)
    tips = 1 / np.cosh(2 + 0.1 * points)
    std = np.sqrt(np.cov(tips, aweights=weights, ddof=0))
    assert sol.mean[0][-1] == pytest.approx(
        np.average(tips, weights=weights), rel=tolerance
    )
    assert sol.std[0][-1] == pytest.approx(std, rel=tolerance)


@pytest.mark.slow
def test_an_uncertain_eigenvalue_stays_on_its_mode():
    sol = cx.solve_bvp(
        cx.SecondOrder(lambda t, y, v, args: -args[1] / args[0] ** 2 * y),
        lambda a, b, _: [a[0], b[0], a[1] - 1],
        (np.sin(3 * TS) / 3, np.cos(3 * TS)),
        TS,
        (cx.Gaussian(1.0, std=0.18), cx.Unknown(9.0)),
        max_steps=40,
    )
    assert float(sol.unknowns[1].mean) == pytest.approx(
        np.pi**2 * (1 + 0.18**2), rel=1e-5
    )
    assert sol.std[0].max() < 1e-7


@pytest.mark.slow
def test_an_uncertain_input_leaves_a_hard_problem_solvable():
    corner = cx.SecondOrder(lambda t, y, v, _: 1e3 * (1 - v**2))
    ends = lambda a, b, last: [a[0] - 0.7, b[0] - last]  # noqa: E731
    sol = cx.solve_bvp(
        corner, ends, (0, 0), TS, cx.Gaussian(0.3, std=1e-3), max_steps=128
    )
    np.testing.assert_allclose(sol.mean[0][np.array([10, 36])], [0.45, 0.2], rtol=1e-5)
    assert float(sol.std[0][36]) == pytest.approx(1e-3, rel=1e-3)


@pytest.mark.slow
def test_a_large_system_on_a_large_mesh():
    rates = np.linspace(20, 300, 6)
    sol = cx.solve_bvp(
        lambda t, y, _: (y[1], -(rates**2) * y[0]),
        lambda a, b, _: (a[0], b[0] - np.sin(rates)),
        (np.zeros(6), np.zeros(6)),
        TS,
    )
    assert sol.stats["steps"] > 128
    assert_honest(sol.mean[0], sol.std[0], np.sin(np.outer(TS, rates)))


@pytest.mark.slow
def test_float32():
    with jax.enable_x64(False):
        sol = fin((20.0, 1.0))
    assert sol.mean[0].dtype == np.float32
    assert np.all(abs(sol.mean[0] - exact_fin((20, 1))) <= 2 * sol.std[0])
    assert sol.std[0].max() < 1e-4
