"""Conformance cases at older opsets: each is refused, or valid and right.

This takes a sample. With IRFRONT_FULL_SWEEP=1 it takes every case.
"""

import os

import onnx
import pytest

import irfront
from tests.conformance import passable_cases
from tests.support import run, run_ort

STRIDE = 1 if os.environ.get("IRFRONT_FULL_SWEEP") else 16


def passes(case, runner, proto):
    try:
        case.check(runner(proto, case.feeds))
    except Exception:
        return False
    return True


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
