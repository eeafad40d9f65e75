"""Rules for nodes whose operands or results ONNX Runtime needs spelled out in full."""

import math

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.ops import microsoft
from irfront.ops.microsoft.qlinear import QLinearBinary, QLinearUnary
from irfront.passes.rewriter.rules import Replacement, formula, rule


@rule(ops.Attention)
def mask_for_each_query_and_key(b: ir.Builder, node: ir.Node) -> Replacement:
    """ONNX Runtime neither broadcasts a mask over the queries, nor pads one that is short."""
    q, k, v, given, past_key = map(node.input, range(5))
    if q is None or given is None:
        return None
    queries, keys = q.dims[-2], sum(each.dims[-2] for each in (k, past_key) if each)
    mask = ir.Term(b, given)
    if (
        mask.rank
        and not symbolic.is_equal(mask.shape[-1], keys)
        and mask.dtype in ir.FLOATS | {ir.BOOL}
    ):
        ends = [*[0] * (mask.rank - 1), keys - mask.shape[-1]]
        mask = mask.pad([0] * mask.rank, ends, False if mask.dtype == ir.BOOL else -math.inf)
    if mask.rank < 2 or not symbolic.is_equal(mask.shape[-2], queries):
        mask = mask.expand([queries, 1 if mask.rank else keys])
    if mask.value is given:
        return None
    return b.emit_many(node.op, q, k, v, mask.value, *node.inputs[4:], outputs=len(node.outputs))


@formula(ops.RotaryEmbedding)
def angles_for_each_sequence(
    op: ops.RotaryEmbedding,
    x: ir.Term,
    cos: ir.Term,
    sin: ir.Term,
    positions: ir.Term | None = None,
) -> ir.Term | None:
    """ONNX Runtime does not let one row of positions or angles serve the whole batch."""
    batch, length = x.shape[0], x.shape[-2]
    if all(map(symbolic.is_equal, (positions or cos).shape, (batch, length))):
        return None
    if positions:
        return x.apply(op, cos, sin, positions.expand([batch, 1]))
    return x.apply(op, *(table.expand([batch, length, 1]) for table in (cos, sin)))


_SEPARATE_CACHES = microsoft.MultiHeadAttention, microsoft.GroupQueryAttention


@formula(QLinearUnary, QLinearBinary)
def explicit_zero_points(op: ir.Op, x: ir.Term, *others: ir.Term | None) -> ir.Term | None:
    """ONNX Runtime refuses the node, or crashes, if an optional zero point is missing."""
    missing = len(ir.signature(type(op)).inputs) - 1 - len(others)
    if not missing and all(others):
        return None
    return x.apply(op, *(0 if each is None else each for each in (*others, *[None] * missing)))


@rule(microsoft.Attention, microsoft.QAttention, *_SEPARATE_CACHES)
def whole_present_cache(b: ir.Builder, node: ir.Node) -> Replacement:
    """ONNX Runtime refuses the node, or ignores the past, unless it outputs the whole cache."""
    count, past = (3, "past_key") if isinstance(node.op, _SEPARATE_CACHES) else (2, "past")
    presents = (*node.outputs, None, None)[1:count]
    is_needed = any(presents) or node.input(ir.signature(type(node.op)).inputs.index(past))
    if all(presents) or not is_needed:
        return None
    return b.emit_many(node.op, *node.inputs, outputs=max(len(node.outputs), count))


@formula(microsoft.QMoE)
def normalized_routing(
    op: microsoft.QMoE, x: ir.Term, logits: ir.Term, *others: ir.Term | None, node: ir.Node
) -> ir.Term | None:
    """ONNX Runtime's CPU kernel normalizes the experts' shares anyway, so multiply by their sum."""
    shares = node.input(ir.signature(microsoft.QMoE).inputs.index("router_weights"))
    if op.normalize_routing_weights or shares:
        return None
    y = x.apply(evolve(op, normalize_routing_weights=True), logits, *others)
    softmax = logits.widen().apply(ops.Softmax(axis=1))
    best, _ = softmax.apply_many(ops.TopK(axis=1), x.sizes([op.k]), outputs=2)
    return y * best.sum(1).cast(y.dtype).reshape([*y.shape[:-1], 1])


@rule(ops.Loop)
def shapes_after_no_trips(b: ir.Builder, node: ir.Node[ops.Loop]) -> Replacement:
    """If a loop never runs, ONNX Runtime sets each symbolic size of a scan output to 0."""
    if not node.origin.rules or shapes_after_no_trips.name in node.origin.rules:
        return None
    carried = len(node.op.own(node.inputs[2:]))
    near = [value for value in node.inputs if value is not None]
    settled = frozenset[str]().union(*(ir.symbols_in(value.type) for value in near))
    shapes = {
        position: ir.emit_sizes(b, _restored(value.dims, settled), near=near)
        for position, value in enumerate(node.outputs)
        if position >= carried and _may_lose_sizes(value)
    }
    if not shapes:
        return None
    results = list(b.emit_many(node.op, *node.inputs, outputs=len(node.outputs)))
    for position, shape in shapes.items():
        results[position] = b.emit(ops.Reshape(), results[position], shape)
    return results


def _restored(shape: ir.Shape, settled: frozenset[str]) -> list[symbolic.Size]:
    """A target for Reshape that copies the trip count and the sizes that the body decides."""
    return [0, *(size if symbolic.symbols_of(size) <= settled else 0 for size in shape[1:])]


def _may_lose_sizes(stacked: ir.Value | None) -> bool:
    shape = None if stacked is None else stacked.shape
    return (
        shape is not None
        and not symbolic.is_static(shape[1:])
        and not symbolic.is_at_most(1, shape[0])
    )
