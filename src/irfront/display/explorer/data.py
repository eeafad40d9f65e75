"""The data that the page's script reads."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from irfront import ir
from irfront.display.colours import COLOURS
from irfront.display.explorer.colourings import Colouring
from irfront.display.explorer.views import Target, View, Views
from irfront.display.summary import Summary
from irfront.display.values import format_entries, format_range, weight_bytes, weight_statistics
from irfront.display.wording import format_bytes, format_count, format_share, operator_name
from irfront.errors import printable

_WEIGHT_BUDGET = 2**30
"""At most this many bytes are read for histograms, the smallest weights first."""
_MAX_ATTRIBUTE_ELEMENTS = 2**16
"""A larger tensor in an attribute is a weight, which the page does not hold."""

Json = dict[str, Any]


class PageData:
    """The nodes, values and views of a graph, for JSON. They refer to each other by index."""

    def __init__(self, summary: Summary, views: Views) -> None:
        self._summary, self._views = summary, views
        graph = summary.graph
        self._nodes = {node: k for k, node in enumerate(dict.fromkeys(graph.walk()))}
        self._captured: dict[ir.Value, ir.Value] = {}
        self._holders: dict[ir.Value, ir.Node] = {}
        """For each input of a subgraph that is not captured, the node that runs the subgraph."""
        for body, outline in views.outlines.items():
            self._captured |= {v: self._outer(outer) for v, outer in outline.captured.items()}
            if outline.holder:
                self._holders |= dict.fromkeys(body.inputs, outline.holder)
        values = [value for each in views.outlines for value in (*each.inputs, *each.outputs)]
        values += [value for node in self._nodes for value in (*node.inputs, *node.outputs)]
        distinct = dict.fromkeys(map(self._outer, filter(None, values)))
        self._values = {value: k for k, value in enumerate(distinct)}
        self._outputs = set(graph.outputs)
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

    def _outer(self, value: ir.Value) -> ir.Value:
        """A captured value and the one that it stands for are the same on the page."""
        return self._captured.get(value, value)

    def _indices(self, values: Iterable[ir.Value | None]) -> list[int | None]:
        return [None if value is None else self._values[self._outer(value)] for value in values]

    def _node(self, node: ir.Node) -> Json:
        role, home = ir.signature(type(node.op)).input_name, self._views.home[node]
        origin = node.origin
        provenance = {
            "ONNX nodes": ", ".join(origin.nodes) or "none: it was made with a Builder",
            "Functions": " > ".join(origin.functions),
            "Rules": ", then ".join(origin.rules),
            "Doc": self._summary.cut_paths(origin.doc),
        }
        bodies, inputs = node.op.bodies, self._indices(node.inputs)
        return {
            "op": printable(operator_name(node.op)),
            "name": printable(node.name),
            "colour": COLOURS[node.op.family].border,
            "view": home.number,
            "inputs": [[role(k), index] for k, index in enumerate(inputs) if index is not None],
            "outputs": self._indices(node.outputs),
            "attributes": [
                [printable(name), *_attribute_texts(self._summary.cut_paths.attribute(value))]
                for name, value in node.op.attributes.items()
                if name not in bodies
            ],
            "bodies": [
                {
                    "name": printable(name),
                    "view": self._views.whole(body, name, home).number,
                    "results": self._indices(body.outputs),
                }
                for name, body in bodies.items()
            ],
            "cost": self._cost([node]),
            "origin": [[key, printable(text)] for key, text in provenance.items() if text],
        }

    def _value(self, value: ir.Value) -> Json:
        aliases, data = self._summary.aliases, self._data.get(value)
        roles = {
            "constant": value.data,
            "output": value in self._outputs,
            "input of a subgraph": value in self._holders,
            "input": not value.producer,
        }
        entry: Json = {
            "name": printable(value.name),
            "type": aliases.type(value.type, exact=True),
            "role": next((role for role, applies in roles.items() if applies), None),
            "entries": format_entries(value, aliases),
            "holder": self._nodes[self._holders[value]] if value in self._holders else None,
        }
        if data and data.size > 1:
            entry["size"] = format_bytes(data.nbytes)
        if data and value in self._readable and (spread := weight_statistics(data)):
            entry |= {"range": format_range(spread), "histogram": spread.histogram}
        return {key: item for key, item in entry.items() if item is not None}

    def _view(self, view: View) -> Json:
        # Each node counts in one box. That of an If has the inner nodes that have no other.
        boxed = {node for _, nodes in view.targets.values() for node in nodes}
        return {
            "title": view.title,
            "scope": printable(view.box_name),
            "parent": view.parent and view.parent.number,
            "nodes": self._numbers(view.nodes, set()),
            "cost": self._cost(view.nodes),
            "notes": view.notes,
            "boxes": {
                box: {**self._target(target), "nodes": self._numbers(nodes, boxed)}
                for box, (target, nodes) in view.targets.items()
            },
        }

    def _target(self, target: Target) -> Json:
        if isinstance(target, View):
            return {"view": target.number}
        if isinstance(target, ir.Node):
            return {"node": self._nodes[target]}
        return {"values": self._indices(target)}

    def _colouring(self, colouring: Colouring) -> Json:
        return {
            "name": colouring.name,
            "remark": colouring.remark,
            "byOperator": colouring.by_operator,
            "isShare": colouring.is_share,
            "steps": [step._asdict() for step in colouring.steps],
            "nodes": {
                self._nodes[node]: [score, printable(note)]
                for node, (score, note) in colouring.nodes.items()
            },
        }

    def _numbers(self, nodes: Iterable[ir.Node], boxed: set[ir.Node]) -> list[int]:
        """The indices of `nodes`, and of those in their subgraphs that are not `boxed`."""
        found = list(nodes)
        for node in found:  # The list grows.
            inner = (each for body in node.op.bodies.values() for each in body.nodes)
            found += [each for each in inner if each not in boxed]
        return [self._nodes[node] for node in dict.fromkeys(found)]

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


def _attribute_texts(attribute: Any) -> tuple[str, str | None]:
    """The short text of an attribute, and the whole text if that differs."""
    short, whole = ir.format_attribute(attribute), _in_full(attribute)
    return short, None if whole == short else whole


def _in_full(item: Any) -> str:
    if isinstance(item, ir.TensorData) and item.size <= _MAX_ATTRIBUTE_ELEMENTS:
        item = item.peek()
    if isinstance(item, np.ndarray) and item.size <= _MAX_ATTRIBUTE_ELEMENTS:
        item = tuple(item.flat)
    if isinstance(item, tuple):
        return f"({', '.join(map(_in_full, item))}{',' * (len(item) == 1)})"
    if isinstance(item, str):
        return printable(json.dumps(item, ensure_ascii=False))
    return ir.format_attribute(item)
