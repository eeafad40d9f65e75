"""How MLIR writes types, attributes and operations, in its generic form."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np
from attrs import frozen

from irfront import ir, symbolic

ELEMENT_TYPES: dict[ir.DType, str] = {
    ir.BOOL: "i1",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"ui{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{np.dtype(f"float{bits}"): f"f{bits}" for bits in (16, 32, 64)},
    ir.BFLOAT16: "bf16",
    np.dtype(ml_dtypes.float8_e4m3fn): "f8E4M3FN",
    np.dtype(ml_dtypes.float8_e4m3fnuz): "f8E4M3FNUZ",
    np.dtype(ml_dtypes.float8_e5m2): "f8E5M2",
    np.dtype(ml_dtypes.float8_e5m2fnuz): "f8E5M2FNUZ",
    np.dtype(ml_dtypes.float8_e8m0fnu): "f8E8M0FNU",
    np.dtype(ml_dtypes.float4_e2m1fn): "f4E2M1FN",
    np.dtype(np.complex64): "complex<f32>",
    np.dtype(np.complex128): "complex<f64>",
}
"""The 6-bit floats are left out, since XLA does not take them."""

MAIN_FOOTER = "  }\n}\n"

_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')


def tensor_type(dtype: ir.DType, shape: Iterable[symbolic.Size]) -> str:
    """A tensor type, in which each symbolic size is dynamic."""
    sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in shape)
    return f"tensor<{sizes}{ELEMENT_TYPES[dtype]}>"


def string(text: str) -> str:
    """A string literal, in printable ASCII."""
    encoded = text.encode(errors="backslashreplace")
    escaped = _NEEDS_ESCAPE.sub(lambda match: b"\\%02X" % ord(match[0]), encoded)
    return f'"{escaped.decode()}"'


def location(names: Sequence[str]) -> str:
    """The location of what comes from the nodes or values with these names."""
    quoted = ", ".join(map(string, names))
    return f"loc(fused[{quoted}])" if len(names) > 1 else f"loc({quoted or 'unknown'})"


def integers(values: Iterable[symbolic.Size]) -> str:
    """An attribute that lists integers."""
    listed = ", ".join(map(str, values))
    return f"array<i64: {listed}>" if listed else "array<i64>"


def literal(array: ir.Array) -> str:
    """An attribute that lists the elements of `array`."""
    if array.dtype in ir.COMPLEX:
        return hexadecimal(array)
    return f"dense<{_nested(array) if array.size else ''}> : {_type_of(array)}"


def number(scalar: ir.Array) -> str:
    """An attribute that holds one number."""
    return f"{_nested(scalar)} : {ELEMENT_TYPES[scalar.dtype]}"


def hexadecimal(array: ir.Array) -> str:
    """An attribute that holds the bytes of `array`, whose elements must fill whole bytes."""
    digits = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes().hex()
    return f'dense<"0x{digits}"> : {_type_of(array)}'


def _type_of(array: ir.Array) -> str:
    return tensor_type(array.dtype, array.shape)


def _nested(array: ir.Array) -> str:
    if array.ndim:
        return f"[{', '.join(_nested(array[k, ...]) for k in range(len(array)))}]"
    if not ir.is_float(array.dtype):
        return str(bool(array)).lower() if array.dtype == ir.BOOL else str(int(array))
    real = float(array)
    if np.isfinite(real):
        return np.format_float_scientific(real, trim="0")
    return f"0x{int(array.view(f'u{array.itemsize}')):X}"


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
    """An operation. If it has no results, it is kept for its effect."""

    name: str
    operands: Sequence[Ref]
    results: Sequence[Ref]
    attributes: Mapping[str, object]
    regions: Sequence[Region]
    location: str


def main_header(arguments: Mapping[Ref, str], results: Iterable[Ref]) -> str:
    """A module up to the body of its `@main`. Each argument has the name of an input."""
    listed = ",".join(f"\n    {ref} {location([name])}" for ref, name in arguments.items())
    return f"module {{\n  func.func public @main({listed}\n  ) -> {format_types(results)} {{\n"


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
