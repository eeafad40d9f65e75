"""Reductions, products and normalisations on backends with few operators."""

import numpy as np
import pytest

import irfront
from tests.support import assert_same, ints, model, node_model, normal, op_types, run

X = normal(2, 3, 4, 5)
STATISTICS = [abs(normal(3, seed=k)) + 0.5 for k in range(4)]
ENDS = np.int32([-(2**31), 5, 2**31 - 1])


@pytest.mark.parametrize(
    ("name", "inputs", "options", "route"),
    [
        ("Gemm", [normal(2, 3), normal(400, 3), normal(400)], {"transB": 1}, "MatMul Add"),
        ("Gemm", [normal(2, 3), normal(3, 4), normal(4)], {"beta": 2.0}, "MatMul Add"),
        ("Gemm", [normal(2, 3), normal(3, 4)], {"alpha": 2.0}, "MatMul Mul"),
        ("MatMul", [normal(2, 3), normal(3, 4)], {}, "Gemm"),
        ("MatMul", [X, normal(5)], {}, "Reshape Gemm Reshape"),
        ("BatchNormalization", [X, *STATISTICS], {}, "Mul Add"),
        ("ReduceMean", [X, ints(-1, 2)], {}, "AveragePool"),
        ("ReduceMean", [X, ints(2, 3)], {"keepdims": 0}, "GlobalAveragePool Reshape"),
        ("ReduceMax", [X, ints(2, 3)], {}, "MaxPool"),
        ("ReduceMin", [X, ints(1)], {}, "Neg ReduceMax Neg"),
        ("ReduceMax", [ENDS], {}, "Sub ReduceMin Sub"),
        ("ReduceMin", [np.uint8([255, 0, 3])], {}, "Sub ReduceMax Sub"),
        ("ReduceMin", [np.array([True, False])], {}, "Not ReduceMax Not"),
        ("ArgMax", [ENDS], {}, "Sub ArgMin"),
        ("ReduceSum", [X, ints(3)], {}, "MatMul"),
        ("ReduceSum", [X, ints(2, 0)], {}, "Transpose Reshape MatMul Reshape"),
        ("ReduceSum", [X, ints(1)], {}, "ReduceMean Mul"),
        ("LogSoftmax", [X * 100], {}, "ReduceMax Sub Exp ReduceSum Log Sub"),
    ],
)
def test_routes(name, inputs, options, route):
    proto, feeds = node_model(name, *inputs, **options)
    lowered = irfront.lower(irfront.load(proto), keep=route.split())
    assert op_types(lowered) == route.split()
    assert_same(run(lowered, feeds), run(proto, feeds))


def test_half_precision_batch_normalization_without_cast():
    proto, feeds = node_model("BatchNormalization", X.astype("f2"), *STATISTICS)
    lowered = irfront.lower(irfront.load(proto), keep=["Mul", "Add"])
    assert_same(run(lowered, feeds), run(proto, feeds), of_largest=2e-3)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "keep", "reason"),
    [
        ("MatMul", [X, normal(3, 5, 2)], {}, "Gemm", "batch of matrices on the right"),
        ("ReduceMean", [X, ints(1, 2)], {}, "AveragePool", "over all spatial axes"),
        ("ReduceMax", [X.astype("i4"), ints(2, 3)], {}, "MaxPool", "reduction of floats"),
        ("ReduceMean", [X, ints(2, 3)], {"symbolic": True}, "GlobalAveragePool", "may be 0"),
        ("ReduceSum", [X, ints(1)], {"symbolic": True}, "ReduceMean", "may be 0"),
        ("ReduceSum", [ENDS], {}, "ReduceMean", "sum of floats"),
        ("ReduceSum", [X, ints(1)], {"fed": 2}, "MatMul", "axes are not known"),
        ("LRN", [X], {"size": 2**40, "symbolic": True}, "Pad", "window is wider"),
    ],
)
def test_refusals(name, inputs, options, keep, reason):
    graph = irfront.load(node_model(name, *inputs, **options)[0])
    with pytest.raises(irfront.Error, match=reason):
        irfront.lower(graph, keep=[keep, "Reshape", "Mul"])


def test_dropout_outside_training_leaves_nothing():
    text = "(float[n] x) => (float[n] y) { d, mask = Dropout(x) y = Relu(d) }"
    assert op_types(irfront.lower(irfront.load(model(text)), keep=["Relu"])) == ["Relu"]
