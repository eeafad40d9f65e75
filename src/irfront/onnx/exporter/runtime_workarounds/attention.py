"""Rewrites the attention nodes that ONNX's checker or ONNX Runtime would refuse."""

import math

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.dtypes import BOOL, FLOATS
from irfront.ir.node import Node
from irfront.ops.terms.term import Term
from irfront.passes.rewriter.rules import Replacement, formula, rule
from irfront.symbolic.facts import is_equal


@rule(ops.Attention)
def both_presents(b: Builder, node: Node) -> Replacement:
    """Shape inference wants the present keys and values together, or neither."""
    is_given = [value is not None for value in (*node.outputs, None, None)[1:3]]
    if is_given[0] == is_given[1]:
        return None
    return b.emit_many(node.op, *node.inputs, outputs=max(len(node.outputs), 3))


@rule(ops.Attention)
def mask_for_each_query_and_key(b: Builder, node: Node) -> Replacement:
    """ONNX Runtime neither broadcasts a mask over the queries, nor pads one that is short."""
    q, k, v, given, past_key = map(node.input, range(5))
    if q is None or given is None:
        return None
    queries, keys = q.dims[-2], sum(each.dims[-2] for each in (k, past_key) if each)
    mask = Term(b, given)
    if mask.rank and not is_equal(mask.shape[-1], keys) and mask.dtype in FLOATS | {BOOL}:
        ends = [*[0] * (mask.rank - 1), keys - mask.shape[-1]]
        mask = mask.pad([0] * mask.rank, ends, False if mask.dtype == BOOL else -math.inf)
    if mask.rank < 2 or not is_equal(mask.shape[-2], queries):
        mask = mask.expand([queries, 1 if mask.rank else keys])
    if mask.value is given:
        return None
    return b.emit_many(node.op, q, k, v, mask.value, *node.inputs[4:], outputs=len(node.outputs))


@formula(ops.RotaryEmbedding)
def angles_for_each_sequence(
    op: ops.RotaryEmbedding, x: Term, cos: Term, sin: Term, positions: Term | None = None
) -> Term | None:
    """ONNX Runtime does not let one row of positions or angles serve the whole batch."""
    batch, length = x.shape[0], x.shape[-2]
    if all(map(is_equal, (positions or cos).shape, (batch, length))):
        return None
    if positions:
        return x.apply(op, cos, sin, positions.expand([batch, 1]))
    return x.apply(op, *(table.expand([batch, length, 1]) for table in (cos, sin)))


RULES = (both_presents, mask_for_each_query_and_key, angles_for_each_sequence)
