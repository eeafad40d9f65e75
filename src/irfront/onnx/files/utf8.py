"""Makes every string field of a model a `str`.

Protobuf accepts any bytes in ONNX's string fields, and hands back `bytes` where they are not UTF-8.
Such bytes are spelled out here as `\\xe9`, so that nothing downstream has to expect them.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from irfront.errors import ModelError
from irfront.onnx.limits import MAX_NESTING


def parse_model(serialized: bytes) -> ModelProto:
    """Parse a binary model. Raises protobuf's `DecodeError`."""
    is_clean = _is_clean(ModelProto.DESCRIPTOR.full_name, serialized)
    model = ModelProto.FromString(serialized)
    if not is_clean:
        _repair(model)
    return model


def with_valid_text(model: ModelProto) -> ModelProto:
    """`model` itself, or a repaired copy if it needs one. Refuses subgraphs nested too deeply."""
    if not _has_invalid_text(model):
        return model
    repaired = ModelProto()
    repaired.CopyFrom(model)
    _repair(repaired)
    return repaired


def _has_invalid_text(message: Message, nesting: int = 0) -> bool:
    """Let protobuf check all but tensors, which it would copy, and graphs, which may nest."""
    if nesting > MAX_NESTING + 1:
        # Protobuf would recurse until the process dies.
        raise ModelError(f"subgraphs are nested too deeply: the limit is {MAX_NESTING} levels")
    found = False
    for _, values in text_and_messages(message):
        if not isinstance(values[0], Message):
            found |= any(isinstance(value, bytes) for value in values)
            continue
        needs_a_walk = _NEEDS_A_WALK.get(type(values[0]))
        plain = []
        for value in values:
            if needs_a_walk and needs_a_walk(value):
                found |= _has_invalid_text(value, nesting + isinstance(value, GraphProto))
            else:
                plain.append(value.SerializeToString())
        # Messages laid end to end parse as one.
        found |= not _is_clean(values[0].DESCRIPTOR.full_name, b"".join(plain))
    return found


def _holds_graphs(attribute: AttributeProto) -> bool:
    return attribute.type in _GRAPH_KINDS


def _has_subgraphs(node: NodeProto) -> bool:
    attributes = node.attribute
    return len(attributes) > 0 and any(map(_holds_graphs, attributes[:]))


_GRAPH_KINDS = (AttributeProto.GRAPH, AttributeProto.GRAPHS)
_NEEDS_A_WALK: dict[type, Callable[[Any], bool]] = {
    NodeProto: _has_subgraphs,
    AttributeProto: _holds_graphs,
    **dict.fromkeys([GraphProto, FunctionProto, TensorProto], lambda _: True),
}


def _repair(model: ModelProto) -> None:
    pending: list[Message] = [model]
    while pending:
        message = pending.pop()
        for name, values in text_and_messages(message):
            if isinstance(values[0], Message):
                pending += values
            elif isinstance(getattr(message, name), str | bytes):
                setattr(message, name, _as_text(values[0]))
            else:
                getattr(message, name)[:] = map(_as_text, values)


def _as_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def text_and_messages(message: Message) -> Iterator[tuple[str, list[Any]]]:
    """The string and message fields that are set. `ListFields` would copy the weights too."""
    for name, is_repeated in _fields_with_text(message.DESCRIPTOR.full_name):
        if is_repeated:
            if values := getattr(message, name):
                yield name, values[:]
        elif message.HasField(name):
            yield name, [getattr(message, name)]


@functools.cache
def _fields_with_text(kind: str) -> list[tuple[str, bool]]:
    return [
        (field.name, field.is_repeated)
        for field in _strict_schema().FindMessageTypeByName(kind).fields
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE)
    ]


def _is_clean(kind: str, serialized: bytes) -> bool:
    strict = _strict_schema().FindMessageTypeByName(kind)
    try:
        message_factory.GetMessageClass(strict).FromString(serialized)
    except DecodeError:
        return False
    return True


@functools.cache
def _strict_schema() -> descriptor_pool.DescriptorPool:
    """ONNX's schema under the rules of proto3, whose parser refuses invalid text."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    schema.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return pool
