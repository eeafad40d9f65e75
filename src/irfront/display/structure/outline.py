"""The scopes and the display order of a graph, and the names by which `draw` opens its boxes."""

import re
from collections.abc import Sequence
from functools import cached_property

from irfront.display.structure.order import depth_first, gathered
from irfront.display.structure.scopes import NameScope, scope_name, scopes_of
from irfront.errors import Error, UnknownNameError, quote
from irfront.ir.graph import Graph
from irfront.ir.names import Names
from irfront.ir.node import Node

_RANGE = re.compile(r"(?:(.+) )?(\d{1,18}):(\d{1,18})", re.DOTALL)


class Outline:
    """One graph or subgraph. `name` is empty for the outermost, and else `NODE.FIELD`."""

    def __init__(self, graph: Graph, name: str = "") -> None:
        self.graph, self.name = graph, name
        self.nodes_prefix = name or "nodes"
        """What the name of a slice of `graph.nodes` begins with."""
        self.order_prefix = f"{name} part".lstrip()
        """What the name of a slice of `order` begins with."""

    @cached_property
    def scopes(self) -> dict[Node, NameScope]:
        """The scope of each node, in depth-first order."""
        return scopes_of(depth_first(self.graph))

    @cached_property
    def order(self) -> list[Node]:
        """The nodes in display order."""
        return gathered(list(self.scopes), self.scopes)

    @cached_property
    def members(self) -> dict[NameScope, list[Node]]:
        """The nodes of each scope, in display order."""
        members: dict[NameScope, list[Node]] = {}
        for node in self.order:
            for depth in range(len(self.scopes[node]) + 1):
                members.setdefault(self.scopes[node][:depth], []).append(node)
        return members

    def range_name(self, nodes: Sequence[Node]) -> str:
        """The name of a stretch of nodes: a slice of `graph.nodes` if it is one."""
        if span := _span([self._file_positions[node] for node in nodes]):
            return f"{self.nodes_prefix} {span.start}:{span.stop}"
        positions = [self._display_positions[node] for node in nodes]
        return f"{self.order_prefix} {min(positions)}:{max(positions) + 1}"

    def arranged(self, nodes: Sequence[Node]) -> Sequence[Node]:
        """`nodes` in display order if they are a stretch of it, and else as they are."""
        span = _span([self._display_positions[node] for node in nodes])
        return self.order[span.start : span.stop] if span else nodes

    @cached_property
    def _file_positions(self) -> dict[Node, int]:
        return {node: k for k, node in enumerate(self.graph.nodes)}

    @cached_property
    def _display_positions(self) -> dict[Node, int]:
        return {node: k for k, node in enumerate(self.order)}


Outlines = dict[Graph, Outline]


def outlines_of(graph: Graph) -> Outlines:
    """The outlines of `graph` and all its subgraphs, outermost first."""
    names, found = Names(), {graph: Outline(graph)}
    for node in graph.walk():
        for field, body in node.op.bodies.items():
            found.setdefault(body, Outline(body, names.fresh(f"{node.name}.{field}")))
    return found


def find_box(outlines: Outlines, name: str) -> tuple[Outline, Sequence[Node]]:
    """The nodes of a scope or of a range such as `nodes 10:20`, and the graph that holds them."""
    if not isinstance(name, str):
        raise Error(f'a scope is a name such as "/encoder/layer.0", not {type(name).__name__}')
    scopes: dict[str, tuple[Outline, Sequence[Node]]] = {}
    slices: dict[str, tuple[Outline, Sequence[Node]]] = {}
    for outline in outlines.values():
        for scope, nodes in outline.members.items():
            scopes.setdefault(scope_name(scope), (outline, nodes))
        slices[outline.nodes_prefix] = outline, outline.graph.nodes
        slices[outline.order_prefix] = outline, outline.order
    wanted = scope_name(tuple(filter(None, name.split("/"))))
    if wanted in scopes:
        return scopes[wanted]
    if (bounds := _RANGE.fullmatch(name)) and (prefix := bounds[1] or "nodes") in slices:
        outline, every = slices[prefix]
        if chosen := every[int(bounds[2]) : int(bounds[3])]:
            return outline, outline.arranged(chosen)
        raise UnknownNameError("range", name, remark=f"it holds none of the {len(every):,} nodes")
    # A drawing shows the end of a scope's name, and PyTorch joins the parts with dots.
    matches = [s for s in scopes if s.endswith(wanted) or s.replace("/", ".") == f".{name}"]
    if len(matches) == 1:
        return scopes[matches[0]]
    examples = " or ".join(map(quote, matches[:3]))
    remark = f"{len(matches):,} scopes end in {quote(name)}; did you mean {examples}?"
    raise UnknownNameError("scope", name, filter(None, scopes), remark=remark if matches else "")


def _span(positions: Sequence[int]) -> range | None:
    """The range that distinct `positions` fill, if they leave no gap."""
    span = range(min(positions, default=0), max(positions, default=-1) + 1)
    return span if len(span) == len(positions) else None
