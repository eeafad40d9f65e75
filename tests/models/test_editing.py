"""The editing passes on real models, against ONNX Runtime."""

import numpy as np
import pytest

import irfront
from tests.models import zoo
from tests.support import assert_same, run_ort

pytestmark = pytest.mark.models

NAMES = ["minilm", *(pytest.param(name, marks=pytest.mark.torch) for name in zoo.EXPORTED)]


@pytest.mark.parametrize("name", NAMES)
def test_specializing_types_every_value_as_loading_does(name):
    shapes = {key: feed.shape for key, feed in zoo.feeds(name).items()}
    special = irfront.specialize(irfront.load(zoo.path(name)), shapes=shapes)
    loaded = irfront.load(zoo.path(name), shapes=shapes)
    assert [key for key in special if special[key].type != loaded[key].type] == []


@pytest.mark.parametrize("name", NAMES)
def test_float16_and_int32_run_in_onnx_runtime(name):
    graph, feeds = irfront.load(zoo.path(name)), zoo.feeds(name)
    narrow = irfront.convert_types(graph, {"float32": "float16", "int64": "int32"})
    assert [value.shape for value in narrow.outputs] == [value.shape for value in graph.outputs]
    narrow_feeds = {value.name: feeds[value.name].astype(value.dtype) for value in narrow.inputs}
    expected = [np.float16(result) for result in run_ort(zoo.path(name), feeds)]
    assert_same(run_ort(irfront.to_onnx(narrow), narrow_feeds), expected, of_largest=0.01)


@pytest.mark.parametrize(("target", "error"), [("float16", 0.02), ("bfloat16", 0.05)])
def test_piper_converted_on_one_feed_holds_on_another(target, error):
    graph, feeds = irfront.load(zoo.path("piper")), zoo.feeds("piper")
    half = irfront.convert_types(
        graph, {"float32": target}, feeds=zoo.feeds("piper", standard=False), convert_io=False
    )
    expected, written = run_ort(zoo.path("piper"), feeds), irfront.to_onnx(half)
    assert_same(irfront.run(half, feeds), expected, of_largest=error)
    if target == "float16":
        assert_same(run_ort(written, feeds), expected, of_largest=error)
    assert written.ByteSize() <= 0.8 * zoo.path("piper").stat().st_size
