"""Makes every string field of a model a `str`.

Protobuf accepts any bytes in ONNX's string fields, and hands back `bytes` where they are not UTF-8.
Such bytes are spelled out here as `\\xe9`, so that nothing downstream has to expect them.
"""

import functools
from collections.abc import Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto


def parse_model(serialized: bytes) -> ModelProto:
    """Parse a binary model. Raises protobuf's `DecodeError`."""
    is_clean = _is_clean(ModelProto, serialized)
    model = ModelProto.FromString(serialized)
    if not is_clean:
        _repair(model)
    return model


def with_valid_text(model: ModelProto) -> ModelProto:
    """`model` itself, or a repaired copy if it needs one."""
    if not _has_invalid_text(model):
        return model
    repaired = ModelProto()
    repaired.CopyFrom(model)
    _repair(repaired)
    return repaired


def _has_invalid_text(message: Message) -> bool:
    """Look in Python where there may be weights to step over, and let protobuf check the rest."""
    for _, values in text_and_messages(message):
        if not isinstance(values[0], Message):
            found = any(isinstance(value, bytes) for value in values)
        elif isinstance(values[0], GraphProto | TensorProto):
            found = any(map(_has_invalid_text, values))
        else:
            # Messages laid end to end parse as one.
            serialized = b"".join([value.SerializeToString() for value in values])
            found = not _is_clean(type(values[0]), serialized)
        if found:
            return True
    return False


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
    for name, is_repeated in _fields_with_text(type(message)):
        if is_repeated:
            if values := getattr(message, name):
                yield name, values[:]
        elif message.HasField(name):
            yield name, [getattr(message, name)]


@functools.cache
def _fields_with_text(kind: type[Message]) -> list[tuple[str, bool]]:
    return [
        (field.name, field.is_repeated)
        for field in kind.DESCRIPTOR.fields
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE)
    ]


def _is_clean(kind: type[Message], serialized: bytes) -> bool:
    strict = _strict_schema().FindMessageTypeByName(kind.DESCRIPTOR.full_name)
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
