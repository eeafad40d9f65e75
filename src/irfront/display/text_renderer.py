"""Lays out a description as plain text, with control characters escaped."""

import unicodedata
from collections.abc import Sequence
from typing import assert_never

from irfront.display import description as d
from irfront.display.wording import first, format_share
from irfront.errors import printable

_MAX_CHARACTERS = 2900
_CAPTION_WIDTH = 13
_WIDTH = 100


def render(description: d.Description) -> str:
    """The text of `description`. The lists in `Facts` are cut until it fits a screen."""
    heading = f"{_inline(description.title)}: {printable(description.subtitle)}"
    for limit in (12, 8, 5, 3, 2, 1):
        lines = [heading] if description.subtitle else []
        for part in description.parts:
            lines += ["", *_lines(part, limit), ""] if isinstance(part, d.Facts) else _lines(part)
        text = "\n".join(lines).strip("\n")
        if len(text) <= _MAX_CHARACTERS:
            break
    return text


def _lines(content: d.Content, limit: int | None = None) -> list[str]:
    """The lines of `content`. Each list in it is cut to about `limit` lines."""
    match content:
        case str():
            return [printable(content)] if content else []
        case d.Span() | d.Chip():
            return _lines(content.text)
        case d.Bar():
            return [format_share(content.share)]
        case tuple():
            return _lines(" ".join(filter(None, map(_inline, content))))
        case d.Items():
            return _wrapped(list(map(_inline, content.items)), limit)
        case d.Lines():
            lines = [line for item in content.items for line in _lines(item, limit)]
            return first(lines, limit or len(lines))
        case d.Table():
            return _aligned(content, limit)
        case d.Facts():
            return [
                f"{'' if k else printable(caption):{_CAPTION_WIDTH - 1}} {line}"
                for caption, entry in content.entries.items()
                for k, line in enumerate(_lines(entry, limit))
            ]
        case d.Note():
            indented = (f"  {line}" for line in _lines(d.Lines(content.lines), limit))
            return [*_lines(content.statement), *indented]
        case d.Details() | d.Figure():
            return []
    assert_never(content)


def _inline(content: d.Content) -> str:
    return " ".join(_lines(content))


def _aligned(table: d.Table, limit: int | None) -> list[str]:
    headings = [table.headings] if table.headings and table.rows else []
    rows = [list(map(_inline, row)) for row in (*headings, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows[:limit], strict=True)]

    def padded(cell: str, column: int) -> str:
        padding = " " * (widths[column] - _width(cell))
        return padding + cell if column < table.numeric else cell + padding

    lines = ["  ".join(map(padded, row, range(len(row)))).rstrip() for row in rows]
    return first(lines, limit or len(lines))


def _wrapped(items: Sequence[str], limit: int | None) -> list[str]:
    """`items` between commas, on at most `limit` lines and one that counts the rest."""
    lines: list[str] = []
    for number, item in enumerate(items):
        item += "," * (number + 1 < len(items))
        if lines and _width(f"{lines[-1]} {item}") <= _WIDTH - _CAPTION_WIDTH:
            lines[-1] += f" {item}"
        elif len(lines) != limit:
            lines.append(item)
        else:
            return [*lines, f"... {len(items) - number:,} more"]
    return lines


def _width(text: str) -> int:
    """How many columns of a terminal `text` takes."""
    visible = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)
