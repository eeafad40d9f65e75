"""Runs a node in another order of axes. Its operator says whether it can, and how."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from attrs import evolve

from irfront import ir, ops
from irfront.passes.matching import is_reshape, producer
from irfront.passes.simplify.layout import reshaped


class Order(NamedTuple):
    """How the operands of a node are transposed, and how its first result then comes out."""

    operands: ir.Perm
    result: ir.Perm

    @classmethod
    def of(cls, node: ir.Node, perm: ir.Perm) -> "Order":
        """For a node other than a Reshape, whose operands are transposed by `perm`."""
        if all(len(value.dims) < len(perm) for value in node.outputs if value):
            kept = [axis for axis in range(len(perm)) if axis not in node.op.reduced_axes(node)]
            return cls(perm, tuple(kept.index(axis) for axis in perm if axis in kept))
        return cls(perm, perm)

    def of_result(self, result: ir.Value) -> ir.Perm:
        """The order of any one result. The later ones are like the first, or scalars."""
        return self.result if result.dims else ()


def inverse(perm: ir.Perm) -> ir.Perm:
    """The permutation that undoes `perm`."""
    return tuple(map(perm.index, range(len(perm))))


def permutable_inputs(node: ir.Node[Any]) -> Sequence[int]:
    """The positions of the inputs to transpose along with `node`; none if it cannot be."""
    tensors = [value for value in (*node.inputs, *node.outputs) if value]
    if not all(isinstance(v.type, ir.TensorType) and v.shape is not None for v in tensors):
        return ()
    return (0,) if is_reshape(node) else node.op.permutable_inputs(node)


def is_permutable_product(node: ir.Node) -> bool:
    """Whether `node` is a MatMul of two computed floats of one rank, which may change sides."""
    if not ir.is_a(node.op, ops.MatMul):
        return False
    a, b = node.inputs
    if any(x.data is not None or producer(x, ops.DequantizeLinear) for x in (a, b)):
        return False
    return a.dtype in ir.FLOATS and len(a.shape or ()) == len(b.shape or ()) >= 2


def emit_permuted(b: ir.Builder, node: ir.Node, order: Order) -> list[ir.Slot]:
    """The results of `node`, computed on transposed operands."""
    return [
        old and new.transpose(*inverse(order.of_result(old))).value
        for old, new in zip(node.outputs, permuted_results(b, node, order), strict=True)
    ]


def permuted_results(b: ir.Builder, node: ir.Node, order: Order) -> Sequence[ir.Term]:
    """Like `emit_permuted`, but the results stay transposed."""
    inputs, perm = _terms(b, node), order.operands
    if ir.is_a(node.op, ops.MatMul):  # The transpose of `a @ b` is `b.T @ a.T`.
        left, right = (x.transpose(*perm) for x in inputs[:: 1 if perm[-2] < perm[-1] else -1])
        return [left.apply(node.op, right)]
    for position in permutable_inputs(node):
        inputs[position] = _with_rank(inputs[position], len(perm)).transpose(*perm)
    x: ir.Term = inputs[0]
    if is_reshape(node):
        return [reshaped(x, tuple(node.outputs[0].dims[axis] for axis in order.result))]
    op, operands = node.op.permuted(perm, x, inputs[1:])
    return x.apply_many(op, *operands, outputs=len(node.outputs))


def _terms(b: ir.Builder, node: ir.Node) -> list[Any]:
    return [value and ir.Term(b, value) for value in node.inputs]


def _with_rank(x: ir.Term, rank: int) -> ir.Term:
    """`x` with the leading axes that broadcasting would give it."""
    added = range(rank - x.rank)
    if added and (node := producer(x.value, ops.DequantizeLinear)) and not node.op.block_size:
        # Nothing may come between a DequantizeLinear and the operator that reads it.
        op = evolve(node.op, axis=node.op.axis + len(added))
        return ir.Term(x.b, node.inputs[0]).unsqueeze(*added).apply(op, *_terms(x.b, node)[1:])
    return x.unsqueeze(*added)
