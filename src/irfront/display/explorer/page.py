"""`explore`, the page that it gives, and the data that the page's script reads."""

import base64
import hashlib
import html
import json
import os
import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from irfront import ir
from irfront.analysis.differences import Diff
from irfront.display import html_renderer
from irfront.display.colours import COLOURS, GREY
from irfront.display.explorer import colourings
from irfront.display.explorer.colourings import Colouring
from irfront.display.explorer.views import View, Views
from irfront.display.summary import Summary
from irfront.display.values import format_entries, format_range, weight_bytes, weight_statistics
from irfront.display.wording import format_bytes, format_count, format_share, operator_name, shorten
from irfront.errors import Error, printable
from irfront.files import check_outputs, write
from irfront.onnx.files.overwriting import model_files
from irfront.passes.lowering.keep import Keep
from irfront.verification.compare import Comparison
from irfront.verification.trace import Trace

_FONT = re.compile(r' font-family="[^"<>]*"(?=[^<>]*>)')
_THEMES = (
    '[data-jp-theme-light="false"] .irfront-explorer {color-scheme: dark} '
    '[data-jp-theme-light="true"] .irfront-explorer {color-scheme: light}'
)
"""Hands JupyterLab's theme to the frame, which would otherwise follow the system's."""
_WEIGHT_BUDGET = 2**30
"""At most this many bytes are read for histograms, the smallest weights first."""

Json = dict[str, Any]


class Explorer:
    """An interactive page of a graph, which notebooks show inline."""

    def __init__(self, page: str, source: Path | None = None) -> None:
        self._page = page
        self._source = source

    @property
    def html(self) -> str:
        """The whole page, which needs no server and no network."""
        return self._page

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page, to be opened in a browser."""
        check_outputs([path], model_files(self._source))
        write(path, self._page.encode())

    def _repr_html_(self) -> str:
        # The frame keeps the page's script, styles and keys apart from the notebook's.
        style = f"box-sizing:border-box;width:100%;height:720px;border:1px solid {GREY}60"
        source = self._page.replace("&", "&amp;").replace('"', "&quot;")
        return (
            f'<div><style>{_THEMES}</style><iframe class="irfront-explorer" title="Explorer" '
            f'sandbox="allow-scripts" style="{style}" srcdoc="{source}"></iframe></div>'
        )

    def __repr__(self) -> str:
        return f"<Explorer: a page of {format_bytes(len(self._page.encode()))}>"


def explore(
    graph: ir.Graph,
    *,
    keep: Keep | None = None,
    diff: Diff | None = None,
    trace: Trace | None = None,
    compare: Comparison | None = None,
) -> Explorer:
    """A page on which to open the boxes of `graph`, search it, and read about each node.

    Boxes can be coloured by cost. The options add colourings: by what `keep` does not support,
    and by the results of the functions `diff`, `trace` and `compare` for this graph.
    """
    ir.require_graphs(graph)
    results = ("diff", diff, Diff), ("trace", trace, Trace), ("compare", compare, Comparison)
    for name, given, expected in results:
        if given is not None and not isinstance(given, expected):
            raise Error(f"{name} must be a result of irfront.{name}, not a {type(given).__name__}")
    asked = [] if keep is None else [colourings.by_support(graph, keep)]
    asked += [] if diff is None else [colourings.by_diff(graph, diff)]
    asked += [] if trace is None else colourings.by_trace(graph, trace)
    asked += [] if compare is None else colourings.by_comparison(graph, compare)
    return Explorer(_page(Summary(graph), asked), graph.metadata.source)


def _page(summary: Summary, asked: Sequence[Colouring]) -> str:
    title = summary.title or "graph"
    views = Views(summary.graph, summary.aliases, title)
    content = _PageData(summary, views).as_json([*asked, *colourings.by_cost(summary.costs)])
    content["askedColourings"] = len(asked)
    script = _resource("explorer.js")
    return Template(_resource("page.html")).substitute(
        title=html.escape(title),
        heading=html.escape(summary.subtitle()),
        summary=html_renderer.blocks(summary.parts(), html_renderer.NARROW_ROWS),
        example=html.escape(shorten(", ".join(summary.costs.sizes()), 400)),
        legend=html_renderer.blocks([summary.aliases.legend_table()], html_renderer.NARROW_ROWS),
        # The style sheet sets the font once.
        pictures="".join(f"<template>{_FONT.sub('', view.svg)}</template>" for view in views.all),
        # Without a "<", no name can end the element that holds the data.
        data=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
        style=_resource("explorer.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


class _PageData:
    """The nodes, values and views of a graph, for JSON. They refer to each other by index."""

    def __init__(self, summary: Summary, views: Views) -> None:
        self._summary, self._views = summary, views
        graph = summary.graph
        self._nodes = {node: k for k, node in enumerate(dict.fromkeys(graph.walk()))}
        graphs = dict.fromkeys(view.outline.graph for view in views.all)
        values = [value for each in graphs for value in (*each.inputs, *each.outputs)]
        values += [value for node in self._nodes for value in (*node.inputs, *node.outputs)]
        self._values = {value: k for k, value in enumerate(dict.fromkeys(filter(None, values)))}
        self._outputs = {value for each in graphs for value in each.outputs}
        defaults = {v: graph.defaults[v.name] for v in graph.inputs if v.name in graph.defaults}
        self._data = {v: data for v in self._values if (data := defaults.get(v, v).data)}
        self._readable, total = set(), 0
        for value, data in sorted(self._data.items(), key=lambda item: item[1].nbytes):
            if (total := total + data.nbytes) <= _WEIGHT_BUDGET:
                self._readable.add(value)

    def as_json(self, colourings: Iterable[Colouring]) -> Json:
        """Everything but the pictures."""
        return {
            "nodes": list(map(self._node, self._nodes)),
            "values": list(map(self._value, self._values)),
            "views": list(map(self._view, self._views.all)),
            "colourings": list(map(self._colouring, colourings)),
        }

    def _node(self, node: ir.Node) -> Json:
        role, home = ir.signature(type(node.op)).input_name, self._views.home[node]
        origin = node.origin
        provenance = {
            "ONNX nodes": ", ".join(origin.nodes) or "none: it was made with a Builder",
            "Functions": " > ".join(origin.functions),
            "Rules": ", then ".join(origin.rules),
            "Doc": self._summary.cut_paths(origin.doc),
        }
        bodies = node.op.bodies
        return {
            "op": printable(operator_name(node.op)),
            "name": printable(node.name),
            "colour": COLOURS[node.op.family].border,
            "view": home.number,
            "inputs": [[role(k), self._values[v]] for k, v in enumerate(node.inputs) if v],
            "outputs": [self._values[value] for value in node.outputs if value],
            "attributes": [
                [printable(name), ir.format_attribute(value)]
                for name, value in node.op.attributes.items()
                if name not in bodies
            ],
            "bodies": [[k, self._views.whole(body, k, home).number] for k, body in bodies.items()],
            "cost": self._cost([node]),
            "origin": [[key, printable(text)] for key, text in provenance.items() if text],
        }

    def _value(self, value: ir.Value) -> Json:
        aliases, data = self._summary.aliases, self._data.get(value)
        roles = {
            "constant": value.data,
            "output": value in self._outputs,
            "input": not value.producer,
        }
        entry: Json = {
            "name": printable(value.name),
            "type": aliases.type(value.type, exact=True),
            "role": next((role for role, applies in roles.items() if applies), None),
            "entries": format_entries(value, aliases),
        }
        if data and data.size > 1:
            entry["size"] = format_bytes(data.nbytes)
        if data and value in self._readable and (spread := weight_statistics(data)):
            entry |= {"range": format_range(spread), "histogram": spread.histogram}
        return {key: item for key, item in entry.items() if item is not None}

    def _view(self, view: View) -> Json:
        return {
            "title": view.title,
            "scope": printable(view.box_name),
            "parent": view.parent and view.parent.number,
            "nodes": self._numbers(view.nodes),
            "cost": self._cost(view.nodes),
            "notes": view.notes,
            "boxes": {
                box: {**self._target(target), "nodes": self._numbers(nodes)}
                for box, (target, nodes) in view.targets.items()
            },
        }

    def _target(self, target: ir.Node | ir.Value | View) -> Json:
        if isinstance(target, View):
            return {"view": target.number}
        return (
            {"node": self._nodes[target]}
            if isinstance(target, ir.Node)
            else {"value": self._values[target]}
        )

    def _colouring(self, colouring: Colouring) -> Json:
        return {
            "name": colouring.name,
            "remark": colouring.remark,
            "isShare": colouring.is_share,
            "steps": [step._asdict() for step in colouring.steps],
            "nodes": {
                self._nodes[node]: [score, printable(note)]
                for node, (score, note) in colouring.nodes.items()
            },
        }

    def _numbers(self, nodes: Iterable[ir.Node]) -> list[int]:
        """The indices of `nodes` and of the nodes in their subgraphs."""
        found = list(nodes)
        found += [inner for node in found for b in node.op.bodies.values() for inner in b.walk()]
        return [self._nodes[node] for node in found]

    def _cost(self, nodes: Sequence[ir.Node]) -> list[tuple[str, str]]:
        """What `nodes` cost. The MACs of a subgraph count only for the node that holds it."""
        costs, rows = self._summary.costs, []
        if macs := sum(costs.node_macs.get(node, 0) for node in nodes):
            rows.append(("MACs", f"{format_count(macs)} ({format_share(macs / costs.macs)})"))
        if weights := weight_bytes(nodes):
            rows.append(("Weights", format_bytes(weights)))
        if live := max((costs.live_bytes.get(node, 0) for node in nodes), default=0):
            rows.append(("Live memory", format_bytes(live)))
        if not costs.uncounted_nodes.isdisjoint(nodes):
            rows.append(("Counted", "only in part"))
        return rows
