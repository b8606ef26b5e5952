"""The keywords that the likelihood, its distribution and the assimilation share."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

from jax import Array
from jaxtyping import ArrayLike, PyTree

from credax.infer.filtering import Filter
from credax.ode.pose import Options


class Keywords(TypedDict, total=False):
    """`log_likelihood` describes them."""

    t0: Any
    process_std: PyTree | None
    process_cov: ArrayLike | None
    data_adaptive: bool
    method: Any
    solver: Any
    key: Array | None
    gate: ArrayLike | None
    angles: PyTree | None
    observed_angles: PyTree | None
    dt: ArrayLike | None
    dtmax: ArrayLike | None
    rtol: ArrayLike | None
    atol: PyTree | None
    events: Any
    mass: PyTree | None
    invariants: Callable[..., PyTree] | None
    max_steps: int | None
    max_events: int | None


class Choices(NamedTuple):
    """Those that are not the solver's."""

    t0: Any = None
    process_std: Any = None
    process_cov: Any = None
    data_adaptive: bool = False
    method: Filter | None = None
    key: Any = None
    gate: Any = None
    angles: Any = None
    observed_angles: Any = None


def with_filter(keywords: Keywords, default: Filter | None) -> Any:
    """With a filter, or the `default`, as the `method`, and any other as the `solver`."""
    method = keywords.get("method")
    if isinstance(method, Filter):
        return keywords
    if method is not None and keywords.get("solver") is not None:
        raise TypeError(
            f"With `solver`, `method` must be such as cx.EnKF(), not {method!r}."
        )
    return keywords | {"method": default, "solver": keywords.get("solver", method)}


def split(keywords: Keywords) -> tuple[Choices, Options]:
    if unknown := keywords.keys() - Keywords.__optional_keys__:
        raise TypeError(
            f"There is no keyword `{min(unknown)}`. Those for the model and its solver "
            f"are {', '.join(Keywords.__annotations__)}."
        )
    given = dict(with_filter(keywords, None))
    choices = Choices(**{x: given.pop(x) for x in Choices._fields if x in given})
    solver = given.pop("solver", None)
    return choices, Options(**given, method=solver, throw=False)
