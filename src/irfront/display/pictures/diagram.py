"""Turns nodes into the boxes, edges and clusters of a drawing."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import Literal

from attrs import define, field, frozen

from irfront.display.families import Family, family_of
from irfront.display.labels import LINE_LENGTH, group_lines, node_lines, short_name
from irfront.display.structure.folding import Folding, Group, Part
from irfront.display.structure.scopes import Scope, scope_name
from irfront.display.structure.size_nodes import is_size
from irfront.display.summary import operator_name
from irfront.display.wording import first, plural, shorten
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value
from irfront.ir.types import sizes_in
from irfront.ops.control.flow import WithBodies

_MAX_PORTS = 8
_MIN_BODY_BOXES = 4
_EDGES_PER_BOX = 4


@frozen(eq=False, kw_only=True)
class Box:
    """A node, a folded group, an input or output (`port`), or a value that is cut off (`stub`)."""

    number: int
    kind: Literal["node", "group", "port", "stub"]
    title: str
    name: str = ""
    lines: Sequence[str] = ()
    tooltip: str = ""
    families: Mapping[Family, int] = field(factory=dict)
    """How many of its nodes each family has."""
    is_marked: bool = False


@define
class Cluster:
    """The boxes of a graph, and the clusters of its subgraphs."""

    title: str
    boxes: list[Box] = field(factory=list)
    clusters: "list[Cluster]" = field(factory=list)


@frozen
class Edge:
    """All the values that one box hands to another."""

    source: Box
    target: Box
    lines: Sequence[str]


class Diagram:
    """What is drawn of some nodes of a graph: `root`, `edges`, and `notes` on what is not.

    `words` has, for each graph and subgraph, what the titles of its runs begin with.
    """

    def __init__(
        self,
        graph: Graph,
        nodes: Sequence[Node],
        limit: int,
        marked: Collection[Node],
        words: Mapping[Graph, str],
    ) -> None:
        self.marked, self.words = marked, words
        self.boxes: list[Box] = []
        self.flows: dict[tuple[Box, Box], dict[Value, None]] = {}
        self.numbers = count()
        level = _Level(self, graph, nodes, limit, {}, graph.name)
        level.add_results()
        self.root = level.cluster
        self.scope = level.folding.scope
        self.edges = self._edges(_EDGES_PER_BOX * len(self.boxes))
        self.notes = []
        folded = (n for part in level.folding.parts if isinstance(part, Group) for n in part.nodes)
        if hidden := len(level.folding.hidden.difference(folded)):
            self.notes.append(f"Not drawn: {plural(hidden, 'node')} computing sizes or constants")
        if omitted := len(self.flows) - len(self.edges):
            self.notes.append(f"Not drawn: {plural(omitted, 'long edge')}")

    def _edges(self, limit: int) -> list[Edge]:
        """The shortest `limit` edges. A value's type is on the first edge that it takes."""
        shortest = sorted(self.flows, key=lambda ends: abs(ends[1].number - ends[0].number))
        labelled: set[Value] = set()
        edges = []
        for source, target in shortest[:limit]:
            values = [value for value in self.flows[source, target] if value not in labelled]
            labelled.update(values)
            types = list(dict.fromkeys(value.type for value in values))
            types.sort(key=lambda type_: -len(list(sizes_in(type_))))
            lines = first([shorten(str(type_), 64) for type_ in types], 3)
            edges.append(Edge(source, target, lines))
        return edges


def _share(parts: Sequence[Part], limit: int) -> int:
    """How many boxes each subgraph may have, or 0 if none is drawn. Nested ones get ever fewer."""
    bodies = [body for part in parts if isinstance(part, Node) for body in part.op.bodies.values()]
    if len(bodies) + sum(1 for body in bodies for _ in body.walk()) <= limit:
        return limit
    share = 2 * limit // (3 * len(bodies))
    return share if share >= _MIN_BODY_BOXES else 0


class _Level:
    """Adds the boxes of one graph to a diagram. `sources` has the boxes of captured values."""

    def __init__(
        self,
        diagram: Diagram,
        graph: Graph,
        nodes: Sequence[Node],
        limit: int,
        sources: Mapping[Value, Box],
        title: str,
    ) -> None:
        self.diagram, self.graph, self.nodes = diagram, graph, nodes
        self.cluster = Cluster(title)
        self.folding = Folding(graph, nodes, limit, diagram.marked)
        self.sources = dict(sources)
        self._drawn = {node: None for node in nodes if node not in self.folding.hidden}
        self._is_whole = len(nodes) == len(graph.nodes)
        self._add_operands()
        parts = self.folding.parts
        boxes = [self._group_box(p) if isinstance(p, Group) else self._node_box(p) for p in parts]
        members = [self._members(p) if isinstance(p, Group) else [p] for p in parts]
        for box, inside in zip(boxes, members, strict=True):
            self.sources.update((v, box) for node in inside for v in node.outputs if v)
        share = _share(parts, limit)
        for box, part, inside in zip(boxes, parts, members, strict=True):
            if isinstance(part, Node) and part.op.bodies and share:
                self._add_bodies(part, box, share)
            else:
                self._connect((value for node in inside for value in node.inputs), box)

    def add_results(self) -> None:
        """Add the outputs of the graph, and the values that nodes outside the drawing read."""
        inside = set(self.nodes)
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

    def _add_operands(self) -> None:
        """Add the inputs of the graph, and the values that come from outside the drawing."""
        read = dict.fromkeys(value for node in self._drawn for value in node.inputs if value)
        inputs = [
            value
            for value in self.graph.inputs
            if (self._is_whole or value in read)
            and value not in self.sources
            and not self._is_folded(value)
        ]
        cut = [v for v in read if v.producer and v.producer not in self._drawn and not is_size(v)]
        self.sources |= self._ends(inputs, "port", "input") | self._ends(cut, "stub", "value")

    def _add_bodies(self, node: Node, box: Box, limit: int) -> None:
        """Add a cluster for each subgraph. Captured values lead straight to their users."""
        own = node.op.own(node.inputs) if isinstance(node.op, WithBodies) else node.inputs
        captures = node.inputs[len(own) :]
        self._connect(own, box)
        for name, body in node.op.bodies.items():
            pairs = zip(reversed(body.inputs), reversed(captures), strict=False)
            sources = {inner: self.sources[v] for inner, v in pairs if v in self.sources}
            level = _Level(self.diagram, body, body.nodes, limit, sources, name)
            constants = [value for value in body.outputs if value not in level.sources]
            level.sources |= level._ends(constants, "port", "constant")
            level._connect(body.outputs, box)
            self.cluster.clusters.append(level.cluster)

    def _is_folded(self, value: Value) -> bool:
        """Whether an operand is written in the box of its user, in place of an edge."""
        if value.producer is not None:
            return value.producer not in self._drawn and is_size(value)
        return value.data is not None or value.name in self.graph.defaults

    def _members(self, group: Group) -> list[Node]:
        return [node for node in group.nodes if node in self._drawn]

    def _is_marked(self, node: Node) -> bool:
        inner = (inner for body in node.op.bodies.values() for inner in body.walk())
        return any(each in self.diagram.marked for each in (node, *inner))

    def _connect(self, values: Iterable[Value | None], target: Box) -> None:
        for value in values:
            if value is not None and (source := self.sources.get(value, target)) is not target:
                self.diagram.flows.setdefault((source, target), {})[value] = None

    def _add(self, box: Box) -> Box:
        self.cluster.boxes.append(box)
        self.diagram.boxes.append(box)
        return box

    def _ends(
        self, values: Sequence[Value], kind: Literal["port", "stub"], noun: str
    ) -> dict[Value, Box]:
        """A box for each value, or one for all the last ones if there are many."""

        def end(title: str, tooltip: str = "") -> Box:
            number = next(self.diagram.numbers)
            return self._add(Box(number=number, kind=kind, title=title, tooltip=tooltip))

        named = values if len(values) <= _MAX_PORTS else values[: _MAX_PORTS // 2]
        scope = self.folding.scope
        boxes = {v: end(short_name(v.name, scope), f"{v.name}: {v.type}") for v in named}
        if rest := values[len(named) :]:
            boxes |= dict.fromkeys(rest, end(plural(len(rest), f"more {noun}")))
        return boxes

    def _node_box(self, node: Node) -> Box:
        folded = [k for k, value in enumerate(node.inputs) if value and self._is_folded(value)]
        bodies = [f"{n}: {plural(len(b.nodes), 'node')}" for n, b in node.op.bodies.items()]
        box = Box(
            number=next(self.diagram.numbers),
            kind="node",
            title=shorten(operator_name(node.op), LINE_LENGTH),
            name=short_name(node.name, self.folding.scope),
            lines=[*node_lines(node, folded), *bodies],
            tooltip=node.name,
            families={family_of(node.op): 1},
            is_marked=self._is_marked(node),
        )
        return self._add(box)

    def _group_box(self, group: Group) -> Box:
        members = self._members(group)
        handle = self._range(group) if group.is_run else scope_name(group.scope)
        box = Box(
            number=next(self.diagram.numbers),
            kind="group",
            title=short_name(handle, self.folding.scope),
            name=self._extent(members) if group.is_run else "",
            lines=group_lines(group.nodes, members),
            tooltip=handle,
            families=Counter(family_of(node.op) for node in members),
            is_marked=any(map(self._is_marked, members)),
        )
        return self._add(box)

    def _range(self, run: Group) -> str:
        start, last = (self.graph.nodes.index(run.nodes[end]) for end in (0, -1))
        return f"{self.diagram.words[self.graph]} {start}:{last + 1}"

    def _extent(self, run: Sequence[Node]) -> str:
        """The scopes in which a run begins and ends."""
        depth = len(self.folding.scope)
        ends: list[Scope] = [self.folding.scopes[run[end]][depth:] for end in (0, -1)]
        if ends[0] != ends[1]:
            ends = [scope[:1] for scope in ends]
        names = dict.fromkeys("/".join(scope) for scope in ends if scope)
        return shorten(f"in {' to '.join(names)}", LINE_LENGTH) if names else ""
