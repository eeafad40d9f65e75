import numpy as np
import pytest

import irfront
from tests.support import check_node, ints, model, node_model, normal, run


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((2, 3, 4), (1, 4, 2)),
        ((2, 3, 4), (1, 1, 4, 2)),
        ((0, 3, 4), (4, 2)),
    ],
)
def test_matmul_shapes(left, right):
    check_node("MatMul", normal(*left), normal(*right), fed=2)


def test_a_contraction_makes_two_symbols_equal():
    graph = irfront.load(model("(float[2, n] a, float[m, 3] b) => (float[] y) {y = MatMul(a, b)}"))
    assert [need.symbols for need in graph.requirements] == [{"n", "m"}]
    with pytest.raises(irfront.Error, match="do not suit"):
        run(graph, {"a": normal(2, 1), "b": normal(4, 3)})


@pytest.mark.parametrize("c", [(), (1,), (5,), (3, 1), (3, 5)])
def test_gemm_broadcasts_c(c):
    factors = {"alpha": 0.5, "beta": -2.0, "transA": 1, "transB": 1}
    check_node("Gemm", normal(4, 3), normal(5, 4), normal(*c), fed=3, **factors)


def test_gemm_does_not_read_c_without_beta():
    a, b = normal(3, 4), normal(4, 5)
    check_node("Gemm", a, b, np.float32([np.nan]), beta=0.0, expected=[a @ b])


def test_gemm_scales_half_precision_before_it_overflows():
    a = np.full((1, 4), 256, "f2")
    check_node("Gemm", a, a, transB=1, alpha=2.0**-10, expected=[np.float16([[256]])])


def test_gemm_of_integers():
    a, b = ints(2**53 + 1)[None], ints(1)[None]
    check_node("Gemm", a, b, b, alpha=3.0, beta=-1.0, expected=[a * 3 - 1])
    check_node("Gemm", b * -7, b, b, alpha=0.5, expected=[b * -2])
    five = np.uint32([[5]])
    check_node("Gemm", five, five, five, beta=-1.0, expected=[five * 4])


def test_old_gemm_and_other_true_flags():
    a, b, c = normal(3, 4), normal(5, 4), normal(5)
    check_node("Gemm", a, b, c, transB=2, broadcast=1, opset=6, expected=[a @ b.T + c])


def test_grouped_matmul():
    x, weights, bias = normal(3, 4), normal(5, 2, 4), normal(5, 2)
    indices = np.int32([[4, 0], [1, 1], [0, 3]])
    y = np.einsum("mk,msnk->msn", x, weights[indices]) + bias[indices]
    check_node("GroupedMatMul", x, weights, indices, bias, fed=4, transB=1, opset=29, expected=[y])
    with pytest.raises(irfront.Error, match="index -1 is out of range for 5 groups"):
        run(*node_model("GroupedMatMul", x, weights, indices - 1, fed=3, transB=1, opset=29))


def test_determinants():
    check_node("Det", normal(2, 3, 3), lowers=False)
    check_node("Det", normal(2, 0, 0), lowers=False, expected=[np.float32([1, 1])])
    check_node("Det", np.float16([[1, 2], [3, 4]]), lowers=False, expected=[np.float16(-2)])


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("MatMul", [(2, 3), (4, 5)], '"x0" has 3 columns, but "x1" has 4 rows'),
        ("MatMul", [(), (4, 5)], "rank 1 or more"),
        ("MatMul", [(2, 1, 1), (3, 1, 1)], "do not broadcast"),
        ("Gemm", [(1, 3), (3, 5), (2, 5)], r"does not broadcast to \[1, 5\]"),
        ("Det", [(2, 3)], "must be square"),
    ],
)
def test_bad_shapes(name, shapes, message):
    with pytest.raises(irfront.Error, match=message):
        irfront.load(node_model(name, *(normal(*shape) for shape in shapes))[0])
