"""The nine CNNs at opset 9 that the onnx wheel carries, with random weights."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import irfront
from tests.support import assert_same, normal, op_types, run, run_ort

FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
NAMES = """
    bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512
"""


def with_random_weights(proto):
    """The files make each weight from one constant, which would hide most mistakes."""
    rng, graph = np.random.default_rng(0), proto.graph
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape, name = tuple(given[node.input[0]]), node.output[0]
        weight = rng.random(shape, np.float32) - 0.5
        if len(shape) > 1:
            weight *= np.float32(np.sqrt(12 * max(shape[0], 1) / weight.size))
        elif any(n.op_type == "BatchNormalization" and name in n.input[1::3] for n in graph.node):
            weight += 1  # a scale or a variance
        graph.node.remove(node)
        graph.initializer.append(numpy_helper.from_array(weight, name))
        graph.input.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, weight.shape)
        )
    # A softmax may saturate, so compare what goes into it too.
    if graph.node[-1].op_type == "Softmax":
        graph.output.append(helper.make_empty_tensor_value_info(graph.node[-1].input[0]))
    return proto


@pytest.mark.parametrize("name", NAMES.split())
def test_it_matches_onnx_runtime_before_and_after_lowering(name, tmp_path):
    proto = with_random_weights(onnx.load(FOLDER / f"light_{name}.onnx"))
    graph = irfront.load(proto)
    (image,) = graph.inputs
    feeds = {image.name: normal(*image.shape)}
    expected = run_ort(proto, feeds)
    assert np.isfinite(expected[-1]).all()
    assert expected[-1].std() > 0
    lowered = irfront.lower(graph)
    assert "GlobalAveragePool" not in op_types(lowered)
    file = tmp_path / "lowered.onnx"
    irfront.save(lowered, file)
    onnx.checker.check_model(file, full_check=True)
    for results in (run(graph, feeds), run(lowered, feeds), run_ort(file, feeds)):
        assert_same(results, expected, rtol=0, atol=0, of_largest=1e-4)
    file.unlink()
