"""Lays out a description as HTML, with all its text escaped.

Text takes the colour of the page and tints are translucent, so any theme suits. Styles are inline
and only decorate, since some viewers strip them.
"""

import base64
import html
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar, assert_never

from irfront.display import description as d
from irfront.display.colours import GREY
from irfront.display.wording import format_share, shorten

T = TypeVar("T")

_ROWS, NARROW_ROWS = 12, 5
"""How much of a list shows without a click: on a page of its own, and beside a picture."""
_MAX_TEXT = 400
_CELL = "vertical-align:baseline;padding:2px 14px 2px 0;border:none"
_CODE = "background:none;color:inherit;padding:0;margin-right:4px;font-size:12px"
_MAX_UNBROKEN = 20
"""A name of up to this many characters stays on one line, even in a narrow column."""
_PICTURE_HEIGHT = 780
_MIN_SCALE = 0.7
"""A picture shrinks to fit, but only so far that its text can still be read."""


def render(description: d.Description) -> str:
    """A card for a notebook. Its classes keep MathJax from reading dollar signs in names."""
    body = blocks(description.parts, NARROW_ROWS if description.picture else _ROWS)
    if description.picture:
        body = (
            '<div style="display:flex;flex-wrap:wrap;gap:8px 20px;align-items:flex-start">'
            f'<div style="flex:1 1 400px;min-width:0;overflow-x:auto">{body}</div>'
            f"{picture(description.picture)}</div>"
        )
    title, subtitle = _html(description.title), _html(d.faint(description.subtitle))
    style = f"font-size:13px;line-height:1.5;padding:8px 14px;border:1px solid {GREY}60"
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="{style};border-radius:8px"><div style='
        f'"margin-bottom:4px"><b style="font-size:15px">{title}</b>&ensp;{subtitle}</div>'
        f"{body}</div>"
    )


def picture(svg: str) -> str:
    """A picture from Graphviz. In a row it moves below its neighbour where that leaves no room."""
    width, height = (int(points) * 4 / 3 for points in re.findall(r'"(\d+)pt"', svg)[:2])
    least = _MIN_SCALE * width
    most = max(least, width * min(1, _PICTURE_HEIGHT / height))
    image = _image(svg, "The graph", f"width:100%;min-width:{least:.0f}px")
    style = f"flex:1 1 {least:.0f}px;max-width:{most:.0f}px;overflow-x:auto"
    return f'<div style="{style}">{image}</div>'


def blocks(parts: Iterable[d.Content], limit: int) -> str:
    """`parts` one below the other. Each list in them shows `limit` rows without a click."""
    return _stacked(_html(part, limit) for part in parts)


def _html(content: d.Content, limit: int = _ROWS) -> str:
    """The HTML of `content`, which is the empty string if there is nothing to show."""
    inner = partial(_html, limit=limit)
    match content:
        case str():
            return html.escape(shorten(content, _MAX_TEXT))
        case d.Span():
            return content.text and _span(content)
        case d.Chip(text, colour):
            return (
                '<span style="display:inline-block;margin:1px 0;padding:0 7px;border-radius:9px;'
                f'{_wrapping(text)};border:1px solid {colour};background:{colour}30">'
                f"{inner(text)}</span>"
            )
        case d.Bar():
            return _bar(content)
        case tuple():
            return " ".join(filter(None, map(inner, content)))
        case d.Items():
            return _collapsed(content.items, _ROWS, lambda items: " ".join(map(inner, items)))
        case d.Lines():
            return _collapsed(content.items, limit, lambda items: blocks(items, limit))
        case d.Table(headings=(), numeric=0) if limit == NARROW_ROWS:
            # Columns would squeeze the text, so each row is a line that wraps.
            return inner(d.Lines([tuple(row) for row in content.rows]))
        case d.Table():
            return _collapsed(content.rows, limit, lambda rows: _rows(content, rows))
        case d.Facts():
            entries = ((caption, inner(entry)) for caption, entry in content.entries.items())
            return _table([_caption(caption) + _cell(entry) for caption, entry in entries if entry])
        case d.Note(statement, lines, colour):
            style = f"padding:3px 10px;border-left:3px solid {colour};background:{colour}18"
            body = blocks([statement, d.Lines(lines)], limit)
            return f'<div style="margin:6px 0;{style}">{body}</div>'
        case d.Details():
            return _details(content.caption, inner(content.content))
        case d.Figure(svg, caption):
            return svg and _stacked([inner(d.faint(caption)), _image(svg, caption)])
    assert_never(content)


def _collapsed(items: Sequence[T], limit: int, lay_out: Callable[[Sequence[T]], str]) -> str:
    """The first `limit` items, and the rest behind a line that counts them."""
    if len(items) <= limit + 1:
        return lay_out(items)
    rest = items[limit:]
    return lay_out(items[:limit]) + _details(f"{len(rest):,} more", lay_out(rest))


def _stacked(pieces: Iterable[str]) -> str:
    return "".join(f"<div>{piece}</div>" for piece in pieces if piece)


def _details(caption: str, body: str) -> str:
    summary = f'<summary style="cursor:pointer;display:list-item">{_html(d.faint(caption))}'
    return body and f"<details>{summary}</summary>{body}</details>"


def _span(span: d.Span) -> str:
    text = _html(span.text)
    if span.style == "code":
        return f'<code style="{_CODE};{_wrapping(span.text)}">{text}</code>'
    return f"<b>{text}</b>" if span.style == "strong" else f'<span style="opacity:.7">{text}</span>'


def _wrapping(text: str) -> str:
    is_short = len(text) <= _MAX_UNBROKEN
    return "white-space:pre" if is_short else "white-space:pre-wrap;overflow-wrap:anywhere"


def _bar(bar: d.Bar) -> str:
    filled = f"display:block;height:8px;width:{bar.share * 60:.0f}px;background:{bar.colour}"
    return (
        f'<span style="white-space:nowrap"><span style="display:inline-block;width:60px;'
        f'background:{GREY}30"><span style="{filled}"></span></span> <span style="display:'
        f'inline-block;width:3.4em">{_html(format_share(bar.share))}</span></span>'
    )


def _image(svg: str, caption: str, size: str = "max-width:100%") -> str:
    """An SVG document as an image, which viewers keep where they would strip inline SVG."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img alt="{_html(caption)}" style="{size};margin:0" src="{source}">'


def _rows(table: d.Table, rows: Sequence[Sequence[d.Content]]) -> str:
    """Some of the rows of `table`, under its headings."""
    body = [
        "".join(_cell(_html(cell), is_numeric=k < table.numeric) for k, cell in enumerate(row))
        for row in rows
    ]
    headings = ["".join(map(_caption, table.headings))] if table.headings and rows else []
    return _table(headings + body)


def _cell(body: str, *, is_numeric: bool = False) -> str:
    style = "right;white-space:nowrap" if is_numeric else "left;overflow-wrap:anywhere"
    return f'<td style="{_CELL};text-align:{style}">{body}</td>'


def _caption(caption: str) -> str:
    style = f"{_CELL};text-align:left;font-weight:normal;white-space:nowrap"
    return f'<th style="{style}">{_html(d.faint(caption))}</th>'


def _table(rows: Sequence[str]) -> str:
    body = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
    style = "margin:0;border:none;border-collapse:collapse;table-layout:auto;font-size:inherit"
    return body and f'<table style="{style};color:inherit">{body}</table>'
