"""Saving and loading. Files hold JSON and arrays, never a pickle."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from jaxsid.core.atomic import StrPath
from jaxsid.core.errors import InputError
from jaxsid.model.archive import read_archive, write_archive
from jaxsid.model.base import AbstractModel
from jaxsid.model.consistency import check_consistent
from jaxsid.model.encoding import by_name, decode, encode
from jaxsid.model.pareto import ParetoSet


def save(model: AbstractModel | ParetoSet, path: StrPath) -> None:
    """Write a model, an ensemble or a Pareto set. On any failure the previous file stays whole."""
    with _explained("cannot save"):
        contents = encode(model)
        check_consistent(model)
    write_archive(path, *contents)


def load(path: StrPath, cells: Iterable[Any] = (), *, rates: Any = None, output: Any = None) -> Any:
    """The model, ensemble or Pareto set in a file, which predicts exactly as the saved one did.

    `cells` lists your own cell classes, and any classes and functions of yours that they hold.
    Nothing that the file names is imported or run unless it is listed here or built in.

    A model from `ode` needs its `rates` and any `output` again, or to find them in `cells`. They
    must compute what they did when it was saved.
    """
    model = load_tree(path, cells, rates, output)
    with _explained(f"cannot load {path}"):
        check_consistent(model)
    return model


def save_tree(tree: Any, path: StrPath) -> None:
    """Write nested dicts, lists, tuples and dataclasses of models, arrays, keys and JSON values."""
    with _explained("cannot save"):
        contents = encode(tree)
    write_archive(path, *contents)


def load_tree(
    path: StrPath, cells: Iterable[Any] = (), rates: Any = None, output: Any = None
) -> Any:
    """What `save_tree` wrote, with NumPy arrays. Damage is refused; models are not tried out."""
    own = by_name([cells] if isinstance(cells, type) else cells)
    with _explained(f"cannot load {path}"):
        return decode(*read_archive(path), own, rates=rates, output=output)


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{action}: {error}") from error
    except Exception as error:  # Fields of the wrong kind can fail in any way at all.
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{action}: its parts are inconsistent ({cause})") from error
