import pytest

import irfront
from tests.onnx.exporter.checks import checked
from tests.support import assert_same, ints, node_model, normal, run_ort


@pytest.mark.parametrize("fed", [1, 2])
def test_squeeze_with_empty_axes(fed):
    source, feeds = node_model("Squeeze", normal(1, 3, 1), ints(), fed=fed)
    assert_same(run_ort(checked(irfront.load(source)), feeds), run_ort(source, feeds))
