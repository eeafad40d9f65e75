"""Finds the float arithmetic that XLA would regroup, and that needs an `optimization_barrier`.

XLA treats floats as real numbers: it turns `(x * a) * b` into `x * (a * b)` even if `a * b`
overflows, `(x + c) - c` into `x` even if the sum was there to round, and `log(pow(x, y))` into
`y * log(abs(x))` even if the power is negative.
"""

from collections.abc import Sequence
from enum import Enum, auto

import ml_dtypes
import numpy as np
from attrs import evolve, frozen

from irfront import ir

_TRANSPARENT = frozenset(
    {"broadcast_in_dim", "convert", "negate", "pad", "reshape", "reverse", "slice", "transpose"}
)
"""The operations, static or dynamic, that XLA can drop or move arithmetic across."""
_MERGE_WITH_POWERS = frozenset({"log", "power", "sqrt"})
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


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
    power: str = ""
    """`exponential`, `power` or `square`, if it is one but for steps that XLA can drop."""


def form_of(name: str, operands: Sequence[Form]) -> Form:
    """The form of the result of an operation."""
    if name.removeprefix("real_").removeprefix("dynamic_") in _TRANSPARENT:
        return operands[0]
    if name == "optimization_barrier":
        return Form()
    return evolve(_arithmetic(name, operands), power=_power(name, operands))


def _power(name: str, operands: Sequence[Form]) -> str:
    if name in ("exponential", "power"):
        return name
    if name == "abs":
        return operands[0].power
    if name in _NEUTRAL:
        for operand, other in (operands, operands[::-1]):
            if operand.power and other.literal is not None and other.kind is Kind.CONSTANT:
                return operand.power if (other.literal == _NEUTRAL[name]).all() else ""
    return ""


def _arithmetic(name: str, operands: Sequence[Form]) -> Form:
    constants = [each for each in operands if each.kind is Kind.CONSTANT]
    if len(constants) == len(operands) or name == "get_dimension_size":
        return Form(Kind.CONSTANT)
    if constants and name in ("add", "subtract"):
        return Form(Kind.SHIFTED)
    if constants and name in ("multiply", "divide"):
        return Form(Kind.SCALED, constants[0].literal)
    return Form(Kind.QUOTIENT if name == "divide" else Kind.OTHER)


def merges_with(name: str, operand: Form) -> bool:
    """Whether XLA would merge a function with its operand, as in `log(exp(x))` or `sqrt(x * x)`."""
    return name in _MERGE_WITH_POWERS and bool(operand.power)


def needs_barriers(name: str, a: Form, b: Form, dtype: ir.DType) -> tuple[bool, bool]:
    """For each operand of a binary operation, whether it has to be hidden from XLA."""
    if not ir.is_float(dtype):
        return False, False
    if name == "power":
        return merges_with(name, a), False
    if name == "divide":
        nested = Kind.SCALED, Kind.QUOTIENT
        is_inverted = b.kind is Kind.CONSTANT and not _has_reciprocal(b.literal, dtype)
        is_negated = b.power in ("exponential", "power")  # x / exp(y) -> x * exp(-y)
        return a.kind in nested, b.kind in nested or is_inverted or is_negated
    return _is_regrouped(name, a, b), _is_regrouped(name, b, a)


def _is_regrouped(name: str, operand: Form, other: Form) -> bool:
    if name == "multiply" and operand.power == other.power == "exponential":
        return True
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
