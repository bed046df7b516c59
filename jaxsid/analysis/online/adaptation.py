"""Which of a model's numbers a filter follows, and how it forgets without winding up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.optimize import brentq

from jaxsid.cells.base import ObservedCell
from jaxsid.cells.linear import Linear
from jaxsid.cells.polynomial import Polynomial
from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.model.covariance import covariance_rows, numbers, with_covariance, with_numbers
from jaxsid.model.loops import product
from jaxsid.model.quantities import quantities
from jaxsid.model.single import Model

# The standard deviation past which no parameter is forgotten, as a share of its size or of 1.
_WIDEST = 0.3
# What a fit without a covariance is taken to know, in samples, and what least squares starts from.
_KNOWN, _DIFFUSE = 100, 1e-9
# Inputs rest once their recent variance is below this share of that in training.
_RESTING = 1e-2
# Errors are biased if their recent mean is this many of its standard errors.
_BIASED = 5
# Errors far larger than usual shorten the memory, by up to this factor.
_HURRY = 10


class Recent(NamedTuple):
    """Running means: of the input regressors and their variance, the innovations and squares."""

    inputs: Float[Any, " taps"]
    motion: Float[Any, ""]
    bias: Float[Any, " outputs"]
    square: Float[Any, " outputs"]


@dataclass(frozen=True)
class Adaptation:
    """The `entries` of a model's `numbers` that are followed, each between two `bounds`."""

    entries: Int[np.ndarray, " adapted"]
    values: Float[np.ndarray, " adapted"]
    bounds: Float[np.ndarray, "2 adapted"]
    fitted: Float[np.ndarray, "adapted adapted"]
    forgetting: float
    diffuse: bool

    @staticmethod
    def of(model: Model, wanted: Sequence[tuple[Any, Any]], forgetting: float) -> "Adaptation":
        """From pairs of entries and their bounds."""
        flat = numbers(model)
        entries = np.unique(np.concatenate([np.zeros(0, int), *(own for own, _ in wanted)]))
        limits.check("adapted parameters", len(entries), "name those that may change")
        bounds = np.tile([[-np.inf], [np.inf]], len(flat))
        # Those given to `fit_process`, whose gains are the first of its numbers.
        given = np.reshape(model.info.details.get("gain_bounds", ()), (-1, 2))
        bounds[:, : len(given)] = given.T
        for own, (low, high) in wanted:
            bounds[:, own] = np.maximum(bounds[0, own], low), np.minimum(bounds[1, own], high)
        linear = isinstance(model.cell, Linear | Polynomial) and not model.cell.hidden_size
        diffuse = forgetting == 1 and linear and model.disturbance is None
        factor = covariance_rows(model)[0][:, entries]
        parts = flat[entries], bounds[:, entries], factor.T @ factor
        return Adaptation(entries, *parts, forgetting, diffuse)

    @property
    def ceiling(self) -> Float[np.ndarray, " adapted"]:
        return (_WIDEST * np.maximum(abs(self.values), 1)) ** 2

    def prior(self, noise: Float[Array, " outputs"]) -> Float[Array, "adapted adapted"]:
        """The covariance to start from, given the scaled variance of the innovations."""
        unit = jnp.eye(len(self.entries), dtype=noise.dtype)
        if self.diffuse:
            return unit * noise.min() / max(_DIFFUSE, float(np.finfo(noise.dtype).eps) ** 0.5)
        fitted, ceiling = (jnp.asarray(own, noise.dtype) for own in (self.fitted, self.ceiling))
        start = fitted + unit * noise.min() / _KNOWN ** (1 + bool(self.fitted.any()))
        return start - start @ jnp.linalg.solve(start + jnp.diag(ceiling), start)

    def placed(self, model: Model, values: Float[Array, " adapted"]) -> Model:
        """The model with these values. It gathers, since a native loop cannot hold a scatter."""
        leaves, layout = jax.tree.flatten(model.cell)
        first = 0
        for index, leaf in enumerate(leaves):
            if eqx.is_inexact_array(leaf):
                own, first = first + np.arange(leaf.size).reshape(leaf.shape), first + leaf.size
                if (moves := np.isin(own, self.entries)).any():
                    places = np.searchsorted(self.entries, own).astype(np.int32) * moves
                    leaves[index] = jnp.where(moves, values[places], leaf)
        return model.replaced(cell=jax.tree.unflatten(layout, leaves))

    def watched(
        self, recent: Recent, taps: Array, innovation: Array, measured: Bool[Array, " outputs"]
    ) -> tuple[Recent, Bool[Array, ""]]:
        """The running means one sample on, and whether there is anything to learn from it.

        At rest the samples hold only noise, which the parameters would otherwise come to fit.
        """
        rate = min(4 * (1 - self.forgetting), 0.05)
        away, innovation = taps - recent.inputs, jnp.clip(innovation, -5, 5)
        recent = Recent(
            recent.inputs + rate * away,
            recent.motion + rate * (jnp.max(away**2, initial=0) - recent.motion),
            recent.bias + jnp.where(measured, rate * (innovation - recent.bias), 0),
            recent.square + jnp.where(measured, rate * (innovation**2 - recent.square), 0),
        )
        biased = (recent.bias**2 > _BIASED**2 * rate / 2 * recent.square).any()
        return recent, (recent.motion > _RESTING) | biased | (not len(taps))

    def forgotten(self, covariance: Array, recent: Recent) -> Float[Array, "adapted adapted"]:
        """What one sample adds to the covariance: exponential forgetting, up to the `ceiling`."""
        dtype, size = covariance.dtype, len(covariance)
        rate = (1 - self.forgetting) * jnp.clip(recent.square.max() - 1, 1, _HURRY)
        scaled = covariance / jnp.asarray(self.ceiling, dtype)[None, :]
        growth = jnp.minimum(rate, 0.5) * (covariance - product(scaled, covariance))
        # Forgetting would also inflate a variance that rounding has made negative.
        rounding = 2 * float(np.finfo(dtype).eps) * abs(covariance)
        return growth + rounding * jnp.eye(size, dtype=dtype)

    def updated(
        self, model: Model, values: np.ndarray, covariance: np.ndarray, noise: np.ndarray
    ) -> Model:
        """The model now. Its other parameters keep any covariance that their fit gave them."""
        flat, (factor, blind) = numbers(model), covariance_rows(model)
        flat[self.entries], factor[:, self.entries], blind[:, self.entries] = values, 0, 0
        # What the fit reported describes other parameters.
        details = {"innovation_variance": noise * model.scaling.y_scale**2}
        details |= {key: own for key, own in model.info.details.items() if key == "gain_bounds"}
        moved = with_numbers(model, flat).with_info(errors={}, notes=(), details=details)
        if not np.isfinite(covariance).all():
            return moved
        variances, axes = np.linalg.eigh(covariance)
        own = np.zeros((len(values), len(flat)))
        own[:, self.entries] = (axes * np.sqrt(np.maximum(variances, 0))).T
        return with_covariance(moved, np.vstack([factor[factor.any(axis=1)], own]), blind)


def adaptable(model: Model) -> Int[np.ndarray, " entries"]:
    """The numbers that train, but for an observer's gain, which is the filter's own business."""
    cell = model.cell
    moving = _flat_mask(cell, cell.trainable())
    if isinstance(cell, ObservedCell):
        moving &= ~_flat_mask(cell, cell.correcting())
    return np.flatnonzero(moving)


def named_entries(model: Model) -> dict[str, Int[np.ndarray, " entries"]]:
    """The numbers on which each name of `parameters` depends, and those of each cell field."""
    flat, entries = numbers(model), adaptable(model)
    paths = jax.tree.leaves_with_path(model.cell)
    fields = [
        jax.tree_util.keystr(path[:1]).lstrip(".")
        for path, leaf in paths
        if eqx.is_inexact_array(leaf)
        for _ in range(leaf.size)
    ]
    limits.check("parameters for Levenberg-Marquardt", len(entries))
    found: dict[str, list[int]] = {}
    base = quantities(model, model)
    for entry in entries:
        for name, value in _changed(model, flat, entry, flat[entry] + 1e-3).items():
            if not math.isclose(value, base.get(name, value), rel_tol=1e-9):
                found.setdefault(name, []).append(entry)
    whole = {name: entries[np.take(fields, entries) == name] for name in np.take(fields, entries)}
    return {str(name): np.array(own) for name, own in (whole | found).items()}


def entry_bounds(model: Model, name: str, entries: np.ndarray, given: Any) -> tuple[float, float]:
    """Bounds on a named parameter, as bounds on the one number that it follows from."""
    try:
        low, high = given
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError) as error:
        raise InputError(f"the bounds of {name!r} are (lowest, highest), not {given!r}") from error
    flat, now = numbers(model), quantities(model, model).get(name)
    if now is None or len(entries) != 1:
        raise InputError(f"{name!r} is not one of the model's numbers alone, so it takes no bounds")
    if not low <= now <= high:
        raise InputError(f"{name!r} is {now:.6g}, which is outside its bounds {given!r}")

    def value(number: Any) -> float:
        return _changed(model, flat, entries[0], number).get(name, 0.0)

    start = flat[entries[0]]
    ends, sign = [], np.sign(value(start + 1e-3) - now)
    for bound, side in ((low, -sign), (high, sign)):
        # A bound that the parameter's own form already keeps is never reached.
        steps = side * 2.0 ** np.arange(-4, 6)
        past = (start + s for s in steps if (value(start + s) - bound) * side * sign > 0)
        far = next(past, None)
        ends.append(
            side * np.inf
            if far is None
            else brentq(lambda n, b=bound: value(n) - b, start, far, xtol=1e-15)
        )
    return min(ends), max(ends)


def _changed(model: Model, flat: np.ndarray, entry: int, number: Any) -> dict[str, float]:
    moved = np.where(np.arange(len(flat)) == entry, number, flat)
    return quantities(with_numbers(model, moved), model)


def _flat_mask(cell: Any, masks: Any) -> Bool[np.ndarray, " numbers"]:
    pairs = zip(jax.tree.leaves(masks), jax.tree.leaves(cell), strict=True)
    own = [
        np.broadcast_to(m, leaf.shape).ravel() for m, leaf in pairs if eqx.is_inexact_array(leaf)
    ]
    return np.concatenate([np.zeros(0, bool), *own])
