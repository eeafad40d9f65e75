"""What irfront raises and warns about."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that a user can cause."""


class FileError(Error):
    """A file cannot be read or written as a model."""


class ModelError(Error):
    """A graph is malformed, or one of its nodes cannot take its inputs."""


class UnsupportedError(Error):
    """A model uses operators or an opset that irfront does not know."""


class RunError(Error):
    """The feeds do not suit the graph, or a node cannot compute on the values that it got."""


class LimitError(RunError):
    """A tensor or a loop is too large to run."""


class RuleError(Error):
    """A rewrite rule made something that cannot replace its node."""


class NotApplicable(Error):
    """Raised by a rule that leaves its node alone; `lower` passes the reason on to the user."""


class ExportError(Error):
    """A graph cannot be written as ONNX at the chosen opset."""


class UnknownNameError(Error, KeyError):
    """Nothing has the name that was asked for."""

    def __init__(
        self, kind: str, name: str, known: Iterable[str] = (), *, remark: str = ""
    ) -> None:
        """A `remark` says what the name is instead, and replaces the suggestions."""
        self._remark = remark
        names, text = list(known), str(name)
        same_letters = [each for each in names if each.lower() == text.lower()]
        self.nearest = same_letters or difflib.get_close_matches(text, names, n=3)
        super().__init__(kind, text, self.nearest)

    def __str__(self) -> str:
        kind, name, _ = self.args
        hint = f"; did you mean {' or '.join(map(quote, self.nearest))}?" if self.nearest else ""
        hint = f"; {self._remark}" if self._remark else hint
        return f"there is no {kind} named {quote(name)}{hint}"


class ModelWarning(UserWarning):
    """A model loads, but says something false or is read differently by other runtimes."""


def printable(text: str) -> str:
    """`text` with its control characters escaped, so that it cannot disturb a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quote(name: str) -> str:
    """A name from a model, as messages show it."""
    return '"' + printable(name.replace("\\", "\\\\").replace('"', '\\"')) + '"'
