"""Finds the nodes that the options of `draw` speak of."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import TypeAlias

from irfront.display.structure.scopes import scope_name, scopes_in
from irfront.errors import Error, UnknownNameError, quote
from irfront.ir.graph import Graph
from irfront.ir.names import Names
from irfront.ir.node import Node, Value

Target: TypeAlias = Node | Value | str
"""A node, a value, or the name of either."""

_RANGE = re.compile(r"(?:(.+) )?(\d{1,18}):(\d{1,18})", re.DOTALL)


def graphs_in(graph: Graph) -> dict[Graph, str]:
    """`graph` and all its subgraphs, each with the word that a range of its nodes begins with."""
    names = Names()
    found = {graph: names.fresh("nodes")}
    for node in graph.walk():
        for field, body in node.op.bodies.items():
            found.setdefault(body, names.fresh(f"{node.name}.{field}"))
    return found


def locate(graph: Graph, targets: Iterable[Target]) -> list[tuple[Graph, tuple[Node, ...]]]:
    """For each target, the graph that holds it and its nodes there.

    A value stands for its producer, or for its users if it has none.
    """
    places: dict[Target, tuple[Graph, tuple[Node, ...]]] = {}
    # Later ones win: outer graphs over inner ones, and nodes over values.
    for owner in reversed(graphs_in(graph)):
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


def open_scope(graph: Graph, name: str) -> tuple[Graph, list[Node]]:
    """The graph that holds a scope or a range of nodes such as `nodes 10:20`, and those nodes."""
    if not isinstance(name, str):
        raise Error(f'a scope is a name such as "/encoder/layer.0", not {type(name).__name__}')
    members: dict[str, tuple[Graph, list[Node]]] = {}
    owners = {word: owner for owner, word in graphs_in(graph).items()}
    for owner in owners.values():
        for node, scope in scopes_in(owner).items():
            for depth in range(len(scope) + 1):
                home, nodes = members.setdefault(scope_name(scope[:depth]), (owner, []))
                if home is owner:
                    nodes.append(node)
    wanted = scope_name(tuple(filter(None, name.split("/"))))
    if wanted in members:
        return members[wanted]
    if (bounds := _RANGE.fullmatch(name)) and (word := bounds[1] or "nodes") in owners:
        owner = owners[word]
        if nodes := list(owner.nodes[int(bounds[2]) : int(bounds[3])]):
            return owner, nodes
        raise Error(f"the range {quote(name)} holds none of the {len(owner.nodes):,} nodes")
    # A drawing shows the end of a scope's name, and PyTorch joins the parts with dots.
    matches = [s for s in members if s.endswith(wanted) or s.replace("/", ".") == f".{name}"]
    if len(matches) == 1:
        return members[matches[0]]
    if matches:
        examples = " or ".join(map(quote, matches[:3]))
        raise Error(f"{len(matches):,} scopes end in {quote(name)}; did you mean {examples}?")
    raise UnknownNameError("scope", name, filter(None, members))
