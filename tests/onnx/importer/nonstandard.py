"""The check for a model that breaks the specification, and that ONNX Runtime runs."""

import onnx
import pytest

import irfront
from tests.support import assert_same, run, run_ort


def check_nonstandard(proto, feeds, warning):
    """It loads with `warning`, and agrees with ONNX Runtime as loaded, lowered and exported."""
    expected = run_ort(proto, feeds)
    with pytest.warns(irfront.ModelWarning, match=f"breaks the ONNX specification.*{warning}"):
        graph = irfront.load(proto)
    assert_same(run(graph, feeds), expected, atol=1e-5)
    lowered = irfront.lower(irfront.simplify(graph), irfront.CORE)
    assert_same(run(lowered, feeds), expected, atol=1e-5)
    assert irfront.verify(graph, lowered, feeds)
    exported = irfront.to_onnx(graph)
    if all(value.shape is not None for value in graph.inputs):  # The checker demands ranks.
        onnx.checker.check_model(exported, full_check=True)
    assert_same(run_ort(exported, feeds), expected, atol=1e-5)
    assert_same(run(exported, feeds), expected, atol=1e-5)  # A warning would be an error here.
    return graph
