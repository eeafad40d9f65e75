"""Writes types, attributes and notes as ONNX messages."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto, TypeProto

from irfront.errors import ExportError, quote
from irfront.ir.data import TensorData
from irfront.ir.dtypes import ALL
from irfront.ir.graph import Note
from irfront.ir.node import Origin
from irfront.ir.types import MapType, OptionalType, SequenceType, TensorType, Type
from irfront.onnx.protos.attributes import ATTRIBUTE_FIELDS
from irfront.onnx.protos.metadata import Documented
from irfront.onnx.protos.tensors import dtype_to_onnx, encode_tensor

_ELEMENT_NAMES = {dtype: TensorProto.DataType.Name(dtype_to_onnx(dtype)).lower() for dtype in ALL}
_KINDS: Mapping[Any, str] = {
    int | np.integer | np.dtype: "INT",
    float | np.floating: "FLOAT",
    str | bytes: "STRING",
    TensorData | np.ndarray: "TENSOR",
    Type: "TYPE_PROTO",
}


def write_note(proto: Documented, note: Note | Origin) -> None:
    """Give `proto` a doc string and metadata."""
    if note.doc:
        proto.doc_string = note.doc
    for key, value in note.properties:
        proto.metadata_props.add(key=key, value=value)


def type_proto(type_: Type, ragged: frozenset[int] = frozenset()) -> TypeProto:
    """`type_` as ONNX declares it. The sizes along the axes in `ragged` are left open."""
    proto = TypeProto()
    match type_:
        case TensorType():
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
        case SequenceType():
            proto.sequence_type.elem_type.CopyFrom(type_proto(type_.element, type_.ragged))
        case OptionalType():
            proto.optional_type.elem_type.CopyFrom(type_proto(type_.element))
        case MapType():
            proto.map_type.key_type = dtype_to_onnx(type_.key)
            proto.map_type.value_type.CopyFrom(type_proto(type_.element))
    return proto


def type_string(type_: Type) -> str:
    """`type_` as the constraints of a schema name it, such as `seq(tensor(float))`."""
    match type_:
        case TensorType():
            return f"tensor({_ELEMENT_NAMES[type_.dtype]})"
        case SequenceType():
            return f"seq({type_string(type_.element)})"
        case OptionalType():
            return f"optional({type_string(type_.element)})"
        case MapType():
            return f"map({_ELEMENT_NAMES[type_.key]},{type_string(type_.element)})"


def kind_for(name: str, value: Any) -> str:
    """ONNX's name for the kind of attribute that holds `value`, where no schema says."""
    if isinstance(value, tuple | list):
        return f"{kind_for(name, value[0]) if value else 'INT'}S"
    for classes, kind in _KINDS.items():
        if isinstance(value, classes):
            return kind
    raise ExportError(f"ONNX has no attribute that holds a {type(value).__name__}: {quote(name)}")


def attribute_proto(name: str, kind: str, value: Any) -> AttributeProto:
    """An attribute of the kind that ONNX calls `kind`."""
    item_kind = kind.removesuffix("S")
    single, plural = ATTRIBUTE_FIELDS[item_kind]
    fields: dict[str, Any] = (
        {single: _item(kind, value)} if kind == item_kind else {plural: _items(item_kind, value)}
    )
    return AttributeProto(name=name, type=kind, **fields)


def _items(kind: str, values: Any) -> Any:
    """Plain numbers, of which a forest has millions, need no conversion."""
    if set(map(type, values)) == {{"INT": int, "FLOAT": float}.get(kind)}:
        return values
    return [_item(kind, item) for item in values]


def _item(kind: str, value: Any) -> Any:
    match kind:
        case "INT":
            return dtype_to_onnx(value) if isinstance(value, np.dtype) else int(value)
        case "FLOAT":
            return float(value)
        case "STRING":
            return value if isinstance(value, bytes) else value.encode()
        case "TENSOR":
            return encode_tensor(value.peek() if isinstance(value, TensorData) else value)
        case "SPARSE_TENSOR":
            return SparseTensorProto.FromString(value)
        case "TYPE_PROTO":
            return TypeProto.FromString(value) if isinstance(value, bytes) else type_proto(value)
    return value
