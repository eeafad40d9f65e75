"""Finds the nodes that the options of `draw` speak of."""

from collections.abc import Iterable, Reversible
from itertools import islice
from typing import TypeAlias

from irfront.errors import Error, UnknownNameError
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value

Target: TypeAlias = Node | Value | str
"""A node, a value, or the name of either."""


def locate(
    graphs: Reversible[Graph], targets: Iterable[Target]
) -> list[tuple[Graph, tuple[Node, ...]]]:
    """For each target, the graph that holds it and its nodes there.

    `graphs` are a graph and its subgraphs, outermost first. A value stands for its producer,
    or for its users if it has none.
    """
    places: dict[Target, tuple[Graph, tuple[Node, ...]]] = {}
    # Later ones win: outer graphs over inner ones, and nodes over values.
    for owner in reversed(graphs):
        for name in owner:
            value = owner[name]
            if nodes := ((value.producer,) if value.producer else owner.users(value)):
                places[name] = places[value] = owner, nodes
            else:
                places[value] = places.setdefault(name, (owner, ()))
        for node in owner.nodes:
            places[node] = places[node.name] = owner, (node,)

    def place_of(target: Target) -> tuple[Graph, tuple[Node, ...]]:
        if not isinstance(target, Node | Value | str):
            raise Error(f"expected a node, a value or a name, not {type(target).__name__}")
        if target in places:
            return places[target]
        if isinstance(target, str):
            names = (name for name in places if isinstance(name, str))
            raise UnknownNameError("node or value", target, names)
        raise Error(f"{target!r} belongs to another graph: its name may find it in this one")

    return [place_of(target) for target in targets]


def neighbourhood(graph: Graph, centre: Iterable[Node], radius: int, limit: int) -> list[Node]:
    """The nearest `limit` nodes that are at most `radius` steps before or after `centre`."""
    found = dict.fromkeys(centre)
    before, after = list(found), list(found)
    for _ in range(radius):
        producers = (v.producer for node in before for v in node.inputs if v and v.producer)
        users = (user for node in after for v in node.outputs if v for user in graph.users(v))
        before = [node for node in dict.fromkeys(producers) if node not in found]
        after = [node for node in dict.fromkeys(users) if node not in found]
        found.update(dict.fromkeys(before + after))
        if len(found) >= limit or not (before or after):
            break
    nearest = set(islice(found, limit))
    return [node for node in graph.nodes if node in nearest]
