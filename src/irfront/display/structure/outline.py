"""The name scopes of a graph, an order in which to show its nodes, and the names of its boxes.

The order of a file will not do: optimizers interleave branches, and move the first nodes of every
layer to the front. In display order, the nodes of each scope are consecutive.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

from irfront import ir, symbolic
from irfront.display.values import is_size
from irfront.errors import Error, UnknownNameError, quote
from irfront.ops.control.flow import WithBodies

_RANGE = re.compile(r"(?:(.+) )?(\d{1,18}):(\d{1,18})", re.DOTALL)
NameScope: TypeAlias = tuple[str, ...]

_MAX_DEPTH = 32
_LARGE_SIZE = 2**14
_NO_MODULE = "_empty_nn_module_stack"
"""The prefix of PyTorch's placeholder for the module of a node that has none."""


class Outline:
    """One graph, or a subgraph of the node `holder` in the graph of `outer`.

    `name` is empty for the outermost, and else `NODE.FIELD`.
    """

    def __init__(
        self,
        graph: ir.Graph,
        name: str = "",
        holder: ir.Node | None = None,
        outer: "Outline | None" = None,
    ) -> None:
        self.graph, self.name, self.holder = graph, name, holder
        self.captured = captured_values(holder, graph) if holder else {}
        self.constraints: Sequence[symbolic.Requirement] = (
            *(outer.constraints if outer else ()),
            *graph.constraints,
        )
        """Its own, and those of the graphs around it."""
        self.nodes_prefix = name or "nodes"
        """The prefix of a box name for a slice of `graph.nodes`, as in `nodes 10:20`."""
        self.order_prefix = f"{name} part".lstrip()
        """The prefix of a box name for a slice of `order`, as in `part 10:20`."""

    @cached_property
    def scopes(self) -> dict[ir.Node, NameScope]:
        """The scope of each node, in depth-first order."""
        return _scopes_of(_depth_first(self.graph))

    @cached_property
    def order(self) -> list[ir.Node]:
        """The nodes in display order."""
        return _gathered(list(self.scopes), self.scopes)

    @cached_property
    def members(self) -> dict[NameScope, list[ir.Node]]:
        """The nodes of each scope, in display order."""
        members: dict[NameScope, list[ir.Node]] = {}
        for node in self.order:
            for depth in range(len(self.scopes[node]) + 1):
                members.setdefault(self.scopes[node][:depth], []).append(node)
        return members

    @cached_property
    def large_sizes(self) -> dict[str, int]:
        """Sizes so large that padding hardly counts, as far as the requirements allow."""
        symbols = ir.all_symbols(self.graph).union(*(each.symbols for each in self.constraints))
        wished = dict.fromkeys((*self.graph.symbols, *sorted(symbols)), _LARGE_SIZE)
        return symbolic.find_sizes(wished, self.constraints, {}) or {}

    def range_name(self, nodes: Sequence[ir.Node]) -> str:
        """The name of a stretch of nodes: a slice of `graph.nodes` if it is one."""
        if span := _span([self._file_positions[node] for node in nodes]):
            return f"{self.nodes_prefix} {span.start}:{span.stop}"
        positions = [self._display_positions[node] for node in nodes]
        return f"{self.order_prefix} {min(positions)}:{max(positions) + 1}"

    def arranged(self, nodes: Sequence[ir.Node]) -> Sequence[ir.Node]:
        """`nodes` in display order if they are a stretch of it, and else as they are."""
        span = _span([self._display_positions[node] for node in nodes])
        return self.order[span.start : span.stop] if span else nodes

    @cached_property
    def _file_positions(self) -> dict[ir.Node, int]:
        return {node: k for k, node in enumerate(self.graph.nodes)}

    @cached_property
    def _display_positions(self) -> dict[ir.Node, int]:
        return {node: k for k, node in enumerate(self.order)}


Outlines = dict[ir.Graph, Outline]


def outlines_of(graph: ir.Graph) -> Outlines:
    """The outlines of `graph` and all its subgraphs, outermost first."""
    names, found = ir.Names(), {graph: Outline(graph)}

    def add_bodies(outer: Outline) -> None:
        for node in outer.graph.nodes:
            for field, body in node.op.bodies.items():
                name = names.fresh(f"{node.name}.{field}")
                add_bodies(found.setdefault(body, Outline(body, name, node, outer)))

    add_bodies(found[graph])
    return found


def own_operands(node: ir.Node) -> Sequence[ir.Value]:
    """The operands of `node`, without those that its subgraphs capture."""
    return node.op.own(node.inputs) if isinstance(node.op, WithBodies) else node.inputs


def captured_values(node: ir.Node, body: ir.Graph) -> dict[ir.Value, ir.Value]:
    """For each input of `body` that it captures, the operand of `node` that this stands for."""
    captures = node.inputs[len(own_operands(node)) :]
    return dict(zip(reversed(body.inputs), reversed(captures), strict=False))


def find_box(outlines: Outlines, name: str) -> tuple[Outline, Sequence[ir.Node]]:
    """The nodes of a scope or of a range such as `nodes 10:20`, and the graph that holds them."""
    if not isinstance(name, str):
        raise Error(f'a scope is a name such as "/encoder/layer.0", not {type(name).__name__}')
    scopes: dict[str, tuple[Outline, Sequence[ir.Node]]] = {}
    slices: dict[str, tuple[Outline, Sequence[ir.Node]]] = {}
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


def _scopes_of(nodes: Sequence[ir.Node]) -> dict[ir.Node, NameScope]:
    """The scope of each node, outermost part first. `nodes` are in depth-first order.

    Exporters and optimizers leave some nodes inside a module without a scope. Those get the scope
    that the nodes before and after them share.
    """
    scopes = {node: _stated_scope(node) for node in nodes}
    before: NameScope = ()
    stretch: list[ir.Node] = []
    for node in nodes:
        if not scopes[node]:
            stretch.append(node)
        elif not computes_sizes(node):
            scopes |= dict.fromkeys(stretch, common_scope([before, scopes[node]]))
            before, stretch = scopes[node], []
    return scopes


def _stated_scope(node: ir.Node) -> NameScope:
    properties = dict(node.origin.properties)
    if "namespace" in properties:
        modules = ir.PathCutter([node])(properties["namespace"]).split("/")
        path = _relative(module.partition(": ")[0] for module in modules)
    elif "pkg.torch.onnx.name_scopes" in properties:
        listed = ir.PathCutter([node])(properties["pkg.torch.onnx.name_scopes"])
        path = _relative(re.findall(r"'([^']*)'", listed))
    else:
        # Use the ONNX node's name: what a rule appends after a slash is no scope.
        path = (node.origin.nodes or (node.name,))[0].split("/")
    parts = (part for part in path[:-1] if part and not part.startswith(_NO_MODULE))
    return tuple(parts)[:_MAX_DEPTH]


def _relative(modules: Iterable[str]) -> list[str]:
    """Each module without the name of its parent: `model`, `model.h.0` gives `model`, `h.0`."""
    return [inner.removeprefix(f"{outer}.") for outer, inner in pairwise(["", *modules])]


def common_scope(scopes: Iterable[NameScope]) -> NameScope:
    """The innermost scope that holds all of `scopes`."""
    distinct = set(scopes)
    low, high = min(distinct, default=()), max(distinct, default=())
    differing = (k for k, (a, b) in enumerate(zip(low, high, strict=False)) if a != b)
    return low[: next(differing, len(low))]


def scope_name(scope: NameScope) -> str:
    """A scope as users write it."""
    return "".join(f"/{part}" for part in scope)


def _gathered(order: Sequence[ir.Node], scopes: Mapping[ir.Node, NameScope]) -> list[ir.Node]:
    """`order` with the nodes of each scope moved together, to their median position."""
    positions: dict[NameScope, list[int]] = {}
    for position, node in enumerate(order):
        for depth in range(1, len(scopes[node]) + 1):
            positions.setdefault(scopes[node][:depth], []).append(position)
    medians = {scope: members[len(members) // 2] for scope, members in positions.items()}
    keys = {
        scope: [medians[scope[:depth]] for depth in range(1, len(scope) + 1)]
        for scope in set(scopes.values())
    }
    return [order[k] for k in sorted(range(len(order)), key=lambda k: [*keys[scopes[order[k]]], k])]


def _depth_first(graph: ir.Graph) -> list[ir.Node]:
    """Each node just before its first user: a postorder that takes the longest path first."""
    producers = {
        node: list(dict.fromkeys(v.producer for v in node.inputs if v and v.producer))
        for node in graph.nodes
    }
    depths: dict[ir.Node, int] = {}
    user_depths: dict[ir.Node, list[int]] = {}
    for node in graph.nodes:
        depths[node] = 1 + max((depths[producer] for producer in producers[node]), default=0)
        for producer in producers[node]:
            user_depths.setdefault(producer, []).append(depths[node])

    def deepest_first(nodes: Sequence[ir.Node]) -> Iterator[ir.Node]:
        return iter(sorted(nodes, key=lambda node: -depths[node]))

    # A node that many layers read, such as a mask, goes first. Else it would join the first layer.
    reach = max(depths.values(), default=0) / 8
    shared = [node for node, users in user_depths.items() if max(users) - min(users) > reach]
    ends = [node for node in graph.nodes if node not in user_depths]
    order: dict[ir.Node, None] = {}
    for root in (*sorted(shared, key=depths.__getitem__), *deepest_first(ends)):
        stack = [(root, deepest_first(producers[root]))]
        while stack:
            following = next((node for node in stack[-1][1] if node not in order), None)
            if following is None:
                order[stack.pop()[0]] = None
            else:
                stack.append((following, deepest_first(producers[following])))
    return list(order)


def computes_sizes(node: ir.Node) -> bool:
    """Whether the entries of all its results are known, as with Shape and what follows it."""
    return all(is_size(value) for value in node.outputs if value)
