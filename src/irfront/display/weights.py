"""What is shown of the numbers in a tensor."""

from irfront.analysis.statistics import Statistics, statistics
from irfront.ir.data import TensorData
from irfront.ir.dtypes import COMPLEX, STRING

MAX_BYTES = 2**28
"""A larger weight is not read just to be shown."""


def weight_statistics(data: TensorData) -> Statistics | None:
    """`None` for text, complex numbers, a single number, and what is too large to read."""
    if data.dtype == STRING or data.dtype in COMPLEX or data.size < 2 or data.nbytes > MAX_BYTES:
        return None
    return statistics(data.peek())


def format_range(found: Statistics) -> str:
    """The least and the greatest finite element, and how many are not finite."""
    ends = (
        f"{n:.0f}" if n.is_integer() and abs(n) < 2**53 else f"{n:.4g}"
        for n in (found.min, found.max)
    )
    parts = [" to ".join(ends)] if found.count > found.nonfinite else []
    return ", ".join(parts + [f"{found.nonfinite:,} not finite"] * bool(found.nonfinite))
