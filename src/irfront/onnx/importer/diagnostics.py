"""Collects the warnings of one load, so that each kind is reported once."""

from collections import defaultdict
from enum import Enum

_MOST_SHOWN = 3


class WarningKind(Enum):
    """Each message has a place for its cases."""

    NEWER_IR = (
        "the model has IR version {}, which is newer than irfront knows; whatever that version "
        "adds to the file format is ignored"
    )
    NONSTANDARD = "the model breaks the ONNX specification, and is read as ONNX Runtime does: {}"
    WRONG_TYPE = "the model declares wrong types, which are ignored: {}"
    GUESSED_TYPE = (
        "opaque nodes have outputs without a declared type, so types from there on rest on "
        "guesses: {}. Declare these in the model's value_info, or register classes for the "
        "operators."
    )
    LEFT_OPAQUE = "some of ONNX Runtime's operators cannot be read, and are left opaque: {}"
    AMBIGUOUS_NAME = (
        "a subgraph reads {} before defining it, which is taken to mean the outer value of that "
        "name"
    )


class Diagnostics:
    """The distinct cases of each kind of warning, in the order they were found."""

    def __init__(self) -> None:
        self._cases: defaultdict[WarningKind, dict[str, None]] = defaultdict(dict)

    def add(self, kind: WarningKind, case: str) -> None:
        """Record one case, as a phrase that fits into the message of its kind."""
        self._cases[kind][case] = None

    def messages(self) -> list[str]:
        """One message for each kind, with its first few cases."""
        return [kind.value.format(_first_few([*cases])) for kind, cases in self._cases.items()]


def _first_few(cases: list[str]) -> str:
    more = f"; and {len(cases) - _MOST_SHOWN} more" if len(cases) > _MOST_SHOWN else ""
    return "; ".join(cases[:_MOST_SHOWN]) + more
