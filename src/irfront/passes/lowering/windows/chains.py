"""Replaces a pool that is too large for a backend by a chain of pools that it accepts.

The conditions in `keep` are opaque, so each stage is found by asking about candidates in turn.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from attrs import evolve, frozen

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.passes.lowering.windows.padding import (
    axes_of,
    lowest,
    padded,
    trimmed,
    with_true_divisors,
)
from irfront.passes.lowering.windows.stages import (
    Split,
    Window,
    candidate_splits,
    is_disjoint,
    reduce_unfolded,
)
from irfront.passes.rewriter.rewriting import Rewriter

Chainable: TypeAlias = ops.AveragePool | ops.MaxPool
Accepts: TypeAlias = Callable[[ir.Builder, Chainable, ir.TensorType], bool]
"""Whether the target of a rule's builder can run a pool on an input of this type."""


class _NoChain(Exception):
    """The backend accepts no pool that could be the next stage."""


@frozen
class Chain:
    """Emits the stages of one pool."""

    op: Chainable
    """The pool, whose other attributes the stages share."""
    accepts: Accepts
    may_copy: bool = False
    """Whether overlapping windows that do not factor may cost a copy of the input for each tap."""
    sums: bool = False
    """Whether to give sums in place of means. Each mean is then whole, so integers stay exact."""

    def accepts_unpadded(self, x: ir.Term) -> bool:
        """Whether the backend keeps a pool with these windows, once it has no padding."""
        axes = axes_of(self.op, x)
        shape = (*x.shape[:2], *[axis.span for axis in axes])
        windows = [Window(axis.kernel, axis.stride, axis.dilation) for axis in axes]
        return self.accepts(x.b, self._pool(windows), ir.TensorType(x.dtype, shape))

    def apply(self, x: ir.Term) -> ir.Term | None:
        """The result of the pool on `x`, or `None` if the backend accepts no chain."""
        start = x.b.checkpoint()
        try:
            return pool_windows(self.op, x, self._reduce)
        except _NoChain:
            x.b.rollback(start)
            return None

    def _reduce(self, x: ir.Term, windows: list[Window], *, may_unfold: bool = True) -> ir.Term:
        scale = 1.0
        while True:
            x, windows = _without_unread(x, windows)
            if all(window.kernel == 1 for window in windows):
                return x if scale == 1 else x * scale
            if splits := self._next_stage(x, windows):
                self._require_one_rounding(x, [split.rest for split in splits])
                x = self._emit(x, splits)
                # A mean over padded tiles has counted too many taps.
                for window, split in zip(windows, splits, strict=True):
                    if isinstance(self.op, ops.AveragePool) and not self.sums:
                        scale *= split.first.kernel * split.rest.kernel / window.kernel
                windows = [split.rest for split in splits]
            elif may_unfold:
                x, windows = self._unfold_one_axis(x, windows)
            else:
                raise _NoChain

    def _next_stage(self, x: ir.Term, windows: list[Window]) -> Sequence[Split] | None:
        last = tuple(Split(window, Window(1, is_global=window.is_global)) for window in windows)
        if self._is_accepted(x, last):
            return last
        tried = {last}
        for splits in candidate_splits(windows, overlap=isinstance(self.op, ops.MaxPool)):
            shrinks = any(s.rest.kernel < w.kernel for s, w in zip(splits, windows, strict=True))
            if shrinks and splits not in tried and self._is_accepted(x, splits):
                return splits
            tried.add(splits)
        return None

    def _is_accepted(self, x: ir.Term, splits: Sequence[Split]) -> bool:
        if self.sums and any(
            2 * split.padding >= split.first.kernel * split.rest.kernel for split in splits
        ):
            return False  # So much padding could make the scaled sums overflow.
        sizes = [size + split.padding for size, split in zip(x.shape[2:], splits, strict=True)]
        pool = self._pool([split.first for split in splits])
        return self.accepts(x.b, pool, ir.TensorType(x.dtype, (*x.shape[:2], *sizes)))

    def _emit(self, x: ir.Term, splits: Sequence[Split]) -> ir.Term:
        if any(ends := [split.padding for split in splits]):
            if self._rounds(x):
                raise NotApplicable("a mean of integers cannot be corrected for padding")
            fill = lowest(x.dtype) if isinstance(self.op, ops.MaxPool) else None
            x = x.pad([0] * x.rank, [0, 0, *ends], fill)
        pool = self._pool([split.first for split in splits])
        return (x * math.prod(pool.kernel_shape) if self.sums else x).apply(pool)

    def _unfold_one_axis(self, x: ir.Term, windows: list[Window]) -> tuple[ir.Term, list[Window]]:
        sliding = [(k, w) for k, w in enumerate(windows, start=2) if not w.is_global]
        index, window = max(sliding, key=lambda entry: entry[1].extent, default=(2, Window(1)))
        if window.kernel == 1 or not (self.may_copy or is_disjoint(x, index, window)):
            raise _NoChain
        rest = [Window(1) if k == index else other for k, other in enumerate(windows, start=2)]
        self._require_one_rounding(x, rest)
        taps = [Window(window.kernel), Window(1)]
        y = reduce_unfolded(x, index, window, lambda t: self._reduce(t, taps, may_unfold=False))
        return y, rest

    def _rounds(self, x: ir.Term) -> bool:
        return isinstance(self.op, ops.AveragePool) and x.dtype in ir.INTEGERS and not self.sums

    def _require_one_rounding(self, x: ir.Term, rest: Sequence[Window]) -> None:
        if self._rounds(x) and any(window.kernel > 1 for window in rest):
            raise NotApplicable("a chain of pools would round its integers more than once")

    def _pool(self, windows: Sequence[Window]) -> Chainable:
        kernel, strides, dilations, _ = zip(*windows, strict=True)
        unpadded = evolve(self.op, pads=None, auto_pad="NOTSET", ceil_mode=False)
        return evolve(unpadded, kernel_shape=kernel, strides=strides, dilations=dilations)


def keeps_pool(b: ir.Builder, op: Chainable, type_: ir.TensorType) -> bool:
    """Whether the backend keeps this pool."""
    trial = ir.Builder()
    return keeps(b, trial.emit(op, trial.input("x", type_)))


def keeps(b: ir.Builder, value: ir.Value) -> bool:
    """Whether the lowering that `b` is doing would keep the node that computes `value`."""
    return not isinstance(b, Rewriter) or value.producer is None or b.accepts(value.producer)


def pool_windows(
    op: Chainable, x: ir.Term, reduce: Callable[[ir.Term, list[Window]], ir.Term]
) -> ir.Term:
    """The result of `op` on `x`, given a function that pools windows without any padding."""
    op = trimmed(op, x)
    axes = axes_of(op, x)
    windows = [Window(axis.kernel, axis.stride, axis.dilation) for axis in axes]
    if isinstance(op, ops.MaxPool):
        return reduce(padded(op, x, axes, lowest(x.dtype)), windows)
    return with_true_divisors(reduce(padded(op, x, axes), windows), op, x, axes)


def _without_unread(x: ir.Term, windows: Sequence[Window]) -> tuple[ir.Term, list[Window]]:
    """Slice away the positions that no tap reads, where that makes the windows plainer."""
    is_finished = all(window.kernel == 1 for window in windows)
    plainer = []
    for index, window in enumerate(windows, start=2):
        size, (kernel, stride, dilation, _) = x.shape[index], window
        if isinstance(size, int) and window.fits(size) == 1:
            if size > kernel:
                x = x.slice(index, 0, window.extent, dilation)
            plainer.append(Window(kernel, is_global=True))
            continue
        dilation = dilation if kernel > 1 else 1
        if (step := stride if is_finished else math.gcd(stride, dilation)) > 1:
            x = x.slice(index, None, None, step)
        plainer.append(Window(kernel, stride // step, max(dilation // step, 1)))
    return x, plainer
