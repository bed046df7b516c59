"""Compressed files, which are refused before they unpack to more than any log does."""

import gzip
import io
import zipfile
from pathlib import Path

from jaxsid.core import limits
from jaxsid.core.errors import InputError

# Measurements shrink about tenfold, and a run of zeros a thousandfold.
_MOST_SHRINKAGE = 50


def check(path: Path, size: int) -> None:
    most = max(limits.LIMITS["bytes unpacked"], _MOST_SHRINKAGE * path.stat().st_size)
    if size > most:
        raise InputError(
            f"it unpacks to more than {most:,} bytes, the limit for a file of its size; "
            "if that is right, save it without compression"
        )


def check_zip(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check(path, sum(entry.file_size for entry in archive.infolist()))


def gunzipped(path: Path) -> io.BytesIO | gzip.GzipFile:
    """The contents. A gzip file does not state their size, so they are counted as they come."""
    chunks, size, ordinary = [], 0, 20 * path.stat().st_size
    with gzip.open(path) as file:
        while chunk := file.read(2**22):
            size += len(chunk)
            check(path, size)
            # Only a file that looks ordinary is given the memory that saves unpacking it twice.
            chunks += [chunk] if size <= ordinary else []
    return io.BytesIO(b"".join(chunks)) if size <= ordinary else gzip.open(path)
