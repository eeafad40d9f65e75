"""The nine CNNs at opset 9 that the onnx wheel carries, with random weights."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import irfront
from tests.support import assert_same, normal, run, run_ort

FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
NAMES = """
    bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512
"""


def with_random_weights(proto):
    """The files make each weight from one constant, which would hide most mistakes.

    Classifiers of 4,096 hidden units would hold over a gigabyte, so they get 64.
    """
    rng, graph = np.random.default_rng(0), proto.graph
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = tuple(64 if size == 4096 else size for size in given[node.input[0]])
        name = node.output[0]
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


def check(proto, graph, tmp_path):
    """`graph` gives what ONNX Runtime gives for `proto`, both in memory and saved."""
    (image,) = graph.inputs
    feeds = {image.name: normal(*image.shape)}
    expected = run_ort(proto, feeds)
    assert np.isfinite(expected[-1]).all()
    assert expected[-1].std() > 0
    file = tmp_path / "model.onnx"
    irfront.save(graph, file)
    onnx.checker.check_model(file, full_check=True)
    for results in (run(graph, feeds), run_ort(file, feeds)):
        assert_same(results, expected, rtol=0, atol=0, of_largest=1e-4)
    file.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES.split())
def test_it_matches_onnx_runtime(name, tmp_path):
    proto = with_random_weights(onnx.load(FOLDER / f"light_{name}.onnx"))
    check(proto, irfront.load(proto), tmp_path)


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("squeezenet", (13, 13)), pytest.param("densenet121", (7, 7), marks=pytest.mark.slow)],
)
def test_its_global_pool_is_lowered(name, kernel, tmp_path):
    proto = with_random_weights(onnx.load(FOLDER / f"light_{name}.onnx"))
    lowered = irfront.lower(irfront.load(proto))
    assert not lowered.find("GlobalAveragePool")
    assert lowered.find("AveragePool")[-1].op.kernel_shape == kernel
    check(proto, lowered, tmp_path)
