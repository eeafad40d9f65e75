"""The operators that work in any order of axes, and how to emit each in another order."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.ops.math.ranking import ArgReduction
from irfront.ops.math.reductions import Reduction
from irfront.ops.nn.softmax import Distribution
from irfront.passes.matching import producer

Perm: TypeAlias = tuple[int, ...]

_QUANTIZERS = (ops.QuantizeLinear, ops.DequantizeLinear)
_ALONG_AXIS = (ops.Concat, ops.Split, ArgReduction, Distribution, ops.LpNormalization)
_AXIS_FREE = (ops.Identity, ops.CastLike, ops.DynamicQuantizeLinear)
_WITH_VECTORS = (ops.Pad, ops.Slice, ops.Expand, ops.Tile)


def inverse(perm: Perm) -> Perm:
    """The permutation that undoes `perm`."""
    return tuple(map(perm.index, range(len(perm))))


def permutable_operands(node: ir.Node[Any]) -> Sequence[int]:
    """The positions of the inputs to transpose along with `node`; none if it cannot be."""
    op, tensors = node.op, [value for value in (*node.inputs, *node.outputs) if value]
    if not all(isinstance(v.type, ir.TensorType) and v.shape is not None for v in tensors):
        return ()
    if ir.is_a(op, ops.Concat) or (ir.is_a(op, *_QUANTIZERS) and op.block_size):
        return range(len(node.inputs))
    if ir.is_a(op, *_QUANTIZERS, *_ALONG_AXIS, *_AXIS_FREE, ops.MeanVarianceNormalization):
        return [0]
    if ir.is_a(op, ops.Resize):
        return [0] if op.mode == "nearest" else ()  # Runtimes blend only along the last axes.
    if ir.Trait.ELEMENTWISE in op.traits:
        return [k for k, v in enumerate(node.inputs) if v and any(size != 1 for size in v.dims)]
    if ir.is_a(op, Reduction):
        return [0] if op.known_axes(*node.inputs) is not None else ()
    if ir.is_a(op, *_WITH_VECTORS):
        return [0] if all(symbolic.is_static(v.shape) for v in node.inputs[1:] if v) else ()
    return [0] if ir.is_a(op, ops.Dropout) and len(node.inputs) < 3 else ()


def rank_of(node: ir.Node) -> int:
    """The number of axes that a permutable node works on."""
    return max(len(value.dims) for value in (node.inputs[0], *node.outputs) if value)


def result_perm(node: ir.Node[Any], result: ir.Value, perm: Perm) -> Perm:
    """How `result` comes out transposed if the operands of `node` are transposed by `perm`."""
    if len(result.dims) == len(perm):
        return perm
    kept = [axis for axis in range(len(perm)) if axis not in _reduced_axes(node)]
    return tuple(kept.index(axis) for axis in perm if axis in kept)


def emit_permuted(b: ir.Builder, node: ir.Node, perm: Perm) -> list[ir.Slot]:
    """The results of `node`, computed on operands that are transposed by `perm`."""
    return [
        old and new.transpose(*inverse(result_perm(node, old, perm))).value
        for old, new in zip(node.outputs, permuted_results(b, node, perm), strict=True)
    ]


def permuted_results(b: ir.Builder, node: ir.Node, perm: Perm) -> Sequence[ir.Term]:
    """Like `emit_permuted`, but the results stay transposed."""
    op, inputs = node.op, _terms(b, node)
    for position in permutable_operands(node):
        inputs[position] = _with_rank(inputs[position], len(perm)).transpose(*perm)
    x: ir.Term = inputs[0]
    operands = inputs[1:]
    if ir.is_a(op, Reduction) and (axes := _reduced_axes(node)):
        operands = [x.sizes(sorted(map(perm.index, axes)))]
    elif ir.is_a(op, *_WITH_VECTORS):
        operands = _permuted_vectors(op, operands, perm)
    return x.apply_many(_permuted_attributes(op, perm), *operands, outputs=len(node.outputs))


def _terms(b: ir.Builder, node: ir.Node) -> list[Any]:
    return [value and ir.Term(b, value) for value in node.inputs]


def _reduced_axes(node: ir.Node[Any]) -> Sequence[int]:
    if ir.is_a(node.op, Reduction):
        return node.op.known_axes(*node.inputs) or ()
    return [node.op.axis] if ir.is_a(node.op, ArgReduction) else range(rank_of(node))


def _permuted_attributes(op: ir.Op, perm: Perm) -> ir.Op:
    changes: dict[str, Any] = {}
    if ir.is_a(op, *_QUANTIZERS, *_ALONG_AXIS) and op.attributes["axis"] in perm:
        changes["axis"] = perm.index(op.attributes["axis"])
    if ir.is_a(op, ops.Resize, ops.MeanVarianceNormalization):
        changes["axes"] = tuple(map(perm.index, op.attributes.get("axes") or range(len(perm))))
    return evolve(op, **changes) if changes else op


def _permuted_vectors(op: ir.Op, operands: list[Any], perm: Perm) -> list[Any]:
    """The operands that list axes, or that have an entry for each axis."""
    first, second, axes, steps = operands + [None] * (4 - len(operands))
    rank, (length,) = len(perm), first.shape or (1,)
    if ir.is_a(op, ops.Expand, ops.Tile):
        entries = first.reshape([length])
        return [(entries.pad([rank - length], [0], 1) if length < rank else entries).gather(perm)]
    if ir.is_a(op, ops.Pad) and axes is None:
        return [first.gather([*perm, *(rank + axis for axis in perm)]), second]
    new_axes = first.constant(inverse(perm)).gather(range(length) if axes is None else axes)
    return [first, second, new_axes, steps]


def _with_rank(x: ir.Term, rank: int) -> ir.Term:
    """`x` with the leading axes that broadcasting would give it."""
    added = range(rank - x.rank)
    if added and (node := producer(x.value, ops.DequantizeLinear)) and not node.op.block_size:
        # Nothing may come between a DequantizeLinear and the operator that reads it.
        op = evolve(node.op, axis=node.op.axis + len(added))
        return ir.Term(x.b, node.inputs[0]).unsqueeze(*added).apply(op, *_terms(x.b, node)[1:])
    return x.unsqueeze(*added)
