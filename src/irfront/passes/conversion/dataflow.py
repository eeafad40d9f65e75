"""Where the values of a graph come from and go to, through subgraphs and formulas."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Set
from itertools import chain
from typing import Any

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.control.flow import WithBodies

_MATERIAL = (ir.InputRole.DATA, ir.InputRole.COUNT, ir.InputRole.TABLE, ir.InputRole.LOGITS)


class Dataflow:
    """A graph, flattened into plain nodes and into links that pass a value on unchanged.

    Links lead into and out of each subgraph, and into and out of the formula of each composite
    that states no traits.
    """

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self.nodes: list[ir.Node] = []
        """The plain nodes, each after those that it reads from."""
        self.owners: dict[ir.Node, ir.Node] = {}
        """For each node of a formula, the composite node of the graph that it is part of."""
        self.results: dict[ir.Node, list[ir.Value]] = {}
        """For each node with subgraphs, a stand-in for each result. All its bodies link to it."""
        self.carried: dict[ir.Node, dict[int, ir.Value]] = {}
        """The stand-ins of the results that a loop carries, by the position of the operand."""
        self.readers: defaultdict[ir.Value, list[ir.Node]] = defaultdict(list)
        self.producers: dict[ir.Value, ir.Node] = {}
        self.targets: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
        self.sources: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
        self._add(graph, None)

    def forward(
        self, seeds: Iterable[ir.Value], passes: Callable[[ir.Node, Set[ir.Value]], bool]
    ) -> set[ir.Value]:
        """`seeds`, and the outputs of each reader that `passes`, given what is found so far."""
        found = set(seeds)
        pending = list(found)
        while pending:
            value = pending.pop()
            readers = (n for n in self.readers[value] if found.isdisjoint(n.outputs))
            outputs = (node.outputs for node in readers if passes(node, found))
            new = set(filter(None, chain(self.targets[value], *outputs))) - found
            found |= new
            pending += new
        return found

    def backward(
        self, seeds: Iterable[ir.Value], follow: Callable[[ir.Node], Iterable[ir.Value]]
    ) -> set[ir.Value]:
        """`seeds`, and those operands of each producer that `follow` gives."""
        found = set(seeds)
        pending = list(found)
        while pending:
            value = pending.pop()
            operands = follow(self.producers[value]) if value in self.producers else ()
            new = {*self.sources[value], *operands} - found
            found |= new
            pending += new
        return found

    def origins(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        """`values`, and those that they stand for across the borders of subgraphs."""
        return self.backward(values, lambda _: ())

    def reading(self, values: Iterable[ir.Value]) -> set[ir.Node]:
        """The plain nodes that read the elements of any of `values`."""
        return {node for value in values for node in self.readers[value]}

    def making(self, values: Iterable[ir.Value]) -> set[ir.Node]:
        """The plain nodes that compute any of `values`."""
        return {self.producers[value] for value in values if value in self.producers}

    def _add(self, graph: ir.Graph, owner: ir.Node | None) -> None:
        for node in graph.nodes:
            if owner is not None:
                self.owners[node] = owner
            if isinstance(node.op, WithBodies):
                self._add_bodies(node, owner)
            elif formula := _formula(graph, node):
                operands = (value for value in node.inputs if value and value.data is None)
                self._link(zip(operands, formula.inputs, strict=True))
                self._add(formula, owner or node)
                self._link(zip(formula.outputs, node.outputs, strict=False))
            else:
                self.nodes.append(node)
                self.producers.update((value, node) for value in node.outputs if value)
                for value in dict.fromkeys(elements_read(node)):
                    self.readers[value].append(node)

    def _add_bodies(self, node: ir.Node[Any], owner: ir.Node | None) -> None:
        op, carried, first = node.op, range(0), 0
        if ir.is_a(op, ops.Loop):
            carried, first = range(2, len(op.own(node.inputs))), 1
        elif ir.is_a(op, ops.Scan):
            carried = range(len(op.split(node.inputs)[0]))
        outputs = next(iter(op.bodies.values())).outputs[first:]
        results = self.results[node] = [ir.Value(value.name, value.type) for value in outputs]
        self.carried[node] = states = dict(zip(carried, results, strict=False))
        self._link((node.inputs[k], state) for k, state in states.items())
        self._link(zip(results, node.outputs, strict=False))
        operands = [states.get(k, value) for k, value in enumerate(node.inputs)]
        for body in op.bodies.values():
            pairs = zip(operands[::-1], body.inputs[2 * first :][::-1], strict=False)
            self._link(pairs)
            self._add(body, owner)
            self._link(zip(body.outputs[first:], results, strict=True))

    def _link(self, pairs: Iterable[tuple[ir.Slot, ir.Slot]]) -> None:
        for source, target in filter(all, pairs):
            self.targets[source].append(target)
            self.sources[target].append(source)


def _formula(graph: ir.Graph, node: ir.Node) -> ir.Graph | None:
    if node.op.traits or not node.op.is_composite:
        return None
    try:
        with symbolic.using(ir.facts_of(graph)):
            return ir.expansion(node)
    except NotApplicable:
        return None


def roles(node: ir.Node) -> list[tuple[ir.Value, ir.InputRole]]:
    """Each operand that is given, with its role."""
    if not node.op.input_roles:
        return [(value, ir.InputRole.DATA) for value in node.inputs if value]
    return [(value, node.op.input_role(k)) for k, value in enumerate(node.inputs) if value]


def elements_read(node: ir.Node) -> list[ir.Value]:
    """The operands of which `node` reads more than the shape."""
    return [value for value, role in roles(node) if role is not ir.InputRole.SHAPE]


def is_float(value: ir.Value | None) -> bool:
    """Whether `value` is a tensor of floats, or holds such tensors."""
    return value is not None and ir.element_type(value.type) in ir.FLOATS


def floats(node: ir.Node, *wanted: ir.InputRole) -> list[ir.Value]:
    """The float operands in the `wanted` roles; by default those that the result is made of."""
    return [v for v, role in roles(node) if role in (wanted or _MATERIAL) and is_float(v)]


def is_bounded(node: ir.Node) -> bool:
    """Whether the results are of moderate size, however large the operands are."""
    return bool(node.op.traits & (ir.Trait.BOUNDED | ir.Trait.NORMALIZATION))


def truncates(node: ir.Node) -> bool:
    """Whether `node` converts its operand to something other than floats."""
    return ir.Trait.CONVERSION in node.op.traits and not is_float(node.outputs[0])
