"""Reshapes the operands that irfront reads more leniently than ONNX's checker does."""

from collections.abc import Mapping

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.node import Node, Slot
from irfront.ir.op import Op
from irfront.ops.terms.term import Term
from irfront.passes.rewriter.rules import Replacement, formula, rule

_SCALARS: Mapping[type[Op], tuple[int, ...]] = {
    ops.Range: (0, 1, 2),
    ops.Dropout: (1, 2),
    ops.Clip: (1, 2),
    ops.Unpack: (1,),
    ops.Loop: (0,),
    ops.DFT: (1, 2),
    ops.STFT: (1, 3),
    ops.HannWindow: (0,),
    ops.HammingWindow: (0,),
    ops.BlackmanWindow: (0,),
    ops.MelWeightMatrix: (0, 1, 2, 3, 4),
}
_VECTORS: Mapping[type[Op], tuple[int, ...]] = {
    ops.TopK: (1,),
    ops.Squeeze: (1,),
    ops.Unsqueeze: (1,),
}


@rule(*_SCALARS, *_VECTORS)
def operands_at_stated_rank(b: Builder, node: Node) -> Replacement:
    """The node on reshaped operands."""
    shapes: dict[int, tuple[int, ...]] = dict.fromkeys(_SCALARS.get(type(node.op), ()), ())
    shapes |= dict.fromkeys(_VECTORS.get(type(node.op), ()), (1,))
    if isinstance(node.op, ops.Loop):  # The condition must have the rank that the body takes.
        shapes[1] = (1,) * len(node.op.body.inputs[1].shape or ())
    inputs = tuple(_with_shape(b, value, shapes.get(k)) for k, value in enumerate(node.inputs))
    if inputs == node.inputs:
        return None
    return b.emit_many(node.op, *inputs, outputs=len(node.outputs))


def _with_shape(b: Builder, value: Slot, shape: tuple[int, ...] | None) -> Slot:
    if value is None or shape is None or value.shape is None or len(value.shape) == len(shape):
        return value
    return Term(b, value).reshape(shape).value


@formula(ops.TreeEnsemble)
def lone_sample_as_row(op: ops.TreeEnsemble, x: Term) -> Term | None:
    """The checker refuses a vector."""
    return x.unsqueeze(0).apply(op) if x.rank == 1 else None


@formula(ops.TfIdfVectorizer, ops.Compress)
def lone_item_as_row(op: Op, x: Term, *others: Term) -> Term | None:
    """The checker refuses a scalar."""
    return x.reshape([1]).apply(op, *others) if x.rank == 0 else None


@rule(ops.HannWindow, ops.HammingWindow, ops.BlackmanWindow)
def empty_window_as_constant(b: Builder, node: Node) -> Replacement:
    """The checker refuses a size of 0."""
    (window,) = node.outputs
    return b.constant([], window.dtype) if window.shape == (0,) else None


@formula(ops.OneHot)
def lone_index_as_vector(op: ops.OneHot, indices: Term, *others: Term) -> Term | None:
    """The checker refuses a scalar."""
    return (
        indices.reshape([1]).apply(ops.OneHot(), *others).squeeze(0) if not indices.rank else None
    )


@formula(ops.STFT)
def real_signal_at_rank_3(op: ops.STFT, signal: Term, *others: Term | None) -> Term | None:
    """The checker refuses the rank 2 that PyTorch exports."""
    return signal.unsqueeze(2).apply(op, *others) if signal.rank == 2 else None


RULES = (
    operands_at_stated_rank,
    lone_sample_as_row,
    lone_item_as_row,
    lone_index_as_vector,
    real_signal_at_rank_3,
    empty_window_as_constant,
)
