"""Conformance cases at older opsets: each is refused, or is valid and right in ONNX Runtime."""

import contextlib

import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

import irfront
from tests.conformance import GAPS, NOISY_DATA, failures, inverse_dft
from tests.support import assert_same, ort_session, run

RUNTIME_ERRORS = {
    "no_kernel": [ort_errors.NotImplemented],
    "not_run": [ort_errors.InvalidArgument, ort_errors.RuntimeException],
    "needs_locale": [ort_errors.Fail],
    "other_values": [AssertionError],
}


def check_export(case, opset):
    if any(
        case.short_name in names for k, names in GAPS["refused_up_to"].items() if opset <= int(k)
    ):
        with pytest.raises(irfront.ExportError):
            irfront.to_onnx(case.graph, opset)
        return
    proto = irfront.to_onnx(case.graph, opset)
    onnx.checker.check_model(proto, full_check=True)
    if case.name in NOISY_DATA and all(node.op_type != "DFT" for node in proto.graph.node):
        assert_same(run(proto, case.feeds), [inverse_dft(*case.feeds.values())], **case.tolerances)
    else:
        case.check(run(proto, case.feeds))
    gaps = [gap for gap, names in GAPS["onnx_runtime"].items() if case.short_name in names]
    with contextlib.suppress(*(error for gap in gaps for error in RUNTIME_ERRORS[gap])):
        session = ort_session(proto)
        # Its Python API cannot pass the element types of ml_dtypes in or out.
        arrays = [x for x in (*case.feeds.values(), *case.expected) if hasattr(x, "dtype")]
        if all(x.dtype.type.__module__ == "numpy" for x in arrays):
            case.check(session.run(None, case.feeds))


@pytest.mark.filterwarnings("ignore:.*SAME:irfront.ModelWarning")
@pytest.mark.parametrize("opset", [13, 17, 18, 21, 24])
def test_refused_or_right(cases, opset):
    assert failures(cases, lambda case: check_export(case, opset)) == {}
