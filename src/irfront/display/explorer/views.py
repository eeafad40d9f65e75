"""The views of the page: one picture for the graph, and one for each box that opens."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

from attrs import define, field

from irfront import ir
from irfront.display.aliases import Aliases
from irfront.display.pictures.diagram import Cluster, Diagram
from irfront.display.pictures.dot import box_id, cluster_id, edge_id
from irfront.display.pictures.drawing import MAX_BOXES, MAX_UNGROUPED, as_drawing
from irfront.display.structure.grouping import Group, Grouping
from irfront.display.structure.outline import Outline, outlines_of
from irfront.display.wording import shorten

_OVERVIEW_BOXES = 16
"""Fewer than in other views, so that the first one can be read at a glance."""
Target: TypeAlias = "ir.Node | tuple[ir.Value, ...] | View"


@define(eq=False)
class View:
    """One picture. It is first reached from `parent`, and `draw` opens it by `box_name`."""

    number: int
    title: str
    box_name: str
    parent: "View | None"
    outline: Outline
    nodes: Sequence[ir.Node]
    svg: str = ""
    notes: Sequence[str] = ()
    targets: dict[str, tuple[Target, Sequence[ir.Node]]] = field(factory=dict)
    """For the id of each shape that can be clicked: what that shows, and the nodes in it."""


class Views:
    """The views of a graph."""

    def __init__(self, graph: ir.Graph, aliases: Aliases, title: str = "graph") -> None:
        self.all: list[View] = []
        """Every view. The first shows the whole graph."""
        self.home: dict[ir.Node, View] = {}
        """For each node, the view in which to show it."""
        self._aliases, self.outlines = aliases, outlines_of(graph)
        self._by_key: dict[Hashable, View] = {}
        self._drawn: set[ir.Node] = set()
        self.whole(graph, title, None)
        for view in self.all:  # The list grows: a layout adds the views that its boxes open.
            self._lay_out(view)

    def whole(self, graph: ir.Graph, title: str, parent: View | None) -> View:
        """The view of a whole graph or subgraph."""
        outline = self.outlines[graph]
        return self._view(graph, title, "", parent, outline, outline.order)

    def _opened(
        self, group: Group, outline: Outline, title: str, box_name: str, parent: View
    ) -> View:
        key = group.nodes[0], group.nodes[-1]
        return self._view(key, title, box_name, parent, outline, group.nodes)

    def _view(self, key: Hashable, title: str, *fields: Any) -> View:
        if key not in self._by_key:
            self._by_key[key] = View(len(self.all), shorten(title, 60), *fields)
            self.all.append(self._by_key[key])
        return self._by_key[key]

    def _lay_out(self, view: View) -> None:
        limit = MAX_BOXES if view.parent else _OVERVIEW_BOXES
        grouping = Grouping(
            view.outline, view.nodes, limit, ungrouped=MAX_UNGROUPED, is_opened=bool(view.box_name)
        )
        diagram = Diagram(grouping, self.outlines, self._aliases)
        view.svg, view.notes = as_drawing(diagram).svg, diagram.notes
        self.home |= {node: view for node in view.nodes if node not in self._drawn}
        self._drawn.update(group.node for group in grouping.groups if group.node)
        # A node that only computes sizes has no box, but its subgraphs have views all the same.
        for node in view.nodes:
            if node in self._drawn or node in grouping.hidden:
                for name, body in node.op.bodies.items():
                    self.whole(body, f"{shorten(node.name, 40)}: {name}", view)
        for cluster in _clusters(diagram.root):
            if cluster.repeat:
                inner = self._opened(
                    cluster.repeat, cluster.outline, cluster.title, cluster.name, view
                )
                view.targets[cluster_id(cluster)] = inner, ()
            elif cluster is not diagram.root:
                inner = self.whole(cluster.outline.graph, cluster.title, view)
                view.targets[cluster_id(cluster)] = inner, ()
            for box in cluster.boxes:
                if isinstance(box.subject, Group):
                    inner = self._opened(box.subject, cluster.outline, box.title, box.tooltip, view)
                    view.targets[box_id(box)] = inner, box.nodes
                else:
                    view.targets[box_id(box)] = box.subject, box.nodes
        view.targets |= {edge_id(e): (e.abridged, ()) for e in diagram.edges if e.abridged}


def _clusters(root: Cluster) -> Iterator[Cluster]:
    yield root
    for cluster in root.clusters:
        yield from _clusters(cluster)
