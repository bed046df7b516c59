"""The rule that a command replaces only a file of the kind that it writes."""

import gzip
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Option

import jaxsid
from jaxsid.core.atomic import StrPath, check_writable, is_stream
from jaxsid.core.errors import InputError

Force = Annotated[
    bool, Option("--force", help="Replace a file of another kind than the one written.")
]


class Kind(NamedTuple):
    """What a command writes. `matches` may raise on a file of another kind."""

    name: str
    matches: Callable[[Path], object]


def _head(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(2**14)


MODEL = Kind("a saved model", lambda path: jaxsid.load(path) is not None)
REPORT = Kind("a report", lambda path: b"<title>Model of " in _head(path))
C_CODE = Kind("exported C", lambda path: b"exported by jaxsid" in _head(path)[:200])
# CasADi begins whatever it serialises with this number.
CASADI = Kind("CasADi functions", lambda path: _head(path).startswith(b"jhpnnagiie"))
FMU = Kind(
    "an FMU from jaxsid",
    lambda path: (
        b'generationTool="jaxsid"' in zipfile.Path(path, "modelDescription.xml").read_bytes()
    ),
)


def predictions(names: Iterable[str]) -> Kind:
    """A table as `write_csv` spells it, with no columns but these. A measurement has others."""
    from jaxsid.readers.writing import header_of

    names = list(names)

    def matches(path: Path) -> bool:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            header = file.readline(2**20).decode().rstrip("\r\n")
        for name in names:
            header = header.replace(header_of([name]), "")
        return not header.strip(",") and _head(path).startswith((b'"', b"\x1f\x8b"))

    return Kind("a table of this model's predictions", matches)


def check_output(path: Path, kind: Kind, inputs: Iterable[StrPath], force: bool) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy something."""
    check_writable(path, inputs)
    if force or is_stream(path) or not os.path.exists(path) or not os.path.getsize(path):
        return
    try:
        same_kind = kind.matches(path)
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error):
        same_kind = False
    if not same_kind:
        raise InputError(
            f"cannot write {path}: it exists and is not {kind.name}; "
            "name another file, or give --force to replace it"
        )
