"""Exit codes, help, and what goes to stderr: errors, warnings and progress."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from typer.core import TyperCommand

from irfront.errors import printable

ANSWER_IS_NO = 1
WRONG_USAGE = 2
BAD_INPUT = 3


class Command(TyperCommand):
    """A command whose usage line says `MODEL`, where typer would say `{model}`."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [piece.strip("{}").upper() for piece in super().collect_usage_pieces(ctx)]

    def get_help(self, ctx: Any) -> str:
        """Older versions of typer escape `[required]` for rich, even in plain help."""
        return super().get_help(ctx).replace("\\[", "[")


def complain(kind: str, message: object) -> None:
    """Write an error or a warning."""
    print(f"{kind}:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


@contextmanager
def escaping(stream: Any) -> Iterator[None]:
    """Within a `with` block, `stream` escapes the characters that its encoding lacks."""
    if not hasattr(stream, "reconfigure"):
        yield
        return
    errors = stream.errors
    stream.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        with suppress(OSError):  # It flushes, and a closed pipe must not replace the exit code.
            stream.reconfigure(errors=errors)


@contextmanager
def working(task: str) -> Iterator[None]:
    """Show `task` and the time that it has taken so far, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        bar.add_task(printable(task))
        yield
