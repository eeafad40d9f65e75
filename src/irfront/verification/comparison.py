"""Decides whether two results agree, and measures by how much they do not."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
from attrs import frozen

from irfront.errors import Error
from irfront.interpreter.bindings import describe
from irfront.ir.dtypes import BFLOAT16, COMPLEX, FLOAT16, FLOAT32, FLOAT64, Array, DType, widen

_RELATIVE: dict[DType, float] = {
    FLOAT64: 1e-9,
    np.dtype(np.complex128): 1e-9,
    FLOAT32: 1e-4,
    np.dtype(np.complex64): 1e-4,
    FLOAT16: 1e-2,
    BFLOAT16: 5e-2,
}
_SAMPLE = 4096
_OUTLIER = 1e3


@frozen
class Tolerance:
    """Elements agree if `|got - expected| <= atol + rtol * |expected|`. Only floats may differ.

    By default `rtol` follows the element type, and `atol` is `rtol` times the typical magnitude
    in the tensor, since a sum that comes out near zero is no more exact than its terms.
    """

    rtol: float | None = None
    atol: float | None = None

    def __attrs_post_init__(self) -> None:
        if not all(x is None or (isinstance(x, Real) and x >= 0) for x in (self.rtol, self.atol)):
            raise Error(f"tolerances must be 0 or more, not rtol={self.rtol}, atol={self.atol}")

    def allowance(self, expected: Array) -> Array:
        """The largest error that each element of a float tensor may have."""
        rtol = _RELATIVE[expected.dtype] if self.rtol is None else self.rtol
        magnitudes = np.abs(widen(expected))
        atol = rtol * typical_magnitude(magnitudes) if self.atol is None else self.atol
        allowed: Array = magnitudes * rtol + atol
        return allowed


@frozen
class Difference:
    """How one value differs between two runs."""

    error: float
    """The largest absolute error; infinite if the values cannot be subtracted."""
    problem: str = ""
    """What is wrong. It is empty if the values agree within the tolerance."""


def is_inexact(item: object) -> bool:
    """Whether `item` is a tensor in which rounding errors are to be expected."""
    return isinstance(item, np.ndarray) and item.dtype in _RELATIVE


def compare(expected: Any, got: Any, tolerance: Tolerance, slack: Array | float = 0) -> Difference:
    """The difference of two run-time values. `slack` is allowed on top of the tolerance."""
    if isinstance(expected, np.ndarray) and isinstance(got, np.ndarray):
        if (expected.dtype, expected.shape) == (got.dtype, got.shape):
            with np.errstate(all="ignore"):
                return _compare_arrays(expected, got, tolerance, slack)
    elif expected is None and got is None:
        return Difference(0)
    elif (pairs := _items(expected, got)) is not None:
        differences = [compare(one, other, tolerance) for one, other in pairs]
        return max(differences, key=lambda d: (bool(d.problem), d.error), default=Difference(0))
    return Difference(np.inf, f"expected {_describe(expected)}, but got {_describe(got)}")


def typical_magnitude(magnitudes: Array) -> float:
    """The root mean square, leaving out zeros and such outliers as the -1e9 of attention masks."""
    stride = max(1, magnitudes.size // _SAMPLE) | 1
    sample = magnitudes.ravel()[::stride].astype(float)
    sample = sample[np.isfinite(sample) & (sample > 0)]
    if sample.size == 0:
        return 0.0
    unit = np.quantile(sample, 0.1, method="lower")
    sample = sample[sample / _OUTLIER <= unit] / unit
    return float(unit * np.sqrt(np.mean(sample**2)))


def _compare_arrays(
    expected: Array, got: Array, tolerance: Tolerance, slack: Array | float
) -> Difference:
    wrong = np.asarray(expected != got)
    if not wrong.any():
        return Difference(0)
    wrong &= (expected == expected) | (got == got)  # NaN agrees with NaN
    if expected.dtype.kind == "O":
        errors = np.where(wrong, np.inf, 0)
    else:
        exact = not is_inexact(expected) and expected.dtype not in COMPLEX
        a, b = (x.astype(float) if exact else widen(x) for x in (expected, got))
        errors = np.where(wrong, np.abs(a - b), 0)
        errors[np.isnan(errors)] = np.inf
    largest = float(errors.max())
    if is_inexact(expected):
        wrong &= ~(errors <= tolerance.allowance(expected) + slack) | np.isinf(errors)
    if not wrong.any():
        return Difference(largest)
    worst = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), errors.shape)
    return Difference(
        float(errors[worst]),
        f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements differ; the largest error is "
        f"{errors[worst]:.3g} at {list(map(int, worst))}, "
        f"where {_element(expected[worst])} became {_element(got[worst])}",
    )


def _items(expected: Any, got: Any) -> Iterator[tuple[Any, Any]] | None:
    if isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got):
        return zip(expected, got, strict=True)
    if isinstance(expected, Mapping) and isinstance(got, Mapping) and expected.keys() == got.keys():
        return ((_as_array(item), _as_array(got[key])) for key, item in expected.items())
    return None


def _as_array(item: Any) -> Array:
    return np.asarray(item, object if isinstance(item, str) else None)


def _describe(item: object) -> str:
    sized = isinstance(item, list | Mapping)
    return f"{describe(item)} of {len(item)}" if sized else describe(item)  # type: ignore[arg-type]


def _element(element: object) -> str:
    return repr(element) if isinstance(element, str) else str(element)
