import tracemalloc

import numpy as np
import pytest

from irfront.ops.kernels.products import exact_matmul, matmul
from tests.support import assert_same, normal


@pytest.mark.parametrize(
    ("dtype", "high"), [("u1", 255), ("i2", 2**15 - 1), ("i4", 2**31 - 1), ("i8", 2**63 - 1)]
)
@pytest.mark.parametrize(
    ("left", "right"), [((2, 3, 1100), (1100, 2)), ((700,), (2, 700, 3)), ((700,), (700,))]
)
def test_integer_products_are_exact_modulo_64_bits(dtype, high, left, right):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(high - 9, high, shape, dtype, endpoint=True) for shape in (left, right))
    unbounded = a.astype(object) @ b.astype(object)
    assert_same(exact_matmul(a, b), np.array((unbounded + 2**63) % 2**64 - 2**63, np.int64))


def test_the_lowest_integer_counts_with_its_magnitude():
    a, b = np.full((1, 4001), -128, "i1"), np.full((4001, 1), 127, "i1")
    a[0, 0] = -127
    assert exact_matmul(a, b).item() == -128 * 127 * 4001 + 127


@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_an_empty_contraction_gives_zeros(dtype):
    product = matmul(np.zeros((2, 3, 0), dtype), np.zeros((0, 4), dtype))
    assert_same(product, np.zeros((2, 3, 4), dtype))


def test_half_precision_sums_in_float32():
    ones = np.ones(4096, "f2")
    assert_same(matmul(ones, ones), np.float16(4096))


def test_strided_operands():
    a, b = normal(2, 6, 8)[:, ::-1, ::2], np.broadcast_to(normal(4, 1), (2, 4, 5))
    assert_same(matmul(a, b), np.einsum("bij,bjk->bik", a, b))


def test_transposed_weights_are_not_copied():
    x, weights = normal(2, 3, 512), normal(512, 512)
    tracemalloc.start()
    matmul(x, weights.T)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weights.nbytes / 4
