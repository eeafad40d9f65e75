"""Running totals along an axis."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from irfront.ir.dtypes import FLOAT64, FLOATS, INDICES, WIDE_NUMBERS, Array, widen
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ir.traits import Family, InputRole, Trait
from irfront.ir.types import TensorType
from irfront.ops.bases import AlongAxis
from irfront.ops.type_rules.checks import (
    normal_axis,
    require_dtype,
    require_min_rank,
    require_single,
)

__all__ = ["CumProd", "CumSum", "LogCumSumExp"]


@frozen
class Cumulative(Op):
    """Combines each element with all before it, or after it if `reverse`.

    With `exclusive`, the element itself is left out.
    """

    traits = Trait.ACCUMULATION | Trait.MAY_OVERFLOW
    input_roles = {"axis": InputRole.AXES}
    family = Family.REDUCTION

    exclusive: bool = False
    reverse: bool = False

    combine: ClassVar[np.ufunc]

    def infer(self, x: Value, axis: Value) -> TensorType:
        require_dtype(axis, INDICES)
        require_single(axis)
        shape = require_min_rank(x, 1)
        if shape is not None and axis.known is not None:
            normal_axis(axis.known.item(), len(shape))
        return TensorType(require_dtype(x, WIDE_NUMBERS), shape)

    def compute(self, x: Array, axis: Array) -> Array:
        along = normal_axis(axis.item(), x.ndim)
        wide = widen(x)
        result = np.empty(x.shape, wide.dtype)
        step = -1 if self.reverse else 1
        terms, totals = (array.swapaxes(0, along)[::step] for array in (wide, result))
        if self.exclusive:
            totals[:1] = self.combine.identity
            terms, totals = terms[:-1], totals[1:]
        self.combine.accumulate(terms, dtype=wide.dtype, out=totals)
        return result.astype(x.dtype, copy=False)


@frozen
class CumSum(Cumulative):
    """The running sum along an axis."""

    combine = np.add


@frozen
class CumProd(Cumulative):
    """The running product along an axis."""

    combine = np.multiply


@frozen
class LogCumSumExp(AlongAxis):
    """The logarithm of the running sum of the exponentials, which never overflow on the way."""

    family = Family.REDUCTION

    axis: int = 0

    def infer(self, x: Value) -> TensorType:
        return TensorType(require_dtype(x, FLOATS), x.shape)

    def compute(self, x: Array) -> Array:
        # In float32 a long run of small terms would stop adding to the total.
        totals = np.logaddexp.accumulate(x.astype(FLOAT64), normal_axis(self.axis, x.ndim))
        return totals.astype(x.dtype, copy=False)
