"""What the page's script knows of a graph, as data for JSON. Lists refer to each other by index."""

from collections.abc import Iterable, Sequence
from typing import Any

from irfront.display.colours import COLOURS
from irfront.display.explorer.colourings import Colouring
from irfront.display.explorer.views import View, Views
from irfront.display.summary import Summary
from irfront.display.values import format_entries, format_range, weight_bytes, weight_statistics
from irfront.display.wording import format_bytes, format_count, format_share, operator_name
from irfront.errors import printable
from irfront.ir.attributes import format_attribute
from irfront.ir.node import Node, Value
from irfront.ir.op import signature

_WEIGHT_BUDGET = 2**30
"""The bytes that are read for histograms, from the smallest weight up."""

Json = dict[str, Any]


class Content:
    """The nodes, values and views of the graph of `summary`."""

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

    def _node(self, node: Node) -> Json:
        role, home = signature(type(node.op)).input_name, self._views.home[node]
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
                [printable(name), format_attribute(value)]
                for name, value in node.op.attributes.items()
                if name not in bodies
            ],
            "bodies": [[k, self._views.whole(body, k, home).number] for k, body in bodies.items()],
            "cost": self._cost([node]),
            "origin": [[key, printable(text)] for key, text in provenance.items() if text],
        }

    def _value(self, value: Value) -> Json:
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
            "scope": printable(view.handle),
            "parent": view.parent and view.parent.number,
            "nodes": self._numbers(view.nodes),
            "cost": self._cost(view.nodes),
            "notes": view.notes,
            "boxes": {
                box: {**self._target(target), "nodes": self._numbers(nodes)}
                for box, (target, nodes) in view.targets.items()
            },
        }

    def _target(self, target: Node | Value | View) -> Json:
        if isinstance(target, View):
            return {"view": target.number}
        return (
            {"node": self._nodes[target]}
            if isinstance(target, Node)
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

    def _numbers(self, nodes: Iterable[Node]) -> list[int]:
        """The indices of `nodes` and of the nodes in their subgraphs."""
        found = list(nodes)
        found += [inner for node in found for b in node.op.bodies.values() for inner in b.walk()]
        return [self._nodes[node] for node in found]

    def _cost(self, nodes: Sequence[Node]) -> list[tuple[str, str]]:
        """A node in a subgraph has only its weights: its MACs count for the node around it."""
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
