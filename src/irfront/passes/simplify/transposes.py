"""Moves Transposes through the nodes between them, so that they cancel.

A region is a connected set of nodes that work in any order of axes. If fewer Transposes are
needed at its border when it runs in another order, its nodes are emitted in that order.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from irfront import ir, ops
from irfront.passes.matching import producer
from irfront.passes.rewriter.rewriting import Extension, Rewriter
from irfront.passes.rewriter.rules import RuleIndex, rule
from irfront.passes.simplify.cse import CommonSubexpressions
from irfront.passes.simplify.layout import keeps_order, merge_reshapes, merge_transposes
from irfront.passes.simplify.permutation import (
    Perm,
    emit_permuted,
    inverse,
    permutable_operands,
    permuted_results,
    rank_of,
    result_perm,
)

_MOST_ROUNDS = 8
_TRANSPOSE_COST, _RESHAPE_COST = 2**40, 2**20
"""The width of an element breaks ties, which keeps Transposes on the integer side of quantizers."""


def sink_transposes(
    graph: ir.Graph, *, is_merged: bool = True, skip: Collection[str] = ()
) -> ir.Graph:
    """`graph` with as few Transposes as this finds. `is_merged` says that none are adjacent."""
    if "sink_transposes" in skip or merge_transposes.name in skip:  # Then none would cancel.
        return graph
    sunk = graph if is_merged else _merge(graph, skip)
    for _ in range(_MOST_ROUNDS):
        perms = {node: perm for scope in _scopes(sunk) for node, perm in _Plan(scope).perms.items()}
        if not perms:
            break
        sunk = _merge(_permute(sunk, perms, skip), skip)
    finishing = (merge_transposes, dequantize_last, quantize_first, transpose_as_reshape)
    return graph if sunk is graph else Rewriter(sunk, RuleIndex(finishing, skip)).run()


def _scopes(graph: ir.Graph) -> Iterator[ir.Graph]:
    """The graph and its subgraphs, where they have a Transpose."""
    bodies = (body for node in graph.walk() for body in node.op.bodies.values())
    for scope in (graph, *bodies):
        if any(ir.is_a(node.op, ops.Transpose) for node in scope.nodes):
            yield scope


def _permute(graph: ir.Graph, perms: dict[ir.Node, Perm], skip: Collection[str]) -> ir.Graph:
    """Each node of `perms` in its new order, between Transposes."""
    perm: Perm | None = None

    class Lookahead(Extension):
        def operands(self, node: ir.Node, inputs: tuple[ir.Slot, ...]) -> tuple[ir.Slot, ...]:
            nonlocal perm
            perm = perms.get(node)  # The rule sees only a copy of the node.
            return inputs

    @rule(*{type(node.op) for node in perms})
    def sink_transposes(b: ir.Builder, node: ir.Node) -> list[ir.Slot] | None:
        return emit_permuted(b, node, perm) if perm else None

    return Rewriter(graph, RuleIndex(sink_transposes, skip), Lookahead, CommonSubexpressions).run()


def _merge(graph: ir.Graph, skip: Collection[str]) -> ir.Graph:
    rules = RuleIndex((merge_transposes, merge_reshapes, measure_before_transpose), skip)
    return Rewriter(graph, rules, CommonSubexpressions).run()


@rule(ops.Shape, ops.Size)
def measure_before_transpose(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Read the sizes from the input of a Transpose, which may then become unused."""
    x = node.inputs[0]
    if not (transpose := producer(x, ops.Transpose)) or x.shape is None:
        return None
    if isinstance(node.op, ops.Shape):
        return ir.emit_sizes(b, x.dims[node.op.start : node.op.end], near=transpose.inputs)
    return b.emit(node.op, *transpose.inputs)


@rule(ops.Transpose)
def dequantize_last(b: ir.Builder, node: ir.Node[ops.Transpose]) -> ir.Value | None:
    """Transpose(DQ(x)) -> DQ(Transpose(x)): backends expect DQ right before its reader."""
    source = producer(node.inputs[0], ops.DequantizeLinear)
    if not (source and node.op.perm and permutable_operands(source)) or source.inputs[0].data:
        return None
    if all(ir.is_a(user.op, ops.QuantizeLinear) for user in b.users(node.outputs[0])):
        return None
    return permuted_results(b, source, node.op.perm)[0].value


@rule(ops.QuantizeLinear)
def quantize_first(b: ir.Builder, node: ir.Node) -> list[ir.Slot] | None:
    """Q(Transpose(x)) -> Transpose(Q(x)): backends expect Q right after its operator."""
    source = producer(node.inputs[0], ops.Transpose)
    if not (source and source.op.perm and permutable_operands(node)) or b.is_shared(node.inputs[0]):
        return None
    if producer(source.inputs[0], ops.DequantizeLinear):
        return None
    return emit_permuted(b, node, inverse(source.op.perm))


@rule(ops.Transpose)
def transpose_as_reshape(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Transpose -> Reshape, if it only moves axes of size 1."""
    (x,), (y,) = node.inputs, node.outputs
    literal = ir.reshape_literal(x.shape, y.dims) if keeps_order(node) else None
    return None if literal is None else b.emit(ops.Reshape(), x, b.constant(literal, ir.INT64))


class _Read(NamedTuple):
    """A use of a tensor, after any Transposes."""

    perm: Perm
    reader: ir.Node | None
    """The node that reads it, if that node is permutable and this operand is permuted with it."""


class _Plan:
    """The nodes of one graph that should run in another order of axes."""

    def __init__(self, graph: ir.Graph) -> None:
        self.perms: dict[ir.Node, Perm] = {}
        self._views: dict[ir.Value, tuple[ir.Value, Perm]] = {}
        self._reads: dict[ir.Value, list[_Read]] = defaultdict(list)
        self._operands: dict[ir.Node, list[ir.Value]] = {}
        for node in graph.nodes:
            self._add_node(node)
        for value in graph.outputs:
            self._add_read(value, None)
        self._sources = {
            node: [self._view(v)[0] for v in (*operands, *node.outputs) if v and v.data is None]
            for node, operands in self._operands.items()
        }
        for region in self._regions():
            options = (self._gain(region, perm) for perm in self._candidates(region))
            gain, perms = max(options, key=lambda option: option[0], default=(0, {}))
            if gain > 0:
                self.perms |= perms

    def _add_node(self, node: ir.Node[Any]) -> None:
        if ir.is_a(node.op, ops.Transpose) and node.inputs[0].shape is not None:
            source, perm = self._view(node.inputs[0])
            self._views[node.outputs[0]] = source, tuple(perm[axis] for axis in node.op.perm or ())
        elif not ir.is_a(node.op, ops.Shape, ops.Size):
            if positions := permutable_operands(node):
                self._operands[node] = [node.inputs[position] for position in positions]
            for position, value in enumerate(node.inputs):
                self._add_read(value, node if position in positions else None)

    def _view(self, value: ir.Value) -> tuple[ir.Value, Perm]:
        """The tensor that `value` is a transposition of, and the permutation."""
        if value not in self._views:
            self._views[value] = value, tuple(range(len(getattr(value.type, "shape", None) or ())))
        return self._views[value]

    def _add_read(self, value: ir.Value | None, reader: ir.Node | None) -> None:
        if value is not None and value.data is None:
            source, perm = self._view(value)
            self._reads[source].append(_Read(perm, reader))

    def _regions(self) -> Iterable[list[ir.Node]]:
        """The permutable nodes that share tensors of their own rank, each set in order."""
        leaders: dict[ir.Node | ir.Value, ir.Node | ir.Value] = {}

        def leader(member: ir.Node | ir.Value) -> ir.Node | ir.Value:
            while member in leaders:
                member = leaders[member]
            return member

        for node, operands in self._operands.items():
            for value in filter(None, (*operands, *node.outputs)):
                is_link = value.data is None and len(value.dims) == rank_of(node)
                if is_link and leader(value) is not leader(node):
                    # The older one stays the leader, which keeps the paths short.
                    old, new = (value, node) if value in operands else (node, value)
                    leaders[leader(new)] = leader(old)
        regions = defaultdict(list)
        for node in self._operands:
            regions[leader(node)].append(node)
        return regions.values()

    def _candidates(self, region: list[ir.Node]) -> list[Perm]:
        """The orders in which the region would cancel a Transpose at its border."""
        perms = []
        for node in region:
            perms += [inverse(self._view(value)[1]) for value in self._operands[node]]
            perms += [read.perm for value in node.outputs for read in self._reads[value]]
        rank = rank_of(region[0])
        return [p for p in dict.fromkeys(perms) if len(p) == rank and list(p) != sorted(p)]

    def _gain(self, region: list[ir.Node], perm: Perm) -> tuple[int, dict[ir.Node, Perm]]:
        """The most cost that `perm` saves, and the nodes of `region` to permute for that."""
        before = self._cost(region)
        self.perms |= dict.fromkeys(region, perm)
        # The edges of the region go back to their old order where that costs nothing.
        for node in (*reversed(region), *region):
            if node in self.perms:
                cost = self._cost([node])
                del self.perms[node]
                if self._cost([node]) > cost:
                    self.perms[node] = perm
        gain = before - self._cost(region)
        return gain, {node: self.perms.pop(node) for node in region if node in self.perms}

    def _cost(self, nodes: list[ir.Node]) -> int:
        """The cost of the Transposes around `nodes`, under the plan so far."""
        sources = {s for node in nodes for s in self._sources[node] if s.data is None}
        return sum(map(self._cost_of, sources))

    def _cost_of(self, source: ir.Value) -> int:
        """One node for each order in which `source` is read but not computed."""
        made = self._view(source)[1]
        if source.producer in self.perms:
            made = result_perm(source.producer, source, self.perms[source.producer])
        layouts = set(map(self._layout, self._reads[source])) - {made}
        if not layouts:
            return 0
        long = {axis for axis, size in enumerate(source.dims) if type(size) is not int or size != 1}
        order, width = [axis for axis in made if axis in long], self._width(source)
        return sum(
            (_RESHAPE_COST if [a for a in layout if a in long] == order else _TRANSPOSE_COST)
            + width
            for layout in layouts
        )

    def _width(self, source: ir.Value) -> int:
        """Between DequantizeLinear and QuantizeLinear, a Transpose is a quantized operator."""
        dequantize = producer(source, ops.DequantizeLinear)
        is_quantized = dequantize and all(
            read.reader and ir.is_a(read.reader.op, ops.QuantizeLinear)
            for read in self._reads[source]
        )
        return (dequantize.inputs[0] if dequantize and is_quantized else source).dtype.itemsize

    def _layout(self, read: _Read) -> tuple[int | None, ...]:
        """The axes as the reader needs them. `None` is one that broadcasting adds."""
        if read.reader not in self.perms:
            return read.perm
        perm = self.perms[read.reader]
        padded = (None,) * (len(perm) - len(read.perm)) + read.perm
        return tuple(padded[axis] for axis in perm)
