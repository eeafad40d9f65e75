"""What kernels that move elements share: the zero of any type, and checked indices."""

import numpy as np

from irfront.ir.dims import Size
from irfront.ir.dtypes import STRING, Array, DType
from irfront.ir.facts import require_at_most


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


def out_of_range(index: object, size: object) -> str:
    """The complaint about a bad index."""
    return f"the index {index} is out of range for an axis of size {size}"
