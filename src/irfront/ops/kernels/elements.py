"""What kernels that move elements share: the zero of any type, and checked indices."""

from typing import Any

import numpy as np

from irfront.errors import Error
from irfront.ir.dtypes import STRING, Array, DType
from irfront.symbolic.dims import Size
from irfront.symbolic.facts import require_at_most


def zero_of(dtype: DType) -> Array:
    """The scalar that fills gaps: 0, false or the empty string."""
    return np.array("", STRING) if dtype == STRING else np.zeros((), dtype)


def require_indices(indices: Array, size: Size) -> None:
    """Each index must lie on an axis of `size`; a negative one counts from its end."""
    if indices.size == 1 and isinstance(size, int) and -size <= indices.item() < size:
        return  # Shape arithmetic is full of these, and a reduction takes long to start.
    if indices.size:
        lowest, highest = int(indices.min()), int(indices.max())
        require_at_most(highest + 1, size, lambda: out_of_range(highest, size))
        require_at_most(-lowest, size, lambda: out_of_range(lowest, size))


def require_positions(indices: Array | None, size: Size) -> None:
    """Like `require_indices`, for indices that may not be known and may not be negative."""
    if indices is not None and indices.size:
        if indices.min() < 0:
            raise Error(out_of_range(indices.min(), size))
        require_indices(indices, size)


def first_outside(numbers: Array, stop: int) -> Any:
    """The first of `numbers` that is negative or not below `stop`, or `None` if there is none."""
    outside = numbers[(numbers < 0) | (numbers >= stop)]
    return outside[0] if outside.size else None


def out_of_range(index: object, size: object) -> str:
    """The complaint about a bad index."""
    return f"the index {index} is out of range for an axis of size {size}"
