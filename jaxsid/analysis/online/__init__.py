"""Any model, run sample by sample with its uncertainty, and kept up to date."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxsid.analysis.arguments import finite_values
from jaxsid.analysis.online.adaptation import Adaptation, adaptable, entry_bounds, named_entries
from jaxsid.analysis.online.bank import Bank, compiled
from jaxsid.analysis.online.belief import Belief
from jaxsid.analysis.online.kalman import Kalman
from jaxsid.core import limits
from jaxsid.core.atomic import StrPath
from jaxsid.core.errors import InputError, listing
from jaxsid.core.precision import (
    array_module,
    at_top_level,
    cast,
    jit_disabled,
    pad_axis,
    single_precision,
    to_numpy,
    traced,
)
from jaxsid.model.base import AbstractModel, sample_of
from jaxsid.model.ensemble import as_model, weighted_members
from jaxsid.model.files import load_tree
from jaxsid.model.noise_level import one_step_variance
from jaxsid.model.prediction import input_table, record_errors, stretches_of
from jaxsid.model.single import Model
from jaxsid.records.data import Data, Record, with_channels
from jaxsid.records.times import TIME_STEP

_BLOCK_ROWS, _FEWEST_ERRORS = 256, 20


class Predictions(NamedTuple):
    """For each row: the prediction, its error's variance, and that error in standard deviations."""

    y: Any
    variance: Any
    innovation: Any


class Filter:
    """An extended Kalman filter on a model's state, its disturbance and any parameters.

    - `adapt`: False, True for all parameters, or a list of their names. A mapping from names gives
      each `(lowest, highest)`, or None.
    - `forgetting`: the weight that is left to a sample when the next one comes. 1 forgets nothing.
    - `noise`: the standard deviation of each output's one-step error, in place of the fit's.
    """

    def __init__(
        self,
        model: Any,
        adapt: bool | str | Sequence[str] | Mapping[str, Any] = False,
        *,
        forgetting: float = 0.99,
        noise: Any = None,
    ) -> None:
        self.model = as_model(model)
        if not (isinstance(forgetting, Real) and 0.5 <= float(forgetting) <= 1):
            raise InputError(f"forgetting is a number from 0.5 to 1, not {forgetting!r}")
        self._variance = None if noise is None else _variance(noise, len(self.model.outputs))
        singles = [member for member, _ in weighted_members(self.model)]
        members = list(map(Kalman, singles, _adaptations(singles, adapt, float(forgetting))))
        limits.check("units or states", max(member.size for member in members))
        self._bank, self._wide = Bank(self.model, members), not single_precision()

    def init(self, history: Data) -> Belief:
        """The belief after one record. Its first rows set the state, and the rest are filtered."""
        model, record = self.model, self._record(history)
        stateless = all(m.cell.hidden_size == 0 and m.disturbance is None for m in self._singles)
        rows = model.history if stateless else min(model.warmup, len(record.y))
        model.check_history(len(record.y))
        first = _first_row(model, record, rows)
        opening = (signal[first : first + rows] for signal in record)
        numbers = self._call("start", *opening, self._variances(history))
        rest = Record(*(signal[first + rows :] for signal in record))
        return self._through(Belief(to_numpy(numbers), self._bank), *rest)[0]

    def step(self, belief: Belief, u: Any = None, y: Any = None) -> tuple[Belief, Any]:
        """The belief after this sample, and the prediction that was made before `y` was seen.

        An output that is NaN is skipped, and an input that is NaN keeps its last value.
        """
        bank, numbers = self._bank, self._numbers(belief)
        y = np.full(bank.outputs, np.nan) if y is None else y
        u, y = sample_of(u, bank.inputs, "u"), sample_of(y, bank.outputs, "y")
        if at_top_level():
            with jax.enable_x64(self._wide):
                numbers = np.asarray(bank.quick_step(np.concatenate([numbers, u, y])))
        else:
            numbers = self._call("step", numbers, u, y)
        return Belief(numbers, bank), numbers[: bank.outputs]

    def run(self, belief: Belief, data: Data) -> tuple[Belief, Predictions]:
        """`step` through one record that follows the belief's last sample, in one compiled loop."""
        belief, made = self._through(belief, *self._record(data))
        return belief, Predictions(*(own[:, 0] if data.y.ndim == 1 else own for own in made))

    def forecast(self, belief: Belief, u: Any) -> Predictions:
        """The outputs for planned inputs, given as to `simulate`, with nothing more measured."""
        u, flat = input_table(self.model, u)
        if array_module(u) is np and not np.isfinite(u).all():
            raise InputError("the planned inputs must all be finite")
        made = self._through(belief, u, np.full((len(u), self._bank.outputs), np.nan))[1]
        return Predictions(*(own[:, 0] if flat and own.shape[1] == 1 else own for own in made))

    def load(self, path: StrPath) -> Belief:
        """The belief that `Belief.save` wrote, from a filter of the same model and options."""
        saved = load_tree(path)
        if not (isinstance(saved, dict) and saved.keys() == {"filter", "belief"}):
            raise InputError(f"cannot load {path}: it does not hold a belief")
        if saved["filter"] != self._bank.fingerprint:
            raise InputError(
                f"cannot load {path}: its filter had another model, adapt or forgetting; make the "
                "filter from the model that it started with, not from belief.model"
            )
        return Belief(saved["belief"], self._bank)

    @property
    def _singles(self) -> list[Model]:
        return [member.model for member in self._bank.members]

    def _call(self, method: str, *arguments: Any) -> Any:
        if self._bank.is_traced:  # Its numbers cannot be constants of a program of its own.
            arrays, others = eqx.partition(cast(arguments), eqx.is_array)
            return getattr(self._bank, method)(*eqx.combine(jax.device_put(arrays), others))
        return compiled(self._bank, method, *arguments)

    def _numbers(self, belief: Any) -> Any:
        if not (isinstance(belief, Belief) and belief.bank == self._bank):
            raise InputError("a belief from this filter's init, step, run or load is expected")
        if belief.numbers.ndim != 1:
            raise InputError("these are stacked beliefs; step them under jax.vmap")
        return belief.numbers

    def _record(self, data: Any) -> Record:
        aligned = with_channels(data, self.model.channels)
        record, *others = aligned.records
        if others:
            raise InputError(f"a filter takes one record at a time, not {1 + len(others)}")
        if len(aligned.inputs) > len(self.model.inputs) and TIME_STEP in aligned.inputs:
            raise InputError(
                "these samples are not at the model's usual instants; "
                "filter them with model.with_time_step()"
            )
        return record

    def _through(self, belief: Belief, u: Any, y: Any) -> tuple[Belief, Any]:
        numbers, count, parts = self._numbers(belief), len(y), []
        unpadded = traced(numbers, u, y) or jit_disabled()
        size, xp = count if unpadded else _BLOCK_ROWS, jax.numpy if unpadded else np
        native = bool(count) and not unpadded and self._bank.runs_natively
        for first in range(0, count, max(size, 1)):
            rows = (pad_axis(signal[first : first + size], size) for signal in (u, y))
            live = np.arange(size) < count - first
            numbers, made = self._call("run", numbers, *rows, live, native)
            parts.append(made)
        made = xp.concatenate(parts)[:count] if parts else np.zeros((0, 3, self._bank.outputs))
        return Belief(to_numpy(numbers), self._bank), made.swapaxes(0, 1)

    def _variances(self, history: Data) -> Float[Any, "members outputs"]:
        """As given, or as each member's fit found, or the whole model's, or else the history."""
        if self._variance is not None:
            return array_module(self._variance).stack([self._variance] * len(self._singles))
        known: list[Any] = list(map(one_step_variance, self._singles))
        shared = one_step_variance(self.model)
        # A physical fit leaves its free run's errors, which its observer improves on.
        rough = [
            m.continuous and m.disturbance is None and not m.info.errors for m in self._singles
        ]
        seen = _variance_in(self.model, history) if any(rough) or shared is None else None
        for index, own in enumerate(known):
            choices = (seen, own, shared) if rough[index] else (own, shared, seen)
            known[index] = next((choice for choice in choices if choice is not None), None)
        if any(own is None for own in known):
            raise InputError(
                f"this model's fit left no noise level; give noise=, or a history with "
                f"{_FEWEST_ERRORS} measured rows after the {self.model.warmup} of the warm-up"
            )
        return array_module(known).stack(known)


def _variance(noise: Any, outputs: int) -> Float[Any, " outputs"]:
    given = [noise] * outputs if np.ndim(noise) == 0 else noise
    plain = array_module(given) is np
    own = sample_of(finite_values(given, "noise") if plain else given, outputs, "noise")
    if plain and not (own > 0).all():
        raise InputError(f"noise is a positive standard deviation for each output, not {noise!r}")
    return own**2


def _variance_in(model: AbstractModel, history: Data) -> Float[Any, " outputs"] | None:
    if len(history) >= model.warmup + _FEWEST_ERRORS:
        errors = record_errors(model, with_channels(history, model.channels), 1, model.warmup)
        xp = array_module(errors)
        if xp is not np or np.isfinite(errors).sum(axis=0).min() >= _FEWEST_ERRORS:
            return xp.nanmean(xp.where(xp.isfinite(errors), errors, np.nan) ** 2, axis=0)
    return None


def _first_row(model: AbstractModel, record: Record, rows: int) -> int:
    """Where the history first has enough unbroken inputs, and a sample of every output."""
    if array_module(record) is not np or not rows:
        return 0
    longer = Record(*(np.vstack([signal, signal[-1:]]) for signal in record))
    found = [own.first for own in stretches_of(model, longer, rows) if own.end - own.first > rows]
    if not found:
        raise InputError(
            f"the history needs {rows} rows in a row with all inputs, and a sample of each output"
        )
    return found[0]


def _adaptations(models: Sequence[Model], adapt: Any, forgetting: float) -> list[Adaptation | None]:
    if adapt is False or adapt is None:
        return [None] * len(models)
    if array_module(models) is not np:
        raise InputError("a filter that adapts cannot be made from a model that JAX is tracing")
    free = -np.inf, np.inf
    if adapt is True:
        wanted = [[(adaptable(model), free)] for model in models]
    else:
        names = [adapt] if isinstance(adapt, str) else adapt
        if not isinstance(names, Sequence | Mapping) or not all(isinstance(n, str) for n in names):
            raise InputError(f"adapt is True, False or the names of parameters, not {adapt!r}")
        given = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names)
        known = [named_entries(model) for model in models]
        if unknown := [name for name in given if not any(name in own for own in known)]:
            there = listing(list({name: 0 for own in known for name in own}), near=unknown[0])
            raise InputError(f"there is no parameter {unknown[0]!r} to adapt; there are {there}")
        wanted = [
            [
                (own[name], free if ends is None else entry_bounds(model, name, own[name], ends))
                for name, ends in given.items()
                if name in own
            ]
            for model, own in zip(models, known, strict=True)
        ]
    found = [Adaptation.of(*pair, forgetting) for pair in zip(models, wanted, strict=True)]
    return [own if len(own.entries) else None for own in found]
