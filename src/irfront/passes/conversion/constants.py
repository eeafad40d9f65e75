"""Converts the numbers of constants, and checks that they fit."""

import ml_dtypes
import numpy as np

from irfront import ir, ops
from irfront.errors import Error, quote
from irfront.passes.masks import largest_mask

MINUS_INFINITY = -1e30
"""A float of this or less stands for minus infinity, wherever it is used."""


class DoesNotFit(Error):
    """A constant holds a number beyond the range of its new type."""


class _CastData(ir.LazyData):
    def __init__(self, source: ir.TensorData, dtype: ir.DType) -> None:
        super().__init__(dtype, source.shape)
        self._source = source

    def produce(self) -> ir.Array:
        return _saturated(self._source.peek(), self.dtype)


def numbers_of(value: ir.Value) -> ir.TensorData | None:
    """The numbers of a constant or of a known value, or the one that a tensor is filled with."""
    if value.data is not None or value.known is not None:
        return value.data or ir.ArrayData(value.known)  # type: ignore[arg-type]
    op = value.producer.op if value.producer else None
    return op.value if op and ir.is_a(op, ops.ConstantOfShape) else None


def fits(data: ir.TensorData, dtype: ir.DType) -> bool:
    """Whether no number of `data` is beyond the range of `dtype`."""
    return not _overflows(data.peek(), dtype).any()


def refused(array: ir.Array, dtype: ir.DType) -> ir.Array:
    """The numbers that are beyond the range of `dtype`, and do not stand for infinity."""
    beyond = array[_overflows(array, dtype)]
    return np.asarray(beyond[~_means_infinity(beyond)])


def shrunk(mask: ir.TensorData, dtype: ir.DType) -> ir.TensorData:
    """A constant with masks in the type `dtype`, where they leave room for the scores."""
    array, limit = ir.widen(mask.peek()), largest_mask(dtype)
    return ir.ArrayData(np.where(np.isinf(array), array, array.clip(-limit, limit)).astype(dtype))


def converted(
    data: ir.TensorData, dtype: ir.DType, name: str, *, is_bound: bool = False
) -> ir.TensorData:
    """`data` in the type `dtype`. External weights are checked, but do not stay in memory.

    Numbers saturate if they stand for infinity: in a bound such as that of a Clip or Slice, or
    near the limits of their own type.
    """
    if not is_bound and (numbers := refused(data.peek(), dtype)).size:
        raise DoesNotFit(
            f"the constant {quote(name)} holds {numbers[0]}, which does not fit in "
            f"{ir.dtype_name(dtype)}"
        )
    result = _CastData(data, dtype)
    return result if isinstance(data, ir.LazyData) else ir.ArrayData(result.produce())


def _overflows(array: ir.Array, dtype: ir.DType) -> ir.Array:
    if dtype in ir.FLOATS:
        with np.errstate(over="ignore"):
            return np.asarray(np.isinf(array.astype(dtype)) & np.isfinite(array))
    low, high = ir.value_range(dtype)
    return np.asarray((array < low) | (array > high))


def _means_infinity(numbers: ir.Array) -> ir.Array:
    if numbers.dtype not in ir.FLOATS:
        return np.zeros(numbers.shape, bool)
    largest, numbers = float(ml_dtypes.finfo(numbers.dtype).max), numbers.astype(np.float64)
    return (numbers <= MINUS_INFINITY) | (numbers >= 0.99 * largest)


def _saturated(array: ir.Array, dtype: ir.DType) -> ir.Array:
    limits = ml_dtypes.finfo(dtype) if dtype in ir.FLOATS else ml_dtypes.iinfo(dtype)
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    beyond = _overflows(array, dtype)
    result[beyond] = np.where(array[beyond] < 0, limits.min, limits.max)
    return result
