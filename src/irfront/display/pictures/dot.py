"""Writes a diagram in Graphviz's DOT language.

The background is transparent. Boxes are light with dark text, and whatever stands directly on the
page is of a grey that shows on both white and black.
"""

import html
from collections.abc import Iterable, Iterator, Mapping, Sequence

from irfront import ir
from irfront.display.colours import COLOURS
from irfront.display.pictures.diagram import Box, Cluster, Diagram, Edge
from irfront.display.wording import shorten

_INK, _FAINT_INK, _GREY, _MARK = "#1f2328", "#57606a", "#747e8b", "#f0382b"
_SUBGRAPH = COLOURS[ir.Family.CONTROL].border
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
    lines = [_PREAMBLE, *_cluster(diagram.root)]
    for edge in diagram.edges:
        text = "".join(f'  {_escape(line)}<br align="left"/>' for line in edge.lines)
        # Heavy edges between consecutive boxes keep the main path straight.
        weight = 8 if edge.target.number == edge.source.number + 1 else 1
        label = f", label=<{text}>" if text else ""
        label += f", id={edge_id(edge)}" if edge.abridged else ""
        lines.append(f"{box_id(edge.source)} -> {box_id(edge.target)} [weight={weight}{label}];")
    if captions:
        # Last, since clusters would inherit it.
        lines.append(f"label={_table([*map(_row, captions), _row(' ')])};")
    return "\n".join(["digraph {", *lines, "}", ""])


def box_id(box: Box) -> str:
    """The identifier of a box in the DOT text."""
    return f"n{box.number}"


def edge_id(edge: Edge) -> str:
    """The identifier of an edge in the DOT text."""
    return f"{box_id(edge.source)}_{box_id(edge.target)}"


def cluster_id(cluster: Cluster) -> str:
    """The identifier of a cluster in the DOT text."""
    return f"cluster_{cluster.number}"


def _cluster(cluster: Cluster) -> Iterator[str]:
    for box in cluster.boxes:
        attributes = ", ".join(f'{key}="{value}"' for key, value in _style(box).items())
        yield f"{box_id(box)} [label={_label(box)}, id={box_id(box)}, {attributes}];"
    for inner in cluster.clusters:
        title = f"<b>{_escape(shorten(inner.title, 60))}</b>"
        yield f"subgraph {cluster_id(inner)} {{ id={cluster_id(inner)}; labeljust=l;"
        if inner.repeat:
            name = _escape(shorten(inner.name, 60))
            cells = f'<td><font point-size="13">{title}</font></td><td>   {name} (one drawn)</td>'
            yield f"label={_table([f'<tr>{cells}</tr>'])};"
            yield f'style="rounded,filled,dashed"; color="{_GREY}"; fillcolor="{_GREY}14";'
        else:
            yield f'label=<{title}>; style="rounded,filled";'
            yield f'color="{_SUBGRAPH}"; fillcolor="{_SUBGRAPH}14";'
        yield from _cluster(inner)
        yield "}"


def _style(box: Box) -> dict[str, str]:
    if box.kind == "node":
        (family,) = box.families
        style = {"fillcolor": COLOURS[family].fill, "color": COLOURS[family].border}
    elif box.kind == "group":
        style = {"fillcolor": "#f6f8fa", "color": _GREY, "shape": "box3d", "style": "filled"}
        style["margin"] = "0.14,0.07"
    elif box.kind == "port":
        style = {"fillcolor": "#424a53", "color": _GREY, "fontcolor": "white"}
    else:
        style = {"style": "rounded,dashed", "color": _GREY, "fontcolor": _GREY}
    return style | ({"color": _MARK, "penwidth": "3"} if box.is_marked else {})


def _label(box: Box) -> str:
    if box.kind == "stub":
        return _table([_row(box.title)])
    title = f'<font point-size="11"><b>{_escape(box.title or " ")}</b></font>'
    name = [f'<font color="{_FAINT_INK}">{_escape(box.name)}</font>'] if box.name else []
    heading = ["   ".join([title, *name])] if box.kind == "group" else [title, *name]
    rows = [*(f"<tr><td>{line}</td></tr>" for line in heading), *map(_row, box.lines)]
    return _table([*rows, _bar(box.families)] if box.kind == "group" else rows)


def _bar(families: Mapping[ir.Family, int]) -> str:
    """A row in which each family has its share of the width."""
    total = sum(families.values())
    cells = "".join(
        f'<td width="{max(2, _BAR_WIDTH * families[family] // total)}" height="4" '
        f'bgcolor="{COLOURS[family].border}"></td>'
        for family in ir.Family
        if family in families
    )
    bar = f'<table border="0" cellspacing="0" cellpadding="0"><tr>{cells}</tr></table>'
    return f'<tr><td cellpadding="2">{bar}</td></tr>'


def _table(rows: Iterable[str]) -> str:
    return f'<<table border="0" cellspacing="0" cellpadding="1">{"".join(rows)}</table>>'


def _row(text: str) -> str:
    return f"<tr><td>{_escape(text)}</td></tr>"


def _escape(text: str) -> str:
    """Printable text for an HTML-like label, in which Graphviz also expands backslashes."""
    return html.escape(text).replace("\\", "\\\\").replace("]", "&#93;")
