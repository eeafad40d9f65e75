"""The memory of a run: how it is reused, and who may write to an array."""

import ctypes
import platform
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from irfront.ir.node import Value

SMALLEST_SPARE = 2**14
"""Below this many bytes, a new array costs less than proving that an old one is free."""


@cache
def keep_freed_memory() -> None:
    """Spare a run the page faults of handing its temporaries back to the system, node by node.

    glibc keeps up to twice the largest block that it has seen freed, if that is below 32 MiB.
    The block is never touched, and limits that the user has set for malloc stay in force.
    """
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(31 * 2**20))))


def is_spare(values: Mapping[Value, Any], value: Value) -> bool:
    """Whether `values[value]` is worth overwriting, and its memory can be reached in no other way.

    Whatever else could reach it holds a reference: another value, a view, a sequence, a feed, or
    a kernel that kept it. NumPy counts references in the same way to reuse its temporaries.
    """
    if values[value].nbytes < SMALLEST_SPARE or _references(values, value) != _ONE_HOLDER:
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
