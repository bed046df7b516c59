"""This machine's C compiler, if it has one."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class NotCompiled(Exception):
    """There is no compiler, or it failed. The message says which."""


@contextmanager
def compiled(source: str, name: str, *options: str) -> Iterator[Path]:
    """What `$CC`, or else the first usual compiler, makes of the source, in a temporary folder."""
    usual = next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")
    compiler = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix") or [usual]
    with tempfile.TemporaryDirectory() as folder:
        text, made = Path(folder, "source.c"), Path(folder, name)
        text.write_text(source, encoding="utf-8")
        command = [*compiler, "-O1", "-ffp-contract=off", *options, text, "-o", made, "-lm"]
        try:
            subprocess.run(command, check=True, capture_output=True, errors="replace")
        except OSError as error:
            raise NotCompiled("no C compiler was found") from error
        except subprocess.CalledProcessError as error:
            raise NotCompiled(f"{compiler[0]} failed ({error.stderr.strip()[:200]})") from error
        yield made
