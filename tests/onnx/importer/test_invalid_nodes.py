"""A node that cannot be typed is refused at load, with its cause."""

import pytest

import irfront
from tests.support import graph_of, ints

HUGE = 2**62


REFUSED = {
    "33 axes": (graph_of("y = Neg(x)", f"float[{', '.join('1' * 33)}] x"), "at most 32 axes"),
    "negative opset": (graph_of("y = Neg(x)", "float x", opset=-(2**40)), "no opset version"),
    "attribute beyond its type": (
        graph_of("y = Pad<pads = [1, 1], value = 1e10>(x)", "int8[2] x", opset=2),
        "cannot be a constant",
    ),
    "constant class out of range": (
        graph_of("y = NegativeLogLikelihoodLoss(x, t)", "float[2, 3] x", t=ints(0, 3)),
        "target 3 is out of range",
    ),
    "constant position out of range": (
        graph_of("y = RoiAlign(x, r, i)", "float[1, 1, 2, 2] x, float[1, 4] r", i=ints(1)),
        "index 1 is out of range",
    ),
    "wrong type at unknown rank": (
        graph_of("y = Col2Im(x, a, a)", "float[1, 1, 4] x, bool[n] a"),
        "must be one of i64",
    ),
    "scan that reshapes its state": (
        graph_of(
            """y = Scan(s, x) <num_scan_inputs = 1,
              body = b (float[1] p, float[2] e) => (float[2] q) { q = Add(p, e) }>""",
            "float[1] s, float[3, 2] x",
        ),
        "turns the state",
    ),
    "huge axis at unknown rank": (
        graph_of(f"y = RMSNormalization<axis = -{HUGE}>(x, w)", "float[] x, float[2] w"),
        "out of range",
    ),
    "more sizes than axes": (
        graph_of("y = CenterCropPad<axes = [0]>(x, s)", "float[] x, int64[2] s"),
        "cannot take",
    ),
    "number for a string": (
        graph_of("y = Pad<pads = [1, 1], value = 1.0>(x)", "string[2] x", opset=2),
        "cannot be a constant",
    ),
    "too few pads for fed axes": (
        graph_of('y = Pad(x, p, "", axes)', "float[2] x, int64[1] axes", p=ints(1)),
        r"must have shape \[2\]",
    ),
    "scales along no axis": (
        graph_of("y = QuantizeLinear<axis = -1000>(x, s)", "float[] x, float[3] s"),
        "single element",
    ),
    "attributes for different ranks": (
        graph_of("y = ConvTranspose<strides = [1], output_padding = [0, 0]>(x, x)", "float[] x"),
        "must have . entries",
    ),
    "no categories": (
        graph_of("y = ai.onnx.ml.CategoryMapper(x)", "int64 x", opset={"": 21, "ai.onnx.ml": 1}),
        "at least one category",
    ),
    "huge new axis at unknown rank": (
        graph_of(f"y = OneHot<axis = -{HUGE}>(x, n, v)", "int64[] x, int64 n, float[2] v"),
        "out of range",
    ),
    "matrix for a list": (
        graph_of(
            "y = ai.onnx.ml.LabelEncoder<keys_int64s = [1], values_tensor = int64[1, 1] {2}>(x)",
            "int64[2] x",
            opset={"": 21, "ai.onnx.ml": 4},
        ),
        "must have rank 1",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_load_names_the_cause(name):
    proto, message = REFUSED[name]
    with pytest.raises(irfront.Error, match=message):
        irfront.load(proto)
