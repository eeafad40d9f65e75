import math

import ml_dtypes
import numpy as np
import pytest

from irfront.verification.statistics import merged, statistics
from tests.support import normal


@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16, "int8"])
@pytest.mark.parametrize("shape", [(), (7, 5), (700, 900)])
def test_against_numpy(dtype, shape):
    x = (normal(*shape) * 20).astype(dtype).T
    found, wide = statistics(x), x.astype(float)
    assert (found.count, found.min, found.max) == (x.size, wide.min(), wide.max())
    assert (found.mean, found.std) == pytest.approx((wide.mean(), wide.std()))
    assert found.zeros == pytest.approx(np.mean(wide == 0))
    if shape:
        assert found.histogram == tuple(np.histogram(wide, 32)[0])


def test_only_finite_elements_have_a_range():
    found = statistics(np.array([np.nan, -np.inf, -1.7e308, 1.7e308]))
    assert (found.nans, found.infinities, found.nonfinite) == (1, 1, 2)
    assert (found.min, found.max, found.mean, found.std) == (-1.7e308, 1.7e308, 0, 1.7e308)
    assert math.isnan(statistics(np.array([np.nan])).max)
    assert statistics(np.zeros((0, 3))).count == 0


@pytest.mark.parametrize("number", [65504, 65519.9, 65520, -65520, 1e9])
def test_float16_overflow_is_what_a_cast_gives(number):
    with np.errstate(over="ignore"):
        assert statistics(np.array(number)).overflows_float16 == np.isinf(np.float16(number))


def test_booleans_are_zeros_and_ones():
    found = statistics(np.array([True, False, False, False]))
    assert (found.mean, found.zeros, found.histogram[0], found.histogram[-1]) == (0.25, 0.75, 3, 1)


def test_merging():
    a, b = normal(50), normal(70) * 3 + 5
    found, both = merged(statistics(a), statistics(b)), np.concatenate([a, b]).astype(float)
    assert (found.min, found.max, sum(found.histogram)) == (both.min(), both.max(), 120)
    assert (found.mean, found.std) == pytest.approx((both.mean(), both.std()))
