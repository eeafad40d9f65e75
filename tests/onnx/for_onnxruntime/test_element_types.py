"""Element types for which ONNX Runtime has no kernel."""

import numpy as np
import pytest

import irfront
from tests.support import assert_same, ints, node_model, run_ort

FLAGS = np.array([True, False, True])


def extremes(dtype):
    return np.array([np.iinfo(dtype).max, np.iinfo(dtype).min, 7], dtype)


def results(op_type, *inputs, **options):
    source, feeds = node_model(op_type, *inputs, **options)
    return run_ort(irfront.to_onnx(irfront.load(source)), feeds)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.uint32, np.uint64])
def test_integers_stay_exact(dtype):
    x, y = extremes(dtype), np.roll(extremes(dtype), 1)
    assert_same(results("Where", FLAGS, x, y), [np.where(FLAGS, x, y)])
    assert_same(results("Max", x, y), [np.maximum(x, y)])
    assert_same(results("NonZero", x), [np.array(np.nonzero(x))])
    if dtype != np.uint64:
        assert_same(results("ArgMax", y), [ints(1)])
        assert_same(results("TopK", y, ints(2), outputs=2), [y[[1, 0]], ints(1, 0)])
    if x.itemsize >= 4:
        assert_same(results("CumSum", x, np.array(0)), [np.cumsum(x, dtype=dtype)])


def test_where_on_truth_values():
    x, y = np.array([False, True, True]), np.array([True, False, False])
    assert_same(results("Where", FLAGS, x, y), [np.array([False, False, True])])


def test_a_type_with_a_kernel_is_left_alone():
    source, _ = node_model("Where", FLAGS, extremes(np.int32), extremes(np.int32))
    assert [node.op_type for node in irfront.to_onnx(irfront.load(source)).graph.node] == ["Where"]


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.int32, np.uint32])
def test_integers_move_between_depth_and_space(dtype):
    x = np.resize(extremes(dtype), (1, 4, 1, 1))
    assert_same(results("DepthToSpace", x, blocksize=2), [x.reshape(1, 1, 2, 2)])
    assert_same(results("SpaceToDepth", x.reshape(1, 1, 2, 2), blocksize=2), [x])
