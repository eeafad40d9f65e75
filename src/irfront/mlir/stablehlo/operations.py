"""Operations as they are collected, and their text in MLIR's generic form."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from attrs import frozen


class Ref(NamedTuple):
    """An SSA value: its name and the text of its type."""

    name: str
    type: str

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"


@frozen
class Region:
    """A single block, whose last operation is its terminator."""

    arguments: Sequence[Ref]
    operations: Sequence["Operation"]


@frozen
class Operation:
    """One without results is there for its effect."""

    name: str
    operands: Sequence[Ref]
    results: Sequence[Ref]
    attributes: Mapping[str, object]
    regions: Sequence[Region]
    location: str


def used_values(operations: Sequence[Operation]) -> set[Ref]:
    """The values that the effects of `operations` depend on."""
    used: set[Ref] = set()
    for operation in reversed(operations):
        if _is_needed(operation, used):
            used.update(operation.operands)
            for region in operation.regions:
                used |= used_values(region.operations)
    return used


def format_block(operations: Iterable[Operation], used: set[Ref], indent: str) -> Iterator[str]:
    """The text of those `operations` that are needed, in pieces."""
    for operation in operations:
        if not _is_needed(operation, used):
            continue
        results = f"{_names(operation.results)} = " if operation.results else ""
        yield f'{indent}{results}"{operation.name}"({_names(operation.operands)})'
        for index, region in enumerate(operation.regions):
            yield ", {\n" if index else " ({\n"
            if region.arguments:
                yield f"{indent}^entry({', '.join(map(str, region.arguments))}):\n"
            yield from format_block(region.operations, used, indent + "  ")
            yield f"{indent}}}"
        if operation.regions:
            yield ")"
        if operation.attributes:
            yield f" {{{', '.join(f'{k} = {v}' for k, v in operation.attributes.items())}}}"
        yield f" : {format_types(operation.operands)} -> {format_types(operation.results)}"
        yield f" {operation.location}\n"


def format_types(values: Iterable[Ref]) -> str:
    """The types of `values`, in parentheses."""
    return f"({', '.join(value.type for value in values)})"


def _names(values: Iterable[Ref]) -> str:
    return ", ".join(value.name for value in values)


def _is_needed(operation: Operation, used: set[Ref]) -> bool:
    return not operation.results or not used.isdisjoint(operation.results)
