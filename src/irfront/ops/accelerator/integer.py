"""The steps of integer inference for which ONNX has no operator."""

import numpy as np
from attrs import field, frozen
from numpy.typing import ArrayLike

from irfront import ops
from irfront.errors import Error
from irfront.ir.builder import Builder
from irfront.ir.composite import Composite
from irfront.ir.data import ArrayData, TensorData
from irfront.ir.dtypes import INT32, INT64, INTEGERS, Array, dtype_name
from irfront.ir.node import Value
from irfront.ir.term import Term
from irfront.ir.traits import Family, Trait
from irfront.ops.kernels.conversion import BYTES
from irfront.ops.terms.convolutions import transposed_by_conv
from irfront.ops.type_rules.checks import require_dtype

__all__ = ["ConvTransposeInteger", "Lookup", "Requantize"]

LARGEST_SHIFT = 62
_CODES = frozenset(dtype for dtype in INTEGERS if dtype.itemsize <= 2)


@frozen
class Requantize(Composite):
    """`(x - x_zero_point) * multiplier / 2**shift + y_zero_point`, in the type of `y_zero_point`.

    The product is exact. The quotient is rounded to nearest with ties to even, and the result
    saturates. `multiplier` and `shift` are int32, with `shift` from 0 to 62. The operands
    broadcast, so each may be per tensor or per channel.
    """

    domain = "ai.irfront"
    traits = Trait.ELEMENTWISE | Trait.CONVERSION
    family = Family.CONVERSION

    def expand(
        self,
        b: Builder,
        x: Value,
        x_zero_point: Value,
        multiplier: Value,
        shift: Value,
        y_zero_point: Value,
    ) -> Value:
        for codes in (x, x_zero_point, y_zero_point):
            require_dtype(codes, _CODES | {INT32})
        for parameter in (multiplier, shift):
            require_dtype(parameter, {INT32})
        if shift.known is not None:
            _check_shift(shift.known)
        operands = (x, x_zero_point, multiplier, y_zero_point)
        wide, offset, factor, zero = (Term(b, value).cast(INT64) for value in operands)
        places = Term(b, shift).cast(np.uint64)
        divisor = places.like(1).apply(ops.BitShift(direction="LEFT"), places).cast(INT64)
        product = (wide - offset) * factor
        remainder = product % divisor
        floor = (product - remainder) / divisor
        y = floor + (remainder * 2 + floor % 2 > divisor).cast(INT64) + zero
        limits = np.iinfo(y_zero_point.dtype)
        low, high = int(limits.min), int(limits.max)
        # ONNX Runtime's Clip, Min and Max misjudge some int64 beyond the range of int32.
        return (y < low).where(low, (y > high).where(high, y)).cast(y_zero_point.dtype).value

    def compute(
        self, x: Array, x_zero_point: Array, multiplier: Array, shift: Array, y_zero_point: Array
    ) -> Array:
        _check_shift(shift)
        places = shift.astype(INT64)
        product = np.subtract(x, x_zero_point, dtype=INT64) * multiplier
        floor = product >> places
        remainder = product & ((1 << places) - 1)
        y = floor + (remainder * 2 + (floor & 1) > 1 << places) + y_zero_point
        limits = np.iinfo(y_zero_point.dtype)
        return np.asarray(np.clip(y, limits.min, limits.max)).astype(y_zero_point.dtype)


def _as_table(table: ArrayLike | TensorData) -> Array:
    return (table if isinstance(table, TensorData) else ArrayData.copy_of(table)).read()


@frozen
class Lookup(Composite):
    """The entry of `table` for each 8- or 16-bit integer. The first entry is for the lowest."""

    domain = "ai.irfront"
    traits = Trait.ELEMENTWISE
    family = Family.ACTIVATION

    table: Array = field(converter=_as_table, eq=ArrayData)
    """A read-only vector with 256 or 65,536 entries."""

    def formula(self, x: Term) -> Term:
        limits = np.iinfo(require_dtype(x.value, _CODES))
        if self.table.shape != (2**limits.bits,):
            raise Error(f"a table for {dtype_name(x.dtype)} must have {2**limits.bits} entries")
        positions = x.cast(INT32) - int(limits.min)
        return Term(x.b, x.b.constant(ArrayData(self.table))).gather(positions)


@frozen(kw_only=True)
class ConvTransposeInteger(Composite, ops.ConvTranspose):
    """ConvTranspose on 8-bit integers less their scalar zero points, with int32 sums."""

    domain = "ai.irfront"

    def expand(
        self,
        b: Builder,
        x: Value,
        w: Value,
        x_zero_point: Value | None = None,
        w_zero_point: Value | None = None,
    ) -> Value:
        require_dtype(x, BYTES)
        self._convolved(INT32, x, w, None)  # Checks the shapes.
        zero_points = [Term(b, v).reshape(()) if v else None for v in (x_zero_point, w_zero_point)]
        return transposed_by_conv(self, Term(b, x), Term(b, w), *zero_points).value


def _check_shift(shift: Array) -> None:
    if np.any((shift < 0) | (shift > LARGEST_SHIFT)):
        raise Error(f"shift must be from 0 to {LARGEST_SHIFT}")
