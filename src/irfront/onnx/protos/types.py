"""Types, to and from their ONNX form."""

import re
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

from onnx import TensorProto, TensorShapeProto, TypeProto

from irfront import ir, symbolic
from irfront.errors import ModelError
from irfront.onnx.protos.strings import as_text
from irfront.onnx.protos.tensors import dtype_from_onnx, dtype_to_onnx

SizeFor: TypeAlias = Callable[[str | None, int], symbolic.Size]
"""Gives the size for an axis that is not a constant, from its name (if any) and its position."""

_ANONYMOUS = re.compile(r"\s*(|\?|\*|None|-\d+)\s*")


def read_type(proto: TypeProto, size_for: SizeFor) -> ir.Type:
    """The type that `proto` declares."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            shape = _read_shape(tensor.shape, size_for) if tensor.HasField("shape") else None
            return ir.TensorType(dtype_from_onnx(tensor.elem_type), shape)
        case "sequence_type":
            element = read_type(proto.sequence_type.elem_type, size_for)
            return ir.SequenceType(element, open_axes(element))
        case "optional_type":
            return ir.OptionalType(read_type(proto.optional_type.elem_type, size_for))
        case "map_type":
            key = dtype_from_onnx(proto.map_type.key_type)
            element = read_type(proto.map_type.value_type, size_for)
            # Converters declare the scalars in a map without a shape, or with one of ones.
            if isinstance(element, ir.TensorType) and set(element.shape or ()) <= {1}:
                element = ir.TensorType(element.dtype, ())
            return ir.MapType(key, element)
        case None:
            raise ModelError("it has no type")
        case other:
            raise ModelError(f"no operator takes a {other.replace('_', ' ')}")


def dim_name(dim: TensorShapeProto.Dimension) -> str | None:
    """The name of a size, or `None` if it has none or a placeholder such as `?`."""
    name = as_text(dim.dim_param)
    return None if _ANONYMOUS.fullmatch(name) else name


def _read_shape(shape: TensorShapeProto, size_for: SizeFor) -> list[symbolic.Size]:
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else size_for(dim_name(dim), axis)
        for axis, dim in enumerate(shape.dim)
    ]


def open_axes(element: ir.Type) -> frozenset[int]:
    """ONNX does not promise that a named size is the same in all items of a sequence."""
    shape = element.shape if isinstance(element, ir.TensorType) else None
    return frozenset(axis for axis, size in enumerate(shape or ()) if not isinstance(size, int))


def type_proto(type_: ir.Type, ragged: frozenset[int] = frozenset()) -> TypeProto:
    """`type_` as ONNX declares it. The sizes along the axes in `ragged` are left open."""
    proto = TypeProto()
    match type_:
        case ir.TensorType():
            proto.tensor_type.elem_type = dtype_to_onnx(type_.dtype)
            if type_.shape is not None:
                proto.tensor_type.shape.SetInParent()
            for axis, size in enumerate(type_.shape or ()):
                dim = proto.tensor_type.shape.dim.add()
                if axis in ragged:
                    continue
                if isinstance(size, int):
                    dim.dim_value = size
                else:
                    dim.dim_param = str(size)
        case ir.SequenceType():
            proto.sequence_type.elem_type.CopyFrom(type_proto(type_.element, type_.ragged))
        case ir.OptionalType():
            proto.optional_type.elem_type.CopyFrom(type_proto(type_.element))
        case ir.MapType():
            proto.map_type.key_type = dtype_to_onnx(type_.key)
            proto.map_type.value_type.CopyFrom(type_proto(type_.element))
    return proto


def type_string(type_: ir.Type) -> str:
    """`type_` as the constraints of a schema name it, such as `seq(tensor(float))`."""
    match type_:
        case ir.TensorType():
            return f"tensor({_element_name(type_.dtype)})"
        case ir.SequenceType():
            return f"seq({type_string(type_.element)})"
        case ir.OptionalType():
            return f"optional({type_string(type_.element)})"
        case ir.MapType():
            return f"map({_element_name(type_.key)},{type_string(type_.element)})"


@cache
def _element_name(dtype: ir.DType) -> str:
    return TensorProto.DataType.Name(dtype_to_onnx(dtype)).lower()
