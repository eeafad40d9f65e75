"""Quantized networks are bit-exact in Arm's reference model, and Vela puts them on an Ethos-U85."""

import onnx
import pytest

import irfront
from benchmarks import networks
from tests.mlir.tosa.tools import check
from tests.models import onnxruntime_tools, zoo

pytestmark = pytest.mark.models


def check_on_the_npu(graph):
    static = irfront.simplify(graph)
    integer = irfront.to_integer(static, rounding="half_up", convert_io=True)
    nhwc = irfront.channels_last(integer, convert_io=True)
    compiled = check(nhwc, irfront.sample_feeds(nhwc))
    assert "xf32>" not in compiled.text
    count, printed = compiled.cpu_operators()
    assert count == 0, printed


@pytest.mark.torch
def test_resnet50():
    check_on_the_npu(irfront.load(zoo.path("resnet50_qdq"), shapes={"pixels": (1, 3, 224, 224)}))


@pytest.mark.parametrize("network", [networks.mobilenet_v3, networks.detector])
def test_seeded_networks(network, tmp_path):
    onnx.save(model := network(), tmp_path / "float.onnx")
    feeds = [irfront.sample_feeds(irfront.load(model))]
    onnxruntime_tools.calibrated(tmp_path / "float.onnx", tmp_path / "int8.onnx", feeds, "QDQ")
    check_on_the_npu(irfront.load(tmp_path / "int8.onnx"))
