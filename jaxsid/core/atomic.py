"""Writes that leave the previous file whole, whatever interrupts them."""

import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from jaxsid.core.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def write_atomically(path: StrPath) -> Iterator[BinaryIO]:
    """A binary file whose contents replace those of `path` once the block ends without error."""
    with _as_input_error(path):
        if is_stream(path):
            with open(path, "ab") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        with _draft_of(target) as draft:
            with open(draft, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)


def check_writable(path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or is also an input."""
    with _as_input_error(path):
        if is_stream(path):
            _check_permission(path)
            return
        for source in inputs:
            if os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
                raise InputError(f"cannot write {path}: it would overwrite the input {source}")
        with _draft_of(Path(os.path.realpath(path))):
            pass


@contextmanager
def _as_input_error(path: StrPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def is_stream(path: StrPath) -> bool:
    """Whether `path` is a device or a pipe, which is written into and never replaced."""
    # Redirected to a file, these resolve to it, and the shell's descriptor would lose that file.
    if os.path.abspath(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/")):
        return True
    if os.path.isdir(path) or not os.path.basename(path):
        raise InputError(f"cannot write {path}: it names a folder, not a file")
    try:
        return not stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError:
        return False


def _check_permission(path: StrPath) -> None:
    if not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    """An empty file beside `target`, with its owner and permissions. Removed unless renamed."""
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")
    if exists := target.exists():
        # A rename needs no permission on the file, and would defeat its write protection.
        _check_permission(target)
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.tmp")
    # Unlike tempfile, this lets the umask set the permissions of a new file.
    draft.touch(mode=0o600 if exists else 0o666, exist_ok=False)
    try:
        if exists:
            _copy_access(target.stat(), draft)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, draft: Path) -> None:
    if hasattr(os, "chown"):
        # Only root may give a file away, but anyone may choose among their own groups.
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, owner, group)
    mode = stat.S_IMODE(old.st_mode)
    if draft.stat().st_gid != old.st_gid:
        # The new group's members could do what everyone could, and gain nothing.
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    draft.chmod(mode)
