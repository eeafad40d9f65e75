import math

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import irfront
from tests.support import model, normal, run_ort


def snr(expected, got):
    expected, got = np.float64(expected), np.float64(got)
    return 10 * np.log10(np.sum(expected**2) / np.sum((expected - got) ** 2))


def test_float16_is_measured_at_each_value_and_cancellation_adds_the_most():
    def graph(name, dtype):
        text = f"({name}[64] x) => ({name}[64] y) {{ s = Add(x, k) d = Sub(s, k) y = Abs(d) }}"
        return irfront.load(model(text, k=dtype(500)))

    x = normal(64)
    found = irfront.compare(graph("float", np.float32), graph("float16", np.float16), {"x": x})
    exact, half = (x + 500) - 500, (x.astype(np.float16) + 500) - 500
    assert list(found) == ["x", "k", "s", "d", "y"]
    assert found["d"].snr == pytest.approx(snr(exact, half))
    assert found["d"].max_error == np.abs(exact - half).max()
    assert (found["k"].snr, found.worst[0]) == (math.inf, "d")
    assert found.rows[3]["op"] == "Sub"
    assert "image/svg+xml" in found._repr_html_()


def test_a_mask_that_saturates_in_float16_is_no_error():
    text = "(float[2] x) => (float[2] y) { s = Add(x, mask) y = Softmax(s) }"
    graph = irfront.load(model(text, mask=np.float32([0, -3.4e38])))
    half = irfront.convert_types(graph, {"float32": "float16"})
    found = irfront.compare(graph, half, {"x": np.float32([0.1, -100])})
    assert found["s"].snr == pytest.approx(snr(np.float32(0.1), np.float16(0.1)))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = [feeds]

    def get_next(self):
        return self.feeds.pop() if self.feeds else None


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_another_tools_quantised_model_is_compared_dequantised(form, tmp_path):
    text = """(float[1, 3, 8, 8] x) => (float[1, 4, 2, 2] y) {
        c = Conv(x, w) r = Relu(c) p = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(r)
        d = Add(p, p) y = Conv(d, v) }"""
    proto = model(text, opset=21, w=normal(4, 3, 3, 3), v=normal(4, 4, 1, 1))
    feeds, path = {"x": normal(1, 3, 8, 8)}, tmp_path / "int8.onnx"
    onnx.save(proto, tmp_path / "float.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx", path, Calibration(feeds), quantization.QuantFormat[form]
    )
    found = irfront.compare(irfront.load(proto), irfront.load(path), feeds)
    assert found["y"].snr == pytest.approx(snr(run_ort(proto, feeds), run_ort(path, feeds)), 1e-3)
    assert all(30 < found[name].snr < 60 for name in ("w", "r", "p", "d", "y"))


def test_values_in_a_loop_are_compared_over_all_iterations():
    def graph(step):
        text = """(float x) => (float y) {
            y = Loop(trips, , x) <body = b (int64 i, bool go, float c) => (bool on, float d) {
                on = Identity(go) d = Add(c, step) }> }"""
        return irfront.load(model(text, trips=np.array(3), step=np.float32(step)))

    found = irfront.compare(graph(1), graph(1.5), {"x": 0.0})
    assert found["d"].max_error == 1.5
    assert found["d"].snr == pytest.approx(snr([1, 2, 3], [1.5, 3, 4.5]))


def test_a_new_nan_is_an_infinite_error_and_other_shapes_are_skipped():
    a = model("(float[2, 3] x) => (float[2, 3] y) { t = Identity(x) y = Abs(x) z = Add(t, y) }")
    b = model("(float[2, 3] x) => (float[2, 3] y) { t = Transpose(x) y = Sqrt(x) }")
    for proto in (a, b):
        proto.graph.output.add(name="t")
    found = irfront.compare(irfront.load(a), irfront.load(b), {"x": normal(2, 3)})
    assert (found["y"].max_error, found["y"].snr, found.skipped) == (math.inf, -math.inf, ("t",))
    assert "1 not comparable" in str(found)


def test_graphs_that_share_nothing_are_an_error():
    a, b = (model(f"(float[2] x) => (float[2] {y}) {{ {y} = Abs(x) }}") for y in "yz")
    with pytest.raises(irfront.Error, match="no tensor of numbers"):
        irfront.compare(irfront.load(a), irfront.load(b))
