"""Small questions that rules ask about the values around a node."""

from typing import TypeVar

import numpy as np

from irfront import ir, ops, symbolic

OpT = TypeVar("OpT", bound=ir.Op)


def producer(value: ir.Value, *classes: type[OpT]) -> ir.Node[OpT] | None:
    """The node that computes `value`, if its op is of one of these classes."""
    node = value.producer
    return node if node is not None and ir.is_a(node.op, *classes) else None  # type: ignore[return-value]


def reads_constant(node: ir.Node) -> bool:
    """Whether an input of `node` is a constant."""
    return any(value and value.data is not None for value in node.inputs)


def is_reshape(node: ir.Node) -> bool:
    """Whether `node` does nothing but give its first input another shape."""
    if ir.Trait.RESHAPE not in node.op.traits or ir.is_a(node.op, ops.Identity):
        return False
    x, (y, *others) = node.inputs[0], node.outputs
    are_tensors = isinstance(x.type, ir.TensorType) and isinstance(y.type, ir.TensorType)
    return are_tensors and x.dtype == y.dtype and not others and node.is_pure


def reshape_to(value: ir.Value) -> ir.Node | None:
    """The node that computes `value`, if it is a reshape."""
    return node if (node := value.producer) and is_reshape(node) else None


def is_quantize(node: ir.Node) -> bool:
    """Whether `node` only turns its first input into codes, as QuantizeLinear does."""
    return _converted_codes(node) == list(node.outputs)


def is_dequantize(node: ir.Node) -> bool:
    """Whether `node` only turns the codes in its first input into numbers."""
    return bool(node.inputs) and _converted_codes(node) == [node.inputs[0]]


def _converted_codes(node: ir.Node) -> list[ir.Value]:
    converts = ir.Trait.CONVERSION in node.op.traits
    return [each.codes for each in node.op.quantized_operands(node)] if converts else []


def same_shape(a: ir.Value, b: ir.Value) -> bool:
    """Whether two tensors provably have one shape."""
    return b.shape is not None and (a.shape == b.shape or has_shape(a, *b.shape))


def has_shape(value: ir.Value, *sizes: symbolic.Size) -> bool:
    """Whether a tensor provably has these sizes."""
    if value.shape is None or len(value.shape) != len(sizes):
        return False
    return all(map(symbolic.is_equal, value.shape, sizes))


def is_filled_with(value: ir.Value, number: float) -> bool:
    """Whether every element of `value` is known to be exactly `number`. It reads no file."""
    array = value.constant if isinstance(value.data, ir.ArrayData) else value.known
    # The first element settles it for nearly every weight.
    return array is not None and bool(np.all(array.flat[:1] == number) and np.all(array == number))
