"""Finished rungs on disk. The search is deterministic, so replaying them resumes it."""

import hashlib
from os import PathLike
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxsid.core.atomic import check_writable
from jaxsid.core.errors import InputError
from jaxsid.core.precision import cast, working_precision
from jaxsid.fit.effort import Rung
from jaxsid.model.files import load_tree, save_tree
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.search.candidates import Candidate

# Raise it with any change to the training, so that no search mixes the two.
_SEARCH_VERSION = 5


class Checkpoint:
    """Results by label. Without a path it stores nothing."""

    def __init__(self, path: str | PathLike[str] | None, records: list[Data], options: Any) -> None:
        self._path, self._results, self._programs = path, {}, {}
        if path is None:
            return
        check_writable(path)
        self._search = _digest(_SEARCH_VERSION, options, *jax.tree.leaves(records))
        if Path(path).exists():
            stored = load_tree(path)
            if not isinstance(stored, dict) or stored.get("search") != self._search:
                raise InputError(
                    f"{path} is not a checkpoint of a search on these data with these options, "
                    "by this version of jaxsid; name another file, or delete it to start afresh"
                )
            self._results = stored["results"]

    def label(self, candidate: Candidate, fold: int, rung: Rung) -> str:
        """Names one training by all that decides it, so an edited cell or start finds nothing."""
        if self._path is None:
            return ""
        fit, stiffness = candidate.fits[fold], candidate.family.stiffness
        cell = fit.model.cell
        settings = cell.trainable(), stiffness(cell) if stiffness else cell.decayed()
        arrays = eqx.filter((fit.model.numerics(), fit.anchor.cell, settings), eqx.is_array_like)
        # Rounded, since another machine repeats the starts only to their last digits.
        numbers = [np.asarray(leaf, np.float32) for leaf in jax.tree.leaves(arrays)]
        return _digest(
            candidate.label, fold, f"{rung.steps} {rung.decay}", self._program(fit.model), *numbers
        )

    def get(self, label: str, like: Model) -> tuple[Model, Any] | None:
        if label not in self._results:
            return None
        leaves, states = self._results[label]
        arrays, others = eqx.partition(like.cell.padded(), eqx.is_array)
        cell = eqx.combine(jax.tree.unflatten(jax.tree.structure(arrays), leaves), others)
        return like.replaced(cell=cell), states

    def put(self, label: str, model: Model, states: Any) -> None:
        if self._path is not None:
            self._results[label] = jax.tree.leaves(eqx.filter(model.cell, eqx.is_array)), states

    def save(self) -> None:
        if self._path is not None:
            save_tree({"search": self._search, "results": self._results.copy()}, self._path)

    @working_precision()
    def _program(self, model: Model) -> str:
        """What the cell computes, with the constants that its code holds."""
        cell = cast(model.cell)
        arrays, others = eqx.partition(cell, eqx.is_array)
        sizes = cell.hidden_size, model.regressors.size, len(model.outputs)
        key = (
            jax.tree.structure(cell),
            *jax.tree.leaves(others),
            *map(np.shape, jax.tree.leaves(arrays)),
            sizes,
        )

        def computed(arrays: Any, hidden: Any, x: Any, y: Any) -> Any:
            cell = eqx.combine(arrays, others)
            return cell.react(hidden, x, lambda own: y - own), cell.estimate(x[None], y[None])

        if key not in self._programs:
            lowered = jax.jit(computed).lower(arrays, *cast([np.zeros(size) for size in sizes]))
            self._programs[key] = _digest(lowered.as_text())
        return self._programs[key]


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(
            repr(part.shape).encode() + part.tobytes() if is_array else repr(part).encode()
        )
    return digest.hexdigest()
