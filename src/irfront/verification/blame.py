"""Traces a wrong output back to the first wrong value, and to the rules that made it."""

import math
from collections.abc import Callable, Iterable, Mapping, Set

from attrs import evolve, frozen

from irfront import ir
from irfront.errors import quote
from irfront.verification.pairing import GraphPair
from irfront.verification.tolerance import Difference


@frozen
class Departure:
    """The first value that is wrong, while the values it is computed from are right."""

    value: ir.Value
    """The value, in the second graph."""
    origin: ir.Origin
    """The ONNX nodes and the rules that can be at fault."""
    error: float
    """The largest absolute error in the value."""
    problem: str
    """How the value differs, in words."""

    @property
    def node(self) -> ir.Node | None:
        """The node that computes the value, unless it is a constant or an input."""
        return self.value.producer

    def __str__(self) -> str:
        source = f", the output of {self.node.label}" if self.node else ""
        lines = [f"The first value to depart is {quote(self.value.name)}{source}"]
        return "\n  ".join([*lines, str(self.origin), self.problem])


def first_departure(
    pair: GraphPair, differences: Mapping[ir.Value, Difference], wrong: Mapping[int, Difference]
) -> Departure:
    """The first wrong value that leads to the `wrong` outputs, which are keyed by position.

    It must be connected to one of them through wrong values only. Any other difference had no
    effect, or comes from a tool that reused a name for a different tensor.
    """
    before, after = pair.before, pair.after
    right = {value for value, difference in differences.items() if not difference.problem}
    value = _first_wrong([after.outputs[position] for position in wrong], differences, right)
    if value is not None:
        old, difference = pair.originals[pair.keys[value]], differences[value]
    else:
        position, difference = next(iter(wrong.items()))
        value, old = after.outputs[position], before.outputs[position]
    return _departure(pair, differences, right, value, old, difference)


def departure_before(
    pair: GraphPair, differences: Mapping[ir.Value, Difference], failed: ir.Node, cause: str
) -> Departure:
    """Blame the failure of a node on a wrong operand, or else on the node itself."""
    right = {value for value, difference in differences.items() if not difference.problem}
    if value := _first_wrong(filter(None, failed.inputs), differences, right):
        old = pair.originals[pair.keys[value]]
        return _departure(pair, differences, right, value, old, differences[value])
    value = next(filter(None, failed.outputs))
    # If nothing was compared, blame only this node, and not all of its ancestors.
    made_with_it = (v for v in _ancestry([value], right.__contains__) if differences or v is value)
    return Departure(value, _suspects(pair.after, made_with_it, ()), math.inf, cause)


def _departure(
    pair: GraphPair,
    differences: Mapping[ir.Value, Difference],
    right: Set[ir.Value],
    value: ir.Value,
    old: ir.Value,
    difference: Difference,
) -> Departure:
    """The departure at `value`, or inside the subgraph that computes it. `old` matches `value`."""
    confirmed = {each.name for each in right}
    graph, enclosing = pair.after, list[str]()
    while (node := value.producer) and (found := _inside(node, differences, right)):
        enclosing += node.origin.nodes
        graph, value = found
        old, difference = pair.originals[pair.keys[value]], differences[value]
    # Include `value` even if it is right: the graph may return the wrong one of its values.
    new_values = [value, *_ancestry([value], right.__contains__)]
    old_values = _ancestry([old], lambda each: each.name in confirmed)
    origin = _suspects(graph, new_values, old_values)
    origin = evolve(origin, nodes=tuple(dict.fromkeys((*origin.nodes, *enclosing))))
    return Departure(value, origin, difference.error, difference.problem)


def _first_wrong(
    outputs: Iterable[ir.Value], differences: Mapping[ir.Value, Difference], right: Set[ir.Value]
) -> ir.Value | None:
    trail = _ancestry(outputs, right.__contains__)
    return next((value for value in differences if value in trail and value.producer), None)


def _inside(
    node: ir.Node, differences: Mapping[ir.Value, Difference], right: Set[ir.Value]
) -> tuple[ir.Graph, ir.Value] | None:
    """The first wrong value in a subgraph of `node`, unless an operand may already be wrong."""
    unconfirmed = (value.producer for value in node.inputs if value and value not in right)
    if any(producer and producer.origin.rules for producer in unconfirmed):
        return None
    for body in node.op.bodies.values():
        if value := _first_wrong(body.outputs, differences, right):
            return body, value
    return None


def _ancestry(
    values: Iterable[ir.Value], is_right: Callable[[ir.Value], bool]
) -> dict[ir.Value, None]:
    """`values` and their ancestors, nearest first, stopping at values that are right."""
    pending = list(dict.fromkeys(values))
    found = dict.fromkeys(pending)
    for value in pending:
        for operand in value.producer.inputs if value.producer else ():
            if operand is not None and operand not in found and not is_right(operand):
                found[operand] = None
                pending.append(operand)
    return {value: None for value in found if not is_right(value)}


def _suspects(
    after: ir.Graph, new_values: Iterable[ir.Value], old_values: Iterable[ir.Value]
) -> ir.Origin:
    """The merged origins of the nodes behind `new_values` and of the removed `old_values`."""
    nodes = list(dict.fromkeys(value.producer for value in new_values if value.producer))
    inner = [n for node in nodes for body in node.op.bodies.values() for n in body.walk()]
    graphs = [after, *(body for node in nodes + inner for body in node.op.bodies.values())]
    origins = [after.removed[value.name] for value in old_values if value.name in after.removed]
    origins += [node.origin for node in nodes]
    origins += [node.origin for node in inner if node.origin.rules]
    origins += [origin for body in graphs[1:] for origin in body.removed.values()]
    origins.sort(key=lambda origin: not origin.rules)
    return ir.Origin(
        nodes=tuple(dict.fromkeys(name for origin in origins for name in origin.nodes))[:8],
        rules=tuple(dict.fromkeys(name for origin in origins for name in origin.rules)),
        functions=origins[0].functions if origins else (),
    )
