"""The command line: arguments and printing. JAX loads only once a command needs it."""

import _thread
import atexit
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import jaxsid
from jaxsid.cli import terminal
from jaxsid.cli.diagnose import diagnose
from jaxsid.cli.export import export
from jaxsid.cli.fit import fit
from jaxsid.cli.predict import predict
from jaxsid.cli.report import report
from jaxsid.cli.saved import score, show
from jaxsid.cli.tune import tune
from jaxsid.core.compile_cache import enable_compile_cache
from jaxsid.core.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (diagnose, fit, predict, score, show, report, tune, export):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        terminal.result(f"jaxsid {jaxsid.__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Nonlinear system identification: from measured records to a Pareto set of models."""


def main() -> None:
    """The `jaxsid` program."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def repeat_if_swallowed(lost: Any) -> None:
        # JAX runs Python during garbage collection, where an exception is printed and dropped.
        if isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(0.01, _thread.interrupt_main).start()
        else:
            sys.__unraisablehook__(lost)

    sys.unraisablehook = repeat_if_swallowed
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    enable_compile_cache()
    # Tracing makes millions of objects and little garbage, so frequent collections are wasted.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        run(sys.argv[1:])
    except SystemExit as stop:
        # An interrupted compilation runs on in a thread, which crashes if Python shuts down.
        if interrupted:
            os._exit(int(stop.code or 0))
        raise
    except BaseException:
        # An interrupted import can surface as any error.
        if interrupted:
            os._exit(130)
        raise


def run(arguments: Sequence[str]) -> None:
    """Run one command, and exit with 0, 1 when out of memory, 2 for bad input, or 130 on Ctrl-C."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: terminal.note(f"warning: {message}")
        try:
            app(list(arguments), prog_name="jaxsid", obj=arguments)
        except InputError as error:
            if isinstance(error.__cause__, BrokenPipeError):
                sys.exit(0)
            terminal.note(f"error: {error}")
            sys.exit(2)
        except (MemoryError, RuntimeError, ValueError) as error:
            # XLA tells of a failed allocation only in the text of its errors.
            exhausted = any(text in str(error) for text in ("RESOURCE_EXHAUSTED", "Out of memory"))
            if not (isinstance(error, MemoryError) or exhausted):
                raise
            terminal.note("error: out of memory; use fewer rows or channels, or a smaller model")
            sys.exit(1)
