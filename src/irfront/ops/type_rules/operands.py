"""Reads the small operands that configure an op, such as a shape, a list of axes or a condition."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, quote
from irfront.ops.type_rules.checks import require_dtype, require_rank, require_single

_LONGEST_TRACE = 32


@frozen
class Unknown:
    """An element that is known only at run time. Two are equal if they copy the same element."""

    source: ir.Value
    position: int


SizeOrUnknown: TypeAlias = symbolic.Size | Unknown


def vector_entries(
    operand: ir.Value, dtypes: Collection[ir.DType] = (ir.INT64,), *, longest: int = ir.MAX_RANK
) -> list[SizeOrUnknown] | None:
    """The elements of a vector of integers, or `None` if its length is not a constant."""
    require_dtype(operand, dtypes)
    (length,) = require_rank(operand, 1)
    if isinstance(length, symbolic.Dim):
        return None
    if length > longest:
        problem = f"{quote(operand.name)} may have at most {longest} elements, not {length}"
        raise symbolic.SizeOverflow(problem)
    return _entries(operand, length)


def axes_entries(axes: ir.Value) -> list[SizeOrUnknown] | None:
    """The elements of a list of axes. Exporters write a single one at rank 0 too."""
    if axes.shape == ():
        require_dtype(axes, ir.INDICES)
        return [scalar_entry(axes)]
    return vector_entries(axes, ir.INDICES)


def scalar_entry(operand: ir.Value) -> SizeOrUnknown:
    """The one element of `operand`. A float is unknown unless it is a whole number."""
    require_single(operand)
    return _entries(operand, 1)[0]


def only_entry(value: ir.Value) -> symbolic.Size | None:
    """What the one element of `value` is in every run, if known. It adds no requirement."""
    entries = ir.contents_of(value)
    entry = entries.flat[0] if entries is not None and entries.size == 1 else None
    return entry if isinstance(entry, int | symbolic.Dim) else None


def truth_of(condition: ir.Value) -> bool | None:
    """What a condition is in every run, or `None` if that is not known."""
    entry = only_entry(condition)
    is_false = None if entry is None else symbolic.is_equal(entry, 0)
    return None if is_false is None else not is_false


def single(array: ir.Array, what: str) -> Any:
    """The one element of `array`, which a message calls `what`."""
    if array.size != 1:
        raise Error(f"{what} must hold a single element, not {array.size}")
    return array.item()


def unknown_entries(operand: ir.Value, length: int) -> list[SizeOrUnknown]:
    """Stand-ins for the elements of a vector whose type does not state its `length`."""
    return [Unknown(operand, position) for position in range(length)]


def as_numbers(entries: Sequence[SizeOrUnknown] | None) -> list[int] | None:
    """`entries`, if all of them are constants."""
    if entries is None:
        return None
    numbers = [entry for entry in entries if isinstance(entry, int)]
    return numbers if len(numbers) == len(entries) else None


def as_size(entry: SizeOrUnknown, what: str) -> symbolic.Size:
    """An entry that is used as a size, which must not be negative."""
    if isinstance(entry, Unknown):
        return positive_part(entry)
    symbolic.require_at_most(0, entry, lambda: f"{what} must not be negative, but is {entry}")
    return entry


def positive_part(entry: Unknown) -> symbolic.Dim:
    """The symbol for `max(entry, 0)`."""
    return symbolic.symbol_for(entry, "size")


def new_tensor(dtype: ir.DType, shape: Iterable[symbolic.Size]) -> ir.TensorType:
    """The type of a tensor whose sizes come from operands. Raises if they are too large."""
    sizes = tuple(shape)
    if math.prod(size or 1 for size in sizes if isinstance(size, int)) * dtype.itemsize >= 2**63:
        raise symbolic.SizeOverflow(f"the shape {list(sizes)} is too large for any tensor")
    return ir.TensorType(dtype, sizes)


def before_reshaping(value: ir.Value) -> ir.Value:
    """The earliest value found that holds the same numbers in the same order."""
    for _ in range(_LONGEST_TRACE):
        node = value.producer
        if node is None or not _keeps_numbers(node.op, node.inputs, value):
            break
        value = node.inputs[0]
    return value


def _keeps_numbers(op: ir.Op, inputs: Sequence[ir.Value], output: ir.Value) -> bool:
    if ir.is_a(op, ops.Cast):
        source = inputs[0].dtype
        return source == output.dtype or (source in ir.INDICES and output.dtype == ir.INT64)
    if ir.is_a(op, ops.Expand):
        return output.shape is not None and output.shape == inputs[0].shape
    return ir.Trait.RESHAPE in op.traits and isinstance(inputs[0].type, ir.TensorType)


def _entries(operand: ir.Value, length: int) -> list[SizeOrUnknown]:
    array = operand.known if operand.data is None else operand.constant
    elements: Iterable[symbolic.Size | None]
    if array is not None and operand.dtype in ir.INTEGERS:
        return list(array.ravel().tolist())
    if array is not None:
        elements = [int(x) if float(x).is_integer() else None for x in array.flat]
    else:
        contents = [None] * length if operand.contents is None else operand.contents.flat
        elements = map(ir.whole_size, contents)
    return [
        _unknown(operand, position) if element is None else element
        for position, element in enumerate(elements)
    ]


def _unknown(value: ir.Value, position: int) -> Unknown:
    """Follow an element back through the nodes that assemble shapes."""
    value = before_reshaping(value)
    node = value.producer
    if node is not None and ir.is_a(node.op, ops.Concat) and len(value.shape or ()) == 1:
        offset = position
        for part in node.inputs:
            if not symbolic.is_static(part.shape):
                break
            if offset < part.shape[0]:
                return Unknown(before_reshaping(part), offset)
            offset -= part.shape[0]
    return Unknown(value, position)
