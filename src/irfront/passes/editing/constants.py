"""Constants in another element type, if their numbers fit."""

import ml_dtypes
import numpy as np

from irfront.errors import Error, quote
from irfront.ir.data import ArrayData, LazyData, TensorData
from irfront.ir.dtypes import FLOATS, Array, DType, dtype_name, value_range

_SURE_MASK = -1e30
_LIKELY_MASK = 1e9


class DoesNotFit(Error):
    """A constant holds a number beyond the range of its new type."""


class _CastData(LazyData):
    def __init__(self, source: TensorData, dtype: DType) -> None:
        super().__init__(dtype, source.shape)
        self._source = source

    def produce(self) -> Array:
        return _saturated(self._source.peek(), self.dtype)


def converted(
    data: TensorData, dtype: DType, name: str, *, is_bound: bool = False, masks: bool = False
) -> TensorData:
    """`data` in the type `dtype`. External weights are checked, but do not stay in memory.

    Numbers saturate if they stand for infinity: in a bound such as that of a Clip or Slice, near
    the limits of their own type, or as a large penalty in a constant that `masks` a softmax.
    """
    array = data.peek()
    beyond = array[_overflows(array, dtype)]
    if not is_bound and (refused := beyond[~_means_infinity(beyond, masks)]).size:
        raise DoesNotFit(
            f"the constant {quote(name)} holds {refused[0]}, which does not fit in "
            f"{dtype_name(dtype)}"
        )
    result = _CastData(data, dtype)
    return result if isinstance(data, LazyData) else ArrayData(result.produce())


def _overflows(array: Array, dtype: DType) -> Array:
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return np.asarray(np.isinf(array.astype(dtype)) & np.isfinite(array))
    low, high = value_range(dtype)
    return np.asarray((array < low) | (array > high))


def _means_infinity(numbers: Array, masks: bool) -> Array:
    if numbers.dtype not in FLOATS:
        return np.zeros(numbers.shape, bool)
    largest, numbers = float(ml_dtypes.finfo(numbers.dtype).max), numbers.astype(np.float64)
    if masks and len(np.unique(numbers)) == 1:
        return (numbers < 0) | (numbers >= _LIKELY_MASK)
    return (numbers <= _SURE_MASK) | (numbers >= 0.99 * largest)


def _saturated(array: Array, dtype: DType) -> Array:
    limits = ml_dtypes.finfo(dtype) if dtype in FLOATS else ml_dtypes.iinfo(dtype)
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    beyond = _overflows(array, dtype)
    result[beyond] = np.where(array[beyond] < 0, limits.min, limits.max)
    return result
