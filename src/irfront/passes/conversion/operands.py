"""Decides which operands of a node can take a new element type."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.ops.opaque import is_invalid

_WORKING_TYPES = ("stash_type", "softmax_precision", "precision")
"""The attributes that ask for a type to compute in, and not for that of a result."""
_CODES = ir.NARROW_FLOATS | ir.NARROW_INTEGERS | ir.INTEGERS
_ALWAYS_INT64 = ("axes", "pads", "batch_indices")
_MOST_EXCEPTIONS = 3


def operand_types(node: ir.Node) -> list[ir.DType | None]:
    """The element type of each operand; `None` if it is omitted."""
    return [None if value is None else ir.element_type(value.type) for value in node.inputs]


def with_element_type(type_: ir.Type, dtype: ir.DType) -> ir.Type:
    """`type_` with another element type. ONNX has few kinds of map, so a map stays as it is."""
    if isinstance(type_, ir.TensorType):
        return ir.TensorType(dtype, type_.shape)
    if isinstance(type_, ir.MapType):
        return type_
    return evolve(type_, element=with_element_type(type_.element, dtype))


def is_fixed(node: ir.Node, types: Mapping[ir.DType, ir.DType]) -> bool:
    """Whether `node` would mean something else in other types, whatever its type rule allows."""
    if ir.is_a(node.op, ops.Opaque, ops.BitCast, ops.Constant) or node.op.domain == "ai.onnx.ml":
        return True
    if any(map(is_invalid, node.op.bodies.values())):
        return True
    # The length of a Range of floats depends on rounding, and quantization scales are often tiny.
    if ir.is_a(node.op, ops.Range):
        return node.outputs[0].dtype in ir.FLOATS
    named = zip(ir.signature(type(node.op)).inputs, node.inputs, strict=False)
    has_scales = any(value and name.endswith("scale") for name, value in named)
    values = filter(None, (*node.inputs, *node.outputs))
    has_codes = any(ir.element_type(value.type) in _CODES for value in values)
    return has_scales and has_codes and not _only_widens(node, types)


def _only_widens(node: ir.Node, types: Mapping[ir.DType, ir.DType]) -> bool:
    """Whether all that changes for `node` is that 16-bit floats become float32."""
    dtypes = {ir.element_type(value.type) for value in (*node.inputs, *node.outputs) if value}
    return {(old.itemsize, types[old]) for old in dtypes & types.keys()} == {(2, ir.FLOAT32)}


def fixed_operands(node: ir.Node) -> list[int]:
    """The positions of operands that keep their type, although the type rule would take another."""
    parameters = range(1, len(node.inputs))
    if ir.is_a(node.op, ops.Slice):
        # A computed end may be the largest int64, which a Cast would wrap around.
        is_known = all(value.known is not None for value in filter(None, node.inputs[1:]))
        return [] if is_known else list(parameters)
    # ONNX's definition of CenterCropPad is ill-typed for int32, which its schema allows.
    if ir.is_a(node.op, ops.Resize, ops.CenterCropPad):
        return list(parameters)
    # GatherND and ScatterND take int32 only from opset 29 on, and a depth must not be rounded.
    if ir.is_a(node.op, ops.GatherND, ops.ScatterND, ops.OneHot):
        return [1]
    return [k for k in parameters if ir.signature(type(node.op)).input_name(k) in _ALWAYS_INT64]


def computes_sizes(node: ir.Node, types: Mapping[ir.DType, ir.DType]) -> bool:
    """Whether the builder follows the results of `node`, as it does those of shape arithmetic."""

    def is_followed(value: ir.Value) -> bool:
        if value.contents is None:
            return value.known is not None
        return value.dtype not in ir.FLOATS or all(
            entry is not None for entry in value.contents.flat
        )

    if node.op.bodies or not all(map(is_followed, filter(None, node.outputs))):
        return False
    # It follows small quantized weights too. If they kept their type, they would be folded.
    return not (_only_widens(node, types) and _is_dequantized(node))


def _is_dequantized(node: ir.Node) -> bool:
    while not ir.is_a(node.op, ops.DequantizeLinear):
        if not ((x := node.input(0)) and x.producer):
            return False
        node = x.producer
    return True


def converted_op(op: ir.Op, types: Mapping[ir.DType, ir.DType]) -> ir.Op:
    """`op` with the attributes that state the type of its result converted."""
    changes: dict[str, Any] = {}
    for name, annotation in ir.field_types(type(op)).items():
        held = getattr(op, name)
        if ir.is_dtype_field(annotation) and held in types:
            if name not in _WORKING_TYPES or types[held].itemsize >= 4:
                changes[name] = types[held]
        elif isinstance(held, ir.Type) and ir.element_type(held) in types:
            changes[name] = with_element_type(held, types[ir.element_type(held)])
    return evolve(op, **changes) if changes else op


def typings(node: ir.Node, wanted: Sequence[ir.DType | None]) -> Iterator[list[ir.DType | None]]:
    """The element types to try for the operands: all as `wanted`, then with ever more as before."""
    old = operand_types(node)
    changed = [
        k for k in reversed(range(len(old))) if wanted[k] is not None and wanted[k] != old[k]
    ]
    for count in range(min(len(changed), _MOST_EXCEPTIONS) + 1):
        for exceptions in combinations(changed[:8], count):
            yield [old[k] if k in exceptions else dtype for k, dtype in enumerate(wanted)]
    # Often the first operand is the data, and all others are parameters of a fixed type.
    yield [*wanted[:1], *old[1:]]
    yield old


def takes(op: ir.Op, node: ir.Node, dtypes: Sequence[ir.DType | None]) -> bool:
    """Whether `op` is well typed on the operands of `node`, were they of these element types."""

    def stand_in(value: ir.Value, dtype: ir.DType | None) -> ir.Value:
        if dtype is None or dtype == ir.element_type(value.type):
            return value
        return ir.Value(value.name, with_element_type(value.type, dtype))

    operands = [value and stand_in(value, d) for value, d in zip(node.inputs, dtypes, strict=True)]
    try:
        with symbolic.using(symbolic.Facts()):
            ir.infer_types(op, operands, len(node.outputs))
    except Error:
        return False
    return True
