"""Finished rounds on disk. The search is deterministic, so replaying them resumes it."""

import hashlib
from os import PathLike
from pathlib import Path
from typing import Any

import equinox as eqx
import jax

from jaxsid.core.atomic import check_writable
from jaxsid.core.errors import InputError
from jaxsid.model.files import load_tree, save_tree
from jaxsid.model.single import Model
from jaxsid.records.data import Data

# Raise it with any change to the candidates or their training, so that no search mixes the two.
_SEARCH_VERSION = 2


class Checkpoint:
    """Results by label. Without a path it stores nothing."""

    def __init__(self, path: str | PathLike[str] | None, records: list[Data], options: Any) -> None:
        self._path, self._results = path, {}
        if path is None:
            return
        check_writable(path)
        digest = hashlib.sha256(repr((_SEARCH_VERSION, options)).encode())
        for signal in jax.tree.leaves(records):
            digest.update(repr(signal.shape).encode() + signal.tobytes())
        self._search = digest.hexdigest()
        if Path(path).exists():
            stored = load_tree(path)
            if not isinstance(stored, dict) or stored.get("search") != self._search:
                raise InputError(
                    f"{path} is not a checkpoint of a search on these data with these options, "
                    "by this version of jaxsid; name another file, or delete it to start afresh"
                )
            self._results = stored["results"]

    def get(self, label: str, like: Model) -> tuple[Model, Any] | None:
        if label not in self._results:
            return None
        leaves, starts = self._results[label]
        arrays, others = eqx.partition(like.cell.padded(), eqx.is_array)
        cell = eqx.combine(jax.tree.unflatten(jax.tree.structure(arrays), leaves), others)
        return like.replaced(cell=cell), starts

    def put(self, label: str, model: Model, starts: Any) -> None:
        if self._path is not None:
            self._results[label] = jax.tree.leaves(eqx.filter(model.cell, eqx.is_array)), starts

    def save(self) -> None:
        if self._path is not None:
            save_tree({"search": self._search, "results": self._results.copy()}, self._path)
