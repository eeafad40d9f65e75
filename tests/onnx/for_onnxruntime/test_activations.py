"""ONNX Runtime has Swish only at opset 24."""

import attrs
import numpy as np
import pytest

import irfront
from irfront import ops
from tests.support import assert_same, normal, run_ort

X = normal(5)


@attrs.frozen
class Wrapped(irfront.Op):
    domain = "test.swish"

    def formula(self, x):
        return x.apply(ops.Swish(1.5))


def applied(op, count=1):
    b = irfront.Builder()
    return b.finish([b.emit(op, *[b.input("x", irfront.TensorType(X.dtype, X.shape))] * count)])


@pytest.mark.parametrize("opset", [25, 28, None])
@pytest.mark.parametrize(
    ("op", "count"),
    [(ops.SwiGLU(1.5), 2), (Wrapped(), 1), (ops.microsoft.QuickGelu(alpha=1.5), 1)],
)
def test_what_holds_a_swish_runs(op, count, opset):
    graph, expected = applied(op, count), X**count / (1 + np.exp(-1.5 * X))
    for stage in (graph, irfront.lower(graph, irfront.STANDARD)):
        assert_same(run_ort(irfront.to_onnx(stage, opset), {"x": X}), [expected], atol=1e-6)


@pytest.mark.parametrize(("opset", "for_onnxruntime"), [(24, True), (25, False)])
def test_swish_stays_where_it_may(opset, for_onnxruntime):
    proto = irfront.to_onnx(applied(ops.Swish()), opset, for_onnxruntime=for_onnxruntime)
    assert [node.op_type for node in proto.graph.node] == ["Swish"]
