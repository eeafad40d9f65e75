"""Compares two run-time values element by element, within a tolerance."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import ml_dtypes
import numpy as np
from attrs import frozen

from irfront.errors import Error
from irfront.interpreter.bindings import describe
from irfront.ir.dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INDICES,
    STRING,
    Array,
    DType,
    dtype_name,
    is_float,
    widen,
)
from irfront.ir.node import Value
from irfront.ir.types import TensorType

_RTOL: dict[DType, float] = {
    FLOAT64: 1e-9,
    np.dtype(np.complex128): 1e-9,
    FLOAT32: 1e-4,
    np.dtype(np.complex64): 1e-4,
    FLOAT16: 1e-2,
    BFLOAT16: 5e-2,
}
_SAMPLE_SIZE = 4096
_OUTLIER_RATIO = 1e3
_LEAST_MASK = 1e9
_SHORTEST_SLICE = 8
_LEAST_SHARE = 0.02
"""No part of a tensor counts as smaller than this share of the whole."""


@frozen
class Tolerance:
    """Elements agree if `|got - expected| <= atol + rtol * |expected|`. Only floats may differ.

    By default `rtol` follows the element type, and `atol` is `rtol` times the typical magnitude
    in the tensor, since a sum that comes out near zero is no more exact than its terms.
    """

    rtol: float | None = None
    atol: float | None = None
    precision: DType = FLOAT64
    """A float type that the results went through, if it may be coarser than their own."""

    def __attrs_post_init__(self) -> None:
        if not all(x is None or (isinstance(x, Real) and x >= 0) for x in (self.rtol, self.atol)):
            raise Error(f"tolerances must be 0 or more, not rtol={self.rtol}, atol={self.atol}")

    @property
    def is_default(self) -> bool:
        """Whether the user left both numbers open."""
        return self.rtol is None and self.atol is None

    def allowance(self, expected: Array, got: Array, errors: Array) -> Array | float:
        """The largest error that each element may have, or less where that already suffices."""
        if not is_inexact(expected):
            return 0.0
        rtol = self.rtol
        if rtol is None:
            rtol = _RTOL[coarsest(expected.dtype, got.dtype, self.precision)]
        atol: Array | float | None = self.atol
        if atol is None:
            least = rtol * _LEAST_SHARE * typical_magnitude(expected)
            if errors.max(initial=0) <= least:
                return least
            atol = rtol * local_magnitudes(expected)
        allowed: Array = rtol * magnitudes(expected) + atol
        return allowed


@frozen
class Difference:
    """How one value differs between two runs."""

    error: float = 0.0
    """The largest absolute error; infinite if the values cannot be subtracted."""
    problem: str = ""
    """What is wrong. It is empty if the values agree."""
    severity: float = 0.0
    """The largest multiple of the tolerance, or for exact types the number of wrong elements."""


def is_inexact(item: object) -> bool:
    """Whether `item` is a tensor in which rounding errors are to be expected."""
    return isinstance(item, np.ndarray) and item.dtype in _RTOL


def is_float_tensor(value: Value | None) -> bool:
    """Whether `value` is a tensor of real floats, of any width."""
    return value is not None and isinstance(value.type, TensorType) and is_float(value.dtype)


def coarsest(*dtypes: DType) -> DType:
    """The float type with the fewest digits."""
    return max(dtypes, key=_RTOL.__getitem__)


def is_conversion(one: DType, other: DType) -> bool:
    """Whether these are two types for the same numbers: both floats, or int64 and int32."""
    return one != other and ({one, other} <= FLOATS or {one, other} <= INDICES)


def fits(numbers: Array, dtype: DType) -> bool:
    """Whether `dtype` reaches all of `numbers`. A float type holds NaN and infinity too."""
    wide = numbers.astype(float)
    if is_float(dtype):
        return not np.any(np.isfinite(wide) & (np.abs(wide) > float(ml_dtypes.finfo(dtype).max)))
    info = ml_dtypes.iinfo(dtype)
    return bool(np.all((wide > int(info.min) - 1) & (wide < int(info.max) + 1)))


def compare(expected: Any, got: Any, tolerance: Tolerance) -> Difference:
    """The difference of two run-time values. Where `expected` is NaN, `got` is free."""
    pairs = paired_tensors(expected, got)
    if pairs is None:
        return mismatch_in_form(expected, got)
    with np.errstate(all="ignore"):
        return worst([_compare_tensors(*pair, tolerance) for pair in pairs])


def worst(differences: list[Difference]) -> Difference:
    """The largest of several differences; one with a problem goes before any without."""
    return max(differences, key=lambda d: (bool(d.problem), d.error), default=Difference())


def paired_tensors(expected: Any, got: Any) -> list[tuple[Array, Array]] | None:
    """The corresponding tensors in two values, or `None` if their structures or shapes differ."""
    if isinstance(expected, np.ndarray) and isinstance(got, np.ndarray):
        same_kind = expected.dtype == got.dtype or is_conversion(expected.dtype, got.dtype)
        return [(expected, got)] if same_kind and expected.shape == got.shape else None
    if expected is None and got is None:
        return []
    if isinstance(expected, Mapping) and isinstance(got, Mapping) and expected.keys() == got.keys():
        expected, got = ([_as_tensor(each[key]) for key in expected] for each in (expected, got))
    if not (isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got)):
        return None
    items = list(map(paired_tensors, expected, got))
    return None if None in items else [pair for item in items for pair in item or ()]


def mismatch_in_form(expected: Any, got: Any) -> Difference:
    """The difference of two values whose elements cannot be paired."""
    return Difference(np.inf, f"expected {_describe(expected)}, but got {_describe(got)}", np.inf)


def errors_between(expected: Array, got: Array) -> Array:
    """The absolute error of each element: 0 where `expected` is NaN, infinite where `got` is."""
    if expected.dtype == STRING:
        return np.where(expected != got, np.inf, 0)
    if not is_inexact(expected):
        # Large integers that differ can be the same float.
        distances = np.abs(expected.astype(float) - got.astype(float))
        errors: Array = np.where(distances == 0, expected != got, distances)
    else:
        errors = np.asarray(np.abs(widen(expected) - widen(got)))
        if got.itemsize < expected.itemsize:
            errors[_is_saturated_mask(expected, got)] = 0
    if np.isfinite(errors.max(initial=0)):
        return errors
    is_free = (expected != expected) | (expected == got)
    return np.where(is_free, 0, np.where(np.isnan(errors), np.inf, errors))


def summarize(
    expected: Array, got: Array, errors: Array, wrong: Array, severity: float = np.inf
) -> Difference:
    """The difference of two tensors whose `wrong` elements are known."""
    if not wrong.any():
        return Difference(float(errors.max(initial=0)))
    index = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), errors.shape)
    old, new = (repr(x[index]) if x.dtype == STRING else str(x[index]) for x in (expected, got))
    new += "" if expected.dtype == got.dtype else f" in {dtype_name(got.dtype)}"
    problem = (
        f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements differ; the largest error is "
        f"{errors[index]:.3g} at {list(map(int, index))}, where {old} became {new}"
    )
    return Difference(float(errors[index]), problem, severity)


def magnitudes(tensor: Array) -> Array:
    """The absolute values as float64, with 0 for what is not finite."""
    absolute = np.asarray(np.abs(widen(tensor)), float)
    return np.where(np.isfinite(absolute), absolute, 0)


def typical_magnitude(tensor: Array) -> float:
    """The root mean square, leaving out zeros and such outliers as the -1e9 of attention masks."""
    sample = magnitudes(tensor.flat[:: max(1, tensor.size // _SAMPLE_SIZE) | 1])
    if (largest := sample.max(initial=0)) >= _OUTLIER_RATIO:
        # A mask may fill nearly all of a tensor. If the rest is far smaller, that is the signal.
        rest = magnitudes(tensor)
        rest = rest[rest < largest / 10]
        if rest.size and rest.max() <= largest / 100:
            return typical_magnitude(rest) or 1.0  # Exact zeros still need some tolerance.
    sample = sample[sample > 0]
    if sample.size == 0:
        return 0.0
    # Only large numbers can be outliers, so that many tiny ones do not pull the result down.
    low = np.partition(sample, sample.size // 10)[sample.size // 10]
    sample = sample[sample <= _OUTLIER_RATIO * max(low, 1)]
    unit = sample.max()
    return float(unit * np.sqrt(np.mean((sample / unit) ** 2)))


def local_magnitudes(tensor: Array) -> Array:
    """The typical magnitude around each element: less in a row or channel of small numbers."""
    whole = typical_magnitude(tensor)
    squares = np.square(magnitudes(tensor) / (whole or 1))
    shares = np.ones(())
    for axis, size in enumerate(tensor.shape):
        if size > 1 and tensor.size >= size * _SHORTEST_SLICE:
            others = tuple(other for other in range(tensor.ndim) if other != axis)
            shares = np.minimum(shares, np.sqrt(squares.mean(others, keepdims=True)))
    return np.asarray(whole * np.maximum(shares, _LEAST_SHARE))


def _compare_tensors(expected: Array, got: Array, tolerance: Tolerance) -> Difference:
    if expected.dtype == got.dtype and (expected == got).all():
        return Difference()
    errors = errors_between(expected, got)
    allowed = tolerance.allowance(expected, got, errors)
    wrong = np.asarray(errors > allowed)
    if not wrong.any():
        return Difference(float(errors.max(initial=0)))
    severity = np.asarray(errors / allowed)[wrong].max() if is_inexact(expected) else wrong.sum()
    return summarize(expected, got, errors, wrong, float(severity))


def _is_saturated_mask(expected: Array, got: Array) -> Array:
    """A mask such as -3.4e38 means "as low as can be", which a narrower type says in its way."""
    limit = float(ml_dtypes.finfo(got.dtype).max)
    is_mask = np.abs(expected) >= max(limit, _LEAST_MASK)
    return np.asarray(is_mask & (widen(got) * np.sign(expected) >= 0.99 * limit))


def _as_tensor(item: Any) -> Any:
    """The values of a map are Python objects, and its floats are float32 in ONNX's operators."""
    if isinstance(item, str | int | float):
        return np.asarray(item, {str: STRING, float: FLOAT32}.get(type(item)))
    return np.asarray(item) if isinstance(item, np.generic) else item


def _describe(item: object) -> str:
    sized = isinstance(item, list | Mapping)
    return f"{describe(item)} of {len(item)}" if sized else describe(item)  # type: ignore[arg-type]
