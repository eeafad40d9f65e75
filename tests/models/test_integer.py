"""Statically quantized MiniLM in integer arithmetic."""

import pytest
from onnxruntime import quantization

import irfront
from tests.models import zoo
from tests.support import assert_same, run, run_ort

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::irfront.ModelWarning")]


def test_minilm_has_no_float_but_its_last_node(tmp_path):
    feeds = zoo.feeds("minilm", standard=False)

    class Reader(quantization.CalibrationDataReader):
        remaining = iter([feeds])

        def get_next(self):
            return next(self.remaining, None)

    quantization.quantize_static(zoo.path("minilm"), tmp_path / "int8.onnx", Reader())
    graph = irfront.load(tmp_path / "int8.onnx")
    integer = irfront.to_integer(graph, rounding="half_up")
    floats = [node for node in integer.nodes if node.outputs[0].dtype.kind == "f"]
    assert floats == [integer.outputs[0].producer]
    assert irfront.verify(graph, integer, feeds, quantization_steps=1)
    assert_same(run_ort(irfront.to_onnx(integer), feeds), run(integer, feeds))
