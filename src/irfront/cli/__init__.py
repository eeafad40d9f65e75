"""The `irfront` command."""

import os
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from irfront.cli import inspecting, lowering, partitioning, running, simplifying
from irfront.cli.terminal import BAD_INPUT, WRONG_USAGE, Command, complain, escaping
from irfront.errors import Error, UnknownNameError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog="Exit codes: 0 success, 1 the answer is no, 2 wrong usage, 3 a bad model or file.",
)
app.command(cls=Command)(inspecting.info)
app.command(cls=Command)(inspecting.show)
app.command(cls=Command)(inspecting.draw)
app.command(cls=Command)(inspecting.explore)
app.command(cls=Command)(inspecting.diff)
app.command(cls=Command)(running.run)
app.command(cls=Command)(simplifying.simplify)
app.command(cls=Command)(lowering.lower)
app.command(cls=Command)(running.verify)
app.command(cls=Command)(running.trace)
app.command(cls=Command)(running.compare)
app.command(cls=Command)(inspecting.extract)
app.command(cls=Command)(partitioning.partition)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"irfront {version('irfront')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Inspect, run, lower and verify ONNX models."""


def main() -> None:
    """Run the command, with errors and warnings as plain lines on stderr."""
    with warnings.catch_warnings(), escaping(sys.stdout), escaping(sys.stderr):
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            app(prog_name="irfront")
        except Error as error:
            complain("error", error)
            # A bad name within a model raises ModelError, so this one came from an option.
            sys.exit(WRONG_USAGE if isinstance(error, UnknownNameError) else BAD_INPUT)
        except BrokenPipeError:
            # The reader, such as `head`, closed the pipe. Keep Python from flushing into it.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
