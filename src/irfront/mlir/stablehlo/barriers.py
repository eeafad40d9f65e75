"""Finds the float arithmetic that XLA would regroup, and that needs an `optimization_barrier`.

XLA treats floats as real numbers: it turns `(x * a) * b` into `x * (a * b)` even if `a * b`
overflows, and `(x + c) - c` into `x` even if the sum was there to round.
"""

from collections.abc import Sequence
from enum import Enum, auto

import ml_dtypes
import numpy as np
from attrs import frozen

from irfront import ir

_TRANSPARENT = frozenset(
    {"broadcast_in_dim", "convert", "negate", "pad", "reshape", "reverse", "slice", "transpose"}
)
"""The operations, static or dynamic, that XLA can drop or move arithmetic across."""


class Kind(Enum):
    """How a value was computed, where `c` is a constant or a broadcast scalar."""

    OTHER = auto()
    CONSTANT = auto()
    """`c` itself."""
    SHIFTED = auto()
    """`x + c` or `x - c`."""
    SCALED = auto()
    """`x * c`, `x / c` or `c / x`."""
    QUOTIENT = auto()
    """`x / y`."""


@frozen(eq=False)
class Form:
    """What XLA can see of how a value was computed."""

    kind: Kind = Kind.OTHER
    literal: ir.Array | None = None
    """The constant `c`, if it is written in the text."""


def form_of(name: str, operands: Sequence[Form]) -> Form:
    """The form of the result of an operation."""
    if name.removeprefix("real_").removeprefix("dynamic_") in _TRANSPARENT:
        return operands[0]
    if name == "optimization_barrier":
        return Form()
    constants = [each for each in operands if each.kind is Kind.CONSTANT]
    if len(constants) == len(operands) or name == "get_dimension_size":
        return Form(Kind.CONSTANT)
    if constants and name in ("add", "subtract"):
        return Form(Kind.SHIFTED)
    if constants and name in ("multiply", "divide"):
        return Form(Kind.SCALED, constants[0].literal)
    return Form(Kind.QUOTIENT if name == "divide" else Kind.OTHER)


def needs_barriers(name: str, a: Form, b: Form, dtype: ir.DType) -> tuple[bool, bool]:
    """For each operand of a binary operation, whether it has to be hidden from XLA."""
    if not ir.is_float(dtype):
        return False, False
    if name == "divide":
        nested = Kind.SCALED, Kind.QUOTIENT
        is_inverted = b.kind is Kind.CONSTANT and not _has_reciprocal(b.literal, dtype)
        return a.kind in nested, b.kind in nested or is_inverted
    return _is_regrouped(name, a, b), _is_regrouped(name, b, a)


def _is_regrouped(name: str, operand: Form, other: Form) -> bool:
    if name == "multiply":  # (x * a) * b and (x * a) * (y * b)
        return operand.kind is Kind.SCALED and other.kind in (Kind.CONSTANT, Kind.SCALED)
    if name == "add" and operand.kind is other.kind is Kind.SCALED:  # x * c + y * c
        return operand.literal is other.literal
    is_sum = name in ("add", "subtract")  # (x + a) + b
    return is_sum and operand.kind is Kind.SHIFTED and other.kind is Kind.CONSTANT


def _has_reciprocal(divisor: ir.Array | None, dtype: ir.DType) -> bool:
    """Whether `1 / divisor`, which XLA multiplies by, neither overflows nor underflows."""
    if divisor is None:
        return False
    least, magnitudes = float(ml_dtypes.finfo(dtype).tiny), np.abs(divisor.astype(np.float64))
    return bool(((least <= magnitudes) & (magnitudes <= 1 / least)).all())
