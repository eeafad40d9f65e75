"""What stays wide without feeds. The interpreter judges, since it really computes in 16 bits."""

import numpy as np
import pytest
from attrs import frozen

import irfront
from irfront import convert_types, ops
from tests.support import assert_same, ints, model, normal, op_types, run, run_ort

F = np.float32
LOWEST = np.finfo(F).min
FREQUENCIES = F([1, 0.1, 0.01, 0.001])
POSITIONS = np.arange(16_000, 16_008)[:, None]
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
both = pytest.mark.parametrize(
    "target", ["float16", pytest.param("bfloat16", marks=pytest.mark.slow)]
)


def check(proto, feeds, target="float16", **options):
    """The converted graph, whose results must be those of ONNX Runtime on the original."""
    narrow = convert_types(irfront.load(proto), {"float32": target}, **options)
    fed = {v.name: feeds[v.name].astype(v.dtype) for v in narrow.inputs}
    expected = run_ort(proto, {name: fed[name].astype(x.dtype) for name, x in feeds.items()})
    expected = [y.astype(v.dtype) for y, v in zip(expected, narrow.outputs, strict=True)]
    runs = [run(narrow, fed)]
    if target == "float16":
        runs.append(run_ort(irfront.to_onnx(narrow), fed))
    for results in runs:
        assert_same(results, expected, of_largest=TOLERANCES[target])
    return narrow


def wide(graph):
    """The operators that compute float32, apart from Casts."""
    nodes = (node for node in graph.walk() if node.op.op_type != "Cast")
    return [n.op.op_type for n in nodes if irfront.ir.element_type(n.outputs[0].type) == F]


@both
@pytest.mark.parametrize(
    "angles",
    [
        "p = Cast<to = 1>(ids) a = Mul(p, f)",
        "p = CastLike(ids, x) r = Unsqueeze(f, zero) a = MatMul(p, r)",
        "i = Squeeze(ids, one) a = Gather(table, i)",
        "p = Gather(steps, ids) a = Mul(p, f)",
        "p = Cast<to = 1>(ids) s = SequenceConstruct(p) q = SequenceAt(s, first) a = Mul(q, f)",
    ],
)
def test_angles_stay_wide_up_to_the_cosine(angles, target):
    steps = np.arange(16_008, dtype=F)
    text = f"(float[n, 4] x, int64[n, 1] ids) => (y) {{ {angles} c = Cos(a) y = Mul(x, c) }}"
    numbers = {"zero": ints(0), "one": ints(1), "first": np.int64(0), "steps": steps}
    proto = model(text, f=FREQUENCIES, table=steps[:, None] * FREQUENCIES, **numbers)
    assert wide(check(proto, {"x": normal(8, 4), "ids": POSITIONS}, target))[-1] == "Cos"


@both
def test_a_detour_through_floats_gives_the_same_buckets(target):
    text = """(int64[n] distance) => (bucket) {
        d = Cast<to = 1>(distance) r = Div(d, exact) l = Log(r) s = Mul(l, factor)
        bucket = Cast<to = 7>(s)
    }"""
    check(model(text, exact=F(80), factor=F(34.7)), {"distance": np.arange(80, 800)}, target)


@both
@pytest.mark.parametrize("source", ["p = Cast<to = 1>(ids)", "p = Gather(steps, ids)"])
def test_distances_between_positions_are_exact(source, target):
    text = f"""(float[n, n] x, int64[n, 1] ids) => (y) {{
        {source} q = Transpose(p) d = Sub(p, q) s = Add(x, d) w = Softmax(s) y = Mul(w, x)
    }}"""
    proto = model(text, steps=np.arange(16_008, dtype=F))
    assert wide(check(proto, {"x": normal(8, 8), "ids": POSITIONS}, target))[-1] == "Softmax"


def test_a_layer_on_large_integers_keeps_no_wide_weights():
    text = (
        "(int64[n, 8] counts) => (y) { c = Cast<to = 1>(counts) h = MatMul(c, v) y = MatMul(h, w) }"
    )
    proto = model(text, v=normal(8, 8) / 1000, w=normal(8, 8))
    narrow = check(proto, {"counts": np.arange(70_000, 70_016).reshape(2, 8)})
    assert wide(narrow) == ["MatMul"]
    assert {value.dtype.name for value in narrow.constants} == {"float16"}


@pytest.mark.parametrize(
    ("declared", "feed"),
    [
        ("bool[n] m", np.array([True, False])),
        ("int64[n] a_mask", ints(1, 0)),
        ("uint8[n] m", np.uint8([255, 3])),
    ],
)
def test_masks_and_bytes_are_not_positions(declared, feed):
    name = declared.split()[1]
    text = f"(float[n] x, {declared}) => (y) {{ f = Cast<to = 1>({name}) y = Mul(x, f) }}"
    assert wide(check(model(text), {"x": normal(2), name: feed})) == []


@both
def test_a_sampling_grid_stays_wide_but_not_the_layer_before_it(target):
    text = """(float[1, 1, 1, 3000] image, float[1, 1, 16, 8] x) => (y) {
        h = MatMul(x, w) flow = MatMul(h, v) moved = Add(flow, base) grid = Mul(moved, scale)
        y = GridSample(image, grid)
    }"""
    base = np.stack([np.linspace(-1400, 1400, 16, dtype=F), np.zeros(16, F)], -1)
    proto = model(text, w=normal(8, 8) / 100, v=normal(8, 2) / 10, base=base, scale=F(1 / 1500))
    narrow = check(proto, {"image": normal(1, 1, 1, 3000), "x": normal(1, 1, 16, 8)}, target)
    assert narrow["w"].dtype == narrow["h"].dtype == target
    assert wide(narrow)[-3:] == ["Add", "Mul", "GridSample"]


def test_boxes_stay_wide_for_the_suppression_and_the_lookup_after_it():
    text = """(float[1, 2, 4] offsets, float[1, 1, 2] scores) => (picked) {
        boxes = Add(offsets, corner)
        best = NonMaxSuppression(boxes, scores, most, overlap)
        rows = Gather<axis = 1>(best, last) picked = Gather<axis = 1>(boxes, rows)
    }"""
    proto = model(text, corner=F(4000), most=ints(2), overlap=F([0.5]), last=np.int64(2))
    offsets = F([[[0, 0, 0.9, 0.9], [0.1, 0.1, 0.9, 0.9]]])
    assert wide(check(proto, {"offsets": offsets, "scores": F([[[0.9, 0.8]]])})) == ["Add"]


def test_what_also_feeds_an_output_is_converted():
    text = "(float[n] x) => (y, best) { y = Add(x, x) best = ArgMax(y) }"
    assert op_types(check(model(text), {"x": normal(5)})) == ["Add", "ArgMax"]


LOOP = """y = Loop(n, , zero) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
    d = Identity(c) %s
}>"""


@both
@pytest.mark.parametrize(
    "body",
    [
        LOOP % "t = Add(s, x)",
        LOOP % "t = If(c) <then_branch = p () => (u) { u = Add(s, x) },"
        "else_branch = q () => (v) { v = Identity(s) }>",
        "e = Expand(x, size) y = Scan(zero, e) <num_scan_inputs = 1, body = b (s, v) => (t) {"
        "t = Add(s, v) }>",
        'e = Expand(x, flat) y = ScatterElements<reduction = "add">(zero, at, e)',
        'e = Expand(x, flat) p = Reshape(at, size) y = ScatterND<reduction = "add">(zero, p, e)',
    ],
)
def test_accumulators_do_not_stall(body, target):
    numbers = {"size": ints(2500, 1), "flat": ints(2500), "at": np.zeros(2500, np.int64)}
    proto = model(f"(float[1] x) => (y) {{ {body} }}", n=np.int64(2500), zero=F([0]), **numbers)
    check(proto, {"x": F([1])}, target)


def test_a_bounded_state_is_no_accumulator():
    text = f"(float[1] x) => (y) {{ {LOOP % 'a = Add(s, x) t = Tanh(a)'} }}"
    assert wide(check(model(text, n=np.int64(3), zero=F([0])), {"x": F([1])})) == []


@pytest.mark.parametrize(("output", "dtype"), [("y", "float32"), ("t", "float16")])
def test_sequences_of_sums_stay_wide_unless_one_is_an_output(output, dtype):
    text = f"""(float[2, 3] x) => ({output}) {{
        s = SplitToSequence(x)
        t = SequenceMap(s) <body = b (float[1, 3] v) => (float[1, 1] u) {{ u = ReduceSum(v) }}>
        y = ConcatFromSequence<axis = 0>(t)
    }}"""
    narrow = convert_types(irfront.load(model(text)), {"float32": "float16"})
    assert narrow["t"].type.element.dtype == dtype
    (sums,) = run(narrow, {"x": np.float16([[1, 2, 3], [4, 5, 6]])})
    assert_same([np.ravel(sums)], [np.float16([6, 15])])


def test_a_composite_stays_wide_if_its_formula_has_to():
    @frozen
    class Rotate(irfront.Op):
        domain = "test"

        def formula(self, x, positions):
            return x * (positions.cast(x.dtype) * 0.7).apply(ops.Cos())

    b = irfront.Builder()
    x = b.input("x", irfront.TensorType("float32", [8, 1]))
    graph = b.finish(b.emit(Rotate(), x, b.input("ids", irfront.TensorType("int64", [8, 1]))))
    narrow = convert_types(graph, {"float32": "float16"})
    (y,) = run(narrow, {"x": np.ones((8, 1), np.float16), "ids": POSITIONS})
    np.testing.assert_allclose(y, np.cos(POSITIONS * 0.7), atol=3e-3)


MASKINGS = {
    "added": "v = Cast<to = 1>(m) h = Sub(one, v) p = Mul(h, low) s = Add(x, p)",
    "subtracted": "v = Cast<to = 1>(m) h = Sub(one, v) p = Mul(h, high) s = Sub(x, p)",
    "negated": "v = Cast<to = 1>(m) h = Sub(v, one) p = Mul(h, high) s = Add(p, x)",
    "filled": "v = Cast<to = 9>(m) s = Where(v, x, low)",
    "compared": "v = Cast<to = 9>(m) p = Where(v, one, low) e = Equal(p, same) s = Where(e, p, x)",
}
VISIBLE = ints(0, 0, 0, 0, 1, 0, 0, 1, 1).reshape(3, 3)


def masked(name, size):
    text = f"(float[n, 3] x, int64[n, 3] m) => (y) {{ {MASKINGS[name]} y = Softmax(s) }}"
    return model(text, one=F(1), low=F(-size), same=F(-size), high=F(size))


@both
@pytest.mark.parametrize("name", MASKINGS)
def test_a_wholly_masked_row_stays_uniform(name, target):
    narrow = check(masked(name, -LOWEST), {"x": normal(3, 3) * 9 - 20, "m": VISIBLE}, target)
    assert wide(narrow) == []


def test_a_filled_mask_of_a_million_shrinks():
    assert wide(check(masked("filled", 1e6), {"x": normal(3, 3), "m": VISIBLE})) == []


@both
@pytest.mark.parametrize("size", [500, 1e4, 1e6, 1e9])
@pytest.mark.parametrize("name", ["added", "subtracted"])
def test_scores_survive_a_mask_that_does_not_absorb_them(name, size, target):
    x = normal(3, 3) + F([0, 40, 41])
    assert wide(check(masked(name, size), {"x": x, "m": VISIBLE}, target))[-1] == "Softmax"


def test_a_second_mask_absorbs_the_scores_that_the_first_has_left():
    text = """(float[n, 3] x, bool[n, 3] m, bool[n, 3] c) => (y) {
        a = Where(c, x, low) p = Where(m, zero, low) s = Add(a, p) y = Softmax(s)
    }"""
    feeds = {"x": normal(3, 3) * 30, "m": VISIBLE > 0, "c": np.ones((3, 3), bool)}
    check(model(text, zero=F(0), low=F(-1e30)), feeds)


@pytest.mark.parametrize(
    ("size", "is_causal", "dtype"), [(1e30, 0, np.float16), (1e30, 1, F), (1e6, 0, F)]
)
def test_attention_keeps_its_wholly_masked_rows(size, is_causal, dtype):
    text = f"""(float[1, 2, 3, 4] x, bool[3, 3] m) => (y) {{
        p = Where(m, zero, low) y = Attention<is_causal = {is_causal}>(x, x, x, p)
    }}"""
    proto = model(text, zero=F(0), low=F(-size))
    narrow = check(proto, {"x": np.round(normal(1, 2, 3, 4)), "m": VISIBLE[::-1] > 0})
    assert narrow.find("Attention")[0].outputs[0].dtype == dtype


@pytest.mark.parametrize("name", ["added", "filled"])
@pytest.mark.parametrize(
    "ending",
    [
        "y = ReduceMax(s, last)",
        "n = Neg(s) y = ReduceMin(n, last)",
        "y = ReduceLogSumExp(s, last)",
        "t = ReduceMax(s, last) k = ReduceMax(m, last) f = Cast<to = 1>(k) y = Mul(t, f)",
        "y = ArgMax<axis = 1>(s)",
        "y = Sigmoid(s)",
    ],
)
@pytest.mark.parametrize("rows", [slice(3), slice(1, 3)])
def test_a_mask_may_hide_elements_from_a_ranking(name, ending, rows):
    text = f"(float[n, 3] x, int64[n, 3] m) => (y) {{ {MASKINGS[name]} {ending} }}"
    proto = model(text, one=F(1), low=F(-1e9), last=ints(1))
    check(proto, {"x": normal(3, 3)[rows], "m": VISIBLE[rows]})


def test_a_mask_that_is_made_wide_stays_wide_up_to_the_softmax():
    narrow = check(masked("added", -LOWEST), {"x": normal(3, 3), "m": VISIBLE}, keep=["Mul"])
    assert wide(narrow) == ["Mul", "Add", "Softmax"]


def test_a_mask_in_an_unconverted_output_keeps_its_value():
    text = """(float[n, 3] x, bool[n, 3] m) => (y, s) {
        h = MatMul(x, w) s = Where(m, h, low) y = Softmax(s)
    }"""
    graph = irfront.load(model(text, w=normal(3, 3), low=LOWEST))
    narrow = convert_types(graph, {"float32": "float16"}, convert_io=False)
    assert run(narrow, {"x": normal(3, 3), "m": VISIBLE > 0})[1].min() == LOWEST


@pytest.mark.parametrize(("sharp", "unit"), [(-1e5, 1e-4), (1e9, 10)])
def test_a_temperature_is_no_mask(sharp, unit):
    text = "(float[n, 3] x) => (y) { s = Mul(x, sharp) y = Softmax(s) }"
    check(model(text, sharp=F(sharp)), {"x": F([[1, 1.1, 1.2]]) * F(unit)})


@pytest.mark.parametrize(
    "scores",
    [
        "s = Sum(x, p)",
        "s = Sum(x, p, p, p)",
        "a = Add(x, p) b = Add(a, p) s = Add(b, p)",
        "a = Where(m, x, low) s = Div(a, cold)",
        "a = Where(m, x, low) s = Mul(a, faint)",
    ],
)
def test_masks_may_be_summed_and_scaled(scores):
    text = f"""(float[n, 3] x, bool[n, 3] m) => (y) {{
        p = Where(m, zero, low) {scores} y = Softmax(s)
    }}"""
    proto = model(text, zero=F(0), low=F(-1e12), cold=F(0.25), faint=F(1e-4))
    check(proto, {"x": normal(3, 3) - 20, "m": VISIBLE > 0})


@both
@pytest.mark.parametrize("low", [LOWEST, F(-1e9), F(-1e4)])
@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("mask", "h = Neg(x) s = Add(h, mask)"),
        ("b", "h = MatMul(x, w) s = Add(h, b)"),
        ("b", "h = MatMul(x, w) n = Neg(b) s = Sub(h, n)"),
        ("b", "h = MatMul(x, w) c = Mul(b, half) s = Add(h, c)"),
        ("b", "h = MatMul(x, w) c = Equal(b, low) s = Where(c, lowest, h)"),
        ("b", "h = MatMul(x, w) c = Min(b, b) s = Add(h, c)"),
        ("b", "h = MatMul(x, w) p = Where(later, lowest, h) s = Add(p, b)"),
    ],
)
def test_a_mask_that_the_caller_casts_keeps_its_wholly_masked_rows(name, scores, low, target):
    text = f"(float[3, 3] x, float[3, 3] {name}) => (y, {name}) {{ {scores} y = Softmax(s) }}"
    numbers = {"lowest": LOWEST, "low": low, "half": F(0.5)}
    proto = model(text, w=normal(3, 3), later=~np.tri(3, dtype=bool), **numbers)
    feeds = {"x": normal(3, 3), name: np.where(VISIBLE, F(0), low)}
    narrow = convert_types(irfront.load(proto), {"float32": target})
    assert [value.dtype for value in (*narrow.inputs, *narrow.outputs)] == [target] * 4
    with np.errstate(over="ignore"):
        y, _ = run(narrow, {key: feed.astype(target) for key, feed in feeds.items()})
    np.testing.assert_allclose(F(y), run_ort(proto, feeds)[0], atol=TOLERANCES[target])


@pytest.mark.parametrize("low", [LOWEST / 2, F(-np.inf)])
@pytest.mark.parametrize(
    "ending",
    [
        "c = IsNaN(p) y = Where(c, zero, p)",
        "c = IsInf(mask) y = Where(c, zero, p)",
        "c = Equal(s, infinite) y = Where(c, zero, p)",
        "y = Attention(x, x, x, mask)",
    ],
)
def test_a_mask_stays_wide_if_the_graph_looks_for_infinity(ending, low):
    text = f"""(float[1, 1, 3, 3] x, float[3, 3] mask) => (y) {{
        h = MatMul(x, x) s = Add(h, mask) p = Softmax(s) {ending}
    }}"""
    proto = model(text, opset=23, zero=F(0), infinite=F(-np.inf))
    feeds = {"x": normal(1, 1, 3, 3), "mask": np.where(VISIBLE, F(0), low)}
    assert [value.dtype for value in check(proto, feeds).inputs] == [np.float16, F]


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_a_time_that_is_divided_by_its_period_stays_wide(shape):
    text = f"(float{list(shape)} t) => (y) {{ d = Div(t, day) a = Mul(d, turn) y = Sin(a) }}"
    proto = model(text, day=F(24), turn=F(2 * np.pi))
    assert check(proto, {"t": F([8755, 70_007]).reshape(shape)}).inputs[0].dtype == F


@pytest.mark.parametrize("name", ["added", "filled"])
@pytest.mark.parametrize(
    ("ending", "dtype"),
    [
        ("y = Identity(t)", F),
        ("n = Neg(t) y = Relu(n)", F),
        ("y = Min(t, one)", F),
        ("y = Relu(t)", np.float16),
        ("y = Exp(t)", np.float16),
        ("y = Max(t, one)", np.float16),
        ("n = Sub(one, t) y = Clip(n, , one)", np.float16),
    ],
)
def test_an_output_stays_wide_only_if_a_mask_can_come_out(name, ending, dtype):
    text = f"""(float[n, 3] x, int64[n, 3] m) => (y) {{
        {MASKINGS[name]} t = ReduceMax(s, last) {ending}
    }}"""
    proto = model(text, one=F(1), low=F(-1e9), last=ints(1))
    assert check(proto, {"x": normal(3, 3), "m": VISIBLE}).outputs[0].dtype == dtype


@both
@pytest.mark.parametrize(
    "body",
    [
        "k = Cast<to = 7>(p) y = Gather(table, k)",
        "a = Mul(p, frequency) y = Sin(a)",
        "a = Mul(p, frequency) s = Sin(a) d = Div(p, far) y = Concat<axis = 1>(s, d)",
        "d = Div(p, far) a = MatMul(d, waves) c = Cos(a) y = Concat<axis = 1>(c, d)",
        "d = Div(p, far) g = Reshape(d, grid) s = GridSample(image, g) y = Mul(s, d)",
        "f = Floor(p) k = Cast<to = 7>(f) t = Gather(table, k) w = Sub(p, f) y = Mul(t, w)",
        "h = MatMul(p, waves) m = Tanh(h) d = ReduceMax(m) q = Add(p, d) k = Cast<to = 7>(q)"
        " y = Gather(table, k)",
        "a = Mul(p, yearly) y = Sin(a)",
        "d = Div(p, far) e = Mul(d, far) y = Sin(e)",
        "d = Div(p, four) a = Mul(d, frequency) y = Sin(a)",
    ],
)
def test_an_input_that_holds_coordinates_stays_wide(body, target):
    numbers = {"frequency": F(0.7), "far": F(5000), "four": F(4), "grid": ints(1, 1, 1, 2)}
    tables = {"table": normal(5000), "waves": normal(2, 16) * 300, "image": normal(1, 1, 1, 3000)}
    numbers["yearly"] = F(2 * np.pi / 365)
    proto = model(f"(float[1, 2] p) => (y) {{ {body} }}", **numbers, **tables)
    assert check(proto, {"p": F([[4001.3, 1003.7]])}, target).inputs[0].dtype == F


@pytest.mark.parametrize(
    "scaling",
    [
        "d = Div(p, width)",
        "r = Reciprocal(width) d = Mul(r, p)",
        "s = Shape(image) w = Cast<to = 1>(s) d = Div(p, w)",
        "r = Div(p, width) d = ScatterND(p, first, r)",
        "m = ReduceMax(p) d = Div(p, m)",
    ],
)
def test_an_input_that_is_normalized_before_its_angles_is_converted(scaling):
    text = f"""(float[1, 2] p, float[h, w] image) => (y) {{
        {scaling} a = MatMul(d, waves) y = Sin(a)
    }}"""
    proto = model(text, width=F(1024), waves=normal(2, 16) * 6, first=ints(0)[None])
    narrow = check(proto, {"p": F([[1001.3, 203.7]]), "image": np.zeros((1024, 512), F)})
    assert narrow.inputs[0].dtype == np.float16
    assert wide(narrow)[-2:] == ["MatMul", "Sin"]


@pytest.mark.parametrize(
    "body",
    [
        "c = GreaterOrEqual(x, edge) y = Cast<to = 1>(c)",
        "y = ArgMax(x)",
        "h = MatMul(x, w) r = Add(x, h) y = Sin(r)",
        "h = MatMul(x, head) y = Sin(h)",
    ],
)
def test_an_input_that_is_compared_or_is_an_activation_is_converted(body):
    weights = {"w": normal(8, 8) / 8, "head": normal(8, 4) / 8}
    proto = model(f"(float[n, 8] x) => (y) {{ {body} }}", edge=F(0.1), **weights)
    assert check(proto, {"x": normal(2, 8)}).inputs[0].dtype == np.float16


def test_a_timestep_stays_wide_beside_a_phase_from_a_layer():
    text = """(float[n, 1] t, float[n, 8] x) => (y) {
        phase = MatMul(x, w) a = Mul(t, f) b = Add(a, phase) y = Sin(b)
    }"""
    proto = model(text, w=normal(8, 8) / 8, f=normal(8))
    narrow = check(proto, {"t": F([[301.3]]), "x": normal(1, 8)})
    assert [value.dtype for value in narrow.inputs] == [F, np.float16]


def test_an_input_that_a_layer_turns_into_angles_is_converted():
    text = "(float[n, 8] x) => (y) { h = MatMul(x, w) y = Sin(h) }"
    assert check(model(text, w=normal(8, 8) / 4), {"x": normal(2, 8)}).inputs[0].dtype == np.float16


def test_an_output_that_holds_class_numbers_stays_wide():
    text = """(float[n] x) => (y, top) {
        k = ArgMax(x) c = Cast<to = 1>(k) top = ReduceMax(x) y = Concat<axis = 0>(top, c)
    }"""
    y, top = run(check(model(text), {"x": normal(9)}), {"x": np.float16(np.arange(5000) == 4001)})
    assert (y.tolist(), top.dtype) == ([1, 4001], np.float16)


def test_inputs_and_outputs_can_stay_as_they_are():
    text = """(float[n, 8] x, float[n, 8] bias, int64[n] k) => (y, x, twice) {
        h = MatMul(x, w) s = Add(h, bias) p = Softmax(s) y = MatMul(p, w) twice = Add(k, k)
    }"""
    proto = model(text, w=normal(8, 8) / 4)
    feeds = {"x": normal(2, 8), "bias": np.full((2, 8), LOWEST), "k": ints(1, 2)}
    graph = irfront.load(proto)
    narrow = convert_types(graph, {"float32": "float16", "int64": "int32"}, convert_io=False)
    for old, new in zip(graph.inputs + graph.outputs, narrow.inputs + narrow.outputs, strict=True):
        assert (new.name, new.type) == (old.name, old.type)
    assert narrow["w"].dtype == np.float16
    assert_same(run(narrow, feeds), run_ort(proto, feeds), of_largest=4e-3)


def test_remarks_say_why_a_node_stays_wide():
    text = """(float[n] x, int64[n] ids) => (y) {
        p = Cast<to = 1>(ids) [turn] c = Cos(p) [scale] y = Mul(x, c)
    }"""
    with irfront.remarks() as log:
        convert_types(irfront.load(model(text)), {"float32": "float16"})
    found = {remark.node.name: remark for remark in log}
    assert found["scale"].applied
    assert not found["turn"].applied
    assert "position" in found["turn"].reason


def test_sound_that_a_few_filters_lead_to_a_sine_is_converted():
    proto = model("(float[1, 1, n] x) => (y) { c = Conv(x, w) y = Sin(c) }", w=normal(4, 1, 7) / 4)
    assert check(proto, {"x": normal(1, 1, 20)}).inputs[0].dtype == np.float16
