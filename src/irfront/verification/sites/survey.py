"""Learns from runs of the whole graphs which operands a site can get."""

import math
from typing import Any

import numpy as np
from attrs import define

from irfront import ir, symbolic
from irfront.verification.attempt import Attempt
from irfront.verification.run import Event, Run
from irfront.verification.tolerance import typical_magnitude

MARGIN = 4
"""Other feeds may well give floats that are this many times as large as any that was seen."""
_MIN_SHARE = 0.01
"""A whole tensor is implausible if it is this much smaller than the smallest one seen."""


@define
class Range:
    """The finite numbers that one value has held."""

    low: float = math.inf
    high: float = -math.inf
    low_count: int = 0
    """How often `low` was the minimum. More than once suggests a bound, as with Clip."""
    high_count: int = 0
    smallest_scale: float = math.inf
    """The smallest that its typical magnitude has been."""
    is_whole: bool = True
    is_two_valued: bool = True
    """Whether it held only its minimum and its maximum, as a mask does."""

    def add(self, item: ir.Array) -> None:
        """Take in what the value holds in one run."""
        x = ir.widen(item)
        if not (np.isfinite(x.min()) and np.isfinite(x.max())):
            x = x[np.isfinite(x)]
            if not x.size:
                return
        low, high = x.min().item(), x.max().item()
        self.low_count = 1 if low < self.low else self.low_count + (low == self.low)
        self.high_count = 1 if high > self.high else self.high_count + (high == self.high)
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.smallest_scale = min(self.smallest_scale, typical_magnitude(x))
        self.is_whole = self.is_whole and bool(np.all(x == np.rint(x)))
        is_end = self.is_two_valued and np.all((x == self.low) | (x == self.high))
        self.is_two_valued = bool(is_end)

    def limited(self, item: ir.Array, margin: float) -> ir.Array | None:
        """`item` with each number moved into the range, or `None` if all are far too small."""
        if self.low > self.high or not item.size:
            return item
        x = ir.widen(item)
        if not ir.is_float(item.dtype):
            return np.asarray(np.clip(x, self.low, self.high), item.dtype)
        if self.is_two_valued and np.isfinite(x).all():
            return np.where(x > 0, self.high, self.low).astype(item.dtype)
        low = -_loosened(-self.low, margin if self.low_count < 2 else 1)
        high = _loosened(self.high, margin if self.high_count < 2 else 1)
        # Only a guard is tried on NaN and infinity, and it is there for what no run has seen.
        x = np.where(np.isfinite(x), np.clip(x.astype(float), low, high), x)
        x = np.rint(x) if self.is_whole else x
        is_tiny = np.abs(x).max() < _MIN_SHARE * self.smallest_scale
        return None if is_tiny else np.asarray(x, item.dtype)


def _loosened(high: float, margin: float) -> float:
    """A higher upper bound. It does not cross 0 or 1, which are the bounds of many functions."""
    return high / margin if high <= 0 else min(high * margin, 1 if high <= 1 else math.inf)


class Survey:
    """What the values of the first graph held, and which of them differ in the second."""

    def __init__(self) -> None:
        self.differing: set[ir.Value] = set()
        """The values of the second graph that differ from their namesakes, to no effect."""
        self.sizes: dict[ir.Value, dict[str, int]] = {}
        """For each value, the sizes of the symbols at the first time that it was not empty."""
        self._ranges: dict[ir.Value, Range] = {}
        self._by_name: dict[str, Range] = {}

    def add(self, graph: ir.Graph, attempt: Attempt) -> None:
        """Run a trial again, in which the outputs agree. `graph` is the first of the two."""
        if not attempt.trial.is_finite:
            return
        self.differing.update(v for v, each in attempt.differences().items() if each.problem)
        sizes = attempt.judge.run.sizes

        def observe(event: Event) -> None:
            for value, item in event.results.items():
                if isinstance(item, np.ndarray) and item.size:
                    self._note(value, item, sizes)

        Run(graph, attempt.trial, observe=observe).finish()

    def limited(self, value: ir.Value, item: Any, margin: float) -> Any:
        """`item`, made plausible for `value`. A branch that never ran goes by what it captures."""
        seen = self._range_of(value)
        return seen.limited(item, margin) if seen and _is_real(item) else item

    def reveals(self, value: ir.Value, item: Any) -> bool:
        """Whether `limited` has put an extreme of `value` into `item`, other than 0, 1 or -1."""
        if not ((seen := self._range_of(value)) and _is_real(item)):
            return False
        ends = [end for end in (seen.low, seen.high) if abs(end) not in (0, 1, math.inf)]
        return bool(np.isin(item.astype(float), np.outer(ends, [1 / MARGIN, 1, MARGIN])).any())

    def _range_of(self, value: ir.Value) -> Range | None:
        return self._ranges.get(value) or self._by_name.get(value.name)

    def _note(self, value: ir.Value, item: ir.Array, sizes: dict[str, int]) -> None:
        if value not in self.sizes:
            axes = zip(ir.sizes_in(value.type), item.shape, strict=False)
            own = {s.name: n for s, n in axes if isinstance(s, symbolic.Dim) and s.name}
            self.sizes[value] = sizes | own
        if _is_real(item):
            self._by_name.setdefault(value.name, self._ranges.setdefault(value, Range()))
            self._ranges[value].add(item)


def _is_real(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype not in (ir.STRING, *ir.COMPLEX)
