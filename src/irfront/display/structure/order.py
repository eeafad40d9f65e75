"""An order of the nodes in which every block is one stretch.

The order of a file will not do: optimisers interleave branches, and hoist the first nodes of every
layer to the front.
"""

from collections.abc import Iterator, Mapping, Sequence

from irfront.display.structure.scopes import NameScope
from irfront.ir.graph import Graph
from irfront.ir.node import Node


def gathered(order: Sequence[Node], scopes: Mapping[Node, NameScope]) -> list[Node]:
    """`order` with the nodes of each scope gathered around their median."""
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


def depth_first(graph: Graph) -> list[Node]:
    """Each node just before its first user: a postorder that takes the longest path first."""
    producers = {
        node: list(dict.fromkeys(v.producer for v in node.inputs if v and v.producer))
        for node in graph.nodes
    }
    depths: dict[Node, int] = {}
    user_depths: dict[Node, list[int]] = {}
    for node in graph.nodes:
        depths[node] = 1 + max((depths[producer] for producer in producers[node]), default=0)
        for producer in producers[node]:
            user_depths.setdefault(producer, []).append(depths[node])

    def deepest_first(nodes: Sequence[Node]) -> Iterator[Node]:
        return iter(sorted(nodes, key=lambda node: -depths[node]))

    # What many layers read, such as a mask, goes ahead, or it would end up inside the first one.
    reach = max(depths.values(), default=0) / 8
    shared = [node for node, users in user_depths.items() if max(users) - min(users) > reach]
    ends = [node for node in graph.nodes if node not in user_depths]
    order: dict[Node, None] = {}
    for root in (*sorted(shared, key=depths.__getitem__), *deepest_first(ends)):
        stack = [(root, deepest_first(producers[root]))]
        while stack:
            following = next((node for node in stack[-1][1] if node not in order), None)
            if following is None:
                order[stack.pop()[0]] = None
            else:
                stack.append((following, deepest_first(producers[following])))
    return list(order)
