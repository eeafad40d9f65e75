"""Loops that never run."""

import irfront
from tests.support import assert_same, model, normal, run_ort

SUMS = """(float[m] start, float[n, m] x) => (float[m] last, float[n, m] all) {
    last, all = Scan(start, x) <num_scan_inputs = 1, body = body(float[m] s, float[m] row)
        => (float[m] t, float[m] u) { t = Add(s, row)  u = Identity(t) }>
}"""


def test_a_lowered_scan_keeps_its_sizes_without_trips():
    proto = irfront.to_onnx(irfront.lower(irfront.load(model(SUMS)), keep=irfront.CORE))
    for rows, columns in ((0, 3), (2, 3), (2, 0)):
        start, x = normal(columns), normal(rows, columns)
        expected = [start + x.sum(0), start + x.cumsum(0)]
        assert_same(run_ort(proto, {"start": start, "x": x}), expected)
