"""Reads string fields, for which protobuf returns `bytes` if they are not UTF-8."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from google.protobuf.message import Message

MessageT = TypeVar("MessageT", bound=Message)


def as_text(field: str | bytes) -> str:
    r"""The field with each invalid byte escaped, as in `caf\xe9`."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def as_texts(field: Sequence[str]) -> list[str]:
    """`as_text` for a repeated field."""
    return [item if type(item) is str else as_text(item) for item in field[:]]


def repaired(message: MessageT) -> MessageT:
    """A copy of `message` with `as_text` applied throughout, for one that is kept or edited."""
    copy = type(message)()
    copy.CopyFrom(message)
    for part in messages_in(copy):
        for field, held in part.ListFields():
            if field.type == field.TYPE_STRING:
                if isinstance(held, str | bytes):
                    setattr(part, field.name, as_text(held))
                else:
                    held[:] = as_texts(held)
    return copy


def messages_in(message: Message) -> Iterator[Message]:
    """`message` and all the messages inside it."""
    pending = [message]
    while pending:
        yield (part := pending.pop())
        for field, held in part.ListFields():
            if field.message_type is not None:
                pending += [held] if isinstance(held, Message) else held
