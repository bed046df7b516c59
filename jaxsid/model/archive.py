"""The container of a model file: a zip of a header, a JSON tree and the bytes of its arrays."""

import hashlib
import io
import json
import os
import zipfile

from jaxsid.core import limits
from jaxsid.core.atomic import StrPath, write_atomically
from jaxsid.core.errors import InputError

VERSION = 3
_HEADER, _TREE, _ARRAYS = "header.json", "tree.json", "arrays.bin"
_WHOLE, _TEXT = "bytes of model file", "bytes of JSON in a model file"


def write_archive(path: StrPath, tree: bytes, arrays: bytes) -> None:
    """Write the file. The same contents give the same bytes."""
    header = {"format": "jaxsid", "version": VERSION, "sha256": _digest(tree, arrays)}
    entries = {_HEADER: json.dumps(header).encode(), _TREE: tree, _ARRAYS: arrays}
    _check_sizes({name: len(contents) for name, contents in entries.items()})
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, contents in entries.items():
            # A bare ZipInfo has a fixed date, but records the operating system.
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o644 << 16
            archive.writestr(entry, contents, zipfile.ZIP_DEFLATED)
    limits.check(_WHOLE, packed.tell())
    with write_atomically(path) as file:
        file.write(packed.getbuffer())


def read_archive(path: StrPath) -> tuple[bytes, bytes]:
    """The JSON tree and the arrays' bytes, exactly as they were written."""
    try:
        with open(path, "rb") as file:
            limits.check(_WHOLE, os.fstat(file.fileno()).st_size)
            packed = file.read(limits.LIMITS[_WHOLE])
    except OSError as error:
        raise InputError(error.strerror or str(error)) from error
    if not packed.startswith(b"PK"):
        raise InputError("it is not a jaxsid model file" if packed else "it is empty")
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            return _unpack(archive)
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib and json raise a dozen types between them.
        raise InputError(f"it is truncated or damaged ({error})") from error


def _unpack(archive: zipfile.ZipFile) -> tuple[bytes, bytes]:
    if _HEADER not in archive.namelist():
        raise InputError("it is not a jaxsid model file")
    _check_sizes({entry.filename: entry.file_size for entry in archive.infolist()})
    header = json.loads(_read(archive, _HEADER))
    if not isinstance(header, dict) or header.get("format") != "jaxsid":
        raise InputError("it is not a jaxsid model file")
    if header["version"] > VERSION:
        raise InputError(
            f"it has format version {header['version']}, newer than the {VERSION} that this "
            "jaxsid reads; upgrade jaxsid"
        )
    tree, arrays = _read(archive, _TREE), _read(archive, _ARRAYS)
    if header["version"] not in range(1, VERSION + 1) or header["sha256"] != _digest(tree, arrays):
        raise InputError("it was edited or damaged: its contents do not match their checksum")
    return tree, arrays


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    """An entry, never more of it than it declares. zipfile cannot bound other compressions."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"it was edited or damaged: {name} has an unknown compression")
    with archive.open(entry) as file:
        return file.read(entry.file_size)


def _check_sizes(sizes: dict[str, int]) -> None:
    limits.check(_WHOLE, sum(sizes.values()), "that is its size when unpacked")
    # Parsed JSON takes many times the memory of its text.
    limits.check(_TEXT, sizes[_HEADER] + sizes.get(_TREE, 0))


def _digest(tree: bytes, arrays: bytes) -> str:
    digest = hashlib.sha256(tree)
    digest.update(arrays)
    return digest.hexdigest()
