"""Slice, and the exact size of its result for symbolic sizes and bounds."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error
from irfront.ops.bases import Movement, has_static_operands
from irfront.ops.type_rules.checks import normal_axes, unknown_shape
from irfront.ops.type_rules.operands import SizeOrUnknown, Unknown, as_numbers, vector_entries

__all__ = ["Slice"]

_OPEN_END = 10**9
"""Exporters write a bound of at least this to mean "to the end"."""
_BEYOND_ANY_SIZE = 2**48


@frozen
class Slice(Movement):
    """Every `steps`-th element from `starts` up to `ends`, along each of `axes`.

    Bounds are clamped as the specification says. So, unlike NumPy, a backward slice that starts
    before the first element takes that element; and, unlike ONNX Runtime, a backward slice that
    ends at the largest integer is empty.
    """

    def infer(
        self,
        x: ir.Value,
        starts: ir.Value,
        ends: ir.Value,
        axes: ir.Value | None = None,
        steps: ir.Value | None = None,
    ) -> ir.TensorType:
        firsts, lasts = vector_entries(starts, ir.INDICES), vector_entries(ends, ir.INDICES)
        count = len(firsts or ())
        chosen = list(range(count)) if axes is None else vector_entries(axes, ir.INDICES)
        strides = [1] * count if steps is None else vector_entries(steps, ir.INDICES)
        if x.shape is None:
            return ir.TensorType(x.dtype, None)
        numbers = as_numbers(chosen)
        if firsts is None or lasts is None or strides is None or numbers is None:
            return ir.TensorType(x.dtype, unknown_shape(len(x.shape)))
        _check_operands(firsts, lasts, numbers, strides)
        sizes = list(x.shape)
        for axis, *bounds in zip(
            normal_axes(numbers, len(sizes)), firsts, lasts, strides, strict=True
        ):
            sizes[axis] = _sliced_size(sizes[axis], *bounds)
        return ir.TensorType(x.dtype, sizes)

    def compute(
        self,
        x: ir.Array,
        starts: ir.Array,
        ends: ir.Array,
        axes: ir.Array | None = None,
        steps: ir.Array | None = None,
    ) -> ir.Array:
        firsts, lasts = starts.tolist(), ends.tolist()
        chosen = range(len(firsts)) if axes is None else axes.tolist()
        strides = [1] * len(firsts) if steps is None else steps.tolist()
        _check_operands(firsts, lasts, chosen, strides)
        index: list[Any] = [*[slice(None)] * x.ndim, ...]
        for axis, start, end, step in zip(
            normal_axes(chosen, x.ndim), firsts, lasts, strides, strict=True
        ):
            index[axis] = slice(max(start, -x.shape[axis]), end, step)
        part: ir.Array = x[tuple(index)]
        return part

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,) if has_static_operands(node) else ()

    def permuted(self, perm: ir.Perm, x: ir.Term, operands: list[Any]) -> tuple[ir.Op, list[Any]]:
        starts, ends, axes, steps = operands + [None] * (4 - len(operands))
        (count,) = starts.shape or (1,)
        moved = starts.constant(np.argsort(perm)).gather(range(count) if axes is None else axes)
        return self, [starts, ends, moved, steps]


def _check_operands(
    starts: Sequence[SizeOrUnknown],
    ends: Sequence[SizeOrUnknown],
    axes: Sequence[int],
    steps: Sequence[SizeOrUnknown],
) -> None:
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise Error("starts, ends, axes and steps must be equally long")
    if 0 in steps:
        raise Error("a step cannot be 0")


def _sliced_size(
    size: symbolic.Size, start: SizeOrUnknown, end: SizeOrUnknown, step: SizeOrUnknown
) -> symbolic.Size:
    if size == 0:
        return 0
    if _is_exact(start) and _is_exact(end) and _is_exact(step):
        if symbolic.is_at_most(0, step):
            return _forward_size(size, start, end, step)
        if symbolic.is_at_most(step, 0):
            return _backward_size(size, start, end, -step)
    return symbolic.symbol_for((Slice, size, start, end, step), "size")


def _is_exact(bound: SizeOrUnknown) -> TypeGuard[symbolic.Size]:
    """Whether a run computes this very bound. One that had wrapped around would clamp otherwise."""
    return not isinstance(bound, Unknown) and ir.require_unwrapped(bound)


def _forward_size(
    size: symbolic.Size, start: symbolic.Size, end: symbolic.Size, step: symbolic.Size
) -> symbolic.Size:
    if _is_centred(size, start, end):
        problem = "the slice is centred in its table, but does not fit there"
        symbolic.assume_at_most(0, start, problem)
        symbolic.assume_at_most(start, end, problem)
    first, stop = _position(start, size, 0, size), _position(end, size, 0, size)
    span = symbolic.simplified(symbolic.minimum(stop, size)) - symbolic.simplified(
        symbolic.maximum(first, 0)
    )
    return _count(span, step)


def _is_centred(size: symbolic.Size, start: symbolic.Size, end: symbolic.Size) -> bool:
    """Whether the slice grows both ways from a point in a table, as `table[c - n : c + n]` does.

    Once it outgrows the table, its start counts from the back, which no model intends.
    """
    if isinstance(size, symbolic.Dim) or isinstance(start, int) or isinstance(end, int):
        return False
    if not 0 < symbolic.bounds(start).high <= symbolic.bounds(end).low + 1 <= size:
        return False
    with symbolic.using(symbolic.Facts()):  # A start such as `n % 2` is small at any size.
        can_outgrow = symbolic.bounds(start).low < 0
    return (
        can_outgrow
        and symbolic.is_at_most(0, start) is not False
        and symbolic.is_at_most(start, end) is not False
    )


def _backward_size(
    size: symbolic.Size, start: symbolic.Size, end: symbolic.Size, stride: symbolic.Size
) -> symbolic.Size:
    first, stop = _position(start, size, 0, size - 1), _position(end, size, -1, size - 1)
    span = symbolic.simplified(
        symbolic.minimum(symbolic.maximum(first, 0), size - 1)
    ) - symbolic.simplified(symbolic.maximum(stop, -1))
    return _count(span, stride)


def _count(span: symbolic.Size, stride: symbolic.Size) -> symbolic.Size:
    if isinstance(stride, int) and stride >= _BEYOND_ANY_SIZE:
        return symbolic.minimum(symbolic.maximum(span, 0), 1)
    return symbolic.maximum(symbolic.ceil_div(span, stride), 0)


def first_index(start: symbolic.Size, size: symbolic.Size, high: symbolic.Size) -> symbolic.Size:
    """Where a slice of an axis of `size` begins: `start` from the front, clamped to `high`."""
    position = symbolic.maximum(_position(start, size, 0, high), 0)
    return symbolic.simplified(symbolic.minimum(position, high))


def _position(
    index: symbolic.Size, size: symbolic.Size, low: symbolic.Size, high: symbolic.Size
) -> symbolic.Size:
    """`index` counted from the front. The result matters only once clamped to `low` and `high`."""
    if isinstance(index, int) and isinstance(size, symbolic.Dim) and _is_open_end(index, size):
        return high if index > 0 else low
    is_negative = symbolic.is_less(index, 0)
    if is_negative is not None:
        return index + size if is_negative else index
    # Often the other sign arises only where it makes no difference, as in `x[: len(x) - 1]`.
    as_given, wrapped = (
        symbolic.minimum(symbolic.maximum(way, low), high) for way in (index, index + size)
    )
    if symbolic.is_equal_if(as_given, wrapped, negative=index):
        return index
    if symbolic.is_equal_if(as_given, wrapped, negative=-index - 1):
        return index + size
    return index + size * symbolic.minimum(symbolic.maximum(-index, 0), 1)


def _is_open_end(index: int, size: symbolic.Dim) -> bool:
    """Whether `index` means the end of the axis. If so, the axis is required to be shorter."""
    reach = abs(index)
    if reach < _OPEN_END or symbolic.is_less(size, reach) is False:
        return False
    if reach < _BEYOND_ANY_SIZE:
        problem = f"the bound {index} is read as the end of the axis, but the axis is longer"
        symbolic.assume_at_most(size, reach if index > 0 else reach - 1, problem)
    return True
