"""Conformance cases at older opsets: each is refused, or valid and right.

This takes a sample. With IRFRONT_FULL_SWEEP=1 it takes every case.
"""

import os

import onnx
import pytest

import irfront
from tests.conformance import passable_cases
from tests.support import assert_same, run, run_ort
from tests.test_conformance import NOISY_DATA, inverse_dft

STRIDE = 1 if os.environ.get("IRFRONT_FULL_SWEEP") else 16


def passes(case, runner, proto):
    is_lowered = all(node.op_type != "DFT" for node in proto.graph.node)
    try:
        results = runner(proto, case.feeds)
        if case.name in NOISY_DATA and is_lowered:
            assert_same(results, [inverse_dft(*case.feeds.values())], **case.tolerances)
        else:
            case.check(results)
    except Exception:
        return False
    return True


@pytest.mark.filterwarnings("ignore:.*which ONNX Runtime does not do")
@pytest.mark.parametrize("opset", [13, 17, 18, 21, 24])
def test_refused_or_right(opset):
    cases = passable_cases()[opset % STRIDE :: STRIDE]
    refused, wrong = [], []
    for case in cases:
        try:
            proto = irfront.to_onnx(irfront.load(case.model), opset)
        except irfront.ExportError:
            refused.append(case.name)
            continue
        onnx.checker.check_model(proto, full_check=True)
        # ONNX Runtime lacks kernels and precision for some cases, and has its own random numbers.
        if not passes(case, run_ort, proto) and not passes(case, run, proto):
            wrong.append(case.name)
    assert wrong == []
    assert len(refused) < len(cases) / 4
