"""Which components and times of a solution are drawn."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from . import variables
from .variables import Variable


def choose(
    leaves: Sequence[Variable],
    labels: Sequence[str] | None,
    components: Sequence[str | int] | None,
    most: int,
    preferred: Collection[object] = (),
) -> tuple[list[Variable], str]:
    """The real components to draw, and a line for the title if some are left out.

    Unless `components` says otherwise, those with `preferred` names are drawn, or
    else of too many sensors, some that have data.
    """
    parts, note = variables.components(leaves), ""
    if labels is not None:
        parts = _relabel(parts, labels)
    if components is not None:
        parts = _pick(parts, components)
    elif wanted := [part for part in parts if part.name in preferred]:
        parts = wanted
    elif len(parts) > most:
        pool = [p for p in parts if p.points and not np.isnan(p.points.values).all()]
        pool, count = pool or parts, len(parts)
        parts = [pool[i] for i in evenly(len(pool), most)]
        note = f"\n{len(parts)} of {count} components"
    return [real for part in parts for real in _real_parts(part)], note


def reached(parts: Sequence[Variable]) -> np.ndarray:
    """The rows that hold values. Those after a failure are all NaN."""
    finite = [np.isfinite(p.mean).reshape(len(p.mean), -1).any(axis=1) for p in parts]
    return np.flatnonzero(np.any(finite, axis=0))


def _relabel(parts: list[Variable], labels: Sequence[str]) -> list[Variable]:
    labels = [labels] if isinstance(labels, str) else labels
    if len(labels) != len(parts):
        raise ValueError(
            f"labels needs a name for each of the {len(parts)} components; "
            f"got {len(labels)}."
        )
    return [p._replace(name=str(name)) for p, name in zip(parts, labels, strict=True)]


def _pick(parts: list[Variable], wanted: Sequence[str | int]) -> list[Variable]:
    known = dict(enumerate(parts)) | {part.name: part for part in parts}
    wanted = [wanted] if isinstance(wanted, str | int) else wanted
    if unknown := [key for key in wanted if key not in known]:
        raise ValueError(
            f"components has {unknown[0]!r}, which is neither a position below "
            f"{len(parts)} nor a name such as {parts[0].name!r}."
        )
    return [known[key] for key in wanted]


def evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _real_parts(part: Variable) -> Iterator[Variable]:
    if not np.iscomplexobj(part.mean):
        yield part
        return
    imaginary_std = np.imag(part.std) if np.iscomplexobj(part.std) else part.std
    yield Variable(f"Re {part.name}", np.real(part.mean), np.real(part.std), ())
    yield Variable(f"Im {part.name}", np.imag(part.mean), imaginary_std, ())
