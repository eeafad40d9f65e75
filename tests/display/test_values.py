"""The range and histogram of a weight."""

import ml_dtypes
import numpy as np
import pytest

from irfront.display.values import format_range, weight_statistics
from irfront.ir.data import ArrayData
from tests.support import normal


def test_the_histogram_is_numpys():
    weights = normal(600, 1000, dtype=np.float64)
    assert weight_statistics(ArrayData(weights)).histogram == tuple(np.histogram(weights, 32)[0])


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (np.float32([np.nan, -np.inf, 1.5, -2]), "-2 to 1.5, 2 not finite"),
        (np.float32([np.nan, np.nan]), "2 not finite"),
        (np.float64([-1.7e308, 1.7e308]), "-1.7e+308 to 1.7e+308"),
        (np.int64([-123456789, 2**63 - 1]), "-123456789 to 9.223e+18"),
        (np.int8([-128, 127]), "-128 to 127"),
        (np.array([-8, 7], ml_dtypes.int4), "-8 to 7"),
        (np.array([3, 3], ml_dtypes.bfloat16), "3 to 3"),
    ],
)
def test_ranges(array, text):
    assert format_range(weight_statistics(ArrayData(array))) == text


@pytest.mark.parametrize(
    "array", [np.array(["a", "b"], object), np.complex64([1j, 2]), np.float32([])]
)
def test_some_tensors_have_no_range(array):
    assert weight_statistics(ArrayData(array)) is None
