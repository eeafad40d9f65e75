"""Decides when a run may overwrite an array, and when a result has to be copied."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from irfront import ir

MIN_REUSED_BYTES = 2**14
"""Below this many bytes, a new array costs less than proving that an old one is unused."""


def is_reusable(values: Mapping[ir.Value, Any], value: ir.Value) -> bool:
    """Whether `values[value]` is worth overwriting, and its memory can be reached in no other way.

    Whatever else could reach it holds a reference: another value, a view, a sequence, a feed, or
    a kernel that kept it. NumPy counts references in the same way to reuse its temporaries.
    """
    if values[value].nbytes < MIN_REUSED_BYTES or _references(values, value) != _ONE_HOLDER:
        return False
    array = values[value]
    if not (type(array) is np.ndarray and array.flags.carray):
        return False
    if array.base is None:
        return array.flags.owndata
    return (
        type(array.base) is np.ndarray
        and array.base.flags.owndata
        and array.base.nbytes == array.nbytes
        and sys.getrefcount(array.base) == _ONE_HOLDER
    )


def detached(results: list[Any], seen: set[int]) -> list[Any]:
    """Results that the caller may write to, without touching a feed, a weight or each other."""
    owned = []
    for result in results:
        if isinstance(result, list):
            result = detached(result, seen)
        elif isinstance(result, np.ndarray):
            owner = id(result if result.base is None else result.base)
            if owner in seen or not result.flags.writeable:
                result = result.copy()
            seen.add(owner)
        owned.append(result)
    return owned


def _references(holder: Mapping[Any, Any], key: object) -> int:
    return sys.getrefcount(holder[key])


_ONE_HOLDER = _references({0: object()}, 0)
