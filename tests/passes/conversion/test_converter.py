import ml_dtypes
import numpy as np
import onnx
import pytest

import irfront
from irfront import convert_types, ops
from tests.conformance import passable_cases
from tests.support import CNN, ORT_OPSET, assert_same, ints, model, normal, op_types, run, run_ort

HALF, INT32 = {"float32": "float16"}, {"int64": "int32"}
LOWEST = np.finfo(np.float32).min


def check(proto, feeds, types=HALF, *, keep=(), tolerance=4e-3):
    """The converted graph, which the interpreter and ONNX Runtime must both run correctly."""
    graph = irfront.load(proto)
    converted = convert_types(graph, types, keep=keep)
    narrow = {name: x.astype(types.get(x.dtype.name, x.dtype)) for name, x in feeds.items()}
    expected = run_ort(proto, {name: narrow[name].astype(x.dtype) for name, x in feeds.items()})
    expected = [y.astype(types.get(y.dtype.name, y.dtype)) for y in expected]
    assert [(v.name, v.shape) for v in converted.outputs] == [
        (v.name, v.shape) for v in graph.outputs
    ]
    exported = irfront.to_onnx(converted)
    onnx.checker.check_model(exported, full_check=True)
    assert_same(run(converted, narrow), expected, of_largest=tolerance)
    if "bfloat16" not in types.values():
        assert_same(run_ort(exported, narrow), expected, of_largest=tolerance)
    assert irfront.verify(graph, converted, feeds)
    assert irfront.verify(graph, converted)
    return converted


def dtypes(graph):
    computed = (value for node in graph.walk() for value in node.outputs)
    return {value.dtype.name for value in (*graph.inputs, *graph.constants, *computed)}


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize(("target", "tolerance"), [("float16", 4e-3), ("bfloat16", 3e-2)])
def test_a_cnn_converts_and_converts_back(target, tolerance):
    graph, feeds = irfront.load(CNN), {"pixels": normal(2, 3, 12, 12)}
    narrow = check(irfront.to_onnx(graph), feeds, {"float32": target}, tolerance=tolerance)
    assert dtypes(narrow) - {"int64"} == {target}
    assert op_types(narrow) == op_types(graph)
    assert set(narrow.requirements) == set(graph.requirements)
    wide = convert_types(narrow, {target: "float32"})
    assert dtypes(wide) == dtypes(graph)
    assert_same(run(wide, feeds), run(graph, feeds), of_largest=tolerance)


def test_float64_converts_throughout():
    text = """(double[n, 3] x, int32[3] k) => (y) {
        c = Cast<to = 11>(k) p = Mul(x, c) s = ReduceSum(p) y = Add(s, w)
    }"""
    feeds = {"x": normal(2, 3, dtype=float), "k": np.int32([1, 2, 3])}
    converted = check(model(text, w=np.float64(0.1)), feeds, {"float64": "float32"}, tolerance=1e-6)
    assert dtypes(converted) == {"float32", "int32"}


def test_a_centred_crop_keeps_its_int64_shape():
    text = "(float[3, 4] x, int64[2] shape) => (y) { y = CenterCropPad(x, shape) }"
    check(model(text), {"x": normal(3, 4), "shape": ints(5, 2)}, INT32)


def test_kept_nodes_stay_with_no_casts_between_them():
    text = "(float[n] x) => (y, c) { a = Relu(x) b = Mul(a, big) c = Div(b, big) y = Add(c, one) }"
    proto = model(text, big=np.float32(1e6), one=np.float32(1))
    keep = ["Mul", (ops.Div, lambda node: node.inputs[1].name == "big")]
    converted = check(proto, {"x": normal(5) / 100}, keep=keep)
    assert op_types(converted) == ["Relu", "Cast", "Mul", "Div", "Cast", "Add"]
    assert converted.find(ops.Cast)[0].origin.rules == ("convert_types",)


@pytest.mark.parametrize(
    "body",
    [
        "m = ReduceMean(x, last) d = Sub(x, m) q = Pow(d, two) v = ReduceMean(q, last) "
        "e = Add(v, eps) r = Sqrt(e) t = Div(d, r) y = Add(t, two)",
        "q = Mul(x, x) v = ReduceMean(q, last) e = Add(v, eps) r = Sqrt(e) i = Reciprocal(r) "
        "t = Mul(x, i) y = Add(t, two)",
        "a = Abs(x) s = ReduceSum(a, last) t = Div(x, s) y = Mul(t, two)",
        "n = ReduceL2(x, last) c = Clip(n, eps) t = Div(x, c) y = Mul(t, two)",
        "a = Abs(x) e = Add(a, eps) l = Log(e) t = Mul(l, x) y = Add(t, two)",
        "y = LayerNormalization<epsilon = 1e-12>(x, ones)",
    ],
)
def test_normalisations_and_sums_keep_their_precision(body):
    numbers = {"two": np.float32(2), "eps": np.float32(1e-12), "ones": np.ones(4096, np.float32)}
    x = normal(3, 4096) * np.float32([[1000], [0], [1e-3]])
    proto = model(f"(float[n, 4096] x) => (y) {{ {body} }}", last=ints(-1), **numbers)
    assert check(proto, {"x": x}).nodes[-1].op.op_type != "Cast"


def test_a_large_variance_keeps_its_batch_normalization_wide():
    text = "(float[n, 1] x) => (y) { y = BatchNormalization(x, one, one, one, variance) }"
    check(model(text, one=np.float32([1]), variance=np.float32([1e6])), {"x": normal(4, 1) * 1000})


@pytest.mark.parametrize("penalty", [LOWEST, -1e12, -np.inf])
@pytest.mark.parametrize(
    "masking",
    [
        "s = Where(mask, x, penalty)",
        "n = Not(mask) f = Cast<to = 1>(n) m = Where(n, penalty, f) s = Add(x, m)",
        "z = Shape(x) p = Expand(penalty, z) s = Where(mask, x, p)",
    ],
)
def test_masks_saturate(penalty, masking):
    text = f"(float[n, 3] x, bool[n, 3] mask) => (y) {{ {masking} y = Softmax(s) }}"
    feeds = {"x": normal(2, 3), "mask": np.array([[1, 1, 0], [1, 0, 0]], bool)}
    converted = check(model(text, penalty=np.float32(penalty)), feeds)
    assert "float32" not in dtypes(converted)


@pytest.mark.parametrize("target", [np.float16, ml_dtypes.bfloat16])
def test_the_lowest_float_stays_finite(target):
    text = f"(int64[1] z) => (y) {{ y = ConstantOfShape<value = float[1] {{{LOWEST}}}>(z) }}"
    converted = convert_types(irfront.load(model(text)), {"float32": target})
    assert_same(run(converted, {"z": ints(2)}), [np.full(2, ml_dtypes.finfo(target).min)])


@pytest.mark.parametrize(
    ("dtype", "number", "types"),
    [
        ("float", np.float32(70000), HALF),
        ("float", np.float32(-1e9), HALF),
        ("double", np.float64(1e100), {"float64": "float32"}),
        ("int64", np.int64(2**31), INT32),
        ("int64", np.int64(2**63 - 1), INT32),
    ],
)
def test_a_constant_that_does_not_fit_is_named(dtype, number, types):
    text = f"({dtype}[n] x) => (y) {{ [scaling] y = Mul(x, factor) }}"
    with pytest.raises(irfront.Error, match=r'"factor" holds .* keep Mul "scaling"'):
        convert_types(irfront.load(model(text, factor=number)), types)


def test_indices_become_int32_and_shapes_stay_exact():
    text = """(int64[b, n] ids) => (y, best) {
        size = Shape(ids) n = Gather(size, one) steps = Range(zero, n, one)
        sum = Add(ids, steps) rows = Gather(table, sum) tail = Slice(rows, ones, end, ones)
        shape = Concat<axis = 0>(size, rest) y = Reshape(rows, shape)
        best = ArgMax<axis = 2>(tail)
    }"""
    numbers = {"zero": np.int64(0), "one": np.int64(1), "ones": ints(1), "end": ints(2**63 - 1)}
    proto = model(text, table=normal(9, 4), rest=ints(2, 2), **numbers)
    converted = check(proto, {"ids": ints(0, 3, 1, 2, 2, 5).reshape(2, 3)}, INT32)
    assert [converted[name].dtype.name for name in ("sum", "shape")] == ["int32", "int64"]
    assert op_types(converted).count("Cast") == 2


def first_opset(op_type):
    return next(opset for opset in range(1, 100) if onnx.defs.has(op_type, opset))


@pytest.mark.slow
def test_operands_that_onnx_has_only_in_int64_stay_so():
    checked = set()
    for case in passable_cases():
        (proto, *others) = case.model.graph.node
        if others or proto.domain:
            continue
        formals = onnx.defs.get_schema(
            proto.op_type, max(ORT_OPSET, first_opset(proto.op_type))
        ).inputs
        fixed = [k for k, formal in enumerate(formals) if set(formal.types) == {"tensor(int64)"}]
        if fixed and (proto.op_type, *map(bool, proto.input)) not in checked:
            checked.add((proto.op_type, *map(bool, proto.input)))
            for node in convert_types(case.graph, INT32).find(proto.op_type):
                old = case.graph.node(node.name)
                for k in filter(node.input, fixed):
                    assert node.inputs[k].dtype == old.inputs[k].dtype, case.name
    assert len(checked) > 30


def test_resize_keeps_its_scales():
    text = '(float[1, 1, h, 3] x) => (y) { y = Resize<mode = "linear">(x, , scales) }'
    proto = model(text, scales=np.float32([1, 1, 2, 1.3334]))
    assert op_types(check(proto, {"x": normal(1, 1, 2, 3)})) == ["Resize"]


def test_quantisers_keep_their_scales():
    text = "(float[2] x) => (y) { w = DequantizeLinear(codes, scale) y = Add(x, w) }"
    proto = model(text, codes=np.int32([10**8, -(10**9)]), scale=np.float32(1e-9))
    check(proto, {"x": normal(2)})


@pytest.mark.slow(sample=1)
@pytest.mark.parametrize("keep", [(), ["Tanh"], ["Loop"], ["If"]])
def test_it_enters_subgraphs(keep):
    text = """(float[n] x, int64 trips, bool flag) => (y, steps) {
        y, steps = Loop(trips, , x) <body = body (int64 i, bool go, s) => (more, next, step) {
            more = Identity(go)
            step = Add(i, trips)
            next = If(flag) <
                then_branch = yes () => (a) { p = Mul(x, w) q = Add(p, s) a = Tanh(q) },
                else_branch = no () => (b) { b = Add(s, x) }>
        }>
    }"""
    for flag in (True, False):
        feeds = {"x": normal(3), "trips": np.asarray(3), "flag": np.asarray(flag)}
        converted = check(model(text, w=np.float32(1.5)), feeds, HALF | INT32, keep=keep)
    expected = "float32" if {"Loop", "If"} & set(keep) else "float16"
    assert converted.find(ops.Mul)[0].outputs[0].dtype == expected


@pytest.mark.parametrize("target", ["float16", "bfloat16"])
def test_sequences(target):
    text = """(float[2] x) => (y) {
        e = SequenceEmpty<dtype = 1>() s = SequenceInsert(e, x) y = ConcatFromSequence<axis = 0>(s)
    }"""
    check(model(text), {"x": normal(2)}, {"float32": target})


def test_a_default_converts_with_its_input():
    proto = model("(float[2] x, float[2] w) => (y) { y = Add(x, w) }", w=normal(2))
    assert check(proto, {"x": normal(2)}).defaults["w"].dtype == np.float16


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"float32": "int8"}, "f32 cannot be converted to i8"),
        ({"float32": "halve"}, "not an element type"),
        ("float16", "must be a dict"),
    ],
)
def test_a_wrong_argument_is_an_error(types, message):
    with pytest.raises(irfront.Error, match=message):
        convert_types(irfront.load(CNN), types)
