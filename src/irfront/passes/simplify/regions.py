"""Chooses the nodes to run in another order of axes, so that fewer Transposes are left.

A region is a connected set of nodes, each with an order in which it needs no Transpose between
itself and the others. It is chosen if fewer Transposes are then needed at its border.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from irfront import ir, ops, symbolic
from irfront.passes.matching import is_reshape, producer
from irfront.passes.simplify.axis_groups import Group, axis_groups, crossed
from irfront.passes.simplify.permutation import (
    Order,
    inverse,
    is_permutable_product,
    permutable_inputs,
)

_TRANSPOSE_COST, _RESHAPE_COST = 2**40, 2**20
"""The width of an element breaks ties, which keeps Transposes on the integer side of quantizers."""

_Region: TypeAlias = dict[ir.Node, Order]


class Reach(IntEnum):
    """What a region may go on through. Each includes those before it."""

    SAME_AXES = 0
    RESHAPES = 1
    """The nodes that change the rank or the shape."""
    PRODUCTS = 2
    """MatMuls, whose operands may change sides."""


class _Read(NamedTuple):
    """A use of a tensor, after any Transposes."""

    perm: ir.Perm
    reader: ir.Node | None
    """The node that reads it, if that node is permutable and this operand is permuted with it."""


class Plan:
    """The nodes of one graph that should run in another order of axes."""

    def __init__(self, graph: ir.Graph, reach: Reach) -> None:
        self.orders: dict[ir.Node, Order] = {}
        self._graph = graph
        self._views: dict[ir.Value, tuple[ir.Value, ir.Perm]] = {}
        self._reads: dict[ir.Value, list[_Read]] = defaultdict(list)
        self._operands: dict[ir.Node, list[ir.Value]] = {}
        self._groups: dict[ir.Node, list[Group]] = {}
        self._products = {
            node for node in graph.nodes if reach is Reach.PRODUCTS and is_permutable_product(node)
        }
        self._symbols = frozenset(graph.symbols)
        for node in graph.nodes:
            self._add_node(node)
        for value in graph.outputs:
            self._add_read(value, None)
        self._positions = {node: position for position, node in enumerate(self._operands)}
        self._sources = {
            node: [self._view(v)[0] for v in (*operands, *node.outputs) if v and v.data is None]
            for node, operands in self._operands.items()
        }
        # A region that reaches further may lose more than a part of it gains.
        reaches = [each for each in Reach if each < Reach.PRODUCTS or self._products]
        with symbolic.using(ir.facts_of(graph)):
            regions = [region for each in reaches for region in self._regions(each)]
            for region in sorted(map(self._trimmed, regions), key=self._gain, reverse=True):
                if self.orders.keys().isdisjoint(region) and self._gain(region) > 0:
                    self.orders |= region

    def _add_node(self, node: ir.Node[Any]) -> None:
        if ir.is_a(node.op, ops.Transpose) and node.inputs[0].shape is not None:
            source, perm = self._view(node.inputs[0])
            self._views[node.outputs[0]] = source, tuple(perm[axis] for axis in node.op.perm or ())
        elif not ir.is_a(node.op, ops.Shape, ops.Size):
            if positions := (0, 1) if node in self._products else permutable_inputs(node):
                self._operands[node] = [node.inputs[position] for position in positions]
            for position, value in enumerate(node.inputs):
                self._add_read(value, node if position in positions else None)

    def _view(self, value: ir.Value) -> tuple[ir.Value, ir.Perm]:
        """The tensor that `value` is a transposition of, and the permutation."""
        if value not in self._views:
            self._views[value] = value, tuple(range(len(getattr(value.type, "shape", None) or ())))
        return self._views[value]

    def _add_read(self, value: ir.Value | None, reader: ir.Node | None) -> None:
        if value is not None and value.data is None:
            source, perm = self._view(value)
            self._reads[source].append(_Read(perm, reader))

    def _regions(self, reach: Reach) -> Iterator[_Region]:
        """On each side of each Transpose, the nodes that can run in the order that cancels it."""
        seen: set[tuple[ir.Value, ir.Perm]] = set()
        for value, (source, perm) in list(self._views.items()):
            for start in ((value, inverse(perm)), (source, perm)):
                if region := self._region(start, seen, reach):
                    yield dict(sorted(region.items(), key=lambda item: self._positions[item[0]]))

    def _region(
        self, start: tuple[ir.Value, ir.Perm], seen: set[tuple[ir.Value, ir.Perm]], reach: Reach
    ) -> _Region:
        """The nodes that a tensor passes its order on to, without the tensors that are `seen`."""
        region: _Region = {}
        pending = [start]
        for value, perm in pending:
            if value.data is not None or list(perm) == sorted(perm) or (value, perm) in seen:
                continue
            seen.add((value, perm))
            for node in (value.producer, *self._graph.users(value)):
                if node is None or node in region or node not in self._operands:
                    continue
                reshapes = is_reshape(node)
                if reshapes and reach < Reach.RESHAPES:
                    continue
                if node in self._products and reach < Reach.PRODUCTS:
                    continue
                if order := (self._crossing if reshapes else self._order)(node, value, perm):
                    region[node] = order
                    tensors = [(v, order.operands) for v in self._operands[node]]
                    if reach >= Reach.RESHAPES or order.result == perm:
                        tensors += [(v, order.result) for v in node.outputs if v]
                    pending += [(v, p) for v, p in tensors if len(v.dims) == len(p)]
        return region

    def _order(self, node: ir.Node, value: ir.Value, perm: ir.Perm) -> Order | None:
        """The order in which `node` reads or computes `value` transposed by `perm`."""
        if node in self._products and min(perm[-2:]) < len(perm) - 2:
            return None  # The matrices must stay in the last two axes.
        rank = max(len(each.dims) for each in (node.inputs[0], *node.outputs) if each)
        is_permuted = value.producer is node or value in self._operands[node]
        return Order.of(node, perm) if is_permuted and rank == len(perm) else None

    def _crossing(self, node: ir.Node, value: ir.Value, perm: ir.Perm) -> Order | None:
        """The same for a Reshape, which has no such order if `perm` parts the axes of a group."""
        x, y = node.inputs[0], node.outputs[0]
        if not ir.symbols_in(y.type) - ir.symbols_in(x.type) <= self._symbols:
            return None  # Only the result has these sizes, so no other Reshape can be given them.
        if node not in self._groups:
            self._groups[node] = axis_groups(x.dims, y.dims)
        if value is y:
            other = crossed([(new, old) for old, new in self._groups[node]], perm, len(x.dims))
            return None if other is None else Order(other, perm)
        other = crossed(self._groups[node], perm, len(y.dims)) if value is x else None
        return None if other is None else Order(perm, other)

    def _trimmed(self, region: _Region) -> _Region:
        """`region` without the nodes at its edges that can keep their order at no cost."""
        self.orders |= region
        for node in (*reversed(region), *region):
            if node in self.orders:
                cost = self._cost([node])
                del self.orders[node]
                if self._cost([node]) > cost:
                    self.orders[node] = region[node]
        return {node: self.orders.pop(node) for node in region if node in self.orders}

    def _gain(self, region: _Region) -> int:
        """The cost that `region` saves, under the plan so far."""
        before = self._cost(region)
        self.orders |= region
        after = self._cost(region)
        for node in region:
            del self.orders[node]
        return before - after

    def _cost(self, nodes: Iterable[ir.Node]) -> int:
        """The cost of the Transposes around `nodes`, under the plan so far."""
        sources = {s for node in nodes for s in self._sources[node] if s.data is None}
        return sum(map(self._cost_of, sources))

    def _cost_of(self, source: ir.Value) -> int:
        """One node for each order in which `source` is read but not computed."""
        made = self._view(source)[1]
        if source.producer in self.orders:
            made = self.orders[source.producer].of_result(source)
        layouts = set(map(self._layout, self._reads[source])) - {made}
        return sum(
            (_RESHAPE_COST if _is_reshape(source, made, layout) else _TRANSPOSE_COST)
            + self._width(source)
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
        if read.reader not in self.orders:
            return read.perm
        perm = self.orders[read.reader].operands
        padded = (None,) * (len(perm) - len(read.perm)) + read.perm
        return tuple(padded[axis] for axis in perm)


def _is_reshape(source: ir.Value, old: ir.Perm, new: tuple[int | None, ...]) -> bool:
    """Whether a Reshape by a constant can take `source` from one order of axes to another."""
    long = {axis for axis, size in enumerate(source.dims) if type(size) is not int or size != 1}
    if [axis for axis in old if axis in long] != [axis for axis in new if axis in long]:
        return False
    before, after = (tuple(1 if k is None else source.dims[k] for k in each) for each in (old, new))
    return ir.reshape_literal(before, after) is not None
