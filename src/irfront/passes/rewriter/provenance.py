"""Keeps `Node.origin` true through rewrites."""

from collections.abc import Sequence

from irfront.ir.node import Node, Origin, Slot, amend

_LONGEST = 32
"""Origins are cut to this many entries, or collapsing a long chain would take quadratic time."""


def derived_origin(origin: Origin, rule: str) -> Origin:
    """The origin of the nodes that `rule` makes out of a node with `origin`."""
    rules = (*origin.rules, rule)[-_LONGEST:]
    return Origin(origin.nodes, rules, origin.functions, origin.doc, origin.properties)


def credit_consumed(root: Node, made: Sequence[Node], results: Sequence[Slot]) -> None:
    """Add to the origins of `made` the nodes before `root` that the replacement reaches past."""
    if not made:
        return
    read = {*results, *(value for node in made for value in node.inputs)}
    consumed = _between(root, read - {value for node in made for value in node.outputs})
    if not consumed:
        return
    sources = [name for node in consumed for name in node.origin.nodes]
    rules = [name for node in consumed for name in node.origin.rules]
    for node in made:
        own = node.origin
        merged_nodes = tuple(dict.fromkeys((*own.nodes, *sources)))[:_LONGEST]
        merged_rules = tuple(dict.fromkeys((*rules, *own.rules)))[-_LONGEST:]
        amend(
            node, origin=Origin(merged_nodes, merged_rules, own.functions, own.doc, own.properties)
        )


def _between(root: Node, boundary: set[Slot]) -> list[Node]:
    """The nodes on the paths from the computed values in `boundary` to `root`."""
    boundary = {value for value in boundary if value is not None and value.data is None}
    if all(value in boundary for value in root.inputs if value and value.producer):
        return []
    nearby = [root]
    for node in nearby:
        producers = (v.producer for v in node.inputs if v is not None and v not in boundary)
        if len(nearby) < _LONGEST:
            nearby += [p for p in dict.fromkeys(producers) if p is not None and p not in nearby]
    reached, found = set(boundary), set[Node]()
    while more := [n for n in nearby[1:] if n not in found and not reached.isdisjoint(n.inputs)]:
        found.update(more)
        reached.update(value for node in more for value in node.outputs if value is not None)
    return [node for node in nearby if node in found]
