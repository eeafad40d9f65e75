"""Room for results whose size is set by data or attributes, and so can be absurd."""

import math
from collections.abc import Sequence

import numpy as np

from irfront.errors import Error
from irfront.ir.dtypes import Array, DType

_MAX_ELEMENTS = 2**40


def require_room(shape: Sequence[int]) -> None:
    """Refuse a shape that no machine holds, which NumPy would report as our mistake."""
    if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise Error(f"a tensor of shape {list(shape)} is too large")


def allocate(shape: Sequence[int], dtype: DType, fill: object = None) -> Array:
    """A new array, uninitialised without `fill`."""
    require_room(shape)
    if fill is None:
        return np.empty(shape, dtype)
    return np.zeros(shape, dtype) if fill == 0 else np.full(shape, fill, dtype)
