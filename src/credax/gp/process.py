"""The Gaussian process that users condition and ask."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import eval_context

from credax.fitting import Fit
from credax.gauss.checks import Numbers, as_key, is_traced
from credax.gp import queries, residuals
from credax.gp.averaged import Averaged, doubts
from credax.gp.functionals import Functional, Term, as_functional, nodes
from credax.gp.information import Data, Information, flattened
from credax.gp.kernels import changed
from credax.gp.nonlinear import Start
from credax.gp.operators import Expression
from credax.gp.parameters import Parameter, filled
from credax.gp.posterior import targets
from credax.gp.priors import Independent, Prior
from credax.gp.rows import count_sites
from credax.gp.search import Estimates, estimate
from credax.gp.solving import (
    Solved,
    linearisation,
    ordered,
    require_size,
    require_sound,
    solve,
)
from credax.gp.survey import UNDER_TRACE, Survey

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpyro.distributions import Distribution

# The step, in stds, over which the field's change with a parameter is measured.
NUDGE = 0.25


class GP(eqx.Module):
    """A belief about unknown functions.

    Its methods take a functional, such as `u.at(x=xs)` or a `gp.integral`. An expression
    and its points will do too: `process.mean(u, x=xs)`.

    Args:
        unknowns: One of `gp.unknowns`, a list of them, or a dictionary from each to its
            kernel. They are independent until conditioned. Or a `gp.Prior` of your own.
        kernel: By default `Matern()`, with everything fitted.
        mean: A number, an expression in the coordinates, or a dictionary of those by
            unknown. By default the level of the values if `std` is fitted, and else zero.

    Attributes:
        information: All that it was conditioned on.
        parameters: Every number that was fitted, by name.
    """

    information: tuple[Information, ...]
    parameters: dict[str, Numbers]
    _open: Prior  # as it was given
    _held: dict[str, Numbers]  # parameters that are no longer fitted
    _closed: tuple[Prior, tuple[Information, ...]] | None  # with numbers throughout
    _solved: Solved | None
    _estimates: Estimates | None
    _nudged: tuple["GP", ...]  # along each direction in which parameters are uncertain
    _doubts: (
        tuple[Any, dict[str, Array]] | None
    )  # a model, and draws of its open numbers

    def __init__(self, unknowns: Any, kernel: Any = None, mean: Any = None) -> None:
        if not isinstance(unknowns, Prior):
            unknowns = Independent(unknowns, kernel, mean)
        elif kernel is not None or mean is not None:
            raise TypeError("A gp.Prior has its own `kernel` and `mean`.")
        self._open, self.information, self._nudged = unknowns, (), ()
        self.parameters, self._held = {}, {}
        self._closed = self._solved = self._estimates = self._doubts = None

    def condition(self, *information: Information | Sequence[Any]) -> "GP":
        """The process that also knows these equations and data.

        Whatever was left open, in a kernel, as a `Parameter` or as a `noise_std`, is fitted
        to all the information so far. So conditioning in stages equals doing it at once.
        """
        if not (new := flattened(information)):
            return self
        given = ordered([*self.information, *filled(new, self._held)])
        model = self._completed(given, [each.functional for each in given])
        require_size(*model)
        values, at, estimates, draws = {}, None, None, None
        if nodes(model, Parameter):
            if is_traced(model):
                raise TypeError(UNDER_TRACE)
            with eval_context():  # numbers that jit closes over are still numbers
                values, at, estimates = estimate(*model)
                model = model[0], residuals.loosened(model, values, at)
                draws = doubts(model, values)
        start = changed(
            self, information=given, _estimates=estimates, _nudged=(), _doubts=None
        )
        process = start._with(model, values, at)
        if not is_traced(process._solved):
            require_sound(process._outcome, given)
        nudged = (start._with(model, x, at) for x in _nudges(model, values, estimates))
        return changed(process, _nudged=tuple(nudged), _doubts=draws)

    def mean(self, what: Any, /, **points: Any) -> Array:
        """The posterior mean, shaped like the points."""
        functional = as_functional(what, points)
        return self._ask(queries.mean, functional).reshape(functional.shape)

    def std(self, what: Any, /, **points: Any) -> Array:
        """The standard deviation, which includes the doubt about fitted numbers."""
        functional = as_functional(what, points)
        variance = self._ask(queries.variance, functional)
        variance += sum(x**2 for x in self._shifts(functional))
        return jnp.sqrt(variance).reshape(functional.shape)

    def cov(self, what: Any, /, **points: Any) -> Array:
        """The covariance of the flattened values."""
        functional = as_functional(what, points)
        shifts = (jnp.outer(x, x) for x in self._shifts(functional))
        return sum(shifts, self._ask(queries.covariance, functional))

    def sample(self, key: Array, what: Any, count: int = 1, /, **points: Any) -> Any:
        """Joint samples, along a new first axis. A list of functionals gives a list."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise TypeError(f"`count` must be a positive whole number, not {count!r}.")
        is_many = isinstance(what, list | tuple)
        each = [as_functional(x, points) for x in (what if is_many else [what])]
        own, *keys = jax.random.split(as_key(key), 1 + len(self._nudged))
        draws = self._ask(lambda *x: queries.draws(*x, own, count), *each).T
        for other, shift in zip(keys, self._shifts(*each), strict=True):
            draws += jnp.outer(jax.random.normal(other, (count,)), shift)
        ends = np.cumsum([x.size for x in each])[:-1]
        samples = [
            self.mean(x)[None] + part.reshape(count, *x.shape)
            for x, part in zip(each, jnp.split(draws, ends, 1), strict=True)
        ]
        return samples if is_many else samples[0]

    def distribution(self, what: Functional, noise_std: Any) -> "Distribution":
        """That of the flattened, noisy values, for `numpyro.sample`."""
        from numpyro.distributions import MultivariateNormal

        _, noise = targets([Data(what, 0.0, noise_std)])
        root = queries.root(self.cov(what) + jnp.diag(noise**2))
        return MultivariateNormal(self.mean(what).ravel(), scale_tril=root)

    def plot(self, expression: Expression, where: Any, **options: Any) -> "Axes":
        """Draw the mean and its spread over a box or a polygon, of one range or two.

        Along a line, `options` are `ax`, `level`, `magnify` and those of `ax.plot`.
        """
        from credax.gp.plots import plot

        return plot(self, expression, where, **options)

    @property
    def log_marginal_likelihood(self) -> Array:
        """The log-density of all the information, by which kernels are judged."""
        solved = self._outcome
        return jnp.where(solved.is_sound, solved.logs.sum(), -jnp.inf)

    @property
    def log_likelihood(self) -> Array:
        """That of the data given the equations, by which their coefficients are judged."""
        solved = self._outcome
        is_data = np.array([not each.is_law for each in self.information])
        return jnp.where(solved.is_sound, solved.logs.sum(where=is_data), -jnp.inf)

    @property
    def fit(self) -> Fit:
        """The `Parameter`s with their standard errors. Print it for a table."""
        if (found := self._estimates) is None:
            raise ValueError(
                "No gp.Parameter was fitted. For the rest see `.parameters`."
            )
        values = np.array([self.parameters[name] for name in found.names])
        return Fit(
            dict(zip(found.names, values, strict=True)),
            dict(zip(found.names, np.sqrt(np.diag(found.cov)), strict=True)),
            found.cov,
            found.names,
            float(self.log_likelihood),
            bool(found.has_converged),
            values,
            (found.low, found.high),
            found.is_pressed,
        )

    @property
    def prior(self) -> "GP":
        """The process with the fitted kernels and means, and no information."""
        return GP(self._open if self._closed is None else self._closed[0])

    def fixed(self) -> "GP":
        """The same process, but that conditioning it further fits no number again."""
        if self._closed is None:
            return self
        prior, information = self._closed
        return changed(
            self, _open=prior, information=information, _held=self.parameters
        )

    def __repr__(self) -> str:
        count = sum(each.functional.size for each in self.information)
        fitted = (
            f"\n  {name} = {value:.4g}"
            for name, value in self.parameters.items()
            if not is_traced(value)
        )
        return f"GP given {count} values" + "".join(fitted)

    @property
    def _outcome(self) -> Solved:
        if self._solved is None:
            raise ValueError("The GP has no information yet. Call `condition` first.")
        return self._solved

    def _completed(
        self, information: Sequence[Information], functionals: Sequence[Functional]
    ) -> tuple[Prior, tuple[Information, ...]]:
        if jnp.result_type(float) != np.float64:
            raise TypeError(
                "credax.gp needs double precision, since exact equations lose half the "
                'digits. Run jax.config.update("jax_enable_x64", True) first.'
            )
        terms = [term for functional in functionals for term in functional.terms]
        survey = Survey(self._open, information, terms)
        prior = _checked(_checked(self._open, terms).completed(survey), terms)
        return prior, tuple(map(survey.with_noise, information))

    def _with(self, model: Any, values: dict[str, Numbers], at: Start | None) -> "GP":
        closed, values = filled(model, values), self._held | values
        prior, given = closed
        solved = solve(prior, given, linearisation(prior, given, at), 0.0)
        return changed(self, parameters=values, _closed=closed, _solved=solved)

    def _ask(self, query: Callable[..., Array], *functionals: Functional) -> Array:
        functionals = filled(functionals, self.parameters)
        if stray := nodes(functionals, Parameter):
            raise ValueError(
                f"{stray[0]} was in none of the information, so it has no value."
            )
        if self._closed is None or self._solved is None:
            return query(self._completed((), functionals)[0], functionals, 0)
        prior, information = self._closed
        _checked(prior, [term for each in functionals for term in each.terms])
        count = count_sites([each.functional for each in information])
        posterior = self._solved.posterior
        if self._doubts is not None and query is not queries.mean:
            posterior = Averaged(posterior, *self._doubts, count)
        found = query(posterior, functionals, count)
        if not is_traced(self._solved.flaws):
            return found
        return eqx.error_if(
            found,
            ~self._solved.is_sound,
            "The GP could not be conditioned. Make the same call outside jit for the cause.",
        )

    def _shifts(self, *functionals: Functional) -> list[Array]:
        """How the mean moves with one std of the parameters, in each direction."""
        processes = (self, *self._nudged) if self._nudged else ()
        means = [x._ask(queries.mean, *functionals) for x in processes]
        return [(x - means[0]) / NUDGE for x in means[1:]]


def _checked(prior: Prior, terms: Sequence[Term]) -> Prior:
    for term in terms:
        prior.check(term)
    return prior


def _nudges(model: Any, values: dict, estimates: Estimates | None) -> list[dict]:
    """Parameters a step away along each column of a root of their covariance."""
    if estimates is None:
        return []
    prior, information = model
    in_rows = nodes([each.functional for each in information], Parameter, "name")
    is_known = np.isfinite(variances := np.diag(estimates.cov)) & (variances > 0)
    names = np.array(estimates.names)
    if lost := [x for x in names[np.isinf(variances)] if x in in_rows]:
        raise ValueError(
            f"The information does not pin down {', '.join(lost)}. Add data that depend on "
            "it, fix another parameter, or give a `guess` nearer the truth."
        )
    some = is_known & np.isin(names, [*in_rows, *nodes(prior, Parameter, "name")])
    centre, found = np.array([values[name] for name in names[some]]), []
    for step in NUDGE * np.linalg.cholesky(estimates.cov[np.ix_(some, some)]).T:
        is_inside = (estimates.low[some] < centre + step) & (
            centre + step < estimates.high[some]
        )
        point = centre + step if is_inside.all() else centre - step
        found.append(
            values
            | dict(zip(names[some].tolist(), map(np.asarray, point), strict=True))
        )
    return found
