"""Summary statistics of a tensor."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np
from attrs import frozen

from irfront import ir

BINS = 32
_CHUNK = 2**18
_FLOAT16_LIMIT = 65520
"""The least magnitude that float16 rounds to infinity."""


@frozen(kw_only=True)
class Statistics:
    """How the elements of a tensor are distributed. Complex ones count by their magnitude."""

    count: int = 0
    """The number of elements."""
    min: float = math.nan
    """The least finite element. This and the next three are NaN if there is none."""
    max: float = math.nan
    """The greatest finite element."""
    mean: float = math.nan
    """The mean of the finite elements."""
    std: float = math.nan
    """The standard deviation of the finite elements."""
    zeros: float = 0.0
    """The share of the elements that are 0."""
    nans: int = 0
    """The number of elements that are NaN."""
    infinities: int = 0
    """The number of elements that are infinite."""
    histogram: tuple[int, ...] = (0,) * BINS
    """The counts in bins of equal width from `min` to `max`."""

    @property
    def nonfinite(self) -> int:
        """The number of elements that are NaN or infinite."""
        return self.nans + self.infinities

    @property
    def overflows_float16(self) -> bool:
        """Whether float16 would make a finite element infinite."""
        return self.min <= -_FLOAT16_LIMIT or self.max >= _FLOAT16_LIMIT


def statistics(array: ir.Array) -> Statistics:
    """The statistics of `array`, taken a chunk at a time so that no large copy is made."""
    if array.dtype == ir.STRING:
        return Statistics(count=array.size)
    ends = [end for chunk in _chunks(array) for end in _finite_range(chunk)]
    low, high = min(ends, default=math.nan), max(ends, default=math.nan)
    return reduce(merged, (_of_chunk(chunk, low, high) for chunk in _chunks(array)), Statistics())


def merged(a: Statistics, b: Statistics) -> Statistics:
    """The statistics of both tensors together. If their ranges differ, the bins are approximate."""
    if not a.count or not b.count:
        return a if a.count else b
    parts = [(each, each.count - each.nonfinite) for each in (a, b) if each.count > each.nonfinite]
    finite = sum(n for _, n in parts)
    low = min((each.min for each, _ in parts), default=math.nan)
    high = max((each.max for each, _ in parts), default=math.nan)
    mean = sum(each.mean * (n / finite) for each, n in parts) if parts else math.nan
    spreads = [math.hypot(each.std, each.mean - mean) * math.sqrt(n / finite) for each, n in parts]
    counts = sum((_rebinned(each, low, high) for each, _ in parts), np.zeros(BINS, int))
    return Statistics(
        count=a.count + b.count,
        min=low,
        max=high,
        mean=mean,
        std=math.hypot(*spreads) if parts else math.nan,
        zeros=(a.zeros * a.count + b.zeros * b.count) / (a.count + b.count),
        nans=a.nans + b.nans,
        infinities=a.infinities + b.infinities,
        histogram=tuple(counts.tolist()),
    )


def _chunks(array: ir.Array) -> Iterator[ir.Array]:
    elements = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, _CHUNK):
        chunk = elements[start : start + _CHUNK]
        yield (np.abs(chunk) if array.dtype in ir.COMPLEX else chunk).astype(np.float64)


def _finite(chunk: ir.Array) -> ir.Array:
    is_finite = np.isfinite(chunk)
    return chunk if is_finite.all() else chunk[is_finite]


def _finite_range(chunk: ir.Array) -> tuple[float, ...]:
    finite = _finite(chunk)
    return (float(finite.min()), float(finite.max())) if finite.size else ()


def _of_chunk(chunk: ir.Array, low: float, high: float) -> Statistics:
    finite, nans = _finite(chunk), int(np.count_nonzero(np.isnan(chunk)))
    unit = max(abs(low), abs(high)) or 1.0  # Squares of the elements themselves may overflow.
    scaled = finite / unit
    return Statistics(
        count=chunk.size,
        min=low,
        max=high,
        mean=float(scaled.mean()) * unit if finite.size else math.nan,
        std=float(scaled.std()) * unit if finite.size else math.nan,
        zeros=np.count_nonzero(chunk == 0) / chunk.size,
        nans=nans,
        infinities=chunk.size - finite.size - nans,
        histogram=tuple(np.bincount(_bins(finite, low, high), minlength=BINS).tolist()),
    )


def _bins(numbers: ir.Array, low: float, high: float) -> ir.Array:
    width = high / 2 - low / 2  # The whole width may overflow.
    shares = (numbers / 2 - low / 2) / (width or 1.0)
    bins: ir.Array = (shares * BINS).astype(np.intp).clip(0, BINS - 1)
    return bins


def _rebinned(part: Statistics, low: float, high: float) -> ir.Array:
    shares = (np.arange(BINS) + 0.5) / BINS
    centres = part.min * (1 - shares) + part.max * shares
    return np.bincount(_bins(centres, low, high), part.histogram, BINS).astype(int)
