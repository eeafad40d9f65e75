"""The pieces of HTML that notebook output is made of.

Text takes the colour of the page and tints are translucent, so any theme suits. Styles are inline
and only decorate, since some viewers strip them. `code`, `text` and `faint` escape their
arguments; the other functions take HTML.
"""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence

from irfront.display.families import COLOURS
from irfront.display.wording import first, format_share, shorten
from irfront.ir.traits import Family

GREEN, RED, AMBER, BLUE, GREY = "#2da44e", "#e5534b", "#c69026", "#5b8fd9", "#8b949e"

_MAX_TEXT = 400
_CELL = "text-align:left;vertical-align:baseline;padding:2px 14px 2px 0;border:none"
_CODE = "background:none;color:inherit;padding:0;font-size:12px;overflow-wrap:anywhere"


def text(content: str) -> str:
    """Plain text."""
    return html.escape(shorten(content, _MAX_TEXT))


def code(content: str) -> str:
    """A name, a type or a formula."""
    return f'<code style="{_CODE};white-space:pre-wrap">{text(content)}</code>'


def faint(content: str) -> str:
    """Text of less importance."""
    return f'<span style="opacity:.7">{text(content)}</span>'


def chip(content: str, colour: str) -> str:
    """A few words on a tint of `colour`."""
    return (
        f'<span style="display:inline-block;margin:1px 0;padding:0 7px;border-radius:9px;'
        f'white-space:nowrap;border:1px solid {colour};background:{colour}30">{content}</span>'
    )


def operator_chip(name: str, family: Family, count: int | None = None) -> str:
    """An operator in the colour that drawings give it."""
    amount = "" if count is None else f" <b>{count:,}</b>"
    return chip(text(shorten(name, 60)) + amount, COLOURS[family].border)


def bar(share: float, colour: str) -> str:
    """A bar for a share between 0 and 1, with its percentage."""
    filled = f"display:block;height:8px;width:{share * 60:.0f}px;background:{colour}"
    return (
        f'<span style="white-space:nowrap"><span style="display:inline-block;width:60px;'
        f'background:{GREY}30"><span style="{filled}"></span></span> <span style="display:'
        f'inline-block;width:3.4em;text-align:right">{text(format_share(share))}</span></span>'
    )


def histogram(counts: Sequence[int]) -> str:
    """A column for each count. Any count above 0 shows."""
    heights = (0 if count == 0 else max(1, round(48 * count / max(counts))) for count in counts)
    columns = (f'<span style="width:6px;height:{h}px;background:{BLUE}"></span>' for h in heights)
    style = f"display:inline-flex;align-items:flex-end;gap:1px;border-bottom:1px solid {GREY}"
    return f'<div style="{style}">{"".join(columns)}</div>'


def folded(caption: str, content: str) -> str:
    """`content` behind a line that opens it."""
    style = "cursor:pointer;display:list-item"
    return f'<details><summary style="{style}">{caption}</summary>{content}</details>'


def lines(items: Sequence[str], limit: int) -> str:
    """At most `limit` items, each on a line of its own."""
    return "<br>".join(first(items, limit))


def table(rows: Sequence[Sequence[str]], limit: int, *, headings: Sequence[str] = ()) -> str:
    """At most `limit` rows, the last of which counts those left out."""
    if not rows:
        return ""
    if len(rows) > limit:
        rows = [*rows[: limit - 1], [faint(f"... {len(rows) - limit + 1:,} more")]]
    cells = [[f'<td style="{_CELL}">{cell}</td>' for cell in row] for row in rows]
    if headings:
        cells.insert(0, list(map(_caption, headings)))
    return _table(cells)


def facts(entries: Mapping[str, str]) -> str:
    """Each entry that is not empty, beside its caption."""
    return _table(
        [_caption(caption), f'<td style="{_CELL};overflow-wrap:anywhere">{content}</td>']
        for caption, content in entries.items()
        if content
    )


def note(content: str, colour: str = AMBER) -> str:
    """A remark that stands out."""
    style = f"margin:6px 0;padding:3px 10px;border-left:3px solid {colour};background:{colour}18"
    return f'<div style="{style}">{content}</div>'


def image(svg: str, description: str) -> str:
    """An SVG document as an image, which viewers keep where they would strip inline SVG."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    style = "max-width:100%;max-height:780px;margin:0"
    return f'<img alt="{text(description)}" style="{style}" src="{source}">'


def side_by_side(left: str, right: str) -> str:
    """Two columns, or one above the other on a narrow page."""
    return (
        '<div style="display:flex;flex-wrap:wrap;gap:8px 20px;align-items:flex-start">'
        f'<div style="flex:1 1 340px;min-width:0">{left}</div>'
        f'<div style="max-width:max(48%,340px)">{right}</div></div>'
    )


def card(title: str, remark: str, *parts: str) -> str:
    """A whole output. Its classes keep MathJax from reading dollar signs in names."""
    style = f"font-size:13px;line-height:1.5;padding:8px 14px;border:1px solid {GREY}60"
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="{style};border-radius:8px">'
        f'<div style="margin-bottom:4px"><b style="font-size:15px">{title}</b>&ensp;{remark}</div>'
        f"{''.join(parts)}</div>"
    )


def _caption(caption: str) -> str:
    return f'<th style="{_CELL};font-weight:normal;white-space:nowrap">{faint(caption)}</th>'


def _table(rows: Iterable[Iterable[str]]) -> str:
    body = "".join(f'<tr style="background:none">{"".join(row)}</tr>' for row in rows)
    style = "margin:0;border:none;border-collapse:collapse;table-layout:auto;font-size:inherit"
    return f'<table style="{style};color:inherit">{body}</table>'
