"""Operands that hold a single element: conditions, counts and positions."""

from typing import Any

from irfront.errors import Error
from irfront.ir.contents import contents_of
from irfront.ir.dims import Dim, Size
from irfront.ir.dtypes import Array
from irfront.ir.facts import is_equal
from irfront.ir.node import Value


def only_entry(value: Value) -> Size | None:
    """What the one element of `value` is in every run, or `None` if that is not known."""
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
