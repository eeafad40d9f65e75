"""The operators that the backend runs. irfront lowers all others to these."""

import irfront
from examples.c_backend.function import C_TYPES
from irfront import Node, NotApplicable, ops


def is_plumbing(node: Node) -> bool:
    """Whether it only computes sizes. Their formulas are known, so it needs no kernel."""
    return len(node.outputs) == 1 and node.outputs[0].as_sizes() is not None


def is_plain(node: Node) -> bool:
    """Whether it has one output, and only tensors of known rank whose element type C has."""
    for value in filter(None, (*node.inputs, *node.outputs)):
        if value.shape is None or value.dtype.name not in C_TYPES:
            raise NotApplicable(f"the C backend has no type for {value.type}")
    return len(node.outputs) == 1


def is_float(node: Node) -> bool:
    return is_plain(node) and node.outputs[0].dtype.kind == "f"


def has_size_operands(node: Node) -> bool:
    """Whether all inputs but the first, such as a shape or axes, are known as formulas."""
    return is_plain(node) and all(v.as_sizes() is not None for v in node.inputs[1:] if v)


def counts_by_sizes(node: Node) -> bool:
    return has_size_operands(node) and node.inputs[0].as_sizes() is not None


def is_defined_in_c(node: Node[ops.Cast]) -> bool:
    """C leaves it undefined what becomes of a float that no integer can hold."""
    return is_plain(node) and (node.inputs[0].dtype.kind, node.op.to.kind) != ("f", "i")


def is_binary(node: Node) -> bool:
    return is_plain(node) and len(node.inputs) == 2


def keeps_its_rank(node: Node[ops.ReduceSum | ops.ReduceMax]) -> bool:
    return is_float(node) and has_size_operands(node) and node.op.keepdims


def multiplies_matrices(node: Node) -> bool:
    return is_plain(node) and all(len(value.dims) >= 2 for value in node.inputs)


def has_explicit_pads(node: Node[ops.Conv | ops.MaxPool]) -> bool:
    return is_float(node) and node.op.auto_pad == "NOTSET"


def pads_with_a_constant(node: Node[ops.Pad]) -> bool:
    known = all(v.as_sizes() is not None for v in (node.input(1), node.input(3)) if v)
    return is_plain(node) and known and node.op.mode == "constant"


KEEP: irfront.Keep = [
    *[(op, is_plain) for op in ("Add", "Sub", "Mul", "Equal", "Less", "Not", "And", "Where")],
    *[(op, is_plain) for op in ("Transpose", "Concat", "Gather")],
    *[(op, is_float) for op in ("Div", "Sqrt", "Exp", "Log", "Erf", "Tanh")],
    *[(op, is_binary) for op in ("Max", "Min")],
    *[(op, has_size_operands) for op in ("Reshape", "Expand", "Slice")],
    *[(op, keeps_its_rank) for op in ("ReduceSum", "ReduceMax")],
    *[(op, has_explicit_pads) for op in ("Conv", "MaxPool")],
    (ops.Cast, is_defined_in_c),
    (ops.MatMul, multiplies_matrices),
    (ops.Pad, pads_with_a_constant),
    (ops.Range, counts_by_sizes),
    (irfront.Op, is_plumbing),
]
