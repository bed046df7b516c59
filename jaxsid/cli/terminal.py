"""Results on standard output; notes and progress on standard error. Names stay plain text."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from jaxsid.core.errors import InputError
from jaxsid.core.progress import Progress
from jaxsid.core.tables import Table, printable, printable_lines


def result(*parts: Table | str) -> None:
    """Print tables and texts, with a blank line between them."""
    texts = [
        repr(_printable_table(part)) if isinstance(part, Table) else printable_lines(part)
        for part in parts
    ]
    error = _write(sys.stdout, "\n\n".join(texts))
    if error and not isinstance(error, BrokenPipeError):
        raise InputError(f"cannot write to standard output: {error.strerror}")


def note(message: str) -> None:
    """Print one line about the work. The work goes on if nobody is listening."""
    _write(sys.stderr, printable(message))


@contextmanager
def progress_display() -> Iterator[Progress]:
    """A bar in a terminal, and elsewhere a line for each stage."""
    if not sys.stderr.isatty():
        seen = set()

        def log(stage: str, done: int, total: int) -> None:
            if stage not in seen:
                seen.add(stage)
                note(f"{stage}...")

        yield log
        return

    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True, markup=False),
        transient=True,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("starting", total=None)
        # Rich stops the clock of a task that reaches its total, but another stage may follow.
        yield lambda stage, done, total: bar.update(
            task, description=printable(stage), completed=min(done / max(total, 1), 0.999), total=1
        )


def _write(stream: TextIO, text: str) -> OSError | None:
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        # Python flushes again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return error
    return None


def _printable_table(table: Table) -> Table:
    def cells(row: Any) -> list[Any]:
        return [printable(cell) if isinstance(cell, str) else cell for cell in row]

    rows = [cells(row) for row in table.rows]
    return Table(cells(table.headings), rows, printable(table.caption), cells(table.notes))
