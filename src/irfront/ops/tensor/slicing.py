"""Slice, and the exact size of its result for symbolic sizes and bounds."""

from collections.abc import Sequence
from typing import Any

from attrs import frozen

from irfront.errors import Error
from irfront.ir.dtypes import INDICES, Array
from irfront.ir.node import Value
from irfront.ir.types import TensorType
from irfront.ops.bases import Movement
from irfront.ops.type_rules.checks import normal_axes, unknown_shape
from irfront.ops.type_rules.operands import SizeOrUnknown, Unknown, as_numbers, vector_entries
from irfront.symbolic.dims import Dim, Size, ceil_div, maximum, minimum
from irfront.symbolic.facts import (
    assume_at_most,
    is_at_most,
    is_equal_if,
    is_less,
    simplified,
    symbol_for,
)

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
        x: Value,
        starts: Value,
        ends: Value,
        axes: Value | None = None,
        steps: Value | None = None,
    ) -> TensorType:
        firsts, lasts = vector_entries(starts, INDICES), vector_entries(ends, INDICES)
        count = len(firsts or ())
        chosen = list(range(count)) if axes is None else vector_entries(axes, INDICES)
        strides = [1] * count if steps is None else vector_entries(steps, INDICES)
        if x.shape is None:
            return TensorType(x.dtype, None)
        numbers = as_numbers(chosen)
        if firsts is None or lasts is None or strides is None or numbers is None:
            return TensorType(x.dtype, unknown_shape(len(x.shape)))
        _check_operands(firsts, lasts, numbers, strides)
        sizes = list(x.shape)
        for axis, *bounds in zip(
            normal_axes(numbers, len(sizes)), firsts, lasts, strides, strict=True
        ):
            sizes[axis] = _sliced_size(sizes[axis], *bounds)
        return TensorType(x.dtype, sizes)

    def compute(
        self,
        x: Array,
        starts: Array,
        ends: Array,
        axes: Array | None = None,
        steps: Array | None = None,
    ) -> Array:
        firsts, lasts = starts.tolist(), ends.tolist()
        chosen = range(len(firsts)) if axes is None else axes.tolist()
        strides = [1] * len(firsts) if steps is None else steps.tolist()
        _check_operands(firsts, lasts, chosen, strides)
        index: list[Any] = [*[slice(None)] * x.ndim, ...]
        for axis, start, end, step in zip(
            normal_axes(chosen, x.ndim), firsts, lasts, strides, strict=True
        ):
            index[axis] = slice(max(start, -x.shape[axis]), end, step)
        part: Array = x[tuple(index)]
        return part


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


def _sliced_size(size: Size, start: SizeOrUnknown, end: SizeOrUnknown, step: SizeOrUnknown) -> Size:
    if size == 0:
        return 0
    if not (isinstance(start, Unknown) or isinstance(end, Unknown) or isinstance(step, Unknown)):
        if is_at_most(0, step):
            return _forward_size(size, start, end, step)
        if is_at_most(step, 0):
            return _backward_size(size, start, end, -step)
    return symbol_for((Slice, size, start, end, step), "size")


def _forward_size(size: Size, start: Size, end: Size, step: Size) -> Size:
    first, stop = _position(start, size, 0, size), _position(end, size, 0, size)
    span = simplified(minimum(stop, size)) - simplified(maximum(first, 0))
    return _count(span, step)


def _backward_size(size: Size, start: Size, end: Size, stride: Size) -> Size:
    first, stop = _position(start, size, 0, size - 1), _position(end, size, -1, size - 1)
    span = simplified(minimum(maximum(first, 0), size - 1)) - simplified(maximum(stop, -1))
    return _count(span, stride)


def _count(span: Size, stride: Size) -> Size:
    if isinstance(stride, int) and stride >= _BEYOND_ANY_SIZE:
        return minimum(maximum(span, 0), 1)
    return maximum(ceil_div(span, stride), 0)


def _position(index: Size, size: Size, low: Size, high: Size) -> Size:
    """`index` counted from the front. The result matters only once clamped to `low` and `high`."""
    if isinstance(index, int) and isinstance(size, Dim) and _is_open_end(index, size):
        return high if index > 0 else low
    is_negative = is_less(index, 0)
    if is_negative is not None:
        return index + size if is_negative else index
    # Often the other sign arises only where it makes no difference, as in `x[: len(x) - 1]`.
    as_given, wrapped = (minimum(maximum(way, low), high) for way in (index, index + size))
    if is_equal_if(as_given, wrapped, negative=index):
        return index
    if is_equal_if(as_given, wrapped, negative=-index - 1):
        return index + size
    return index + size * minimum(maximum(-index, 0), 1)


def _is_open_end(index: int, size: Dim) -> bool:
    """Whether `index` means the end of the axis. If so, the axis is required to be shorter."""
    reach = abs(index)
    if reach < _OPEN_END or is_less(size, reach) is False:
        return False
    if reach < _BEYOND_ANY_SIZE:
        problem = f"the bound {index} is read as the end of the axis, but the axis is longer"
        assume_at_most(size, reach if index > 0 else reach - 1, problem)
    return True
