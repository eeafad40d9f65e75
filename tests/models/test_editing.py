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
