import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import irfront
from irfront import Builder, Dim, TensorType, ops
from tests.support import (
    assert_same,
    check_node,
    ints,
    model,
    node_model,
    normal,
    op_types,
    run,
    run_ort,
)

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize"}
IMAGE = normal(2, 3, 7, 10)


def floats(*values):
    return np.array(values, np.float32)


def reference(*inputs, **attributes):
    proto, feeds = node_model("Resize", *inputs, **attributes)
    return ReferenceEvaluator(proto).run(None, feeds)


def check(*inputs, **options):
    return check_node("Resize", *inputs, atol=1e-5, **options)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest(transform, rounding):
    options = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    check(IMAGE, None, floats(1, 1, 2, 0.5), **options)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_blending(transform, mode):
    options = {"coordinate_transformation_mode": transform, "mode": mode}
    check(IMAGE, None, floats(1, 1, 1.7, 0.65), **options)
    check(IMAGE, None, None, ints(2, 3, 1, 23), **options)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(("antialias", "exclude"), [(0, 1), (1, 0), (1, 1)])
def test_filters_with_operands_known_only_at_run_time(mode, antialias, exclude):
    options = {"mode": mode, "antialias": antialias, "exclude_outside": exclude}
    inputs = (IMAGE, None, floats(0.27, 1.6))
    options |= {"axes": [-1, 2], "cubic_coeff_a": -0.5}
    check(*inputs, expected=reference(*inputs, **options), fed=3, **options)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeps_aspect_ratio(policy):
    options = {"mode": "linear", "axes": [2, 3], "keep_aspect_ratio_policy": policy}
    check(IMAGE, None, None, ints(5, 15), **options)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("fed", [1, 4])
def test_crop_fills_what_lies_outside(mode, fed):
    roi = floats(0, 0, -0.3, 0.9, 1, 1, 0.8, 0.1)
    check(IMAGE, roi, None, ints(2, 3, 5, 4), mode=mode, extrapolation_value=9.0, fed=fed, **CROP)


def test_crop_applies_to_an_axis_that_keeps_its_size():
    x = floats(0, 10, 20, 30, 40)
    check(
        x, floats(0.5, 1), floats(1), expected=[floats(20, 25, 30, 35, 40)], mode="linear", **CROP
    )
    check(x, floats(0.5, 1), None, ints(1), expected=[floats(30)], mode="linear", **CROP)


def test_blends_any_axes_in_tiles():
    inputs = (normal(5, 3, 40, 2, 50), None, floats(1, 1, 3, 1, 2.5))
    for mode in ("nearest", "linear"):
        check(*inputs, expected=reference(*inputs, mode=mode), mode=mode, lowers=False)


def test_infinity_stays_out_of_other_channels():
    x = floats(1, 3, np.inf, np.inf, 5, 9).reshape(3, 2)
    expected = np.array([[1, 1.5, 2.5, 3], [np.inf] * 4, [5, 6, 8, 9]], np.float32)
    check(x, None, floats(1, 2), expected=[expected], mode="linear", fed=3)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_integers_round_to_even_and_saturate(dtype):
    x = np.array([0, 2, 12], dtype)
    check(x, None, floats(2), expected=[np.array([0, 0, 2, 4, 10, 12], dtype)], mode="linear")
    step = np.array([0, 0, 255, 255], dtype)
    overshot = np.rint(reference(step.astype(float), None, floats(2), mode="cubic")[0])
    assert overshot.min() < 0
    expected = overshot.clip(0, 255) if dtype == np.uint8 else overshot
    check(step, None, floats(2), expected=[expected.astype(dtype)], mode="cubic")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.complex64])
def test_other_numbers(dtype):
    x, expected = np.array([0, 4], dtype), np.array([0, 1, 3, 4], dtype)
    check(x, None, floats(2), expected=[expected], mode="linear", lowers=dtype != np.complex64)


def test_complex_blends_do_not_lower():
    proto, _ = node_model("Resize", np.ones(2, np.complex64), None, floats(2), mode="linear")
    with pytest.raises(irfront.LoweringError, match="no arithmetic on complex"):
        irfront.lower(irfront.load(proto), keep=irfront.CORE)


def test_float64_keeps_its_precision():
    expected = np.interp((np.arange(7) + 0.5) * 3 / 7 - 0.5, range(3), [1.0, 5, 2])
    inputs = (np.array([1.0, 5, 2]), None, None, ints(7))
    check_node("Resize", *inputs, expected=[expected], mode="linear", rtol=1e-13, atol=0)


@pytest.mark.parametrize("x", [np.array(["a", "b"], object), np.array([True, False])])
def test_nearest_takes_anything(x):
    check(x, None, floats(2), expected=[x.repeat(2)])


@pytest.mark.parametrize("mode", ["nearest", "cubic"])
def test_empty_tensors(mode):
    options = {"mode": mode, "antialias": int(mode == "cubic"), "fed": 4}
    empty = np.zeros((0, 4), np.float32)
    check(empty[:, :2], None, floats(1, 2), expected=[empty], **options)
    check(empty[:, :2], None, None, ints(0, 4), expected=[empty], **options)
    check(normal(3, 2), None, None, ints(0, 4), expected=[empty], **options)


def resized_size(scale):
    graph = irfront.load(
        model("(float[n] x) => (float[] y) { y = Resize(x, , s) }", s=floats(scale))
    )
    return graph, graph.outputs[0].shape[0]


def test_simple_scales_give_exact_sizes():
    n = Dim("n")
    sizes = {1: n, 2: 2 * n, 0.5: n // 2, 1.5: 3 * n // 2, 1 / 3: n // 3, 0.6: 3 * n // 5}
    assert {scale: resized_size(scale)[1] for scale in sizes} == sizes
    assert not resized_size(1)[0].requirements
    assert resized_size(2.94)[1].symbols.isdisjoint({"n"})


def test_exact_sizes_hold_up_to_their_recorded_bound():
    stated = 0
    for top, bottom in itertools.product(range(1, 14, 2), range(2, 13)):
        graph, size = resized_size(top / bottom)
        if top == bottom or "n" not in size.symbols:
            continue
        stated += 1
        (bound,) = map(int, re.findall(r"\d{6,}", str(graph.requirements[0])))
        for n in (*range(40), *range(bound - 40, bound + 1)):
            assert size.evaluate({"n": n}) == int(np.float32(n) * np.float32(top / bottom))
    assert stated > 50


@pytest.mark.parametrize("scale", [2, 1 / 3, 1.7, 2.94])
def test_lowering_adds_no_requirement(scale):
    graph, _ = resized_size(scale)
    assert irfront.lower(graph, keep=irfront.CORE).requirements == graph.requirements


def test_sizes_are_rounded_in_float32():
    assert 10 * float(np.float32(0.7)) < 7
    check(IMAGE, None, floats(1, 1, 1, 0.7), mode="linear")


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize(("length", "size"), [(14, 39), (2, 41), (26, 11)])
def test_ties_that_float32_blurs(rounding, length, size):
    check(normal(length), None, None, ints(size), nearest_mode=rounding)


SIZED_LIKE_ANOTHER = """(float[n, 3, h, w] x, float[a, b] other) => (float[] y) {
    lead = Shape<end = 2>(x)
    tail = Shape(other)
    sizes = Concat<axis = 0>(lead, tail)
    y = Resize<mode = "linear">(x, , , sizes)
}"""


def test_sizes_from_shapes_are_exact_and_lower_without_new_requirements():
    proto = model(SIZED_LIKE_ANOTHER)
    graph = irfront.load(proto)
    assert graph.outputs[0].shape == (Dim("n"), 3, Dim("a"), Dim("b"))
    lowered = irfront.lower(graph, keep=irfront.CORE)
    assert lowered.requirements == graph.requirements == ()
    feeds = {"x": IMAGE, "other": normal(7, 13)}
    assert_same(run(lowered, feeds), run_ort(proto, feeds), atol=1e-5)
    assert_same(run_ort(irfront.to_onnx(lowered), feeds), run_ort(proto, feeds), atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "steps"), [("nearest", ["Gather"]), ("linear", ["Gather", "Mul", "ReduceSum"])]
)
def test_static_sizes_lower_to_constant_tables(mode, steps):
    text = f'(float[n, 3, 300, 400] x) => (float[] y) {{ y = Resize<mode = "{mode}">(x, , s) }}'
    graph = irfront.load(model(text, s=floats(1, 1, 2, 2)))
    assert op_types(irfront.lower(graph, keep=irfront.CORE)) == 2 * steps


def test_rank_comes_from_the_scales():
    b = Builder()
    y = b.emit(ops.Resize(), b.input("x", TensorType("f4", None)), None, b.constant(floats(1, 2)))
    assert len(y.shape) == 2


def test_upsample_as_an_op():
    b = Builder()
    y = b.emit(ops.Upsample("linear"), b.input("x", TensorType("f4", [2])), b.constant(floats(2)))
    graph = b.finish(y)
    for form in (graph, irfront.lower(graph, keep=["Resize"])):
        assert_same(run(form, {"x": floats(2, 4)}), [floats(2, 3, 4, 4)])


@pytest.mark.parametrize("fed", [1, 4])
@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ((normal(2),), {}, "either scales or sizes"),
        ((normal(2), None, floats(2), ints(4)), {}, "not both"),
        ((normal(2), None, floats(2, 2)), {}, r"must have shape \[1\]"),
        ((normal(2), None, floats(0)), {}, "positive and finite"),
        ((normal(2), None, floats(np.nan)), {}, "positive and finite"),
        ((normal(2), None, floats(1e30)), {}, "too long"),
        ((normal(2), None, None, ints(-1)), {}, "cannot be resized"),
        ((normal(0), None, None, ints(2)), {}, "cannot be resized"),
        ((normal(2), None, floats(2)), CROP, "needs the input roi"),
        ((normal(2), None, floats(2)), {"axes": [1]}, "out of range"),
        ((np.ones(2, bool), None, floats(2)), {"mode": "linear"}, "needs numbers"),
    ],
)
def test_errors(inputs, attributes, message, fed):
    with pytest.raises(irfront.Error, match=message):
        run(*node_model("Resize", *inputs, fed=fed, **attributes))
