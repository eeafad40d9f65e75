"""The boxes, edges and clusters of a drawing, and the text on them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import Any, Literal

from attrs import define, field, frozen

from irfront import ir
from irfront.display.aliases import Aliases
from irfront.display.structure import titles
from irfront.display.structure.grouping import Group, Grouping
from irfront.display.structure.outline import (
    NameScope,
    Outline,
    Outlines,
    captured_values,
    own_operands,
)
from irfront.display.structure.repeats import counterparts
from irfront.display.values import format_entries, is_size, weight_bytes
from irfront.display.wording import by_pattern, first, format_bytes, operator_name, plural, shorten
from irfront.ops.opaque import Opaque

_NAME_LENGTH = 44
_MAX_PORTS = 8
_MIN_BODY_BOXES = 4
_EDGES_PER_BOX = 4
LINE_LENGTH = 56
_MAX_LINES = 5
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
"""Attributes that are not shown if all their entries have this value."""


@frozen(eq=False, kw_only=True)
class Box:
    """A node, a group, an input or output (`port`), or a value from or to elsewhere (`stub`)."""

    number: int
    kind: Literal["node", "group", "port", "stub"]
    title: str
    name: str = ""
    lines: Sequence[str] = ()
    tooltip: str = ""
    families: Mapping[ir.Family, int] = field(factory=dict)
    """How many of its nodes each family has."""
    is_marked: bool = False
    subject: ir.Node | Group | tuple[ir.Value, ...]
    nodes: Sequence[ir.Node] = ()
    """The nodes that it stands for. In an open repeat, they come from every block."""


@define
class Cluster:
    """The boxes of a graph or of an open `repeat`, and the clusters within it."""

    number: int
    title: str
    outline: Outline
    repeat: Group | None = None
    name: str = ""
    boxes: list[Box] = field(factory=list)
    clusters: "list[Cluster]" = field(factory=list)


@frozen
class Edge:
    """All the values that one box hands to another."""

    source: Box
    target: Box
    lines: Sequence[str]
    abridged: tuple[ir.Value, ...] = ()
    """Its values, if `lines` leave out some of their types."""


class Diagram:
    """The boxes in `root`, the `edges` between them, and `notes` on what is left out.

    An overview stays narrow: only the edges from one box to the next have types.
    """

    def __init__(
        self,
        grouping: Grouping,
        outlines: Outlines,
        aliases: Aliases,
        marked: Collection[ir.Node] = (),
        *,
        is_overview: bool = False,
    ) -> None:
        self.outlines, self.aliases, self.marked = outlines, aliases, marked
        self.boxes: list[Box] = []
        self.cluster_numbers = count()
        self.flows: dict[tuple[Box, Box], dict[ir.Value, None]] = {}
        level = _Level(self, grouping, {}, "")
        level.add_results()
        self.root = level.cluster
        self.edges = self._edges(_EDGES_PER_BOX * len(self.boxes), is_overview)
        self.notes = []
        grouped = (node for group in grouping.groups if not group.node for node in group.nodes)
        if hidden := len(grouping.hidden.difference(grouped)):
            self.notes.append(f"Not drawn: {plural(hidden, 'node')} computing sizes or constants")
        if omitted := len(self.flows) - len(self.edges):
            self.notes.append(f"Not drawn: {plural(omitted, 'long edge')}")

    def _edges(self, limit: int, is_overview: bool) -> list[Edge]:
        """The shortest `limit` edges. A value's type is on the first edge that it takes."""
        shortest = sorted(self.flows, key=lambda ends: abs(ends[1].number - ends[0].number))
        labelled: set[ir.Value] = set()
        edges = []
        for source, target in shortest[:limit]:
            is_main = target.number == source.number + 1 and "port" not in (
                source.kind,
                target.kind,
            )
            if is_overview and not is_main:
                edges.append(Edge(source, target, ()))
                continue
            values = [value for value in self.flows[source, target] if value not in labelled]
            labelled.update(values)
            types = list(dict.fromkeys(value.type for value in values))
            types.sort(key=lambda type_: -len(list(ir.sizes_in(type_))))
            lines = [shorten(self.aliases.type(type_), 80) for type_ in types[:2]]
            lines = first([*lines, *[""] * len(types[2:])], 2)
            edges.append(Edge(source, target, lines, tuple(values) if types[2:] else ()))
        return edges


def _body_limit(grouping: Grouping) -> int:
    """How many boxes each subgraph may have, or 0 if none is drawn. Nested ones get ever fewer."""
    parts = (part for group in grouping.groups for part in group.parts or [group])
    bodies = [body for part in parts if part.node for body in part.node.op.bodies.values()]
    if len(bodies) + sum(1 for body in bodies for _ in body.walk()) <= grouping.limit:
        return grouping.limit
    share = 2 * grouping.limit // (3 * len(bodies))
    return share if share >= _MIN_BODY_BOXES else 0


class _Level:
    """Adds the boxes of one graph to a diagram. `sources` has the boxes of captured values."""

    def __init__(
        self, diagram: Diagram, grouping: Grouping, sources: Mapping[ir.Value, Box], title: str
    ) -> None:
        self.diagram, self.grouping, self.graph = diagram, grouping, grouping.outline.graph
        self.cluster = Cluster(next(diagram.cluster_numbers), title, grouping.outline)
        self.sources = dict(sources)
        self._drawn = {node: None for node in grouping.nodes if node not in grouping.hidden}
        self._is_whole = len(grouping.nodes) == len(self.graph.nodes)
        self._add_operands()
        placed = [entry for group in grouping.groups for entry in self._place(group)]
        for box, _, _ in placed:
            shown = (node for node in box.nodes if node in self._drawn)
            self.sources.update((value, box) for node in shown for value in node.outputs if value)
        limit = _body_limit(grouping)
        for box, cluster, operands in placed:
            if isinstance(box.subject, ir.Node) and box.subject.op.bodies and limit:
                self._add_bodies(box.subject, box, cluster, limit)
            else:
                self._connect(operands, box)

    def add_results(self) -> None:
        """Add the outputs of the graph, and the values that nodes outside the drawing read."""
        inside = set(self.grouping.nodes)
        outputs = dict.fromkeys(self.graph.outputs)
        results = [v for v in outputs if self._is_whole or v.producer in self._drawn]
        cut = [
            value
            for node in self._drawn
            for value in node.outputs
            if value and value not in outputs and not inside.issuperset(self.graph.users(value))
        ]
        ends = self._ends(results, "port", "output") | self._ends(cut, "stub", "value")
        for value, box in ends.items():
            self._connect([value], box)

    def _place(self, group: Group) -> Iterable[tuple[Box, Cluster, list[ir.Value]]]:
        """Add the boxes for a group. Each comes with its cluster and the values that it reads."""
        if not group.parts:
            operands = [value for node in group.shown for value in node.inputs]
            yield self._box(group, group.nodes, self.cluster), self.cluster, operands
            return
        outline, within = self.grouping.outline, self.grouping.scope
        title, _ = titles.describe(group, outline, within)
        number = next(self.diagram.cluster_numbers)
        cluster = Cluster(number, title, outline, group, titles.box_name(group, outline))
        self.cluster.clusters.append(cluster)
        copies = counterparts([block.shown for block in group.blocks])
        all_copies = counterparts([block.nodes for block in group.blocks])
        inside = set(group.nodes)
        for part in group.parts:
            later = [copy for node in part.shown for copy in copies[node]]
            # Values from the previous block are left out, as their edges would point backwards.
            operands = [value for node in part.shown for value in node.inputs]
            operands += [v for node in later for v in node.inputs if v and v.producer not in inside]
            hidden = [n for node in part.nodes for n in all_copies[node] if n not in self._drawn]
            yield self._box(part, [*part.nodes, *later, *hidden], cluster), cluster, operands

    def _add_operands(self) -> None:
        """Add the inputs of the graph, and the values that come from outside the drawing."""
        read = dict.fromkeys(value for node in self._drawn for value in node.inputs if value)
        inputs = [
            value
            for value in self.graph.inputs
            if (self._is_whole or value in read)
            and value not in self.sources
            and not self._is_inline(value)
        ]
        cut = [v for v in read if v.producer and v.producer not in self._drawn and not is_size(v)]
        captured = self.grouping.outline.captured
        cut += [value for value in inputs if value in captured]
        inputs = [value for value in inputs if value not in captured]
        self.sources |= self._ends(inputs, "port", "input") | self._ends(cut, "stub", "value")

    def _add_bodies(self, node: ir.Node, box: Box, cluster: Cluster, limit: int) -> None:
        """Add a cluster for each subgraph. Captured values lead straight to their users."""
        self._connect(own_operands(node), box)
        for name, body in node.op.bodies.items():
            pairs = captured_values(node, body).items()
            sources = {inner: self.sources[v] for inner, v in pairs if v in self.sources}
            outline = self.diagram.outlines[body]
            grouping = Grouping(outline, outline.order, limit, marked=self.diagram.marked)
            level = _Level(self.diagram, grouping, sources, name)
            constants = [value for value in body.outputs if value not in level.sources]
            level.sources |= level._ends(constants, "port", "constant")
            # A value that is only passed on gets a box, so that its edge leads through the frame.
            passed = [value for value in dict.fromkeys(body.outputs) if value in sources]
            for value, stub in level._ends(passed, "stub", "value").items():
                level._connect([value], stub)
                level.sources[value] = stub
            level._connect(body.outputs, box)
            if level.cluster.boxes or level.cluster.clusters:
                cluster.clusters.append(level.cluster)

    def _is_inline(self, value: ir.Value) -> bool:
        """Whether an operand is written in the box of its user, in place of an edge."""
        if value.producer is not None:
            return value.producer not in self._drawn and is_size(value)
        return value.data is not None or value.name in self.graph.defaults

    def _is_marked(self, node: ir.Node) -> bool:
        inner = (inner for body in node.op.bodies.values() for inner in body.walk())
        return any(each in self.diagram.marked for each in (node, *inner))

    def _connect(self, values: Iterable[ir.Value | None], target: Box) -> None:
        for value in values:
            if value is not None and (source := self.sources.get(value, target)) is not target:
                self.diagram.flows.setdefault((source, target), {})[value] = None

    def _add(self, cluster: Cluster, **fields: Any) -> Box:
        box = Box(number=len(self.diagram.boxes), **fields)
        cluster.boxes.append(box)
        self.diagram.boxes.append(box)
        return box

    def _short(self, name: str) -> str:
        return shorten(titles.relative_name(name, self.grouping.scope), _NAME_LENGTH)

    def _ends(
        self, values: Sequence[ir.Value], kind: Literal["port", "stub"], noun: str
    ) -> dict[ir.Value, Box]:
        """A box for each value. If there are many, names that differ only in a number share a
        box. If there are still too many, all but the first three share one."""
        rows = [(value.name, [value]) for value in values]
        if len(rows) > _MAX_PORTS // 2:
            rows = by_pattern(values, lambda value: value.name)
        if len(rows) > _MAX_PORTS:
            rest = [value for _, members in rows[3:] for value in members]
            rows[3:] = [(plural(len(rest), f"more {noun}"), rest)]
        boxes: dict[ir.Value, Box] = {}
        for name, members in rows:
            fields = {"title": self._short(name), "tooltip": name, "subject": tuple(members)}
            boxes |= dict.fromkeys(members, self._add(self.cluster, kind=kind, **fields))
        return boxes

    def _box(self, group: Group, nodes: Sequence[ir.Node], cluster: Cluster) -> Box:
        within = cluster.repeat.blocks[0].scope if cluster.repeat else self.grouping.scope
        node = group.node
        fields = self._node_fields(node, within) if node else self._group_fields(group, within)
        return self._add(
            cluster,
            families=Counter(node.op.family for node in group.shown),
            is_marked=bool(self.diagram.marked) and any(map(self._is_marked, nodes)),
            subject=group.node or group,
            nodes=[node for node in nodes if node in self._drawn] if group.node else nodes,
            **fields,
        )

    def _node_fields(self, node: ir.Node, within: NameScope) -> dict[str, Any]:
        inline = [k for k, value in enumerate(node.inputs) if value and self._is_inline(value)]
        bodies = [f"{n}: {plural(len(b.nodes), 'node')}" for n, b in node.op.bodies.items()]
        op = node.op
        return {
            "kind": "node",
            "title": shorten(
                operator_name(op) if isinstance(op, Opaque) else op.op_type, LINE_LENGTH
            ),
            "name": shorten(titles.relative_name(node.name, within), _NAME_LENGTH),
            "lines": [*_node_lines(node, inline, self.diagram.aliases), *bodies],
            "tooltip": node.name,
        }

    def _group_fields(self, group: Group, within: NameScope) -> dict[str, Any]:
        outline = self.grouping.outline
        title, detail = titles.describe(group, outline, within)
        box_name = titles.box_name(group, outline)
        return {
            "kind": "group",
            "title": shorten(title, _NAME_LENGTH if group.is_scope else LINE_LENGTH),
            "name": "" if box_name.endswith(title) else self._short(box_name),
            "lines": [*([shorten(detail, LINE_LENGTH)] if detail else []), *_group_lines(group)],
            "tooltip": box_name,
        }


def _node_lines(node: ir.Node, inline: Iterable[int], aliases: Aliases) -> list[str]:
    """The text in a node's box: the operands at the positions in `inline`, and attributes."""
    operands = [
        _operand(ir.signature(type(node.op)).input_name(position), node.inputs[position], aliases)
        for position in inline
    ]
    attributes = [
        f"{name}={text}"
        for name, text in ir.format_attributes(node.op).items()
        if not _is_neutral(name, getattr(node.op, name))
    ]
    return first([*_packed(operands), *_packed(attributes)], _MAX_LINES)


def _group_lines(group: Group) -> list[str]:
    """The size of a group, and its main operators."""
    size = plural(len(group.nodes), "node")
    if (weights := weight_bytes(group.nodes)) >= 1024:
        size += f", {format_bytes(weights)} of weights"
    ranks = {family: rank for rank, family in enumerate(ir.Family)}
    counts = Counter((ranks[node.op.family], operator_name(node.op)) for node in group.shown)
    ranked = sorted(counts, key=lambda key: (key[0], -counts[key]))
    names = [f"{counts[key]:,} {shorten(key[1].rpartition('.')[2], 24)}" for key in ranked[:3]]
    while len(names) > 1 and len(", ".join(names)) > 0.75 * LINE_LENGTH:
        names.pop()
    return [size, ", ".join(names) + (", ..." if len(ranked) > len(names) else "")]


def _is_neutral(name: str, value: object) -> bool:
    if name in _NEUTRAL and isinstance(value, tuple):
        return all(entry == _NEUTRAL[name] for entry in value)
    return name in ("captures", "domain")


def _operand(role: str, value: ir.Value, aliases: Aliases) -> str:
    entries = format_entries(value, aliases)
    room = LINE_LENGTH - len(role) - 1 if value.data is None else LINE_LENGTH // 3
    if entries is None or len(entries) > room:
        return f"{role}: {aliases.type(value.type)}"
    return f"{role}={entries}"


def _packed(items: Iterable[str]) -> list[str]:
    """`items` on as few short lines as keep their order."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < 0.7 * LINE_LENGTH:
            lines[-1] += f",  {shorten(item, LINE_LENGTH)}"
        else:
            lines.append(shorten(item, LINE_LENGTH))
    return lines
