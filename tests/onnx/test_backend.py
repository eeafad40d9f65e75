import unittest
import warnings

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper
from scipy.special import softmax

import irfront
from irfront.onnx import backend
from tests.support import assert_same, model, normal

X, W = normal(2, 3), normal(3)
SUBTRACT = model("(float[3] w, float[n, 3] x) => (y) { y = Sub(x, w) }", w=W)


@pytest.mark.parametrize(
    ("inputs", "expected"), [(X, X - W), ([X], X - W), ({"x": X}, X - W), ([-W, X], X + W)]
)
def test_inputs_go_by_position_or_name_and_so_do_outputs(inputs, expected):
    outputs = backend.run_model(SUBTRACT, inputs)
    assert_same(outputs, [expected])
    assert outputs["y"] is outputs[0]


def test_a_node_runs_at_the_opset_that_is_asked_for():
    node = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    assert_same(backend.run_node(node, [X]), [softmax(X, axis=0)])
    assert_same(backend.run_node(node, [X], opset_version=11), [softmax(X)])
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_same(backend.run_node(clip, [X, np.float32(0)]), [np.minimum(X, 0)])


def test_only_the_cpu_and_known_operators_are_supported():
    assert [backend.supports_device(d) for d in ("CPU", "CPU:0", "CUDA")] == [True, True, False]
    assert backend.is_compatible(SUBTRACT)
    assert not backend.is_compatible(model("(float x) => (y) { y = Unheard(x) }"))
    with pytest.raises(irfront.Error, match="only on the device 'CPU'"):
        backend.prepare(SUBTRACT, "CUDA")


@pytest.mark.slow
def test_onnx_can_drive_it_through_its_own_runner():
    with warnings.catch_warnings(action="ignore"):
        cases = onnx.backend.test.BackendTest(backend, __name__).test_cases
    names = ["test_if_opt_cpu", "test_loop13_seq_cpu", "test_scan9_sum_cpu", "test_relu_cpu"]
    outcome = unittest.TestResult()
    unittest.TestSuite(map(cases["OnnxBackendNodeModelTest"], names)).run(outcome)
    assert (outcome.testsRun, outcome.errors, outcome.failures, outcome.skipped) == (4, [], [], [])
