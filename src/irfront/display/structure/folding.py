"""Folds many nodes into a few boxes: by name scope, or else into runs of consecutive nodes."""

import re
from collections.abc import Collection, Sequence
from itertools import accumulate, groupby, pairwise
from typing import TypeAlias

from attrs import frozen

from irfront.display.structure.scopes import Scope, common_scope, scope_name, scopes_in
from irfront.display.structure.size_nodes import size_nodes
from irfront.ir.graph import Graph
from irfront.ir.node import Node

_ENOUGH = 0.25
"""With this share of the limit in use, opening more scopes would only lengthen the picture."""
_NODES_PER_RUN = 4
"""A shorter run says less than its nodes would."""


@frozen(eq=False)
class Group:
    """Nodes that share a box: all those of `scope`, or a run of them."""

    nodes: Sequence[Node]
    scope: Scope
    is_run: bool = False


Part: TypeAlias = Node | Group


class Folding:
    """At most `limit` `parts` that stand for `nodes`.

    If there are too many nodes, those that only compute sizes are `hidden`, except the `marked`.
    """

    def __init__(
        self, graph: Graph, nodes: Sequence[Node], limit: int, marked: Collection[Node]
    ) -> None:
        self.scopes = scopes_in(graph)
        self.hidden = size_nodes(graph, nodes, marked) if len(nodes) > limit else set()
        shown = self._shown(nodes)
        self.scope = common_scope(self.scopes[node] for node in shown)
        self.parts: Sequence[Part] = shown if len(shown) <= limit else self._fold(nodes, limit)

    def _fold(self, nodes: Sequence[Node], limit: int) -> list[Part]:
        parts = self._by_scope(Group(nodes, self.scope))
        if len(parts) > limit or any(self._dominates(part, nodes) for part in parts):
            return self._runs(nodes, max(1, limit // 2))
        # Scopes that differ only in their numbers open together, so that equal layers look equal.
        while groups := [part for part in parts if isinstance(part, Group)]:
            largest = max(groups, key=lambda group: len(group.nodes))
            alike = (group for group in groups if _kind(group) == _kind(largest))
            opened: dict[Part, Sequence[Part]] = {group: self._open(group) for group in alike}
            more = [p for part in parts for p in opened.get(part, [part])]
            if len(more) > limit or len(parts) > _ENOUGH * limit:
                break
            parts = more
        return parts

    def _dominates(self, part: Part, nodes: Sequence[Node]) -> bool:
        """Whether scopes explain so little that one run holds nearly all `nodes`."""
        return isinstance(part, Group) and part.is_run and len(part.nodes) > 0.9 * len(nodes)

    def _shown(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if node not in self.hidden]

    def _open(self, group: Group) -> Sequence[Part]:
        return self._shown(group.nodes) if group.is_run else self._by_scope(group)

    def _by_scope(self, group: Group) -> list[Part]:
        """The scopes directly within `group`, and the runs of nodes between them."""
        depth = len(group.scope)
        inner: dict[Scope, list[Node]] = {}
        for node in group.nodes:
            inner.setdefault(self.scopes[node][: depth + 1], []).append(node)
        parts: list[Part] = []
        shown = self._shown(group.nodes)
        position = {node: k for k, node in enumerate(group.nodes)}
        for scope, stretch in groupby(shown, lambda node: self.scopes[node][: depth + 1]):
            run = list(stretch)
            if scope == group.scope and len(run) < _NODES_PER_RUN:
                parts += run
            elif scope == group.scope:
                nodes = group.nodes[position[run[0]] : position[run[-1]] + 1]
                parts.append(Group(nodes, scope, is_run=True))
            elif scope in inner:
                parts.append(self._part(inner.pop(scope)))
        return parts

    def _part(self, nodes: Sequence[Node], *, is_run: bool = False) -> Part:
        shown = self._shown(nodes)
        if len(shown) == 1:
            return shown[0]
        return Group(nodes, common_scope(self.scopes[node] for node in shown), is_run)

    def _runs(self, nodes: Sequence[Node], count: int) -> list[Part]:
        """`count` runs of about equal length, cut between scopes and where few values cross."""
        shown = self._shown(nodes)
        count = max(1, min(count, len(shown) // _NODES_PER_RUN))
        crossing, length = _crossing(shown), len(shown) / count

        def best_cut(ideal: float) -> int:
            def harm(cut: int) -> tuple[int, int, float]:
                shared = common_scope(self.scopes[node] for node in shown[cut - 1 : cut + 1])
                return len(shared), crossing[cut], abs(cut - ideal)

            return min(range(round(ideal - length / 3), round(ideal + length / 3)), key=harm)

        starts = (nodes.index(shown[best_cut(k * length)]) for k in range(1, count))
        bounds = pairwise([0, *starts, len(nodes)])
        return [self._part(nodes[start:stop], is_run=True) for start, stop in bounds]


def _kind(group: Group) -> tuple[str, bool]:
    return re.sub(r"\d+", "", scope_name(group.scope)), group.is_run


def _crossing(nodes: Sequence[Node]) -> list[int]:
    """For each position, how many values the nodes before it hand to the others."""
    last_use = {value: k for k, node in enumerate(nodes) for value in node.inputs}
    changes = [0] * (len(nodes) + 1)
    for position, node in enumerate(nodes):
        for value in filter(None, node.outputs):
            changes[position + 1] += 1
            changes[last_use.get(value, position) + 1] -= 1
    return list(accumulate(changes))
