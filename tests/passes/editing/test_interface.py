"""`convert_io` of `to_integer` and `channels_last`. ONNX Runtime runs the saved files."""

import numpy as np
import onnx
import pytest
from attrs import evolve

import irfront
from irfront import ops
from irfront.passes.editing.interface import with_scales
from tests.support import assert_same, model, normal, op_types, run, run_ort

SCALES, ZEROS = np.float32([0.02, 0.01, 0.04]), np.uint8([100, 128, 7])
WEIGHTS = np.random.default_rng(0).integers(-50, 50, (3, 3, 1, 1), np.int8)


def quantized(first="f = Identity(x)", last="y = DequantizeLinear(c, scales, zeros)"):
    text = f"""(float[n, 3, 4, 5] x) => (y) {{ {first}
        q = QuantizeLinear(f, s, z) d = DequantizeLinear(q, s, z) w = DequantizeLinear(k, s)
        r = Conv(d, w) c = QuantizeLinear(r, scales, zeros) {last} }}"""
    arrays = {"s": np.float32(0.02), "z": np.int8(-3), "scales": SCALES, "zeros": ZEROS}
    return irfront.load(model(text, k=WEIGHTS, **arrays))


@pytest.mark.parametrize("is_layout_first", [False, True])
def test_codes_and_their_scales_survive_a_save(tmp_path, is_layout_first):
    graph = after = quantized()
    steps = [irfront.to_integer, irfront.channels_last]
    for step in steps[:: -1 if is_layout_first else 1]:
        after = step(after, convert_io=True)
    irfront.save(after, tmp_path / "m.onnx")
    loaded = irfront.load(tmp_path / "m.onnx")
    assert [str(v.type) for v in loaded.inputs] == ["i8[n, 4, 5, 3]"]
    assert not after.find(ops.Transpose) and not after.find(ops.DequantizeLinear)
    x = normal(2, 3, 4, 5)
    scale, zero_point = loaded.metadata.scale_and_zero_point("x")
    codes = np.clip(np.rint(x / scale) + zero_point, -128, 127).astype(np.int8)
    (y,) = run_ort(onnx.load(tmp_path / "m.onnx"), {"x": np.moveaxis(codes, 1, -1).copy()})
    scale, zero_point = loaded.metadata.scale_and_zero_point("y")
    errors = np.moveaxis((y.astype(float) - zero_point) * scale, -1, 1) - run(graph, {"x": x})[0]
    assert y.dtype == np.uint8 and np.all(abs(errors) <= SCALES[:, None, None] * 1.001)


def test_verify_goes_by_the_record():
    graph = quantized()
    integer = irfront.to_integer(graph, rounding="half_up", convert_io=True)
    assert irfront.verify(graph, integer, quantization_steps=1)
    assert irfront.verify(integer, irfront.channels_last(integer, convert_io=True))
    swapped = {"x": integer.metadata.values["x"], "y": integer.metadata.values["x"]}
    wrong = evolve(integer, metadata=evolve(integer.metadata, values=swapped))
    assert not irfront.verify(graph, wrong, quantization_steps=1)
    scale, zero_point = integer.metadata.scale_and_zero_point("y")
    wrong = with_scales(integer, {"y": (scale * np.float32(1.01), zero_point)})
    assert not irfront.verify(graph, wrong, quantization_steps=1)


def test_an_input_that_is_also_needed_in_float_stays():
    graph = quantized(last="e = DequantizeLinear(c, scales, zeros) y = Add(e, x)")
    after = irfront.to_integer(graph, convert_io=True)
    assert after["x"].dtype == after["y"].dtype == np.float32
    assert after.metadata.scale_and_zero_point("x") is None


def test_sums_that_are_not_quantized_come_out_in_int32():
    after = irfront.to_integer(quantized(last="y = Flatten(r)"), convert_io=True)
    assert op_types(after)[-2:] == ["ConvInteger", "Flatten"] and after["y"].dtype == np.int32
    assert after.metadata.scale_and_zero_point("y") == (np.float32(0.02 * 0.02), 0)


def test_only_images_move():
    text = """(float[1, 3, 4, 4] x, float[1, 3, 4, 4] skip, float[1, 4, 4, 3] nhwc,
        float[3, 3, 1, 1] w) => (y, rows) { t = Transpose<perm=[0,3,1,2]>(nhwc) s = Add(x, t)
        c = Conv(s, w) y = Add(c, skip) rows = Flatten(y) }"""
    graph = irfront.load(model(text))
    after = irfront.channels_last(graph, convert_io=True)
    feeds = {v.name: normal(*v.shape) for v in graph.inputs}
    y, rows = run(graph, feeds)
    feeds |= {name: np.moveaxis(feeds[name], 1, -1) for name in ("x", "skip")}
    assert_same(run(after, feeds), [np.moveaxis(y, 1, -1), rows])
    assert irfront.channels_last(after, convert_io=True)["x"].shape == (1, 4, 4, 3)
