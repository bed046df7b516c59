"""What records cannot tell of a physical model's parameters, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import null_space

from jaxsid.analysis.words import counted, listed
from jaxsid.cells.ode import ODE
from jaxsid.cells.parameter import is_bounded
from jaxsid.model.covariance import covariance_rows, standard_errors
from jaxsid.model.single import Model

_ROUNDING, _LARGEST_DENOMINATOR = 1e-3, 4
# A value within this part of its standard error of a bound is at it, as is one whose raw
# value has run this far.
_AT_BOUND, _SATURATED = 0.05, 10
# Two parameters with errors of this part of their values, and so correlated, are hard to separate.
_LOOSE, _ENTANGLED = 0.1, 0.999

Spread = Float[np.ndarray, "directions parameters"]


def remarks(
    model: Model, spread: Spread, unknown: Bool[np.ndarray, " parameters"]
) -> tuple[str, ...]:
    """`spread` and `unknown` are the parameters' `deviations`."""
    cell = model.cell
    assert isinstance(cell, ODE)
    names, values = np.array(cell.names), cell.values()
    spread, unknown = spread[:, : len(names)], unknown[: len(names)]
    errors = standard_errors(spread, unknown)
    found, pinned = [], np.zeros(len(names), bool)
    for side, bounded, sign in zip(("lower", "upper"), is_bounded(cell.maps), (-1, 1), strict=True):
        gap = abs(replace(cell, raw=np.full(len(names), sign * 1e3)).values() - values)
        there = bounded & ((sign * cell.raw > _SATURATED) | (~unknown & (gap < _AT_BOUND * errors)))
        found += [
            f"{name} is at its {side} bound, so its error means little." for name in names[there]
        ]
        pinned |= there
    slopes = (replace(cell, raw=cell.raw + 1e-6).values() - values) / 1e-6
    own = np.flatnonzero(unknown & ~pinned)
    blind = covariance_rows(model)[1][:, own]
    for group, directions in _groups(blind):
        at = own[group]
        found.append(
            _statement(names[at].tolist(), values[at], directions * slopes[at], spread[:, at])
        )
    loose = np.flatnonzero(~unknown & ~pinned & (errors > _LOOSE * abs(values)))
    scaled = spread[:, loose] / errors[loose]
    for group in _linked(abs(scaled.T @ scaled) > _ENTANGLED):
        if len(group) > 1:
            entangled = listed(names[loose[group]].tolist())
            found.append(f"{entangled} are hard to tell apart: their errors go hand in hand.")
    return tuple(found)


def _groups(blind: Spread) -> Iterator[tuple[np.ndarray, Spread]]:
    """The sets of parameters that trade against one another, each with the ways that they do."""
    _, sizes, directions = np.linalg.svd(blind, full_matrices=False)
    rows = _echelon(directions[sizes > 1e-6])
    linked = abs(rows) > _ROUNDING**2
    for group in _linked(linked.T @ linked):
        yield group, rows[linked[:, group].any(axis=1)][:, group]


def _linked(links: Bool[np.ndarray, "items items"]) -> list[np.ndarray]:
    if not len(links):
        return []
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(links)
    return [np.flatnonzero(labels == label) for label in range(count)]


def _statement(names: list[str], values: np.ndarray, blind: Spread, spread: Spread) -> str:
    if len(blind) >= len(names) or len(names) == 1:
        return f"These records say nothing of {listed(names)}."
    known = f"{counted(len(names) - len(blind), 'combination')} of them"
    for is_product in (True, False):
        units = np.where(values, values, 1) if is_product else np.ones(len(values))
        rows = _echelon(null_space(blind / units).T)
        weights = [
            [Fraction(w).limit_denominator(_LARGEST_DENOMINATOR) for w in row] for row in rows
        ]
        if np.allclose(np.array(weights, float), rows, 0, _ROUNDING) and abs(rows).max() < 10:
            known = listed(
                [_combination(names, values, own, spread, is_product) for own in weights]
            )
            break
    return (
        f"{listed(names)} cannot be told apart: the records determine only {known}. "
        f"Fix {len(blind)} of them, give priors, or measure more."
    )


@np.errstate(all="ignore")
def _combination(
    names: Sequence[str],
    values: np.ndarray,
    weights: Sequence[Fraction],
    spread: Spread,
    is_product: bool,
) -> str:
    row, text = np.array(weights, float), ""
    for name, weight in zip(names, weights, strict=True):
        size = abs(weight)
        if weight and is_product:
            power = "" if size == 1 else f"^{float(size):.3g}"
            text += f" {'*' if weight > 0 else '/'} {name}{power}"
        elif weight:
            factor = "" if size == 1 else f"{size} "
            text += f" {'+' if weight > 0 else '-'} {factor}{name}"
    value = np.prod(values**row) if is_product else values @ row
    error = np.linalg.norm(spread @ (row * value / values if is_product else row))
    return f"{text[3:]} = {value:.4g} ± {error:.2g}"


def _echelon(rows: np.ndarray) -> np.ndarray:
    """The same span, with each row led by a 1 that no other row has."""
    rows, done = rows.copy(), 0
    for column in range(rows.shape[1]):
        if done < len(rows) and abs(rows[done:, column]).max() > _ROUNDING * abs(rows[done:]).max():
            pivot = done + abs(rows[done:, column]).argmax()
            rows[[done, pivot]] = rows[[pivot, done]]
            leading = rows[done] / rows[done, column]
            rows -= np.outer(rows[:, column], leading)
            rows[done], done = leading, done + 1
    return rows
