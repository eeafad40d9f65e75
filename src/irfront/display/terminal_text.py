"""Lays out captioned sections as plain text that fits a screen."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from irfront.display.aliases import Aliases
from irfront.display.wording import first

Sections: TypeAlias = dict[str, list[str]]
"""Lines by their captions."""

_MAX_CHARACTERS = 2900
_MARGIN = 13
_WIDTH = 100


def fit(sections: Callable[[int], Sections], before: str = "", after: str = "") -> str:
    """The text of `sections(rows)`, with as many rows to a section as keep it short."""
    for rows in (12, 8, 5, 3, 2, 1):
        text = "\n\n".join(filter(None, [before, _captioned(sections(rows)), after]))
        if len(text) <= _MAX_CHARACTERS:
            break
    return text


def aligned(rows: Sequence[Sequence[str]], limit: int, *, numeric: int = 0) -> list[str]:
    """At most `limit` lines of columns, of which the first `numeric` are flush right."""
    widths = [max(map(_width, column)) for column in zip(*rows[:limit], strict=True)]

    def padded(cell: str, column: int) -> str:
        padding = " " * (widths[column] - _width(cell))
        return padding + cell if column < numeric else cell + padding

    lines = ["  ".join(map(padded, row, range(len(row)))).rstrip() for row in rows]
    return first(lines, limit)


def wrapped(items: Sequence[str], limit: int) -> list[str]:
    """`items` between commas, on at most `limit` lines and one that counts the rest."""
    lines: list[str] = []
    for number, item in enumerate(items):
        item += "," * (number + 1 < len(items))
        if lines and _width(f"{lines[-1]} {item}") <= _WIDTH - _MARGIN:
            lines[-1] += f" {item}"
        elif len(lines) < limit:
            lines.append(item)
        else:
            return [*lines, f"... {len(items) - number:,} more"]
    return lines


def legend_lines(aliases: Aliases, limit: int) -> list[str]:
    """What the aliases that have been used stand for."""
    return aligned(aliases.legend(), limit)


def _captioned(sections: Mapping[str, Sequence[str]]) -> str:
    return "\n".join(
        f"{'' if k else caption:{_MARGIN}}{line}"
        for caption, lines in sections.items()
        for k, line in enumerate(lines)
    )


def _width(text: str) -> int:
    """How many columns of a terminal `text` takes."""
    visible = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)
