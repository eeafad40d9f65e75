"""Each rule where it fires and where it must not. ONNX Runtime judges the results."""

import numpy as np
import pytest

import irfront
from tests.support import assert_same, graph_of, ints, model, normal, op_types, run, run_ort

WEIGHTS = {
    "zero": np.float32(0),
    "tiny": np.float32(1e-30),
    "one": np.float32(1),
    "ones": np.ones((2, 1, 1, 1), np.float32),
    "yes": np.array(True),
    "no": np.array(False),
    "w": normal(4, 3, 2),
    "w_again": normal(4, 3, 2),
    "w_transposed": normal(3, 2, 2),
    "bias": normal(4),
    "variance": normal(4) ** 2,
    "channels": normal(4, 1),
    "row": normal(3),
    "matrix": normal(4, 5),
    "five": normal(5),
    "large": normal(40, 40),
    **{f"i{k}": ints(k) for k in range(4)},
    "first": np.int64(0),
    "back": ints(-1),
    "end": ints(2**63 - 1),
    "start": ints(-(2**63)),
}


def check(body, expected, **arrays):
    """Simplify a graph on `x: f32[n, 3, 4]`, and compare what is left with `expected`."""
    used = {k: v for k, v in (WEIGHTS | arrays).items() if any(k + end in body for end in ",)")}
    proto = model(f"(float[n, 3, 4] x) => (y) {{ {body} }}", **used)
    graph = irfront.simplify(irfront.load(proto))
    assert op_types(graph) == expected.split()
    for n in (1, 2):
        feeds = {"x": normal(n, 3, 4)}
        assert_same(run(graph, feeds), run_ort(proto, feeds), atol=1e-5)
    return graph


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Identity(s)", ""),
        ("t = Sum(s)", ""),
        ("t = Sum(s, x)", "Sum"),
        ("t, mask = Dropout(s, zero, no)", ""),
        ("t = Dropout(s, zero, yes)", "Dropout"),
        ("t = Add(zero, s)", ""),
        ("t = Add(s, tiny)", "Add"),
        ("t = Sub(zero, s)", "Sub"),
        ("t = Div(s, one)", ""),
        ("t = Mul(s, ones)", "Mul"),
        ("u = Neg(s) t = Neg(u)", ""),
        ("u = Relu(s) t = Relu(u)", "Relu"),
        ("u = Relu(s) t = Neg(u)", "Relu Neg"),
        ("t = Where(yes, s, x)", ""),
        ("t = Where(no, s, one)", "Where"),
        ("t = Expand(s, i1)", ""),
        ("u = Shape(x) v = Expand(one, u) t = Sub(v, s)", "Sub"),
        (
            "u = Shape(x) v = Expand(one, u) w2 = Sub(v, tiny) t = Max(w2, s)",
            "Shape Expand Sub Max",
        ),
        ("t = Slice(s, i0, end, i0)", ""),
        ("t = Slice(s, back, start, i1, back)", "Slice"),
        ("u = Slice(s, i0, i0, i1) t = Concat<axis=1>(u, s)", ""),
        ("t = CastLike(s, one)", ""),
        ("u = Cast<to=11>(s) t = Cast<to=1>(u)", ""),
        ("u = Cast<to=10>(s) t = Cast<to=1>(u)", "Cast Cast"),
        ("u = Cast<to=7>(s) t = Cast<to=1>(u)", "Cast Cast"),
    ],
)
def test_no_ops(body, expected):
    check(f"s = Sin(x) {body} y = Cos(t)", f"Sin {expected} Cos")


@pytest.mark.parametrize(("pads", "expected"), [([0] * 6, "Sin"), ([0, 1, 0, 0, -1, 0], "Pad Sin")])
def test_padding_that_keeps_the_shape(pads, expected):
    check("t = Pad(x, pads) y = Sin(t)", expected, pads=ints(*pads))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Transpose<perm=[1,2,0]>(x) u = Transpose<perm=[2,0,1]>(t) y = Sin(u)", "Sin"),
        ("t = Transpose<perm=[1,2,0]>(x) y = Transpose<perm=[1,0,2]>(t)", "Transpose"),
        ("t = Unsqueeze(x, i1) u = Squeeze(t, i1) y = Sin(u)", "Sin"),
        ("t = Unsqueeze(x, i1) y = Unsqueeze(t, i0)", "Unsqueeze"),
        ("t = Flatten(x) y = Reshape(t, copying)", "Reshape"),
        ("t = Unsqueeze(x, i1) y = Transpose<perm=[0,2,1,3]>(t)", "Reshape"),
        ("t = Unsqueeze(x, i1) y = Transpose<perm=[0,3,1,2]>(t)", "Unsqueeze Transpose"),
        ("t = Reshape(x, rows) u = Transpose(t) y = Reshape(u, moved)", "Transpose"),
        ("t = Reshape(x, rows) u = Transpose(t) y = Reshape(u, back)", "Reshape Transpose Reshape"),
        ("t = Reshape(x, rows) u = Gemm(t, matrix, five) y = Reshape(u, wider)", "MatMul Add"),
        (
            "t = Reshape(x, rows) u = Gemm<alpha=2.0>(t, matrix, five) y = Reshape(u, wider)",
            "Reshape Gemm Reshape",
        ),
        ("s = Sin(x) t = Concat<axis=1>(x, s) y = Concat<axis=1>(s, t)", "Sin Concat"),
        ("t = Concat<axis=1>(x, x) y = Concat<axis=2>(t, t)", "Concat Concat"),
        ("t = Slice(x, i1, i3, i1) y = Slice(t, i0, i2, back)", "Slice"),
        ("t = Slice(x, i1, end, i2) y = Slice(t, i1, end, back)", "Slice Slice"),
    ],
)
def test_chains(body, expected):
    shapes = {"copying": (0, 2, 6), "rows": (-1, 4), "moved": (4, -1, 3), "wider": (-1, 3, 5)}
    check(body, expected, **{name: ints(*shape) for name, shape in shapes.items()})


NORM = "BatchNormalization(c, bias, variance, bias, variance)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"c = Conv(x, w) y = {NORM}", "Conv"),
        (f"c = Conv(x, w, bias) t = {NORM} u = Mul(channels, t) y = Add(u, one)", "Conv"),
        (f"c = Conv(x, w) t = {NORM} y = Add(c, t)", "Conv BatchNormalization Add"),
        ("c = Conv(x, w) y = Add(c, row)", "Conv Add"),
        ("c = ConvTranspose<group=3>(x, w_transposed) y = Mul(c, six)", "ConvTranspose"),
        ("p = Pad(x, pads) y = Conv<pads=[1, 0]>(p, w)", "Conv"),
        ("p = Pad(x, pads, one) y = Conv(p, w)", "Pad Conv"),
        ('p = Pad<mode="edge">(x, pads) y = Conv(p, w)', "Pad Conv"),
        ("p = Pad(x, pads) y = MaxPool<kernel_shape=[2]>(p)", "Pad MaxPool"),
    ],
)
def test_into_convolutions(body, expected):
    check(body, expected, pads=ints(0, 0, 1, 0, 0, 2), six=normal(6, 1))


def test_equal_weights_and_nodes_are_merged_and_dead_ones_go():
    graph = check("a = Conv(x, w) b = Conv(x, w_again) dead = Sin(x) y = Add(a, b)", "Conv Add")
    assert len(graph.constants) == 1


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Transpose(large) u = Sin(t)", ""),
        (
            "t = Transpose(large) v = Flatten(x) k = ReduceSum(v) m = Mul(k, large) u = Add(t, m)",
            None,
        ),
        ("u = Expand(tiny, size)", "Expand"),
    ],
)
def test_folding_does_not_bloat(body, expected):
    proto = model(f"(float[2] x) => (u) {{ {body} }}", size=ints(40, 40), **WEIGHTS)
    graph = irfront.simplify(irfront.load(proto))
    assert sum(value.data.nbytes for value in graph.constants) <= WEIGHTS["large"].nbytes
    assert expected is None or op_types(graph) == expected.split()


def test_plumbing_for_a_reshape_becomes_a_constant():
    body = "s = Shape(x) g = Gather(s, first) u = Unsqueeze(g, i0) c = Concat<axis=0>(u, twelve)"
    check(f"{body} y = Reshape(x, c)", "Reshape", twelve=ints(12))


def test_other_plumbing_reads_the_input_directly():
    body = "t = Sin(x) s = Shape(t) g = Gather(s, first) u = Unsqueeze(g, i0)"
    body += " c = Concat<axis=0>(i2, u)"
    check(f"{body} y = ConstantOfShape(c)", "Shape Concat ConstantOfShape")


def test_an_empty_batch_still_runs():
    body = "s = Shape<end=1>(x) c = Concat<axis=0>(s, i3, i2, i2) y = Reshape<allowzero=1>(x, c)"
    assert run(check(body, "Reshape"), {"x": normal(0, 3, 4)})[0].shape == (0, 3, 2, 2)


@pytest.mark.parametrize(("size", "expected"), [("i1", "Sin"), ("i0", "Shape Equal If")])
def test_an_if_on_a_known_size(size, expected):
    axis = int(size[1])
    check(
        f"""s = Shape<start={axis}, end={axis + 1}>(x) c = Equal(s, i3)
        y = If(c) <then_branch = a () => (float[n, 3, 4] r) {{ r = Sin(x) }},
                   else_branch = b () => (float[n, 3, 4] q) {{ q = Cos(x) }}>""",
        expected,
    )


@pytest.mark.parametrize(
    ("weight", "factor", "expected"),
    [(1e-4, 1e-4, "Conv Mul"), (300, 300, "Conv Mul"), (0.5, 1e-2, "Conv"), (0.5, 0, "Conv")],
)
def test_half_precision_weights_stay_in_range(weight, factor, expected):
    text = "(float16[1, 1, 2] x) => (y) { c = Conv(x, w) y = Mul(c, k) }"
    proto = model(text, w=np.full((1, 1, 1), weight, np.float16), k=np.float16(factor))
    assert op_types(irfront.simplify(irfront.load(proto))) == expected.split()


def test_a_factor_stays_out_of_weights_that_it_would_overflow():
    weights = {"w": np.float16([[[300]]]), "k": np.float16(400)}
    graph = irfront.load(graph_of("t = Conv(x, w) y = Mul(t, k)", "float16[1, 1, 1] x", **weights))
    results = run(irfront.simplify(graph), {"x": np.float16([[[2**-7]]])})
    assert_same(results, [np.float16([[[937.5]]])])


def test_quantised_weights_stay_quantised_however_small():
    body = """q = QuantizeLinear(w, scale) d = DequantizeLinear(q, scale)
        e = DequantizeLinear(offsets, scale) f = Reshape(e, back) y = Conv(x, d, f)"""
    expected = "DequantizeLinear DequantizeLinear Reshape Conv"
    check(body, expected, scale=np.float32(0.1), offsets=np.int32([[1, 2], [3, 4]]))


@pytest.mark.parametrize("op", ["Sub", "Div", "Less", "Equal"])
def test_an_expand_that_broadcasting_would_do_is_dropped(op):
    check(f"s = Shape(x) e = Expand(bias, s) y = {op}(x, e)", op)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("m = ReduceL2(w, last) u = Div(w, m) y = Mul(x, u)", ["Mul"]),
        ("m = ReduceMean(w) c = Sub(w, m) s = Mul(c, c) u = Div(c, s) y = Mul(x, u)", ["Mul"]),
        ("u = Neg(w) v = Sin(w) m = Mul(x, u) y = Add(m, v)", ["Neg", "Sin", "Mul", "Add"]),
        ("u = Neg(w) m = Mul(x, u) y = Add(m, w)", ["Neg", "Mul", "Add"]),
    ],
)
def test_nodes_that_share_a_weight_fold_if_the_file_does_not_grow_by_them_all(body, left):
    proto, feeds = graph_of(body, "float[n] x", w=normal(400, 8), last=ints(-1)), {"x": normal(8)}
    graph = irfront.simplify(irfront.load(proto))
    assert op_types(graph) == left
    assert_same(run(graph, feeds), run_ort(proto, feeds), of_largest=1e-5)
