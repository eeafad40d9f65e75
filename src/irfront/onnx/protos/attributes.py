"""Attributes, to and from their ONNX form, and the op that they make."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np
from onnx import AttributeProto, SparseTensorProto, TypeProto
from onnx.defs import OpSchema

from irfront import ir
from irfront.errors import ModelError, UnknownNameError, quote
from irfront.onnx.files.reading import ModelFile
from irfront.onnx.protos.strings import as_text
from irfront.onnx.protos.tensors import dtype_from_onnx, dtype_to_onnx, encode_tensor
from irfront.onnx.protos.types import type_proto

ATTRIBUTE_FIELDS = {
    "INT": ("i", "ints"),
    "FLOAT": ("f", "floats"),
    "STRING": ("s", "strings"),
    "TENSOR": ("t", "tensors"),
    "GRAPH": ("g", "graphs"),
    "SPARSE_TENSOR": ("sparse_tensor", "sparse_tensors"),
    "TYPE_PROTO": ("tp", "type_protos"),
}
"""For each kind of attribute, the field that holds one item and the one that holds several."""

_KINDS = {
    field: AttributeProto.AttributeType.Value(kind + plural)
    for kind, fields in ATTRIBUTE_FIELDS.items()
    for field, plural in zip(fields, ("", "S"), strict=True)
}


def read_attributes(
    protos: Iterable[AttributeProto], schema: OpSchema | None, file: ModelFile
) -> dict[str, Any]:
    """The attributes by name, checked against `schema` and completed with its defaults."""
    given: dict[str, AttributeProto] = {}
    for proto in protos:
        name = as_text(proto.name)
        if given.setdefault(name, proto) is not proto:
            raise ModelError(f"the attribute {quote(name)} is given twice")
        if proto.ref_attr_name:
            raise ModelError(f"the attribute {quote(name)} is a reference outside a function")
    if schema is not None:
        given = _completed(given, schema)
    return {name: _read_value(name, proto, file) for name, proto in given.items()}


def make_op(cls: type[ir.Op], attributes: Mapping[str, Any]) -> ir.Op:
    """An instance of `cls` from the attributes of the operator's newest version."""
    annotations = ir.field_types(cls)
    for name in attributes.keys() - annotations.keys():
        raise ModelError(str(UnknownNameError("attribute", name, annotations)))
    for field in attrs.fields(cls):
        if field.default is attrs.NOTHING and field.name not in attributes:
            raise ModelError(f"the attribute {quote(field.name)} is missing")
    fields = dict(attributes)
    for name, value in attributes.items():
        if isinstance(value, int) and ir.is_dtype_field(annotations[name]):
            # Code 0 is "undefined", which some operators use for "not given".
            fields[name] = dtype_from_onnx(value) if value else None
    return cls(**fields)


def kind_of(proto: AttributeProto) -> int:
    """The kind of an attribute. The oldest files do not state it, but fill only one field."""
    if proto.type:
        return proto.type
    filled = (field.name for field, _ in proto.ListFields())
    return next((_KINDS[name] for name in filled if name in _KINDS), AttributeProto.UNDEFINED)


def _completed(given: dict[str, AttributeProto], schema: OpSchema) -> dict[str, AttributeProto]:
    declared: dict[str, Any] = schema.attributes  # onnx's type stubs lack the kinds' names
    for name, proto in given.items():
        if name not in declared:
            unknown = UnknownNameError("attribute", name, declared)
            raise ModelError(f"in version {schema.since_version} of the operator, {unknown}")
        if kind_of(proto) != int(declared[name].type):
            actual = AttributeProto.AttributeType.Name(kind_of(proto))
            raise ModelError(
                f"the attribute {quote(name)} must be {declared[name].type.name}, not {actual}"
            )
    for name in sorted(declared.keys() - given.keys()):
        if declared[name].required:
            raise ModelError(f"the attribute {quote(name)} is missing")
        if declared[name].default_value.type:
            given[name] = declared[name].default_value
    return given


def _read_value(name: str, proto: AttributeProto, file: ModelFile) -> Any:
    match kind_of(proto):
        case AttributeProto.INT:
            return proto.i
        case AttributeProto.INTS:
            return tuple(proto.ints[:])  # a slice is read far faster than item by item
        case AttributeProto.FLOAT:
            return proto.f
        case AttributeProto.FLOATS:
            return tuple(proto.floats[:])
        case AttributeProto.STRING:
            return _texts(name, [proto.s])[0]
        case AttributeProto.STRINGS:
            return _texts(name, proto.strings[:])
        case AttributeProto.TENSOR:
            return file.tensor(proto.t)
        case AttributeProto.TENSORS:
            return tuple(map(file.tensor, proto.tensors))
        case AttributeProto.SPARSE_TENSOR:
            return file.sparse_tensor(proto.sparse_tensor)
        case AttributeProto.GRAPH:
            return proto.g
        case AttributeProto.TYPE_PROTO:
            return proto.tp
    raise ModelError(f"the attribute {quote(name)} is of a kind that no operator takes")


def _texts(name: str, encoded: Iterable[bytes]) -> tuple[str, ...]:
    try:
        return tuple(map(bytes.decode, encoded))
    except UnicodeDecodeError:
        raise ModelError(f"the attribute {quote(name)} is not UTF-8 text") from None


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
            return encode_tensor(value.peek() if isinstance(value, ir.TensorData) else value)
        case "SPARSE_TENSOR":
            return SparseTensorProto.FromString(value)
        case "TYPE_PROTO":
            return TypeProto.FromString(value) if isinstance(value, bytes) else type_proto(value)
    return value
