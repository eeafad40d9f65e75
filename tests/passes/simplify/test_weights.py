"""A factor goes into float16 weights only if every channel stays within their range."""

import numpy as np
import onnx
import pytest

import irfront
from tests.support import assert_same, graph_of, op_types, run

CHANNELS = 1024  # enough for the factors to be external too
# The weight, bias and factor of one channel, its input, and whether the factor may be folded.
CHANNEL = {
    "in range": (0.5, 0, 0.25, 8, True),
    "pruned": (0, 0, 2**-14, 8, True),
    "underflow": (0.001, 0, 0.0001, 10000, False),
    "overflow": (300, 0, 400, 2**-7, False),
    "overflow of the bias": (1, 300, 400, -299, False),
}


@pytest.mark.parametrize("case", CHANNEL)
@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("external", [False, True])
def test_float16_weights_are_judged_by_channel(tmp_path, case, op_type, external):
    *numbers, fed, folds = CHANNEL[case]
    w, bias, k = np.ones((3, CHANNELS), np.float16)
    w[5], bias[5], k[5] = numbers
    proto = graph_of(
        f"t = {op_type}<group = 2>(x, w, bias) y = Mul(t, k)",
        "float16[1, 2, 1] x",
        w=w.reshape((-1, 1, 1) if op_type == "Conv" else (2, -1, 1)),
        bias=bias,
        k=k[:, None],
    )
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=external, size_threshold=0)
    graph = irfront.simplify(irfront.load(tmp_path / "m.onnx"))
    assert (op_types(graph) == [op_type]) == folds
    x = np.float16([[[fed], [1]]])
    expected = (np.repeat(x.ravel(), CHANNELS // 2).astype(float) * w + bias) * k
    assert_same(run(graph, {"x": x}), [np.float16(expected).reshape(1, -1, 1)], rtol=2e-3, atol=0)
