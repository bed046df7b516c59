"""What jaxsid raises and warns when the cause lies in what it was given."""

import importlib
from collections.abc import Sequence
from numbers import Integral
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """Data, options or a file that cannot be used. The message names the cause."""


class DataWarning(UserWarning):
    """The job was done, but something about the data deserves a look."""


class DivergenceWarning(RuntimeWarning):
    """A run left the finite numbers. The message says where."""


def check_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} takes a whole number from {least} up, not {value!r}")
    return int(value)


def listing(names: Sequence[str], near: str = "", most: int = 12) -> str:
    """Names for a message, in a line or two. Of too many, those most like `near` come first."""
    shown = list(names)
    if near and len(names) > most:
        from difflib import get_close_matches

        shown = list(dict.fromkeys(get_close_matches(near[:60], names, 3) + shown))
    text = ", ".join(repr(name if len(name) <= 40 else f"{name[:37]}...") for name in shown[:most])
    return f"{text} and {len(names) - most:,} more" if len(names) > most else text or "none"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs the package '{module}', which jaxsid's extra '{extra}' installs: "
            f"pip install 'jaxsid[{extra}]'"
        ) from error
