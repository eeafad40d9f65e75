"""A Gather at constant positions as slices, since NPUs gather slowly or not at all.

The positions of a Resize or a reflecting Pad are a few evenly spaced runs, perhaps interleaved.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from irfront.mlir.tosa.tensor import Tensor, concat

_LONGEST_PERIOD = 16
_MOST_RUNS = 256


class _Run(NamedTuple):
    first: int
    length: int
    step: int

    def of(self, x: Tensor, axis: int) -> Tensor:
        if self.step == 0:
            return concat([x.slice(axis, self.first, 1)] * self.length, axis)
        start = min(self.first, self.first + (self.length - 1) * self.step)
        y = x.slice(axis, start, self.length, abs(self.step))
        return y if self.step > 0 else y.along("reverse", axis, self.length)


def sliced(x: Tensor, axis: int, positions: list[int]) -> Tensor | None:
    """The slices of `x` at `positions` along `axis`, if few runs make those up."""
    count = len(positions)

    def phases(period: int) -> list[list[_Run]]:
        whole = positions + positions[-1:] * (-count % period)
        return [
            list(islice(_runs(whole[start::period]), _MOST_RUNS + 1)) for start in range(period)
        ]

    choices = map(phases, range(1, min(count, _LONGEST_PERIOD) + 1))
    best = min(choices, key=_cost)
    if _cost(best) > _MOST_RUNS:
        return None
    parts = [concat([run.of(x, axis) for run in runs], axis) for runs in best]
    if len(parts) == 1:
        return parts[0]
    joined = concat([part.grouped(axis, 1, x.order) for part in parts], 2)
    return joined.ungrouped(x, axis).slice(axis, 0, count)


def _cost(phases: list[list[_Run]]) -> int:
    return sum(1 if run.step else run.length for runs in phases for run in runs)


def _runs(positions: list[int]) -> Iterator[_Run]:
    start = 0
    while start < len(positions):
        end, step = start + 1, positions[min(start + 1, len(positions) - 1)] - positions[start]
        while end < len(positions) and positions[end] - positions[end - 1] == step:
            end += 1
        if end - start < 3 and step != 1:
            end, step = start + 1, 1
        yield _Run(positions[start], end - start, step)
        start = end
