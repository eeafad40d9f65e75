"""Reads the small operands that configure an op, such as a shape, a list of axes or a condition."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

from attrs import frozen

from irfront.errors import Error, quote
from irfront.ir.domain import standard_name
from irfront.ir.dtypes import INDICES, INT64, INTEGERS, Array, DType
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ir.propagation.contents import contents_of, whole_size
from irfront.ir.traits import Trait
from irfront.ir.types import MAX_RANK, TensorType
from irfront.ops.type_rules.checks import require_dtype, require_rank, require_single
from irfront.symbolic.dims import Dim, Size, SizeOverflow, is_static
from irfront.symbolic.facts import is_equal, require_at_most, symbol_for

_LONGEST_TRACE = 32


@frozen
class Unknown:
    """An element that is known only at run time. Two are equal if they copy the same element."""

    source: Value
    position: int


SizeOrUnknown: TypeAlias = Size | Unknown


def vector_entries(
    operand: Value, dtypes: Collection[DType] = (INT64,), *, longest: int = MAX_RANK
) -> list[SizeOrUnknown] | None:
    """The elements of a vector of integers, or `None` if its length is not a constant."""
    require_dtype(operand, dtypes)
    (length,) = require_rank(operand, 1)
    if isinstance(length, Dim):
        return None
    if length > longest:
        problem = f"{quote(operand.name)} may have at most {longest} elements, not {length}"
        raise SizeOverflow(problem)
    return _entries(operand, length)


def axes_entries(axes: Value) -> list[SizeOrUnknown] | None:
    """The elements of a list of axes. Exporters write a single one at rank 0 too."""
    if axes.shape == ():
        require_dtype(axes, INDICES)
        return [scalar_entry(axes)]
    return vector_entries(axes, INDICES)


def scalar_entry(operand: Value) -> SizeOrUnknown:
    """The one element of `operand`. A float is unknown unless it is a whole number."""
    require_single(operand)
    return _entries(operand, 1)[0]


def only_entry(value: Value) -> Size | None:
    """What the one element of `value` is in every run, if known. It adds no requirement."""
    entries = contents_of(value)
    entry = entries.flat[0] if entries is not None and entries.size == 1 else None
    return entry if isinstance(entry, int | Dim) else None


def truth_of(condition: Value) -> bool | None:
    """What a condition is in every run, or `None` if that is not known."""
    entry = only_entry(condition)
    is_false = None if entry is None else is_equal(entry, 0)
    return None if is_false is None else not is_false


def single(array: Array, what: str) -> Any:
    """The one element of `array`, which a message calls `what`."""
    if array.size != 1:
        raise Error(f"{what} must hold a single element, not {array.size}")
    return array.item()


def unknown_entries(operand: Value, length: int) -> list[SizeOrUnknown]:
    """Stand-ins for the elements of a vector whose type does not state its `length`."""
    return [Unknown(operand, position) for position in range(length)]


def as_numbers(entries: Sequence[SizeOrUnknown] | None) -> list[int] | None:
    """`entries`, if all of them are constants."""
    if entries is None:
        return None
    numbers = [entry for entry in entries if isinstance(entry, int)]
    return numbers if len(numbers) == len(entries) else None


def as_size(entry: SizeOrUnknown, what: str) -> Size:
    """An entry that is used as a size, which must not be negative."""
    if isinstance(entry, Unknown):
        return positive_part(entry)
    require_at_most(0, entry, lambda: f"{what} must not be negative, but is {entry}")
    return entry


def positive_part(entry: Unknown) -> Dim:
    """The symbol for `max(entry, 0)`."""
    return symbol_for(entry, "size")


def new_tensor(dtype: DType, shape: Iterable[Size]) -> TensorType:
    """The type of a tensor whose sizes come from operands. Raises if they are too large."""
    sizes = tuple(shape)
    if math.prod(size or 1 for size in sizes if isinstance(size, int)) * dtype.itemsize >= 2**63:
        raise SizeOverflow(f"the shape {list(sizes)} is too large for any tensor")
    return TensorType(dtype, sizes)


def before_reshaping(value: Value) -> Value:
    """The earliest value found that holds the same numbers in the same order."""
    for _ in range(_LONGEST_TRACE):
        node = value.producer
        if node is None or not _keeps_numbers(node.op, node.inputs, value):
            break
        value = node.inputs[0]
    return value


def _keeps_numbers(op: Op, inputs: Sequence[Value], output: Value) -> bool:
    name = standard_name(op)
    if name == "Cast":
        source = inputs[0].dtype
        return source == output.dtype or (source in INDICES and output.dtype == INT64)
    if name == "Expand":
        return output.shape is not None and output.shape == inputs[0].shape
    return Trait.RESHAPE in op.traits and isinstance(inputs[0].type, TensorType)


def _entries(operand: Value, length: int) -> list[SizeOrUnknown]:
    array = operand.known if operand.data is None else operand.constant
    elements: Iterable[Size | None]
    if array is not None and operand.dtype in INTEGERS:
        return list(array.ravel().tolist())
    if array is not None:
        elements = [int(x) if float(x).is_integer() else None for x in array.flat]
    else:
        contents = [None] * length if operand.contents is None else operand.contents.flat
        elements = map(whole_size, contents)
    return [
        _unknown(operand, position) if element is None else element
        for position, element in enumerate(elements)
    ]


def _unknown(value: Value, position: int) -> Unknown:
    """Follow an element back through the nodes that assemble shapes."""
    value = before_reshaping(value)
    node = value.producer
    if node is not None and standard_name(node.op) == "Concat" and len(value.shape or ()) == 1:
        offset = position
        for part in node.inputs:
            if not is_static(part.shape):
                break
            if offset < part.shape[0]:
                return Unknown(before_reshaping(part), offset)
            offset -= part.shape[0]
    return Unknown(value, position)
