"""Measures the error between two results, and decides whether it is within the tolerance."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import ml_dtypes
import numpy as np
from attrs import evolve, frozen

from irfront import ir
from irfront.errors import Error
from irfront.interpreter.bindings import describe
from irfront.passes.masks import MIN_MASK, masked_in_both

_RTOL: dict[ir.DType, float] = {
    ir.FLOAT64: 1e-9,
    np.dtype(np.complex128): 1e-9,
    ir.FLOAT32: 1e-4,
    np.dtype(np.complex64): 1e-4,
    ir.FLOAT16: 1e-2,
    ir.BFLOAT16: 5e-2,
}
_SAMPLE_SIZE = 4096
_OUTLIER_RATIO = 1e3
_MIN_SLICE = 8
_MIN_SHARE = 0.02
"""A row or channel's magnitude counts as at least this fraction of the whole tensor's."""


@frozen
class Tolerance:
    """Elements agree if `|got - expected| <= atol + rtol * |expected|`. Only floats may differ.

    By default `rtol` depends on the element type. `atol` is `rtol` times the tensor's typical
    magnitude, because a sum that comes out near zero still carries the errors of its terms.
    """

    rtol: float | None = None
    atol: float | None = None
    precision: ir.DType = ir.FLOAT64
    """The coarsest float type used on the way to the results."""

    def __attrs_post_init__(self) -> None:
        if not all(x is None or (isinstance(x, Real) and x >= 0) for x in (self.rtol, self.atol)):
            raise Error(f"tolerances must be 0 or more, not rtol={self.rtol}, atol={self.atol}")

    @property
    def is_default(self) -> bool:
        """Whether the user gave neither `rtol` nor `atol`."""
        return self.rtol is None and self.atol is None

    def at_most(self, precision: ir.DType) -> "Tolerance":
        """This tolerance, for results that are no more exact than the type `precision`."""
        return evolve(self, precision=coarsest(self.precision, precision))

    def allowance(self, expected: ir.Array, got: ir.Array, errors: ir.Array) -> ir.Array | float:
        """The error allowed for each element, or a cheaper lower bound if all `errors` meet it."""
        if not is_inexact(expected):
            return 0.0
        rtol = self.rtol
        if rtol is None:
            rtol = _RTOL[coarsest(expected.dtype, got.dtype, self.precision)]
        atol: ir.Array | float | None = self.atol
        if atol is None:
            least = rtol * _MIN_SHARE * typical_magnitude(expected)
            if errors.max(initial=0) <= least:
                return least
            atol = rtol * local_magnitudes(expected)
        allowed: ir.Array = rtol * magnitudes(expected) + atol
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
    """Whether `item` is an array of floats of 16 bits or more, or of complex numbers."""
    return isinstance(item, np.ndarray) and item.dtype in _RTOL


def is_float_tensor(value: ir.Value | None) -> bool:
    """Whether `value` is a tensor of real floats, of any width."""
    return value is not None and isinstance(value.type, ir.TensorType) and ir.is_float(value.dtype)


def default_rtol(dtype: ir.DType) -> float:
    """The relative error that results of a float type may have."""
    return _RTOL[dtype]


def coarsest(*dtypes: ir.DType) -> ir.DType:
    """The float type with the fewest digits."""
    return max(dtypes, key=_RTOL.__getitem__)


def is_conversion(one: ir.DType, other: ir.DType) -> bool:
    """Whether the types differ only in width: two float types, or int64 and int32."""
    return one != other and ({one, other} <= ir.FLOATS or {one, other} <= ir.INDICES)


def fits(numbers: ir.Array, dtype: ir.DType) -> bool:
    """Whether all `numbers` are within the range of `dtype`. NaN and infinity fit a float type."""
    wide = numbers.astype(float)
    if ir.is_float(dtype):
        return not np.any(np.isfinite(wide) & (np.abs(wide) > float(ml_dtypes.finfo(dtype).max)))
    info = ml_dtypes.iinfo(dtype)
    return bool(np.all((wide > int(info.min) - 1) & (wide < int(info.max) + 1)))


def compare(expected: Any, got: Any, tolerance: Tolerance) -> Difference:
    """The difference between two results, each a tensor, sequence, map or `None`."""
    pairs = paired_tensors(expected, got)
    if pairs is None:
        return mismatch_in_form(expected, got)
    with np.errstate(all="ignore"):
        return worst([_compare_tensors(*pair, tolerance) for pair in pairs])


def worst(differences: list[Difference]) -> Difference:
    """The difference with the largest error, preferring those that have a problem."""
    return max(differences, key=lambda d: (bool(d.problem), d.error), default=Difference())


def paired_tensors(expected: Any, got: Any) -> list[tuple[ir.Array, ir.Array]] | None:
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
    """The difference between two results of different type, shape or structure."""
    return Difference(np.inf, f"expected {_describe(expected)}, but got {_describe(got)}", np.inf)


def absolute_errors(expected: ir.Array, got: ir.Array) -> ir.Array:
    """`|got - expected|`. Equal infinities and two NaNs give 0; a single NaN gives infinity."""
    if expected.dtype == ir.STRING:
        return np.where(expected != got, np.inf, 0)
    if not is_inexact(expected):
        # Two large integers may differ and still round to the same float.
        distances = np.abs(expected.astype(float) - got.astype(float))
        errors: ir.Array = np.where(distances == 0, expected != got, distances)
    else:
        errors = np.asarray(np.abs(ir.widen(expected) - ir.widen(got)))
    if np.isfinite(errors.max(initial=0)):
        return errors
    is_same = (expected == got) | ((expected != expected) & (got != got))
    return np.where(is_same, 0, np.where(np.isnan(errors), np.inf, errors))


def errors_between(expected: ir.Array, got: ir.Array) -> ir.Array:
    """The absolute errors that count towards a verdict.

    Any result is allowed where `expected` is NaN, and a narrower type may clamp a mask.
    """
    errors = absolute_errors(expected, got)
    if is_inexact(expected) and got.itemsize < expected.itemsize:
        errors[masked_in_both(expected, ir.widen(got), float(ml_dtypes.finfo(got.dtype).max))] = 0
    if not np.isfinite(errors.max(initial=0)):
        errors[expected != expected] = 0
    return errors


def summarize(
    expected: ir.Array, got: ir.Array, errors: ir.Array, wrong: ir.Array, severity: float = np.inf
) -> Difference:
    """Describe the difference between two tensors, given which elements are `wrong`."""
    if not wrong.any():
        return Difference(float(errors.max(initial=0)))
    index = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), errors.shape)
    old, new = (repr(x[index]) if x.dtype == ir.STRING else str(x[index]) for x in (expected, got))
    new += "" if expected.dtype == got.dtype else f" in {ir.dtype_name(got.dtype)}"
    problem = (
        f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements differ; the largest error is "
        f"{errors[index]:.3g} at {list(map(int, index))}, where {old} became {new}"
    )
    return Difference(float(errors[index]), problem, severity)


def magnitudes(tensor: ir.Array) -> ir.Array:
    """The absolute values as float64, with 0 for what is not finite."""
    absolute = np.asarray(np.abs(ir.widen(tensor)), float)
    return np.where(np.isfinite(absolute), absolute, 0)


def typical_magnitude(tensor: ir.Array) -> float:
    """The root mean square, ignoring zeros and huge outliers such as masks."""
    sample = magnitudes(tensor.flat[:: max(1, tensor.size // _SAMPLE_SIZE) | 1])
    if (largest := sample.max(initial=0)) >= MIN_MASK:
        # A mask may fill most of the tensor. If the rest is far smaller, measure only the rest.
        rest = magnitudes(tensor)
        rest = rest[rest < largest / 10]
        if rest.size and rest.max() <= largest / 100:
            return typical_magnitude(rest) or 1.0  # Exact zeros still need some tolerance.
    sample = sample[sample > 0]
    if sample.size == 0:
        return 0.0
    # Never treat numbers below the ratio as outliers, however many tiny ones there are.
    low = np.partition(sample, sample.size // 10)[sample.size // 10]
    sample = sample[sample <= _OUTLIER_RATIO * max(low, 1)]
    unit = sample.max()
    return float(unit * np.sqrt(np.mean((sample / unit) ** 2)))


def local_magnitudes(tensor: ir.Array) -> ir.Array:
    """The typical magnitude for each element, reduced in rows or channels of small numbers."""
    whole = typical_magnitude(tensor)
    squares = np.square(magnitudes(tensor) / (whole or 1))
    shares = np.ones(())
    for axis, size in enumerate(tensor.shape):
        if size > 1 and tensor.size >= size * _MIN_SLICE:
            others = tuple(other for other in range(tensor.ndim) if other != axis)
            shares = np.minimum(shares, np.sqrt(squares.mean(others, keepdims=True)))
    return np.asarray(whole * np.maximum(shares, _MIN_SHARE))


def _compare_tensors(expected: ir.Array, got: ir.Array, tolerance: Tolerance) -> Difference:
    if expected.dtype == got.dtype and (expected == got).all():
        return Difference()
    errors = errors_between(expected, got)
    allowed = tolerance.allowance(expected, got, errors)
    wrong = np.asarray(errors > allowed)
    if not wrong.any():
        return Difference(float(errors.max(initial=0)))
    severity = np.asarray(errors / allowed)[wrong].max() if is_inexact(expected) else wrong.sum()
    return summarize(expected, got, errors, wrong, float(severity))


def _as_tensor(item: Any) -> Any:
    """A map's value as an array. ONNX's operators put float32 in maps."""
    if isinstance(item, str | int | float):
        return np.asarray(item, {str: ir.STRING, float: ir.FLOAT32}.get(type(item)))
    return np.asarray(item) if isinstance(item, np.generic) else item


def _describe(item: object) -> str:
    sized = isinstance(item, list | Mapping)
    return f"{describe(item)} of {len(item)}" if sized else describe(item)  # type: ignore[arg-type]
