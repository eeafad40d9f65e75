"""What kernels that move elements share: the zero of any type, and checked indices."""

import numpy as np

from irfront.errors import Error
from irfront.ir.dtypes import STRING, Array, DType


def zero_of(dtype: DType) -> Array:
    """The scalar that fills gaps: 0, false or the empty string."""
    return np.array("", STRING) if dtype == STRING else np.zeros((), dtype)


def check_indices(indices: Array, size: int) -> None:
    """Each index must lie on an axis of `size`; a negative one counts from its end."""
    if indices.size:
        for index in (int(indices.min()), int(indices.max())):
            if not -size <= index < size:
                raise Error(out_of_range(index, size))


def out_of_range(index: object, size: object) -> str:
    """The complaint about a bad index."""
    return f"the index {index} is out of range for an axis of size {size}"
