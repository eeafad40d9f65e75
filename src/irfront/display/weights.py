"""The range and the histogram of a weight."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from irfront.ir.data import TensorData
from irfront.ir.dtypes import COMPLEX, STRING, Array

MAX_BYTES = 2**28
"""A larger weight is not read just to be shown."""
_BINS = 32
_CHUNK = 2**18


class Distribution(NamedTuple):
    """How the finite elements spread from `low` to `high`, in bins of equal width."""

    low: np.generic
    high: np.generic
    counts: list[int]
    nonfinite: int

    def __str__(self) -> str:
        ends = [f"{e:.4g}" if isinstance(e, np.floating) else str(e) for e in (self.low, self.high)]
        parts = [" to ".join(ends)] if any(self.counts) else []
        return ", ".join(parts + [f"{self.nonfinite:,} not finite"] * bool(self.nonfinite))


def distribution(data: TensorData) -> Distribution | None:
    """`None` for text, complex numbers, and what is empty or too large to read."""
    if data.dtype == STRING or data.dtype in COMPLEX or not 0 < data.nbytes <= MAX_BYTES:
        return None
    elements = data.peek().ravel()
    ends = [end for chunk in _finite(elements) for end in (chunk.min(), chunk.max())]
    low, high = min(ends, default=np.float64(0)), max(ends, default=np.float64(0))
    # Halves, since the whole span may overflow.
    span = (float(high) / 2 - float(low) / 2) or 1.0
    counts = np.zeros(_BINS + 1, np.int64)
    for chunk in _finite(elements):
        positions = (chunk / 2 - float(low) / 2) / span * _BINS
        counts += np.bincount(positions.astype(np.intp), minlength=_BINS + 1)
    bins = [*counts[: _BINS - 1].tolist(), int(counts[_BINS - 1 :].sum())]
    return Distribution(low, high, bins, elements.size - sum(bins))


def _finite(elements: Array) -> Iterator[Array]:
    """The finite elements, a few at a time and in a type that NumPy can calculate in."""
    for start in range(0, elements.size, _CHUNK):
        chunk = elements[start : start + _CHUNK]
        if chunk.dtype.kind not in "iu":
            chunk = chunk.astype(np.float64)
            chunk = chunk[np.isfinite(chunk)]
        if chunk.size:
            yield chunk
