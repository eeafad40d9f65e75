import numpy as np
import pytest
from scipy import special

from irfront.ops.kernels.gaussian import erf, normal_cdf
from tests.support import assert_same

MAGNITUDES = np.concatenate([np.geomspace(1e-37, 3e38, 20_000), np.linspace(0, 15, 200_001)])
X = np.float32([MAGNITUDES, -MAGNITUDES])


@pytest.fixture(autouse=True)
def _as_in_a_run():
    with np.errstate(all="ignore"):
        yield


def test_erf_is_accurate_at_every_size():
    expected = special.erf(X.astype(float))
    assert (abs(erf(X) - expected) <= 3e-7 * abs(expected)).all()
    assert (abs(erf(X[abs(X) >= 4])) == 1).all()


def test_the_normal_tail_is_accurate_up_to_the_rounding_of_its_exponent():
    x = X[abs(X) < 12.5].astype(float)
    assert (abs(normal_cdf(np.float32(x)) / special.ndtr(x) - 1) <= 5e-7 + 4e-8 * x * x).all()


def test_special_values():
    x = np.float32([-np.inf, -1e30, 1e30, np.inf, np.nan])
    assert_same(erf(x), np.float32([-1, -1, 1, 1, np.nan]), rtol=0, atol=0)
    assert_same(normal_cdf(x), np.float32([0, 0, 1, 1, np.nan]), rtol=0, atol=0)
    assert np.signbit(erf(np.float32([0.0, -0.0]))).tolist() == [False, True]


@pytest.mark.parametrize("x", [X[0, 0, ...], X[:, :0], X[:, ::5000].T])
def test_any_layout(x):
    assert_same(erf(x), special.erf(x))
