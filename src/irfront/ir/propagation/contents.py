"""What is known, before any run, of the elements of small tensors.

This is how `Shape -> Gather -> Concat -> Reshape` gets an exact type. Contents are object arrays
whose entries are sizes, or `None` where an element is unknown. In a float tensor, a number that is
not whole is a `float`, and an element that is computed from sizes may be a `Ratio`.
"""

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from irfront import symbolic
from irfront.ir.dtypes import BOOL, FLOATS, INTEGERS, STRING, Array, DType
from irfront.ir.node import Value
from irfront.ir.propagation.ratios import Ratio, as_size
from irfront.ir.types import TensorType, Type

Entry: TypeAlias = symbolic.Size | float | Ratio | None

SMALL = 256
"""The most elements that a tensor may have for its contents to be followed."""
_LONGEST_TEXT = 4096


def is_small(type_: Type) -> bool:
    """Whether `type_` is that of a tensor with few elements, all sizes being constant."""
    if not isinstance(type_, TensorType) or not symbolic.is_static(type_.shape):
        return False
    # An empty tensor with a huge axis is not cheap for every kernel.
    return math.prod(filter(None, type_.shape)) <= SMALL


def has_long_text(array: Array | None) -> bool:
    """Whether `array` holds a string too long to fold: a chain of nodes can keep doubling one."""
    if array is None or array.dtype != STRING:
        return False
    return max(map(len, array.flat), default=0) > _LONGEST_TEXT


def contents_of(value: Value) -> Array | None:
    """The entries of a small tensor, or `None` if it is not small."""
    if value.contents is not None:
        return value.contents
    if value.known is not None and (value.dtype in INTEGERS or value.dtype == BOOL):
        return as_contents(map(int, value.known.flat)).reshape(value.known.shape)
    if value.known is not None and value.dtype in FLOATS:
        return as_contents(map(as_entry, map(float, value.known.flat))).reshape(value.known.shape)
    if is_small(value.type) and symbolic.is_static(value.shape):
        return np.full(value.shape, None, object)
    return None


def as_entry(number: float) -> int | float:
    """An `int` if `number` is whole and of a size's range, else `number`. -0.0 stays a float."""
    if not isinstance(number, float):
        return int(number)
    is_plain = number.is_integer() and abs(number) < 2**63 and repr(number) != "-0.0"
    return int(number) if is_plain else number


def whole_size(entry: Entry) -> symbolic.Size | None:
    """The size that `entry` equals, if any. For a ratio, this records the bounds that it needs."""
    if isinstance(entry, Ratio):
        return as_size(entry) if entry.denominator == 1 else None
    return None if isinstance(entry, float) else entry


def as_contents(entries: Iterable[Entry]) -> Array:
    """A vector of entries."""
    return np.fromiter(entries, object)


def settle(contents: Array, dtype: DType) -> tuple[Array | None, Array | None]:
    """Tracked entries as the pair of `Value.known` and `Value.contents`."""
    entries = [
        symbolic.simplified(entry) if isinstance(entry, symbolic.Dim) else entry
        for entry in contents.flat
    ]
    limit = 2**64 if dtype == np.uint64 else 2**63
    if any(type(entry) is int and not -limit <= entry < limit for entry in entries):
        return None, None  # such as the count of elements in a tensor that no memory holds
    if all(type(entry) in (int, float) for entry in entries):
        return np.array(entries).astype(dtype).reshape(contents.shape), None
    if all(entry is None for entry in entries):
        return None, None
    return None, as_contents(entries).reshape(contents.shape)
