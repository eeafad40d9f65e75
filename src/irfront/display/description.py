"""The elements in which a result is described, whether it will be shown as text or as HTML.

Every string here is plain text. The renderers escape it, so names from a model are safe anywhere.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from attrs import frozen

from irfront.display.colours import AMBER


@frozen
class Span:
    """Text in a style, which a terminal ignores. `code` is for names, types and expressions."""

    text: str
    style: Literal["code", "faint", "strong"]


@frozen
class Chip:
    """A few words on a tint of `colour`."""

    text: str
    colour: str


@frozen
class Bar:
    """A share between 0 and 1, as a percentage. HTML adds a bar."""

    share: float
    colour: str


@frozen
class Items:
    """Short items that follow one another like words."""

    items: Sequence["Content"]


@frozen
class Lines:
    """Items one below the other."""

    items: Sequence["Content"]


@frozen
class Table:
    """Rows of one-line cells. The first `numeric` columns are aligned to the right."""

    rows: Sequence[Sequence["Content"]]
    headings: Sequence[str] = ()
    numeric: int = 0


@frozen
class Facts:
    """Contents beside their captions, without the empty ones. As text, they fit one screen."""

    entries: Mapping[str, "Content"]


@frozen
class Note:
    """A statement that stands out, with `lines` that belong to it."""

    statement: "Content"
    lines: Sequence["Content"] = ()
    colour: str = AMBER


@frozen
class Details:
    """Content that a click on the caption reveals. Text leaves it out."""

    caption: str
    content: "Content"


@frozen
class Figure:
    """An SVG document, such as one from `charts.py`. Text leaves it out."""

    svg: str
    caption: str = ""


Element: TypeAlias = Span | Chip | Bar | Items | Lines | Table | Facts | Note | Details | Figure
Content: TypeAlias = "str | Element | tuple[Content, ...]"
"""A tuple is one line, with a space between its parts."""


@frozen
class Description:
    """A whole result: its `parts`, one below the other, and in HTML an SVG `picture` beside them.

    Text shows the title only if it has a subtitle, as `title: subtitle`.
    """

    title: Content
    subtitle: str
    parts: Sequence[Content]
    picture: str = ""


def code(text: str) -> Span:
    """A name, a type or an expression."""
    return Span(text, "code")


def faint(text: str) -> Span:
    """Text of less importance."""
    return Span(text, "faint")


def strong(text: str) -> Span:
    """Text of more importance."""
    return Span(text, "strong")
