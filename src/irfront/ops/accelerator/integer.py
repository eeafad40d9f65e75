"""The steps of integer inference for which ONNX has no operator."""

from typing import Literal, TypeAlias

import numpy as np
from attrs import field, frozen
from numpy.typing import ArrayLike

from irfront import ir, ops
from irfront.errors import Error
from irfront.ops.kernels.conversion import BYTES
from irfront.ops.terms.convolutions import transposed_by_conv
from irfront.ops.type_rules.checks import require_dtype

__all__ = ["ConvTransposeInteger", "Lookup", "MulShift", "Requantize"]

Rounding: TypeAlias = Literal["half_even", "half_up"]
LARGEST_SHIFT = 62
CODES = frozenset(dtype for dtype in ir.INTEGERS if dtype.itemsize <= 2)


@frozen
class Requantize(ir.Composite):
    """`(x - x_zero_point) * multiplier / 2**shift + y_zero_point`, in the type of `y_zero_point`.

    The product is exact. The quotient is rounded to nearest, and the result saturates.
    `multiplier` and `shift` are int32, with `shift` from 0 to 62. The operands broadcast, so each
    may be per tensor or per channel.
    """

    domain = "ai.irfront"
    traits = ir.Trait.ELEMENTWISE | ir.Trait.CONVERSION
    family = ir.Family.CONVERSION

    rounding: Rounding = field(default="half_even", kw_only=True)
    """Where ties go: to the even number, or up as in TOSA's RESCALE."""

    def expand(
        self,
        b: ir.Builder,
        x: ir.Value,
        x_zero_point: ir.Value,
        multiplier: ir.Value,
        shift: ir.Value,
        y_zero_point: ir.Value,
    ) -> ir.Value:
        for codes in (x, x_zero_point, y_zero_point):
            require_dtype(codes, CODES | {ir.INT32})
        for parameter in (multiplier, shift):
            require_dtype(parameter, {ir.INT32})
        if shift.known is not None:
            _check_shift(shift.known)
        operands = (x, x_zero_point, multiplier, y_zero_point)
        wide, offset, factor, zero = (ir.Term(b, value).cast(ir.INT64) for value in operands)
        places = ir.Term(b, shift).cast(np.uint64)
        divisor = places.like(1).apply(ops.BitShift(direction="LEFT"), places).cast(ir.INT64)
        product = (wide - offset) * factor
        remainder = product % divisor
        floor = (product - remainder) / divisor
        rounds_up = remainder * 2 + (floor % 2 if self.rounding == "half_even" else 1) > divisor
        y = floor + rounds_up.cast(ir.INT64) + zero
        limits = np.iinfo(y_zero_point.dtype)
        low, high = int(limits.min), int(limits.max)
        # ONNX Runtime's Clip, Min and Max misjudge some int64 beyond the range of int32.
        return (y < low).where(low, (y > high).where(high, y)).cast(y_zero_point.dtype).value

    def compute(
        self,
        x: ir.Array,
        x_zero_point: ir.Array,
        multiplier: ir.Array,
        shift: ir.Array,
        y_zero_point: ir.Array,
    ) -> ir.Array:
        _check_shift(shift)
        places = shift.astype(ir.INT64)
        product = np.subtract(x, x_zero_point, dtype=ir.INT64) * multiplier
        floor = product >> places
        remainder = product & ((1 << places) - 1)
        tie_break = floor & 1 if self.rounding == "half_even" else 1
        y = floor + (remainder * 2 + tie_break > 1 << places) + y_zero_point
        limits = np.iinfo(y_zero_point.dtype)
        return np.asarray(np.clip(y, limits.min, limits.max)).astype(y_zero_point.dtype)


@frozen(kw_only=True)
class MulShift(ir.Composite):
    """`a * b / 2**shift` in int32, rounded to nearest with ties up, as in TOSA's MUL.

    The product is exact. A result that does not fit wraps around.
    """

    domain = "ai.irfront"
    traits = ir.Trait.ELEMENTWISE
    family = ops.Mul.family

    shift: int
    """From 1 to 62."""

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        for operand in (a, b):
            require_dtype(operand.value, {ir.INT32})
        if not 1 <= self.shift <= LARGEST_SHIFT:
            raise Error(f"shift must be from 1 to {LARGEST_SHIFT}")
        divisor = 1 << self.shift
        product = a.cast(ir.INT64) * b.cast(ir.INT64) + divisor // 2
        return ((product - product % divisor) / divisor).cast(ir.INT32)

    def compute(self, a: ir.Array, b: ir.Array) -> ir.Array:
        product = np.multiply(a, b, dtype=ir.INT64) + 2 ** (self.shift - 1)
        return np.asarray(product >> self.shift).astype(ir.INT32)


def _as_table(table: ArrayLike | ir.TensorData) -> ir.Array:
    return (table if isinstance(table, ir.TensorData) else ir.ArrayData.copy_of(table)).read()


@frozen
class Lookup(ir.Composite):
    """The entry of `table` for each 8- or 16-bit integer. The first entry is for the lowest."""

    domain = "ai.irfront"
    traits = ir.Trait.ELEMENTWISE
    family = ir.Family.ACTIVATION

    table: ir.Array = field(converter=_as_table, eq=ir.ArrayData)
    """A read-only vector with 256 or 65,536 entries."""

    def formula(self, x: ir.Term) -> ir.Term:
        limits = np.iinfo(require_dtype(x.value, CODES))
        if self.table.shape != (2**limits.bits,):
            raise Error(f"a table for {ir.dtype_name(x.dtype)} must have {2**limits.bits} entries")
        positions = x.cast(ir.INT32) - int(limits.min)
        return ir.Term(x.b, x.b.constant(ir.ArrayData(self.table))).gather(positions)


@frozen(kw_only=True)
class ConvTransposeInteger(ir.Composite, ops.ConvTranspose):
    """ConvTranspose on 8-bit integers less their scalar zero points, with int32 sums."""

    domain = "ai.irfront"

    def expand(
        self,
        b: ir.Builder,
        x: ir.Value,
        w: ir.Value,
        x_zero_point: ir.Value | None = None,
        w_zero_point: ir.Value | None = None,
    ) -> ir.Value:
        require_dtype(x, BYTES)
        self._convolved(ir.INT32, x, w, None)  # Checks the shapes.
        zero_points = [
            ir.Term(b, v).reshape(()) if v else None for v in (x_zero_point, w_zero_point)
        ]
        return transposed_by_conv(self, ir.Term(b, x), ir.Term(b, w), *zero_points).value


def _check_shift(shift: ir.Array) -> None:
    if np.any((shift < 0) | (shift > LARGEST_SHIFT)):
        raise Error(f"shift must be from 0 to {LARGEST_SHIFT}")
