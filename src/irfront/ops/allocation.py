"""Room for results whose size is set by data, and so can be absurd."""

import math
from collections.abc import Sequence

from irfront.errors import Error

_MAX_ELEMENTS = 2**40


def require_room(shape: Sequence[int]) -> None:
    """Refuse a shape that no machine holds, which NumPy would report as our mistake."""
    if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise Error(f"a tensor of shape {list(shape)} is too large")
