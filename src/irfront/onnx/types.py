"""Reads and writes the types that a model declares."""

import re
from collections.abc import Callable
from typing import TypeAlias

from onnx import TensorShapeProto, TypeProto, helper

from irfront.errors import ModelError
from irfront.ir.dims import Size
from irfront.ir.types import MapType, OptionalType, SequenceType, TensorType, Type
from irfront.onnx.tensors import dtype_from_onnx, dtype_to_onnx

SizeFor: TypeAlias = Callable[[str | None, int], Size]
"""Gives the size for an axis that is not a constant, from its name (if any) and its position."""

_ANONYMOUS = re.compile(r"\s*(|\?|\*|None|-\d+)\s*")


def read_type(proto: TypeProto, size_for: SizeFor) -> Type:
    """The type that `proto` declares."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            shape = _read_shape(tensor.shape, size_for) if tensor.HasField("shape") else None
            return TensorType(dtype_from_onnx(tensor.elem_type), shape)
        case "sequence_type":
            element = read_type(proto.sequence_type.elem_type, size_for)
            return SequenceType(element, open_axes(element))
        case "optional_type":
            return OptionalType(read_type(proto.optional_type.elem_type, size_for))
        case "map_type":
            key = dtype_from_onnx(proto.map_type.key_type)
            return MapType(key, read_type(proto.map_type.value_type, size_for))
        case None:
            raise ModelError("it has no type")
        case other:
            raise ModelError(f"no operator takes a {other.replace('_', ' ')}")


def dim_name(dim: TensorShapeProto.Dimension) -> str | None:
    """The name of a size, unless it has none or one that only says that it is unknown."""
    return None if _ANONYMOUS.fullmatch(dim.dim_param) else dim.dim_param


def _read_shape(shape: TensorShapeProto, size_for: SizeFor) -> list[Size]:
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else size_for(dim_name(dim), axis)
        for axis, dim in enumerate(shape.dim)
    ]


def open_axes(element: Type) -> frozenset[int]:
    """ONNX does not promise that a named size is the same in all items of a sequence."""
    shape = element.shape if isinstance(element, TensorType) else None
    return frozenset(axis for axis, size in enumerate(shape or ()) if not isinstance(size, int))


def write_type(type_: Type) -> TypeProto:
    """`type_` as ONNX declares it, with its symbolic sizes left open."""
    if isinstance(type_, TensorType):
        shape = type_.shape and [size if isinstance(size, int) else None for size in type_.shape]
        return helper.make_tensor_type_proto(dtype_to_onnx(type_.dtype), shape)
    if isinstance(type_, MapType):
        return helper.make_map_type_proto(dtype_to_onnx(type_.key), write_type(type_.element))
    if isinstance(type_, SequenceType):
        return helper.make_sequence_type_proto(write_type(type_.element))
    return helper.make_optional_type_proto(write_type(type_.element))
