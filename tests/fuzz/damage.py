"""Changes that know nothing of ONNX: to any field of a proto, and to the bytes of a file."""

import gzip
import re

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.descriptor import FieldDescriptor

from tests.fuzz import oddities

_TOKEN = re.compile(rb"-?[\w.]+|\s+|.", re.DOTALL)


def messages_in(message):
    """`message` and all the messages within it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from messages_in(inner)


def damage_field(model, rng):
    """Clear, repeat or overwrite one field, whether it was set or not."""
    by_kind = {}
    for message in messages_in(model):
        by_kind.setdefault(type(message), []).append(message)
    message = rng.choice(rng.choice(list(by_kind.values())))
    present = [field for field, _ in message.ListFields()]
    field = rng.choice(present if present and rng.random() < 0.7 else message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    if rng.random() < 0.2:
        message.ClearField(field.name)
    elif field.is_repeated and value and rng.random() < 0.6:
        position = rng.randrange(len(value))
        if rng.random() < 0.5:
            value.append(value[position])
        if rng.random() < 0.7:
            del value[position]
    elif field.message_type:
        value.add() if field.is_repeated else value.SetInParent()
    elif field.is_repeated:
        value.insert(rng.randint(0, len(value)), _scalar(field, rng))
    else:
        setattr(message, field.name, _scalar(field, rng))


def _scalar(field, rng):
    match field.type:
        case FieldDescriptor.TYPE_STRING:
            return rng.choice((*oddities.NAMES, str(oddities.integer(rng))))
        case FieldDescriptor.TYPE_BYTES:
            return rng.randbytes(rng.choice((0, 1, 4, 8, 24)))
        case FieldDescriptor.TYPE_FLOAT | FieldDescriptor.TYPE_DOUBLE:
            return oddities.real(rng)
        case FieldDescriptor.TYPE_ENUM:
            return rng.choice(field.enum_type.values).number
        case FieldDescriptor.TYPE_INT32:
            return rng.choice((rng.randint(-1, 30), -(2**31), 2**31 - 1))
        case FieldDescriptor.TYPE_UINT64:
            return oddities.integer(rng) % 2**64
    return oddities.integer(rng)


def damaged_file(model, rng):
    """`model` in one of the forms that `load` reads, with a few bytes or tokens changed."""
    printers = (onnx.printer.to_text, text_format.MessageToString, json_format.MessageToJson)
    if rng.random() < 0.5:
        content = _damage_bytes(model.SerializeToString(), rng)
    else:
        text = rng.choice((*printers, onnx.printer.to_text))(model)
        if rng.random() < 0.8:
            content = _damage_tokens(text.encode(), rng)
        else:
            content = _damage_bytes(text.encode(rng.choice(("utf-8-sig", "utf-16"))), rng)
    if rng.random() < 0.1:
        packed = gzip.compress(content, mtime=0)
        return rng.choice((packed, _damage_bytes(packed, rng)))
    return content


def _damage_bytes(content, rng):
    for _ in range(rng.choice((1, 1, 2, 4))):
        start, source = (rng.randint(0, len(content)) for _ in range(2))
        length, new = rng.choice(
            [(1, rng.randbytes(1))] * 4
            + [(1, bytes([rng.randrange(20)]))] * 4
            + [(0, b"\xff" * 9), (8, b""), (len(content), b""), (0, content[source : source + 30])]
        )
        content = content[:start] + new + content[start + length :]
    return content


def _damage_tokens(content, rng):
    tokens = _TOKEN.findall(content)
    for _ in range(rng.choice((1, 1, 2))):
        position = rng.choice([k for k, token in enumerate(tokens) if not token.isspace()])
        odd = (oddities.integer(rng), oddities.real(rng), oddities.word(rng), "9" * 30, "1e999", "")
        tokens[position] = rng.choice((rng.choice(tokens), str(rng.choice(odd)).encode()))
    return b"".join(tokens)
