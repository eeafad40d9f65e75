"""Writes a diagram in Graphviz's DOT language.

The background is transparent. Boxes are light with dark text, and whatever stands directly on the
page is of a grey that shows on both white and black.
"""

import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count

from irfront.display.families import Family
from irfront.display.pictures.diagram import Box, Cluster, Diagram
from irfront.display.wording import shorten

_INK, _FAINT_INK, _GREY, _MARK = "#1f2328", "#57606a", "#747e8b", "#f0382b"
_FONT = "Arial,Helvetica,sans-serif"
_BAR_WIDTH = 130
_PREAMBLE = f"""\
graph [bgcolor=transparent, fontname="{_FONT}", fontcolor="{_GREY}", fontsize=10, pad=0.1,
  ranksep=0.16, nodesep=0.25, nslimit=20, labelloc=t];
node [fontname="{_FONT}", fontcolor="{_INK}", fontsize=9, shape=box, style="rounded,filled",
  margin="0.1,0.04", width=0, height=0];
edge [fontname="{_FONT}", fontcolor="{_GREY}", fontsize=9, color="{_GREY}", arrowsize=0.6];"""


def to_dot(diagram: Diagram, captions: Sequence[str]) -> str:
    """The DOT text of a diagram, with `captions` above it."""
    lines = [_PREAMBLE, *_cluster(diagram.root, count())]
    for edge in diagram.edges:
        text = "".join(f'  {_escape(line)}<br align="left"/>' for line in edge.lines)
        # Heavy edges between consecutive boxes keep the main path straight.
        weight = 8 if edge.target.number == edge.source.number + 1 else 1
        label = f", label=<{text}>" if text else ""
        lines.append(f"{box_id(edge.source)} -> {box_id(edge.target)} [weight={weight}{label}];")
    if captions:
        # Last, since clusters would inherit it.
        lines.append(f"label={_table([*map(_row, captions), _row(' ')])};")
    return "\n".join(["digraph {", *lines, "}", ""])


def box_id(box: Box) -> str:
    """What the DOT text calls a box."""
    return f"n{box.number}"


def _cluster(cluster: Cluster, numbers: Iterator[int]) -> Iterator[str]:
    for box in cluster.boxes:
        attributes = ", ".join(f'{key}="{value}"' for key, value in _style(box).items())
        yield f"{box_id(box)} [label={_label(box)}, {attributes}];"
    for inner in cluster.clusters:
        yield f"subgraph cluster_{next(numbers)} {{"
        yield f"label=<<b>{_escape(shorten(inner.title, 60))}</b>>; labeljust=l;"
        yield f'style="rounded,filled"; color="{Family.CONTROL.border}"; fillcolor="#c96aa314";'
        yield from _cluster(inner, numbers)
        yield "}"


def _style(box: Box) -> dict[str, str]:
    if box.kind == "node":
        (family,) = box.families
        style = {"fillcolor": family.fill, "color": family.border}
    elif box.kind == "group":
        style = {"fillcolor": "#f6f8fa", "color": _GREY, "shape": "box3d", "style": "filled"}
        style["margin"] = "0.14,0.09"
    elif box.kind == "port":
        style = {"fillcolor": "#424a53", "color": _GREY, "fontcolor": "white"}
    else:
        style = {"style": "rounded,dashed", "color": _GREY, "fontcolor": _GREY}
    return style | ({"color": _MARK, "penwidth": "3"} if box.is_marked else {})


def _label(box: Box) -> str:
    if box.kind == "stub":
        return _table([_row(box.title)])
    rows = [_row(box.title, '<font point-size="11"><b>{}</b></font>')]
    if box.name:
        rows.append(_row(box.name, f'<font color="{_FAINT_INK}">{{}}</font>'))
    rows += map(_row, box.lines)
    if box.kind == "group":
        rows.append(_bar(box.families))
    return _table(rows)


def _bar(families: Mapping[Family, int]) -> str:
    """A row in which each family has its share of the width."""
    total = sum(families.values())
    cells = "".join(
        f'<td width="{max(2, _BAR_WIDTH * families[family] // total)}" height="4" '
        f'bgcolor="{family.border}"></td>'
        for family in Family
        if family in families
    )
    bar = f'<table border="0" cellspacing="0" cellpadding="0"><tr>{cells}</tr></table>'
    return f'<tr><td cellpadding="2">{bar}</td></tr>'


def _table(rows: Iterable[str]) -> str:
    return f'<<table border="0" cellspacing="0" cellpadding="1">{"".join(rows)}</table>>'


def _row(text: str, markup: str = "{}") -> str:
    # Graphviz refuses markup around nothing.
    return f"<tr><td>{markup.format(_escape(text or ' '))}</td></tr>"


def _escape(text: str) -> str:
    """Printable text for an HTML-like label, in which Graphviz also expands backslashes."""
    return html.escape(text).replace("\\", "\\\\").replace("]", "&#93;")
