"""Moves Transposes through the nodes between them, so that they cancel."""

from collections.abc import Collection, Iterator

from irfront import ir, ops
from irfront.passes.matching import producer
from irfront.passes.rewriter.rewriting import Extension, Rewriter
from irfront.passes.rewriter.rules import RuleIndex, rule
from irfront.passes.simplify.cse import CommonSubexpressions
from irfront.passes.simplify.layout import keeps_order, merge_reshapes, merge_transposes
from irfront.passes.simplify.permutation import (
    Order,
    emit_permuted,
    inverse,
    permutable_inputs,
    permuted_results,
)
from irfront.passes.simplify.regions import Plan, Reach

_MOST_ROUNDS = 8


def sink_transposes(
    graph: ir.Graph,
    reach: Reach = Reach.RESHAPES,
    *,
    is_merged: bool = True,
    skip: Collection[str] = (),
) -> ir.Graph:
    """`graph` with as few Transposes as this finds. `is_merged` says that none are adjacent."""
    if "sink_transposes" in skip or merge_transposes.name in skip:  # Then none would cancel.
        return graph
    if is_merged and not any(ir.is_a(node.op, ops.Transpose) for node in graph.walk()):
        return graph
    sunk = graph if is_merged else _merge(graph, skip)
    for _ in range(_MOST_ROUNDS):
        plans = (Plan(scope, reach) for scope in _scopes(sunk))
        orders = dict(item for plan in plans for item in plan.orders.items())
        if not orders:
            break
        sunk = _merge(_permute(sunk, orders, skip), skip)
    finishing = (
        merge_transposes,
        dequantize_last,
        quantize_first,
        transpose_as_reshape,
        merge_reshapes,
    )
    return graph if sunk is graph else Rewriter(sunk, RuleIndex(finishing, skip)).run()


def _scopes(graph: ir.Graph) -> Iterator[ir.Graph]:
    """The graph and its subgraphs, where they have a Transpose."""
    bodies = (body for node in graph.walk() for body in node.op.bodies.values())
    for scope in (graph, *bodies):
        if any(ir.is_a(node.op, ops.Transpose) for node in scope.nodes):
            yield scope


def _permute(graph: ir.Graph, orders: dict[ir.Node, Order], skip: Collection[str]) -> ir.Graph:
    """Each node of `orders` in its new order, between Transposes."""
    order: Order | None = None

    class Lookahead(Extension):
        def operands(self, node: ir.Node, inputs: tuple[ir.Slot, ...]) -> tuple[ir.Slot, ...]:
            nonlocal order
            order = orders.get(node)  # The rule sees only a copy of the node.
            return inputs

    @rule(*{type(node.op) for node in orders})
    def sink_transposes(b: ir.Builder, node: ir.Node) -> list[ir.Slot] | None:
        return emit_permuted(b, node, order) if order else None

    return Rewriter(graph, RuleIndex(sink_transposes, skip), Lookahead, CommonSubexpressions).run()


def _merge(graph: ir.Graph, skip: Collection[str]) -> ir.Graph:
    # Pairs cancel first, or `merge_reshapes` might take one of the two.
    graph = Rewriter(graph, RuleIndex(merge_transposes, skip), CommonSubexpressions).run()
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
    if not (source and node.op.perm and permutable_inputs(source)) or source.inputs[0].data:
        return None
    if all(ir.is_a(user.op, ops.QuantizeLinear) for user in b.users(node.outputs[0])):
        return None
    return permuted_results(b, source, Order.of(source, node.op.perm))[0].value


@rule(ops.QuantizeLinear)
def quantize_first(b: ir.Builder, node: ir.Node) -> list[ir.Slot] | None:
    """Q(Transpose(x)) -> Transpose(Q(x)): backends expect Q right after its operator."""
    source = producer(node.inputs[0], ops.Transpose)
    if not (source and source.op.perm and permutable_inputs(node)) or b.is_shared(node.inputs[0]):
        return None
    if producer(source.inputs[0], ops.DequantizeLinear):
        return None
    return emit_permuted(b, node, Order.of(node, inverse(source.op.perm)))


@rule(ops.Transpose)
def transpose_as_reshape(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Transpose -> Reshape, if it only moves axes of size 1."""
    (x,), (y,) = node.inputs, node.outputs
    literal = ir.reshape_literal(x.shape, y.dims) if keeps_order(node) else None
    return None if literal is None else b.emit(ops.Reshape(), x, b.constant(literal, ir.INT64))
