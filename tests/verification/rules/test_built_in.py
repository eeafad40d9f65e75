import numpy as np
import pytest

import irfront
from tests.support import model
from tests.verification.rules import built_in


@pytest.mark.slow
@pytest.mark.parametrize("name", built_in.RULES)
def test_it_fires_and_breaks_nothing(name):
    """`make mutations` searches for longer."""
    examples = built_in.examples(name)
    assert examples, "add an example for this rule to built_in.py"
    assert all(built_in.fires(name, example) for example in examples)
    report = irfront.verify_rule(built_in.subject(name), *examples, effort=0.025)
    assert report, str(report)


def test_a_zero_point_for_each_index_keeps_its_axis_beside_a_single_scale():
    text = "(int8[3, 2] x) => (y) { y = DequantizeLinear<axis=0>(x, scale, zero) }"
    graph = irfront.load(model(text, scale=np.float32(2), zero=np.int8([1, 2, 3])))
    (y,) = irfront.run(graph, {"x": np.zeros((3, 2), np.int8)})
    assert y.tolist() == [[-2, -2], [-4, -4], [-6, -6]]


def test_a_whole_float_power_of_an_integer_is_exact():
    graph = irfront.load(model("(int64 x) => (y) { y = Pow(x, two) }", two=np.float32(2)))
    assert irfront.run(graph, {"x": np.array(491946667)})[0] == 491946667**2


def test_fused_attention_still_takes_no_heads():
    text = """(float[1, h, 2, 3] q, float[1, h, 3, 2] k, float[1, h, 2, 3] v) => (y) {
        s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }"""
    fused = irfront.fuse(irfront.load(model(text)))
    assert fused.find("Attention")
    assert irfront.run(fused, irfront.sample_feeds(fused, dims={"h": 0}))[0].shape == (1, 0, 2, 3)


def test_values_with_more_heads_than_the_weights_are_not_fused():
    text = """(float[1, 1] q, float[1, 1, 1, 1] k, float[2, 1, 1] v) => (y) {
        s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }"""
    assert not irfront.fuse(irfront.load(model(text))).find("Attention")


def test_a_normalization_whose_offset_overflows_float16_needs_a_cast():
    text = "(float16[1, 1] x) => (y) { y = BatchNormalization(x, scale, zero, mean, one) }"
    numbers = {"scale": 100, "zero": 0, "mean": 1000, "one": 1}
    graph = irfront.load(model(text, **{name: np.float32([n]) for name, n in numbers.items()}))
    with pytest.raises(irfront.LoweringError):
        irfront.lower(graph, ["Mul", "Add"])
    lowered = irfront.lower(graph, ["Mul", "Add", "Cast"])
    assert abs(irfront.run(lowered, {"x": np.float16([[1001]])})[0] - 100) < 0.1


def test_a_single_scale_of_a_quantized_convolution_may_have_any_rank():
    text = "(uint8[1, 1, 1] x) => (y) { y = QLinearConv(x, s, z, w, one, z, s, z) }"
    weights = {"s": np.float32([[2]]), "one": np.float32(1), "z": np.uint8(1)}
    graph = irfront.to_integer(irfront.load(model(text, w=np.uint8([[[4]]]), **weights)))
    assert irfront.run(graph, {"x": np.uint8([[[6]]])})[0].item() == 5 * 3 + 1
